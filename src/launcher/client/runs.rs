//! Sends all the runs of one loaded job, gathers their outputs, and writes and checks them.
//!
//! Runs are numbered from 0, and that number is the request's id. A per-request buffer is read
//! after every run, and any other only after the last.

use super::connection::{Connection, RequestWriter, ResponseReader};
use super::jobfile::{Contents, JobFile};
use crate::launcher::protocol::{Request, Response};
use crate::launcher::spec::Buffer;
use anyhow::{Context, Result};
use serde::Serialize;
use std::io;
use std::time::Instant;
use tracing::debug;

/// What became of one job file.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub name: String,
    pub class: Option<String>,
    pub device: Option<String>,
    pub runs: u64,
    pub largest_batch: usize,
    pub gpu_ms: f64,
    pub longest_wait_ms: f64,
    pub elapsed_ms: f64,
    /// The buffers that matched their `expect` files.
    pub checked: Vec<String>,
    pub error: Option<String>,
    /// Its file is at fault, and the server never saw it.
    #[serde(skip)]
    pub invalid: bool,
}

/// The bytes that came back for each of a job's buffers.
pub type Outputs = Vec<Vec<u8>>;

/// Runs job number `job` as often as its file says. `on_queued` is called once the server has
/// queued the last run. The report counts what ran, even if there is an error.
pub fn run_all(
    connection: &mut Connection,
    file: &JobFile,
    job: u64,
    on_queued: impl Fn(),
    report: &mut Report,
) -> Result<Outputs> {
    let requests = &connection.requests;
    let responses = &mut connection.responses;
    let began = Instant::now();
    // The server pushes back on a long queue, so sending must not keep us from reading.
    let outputs = std::thread::scope(|scope| {
        scope.spawn(|| send_runs(requests, file, job));
        let outputs = receive_runs(responses, file, &on_queued, report);
        if outputs.is_err() {
            requests.hang_up();
        }
        outputs
    })?;
    // The last run's `Done` can overtake its `Queued`.
    on_queued();
    report.elapsed_ms = began.elapsed().as_secs_f64() * 1e3;
    Ok(outputs)
}

/// Writes each buffer's `output` file, and compares the buffer with its `expect` file.
pub fn save_and_check(file: &JobFile, outputs: &Outputs, report: &mut Report) -> Result<()> {
    for ((buffer, contents), output) in buffers(file).zip(outputs) {
        let element_type = contents.element_type;
        if let Some(path) = &contents.output {
            let width = (buffer.bytes / element_type.size()) as usize;
            element_type.write(path, output, width)?;
            debug!(buffer = buffer.name, path = %path.display(), "wrote an output");
        }
        if let Some(expected) = &contents.expected {
            element_type
                .compare(output, expected, contents.tolerance)
                .with_context(|| format!("buffer {:?}", buffer.name))?;
            report.checked.push(buffer.name.clone());
        }
    }
    Ok(())
}

fn buffers(file: &JobFile) -> impl Iterator<Item = (&Buffer, &Contents)> {
    file.spec.buffers.iter().zip(&file.contents)
}

fn is_read_after(run: u64, file: &JobFile, buffer: &Buffer, contents: &Contents) -> bool {
    let is_wanted = contents.output.is_some() || contents.expected.is_some();
    is_wanted && (buffer.per_request || run == file.runs - 1)
}

fn send_runs(requests: &RequestWriter, file: &JobFile, job: u64) -> io::Result<()> {
    for id in 0..file.runs {
        let mut inputs = Vec::new();
        let mut read = Vec::new();
        for (buffer, contents) in buffers(file) {
            if buffer.is_sent_with_run() {
                let start = (id * buffer.bytes) as usize;
                inputs.push(&contents.input[start..start + buffer.bytes as usize]);
            }
            if is_read_after(id, file, buffer, contents) {
                read.push(buffer.name.clone());
            }
        }
        requests.send(&Request::Run { id, job, read }, &inputs)?;
    }
    Ok(())
}

fn receive_runs(
    responses: &mut ResponseReader,
    file: &JobFile,
    on_queued: impl Fn(),
    report: &mut Report,
) -> Result<Outputs> {
    let mut outputs = vec![Vec::new(); file.contents.len()];
    let last_run = file.runs - 1;
    let read_last =
        buffers(file).filter(|(it, contents)| is_read_after(last_run, file, it, contents));
    let most_bytes = read_last.map(|(buffer, _)| buffer.bytes).sum();
    while report.runs < file.runs {
        let (response, payload) = responses.receive_up_to(most_bytes)?;
        match response {
            Response::Queued { id } if id == last_run => on_queued(),
            Response::Done {
                id,
                gpu_us,
                wait_us,
                batch,
            } => {
                append_outputs(&mut outputs, file, id, &payload)?;
                report.runs += 1;
                report.largest_batch = report.largest_batch.max(batch);
                // Each run of a batch reports the whole batch's time.
                report.gpu_ms += gpu_us as f64 / 1e3 / batch as f64;
                report.longest_wait_ms = report.longest_wait_ms.max(wait_us as f64 / 1e3);
            }
            _ => {}
        }
    }
    Ok(outputs)
}

/// Divides one run's payload among the buffers that the run read.
fn append_outputs(
    outputs: &mut Outputs,
    file: &JobFile,
    run: u64,
    mut payload: &[u8],
) -> Result<()> {
    for ((buffer, contents), output) in buffers(file).zip(outputs) {
        if is_read_after(run, file, buffer, contents) {
            let bytes = payload.split_off(..buffer.bytes as usize);
            output.extend(bytes.context("an output is cut short")?);
        }
    }
    Ok(())
}

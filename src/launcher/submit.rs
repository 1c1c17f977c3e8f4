//! Runs job files together, each on a connection of its own, so that one's failure is its own.

use super::client::{Connection, Server};
use super::jobfile::{self, JobFile};
use super::protocol::{Answer, Ask};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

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

/// A job's name, and its number once all its runs are queued; or `None` if they never will be.
type Milestone = (String, OnceLock<Option<u64>>);

pub fn run(server: Server, paths: &[PathBuf]) -> Vec<Report> {
    let files: Vec<Result<JobFile>> = paths.iter().map(|path| JobFile::read(path)).collect();
    let name = |(file, path): (&Result<JobFile>, &PathBuf)| {
        file.as_ref()
            .map_or(jobfile::default_name(path), |it| it.spec.name.clone())
    };
    let milestones: Vec<Milestone> = files
        .iter()
        .zip(paths)
        .map(|pair| (name(pair), OnceLock::new()))
        .collect();
    let position = |name: &String| milestones.iter().position(|(known, _)| known == name);
    let needs = |file: &Result<JobFile>| {
        file.iter()
            .flat_map(JobFile::needs)
            .filter_map(position)
            .collect()
    };
    let needs: Vec<Vec<usize>> = files.iter().map(needs).collect();
    let one = |index: usize, file: Result<JobFile>| {
        let (name, queued) = &milestones[index];
        let mut connection = None;
        let mut report = Report {
            name: name.clone(),
            invalid: file.is_err(),
            ..Report::default()
        };
        let result = file.and_then(|file| {
            ensure!(
                !in_cycle(&needs, index),
                "it waits for itself, through a cycle of jobs"
            );
            let connection =
                connection.insert(Connection::open(server, file.class.clone(), file.instance)?);
            (report.class, report.device) = (
                Some(connection.class.clone()),
                Some(connection.device.name.clone()),
            );
            let job = load(connection, &file, &milestones)?;
            run_all(connection, &file, job, queued, &mut report)
        });
        _ = queued.set(None);
        report.error = result.err().map(|error| format!("{error:#}"));
        (report, connection)
    };
    // Connections stay open to the end, since one job may use another's buffers.
    let done: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = files
            .into_iter()
            .enumerate()
            .map(|(index, file)| scope.spawn(move || one(index, file)))
            .collect();
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    });
    done.into_iter().map(|(report, _)| report).collect()
}

fn in_cycle(needs: &[Vec<usize>], job: usize) -> bool {
    let mut reached = vec![false; needs.len()];
    let mut todo = needs[job].clone();
    while let Some(next) = todo.pop() {
        if !std::mem::replace(&mut reached[next], true) {
            todo.extend(&needs[next]);
        }
    }
    reached[job]
}

fn load(connection: &mut Connection, file: &JobFile, jobs: &[Milestone]) -> Result<u64> {
    let number = |name: &String| {
        let found = jobs.iter().find(|(known, _)| known == name);
        let (_, queued) =
            found.with_context(|| format!("it needs job {name:?}; name that job's file too"))?;
        queued
            .wait()
            .with_context(|| format!("job {name:?}, which it waits for, failed"))
    };
    let mut spec = file.spec.clone();
    spec.after = file.after.iter().map(number).collect::<Result<_>>()?;
    let mut payload = vec![&file.code[..]];
    for (buffer, contents) in spec.buffers.iter_mut().zip(&file.buffers) {
        if let Some(((job, _), name)) = buffer.from.as_mut().zip(contents.from.as_ref()) {
            *job = number(name)?;
        }
        payload.extend((!buffer.per_request).then_some(&contents.input[..]));
    }
    connection.load(spec, &payload)
}

fn run_all(
    connection: &mut Connection,
    file: &JobFile,
    job: u64,
    queued: &OnceLock<Option<u64>>,
    report: &mut Report,
) -> Result<()> {
    let Connection { asks, answers, .. } = connection;
    let began = Instant::now();
    let buffers = || file.spec.buffers.iter().zip(&file.buffers).enumerate();
    let read_by = |run: u64| {
        let wanted = buffers()
            .filter(|(_, (_, contents))| contents.output.is_some() || contents.expected.is_some());
        wanted.filter(move |(_, (buffer, _))| buffer.per_request || run + 1 == file.runs)
    };
    let send = |id: u64| {
        let rows = buffers().filter(|(_, (buffer, _))| buffer.per_request && buffer.input);
        let rows: Vec<&[u8]> = rows
            .map(|(_, (it, contents))| {
                &contents.input[(id * it.bytes) as usize..][..it.bytes as usize]
            })
            .collect();
        asks.send(
            &Ask::Run {
                id,
                job,
                read: read_by(id)
                    .map(|(_, (buffer, _))| buffer.name.clone())
                    .collect(),
            },
            &rows,
        )
    };
    let mut outputs = vec![Vec::new(); file.buffers.len()];
    let mut receive = || {
        while report.runs < file.runs {
            match answers.next()? {
                (Answer::Queued { id }, _) if id + 1 == file.runs => _ = queued.set(Some(job)),
                (
                    Answer::Done {
                        id,
                        gpu_us,
                        wait_us,
                        batch,
                    },
                    payload,
                ) => {
                    let mut rest = &payload[..];
                    for (index, (buffer, _)) in read_by(id) {
                        outputs[index].extend(
                            rest.split_off(..buffer.bytes as usize)
                                .context("an output is cut short")?,
                        );
                    }
                    (report.runs, report.largest_batch) =
                        (report.runs + 1, report.largest_batch.max(batch));
                    report.gpu_ms += gpu_us as f64 / 1e3 / batch as f64;
                    report.longest_wait_ms = report.longest_wait_ms.max(wait_us as f64 / 1e3);
                }
                _ => {}
            }
        }
        anyhow::Ok(())
    };
    // The server pushes back on a long queue, so sending must not keep us from reading.
    std::thread::scope(|scope| {
        scope.spawn(|| (0..file.runs).try_for_each(send));
        receive().inspect_err(|_| asks.hang_up())
    })?;
    _ = queued.set(Some(job));
    report.elapsed_ms = began.elapsed().as_secs_f64() * 1e3;

    for (index, (buffer, contents)) in buffers() {
        let width = (buffer.bytes / contents.kind.size()) as usize;
        contents
            .output
            .iter()
            .try_for_each(|path| contents.kind.write(path, &outputs[index], width))?;
        if let Some(expected) = &contents.expected {
            contents
                .kind
                .compare(&outputs[index], expected, contents.tolerance)
                .with_context(|| format!("buffer {:?}", buffer.name))?;
            report.checked.push(buffer.name.clone());
        }
    }
    Ok(())
}

//! The process that loads NVML. It answers requests until its socket closes.

use super::protocol::{Failure, FailureKind, Message, Request, WORKER_NAME};
use crate::gpu::nvml::{self, NoDriver};
use crate::gpu::{execute, meter, observe, settings, subprocess};
use anyhow::{Context, Error, Result};
use nvml_wrapper::Nvml;
use serde_json::{Value, json};
use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use tracing::Level;

pub fn serve() -> Result<()> {
    let socket = subprocess::connect_to_parent()?;
    nix::sys::prctl::set_name(&CString::new(WORKER_NAME)?)?;
    let log = tracing_subscriber::fmt()
        .with_writer(Mutex::new(LogToParent(socket.try_clone()?)))
        .with_max_level(Level::DEBUG)
        .without_time()
        .with_level(false)
        .with_target(false)
        .finish();
    let _logging = tracing::subscriber::set_default(log);

    let mut library = None;
    for line in BufReader::new(&socket).lines() {
        let answer = answer(&mut library, serde_json::from_str(&line?)?);
        subprocess::send(&socket, &Message::Answer(answer.map_err(failure)))?;
    }
    if let Some(library) = library {
        nvml::close(library);
    }
    Ok(())
}

fn answer(library: &mut Option<Nvml>, request: Request) -> Result<Value> {
    let library = match library {
        Some(library) => library,
        None => library.insert(nvml::open()?),
    };
    Ok(match request {
        Request::Open => Value::Null,
        Request::Count => json!(library.device_count().context("count the GPUs")?),
        Request::Read(index) => json!(observe::read_gpu(library, index)?),
        Request::Measure(gpus) => json!(meter::measure(library, &gpus)),
        Request::Execute(step) => json!(execute::execute(library, &step)?),
        Request::Version => json!(library.sys_driver_version()?),
        Request::Settings { gpu } => json!(settings::read(&nvml::find(library, &gpu)?)),
        Request::Memory { gpu, mig } => {
            let gpu = nvml::find(library, &gpu)?;
            json!(observe::memory_bytes(gpu, mig.as_deref())?)
        }
    })
}

fn failure(error: Error) -> Failure {
    let kind = if error.is::<NoDriver>() {
        FailureKind::NoDriver
    } else if observe::is_denied(&error) {
        FailureKind::Denied
    } else {
        FailureKind::Other
    };
    let message = format!("{error:#}");
    Failure { kind, message }
}

/// Each write is one line of the log. The parent decides whether to show it.
struct LogToParent(UnixStream);

impl Write for LogToParent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes).trim().into();
        subprocess::send(&self.0, &Message::<()>::Log(line))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

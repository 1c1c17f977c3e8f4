//! NVML, with a time limit on every use.
//!
//! A sick GPU makes NVML hang or crash. So it is loaded only by a *worker*, a child process that is
//! killed when it overruns. Whatever the driver does, a command gets an error and goes on.
//!
//! - Once a worker has overrun or died, every later call fails at once, until [`Driver::restart`].
//! - The worker has closed NVML by the time a [`Driver`] is dropped, since that blocks a GPU reset.

mod protocol;
mod stuck;
pub mod worker;

use super::action::{Action, Step};
use super::execute::StepOutcome;
use super::meter::Reading;
use super::nvml::NoDriver;
use super::settings::Settings;
use super::state::{Gpu, Observed};
use super::subprocess::Subprocess;
use super::{observe, text};
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use protocol::{Failure, FailureKind, Message, Request};
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};
use tracing::debug;

const LIMIT_VARIABLE: &str = "GPUWFQ_NVML_TIMEOUT";
const DEFAULT_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_LIMIT: Duration = Duration::from_secs(600);
/// A write gets this many times the limit, and one that resets the GPU gets more.
const WRITE_FACTOR: u32 = 2;
const RESET_FACTOR: u32 = 12;
const MAX_STUCK_WORKERS: usize = 3;

/// The time limit for starting NVML, and for each read.
pub fn time_limit() -> Result<Duration> {
    let text = std::env::var(LIMIT_VARIABLE).unwrap_or_default();
    if text.is_empty() {
        return Ok(DEFAULT_LIMIT);
    }
    match humantime::parse_duration(text.trim()) {
        Ok(limit) if !limit.is_zero() && limit <= LONGEST_LIMIT => Ok(limit),
        _ => bail!("{LIMIT_VARIABLE} is {text:?}; write a time of up to 10m, such as 20s"),
    }
}

/// A time that outlasts any step of a change that can be undone.
pub fn longest_step() -> Duration {
    time_limit().unwrap_or(DEFAULT_LIMIT) * (WRITE_FACTOR + 1)
}

/// Whether the kernel has NVIDIA's driver. It can, in a container that lacks NVML.
pub fn is_in_kernel() -> bool {
    std::path::Path::new("/proc/driver/nvidia").exists()
}

pub struct Driver {
    /// The error says why the worker was lost.
    worker: RefCell<Result<Subprocess, String>>,
    limit: Duration,
}

impl Driver {
    /// The error is a [`NoDriver`] on a node that has none.
    pub fn open() -> Result<Self> {
        let limit = time_limit()?;
        let stuck = stuck::workers();
        ensure!(
            stuck.len() < MAX_STUCK_WORKERS,
            "NVML hangs, and processes {} are stuck in it; \
             look for Xid errors in `dmesg`, and reset the GPU or reboot",
            text::listed(&stuck)
        );
        let worker = Subprocess::start(Subprocess::command(&["nvml-worker"]))
            .context("start a process to call NVML")?;
        let driver = Self {
            worker: RefCell::new(Ok(worker)),
            limit,
        };
        driver.ask::<()>(Request::Open, "start", limit)??;
        Ok(driver)
    }

    /// Replaces a worker that was lost, if NVML starts again.
    pub fn restart(&mut self) {
        if self.worker.get_mut().is_err()
            && let Ok(fresh) = Self::open()
        {
            *self = fresh;
        }
    }

    /// A GPU that cannot be read does not hide the others. One that hangs fails the whole reading,
    /// since the driver's lock then holds them all.
    pub fn observe(&self) -> Result<Observed> {
        self.observe_with(|| {})
    }

    /// Each GPU has a time limit of its own, so `on_progress` is called before each.
    pub fn observe_with(&self, on_progress: impl Fn()) -> Result<Observed> {
        let mut seen = Observed {
            contained: observe::is_in_pid_namespace(),
            ..Observed::default()
        };
        let count: u32 = self.ask(Request::Count, "count the GPUs", self.limit)??;
        for index in 0..count {
            on_progress();
            let task = format!("read GPU {index}");
            match self.ask(Request::Read(index), &task, self.limit)? {
                Ok(gpu) => seen.gpus.push(gpu),
                Err(Failure { kind, message }) => {
                    if kind == FailureKind::Denied {
                        seen.denied.push(index);
                    }
                    seen.unreadable.push((index, message));
                }
            }
        }
        Ok(seen)
    }

    /// Returns a reading for each GPU.
    pub fn measure(&self, gpus: &[Gpu]) -> Result<Vec<Reading>> {
        let request = Request::Measure(gpus.to_vec());
        Ok(self.ask(request, "measure the GPUs' load", self.limit)??)
    }

    pub fn execute(&self, step: &Step) -> Result<StepOutcome> {
        let factor = match step.action {
            Action::SetMode { resets: true, .. } => RESET_FACTOR,
            _ => WRITE_FACTOR,
        };
        let task = format!("change GPU {}", step.index);
        Ok(self.ask(Request::Execute(step.clone()), &task, self.limit * factor)??)
    }

    pub fn version(&self) -> Result<String> {
        Ok(self.ask(Request::Version, "give its version", self.limit)??)
    }

    pub fn settings(&self, gpu: &Gpu) -> Result<Settings> {
        let request = Request::Settings {
            gpu: gpu.id.uuid.clone(),
        };
        Ok(self.ask(request, &format!("read {gpu}"), self.limit)??)
    }

    /// The memory of a GPU, or of its MIG device with that UUID.
    pub fn memory_bytes(&self, gpu: &Gpu, mig: Option<&str>) -> Result<u64> {
        let request = Request::Memory {
            gpu: gpu.id.uuid.clone(),
            mig: mig.map(String::from),
        };
        Ok(self.ask(request, &format!("read {gpu}"), self.limit)??)
    }

    /// The outer error means that no answer came. `task` completes "NVML did not".
    fn ask<T: DeserializeOwned>(
        &self,
        request: Request,
        task: &str,
        limit: Duration,
    ) -> Result<Result<T, Failure>> {
        let mut slot = self.worker.borrow_mut();
        let worker = slot.as_mut().map_err(|cause| anyhow!(cause.clone()))?;
        let cause = match exchange(worker, &request, limit) {
            Ok(answer) => return Ok(answer),
            Err(error) if error.kind() == ErrorKind::WouldBlock => format!(
                "NVML hangs: it did not {task} within {}; look for Xid errors in `dmesg`. \
                 If it is only slow, run nvidia-persistenced or raise {LIMIT_VARIABLE}",
                humantime::format_duration(limit)
            ),
            Err(_) => format!(
                "NVML crashed when asked to {task}; \
                 check that its library matches the kernel's driver"
            ),
        };
        *slot = Err(cause.clone());
        Err(anyhow!(cause))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Ok(worker) = self.worker.replace(Err(String::new())) {
            worker.finish(self.limit);
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            FailureKind::NoDriver => anyhow!(NoDriver(failure.message)),
            FailureKind::Denied | FailureKind::Other => anyhow!(failure.message),
        }
    }
}

fn exchange<T: DeserializeOwned>(
    worker: &mut Subprocess,
    request: &Request,
    limit: Duration,
) -> io::Result<Result<T, Failure>> {
    let began = Instant::now();
    worker.send(request)?;
    loop {
        match worker.receive(limit.saturating_sub(began.elapsed()))? {
            Message::Log(line) => debug!("{line}"),
            Message::Answer(answer) => return Ok(answer),
        }
    }
}

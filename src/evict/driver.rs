//! The driver's calls, each with a time limit.
//!
//! A worker process makes them. One that overruns or dies is replaced at the next call, so a call
//! that hangs for one process does not stop us from letting the others go.

use super::protocol::{Failure, Request, State, Tenant};
use crate::gpu::driver::longest_step;
use crate::gpu::subprocess::Subprocess;
use crate::placement::CLASS_VARIABLE;
use crate::store::process::Program;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;
use tracing::debug;

/// `cuInit` takes seconds to start on a large node.
const START_LIMIT: Duration = Duration::from_secs(60);
/// This is the limit for reading a state, for a lock and for an unlock.
const CALL_LIMIT: Duration = Duration::from_secs(15);
/// The driver times a lock itself, and then leaves the process running. This is for its reply.
const LOCK_MARGIN: Duration = Duration::from_secs(5);
/// A copy gets this, and the time that its bytes take at `SLOWEST_COPY` a second.
const COPY_LIMIT: Duration = Duration::from_secs(30);
const SLOWEST_COPY: u64 = 200_000_000;
const UNSIZED_COPY_LIMIT: Duration = Duration::from_secs(300);

pub struct Driver {
    worker: Option<Worker>,
    /// The operator's limit for each call that changes a process.
    timeout: Option<Duration>,
}

impl Driver {
    /// Starts nothing until the first call.
    pub fn new(timeout: Option<Duration>) -> Self {
        Self {
            worker: None,
            timeout,
        }
    }

    /// Fails unless this driver could both take memory and give it back.
    pub fn check(&mut self) -> Result<(), Failure> {
        match &self.worker()?.initialised {
            Ok(()) => Ok(()),
            Err(failure) => Err(Failure::Other(format!(
                "the driver does not start: cuInit gives {failure}"
            ))),
        }
    }

    pub fn state(&mut self, program: &Program) -> Result<State, Failure> {
        self.ask_about(program, Request::State { pid: program.pid }, CALL_LIMIT)
    }

    pub fn lock(&mut self, program: &Program) -> Result<(), Failure> {
        let limit = self.timeout.unwrap_or(CALL_LIMIT);
        // To the driver, 0 means no limit.
        let timeout_ms = u32::try_from(limit.as_millis()).unwrap_or(u32::MAX).max(1);
        let pid = program.pid;
        self.ask_about(
            program,
            Request::Lock { pid, timeout_ms },
            limit + LOCK_MARGIN,
        )
    }

    pub fn checkpoint(&mut self, program: &Program, bytes: Option<u64>) -> Result<(), Failure> {
        let limit = self.copy_limit(bytes);
        self.ask_about(program, Request::Checkpoint { pid: program.pid }, limit)
    }

    pub fn restore(&mut self, program: &Program, bytes: Option<u64>) -> Result<(), Failure> {
        let limit = self.copy_limit(bytes);
        self.ask_about(program, Request::Restore { pid: program.pid }, limit)
    }

    pub fn unlock(&mut self, program: &Program) -> Result<(), Failure> {
        let limit = self.timeout.unwrap_or(CALL_LIMIT);
        self.ask_about(program, Request::Unlock { pid: program.pid }, limit)
    }

    pub fn tenants(&mut self) -> Result<Vec<Tenant>, Failure> {
        self.ask(Request::Tenants, longest_step())
    }

    pub fn free_memory(&mut self) -> Result<BTreeMap<String, u64>, Failure> {
        self.ask(Request::FreeMemory, longest_step())
    }

    fn copy_limit(&self, bytes: Option<u64>) -> Duration {
        match (self.timeout, bytes) {
            (Some(timeout), _) => timeout,
            (None, Some(bytes)) => COPY_LIMIT + Duration::from_secs(bytes / SLOWEST_COPY),
            (None, None) => UNSIZED_COPY_LIMIT,
        }
    }

    /// The driver takes bare ids, so the process is checked last, after any slow start of a worker.
    fn ask_about<T: DeserializeOwned>(
        &mut self,
        program: &Program,
        request: Request,
        limit: Duration,
    ) -> Result<T, Failure> {
        self.worker()?;
        if program.has_ended() {
            return Err(Failure::Other("it has ended".into()));
        }
        self.ask(request, limit)
    }

    fn ask<T: DeserializeOwned>(
        &mut self,
        request: Request,
        limit: Duration,
    ) -> Result<T, Failure> {
        debug!(?request, ?limit, "calling the driver");
        match self.worker()?.exchange(&request, limit) {
            Ok(answer) => answer,
            Err(error) => {
                self.worker = None;
                Err(no_answer(&error, limit))
            }
        }
    }

    fn worker(&mut self) -> Result<&mut Worker, Failure> {
        let worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start()?,
        };
        Ok(self.worker.insert(worker))
    }
}

fn no_answer(error: &io::Error, limit: Duration) -> Failure {
    Failure::Other(match error.kind() {
        ErrorKind::WouldBlock => format!(
            "the driver gave no answer in {}",
            humantime::format_duration(limit)
        ),
        _ => "the process that called the driver died".into(),
    })
}

struct Worker {
    process: Subprocess,
    /// The result of `cuInit`. A restore is worth trying without it, as persistence mode will do.
    initialised: Result<(), Failure>,
}

impl Worker {
    fn start() -> Result<Self, Failure> {
        let failed = |error| Failure::Other(format!("start a process to call the driver: {error}"));
        let mut worker = Self::spawn().map_err(failed)?;
        let answer = worker.exchange(&Request::Open, START_LIMIT);
        let loaded = answer.map_err(|error| no_answer(&error, START_LIMIT))?;
        // A driver that does not load fails the start. One that loads gives `cuInit`'s result.
        worker.initialised = loaded?;
        Ok(worker)
    }

    fn spawn() -> io::Result<Self> {
        let mut command = Subprocess::command(&["eviction", "worker"]);
        // It must see every GPU, and be in no class, even when a job's shell runs `preempt`.
        command
            .env_remove("CUDA_VISIBLE_DEVICES")
            .env_remove(CLASS_VARIABLE);
        // An MPS daemon would make `cuInit` wait for the clients of other users to leave.
        command.env("CUDA_MPS_PIPE_DIRECTORY", "/dev/null");
        Ok(Self {
            process: Subprocess::start(command)?,
            initialised: Ok(()),
        })
    }

    /// The outer error means that no answer came.
    fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        limit: Duration,
    ) -> io::Result<Result<T, Failure>> {
        self.process.send(request)?;
        self.process.receive(limit)
    }
}

//! Starts the worker processes, and replaces those that have ended.
//!
//! A worker starts with the first connection for its device, and ends at a fault or when its
//! router socket closes. We close that once it is idle, since its context takes memory and keeps
//! the GPU's MIG layout from changing. There is at most one for each `WorkerKey`. It inherits the
//! router's standard error and `GPUWFQ_LOG`, so both write one log.

use super::handover::{self, Handover, Setup};
use super::sync::lock;
use crate::gpu::selection::LIST_VARIABLE;
use anyhow::{Context, Result};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use tracing::info;

const IDLE_POLL: Duration = Duration::from_millis(250);

/// Says which worker a connection belongs to.
#[derive(PartialEq, Eq, Hash)]
pub struct WorkerKey {
    /// The worker's `CUDA_VISIBLE_DEVICES`. With `None` it inherits the router's.
    pub visible_device: Option<String>,
    pub ordinal: usize,
    /// The class that has the worker to itself, in `Mode::Processes`.
    pub sole_class: Option<String>,
}

pub struct Supervisor {
    /// Each worker gets this, with its own ordinal.
    setup: Setup,
    workers: Mutex<HashMap<WorkerKey, Worker>>,
}

/// Fields drop in order: closing the socket ends the worker, and then we wait for it.
struct Worker {
    socket: OwnedFd,
    process: WaitOnDrop,
    /// How many connections it has been sent.
    sent: u64,
}

struct WaitOnDrop(Child);

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        if let Ok(status) = self.0.wait() {
            info!(pid = self.0.id(), %status, "a worker ended");
        }
    }
}

impl Worker {
    fn send(&mut self, connection: &UnixStream, handover: &[u8]) -> nix::Result<()> {
        handover::send(self.socket.as_raw_fd(), connection, handover)?;
        self.sent += 1;
        Ok(())
    }

    fn is_idle(&self) -> bool {
        handover::idle_after(self.socket.as_raw_fd()) == Some(self.sent)
    }

    fn is_running(&mut self) -> bool {
        matches!(self.process.0.try_wait(), Ok(None))
    }
}

impl Supervisor {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            workers: Mutex::default(),
        }
    }

    /// Passes a connection to its worker, starting one if there is none that still accepts.
    pub fn hand_over(
        &self,
        key: WorkerKey,
        connection: &UnixStream,
        handover: &Handover,
    ) -> Result<()> {
        let handover = serde_json::to_vec(handover)?;
        let mut workers = lock(&self.workers);
        if let Some(worker) = workers.get_mut(&key)
            && worker.send(connection, &handover).is_ok()
        {
            return Ok(());
        }
        // The old worker must have given its memory back before the new one counts what is free.
        workers.remove(&key);
        workers.retain(|_, worker| worker.is_running());
        let worker = self.start(&key).context("start a worker")?;
        let worker = workers.entry(key).or_insert(worker);
        worker
            .send(connection, &handover)
            .context("reach the worker")
    }

    /// No connection is handed over meanwhile, so none is lost with its worker.
    pub fn keep_ending_idle_workers(&self) -> ! {
        loop {
            std::thread::sleep(IDLE_POLL);
            lock(&self.workers).retain(|_, worker| worker.is_running() && !worker.is_idle());
        }
    }

    fn start(&self, key: &WorkerKey) -> Result<Worker> {
        let (router_end, worker_end) = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        let setup = serde_json::to_string(&Setup {
            ordinal: key.ordinal,
            ..self.setup.clone()
        })?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("gpuwfq")
            .args(["launch", "--worker", &setup])
            .stdin(worker_end)
            .stdout(Stdio::null());
        // By default eight hardware queues serve all streams, and unrelated work waits in line.
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
        // Loading a kernel at its first launch can stall the whole device, and would count as the
        // kernel's cost.
        command.env("CUDA_MODULE_LOADING", "EAGER");
        if let Some(device) = &key.visible_device {
            command.env(LIST_VARIABLE, device);
        }
        let process = command.spawn()?;
        info!(
            pid = process.id(),
            device = key.visible_device,
            ordinal = key.ordinal,
            "started a worker"
        );
        Ok(Worker {
            socket: router_end,
            process: WaitOnDrop(process),
            sent: 0,
        })
    }
}

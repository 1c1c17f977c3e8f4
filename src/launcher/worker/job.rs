//! A loaded job and its runs: what the sessions make, and hand to the engine.
//!
//! A job is shared, and lasts while any connection, run or piece in flight holds it. So its code
//! and buffers outlive every kernel that uses them.

use super::cuda::Module;
use super::memory::Allocation;
use super::nodes::Node;
use super::outbox::Outbox;
use crate::launcher::spec::Spec;
use crate::sched::Nanos;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Sender;

/// Who is on the other end of a connection.
#[derive(Clone, Copy, Hash)]
pub struct Owner {
    pub uid: u32,
    /// The key of its class.
    pub class: u64,
}

pub struct Job {
    pub number: u64,
    pub owner: Owner,
    pub spec: Spec,
    /// One for each of `spec.buffers`, in that order.
    pub buffers: Vec<Arc<Allocation>>,
    /// Its kernels, in launch order.
    pub nodes: Vec<Node>,
    /// The numbers of the jobs that it waits for.
    pub dependencies: Vec<u64>,
    /// It is held so that the nodes' functions stay valid.
    pub _module: Arc<Module>,
    pub engine: Sender<Command>,
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.engine.send(Command::Forget(self.number));
    }
}

pub struct Run {
    /// The id of the request that asked for it.
    pub id: u64,
    pub job: Arc<Job>,
    pub arrived: Nanos,
    /// This run's own copies of buffers, each with the buffer's index.
    pub inputs: Vec<(usize, Allocation)>,
    pub outputs: Vec<(usize, Arc<Allocation>)>,
    /// It is set when the run's connection lets go of the job.
    pub cancelled: Arc<AtomicBool>,
    pub outbox: Outbox,
}

/// What the engine is told. Jobs are named by number.
pub enum Command {
    Enqueue(Run),
    /// Some of this job's runs have been cancelled.
    DropCancelled(u64),
    /// Nothing holds this job any more.
    Forget(u64),
}

//! Launches a batch, a piece at a time.
//!
//! A *batch* is one or more runs of a job that go through its graph together, each with its own row
//! in the per-request buffers. The first piece copies the runs' inputs into their rows, and the
//! last copies their outputs out. Nothing here waits on the host: order is kept by events.
//!
//! A launch that the driver refuses fails its batch alone. Any other error is a fault.

use super::cuda::{Address, LaunchShape};
use super::job::{Job, Run};
use super::nodes::{Node, Value};
use super::streams::{StreamEvent, Streams};
use crate::launcher::protocol::Response;
use crate::sched::{MICROSECOND, Nanos};
use anyhow::Result;
use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// How a run ended, as far as the runs that wait for it care.
pub enum Outcome {
    /// All its work is on the device, and ends at this event.
    Launched(Rc<StreamEvent>),
    Failed,
}

/// It is empty until the run has an outcome, and is shared with the runs that wait for that.
pub type OutcomeCell = Rc<OnceCell<Outcome>>;

/// A run of another job that must be launched first.
pub struct Dependency {
    pub job: u64,
    pub outcome: OutcomeCell,
}

/// A run in the engine's hands.
pub struct QueuedRun {
    pub run: Run,
    pub outcome: OutcomeCell,
    pub dependencies: Vec<Dependency>,
}

impl QueuedRun {
    pub fn is_cancelled(&self) -> bool {
        self.run.cancelled.load(Ordering::Relaxed)
    }

    pub fn fail(&self, message: &str) {
        _ = self.outcome.set(Outcome::Failed);
        self.run.outbox.send(Response::Failed {
            id: self.run.id,
            message: message.into(),
        });
    }
}

/// Each piece in flight holds its batch, and so all the memory that it touches.
pub struct Batch {
    pub job: Arc<Job>,
    pub runs: Vec<QueuedRun>,
    began: Nanos,
    gpu_time: Cell<Nanos>,
}

impl Batch {
    pub fn add_gpu_time(&self, measured: Nanos) {
        self.gpu_time.set(self.gpu_time.get() + measured);
    }

    /// How long a run waited before its batch began.
    pub fn wait_of(&self, run: &Run) -> Nanos {
        self.began.saturating_sub(run.arrived)
    }

    /// Answers each run, once the last piece has ended.
    pub fn send_results(&self) {
        for QueuedRun { run, .. } in &self.runs {
            let done = Response::Done {
                id: run.id,
                gpu_us: self.gpu_time.get() / MICROSECOND,
                wait_us: self.wait_of(run) / MICROSECOND,
                batch: self.runs.len(),
            };
            let outputs = run.outputs.iter().map(|(_, output)| output.clone());
            run.outbox.send_with_outputs(done, outputs.collect());
        }
    }

    /// Where a buffer is for the run in `row`. Only a per-request buffer differs by row.
    fn address(&self, buffer: usize, row: usize) -> Address {
        let start = self.job.buffers[buffer].address;
        let buffer = &self.job.spec.buffers[buffer];
        if buffer.per_request {
            start + buffer.bytes * row as u64
        } else {
            start
        }
    }
}

/// What would be launched next.
#[derive(Clone, Copy)]
pub struct PiecePlan {
    /// How much of the grid's x it covers.
    pub blocks: u32,
    pub waves: u64,
    pub cost_key: u64,
    /// It is `None` for a kernel that has never been measured.
    pub predicted: Option<Nanos>,
}

/// A piece that has been launched.
pub struct Piece {
    pub batch: Rc<Batch>,
    pub plan: PiecePlan,
    pub start: Rc<StreamEvent>,
    pub end: Rc<StreamEvent>,
    /// Its batch is done when it ends.
    pub is_last: bool,
    /// The GPU time that it had before pieces of other classes started.
    pub earlier_time: Nanos,
}

/// The last event on each stream that a job has used. Its batches share buffers, so each waits for
/// all of these.
#[derive(Default)]
pub struct Tails(Vec<Rc<StreamEvent>>);

impl Tails {
    fn wait_for_all(&self, streams: &Streams, stream: usize) -> Result<()> {
        for tail in &self.0 {
            streams.wait(stream, tail)?;
        }
        Ok(())
    }

    fn update(&mut self, event: Rc<StreamEvent>) {
        self.0.retain(|tail| tail.stream != event.stream);
        self.0.push(event);
    }
}

/// A batch that is partly launched, and how far it has come.
pub struct ActiveBatch {
    pub batch: Rc<Batch>,
    /// The index of the node that the next piece belongs to.
    pub node: usize,
    /// The first of that node's blocks, along x, that is not yet launched.
    pub first_block: u32,
    /// It follows the copying of the inputs, and is `None` before the first piece.
    inputs_ready: Option<Rc<StreamEvent>>,
    /// The end of each node's latest piece, by the node's index.
    node_ends: Vec<Rc<StreamEvent>>,
}

impl ActiveBatch {
    pub fn new(job: Arc<Job>, runs: Vec<QueuedRun>, now: Nanos) -> Self {
        let batch = Batch {
            job,
            runs,
            began: now,
            gpu_time: Cell::new(0),
        };
        Self {
            batch: Rc::new(batch),
            node: 0,
            first_block: 0,
            inputs_ready: None,
            node_ends: Vec::new(),
        }
    }

    pub fn next_node(&self) -> &Node {
        &self.batch.job.nodes[self.node]
    }

    /// Whether its runs have their outcome, so that nothing is left to launch.
    pub fn is_over(&self) -> bool {
        self.batch
            .runs
            .iter()
            .all(|run| run.outcome.get().is_some())
    }

    /// Launches the next piece on stream number `stream`.
    pub fn launch(
        &mut self,
        plan: PiecePlan,
        streams: &Streams,
        stream: usize,
        tails: &mut Tails,
    ) -> Result<Piece> {
        if self.inputs_ready.is_none() {
            tails.wait_for_all(streams, stream)?;
            self.wait_for_other_jobs(streams, stream)?;
            self.copy_inputs(streams, stream)?;
        }
        self.wait_for_earlier_pieces(streams, stream)?;
        let start = streams.record(stream)?;
        self.inputs_ready.get_or_insert_with(|| start.clone());

        let launched = self.launch_kernel(plan.blocks, streams, stream);
        self.first_block += plan.blocks;
        let is_last_node = self.node + 1 == self.batch.job.nodes.len();
        let is_last = launched.is_ok() && is_last_node && self.is_node_launched();
        if is_last {
            // Other branches of the graph may still be running.
            tails.wait_for_all(streams, stream)?;
            self.copy_outputs(streams, stream)?;
        }
        let end = streams.record(stream)?;
        tails.update(end.clone());

        if let Err(error) = launched {
            let message = format!("kernel {:?}: {error:#}", self.next_node().kernel.label());
            for run in &self.batch.runs {
                run.fail(&message);
            }
        } else if is_last {
            for run in &self.batch.runs {
                _ = run.outcome.set(Outcome::Launched(end.clone()));
            }
        } else {
            self.advance(end.clone());
        }
        Ok(Piece {
            batch: self.batch.clone(),
            plan,
            start,
            end,
            is_last,
            earlier_time: 0,
        })
    }

    fn is_node_launched(&self) -> bool {
        let [x, _, _] = self.next_node().kernel.grid.xyz();
        self.first_block == x
    }

    fn advance(&mut self, end: Rc<StreamEvent>) {
        self.node_ends.truncate(self.node);
        self.node_ends.push(end);
        if self.is_node_launched() {
            self.node += 1;
            self.first_block = 0;
        }
    }

    fn wait_for_other_jobs(&self, streams: &Streams, stream: usize) -> Result<()> {
        for run in &self.batch.runs {
            for dependency in &run.dependencies {
                if let Some(Outcome::Launched(end)) = dependency.outcome.get() {
                    streams.wait(stream, end)?;
                }
            }
        }
        Ok(())
    }

    fn wait_for_earlier_pieces(&self, streams: &Streams, stream: usize) -> Result<()> {
        let dependencies = &self.next_node().dependencies;
        for &dependency in dependencies {
            streams.wait(stream, &self.node_ends[dependency])?;
        }
        // The node's previous piece is on another stream if the class's rank has changed.
        if let Some(previous) = self.node_ends.get(self.node) {
            streams.wait(stream, previous)?;
        }
        if dependencies.is_empty()
            && let Some(inputs_ready) = &self.inputs_ready
        {
            streams.wait(stream, inputs_ready)?;
        }
        Ok(())
    }

    fn copy_inputs(&self, streams: &Streams, stream: usize) -> Result<()> {
        for (row, queued) in self.batch.runs.iter().enumerate() {
            for (buffer, input) in &queued.run.inputs {
                let to = self.batch.address(*buffer, row);
                streams.get(stream).copy(to, input.address, input.bytes)?;
            }
        }
        Ok(())
    }

    fn copy_outputs(&self, streams: &Streams, stream: usize) -> Result<()> {
        for (row, queued) in self.batch.runs.iter().enumerate() {
            for (buffer, output) in &queued.run.outputs {
                let from = self.batch.address(*buffer, row);
                streams
                    .get(stream)
                    .copy(output.address, from, output.bytes)?;
            }
        }
        Ok(())
    }

    fn launch_kernel(&self, blocks: u32, streams: &Streams, stream: usize) -> Result<()> {
        let node = self.next_node();
        let rows = self.batch.runs.len() as u32;
        let mut arguments = Vec::with_capacity(node.arguments.len());
        for argument in &node.arguments {
            arguments.push(match argument {
                Value::Fixed(bits) => *bits,
                Value::FirstBlock => self.first_block.into(),
                Value::BatchSize => rows.into(),
            });
        }
        // In a batch the grid's y is the row.
        let [_, y, z] = node.kernel.grid.xyz();
        let shape = LaunchShape {
            grid: [blocks, y * rows, z],
            block: node.kernel.block.xyz(),
            shared_bytes: node.kernel.shared_bytes,
        };
        streams
            .get(stream)
            .launch(&node.function, shape, &mut arguments)
    }
}

//! One job's runs, from waiting to launched, a piece at a time.

use super::arena::Memory;
use super::load::{Job, Node, Value};
use super::protocol::Answer;
use super::session::Reply;
use super::streams::{Mark, Streams};
use crate::sched::cost::Cost;
use crate::sched::jobs::Standing;
use crate::sched::{MICROSECOND, Nanos};
use anyhow::Result;
use std::cell::{Cell, OnceCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const MICRO_STEP: Nanos = 500 * MICROSECOND;

/// One run, as a session hands it over.
pub struct Request {
    pub id: u64,
    pub job: Arc<Job>,
    pub arrived: Nanos,
    /// Copies of buffers, by index, that are this run's own.
    pub inputs: Vec<(usize, Memory)>,
    pub outputs: Vec<(usize, Arc<Memory>)>,
    pub cancelled: Arc<AtomicBool>,
    pub reply: Reply,
}

/// Empty until the run is wholly launched, and then its last mark; or `None` if it failed.
pub type Fate = Rc<OnceCell<Option<Rc<Mark>>>>;

pub struct Waiting {
    pub request: Request,
    pub fate: Fate,
    /// The runs of other jobs that it waits for.
    pub needs: Vec<(u64, Fate)>,
}

impl Waiting {
    pub fn is_cancelled(&self) -> bool {
        self.request.cancelled.load(Ordering::Relaxed)
    }

    pub fn fail(&self, message: &str) {
        _ = self.fate.set(None);
        self.request.reply.send(
            Answer::Failed {
                id: self.request.id,
                message: message.into(),
            },
            Vec::new(),
        );
    }
}

/// Runs that go through the graph together. Each piece in flight holds it, and so all the memory that it touches.
pub struct Batch {
    pub job: Arc<Job>,
    pub runs: Vec<Waiting>,
    pub began: Nanos,
    pub gpu_time: Cell<Nanos>,
}

impl Batch {
    pub fn report(&self) {
        for Waiting { request, .. } in &self.runs {
            let gpu_us = self.gpu_time.get() / 1000;
            let wait_us = self.began.saturating_sub(request.arrived) / 1000;
            let outputs = request
                .outputs
                .iter()
                .map(|(_, memory)| memory.clone())
                .collect();
            request.reply.send(
                Answer::Done {
                    id: request.id,
                    gpu_us,
                    wait_us,
                    batch: self.runs.len(),
                },
                outputs,
            );
        }
    }
}

struct Progress {
    batch: Rc<Batch>,
    node: usize,
    block: u32,
    /// After the inputs were copied in.
    opened: Option<Rc<Mark>>,
    /// The last piece of each node so far.
    marks: Vec<Rc<Mark>>,
}

/// What would be launched next.
#[derive(Clone, Copy)]
pub struct Cut {
    blocks: u32,
    pub waves: u64,
    pub likeness: u64,
    pub predicted: Option<Nanos>,
}

pub struct Piece {
    pub batch: Rc<Batch>,
    pub cut: Cut,
    pub start: Rc<Mark>,
    pub end: Rc<Mark>,
    pub last: bool,
    /// GPU time that it had before some other piece started.
    pub carried: Nanos,
}

/// For one wave of each kind of kernel.
pub type Costs = HashMap<u64, Cost>;

#[derive(Default)]
pub struct Flow {
    pub queue: VecDeque<Waiting>,
    progress: Option<Progress>,
    /// The last mark on each stream that it has used.
    tails: Vec<Rc<Mark>>,
    pub latest: Option<Fate>,
    pub standing: Standing,
    /// The class that it is queued and charged under: its own, or one that waits for it.
    pub class: u64,
    /// Jobs that wait for it, and the job that it waits for.
    pub waiters: Vec<u64>,
    pub blocker: Option<u64>,
    pub timer: Option<Nanos>,
    /// Some run has met its fate since the waiters last looked.
    pub decided: bool,
}

pub enum State {
    Idle,
    Ready,
    /// Gathering a batch until then.
    Until(Nanos),
    Behind(u64),
}

impl Flow {
    pub fn job(&self) -> Option<&Arc<Job>> {
        self.progress
            .as_ref()
            .map(|progress| &progress.batch.job)
            .or(self.queue.front().map(|it| &it.request.job))
    }

    pub fn state(&mut self, now: Nanos) -> State {
        if self.progress.is_some() {
            return State::Ready;
        }
        let doomed = |run: &mut Waiting| {
            run.needs
                .iter()
                .any(|(_, fate)| matches!(fate.get(), Some(None)))
        };
        while let Some(run) = self.queue.pop_front_if(doomed) {
            run.fail("a job that it waits for failed");
            self.decided = true;
        }
        let Some(first) = self.queue.front() else {
            return State::Idle;
        };
        if let Some((job, _)) = first.needs.iter().find(|(_, fate)| fate.get().is_none()) {
            return State::Behind(*job);
        }
        let gathering = first
            .request
            .job
            .spec
            .batch
            .filter(|batch| self.queue.len() < batch.max as usize);
        let deadline = gathering.map(|batch| first.request.arrived + batch.delay_us * MICROSECOND);
        deadline
            .filter(|deadline| now < *deadline)
            .map_or(State::Ready, State::Until)
    }

    fn batch_size(&self, job: &Job) -> usize {
        let free = |run: &&Waiting| {
            run.needs
                .iter()
                .all(|(_, fate)| matches!(fate.get(), Some(Some(_))))
        };
        let gathered = || {
            self.queue
                .iter()
                .take(job.spec.batch.map_or(1, |batch| batch.max as usize))
                .take_while(free)
                .count()
        };
        self.progress
            .as_ref()
            .map_or_else(gathered, |progress| progress.batch.runs.len())
    }

    /// Divisible work is cut to whole waves, about a micro-step long. Its first piece is one wave, to learn from.
    pub fn cut(&self, costs: &Costs, divide: bool) -> Option<Cut> {
        let job = self.job()?;
        let (node, done) = self
            .progress
            .as_ref()
            .map_or((0, 0), |progress| (progress.node, progress.block));
        let Node {
            kernel,
            wave,
            likeness,
            ..
        } = &job.nodes[node];
        let [x, y, z] = kernel.grid.xyz().map(u64::from);
        let rows = self.batch_size(job).max(1) as u64;
        let per_wave = costs.get(likeness).and_then(|cost| cost.predicted());
        let mut blocks = x - u64::from(done);
        if divide && kernel.divisible {
            let micro_step = job
                .spec
                .micro_step_us
                .map_or(MICRO_STEP, |micros| micros * MICROSECOND);
            let waves = per_wave.map_or(1, |cost| micro_step / cost.max(1)).max(1);
            blocks = blocks.min((waves * wave / (y * z * rows)).max(1));
        }
        let waves = (blocks * y * z * rows).div_ceil(*wave);
        Some(Cut {
            blocks: blocks as u32,
            waves,
            likeness: *likeness,
            predicted: per_wave.map(|cost| cost.saturating_mul(waves)),
        })
    }

    /// The batch under way, starting one if there is none. The flag says that it is new.
    pub fn batch(&mut self, now: Nanos) -> Option<(Rc<Batch>, bool)> {
        let job = self.job()?.clone();
        let new = self.progress.is_none();
        if new {
            let runs = self.queue.drain(..self.batch_size(&job)).collect();
            let batch = Rc::new(Batch {
                job,
                runs,
                began: now,
                gpu_time: Cell::new(0),
            });
            self.progress = Some(Progress {
                batch,
                node: 0,
                block: 0,
                opened: None,
                marks: Vec::new(),
            });
        }
        Some((self.progress.as_ref()?.batch.clone(), new))
    }

    /// Launches the next piece of `batch`. A refused launch fails the batch alone, and an error is a fault.
    pub fn launch(
        &mut self,
        cut: Cut,
        streams: &Streams,
        stream_for: impl Fn(usize) -> usize,
    ) -> Result<Option<Piece>> {
        let Some(mut progress) = self.progress.take() else {
            return Ok(None);
        };
        let batch = progress.batch.clone();
        let job = &batch.job;
        let node = &batch.job.nodes[progress.node];
        let stream = stream_for(node.lane);
        let row = |index: usize, row: usize| {
            let buffer = &job.spec.buffers[index];
            job.buffers[index].address
                + if buffer.per_request {
                    buffer.bytes * row as u64
                } else {
                    0
                }
        };

        if progress.opened.is_none() {
            let others = batch
                .runs
                .iter()
                .flat_map(|run| &run.needs)
                .filter_map(|(_, fate)| fate.get()?.as_ref());
            streams.follow(stream, self.tails.iter().chain(others))?;
            for (number, run) in batch.runs.iter().enumerate() {
                run.request.inputs.iter().try_for_each(|(index, it)| {
                    streams
                        .get(stream)
                        .copy(row(*index, number), it.address, it.bytes)
                })?;
            }
        }
        let earlier = node
            .needs
            .iter()
            .chain([&progress.node])
            .filter_map(|index| progress.marks.get(*index));
        streams.follow(
            stream,
            earlier.chain(progress.opened.iter().filter(|_| node.needs.is_empty())),
        )?;
        let start = streams.mark(stream)?;
        progress.opened.get_or_insert(start.clone());

        let value = |value: &Value| match value {
            Value::Fixed(bits) => *bits,
            Value::FirstBlock => progress.block.into(),
            Value::Batch => batch.runs.len() as u64,
        };
        let [x, y, z] = node.kernel.grid.xyz();
        let mut values = node.values.iter().map(value).collect::<Vec<_>>();
        let grid = [cut.blocks, y * batch.runs.len() as u32, z];
        let block = node.kernel.block.xyz();
        let launched = streams.get(stream).launch(
            &node.function,
            grid,
            block,
            node.kernel.shared_bytes,
            &mut values,
        );

        progress.block += cut.blocks;
        let last = launched.is_ok() && progress.block == x && progress.node + 1 == job.nodes.len();
        if last {
            streams.follow(stream, &self.tails)?;
            for (number, run) in batch.runs.iter().enumerate() {
                run.request.outputs.iter().try_for_each(|(index, it)| {
                    streams
                        .get(stream)
                        .copy(it.address, row(*index, number), it.bytes)
                })?;
            }
        }
        let end = streams.mark(stream)?;
        self.tails.retain(|mark| mark.stream != stream);
        self.tails.push(end.clone());
        self.decided |= last || launched.is_err();
        match launched {
            Err(error) => batch
                .runs
                .iter()
                .for_each(|run| run.fail(&format!("kernel {:?}: {error:#}", node.kernel.label()))),
            Ok(()) if last => batch
                .runs
                .iter()
                .for_each(|run| _ = run.fate.set(Some(end.clone()))),
            Ok(()) => {
                progress.marks.truncate(progress.node);
                progress.marks.push(end.clone());
                if progress.block == x {
                    (progress.node, progress.block) = (progress.node + 1, 0);
                }
                self.progress = Some(progress);
            }
        }
        Ok(Some(Piece {
            batch,
            cut,
            start,
            end,
            last,
            carried: 0,
        }))
    }

    /// Drops the runs that nobody wants any more.
    pub fn purge(&mut self) {
        let abandoned = self
            .progress
            .take_if(|progress| progress.batch.runs.iter().all(Waiting::is_cancelled));
        let (gone, kept): (VecDeque<_>, _) = self.queue.drain(..).partition(Waiting::is_cancelled);
        (self.queue, self.decided) = (kept, true);
        abandoned
            .iter()
            .flat_map(|it| &it.batch.runs)
            .chain(&gone)
            .for_each(|run| run.fail("its job was unloaded"));
    }
}

//! One job's runs, from their arrival until they are launched.
//!
//! They go in order of arrival, one batch at a time. A run that waits for another job waits for
//! the run that was that job's latest when it arrived, and fails if that one fails.

use super::batch::{
    ActiveBatch, Batch, Dependency, Outcome, OutcomeCell, Piece, PiecePlan, QueuedRun, Tails,
};
use super::job::{Job, Run};
use super::streams::Streams;
use crate::launcher::handover::Mode;
use crate::sched::cost::Cost;
use crate::sched::{MICROSECOND, Nanos};
use anyhow::Result;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

/// How long a piece of a divisible kernel should take, unless its job says.
const DEFAULT_MICRO_STEP: Nanos = 500 * MICROSECOND;

/// The cost of one wave, by the kernel's cost key.
pub type WaveCosts = HashMap<u64, Cost>;

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    /// It has no runs.
    Idle,
    Ready,
    /// It waits until this time for more runs to fill a batch.
    GatheringUntil(Nanos),
    /// Its first run waits for a run of this job.
    BlockedBy(u64),
}

#[derive(Default)]
pub struct JobQueue {
    waiting: VecDeque<QueuedRun>,
    active: Option<ActiveBatch>,
    tails: Tails,
    latest_outcome: Option<OutcomeCell>,
    /// Some run has got its outcome since `take_new_outcomes` was last called.
    has_new_outcomes: bool,
}

impl JobQueue {
    /// Returns `None` while it has no runs. It holds the job only through them, so that an idle job
    /// can be freed.
    pub fn job(&self) -> Option<&Arc<Job>> {
        match &self.active {
            Some(active) => Some(&active.batch.job),
            None => Some(&self.waiting.front()?.run.job),
        }
    }

    /// How many runs are not yet in a batch.
    pub fn depth(&self) -> usize {
        self.waiting.len()
    }

    pub fn latest_outcome(&self) -> Option<OutcomeCell> {
        self.latest_outcome.clone()
    }

    pub fn take_new_outcomes(&mut self) -> bool {
        std::mem::take(&mut self.has_new_outcomes)
    }

    pub fn push(&mut self, run: Run, dependencies: Vec<Dependency>) {
        let outcome = OutcomeCell::default();
        self.latest_outcome = Some(outcome.clone());
        self.waiting.push_back(QueuedRun {
            run,
            outcome,
            dependencies,
        });
    }

    /// Fails the runs at the front whose dependencies have failed, and judges the next.
    pub fn refresh(&mut self, now: Nanos) -> Readiness {
        if self.active.is_some() {
            return Readiness::Ready;
        }
        while let Some(run) = self.waiting.pop_front_if(|run| has_failed_dependency(run)) {
            run.fail("a job that it waits for failed");
            self.has_new_outcomes = true;
        }
        let Some(first) = self.waiting.front() else {
            return Readiness::Idle;
        };
        for dependency in &first.dependencies {
            if dependency.outcome.get().is_none() {
                return Readiness::BlockedBy(dependency.job);
            }
        }
        if let Some(batching) = first.run.job.spec.batch {
            let deadline = first.run.arrived + batching.delay_us * MICROSECOND;
            if self.waiting.len() < batching.max as usize && now < deadline {
                return Readiness::GatheringUntil(deadline);
            }
        }
        Readiness::Ready
    }

    /// Under the fair queue, a divisible kernel is cut to whole waves that take about a micro-step.
    /// Its first piece is one wave, to learn the cost from.
    pub fn plan_piece(&self, costs: &WaveCosts, mode: Mode) -> Option<PiecePlan> {
        let job = self.job()?;
        let (node, first_block, rows) = match &self.active {
            Some(active) => (
                active.next_node(),
                active.first_block,
                active.batch.runs.len(),
            ),
            None => (&job.nodes[0], 0, self.next_batch_size(job)),
        };
        let [x, y, z] = node.kernel.grid.xyz().map(u64::from);
        // Each step along x launches this many blocks.
        let cross_section = y * z * rows.max(1) as u64;
        let wave_cost = costs.get(&node.cost_key).and_then(|cost| cost.predicted());

        let mut blocks = x - u64::from(first_block);
        if mode == Mode::Fair && node.kernel.divisible {
            let waves = waves_per_micro_step(job, wave_cost);
            let fitting = waves * node.blocks_per_wave / cross_section;
            blocks = blocks.min(fitting.max(1));
        }
        let waves = (blocks * cross_section).div_ceil(node.blocks_per_wave);
        Some(PiecePlan {
            blocks: blocks as u32,
            waves,
            cost_key: node.cost_key,
            predicted: wave_cost.map(|cost| cost.saturating_mul(waves)),
        })
    }

    /// Starts a batch and returns it, unless one is already under way.
    pub fn start_batch(&mut self, now: Nanos) -> Option<Rc<Batch>> {
        if self.active.is_some() {
            return None;
        }
        let job = self.job()?.clone();
        let size = self.next_batch_size(&job);
        let runs = self.waiting.drain(..size).collect();
        let active = self.active.insert(ActiveBatch::new(job, runs, now));
        Some(active.batch.clone())
    }

    /// Launches the next piece of the batch under way. `stream_for` turns a slot into a stream.
    pub fn launch(
        &mut self,
        plan: PiecePlan,
        streams: &Streams,
        stream_for: impl Fn(usize) -> usize,
    ) -> Result<Option<Piece>> {
        let Some(active) = &mut self.active else {
            return Ok(None);
        };
        let stream = stream_for(active.next_node().slot);
        let piece = active.launch(plan, streams, stream, &mut self.tails)?;
        if active.is_over() {
            self.active = None;
            self.has_new_outcomes = true;
        }
        Ok(Some(piece))
    }

    /// A batch under way goes on while any of its runs is still wanted.
    pub fn drop_cancelled(&mut self) {
        const REASON: &str = "its job was unloaded";
        if let Some(active) = &self.active
            && active.batch.runs.iter().all(QueuedRun::is_cancelled)
        {
            for run in &active.batch.runs {
                run.fail(REASON);
            }
            self.active = None;
        }
        for run in std::mem::take(&mut self.waiting) {
            if run.is_cancelled() {
                run.fail(REASON);
            } else {
                self.waiting.push_back(run);
            }
        }
        self.has_new_outcomes = true;
    }

    /// Counts the runs at the front that wait for nothing, up to a full batch.
    fn next_batch_size(&self, job: &Job) -> usize {
        let candidates = self.waiting.iter().take(job.spec.max_batch() as usize);
        candidates
            .take_while(|run| are_dependencies_launched(run))
            .count()
    }
}

fn outcomes_awaited(run: &QueuedRun) -> impl Iterator<Item = Option<&Outcome>> {
    run.dependencies
        .iter()
        .map(|dependency| dependency.outcome.get())
}

fn has_failed_dependency(run: &QueuedRun) -> bool {
    outcomes_awaited(run).any(|outcome| matches!(outcome, Some(Outcome::Failed)))
}

fn are_dependencies_launched(run: &QueuedRun) -> bool {
    outcomes_awaited(run).all(|outcome| matches!(outcome, Some(Outcome::Launched(_))))
}

fn waves_per_micro_step(job: &Job, wave_cost: Option<Nanos>) -> u64 {
    let Some(wave_cost) = wave_cost else {
        return 1;
    };
    let micro_step = match job.spec.micro_step_us {
        Some(microseconds) => microseconds * MICROSECOND,
        None => DEFAULT_MICRO_STEP,
    };
    (micro_step / wave_cost.max(1)).max(1)
}

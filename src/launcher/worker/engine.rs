//! The one thread that launches kernels.
//!
//! Each round it takes commands from the sessions, measures the pieces that have ended, and then
//! launches what the fair queue allows. This is where a run waits for its turn. A piece is charged
//! at its predicted cost when it is launched, and the charge is corrected when it ends.
//!
//! The engine never blocks on the GPU, and logs nothing for a launch.

use super::backlog::Backlog;
use super::batch::PiecePlan;
use super::cuda::Context;
use super::job::{Command, Job};
use super::job_queue::WaveCosts;
use super::streams::Streams;
use super::timeline::{EndedPiece, Timeline};
use crate::launcher::handover::Mode;
use crate::sched::board::Table;
use crate::sched::control::Control;
use crate::sched::pieces::charge_for;
use crate::sched::shared::now;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use anyhow::{Error, Result};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// The engine spins while a piece's predicted end is this near, on either side.
const SPIN_WINDOW: Nanos = 2 * MILLISECOND;
/// Otherwise it sleeps for one of these, as it has work or has none.
const BUSY_SLEEP: Nanos = 40 * MICROSECOND;
const IDLE_SLEEP: Nanos = SECOND;
const RANKING_INTERVAL: Nanos = 5 * MILLISECOND;
const MAX_COSTS: usize = 1 << 16;
/// A round takes at most this many commands and makes at most this many launches. So a flood of
/// requests cannot keep us from launching, nor launching keep us from an urgent request.
const MAX_PER_ROUND: usize = 16;

pub struct Engine {
    mode: Mode,
    commands: Receiver<Command>,
    streams: Streams,
    backlog: Backlog,
    ranking_read_at: Nanos,
    costs: WaveCosts,
    timeline: Timeline,
    /// The job whose piece is being launched, to be named if that faults.
    launching: Option<Arc<Job>>,
}

/// The piece that a class would launch next.
struct Candidate {
    class: u64,
    job: u64,
    plan: PiecePlan,
}

impl Engine {
    pub fn new(
        context: &Context,
        mode: Mode,
        control: &'static Control,
        table: &'static Table,
        commands: Receiver<Command>,
    ) -> Result<Self> {
        Ok(Self {
            mode,
            commands,
            streams: Streams::new(context)?,
            backlog: Backlog::new(control, table, context.uuid),
            ranking_read_at: 0,
            costs: WaveCosts::new(),
            timeline: Timeline::default(),
            launching: None,
        })
    }

    /// Returns the fault, with the names of the jobs that could have caused it.
    pub fn run_until_fault(&mut self) -> Error {
        // The default slack of 50 µs is longer than our shortest sleep.
        _ = nix::sys::prctl::set_timerslack(1000);
        let mut sleep = 0;
        loop {
            sleep = match self.round(sleep) {
                Ok(sleep) => sleep,
                Err(fault) => return self.name_running_jobs(fault),
            };
            if sleep == 0 {
                std::thread::yield_now();
            }
        }
    }

    /// Sleeps for `sleep` or until a command comes, and works. Returns how long to sleep next.
    fn round(&mut self, sleep: Nanos) -> Result<Nanos> {
        self.take_commands(sleep);
        self.backlog.fire_timers();
        while let Some(ended) = self.timeline.pop_ended(&mut self.backlog.classes)? {
            self.finish(ended);
        }
        for _ in 0..MAX_PER_ROUND {
            let now = now();
            match self.choose(now) {
                Some(candidate) => self.launch(now, candidate)?,
                None => return Ok(self.time_to_sleep()),
            }
        }
        Ok(0)
    }

    fn take_commands(&mut self, timeout: Nanos) {
        let first = self.commands.recv_timeout(Duration::from_nanos(timeout));
        // The weights may have changed while we slept.
        if now() >= self.ranking_read_at + RANKING_INTERVAL {
            self.ranking_read_at = now();
            self.backlog.read_ranking();
        }
        let commands = first.into_iter().chain(self.commands.try_iter());
        for command in commands.take(MAX_PER_ROUND) {
            match command {
                Command::Enqueue(run) => self.backlog.enqueue(run),
                Command::DropCancelled(job) => self.backlog.drop_cancelled(job),
                Command::Forget(job) => self.backlog.forget(job),
            }
        }
    }

    /// A sleep can overrun the fair queue's whole lookahead. So we spin while an end is near, as
    /// CUDA's own waits do.
    fn time_to_sleep(&self) -> Nanos {
        let now = now();
        let classes = || self.backlog.classes.values();
        let next_end = classes()
            .filter_map(|class| class.fair_queue.next_end())
            .min();
        let has_ready_jobs = classes().any(|class| class.ready.first().is_some());
        let sleep = match next_end {
            Some(end) if end.abs_diff(now) < SPIN_WINDOW => 0,
            None if !has_ready_jobs => IDLE_SLEEP,
            _ => BUSY_SLEEP,
        };
        match self.backlog.next_timer() {
            Some(time) => sleep.min(time.saturating_sub(now)),
            None => sleep,
        }
    }

    /// Finds a piece that may be launched now.
    fn choose(&mut self, now: Nanos) -> Option<Candidate> {
        for candidate in self.announce_candidates(now) {
            let class = self.backlog.class_queue(candidate.class);
            if self.mode != Mode::Fair || class.fair_queue.may_launch(now) {
                return Some(candidate);
            }
        }
        None
    }

    /// Every class tells the fair queue whether it waits, before any of them asks for its turn.
    fn announce_candidates(&mut self, now: Nanos) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for (&class, queue) in &mut self.backlog.classes {
            if let Some(job) = queue.ready.first()
                && let Some(entry) = self.backlog.jobs.get(&job)
                && let Some(plan) = entry.queue.plan_piece(&self.costs, self.mode)
            {
                queue.fair_queue.set_waiting(now, true);
                candidates.push(Candidate { class, job, plan });
            } else {
                queue.fair_queue.set_waiting(now, false);
            }
            queue.fair_queue.seat.report_depth(queue.depth);
        }
        candidates
    }

    fn launch(&mut self, now: Nanos, candidate: Candidate) -> Result<()> {
        let Candidate { class, job, plan } = candidate;
        self.start_batch(now, job);
        let rank = self.backlog.rank(class);
        let stream_for = |slot| match self.mode {
            Mode::OneStream => 0,
            _ => self.streams.index_for(rank, slot),
        };
        let Some(entry) = self.backlog.jobs.get_mut(&job) else {
            return Ok(());
        };
        self.launching = entry.queue.job().cloned();
        if let Some(piece) = entry.queue.launch(plan, &self.streams, stream_for)? {
            let queue = self.backlog.class_queue(class);
            queue.fair_queue.launched(now, plan.predicted);
            queue.in_flight.push_back(piece);
            self.backlog
                .charge(class, job, charge_for(plan.predicted) as i64);
        }
        self.launching = None;
        self.backlog.refile(job);
        Ok(())
    }

    /// Starts a batch if the job has none under way, and reports how long its runs have waited.
    fn start_batch(&mut self, now: Nanos, job: u64) {
        let started = self
            .backlog
            .change_queue(job, |queue| queue.start_batch(now));
        let Some(batch) = started.flatten() else {
            return;
        };
        let own_class = self.backlog.class_queue(batch.job.owner.class);
        for queued in &batch.runs {
            let wait = batch.wait_of(&queued.run);
            own_class.fair_queue.seat.report_delay(now, wait);
        }
    }

    fn finish(&mut self, ended: EndedPiece) {
        self.learn_cost(&ended);
        let EndedPiece {
            class,
            piece,
            measured,
            ..
        } = ended;
        let queue = self.backlog.class_queue(class);
        queue.fair_queue.finished(now(), measured);
        let correction = measured as i64 - charge_for(piece.plan.predicted) as i64;
        self.backlog
            .charge(class, piece.batch.job.number, correction);
        piece.batch.add_gpu_time(measured);
        if piece.is_last {
            piece.batch.send_results();
        }
    }

    fn learn_cost(&mut self, ended: &EndedPiece) {
        if self.costs.len() >= MAX_COSTS {
            self.costs.clear();
        }
        let plan = ended.piece.plan;
        // A piece that shared the device is measured too low, which would make later pieces grow.
        // So it may raise a cost, but not lower one.
        let is_higher = plan
            .predicted
            .is_none_or(|predicted| ended.measured > predicted);
        if ended.ran_alone || is_higher {
            let cost = self.costs.entry(plan.cost_key).or_default();
            cost.learn(ended.measured / plan.waves);
        }
    }

    fn name_running_jobs(&self, fault: Error) -> Error {
        let mut names = BTreeSet::new();
        for class in self.backlog.classes.values() {
            for piece in &class.in_flight {
                names.insert(&piece.batch.job.spec.name);
            }
        }
        if let Some(job) = &self.launching {
            names.insert(&job.spec.name);
        }
        let names = Vec::from_iter(names);
        fault.context(format!(
            "the device lost all its jobs while running {names:?}"
        ))
    }
}

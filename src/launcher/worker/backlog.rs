//! All the work that waits on this device: which jobs are ready, and under which class.
//!
//! A job's *effective class* is its own, or that of a more pressing job that waits for it. This is
//! priority inheritance: the work runs as that class, and at its expense. Jobs are known by their
//! numbers, and classes by their keys.
//!
//! After any change to a job's queue, `refile` restores these invariants:
//! - A ready job is in its effective class's `ready`, and in no other class's.
//! - A job that gathers a batch has one entry in `timers`.
//! - A blocked job is among the `waiters` of the job that blocks it.

use super::batch::{Dependency, Piece};
use super::job::Run;
use super::job_queue::{JobQueue, Readiness};
use super::tag;
use crate::sched::Nanos;
use crate::sched::board::{Table, Uuid};
use crate::sched::control::{Class, Control};
use crate::sched::fair::Terms;
use crate::sched::jobs::{Jobs, Standing};
use crate::sched::pieces::Pieces;
use crate::sched::seat::Seat;
use crate::sched::shared::now;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

/// One class's work on this device.
pub struct ClassQueue {
    /// Its side of the fair queue among classes.
    pub fair_queue: Pieces<'static>,
    /// Its ready jobs, in fair order.
    pub ready: Jobs,
    /// Its pieces that have not ended, oldest first.
    pub in_flight: VecDeque<Piece>,
    /// How many runs of its own jobs are not yet in a batch.
    pub depth: usize,
}

/// A job's queue, and where the job is filed.
#[derive(Default)]
pub struct JobEntry {
    pub queue: JobQueue,
    pub effective_class: u64,
    /// What it has used, against the other jobs of that class.
    pub standing: Standing,
    timer: Option<Nanos>,
    blocker: Option<u64>,
    waiters: Vec<u64>,
}

pub struct Backlog {
    control: &'static Control,
    table: &'static Table,
    device: Uuid,
    /// The classes as last published, most pressing first.
    ranking: Vec<Class>,
    pub classes: BTreeMap<u64, ClassQueue>,
    pub jobs: HashMap<u64, JobEntry>,
    /// When each job that gathers a batch stops waiting, soonest first.
    timers: BTreeSet<(Nanos, u64)>,
}

impl Backlog {
    pub fn new(control: &'static Control, table: &'static Table, device: Uuid) -> Self {
        Self {
            control,
            table,
            device,
            ranking: Vec::new(),
            classes: BTreeMap::new(),
            jobs: HashMap::new(),
            timers: BTreeSet::new(),
        }
    }

    /// Reads the published weights. A change may alter any job's effective class.
    pub fn read_ranking(&mut self) {
        let mut ranking: Vec<Class> = self.control.classes().collect();
        ranking.sort_by_key(|class| Reverse(class.terms));
        if ranking == self.ranking {
            return;
        }
        tracing::debug!(classes = ranking.len(), "the worker read new weights");
        self.ranking = ranking;
        let jobs: Vec<u64> = self.jobs.keys().copied().collect();
        for job in jobs {
            self.refile(job);
        }
    }

    /// How many classes are more pressing than this one.
    pub fn rank(&self, class: u64) -> usize {
        let terms = self.terms(class);
        let ahead = self.ranking.iter();
        ahead.take_while(|other| Some(other.terms) > terms).count()
    }

    /// A class that the policy no longer has gets `None`, which is less than any terms.
    fn terms(&self, class: u64) -> Option<Terms> {
        let published = self.ranking.iter().find(|known| known.key == class)?;
        Some(published.terms)
    }

    /// Returns a class's queue, making it on first use.
    pub fn class_queue(&mut self, class: u64) -> &mut ClassQueue {
        self.classes.entry(class).or_insert_with(|| {
            let id = tag::new_owner();
            let seat = Seat::new(self.control, self.table, self.device, class, id);
            ClassQueue {
                fair_queue: Pieces::new(seat),
                ready: Jobs::default(),
                in_flight: VecDeque::new(),
                depth: 0,
            }
        })
    }

    pub fn enqueue(&mut self, run: Run) {
        let number = run.job.number;
        let class = run.job.owner.class;
        let mut dependencies = Vec::new();
        for &job in &run.job.dependencies {
            if let Some(entry) = self.jobs.get(&job)
                && let Some(outcome) = entry.queue.latest_outcome()
            {
                dependencies.push(Dependency { job, outcome });
            }
        }
        let entry = self.jobs.entry(number).or_default();
        entry.queue.push(run, dependencies);
        self.class_queue(class).depth += 1;
        self.refile(number);
    }

    pub fn drop_cancelled(&mut self, job: u64) {
        self.change_queue(job, JobQueue::drop_cancelled);
        self.refile(job);
    }

    /// Nothing holds the job any more, so it has no runs and is filed nowhere.
    pub fn forget(&mut self, job: u64) {
        self.jobs.remove(&job);
    }

    pub fn next_timer(&self) -> Option<Nanos> {
        self.timers.first().map(|&(time, _)| time)
    }

    pub fn fire_timers(&mut self) {
        while let Some(&(time, job)) = self.timers.first()
            && time <= now()
        {
            self.refile(job);
        }
    }

    /// Applies a change that may take runs off a job's queue, and keeps its class's depth in step.
    /// Returns `None` if the job has never had a run.
    pub fn change_queue<T>(
        &mut self,
        job: u64,
        change: impl FnOnce(&mut JobQueue) -> T,
    ) -> Option<T> {
        let queue = &mut self.jobs.get_mut(&job)?.queue;
        let own_class = queue.job().map(|job| job.owner.class);
        let depth_before = queue.depth();
        let result = change(queue);
        if let Some(own_class) = own_class
            && let Some(class) = self.classes.get_mut(&own_class)
        {
            class.depth -= depth_before - queue.depth();
        }
        Some(result)
    }

    /// Files a job where its readiness says, and then each job that this affects.
    pub fn refile(&mut self, job: u64) {
        let mut affected = vec![job];
        while let Some(job) = affected.pop() {
            self.refile_one(job, &mut affected);
        }
    }

    fn refile_one(&mut self, job: u64, affected: &mut Vec<u64>) {
        let Some(readiness) = self.change_queue(job, |queue| queue.refresh(now())) else {
            return;
        };
        let old_class = self.jobs[&job].effective_class;
        let class = self.effective_class(&self.jobs[&job]);
        self.update_ready(job, class, readiness);
        let Some(entry) = self.jobs.get_mut(&job) else {
            return;
        };

        if let Some(time) = entry.timer.take() {
            self.timers.remove(&(time, job));
        }
        if let Readiness::GatheringUntil(time) = readiness {
            entry.timer = Some(time);
            self.timers.insert((time, job));
        }
        if entry.queue.take_new_outcomes() {
            affected.extend(&entry.waiters);
        }

        let old_blocker = entry.blocker;
        let blocker = match readiness {
            Readiness::BlockedBy(other) => Some(other),
            _ => None,
        };
        entry.blocker = blocker;
        // A blocker inherits this job's class, so it must look again if either has changed.
        if blocker != old_blocker || class != old_class {
            if let Some(number) = old_blocker
                && let Some(other) = self.jobs.get_mut(&number)
            {
                other.waiters.retain(|&waiter| waiter != job);
                affected.push(number);
            }
            if let Some(number) = blocker
                && let Some(other) = self.jobs.get_mut(&number)
            {
                other.waiters.push(job);
                affected.push(number);
            }
        }
    }

    /// Among equally pressing classes, the job's own wins. An idle job keeps the one that it had.
    fn effective_class(&self, entry: &JobEntry) -> u64 {
        let waiters = entry.waiters.iter().filter_map(|job| self.jobs.get(job));
        let inherited = waiters.map(|waiter| waiter.effective_class);
        let own = entry.queue.job().map(|job| job.owner.class);
        let most_pressing = inherited.chain(own).max_by_key(|&class| self.terms(class));
        most_pressing.unwrap_or(entry.effective_class)
    }

    /// Puts a job under `class`, and into or out of that class's ready jobs.
    fn update_ready(&mut self, job: u64, class: u64, readiness: Readiness) {
        self.class_queue(class);
        let Some(entry) = self.jobs.get_mut(&job) else {
            return;
        };
        if entry.effective_class != class {
            if let Some(old) = self.classes.get_mut(&entry.effective_class) {
                old.ready.remove(job, &mut entry.standing);
            }
            entry.effective_class = class;
            entry.standing = Standing::default();
        }
        let Some(queue) = self.classes.get_mut(&class) else {
            return;
        };
        if readiness == Readiness::Ready {
            queue.ready.insert(job, &mut entry.standing);
        } else {
            queue.ready.remove(job, &mut entry.standing);
        }
    }

    /// Charges a job for GPU time that it used under `class`, unless it has since left that class.
    /// A negative cost is a refund.
    pub fn charge(&mut self, class: u64, job: u64, cost: i64) {
        if let Some(entry) = self.jobs.get_mut(&job)
            && entry.effective_class == class
            && let Some(queue) = self.classes.get_mut(&class)
        {
            queue.ready.charge(job, &mut entry.standing, cost);
        }
    }
}

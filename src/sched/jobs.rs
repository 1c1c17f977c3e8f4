//! Fair shares among the ready jobs of one class, at a logarithmic cost.
//!
//! The job with the least virtual time goes first, and keeps its place for a turn. Requests are
//! shorter than a turn, so they finish in order of arrival and do not all finish late together.

use super::{MILLISECOND, Nanos};
use std::collections::BTreeSet;

const TURN: Nanos = 10 * MILLISECOND;

/// What the queue knows of a job. The job keeps it, so that a debt outlasts an idle spell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    time: Nanos,
    /// Where it is filed, while it is ready.
    filed: Option<(Nanos, u64)>,
}

#[derive(Debug, Default)]
pub struct Jobs {
    /// Virtual time, order of arrival, job.
    ready: BTreeSet<(Nanos, u64, u64)>,
    clock: Nanos,
    arrivals: u64,
}

impl Jobs {
    pub fn first(&self) -> Option<u64> {
        self.ready.first().map(|(.., job)| *job)
    }

    pub fn insert(&mut self, job: u64, standing: &mut Standing) {
        if standing.filed.is_none() {
            standing.time = standing.time.max(self.clock);
            self.file(job, standing);
        }
    }

    pub fn remove(&mut self, job: u64, standing: &mut Standing) {
        if let Some((time, arrival)) = standing.filed.take() {
            self.ready.remove(&(time, arrival, job));
        }
        if self.ready.is_empty() {
            self.clock = self.clock.max(standing.time);
        }
    }

    /// A negative `cost` gives back what a guess overcharged.
    pub fn charge(&mut self, job: u64, standing: &mut Standing, cost: i64) {
        self.clock = self
            .clock
            .saturating_add_signed(cost / self.ready.len().max(1) as i64);
        standing.time = standing.time.saturating_add_signed(cost);
        if let Some((time, arrival)) = standing.filed
            && standing.time >= time + TURN
        {
            self.ready.remove(&(time, arrival, job));
            self.file(job, standing);
        }
    }

    fn file(&mut self, job: u64, standing: &mut Standing) {
        self.arrivals += 1;
        standing.filed = Some((standing.time, self.arrivals));
        self.ready.insert((standing.time, self.arrivals, job));
    }
}

//! One batch: what it should cost, what has been paid for it, and how early it can end.

use super::costs::{Confidence, Prediction};
use super::launch::Launch;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos};

/// A launch call that takes longer was loading code, or waiting for room in the driver's queue.
const SLOW_CALL: Nanos = 100 * MICROSECOND;
/// Once a call has taken this long, its batch no longer keeps rivals off the GPU.
const LOADING: Nanos = 10 * MILLISECOND;

/// Running sums. A batch is measured against their growth since it was ready.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// GPU time put down to our own batches.
    pub own: Nanos,
    /// Time that went to other processes, if all that had work in flight got equal slices.
    pub others: Nanos,
}

#[derive(Clone, Copy, Debug)]
pub enum Mark<M> {
    None,
    /// The launch has not returned yet.
    Pending,
    Recorded(M),
}

#[derive(Clone, Copy, Debug)]
pub struct Batch<M> {
    pub number: u64,
    pub stream: u64,
    pub collective: bool,
    /// Its stream waits at the door before it.
    pub door: bool,
    pub mark: Mark<M>,
    /// What was expected of its only launch, if it is a probe.
    pub probe: Option<Prediction>,
    pub predicted: Nanos,
    /// What the class has paid for it so far, and how much of it `status` has been told of.
    pub charged: Nanos,
    pub reported: Nanos,
    /// It could not begin before this, and the meter's totals then.
    pub ready: Nanos,
    pub totals_when_ready: Totals,
    pub last_launch: Nanos,
    pub slow_call: bool,
    /// It cannot end before this.
    pub earliest_end: Nanos,
    /// When it should have ended, if it has been seen to run past that.
    pub was_due: Option<Nanos>,
    /// It was released while no server was busy, so it gives way to one.
    pub recallable: bool,
    /// Nobody can read its mark, so it is taken to end when predicted.
    pub unwatched: bool,
}

impl<M> Batch<M> {
    pub fn new(now: Nanos, launch: &Launch, door: bool, probe: Option<Prediction>) -> Self {
        Self {
            number: 0,
            stream: launch.stream,
            collective: launch.collective,
            door,
            mark: Mark::None,
            probe,
            predicted: 0,
            charged: 0,
            reported: 0,
            ready: now,
            totals_when_ready: Totals::default(),
            last_launch: now,
            slow_call: false,
            earliest_end: now,
            was_due: None,
            recallable: false,
            unwatched: false,
        }
    }

    pub fn recorded(&mut self, now: Nanos, events: Option<M>) {
        self.mark = events.map_or(Mark::None, Mark::Recorded);
        if now > self.last_launch + SLOW_CALL {
            self.slow_call = true;
            self.last_launch = now;
            self.earliest_end = self.earliest_end.max(now);
        }
    }

    pub fn is_unknown(&self) -> bool {
        self.probe
            .is_some_and(|probe| probe.confidence == Confidence::Unknown)
    }

    /// A collective's length is mostly a wait for peers, and nobody should wait for that.
    pub fn expected(&self) -> Nanos {
        if self.collective { 0 } else { self.predicted }
    }

    /// Whether forecasts count it.
    pub fn may_be_running(&self, now: Nanos) -> bool {
        let loading = matches!(self.mark, Mark::Pending) && now > self.last_launch + LOADING;
        let presumed_ended = self.unwatched && now > self.earliest_end;
        !loading && !presumed_ended
    }

    pub fn overdue(&self) -> Nanos {
        self.was_due
            .map_or(0, |due| self.earliest_end.saturating_sub(due))
    }

    /// It cannot begin before `time`.
    pub fn wait_until(&mut self, time: Nanos, totals: Totals) {
        self.ready = self.ready.max(time);
        self.totals_when_ready = totals;
        self.earliest_end = self.earliest_end.max(self.ready + self.expected());
        self.was_due = None;
    }
}

//! Works out a batch's GPU time from its events.
//!
//! The time between two events also holds the host's pauses, the slices that the driver gave to
//! other processes, and work on the program's other streams. Undisturbed, a measurement is exact.
//! In a crowd the prediction is trusted, unless the batch ran far longer than sharing explains.

use super::batch::{Batch, Totals};
use super::costs::Sample;
use crate::sched::seat::Company;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos};

/// An interval this short has probably not been cut by another process's slice.
const UNCUT: Nanos = 2 * MILLISECOND;
/// The same for a kernel that took at most this much longer than predicted.
const UNCUT_EXCESS: Nanos = 100 * MICROSECOND;
/// What a batch may lose to slices that our surveys missed.
const UNSEEN_SLICES: Nanos = 5 * MILLISECOND;

/// What a batch's mark says. Times are on the host's clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Running,
    /// `began` is known for a probe.
    Ended {
        began: Option<Nanos>,
        ended: Nanos,
    },
    /// Its context has failed.
    Lost,
}

#[derive(Default)]
pub struct Meter {
    pub totals: Totals,
    surveyed_at: Nanos,
    company: Company,
    /// When another process was last seen to use the GPU.
    crowded_at: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measurement {
    /// What the class pays.
    pub cost: Nanos,
    /// The length of a probe's kernel, if that could be told.
    pub sample: Option<Sample>,
}

impl Meter {
    pub fn note_company(&mut self, now: Nanos, company: Company) {
        let running = self.company.running;
        self.totals.others += now.saturating_sub(self.surveyed_at) * running / (running + 1);
        if running > 0 || company.running > 0 || company.charges != self.company.charges {
            self.crowded_at = now;
        }
        self.surveyed_at = self.surveyed_at.max(now);
        self.company = company;
    }

    fn lost_to_others<M>(&self, batch: &Batch<M>) -> Nanos {
        self.totals.others - batch.totals_when_ready.others
    }

    /// The most that it can have used between two times. Streams overlap, and a process never pays
    /// for more than the wall's time.
    fn available<M>(&self, batch: &Batch<M>, from: Nanos, until: Nanos) -> Nanos {
        let other_streams =
            (self.totals.own - batch.totals_when_ready.own).saturating_sub(batch.reported);
        until.saturating_sub(from).saturating_sub(other_streams)
    }

    /// What a batch that is still running has used at least.
    pub fn used_so_far<M>(&self, batch: &Batch<M>, now: Nanos) -> Nanos {
        let available = self.available(batch, batch.ready.max(batch.last_launch), now);
        available.saturating_sub(self.lost_to_others(batch) + UNSEEN_SLICES)
    }

    /// For a batch with no mark, which is taken to have ended at `ended`.
    pub fn assume<M>(&self, batch: &Batch<M>, ended: Nanos) -> Nanos {
        batch
            .predicted
            .min(self.available(batch, batch.ready, ended))
    }

    pub fn measure<M>(&self, batch: &Batch<M>, began: Option<Nanos>, ended: Nanos) -> Measurement {
        let since = |time: Nanos| ended.saturating_sub(time);
        let interval = match began {
            Some(began) if batch.slow_call => since(began.max(batch.last_launch)),
            Some(began) => since(began),
            // Before its last launch the GPU may have been idle, waiting for the host.
            None => batch
                .predicted
                .min(since(batch.ready))
                .max(since(batch.ready.max(batch.last_launch))),
        };
        let start = began.unwrap_or(batch.ready);
        let length = if self.crowded_at < start {
            Some(Sample::Exact(interval))
        } else {
            self.length_in_crowd(batch, interval, since(batch.ready))
        };
        // The end of a short kernel is lost in a slow call.
        let timed = began.is_some() && (!batch.slow_call || interval > UNCUT);
        let available = self.available(batch, start.min(batch.ready), ended);
        Measurement {
            cost: length
                .map_or(batch.predicted, Sample::length)
                .min(available),
            sample: if timed { length } else { None },
        }
    }

    /// `None` if the interval says no more than the prediction does. It is the last part of the
    /// time `since_ready`, over which the losses to others were summed.
    fn length_in_crowd<M>(
        &self,
        batch: &Batch<M>,
        interval: Nanos,
        since_ready: Nanos,
    ) -> Option<Sample> {
        // It began in a slice of its own, of which half was left on average.
        let shared = interval.saturating_sub(UNCUT / 2);
        let lost = u128::from(self.lost_to_others(batch)) * u128::from(shared);
        let lost = (lost / u128::from(since_ready.max(interval).max(1))) as Nanos;
        let net = interval.saturating_sub(lost).max(interval / 4);
        if batch.probe.is_some_and(|probe| !probe.exact) {
            Some(if interval < UNCUT {
                Sample::Exact(interval)
            } else {
                Sample::Shared(net)
            })
        } else if interval <= batch.predicted + UNCUT_EXCESS {
            Some(Sample::Exact(interval))
        } else if net > batch.predicted + UNSEEN_SLICES {
            Some(Sample::Shared(net))
        } else {
            None
        }
    }
}

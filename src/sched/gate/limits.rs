//! How much work a program may have in flight, which depends on who shares its device.
//!
//! The *window* is the predicted GPU time that may be left in flight when a batch is released. A
//! request that arrives waits for about that long, but a thread that launches unevenly needs a
//! deep queue to keep the GPU fed.

#[cfg(test)]
mod tests;

use super::flight::Forecast;
use crate::sched::seat::Company;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos, SECOND};

/// No program queues more, so that a hold or a newcomer does not wait for long.
pub const DEEPEST: Nanos = 200 * MILLISECOND;
/// A long kernel is launched when this much is left, which covers a late wake-up and the launch.
const JUST_IN_TIME: Nanos = 130 * MICROSECOND;
/// Each batch costs memory and time to look through.
const MOST_BATCHES: usize = 2048;
/// A kernel this late may be waiting for one that we hold back.
const STALL: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    window: Nanos,
    /// How many launches of unknown cost may be in flight.
    unknown: usize,
    /// Batches that wait at the door count too.
    counts_queued: bool,
    /// A batch closes at this cost, or at this age.
    pub batch: Nanos,
    pub batch_age: Nanos,
}

impl Limits {
    pub fn of(urgent: bool, company: Company, door: bool) -> Self {
        let limits = |window, batch: Nanos, unknown| Self {
            window,
            unknown,
            counts_queued: false,
            batch,
            batch_age: batch.max(2 * MILLISECOND),
        };
        if urgent {
            let batch = if company.present {
                500 * MICROSECOND
            } else {
                4 * MILLISECOND
            };
            limits(DEEPEST, batch, 64)
        } else if !company.present {
            limits(DEEPEST, 4 * MILLISECOND, 4)
        } else if company.serving {
            // What we are owed limits the piece. One of the driver's slices is room enough for it.
            limits(2 * MILLISECOND, 200 * MICROSECOND, 1)
        } else if company.urgent && door {
            limits(8 * MILLISECOND, 200 * MICROSECOND, 4)
        } else if company.urgent {
            limits(500 * MICROSECOND, 200 * MICROSECOND, 1)
        } else if company.wanted_lately {
            limits(4 * MILLISECOND, MILLISECOND, 1)
        } else {
            limits(20 * MILLISECOND, MILLISECOND, 1)
        }
    }

    /// The limits on a thread whose stream will wait at the door.
    pub fn behind_door(self) -> Self {
        Self {
            window: DEEPEST,
            unknown: 4,
            counts_queued: true,
            ..self
        }
    }

    /// Whether a prediction that is a millisecond old could overfill the window.
    pub fn is_tight(&self) -> bool {
        self.window < MILLISECOND
    }

    /// A tight window is spent where it helps the thread most: on short kernels, which take as long
    /// to launch as to run. `next` is the cost of the launch that asks.
    fn window_for(&self, forecast: &Forecast, next: Nanos) -> Nanos {
        if !self.is_tight() {
            return self.window;
        }
        // A request waits for a long kernel anyway, and a little more behind it hardly shows.
        let behind = forecast.remaining - forecast.running + next.max(self.batch);
        if behind <= (forecast.longest_running / 8).min(3 * self.window) {
            return Nanos::MAX;
        }
        self.window.saturating_sub(next).max(JUST_IN_TIME)
    }

    /// How long a thread should sleep before there might be room, or `None` if there is.
    pub fn wait_for_room(&self, forecast: &Forecast, next: Nanos) -> Option<Nanos> {
        let (work, unknown) = if self.counts_queued {
            (
                forecast.remaining + forecast.queued,
                forecast.unknown + forecast.queued_unknown,
            )
        } else {
            (forecast.remaining, forecast.unknown)
        };
        // Late work is looked at less and less often.
        let least = forecast.overdue / 64;
        let window = self.window_for(forecast, next);
        if work > window {
            Some(((work - window) / forecast.streams.max(1)).max(least))
        } else if self.is_tight() && next > 4 * self.window && forecast.long_work_is_late {
            // Nothing says when late work will end, and a request would wait for both.
            Some(least)
        } else if unknown >= self.unknown || forecast.batches >= MOST_BATCHES {
            let behind_shut_door = forecast.streams == 0 && forecast.queued > 0;
            Some(if behind_shut_door { MILLISECOND } else { least })
        } else {
            None
        }
    }

    /// The same for a batch at the door. The window is topped up when a quarter has drained.
    pub fn wait_to_release(&self, forecast: &Forecast) -> Option<Nanos> {
        if forecast.remaining > self.window {
            Some((forecast.remaining - self.window * 3 / 4) / forecast.streams.max(1))
        } else if forecast.unknown >= self.unknown {
            Some(forecast.overdue / 64)
        } else {
            None
        }
    }
}

/// How many launches may pass a stalled kernel, or `None` if none has stalled.
///
/// It cannot be told from a very long one, behind which we must not fill the driver's queue. So
/// the number starts at one, and doubles four times a second.
pub fn launches_past_stall(overdue: Nanos) -> Option<u64> {
    let doublings = overdue.checked_sub(STALL)? / (SECOND / 4);
    Some(1 << doublings.min(32))
}

/// The idle time that it is worth to keep a rival out of one of our pauses. For a background class
/// it is the cost of a change of turn.
pub fn pause_worth(urgent: bool) -> Nanos {
    if urgent {
        5 * MILLISECOND
    } else {
        300 * MICROSECOND
    }
}

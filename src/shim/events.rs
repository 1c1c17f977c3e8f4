//! The events that mark a batch, and their times on the host's clock.
//!
//! CUDA gives only the time between two events. So each is placed relative to the one read before
//! it, and then kept within what the host has seen: after it was recorded or last seen unfinished,
//! and before it was seen finished. Those bounds remove the first guess's error and any drift.

use crate::real::{self, Handle, NOT_READY};
use crate::sched::Nanos;
use crate::sched::gate::Reading;
use crate::sched::shared::now;

#[derive(Clone, Copy)]
pub struct Pair {
    pub context: Handle,
    pub start: Handle,
    pub end: Handle,
}

impl Pair {
    pub fn new(context: Handle) -> Option<Self> {
        let start = real::timed_event()?;
        let Some(end) = real::timed_event() else {
            real::destroy_event(start);
            return None;
        };
        Some(Self {
            context,
            start,
            end,
        })
    }

    pub fn destroy(self) {
        real::destroy_event(self.start);
        real::destroy_event(self.end);
    }
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub pair: Pair,
    /// Only a probe records its start.
    pub has_start: bool,
    pub recorded_at: Nanos,
}

#[derive(Default)]
pub struct Timeline {
    /// For each context, the pair that was read last and the time of its end.
    references: Vec<(Pair, Nanos)>,
    /// The event that was last seen unfinished, and when.
    unfinished: (Handle, Nanos),
}

fn between(from: Handle, until: Handle) -> Option<i64> {
    real::milliseconds(from, until).map(|time| (f64::from(time) * 1e6) as i64)
}

impl Timeline {
    pub fn read(&mut self, mark: Mark) -> Reading {
        let Pair {
            context,
            start,
            end,
        } = mark.pair;
        let asked = now();
        match real::query(end) {
            0 => {}
            NOT_READY => {
                self.unfinished = (end, asked);
                return Reading::Running;
            }
            _ => return Reading::Lost,
        }
        let mut earliest = mark.recorded_at;
        if self.unfinished.0 == end {
            earliest = earliest.max(self.unfinished.1);
        }
        let reference = self
            .references
            .iter()
            .find(|(pair, _)| pair.context == context);
        let placed = reference
            .and_then(|(pair, time)| Some(time.saturating_add_signed(between(pair.end, end)?)));
        let ended = placed.unwrap_or(Nanos::MAX).min(now()).max(earliest);
        let length = if mark.has_start {
            between(start, end)
        } else {
            None
        };
        Reading::Ended {
            began: length.map(|length| ended.saturating_sub(length.max(0) as Nanos)),
            ended,
        }
    }

    /// Keeps a pair that has been read, and returns one that is no longer needed.
    pub fn retire(&mut self, pair: Pair, reading: Reading) -> Option<Pair> {
        let Reading::Ended { ended, .. } = reading else {
            return Some(pair);
        };
        match self
            .references
            .iter_mut()
            .find(|(known, _)| known.context == pair.context)
        {
            Some(reference) => Some(std::mem::replace(reference, (pair, ended)).0),
            None => {
                self.references.push((pair, ended));
                None
            }
        }
    }

    pub fn clear(&mut self) -> Vec<Pair> {
        self.references.drain(..).map(|(pair, _)| pair).collect()
    }
}

//! Which launches are timed by themselves. That costs two events, so it is rare for known kernels.

use super::costs::{Confidence, Prediction};
use crate::sched::{MILLISECOND, Nanos};

/// On average, one probe is taken in this many launches, and in this many batches' worth of work.
const LAUNCHES_APART: u64 = 256;
const BATCHES_APART: u64 = 24;
/// The same for a kernel whose cost is only roughly known.
const ROUGH_LAUNCHES_APART: u64 = 16;
/// A program that launches this seldom has every launch timed.
const TIME_APART: Nanos = 20 * MILLISECOND;
/// So has work this long.
const LONG: Nanos = 4 * MILLISECOND;
/// The launches timed after a batch overran, in search of the kernel that has grown.
const AFTER_SURPRISE: u64 = 8;

#[derive(Default)]
pub struct Probes {
    last: Nanos,
    /// Since the last probe.
    launches: u64,
    work: Nanos,
    /// Shortens or lengthens each interval, so that probes do not keep step with a loop.
    random: u64,
    searching: u64,
}

impl Probes {
    pub fn is_due(&self, now: Nanos, prediction: Prediction, batch_size: Nanos) -> bool {
        let uncertain = match prediction.confidence {
            Confidence::Unknown => true,
            Confidence::Rough => {
                prediction.cost >= batch_size || self.launches >= ROUGH_LAUNCHES_APART
            }
            Confidence::Known => false,
        };
        uncertain
            || prediction.cost >= LONG
            || self.searching > 0
            || now > self.last + TIME_APART
            || self.launches >= self.vary(LAUNCHES_APART)
            || self.work + prediction.cost >= self.vary(BATCHES_APART * batch_size)
    }

    /// From half of `mean` to one and a half times it.
    fn vary(&self, mean: u64) -> u64 {
        mean * (128 + (self.random >> 56)) / 256
    }

    pub fn count(&mut self, cost: Nanos) {
        self.launches += 1;
        self.work += cost;
    }

    pub fn taken(&mut self, now: Nanos) {
        self.last = now;
        self.launches = 0;
        self.work = 0;
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        self.searching = self.searching.saturating_sub(1);
    }

    pub fn search(&mut self) {
        self.searching = AFTER_SURPRISE;
    }
}

//! A histogram of recent delays that several processes can add to with no lock.

use super::{Nanos, SECOND};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// Two periods are kept, so the figures cover the last 10 to 20 seconds.
const PERIOD: Nanos = 10 * SECOND;
/// Eight to each doubling, from a microsecond to a minute.
const BUCKETS: usize = 192;

#[repr(C)]
pub struct Delays {
    periods: [Period; 2],
}

#[repr(C)]
struct Period {
    number: AtomicU64,
    counts: [AtomicU32; BUCKETS],
}

fn bucket(delay: Nanos) -> usize {
    let micros = delay / 1000;
    let shift = micros.max(8).ilog2() - 3;
    ((shift as usize) * 8 + (micros >> shift) as usize).min(BUCKETS - 1)
}

fn middle(bucket: usize) -> Nanos {
    let shift = (bucket / 8).saturating_sub(1);
    ((bucket - shift * 8) as u64 * 1000 + 500) << shift
}

impl Delays {
    pub fn add(&self, now: Nanos, delay: Nanos) {
        let number = now / PERIOD;
        let period = &self.periods[(now / PERIOD % 2) as usize];
        if period.number.load(Relaxed) != number && period.number.swap(number, Relaxed) != number {
            period
                .counts
                .iter()
                .for_each(|count| count.store(0, Relaxed));
        }
        period.counts[bucket(delay)].fetch_add(1, Relaxed);
    }

    pub fn percentile(&self, now: Nanos, percent: u64) -> Option<Nanos> {
        let mut counts = [0; BUCKETS];
        for period in &self.periods {
            let age = (now / PERIOD).wrapping_sub(period.number.load(Relaxed));
            if age < 2 {
                for (sum, count) in counts.iter_mut().zip(&period.counts) {
                    *sum += u64::from(count.load(Relaxed));
                }
            }
        }
        let rank = (counts.iter().sum::<u64>() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        for (bucket, count) in counts.iter().enumerate() {
            seen += count;
            if seen >= rank {
                return Some(middle(bucket));
            }
        }
        None
    }
}

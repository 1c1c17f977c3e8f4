//! What a program's kernels and graphs are likely to cost, learnt from probes.

use crate::sched::fair::LONGEST;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// For a function never measured. The number of those in flight is limited, so it can be low.
const GUESS: Nanos = 100 * MICROSECOND;
/// One shape's kernels can differ, so an estimate is a mean of this many recent samples.
const SAMPLES_KEPT: u64 = 8;
const SAMPLES_TRUSTED: u64 = 3;
/// The table starts afresh at this size, for programs whose shapes never repeat.
const MOST_ENTRIES: usize = 1 << 16;

/// A function with a launch shape, or a graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    function: u64,
    shape: u64,
    blocks: u64,
}

fn mix(key: u64, value: u64) -> u64 {
    let product = (key.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

impl Kind {
    /// `shape` is the grid's sides and then the block's, or empty for a graph.
    pub fn new(handle: u64, shape: &[u32]) -> Self {
        let function = mix(1, handle);
        let sides = || shape.iter().map(|side| u64::from(*side));
        Self {
            function,
            shape: sides().fold(mix(function, 1), mix),
            blocks: sides().take(3).fold(1, u64::saturating_mul).max(1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confidence {
    /// The function has never been measured.
    Unknown,
    /// From too few samples, or from another shape.
    Rough,
    Known,
}

#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    pub kind: Kind,
    pub cost: Nanos,
    pub confidence: Confidence,
    /// It rests on at least one exact sample.
    pub exact: bool,
}

/// The length of one kernel or graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sample {
    Exact(Nanos),
    /// Other processes ran meanwhile, and their part is an estimate.
    Shared(Nanos),
}

impl Sample {
    pub fn length(self) -> Nanos {
        match self {
            Self::Exact(length) | Self::Shared(length) => length,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Estimate {
    mean: Nanos,
    samples: u64,
    exact: bool,
    blocks: u64,
}

/// The keys are hashes already, and every launch looks one up.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes
            .iter()
            .fold(self.0, |key, byte| mix(key, u64::from(*byte)));
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// By shape, and by function for the shape that was measured last.
#[derive(Default)]
pub struct Costs(HashMap<u64, Estimate, BuildHasherDefault<Unchanged>>);

impl Costs {
    pub fn predict(&self, kind: Kind) -> Prediction {
        let own = self.0.get(&kind.shape);
        let (cost, confidence) = if let Some(own) = own {
            let trusted = own.samples >= SAMPLES_TRUSTED;
            (
                own.mean,
                if trusted {
                    Confidence::Known
                } else {
                    Confidence::Rough
                },
            )
        } else if let Some(other) = self.0.get(&kind.function) {
            // A small grid leaves the GPU half empty, so scaling up is too high, which is safe.
            let scaled = other
                .mean
                .saturating_mul((kind.blocks / other.blocks).max(1));
            (scaled.min(other.mean.max(MILLISECOND)), Confidence::Rough)
        } else {
            (GUESS, Confidence::Unknown)
        };
        Prediction {
            kind,
            cost,
            confidence,
            exact: own.is_some_and(|own| own.exact),
        }
    }

    pub fn learn(&mut self, kind: Kind, sample: Sample) {
        if self.0.len() >= MOST_ENTRIES {
            self.0.clear();
        }
        let estimate = self.0.entry(kind.shape).or_default();
        if !estimate.exact && matches!(sample, Sample::Exact(_)) {
            estimate.exact = true;
            estimate.samples = 0;
        }
        let sample = sample.length().clamp(MICROSECOND, LONGEST);
        let changed = sample.max(estimate.mean) > 4 * sample.min(estimate.mean) + MILLISECOND;
        if changed {
            // Its work depends on its data, or the handle now names other code.
            estimate.samples = estimate.samples.min(1);
        }
        estimate.samples = (estimate.samples + 1).min(SAMPLES_KEPT);
        estimate.mean = (estimate.mean * (estimate.samples - 1) + sample) / estimate.samples;
        estimate.blocks = kind.blocks;
        let estimate = *estimate;
        self.0.insert(kind.function, estimate);
    }
}

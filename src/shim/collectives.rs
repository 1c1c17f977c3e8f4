//! Which kernels are collectives, in a table that a launch can read with no lock.

use crate::real::{self, Handle};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const BITS: u32 = 13;

/// A function's handle, shifted left by one for the answer. A newcomer takes its neighbour's place.
static TABLE: [AtomicUsize; 1 << BITS] = [const { AtomicUsize::new(0) }; 1 << BITS];

pub fn is_collective(function: Handle) -> bool {
    let hash = (function as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let entry = &TABLE[(hash >> (64 - BITS)) as usize];
    let known = entry.load(Relaxed);
    if known & !1 == function << 1 {
        return known & 1 == 1;
    }
    let answer = real::is_collective(function);
    entry.store(function << 1 | usize::from(answer), Relaxed);
    answer
}

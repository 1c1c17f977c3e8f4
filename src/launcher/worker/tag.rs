//! The owners of this worker's slots in the queue. They share one tag, by which `status` knows
//! them for this process's.

use crate::sched::owner;
use std::sync::LazyLock;

static TAG: LazyLock<u64> = LazyLock::new(|| u64::from(fastrand::u32(1..)) << 32);

pub fn new_owner() -> u64 {
    *TAG | u64::from(fastrand::u32(..))
}

/// One thread must have this name for as long as the worker runs.
pub fn thread_name() -> String {
    owner::thread_name(*TAG)
}

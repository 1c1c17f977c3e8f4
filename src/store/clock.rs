//! The two clocks that stored times are on.
//!
//! Unix time outlives a reboot, but can be set. Monotonic time cannot be set, but means something
//! only within one boot. Decisions take a [`Now`], and never read a clock themselves.

use crate::sched::shared;
use std::time::{Duration, SystemTime};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub unix_millis: u64,
    pub monotonic_nanos: u64,
}

impl Now {
    pub fn read() -> Self {
        Self {
            unix_millis: unix_millis(),
            monotonic_nanos: shared::now(),
        }
    }
}

pub fn unix_millis() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as u64
}

/// Formats a time as RFC 3339, to the second.
pub fn format_time(unix_millis: u64) -> String {
    // RFC 3339 ends with the year 9999, and a file that was edited by hand may go past it.
    const LATEST: u64 = 250_000_000_000_000;
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_millis.min(LATEST));
    humantime::format_rfc3339_seconds(time).to_string()
}

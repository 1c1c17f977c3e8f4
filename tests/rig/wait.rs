//! Waiting for a state, which tests do in place of sleeping for a time.
//!
//! No test may rely on how long a wait takes. The one limit only turns a hang into a failure.

use std::time::{Duration, Instant};

pub const HANG_LIMIT: Duration = Duration::from_secs(180);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Calls `probe` until it finds something, and returns that.
#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        let waited = start.elapsed();
        assert!(waited < HANG_LIMIT, "it did not happen in {HANG_LIMIT:?}");
        // The pauses grow, so that a long wait does not take the CPU from what it waits for.
        std::thread::sleep((waited / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Returns once `condition` holds.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    eventually(|| condition().then_some(()));
}

//! What `state.json` holds about `apply --confirm-within`.
//!
//! Such an apply is *pending* until it is confirmed or its deadline passes. Then it is rolled back,
//! and an [`AutoRollback`] stays on record so that a late `confirm` fails.

use super::clock::{Now, format_time};
use super::overrides::Overrides;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    boot_id: String,
    /// This is on that boot's monotonic clock, so that setting the time cannot move it.
    deadline: u64,
    /// The runtime weights from before the apply, which come back with their policy.
    pub overrides: Overrides,
}

impl Pending {
    pub fn new(boot_id: &str, now: Now, timeout: Duration, overrides: Overrides) -> Self {
        Self {
            boot_id: boot_id.into(),
            deadline: now.monotonic_nanos + timeout.as_nanos() as u64,
            overrides,
        }
    }

    /// A reboot uses up whatever time was left.
    pub fn time_left_at(&self, boot_id: &str, now: Now) -> Duration {
        if self.boot_id != boot_id {
            return Duration::ZERO;
        }
        Duration::from_nanos(self.deadline.saturating_sub(now.monotonic_nanos))
    }

    pub fn countdown_at(&self, boot_id: &str, now: Now) -> Countdown {
        let left = self.time_left_at(boot_id, now);
        Countdown {
            until: format_time(now.unix_millis + left.as_millis() as u64),
            seconds_left: left.as_secs_f64(),
        }
    }
}

/// A pending apply as commands print it. The fields are the JSON document's.
#[derive(Clone, Debug, Serialize)]
pub struct Countdown {
    pub until: String,
    pub seconds_left: f64,
}

impl fmt::Display for Countdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.seconds_left == 0.0 {
            return f.write_str(
                "an apply is past its time and not yet rolled back; \
                 run `gpuwfq restore` or `gpuwfq confirm`",
            );
        }
        let seconds = self.seconds_left.ceil();
        write!(
            f,
            "an apply rolls back in {seconds:.0} s unless `gpuwfq confirm` follows"
        )
    }
}

/// The record that an apply was rolled back because nobody confirmed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AutoRollback {
    /// This is in Unix milliseconds.
    pub at: u64,
    /// What could not be put back.
    #[serde(rename = "left")]
    pub problems: Vec<String>,
}

impl fmt::Display for AutoRollback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = format_time(self.at);
        write!(
            f,
            "the last apply was not confirmed, and was rolled back at {time}"
        )?;
        for problem in &self.problems {
            write!(f, "; but {problem}")?;
        }
        Ok(())
    }
}

//! Holds a class off the GPUs, for `preempt`.
//!
//! A *hold* is a deadline in the class's row of the control file. Clients launch nothing until it
//! passes, so a hold ends by itself and needs no timer. The deadline is on the monotonic clock, so
//! setting the time of day does not move it.

use super::files::{check_published, control_path};
use crate::sched::control::Control;
use crate::sched::key;
use crate::sched::shared::{Mapped, now};
use crate::store::Store;
use crate::store::clock::unix_millis;
use anyhow::{Context, Result};
use std::time::Duration;
use tracing::info;

/// Holds the class for `time` from now, or releases it. Returns what was left of the hold before.
pub fn set(store: &Store, class: &str, time: Option<Duration>) -> Result<Option<Duration>> {
    let _lock = store.lock()?;
    check_published(store, class)?;
    let control =
        Mapped::<Control>::open(&control_path(store), true).context("open the control file")?;
    let row = control
        .row_of(key(class.as_bytes()))
        .context("the class has gone")?;
    let earlier = control.held_for(row, now()).map(Duration::from_nanos);
    match time {
        Some(time) => {
            control.hold(row, now() + time.as_nanos() as u64);
            info!(class, ?time, "held a class off the GPUs");
        }
        None => {
            control.hold(row, 0);
            info!(class, "released a class");
        }
    }
    Ok(earlier)
}

/// Adds one preemption of the class to the record.
pub fn count(store: &Store, class: &str) -> Result<()> {
    let _lock = store.lock()?;
    let mut record = store.preemptions()?;
    record.add(class, unix_millis() / 1000);
    store.save_preemptions(&record)
}

/// Returns `None` if the class is not held.
pub fn time_left(store: &Store, class: &str) -> Option<Duration> {
    let control = Mapped::<Control>::open(&control_path(store), false).ok()?;
    let row = control.row_of(key(class.as_bytes()))?;
    control.held_for(row, now()).map(Duration::from_nanos)
}

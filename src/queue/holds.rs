//! Holding a class off the GPUs, and the record of how often that was needed.

use crate::queue;
use crate::sched::control::{self, Control};
use crate::sched::key;
use crate::sched::shared::{Mapped, now};
use crate::store::Store;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// So many in a day are routine.
const ROUTINE: usize = 3;
const DAY: u64 = 24 * 3600;
const REMEMBERED: usize = 100;

/// `preemptions.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Preemptions {
    /// By class, since the first.
    pub counts: BTreeMap<String, u64>,
    /// The latest ones' Unix times, oldest first.
    times: Vec<u64>,
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

impl Preemptions {
    pub fn warning(&self) -> Option<String> {
        let today = self
            .times
            .iter()
            .filter(|time| unix_time().abs_diff(**time) < DAY)
            .count();
        (today >= ROUTINE).then(|| format!("{today} preemptions in a day: the serving reservation is too small; raise its weight or `reserve` it more"))
    }
}

/// Holds the class for `time` from now, or releases it. Returns what was left of the hold before.
pub fn set(store: &Store, class: &str, time: Option<Duration>) -> Result<Option<Duration>> {
    let _lock = store.lock()?;
    queue::check_usable(store, class)?;
    let control = Mapped::<Control>::open(&store.run_dir.join(control::FILE), true)
        .context("open the control file")?;
    let row = control
        .row_of(key(class.as_bytes()))
        .context("the class has gone")?;
    let earlier = control.held_for(row, now()).map(Duration::from_nanos);
    control.hold(row, time.map_or(0, |time| now() + time.as_nanos() as u64));
    Ok(earlier)
}

pub fn count(store: &Store, class: &str) -> Result<()> {
    let _lock = store.lock()?;
    let mut record = store.preemptions()?;
    *record.counts.entry(class.into()).or_default() += 1;
    record.times.push(unix_time());
    record
        .times
        .drain(..record.times.len().saturating_sub(REMEMBERED));
    store.save_preemptions(&record)
}

pub fn time_left(store: &Store, class: &str) -> Option<Duration> {
    let control = Mapped::<Control>::open(&store.run_dir.join(control::FILE), false).ok()?;
    control
        .held_for(control.row_of(key(class.as_bytes()))?, now())
        .map(Duration::from_nanos)
}

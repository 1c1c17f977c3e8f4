//! `preemptions.json`: how often each class was held off the GPUs.
//!
//! Preemption is meant for incidents, so `status` warns when it becomes routine.

use super::clock::unix_millis;
use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const ROUTINE_PER_DAY: usize = 3;
const SECONDS_PER_DAY: u64 = 24 * 3600;
const MAX_TIMES: usize = 100;

const FORMAT: Format = Format {
    name: "preemptions.json",
    version: 1,
    folder: Folder::State,
    mode: WORLD_READABLE,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Preemptions {
    /// Each class's total since the file was made.
    pub counts: BTreeMap<String, u64>,
    /// The times of the latest preemptions, in Unix seconds and oldest first.
    times: Vec<u64>,
}

impl Preemptions {
    pub fn add(&mut self, class: &str, unix_seconds: u64) {
        *self.counts.entry(class.into()).or_default() += 1;
        self.times.push(unix_seconds);
        let excess = self.times.len().saturating_sub(MAX_TIMES);
        self.times.drain(..excess);
    }

    pub fn warning(&self) -> Option<String> {
        let now = unix_millis() / 1000;
        let is_recent = |time: &&u64| now.abs_diff(**time) < SECONDS_PER_DAY;
        let today = self.times.iter().filter(is_recent).count();
        if today < ROUTINE_PER_DAY {
            return None;
        }
        Some(format!(
            "{today} preemptions in a day: the serving reservation is too small; \
             raise its weight or `reserve` it more"
        ))
    }
}

impl Store {
    /// The file is only a count, so a damaged one starts again from nothing.
    pub fn preemptions(&self) -> Result<Preemptions> {
        Ok(self.read_unless_damaged(&FORMAT)?.unwrap_or_default())
    }

    pub fn save_preemptions(&self, preemptions: &Preemptions) -> Result<()> {
        self.write(&FORMAT, preemptions)
    }
}

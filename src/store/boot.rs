//! `boot.json`: what gpuwfq knows of this boot's kernel that the kernel cannot say.
//!
//! The *journal* describes a change that is under way. The file is written before the changes that
//! it describes, so it is true whenever the process dies.

use super::clock::Now;
use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::{Store, boot_id};
use super::pending::{Countdown, Pending};
use super::state::State;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

const FORMAT: Format = Format {
    name: "boot.json",
    version: 1,
    folder: Folder::Run,
    mode: WORLD_READABLE,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    boot_id: String,
    /// The interfaces that we added a clsact qdisc to. A clsact has no mark to say who added it.
    pub clsacts: BTreeSet<u32>,
    pub journal: Option<Journal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub pid: u32,
    /// The generation of the state that the change began from.
    pub generation: u64,
    pub steps: Vec<String>,
    /// The change only repaired drift, so `rollback` has nothing of it to undo.
    #[serde(rename = "mends", default)]
    pub only_repairs: bool,
    /// The generation that it really began from, if changes of weights have raised `generation`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_at: Option<u64>,
}

impl Journal {
    pub fn first_generation(&self) -> u64 {
        self.began_at.unwrap_or(self.generation)
    }

    pub fn touches_gpus(&self) -> bool {
        self.steps
            .iter()
            .any(|step| step.starts_with("GPU ") && !step.starts_with("GPU queue"))
    }

    /// The journal of the same unfinished change, once the state has reached `generation`.
    pub fn carried_to(&self, generation: u64) -> Self {
        Self {
            generation,
            began_at: Some(self.first_generation()),
            ..self.clone()
        }
    }
}

impl Boot {
    /// A boot in which gpuwfq has done nothing yet.
    pub fn new(boot_id: String) -> Self {
        Self {
            boot_id,
            ..Self::default()
        }
    }

    pub fn id(&self) -> &str {
        &self.boot_id
    }

    /// The journal of a change that began from `state` and has not been committed.
    pub fn unfinished(&self, state: &State) -> Option<&Journal> {
        let journal = self.journal.as_ref()?;
        (journal.generation == state.generation).then_some(journal)
    }
}

/// These read the clock, for callers that wait or print. Decisions pass the time instead.
impl Pending {
    pub fn time_left(&self, boot: &Boot) -> Duration {
        self.time_left_at(boot.id(), Now::read())
    }

    pub fn report(&self, boot: &Boot) -> Countdown {
        self.countdown_at(boot.id(), Now::read())
    }
}

impl Store {
    pub fn boot(&self) -> Result<Boot> {
        let boot_id = boot_id()?;
        // Only a power cut can damage the file, and then it describes a kernel that is gone.
        match self.read_unless_damaged::<Boot>(&FORMAT)? {
            Some(boot) if boot.boot_id == boot_id => Ok(boot),
            _ => Ok(Boot::new(boot_id)),
        }
    }

    pub fn save_boot(&self, boot: &Boot) -> Result<()> {
        self.write(&FORMAT, boot)
    }
}

//! The first step of a change: reading the stored files.
//!
//! Only `apply` and `remove` get past a damaged `state.json`, since they do not need what it held.

use super::request::Request;
use crate::gpu::ledger::Ledger;
use crate::policy::pods::Pod;
use crate::store::assigned::Assigned;
use crate::store::{Boot, Damaged, State, Store};
use crate::workload::assignments;
use anyhow::Result;

/// What the files said when the change began. No later step alters it.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub state: State,
    /// `state.json` does not parse, so `state` is empty.
    pub state_is_damaged: bool,
    pub boot: Boot,
    pub ledger: Ledger,
    /// `gpus.json` does not parse, so `ledger` is empty.
    pub ledger_is_damaged: bool,
    pub assigned: Assigned,
    /// The part of `assigned` whose cgroups still exist.
    pub live_assigned: Assigned,
    /// This is `None` if this user may not read the list.
    pub pods: Option<Vec<Pod>>,
}

impl Stored {
    pub fn load(store: &Store, request: &Request) -> Result<Self> {
        let mut stored = Self::default();
        match store.state() {
            Ok(state) => stored.state = state,
            Err(error) if error.is::<Damaged>() && (request.is_apply() || request.is_remove()) => {
                stored.state_is_damaged = true;
            }
            Err(error) => return Err(error),
        }
        stored.boot = store.boot()?;
        match store.ledger(&stored.boot) {
            Ok(ledger) => stored.ledger = ledger,
            Err(error) if error.is::<Damaged>() => {
                stored.ledger = Ledger::default().in_boot(stored.boot.id());
                stored.ledger_is_damaged = true;
            }
            Err(error) => return Err(error),
        }
        stored.assigned = store.assigned()?;
        stored.pods = store.pods()?;
        stored.live_assigned = assignments::live(stored.assigned.clone());
        Ok(stored)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.state_is_damaged {
            let warning =
                "the stored state is damaged, so there is no earlier policy to roll back to";
            warnings.push(warning.into());
        }
        if self.ledger_is_damaged {
            let warning = "gpus.json is damaged, so every MIG instance counts as someone else's";
            warnings.push(warning.into());
        }
        warnings
    }

    /// Whether a change was interrupted that was more than a repair of drift.
    pub fn has_interrupted_change(&self) -> bool {
        let journal = self.boot.unfinished(&self.state);
        journal.is_some_and(|journal| !journal.only_repairs)
    }
}

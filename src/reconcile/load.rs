//! The first step of a change: reading the stored files.
//!
//! Only `apply` and `remove` get past a damaged `state.json`, since they do not need what it held.
//! A way back, such as a rollback, also gets past any other file that cannot be read.

use super::request::Request;
use crate::gpu::ledger::Ledger;
use crate::policy::pods::Pod;
use crate::store::assigned::Assigned;
use crate::store::clock::Now;
use crate::store::{Boot, Damaged, Journal, OtherVersion, State, Store, boot_id};
use crate::workload::assignments;
use anyhow::{Error, Result};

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
    /// `ledger` is empty, and must not replace the file, which may be readable again soon.
    pub ledger_is_unreadable: bool,
    pub assigned: Assigned,
    /// The part of `assigned` whose cgroups still exist.
    pub live_assigned: Assigned,
    /// This is `None` if this user may not read the list.
    pub pods: Option<Vec<Pod>>,
    /// Why some files could not be read, and were taken to be empty.
    pub unreadable: Vec<String>,
}

impl Stored {
    pub fn load(store: &Store, request: &Request) -> Result<Self> {
        let mut stored = Self::default();
        match store.state() {
            Ok(state) => stored.state = state,
            Err(error) if can_start_afresh(request, &error) => stored.state_is_damaged = true,
            Err(error) => return Err(error),
        }
        let boot_id = boot_id()?;
        let is_way_back = match request {
            Request::Remove | Request::Rollback | Request::Restore => true,
            Request::Repair { .. } => stored.state.is_overdue(&boot_id, Now::read()),
            _ => false,
        };
        let mut unreadable = Vec::new();
        let mut get_past = |error: Error| {
            if !is_way_back {
                return Err(error);
            }
            unreadable.push(format!("{error:#}"));
            Ok(())
        };

        stored.boot = Boot::new(boot_id);
        match store.boot() {
            Ok(boot) => stored.boot = boot,
            Err(error) => get_past(error)?,
        }
        match store.ledger(&stored.boot) {
            Ok(ledger) => stored.ledger = ledger,
            Err(error) if error.is::<Damaged>() => {
                stored.ledger = Ledger::default().in_boot(stored.boot.id());
                stored.ledger_is_damaged = true;
            }
            Err(error) => {
                get_past(error)?;
                stored.ledger_is_unreadable = true;
            }
        }
        match store.assigned() {
            Ok(assigned) => stored.assigned = assigned,
            Err(error) => get_past(error)?,
        }
        match store.pods() {
            Ok(pods) => stored.pods = pods,
            Err(error) => get_past(error)?,
        }
        stored.unreadable = unreadable;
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

    /// The journal of an interrupted change that was more than a repair of drift.
    pub fn interrupted_change(&self) -> Option<&Journal> {
        let journal = self.boot.unfinished(&self.state);
        journal.filter(|journal| !journal.only_repairs)
    }

    pub fn has_interrupted_change(&self) -> bool {
        self.interrupted_change().is_some()
    }
}

/// `remove` is the last resort, so it also gets past a file that the disk will not give.
fn can_start_afresh(request: &Request, error: &Error) -> bool {
    match request {
        Request::Apply(..) => error.is::<Damaged>(),
        Request::Remove => !error.is::<OtherVersion>(),
        _ => false,
    }
}

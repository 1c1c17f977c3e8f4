//! What an eviction needs once `preempt` has returned: its helper processes, and care when the
//! policy changes.
//!
//! An evicted process has had its GPU memory moved to the host. It must get that back even if its
//! class leaves the policy, or its timer is killed.

use super::timers;
use crate::evict::{self, Driver, Evictor};
use crate::reconcile::Change;
use crate::reconcile::{BetweenStates, Outcome};
use crate::store::Store;
use crate::store::evictions::{self, Evicted};
use anyhow::{Result, bail};
use std::collections::BTreeSet;

/// Processes that gpuwfq starts for itself.
#[derive(clap::Subcommand)]
pub enum Helper {
    Timer,
    Worker,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChangeKind {
    /// The change is `remove`, which promises to leave nothing behind.
    Removal,
    Other,
}

pub fn run(helper: &Helper) -> Result<()> {
    match helper {
        Helper::Timer => {
            timers::wait_for_parent()?;
            evict::timer::keep_watch(&Store::from_env())
        }
        Helper::Worker => evict::worker::serve(),
    }
}

/// Starts a timer in case the eviction's own has been killed.
pub fn revive_timer(warnings: &mut Vec<String>) {
    if let Err(error) = timers::start_restore() {
        warnings.push(format!(
            "evicted processes may stay so until `preempt --release`: {error:#}"
        ));
    }
}

/// Restores the classes that a change took out of the policy. Only a removal fails if one cannot
/// be restored.
pub fn follow_change(store: &Store, kind: ChangeKind, outcome: &mut Outcome) -> Result<()> {
    match restore_removed_classes(store, kind, outcome) {
        Ok(()) => {}
        Err(error) if kind == ChangeKind::Removal && error.is::<BetweenStates>() => {
            return Err(error);
        }
        Err(error) => outcome.warnings.push(format!("{error:#}")),
    }
    Ok(())
}

fn restore_removed_classes(store: &Store, kind: ChangeKind, outcome: &mut Outcome) -> Result<()> {
    let evicted = evictions::current(store)?;
    if evicted.is_empty() {
        return Ok(());
    }
    revive_timer(&mut outcome.warnings);

    let mut failures = Vec::new();
    for class in classes_to_restore(store, kind, evicted)? {
        let restoration = Evictor::new(store, Driver::new(None))?.restore(&class)?;
        if restoration.left.is_empty() {
            outcome.changes.push(Change {
                action: "change",
                target: format!("class {class}"),
                detail: "evicted processes restored".into(),
            });
            outcome.changed = true;
        } else {
            let failure = evict::still_evicted("the change is made", &class, &restoration.left);
            failures.push(failure.to_string());
        }
    }
    if !failures.is_empty() {
        bail!(BetweenStates(failures.join("\n")));
    }
    Ok(())
}

fn classes_to_restore(
    store: &Store,
    kind: ChangeKind,
    evicted: Vec<Evicted>,
) -> Result<BTreeSet<String>> {
    let policy = store.state()?.policy()?;
    let mut classes = BTreeSet::new();
    for process in evicted {
        // A restore that has failed already is the timer's to repeat, not every `weight set`'s.
        if process.problem.is_some() && kind != ChangeKind::Removal {
            continue;
        }
        if let Some(policy) = &policy
            && policy.class_named(&process.class).is_ok()
        {
            continue;
        }
        classes.insert(process.class);
    }
    Ok(classes)
}

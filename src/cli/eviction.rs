//! What an eviction needs once `preempt` has returned: a timer, and care when the policy changes.

use super::confirm;
use crate::evict::{self, Driver, Evictor};
use crate::reconcile::BetweenStates;
use crate::reconcile::Outcome;
use crate::reconcile::plan::Change;
use crate::store::Store;
use crate::store::evictions;
use anyhow::Result;
use std::collections::BTreeSet;
use std::process::ChildStdin;

/// Processes that gpuwfq starts for itself.
#[derive(clap::Subcommand)]
pub enum Helper {
    Timer,
    Worker,
}

pub fn run(helper: &Helper) -> Result<()> {
    match helper {
        Helper::Timer => {
            confirm::wait_for_starter()?;
            evict::timer::keep_watch(&Store::from_env())
        }
        Helper::Worker => evict::worker::serve(),
    }
}

/// The timer sets to work when the result is dropped, or we die.
pub fn start_timer() -> Result<ChildStdin> {
    confirm::start_timer_with(&["eviction", "timer"], "restore timer")
}

/// Starts a timer in case the eviction's own has been killed.
pub fn revive_timer(warnings: &mut Vec<String>) {
    if let Err(error) = start_timer() {
        warnings.push(format!(
            "evicted processes may stay so until `preempt --release`: {error:#}"
        ));
    }
}

/// Restores the classes that a change took out of the policy. Only `remove` fails if one cannot be
/// restored, since only it promises to leave nothing behind.
pub fn follow_change(store: &Store, removes: bool, outcome: &mut Outcome) -> Result<()> {
    match restore_departed(store, removes, outcome) {
        Ok(()) => {}
        Err(error) if removes && error.is::<BetweenStates>() => return Err(error),
        Err(error) => outcome.warnings.push(format!("{error:#}")),
    }
    Ok(())
}

fn restore_departed(store: &Store, removes: bool, outcome: &mut Outcome) -> Result<()> {
    let evicted = evictions::current(store)?;
    if evicted.is_empty() {
        return Ok(());
    }
    revive_timer(&mut outcome.warnings);
    let policy = store.state()?.policy()?;
    let departed: BTreeSet<String> = evicted
        .into_iter()
        // A restore that has failed already is the timer's to repeat, not every `weight set`'s.
        .filter(|process| removes || process.problem.is_none())
        .map(|process| process.class)
        .filter(|class| {
            policy
                .as_ref()
                .is_none_or(|policy| policy.class_named(class).is_err())
        })
        .collect();

    let mut failures = Vec::new();
    for class in departed {
        let restoration = Evictor::new(store, Driver::new(None))?.restore(&class)?;
        if restoration.left.is_empty() {
            let detail = "evicted processes restored".into();
            outcome.changes.push(Change {
                action: "change",
                target: format!("class {class}"),
                detail,
            });
            outcome.changed = true;
        } else {
            failures.push(
                evict::still_evicted("the change is made", &class, &restoration.left).to_string(),
            );
        }
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(BetweenStates(failures.join("\n")).into())
    }
}

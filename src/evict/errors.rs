//! The errors of an eviction. Each says what state the class is left in, and what to do next.

use super::protocol::{Failure, code};
use crate::printable;
use crate::reconcile::BetweenStates;
use crate::store::evictions::{Evicted, Stage};
use anyhow::{Error, anyhow};

/// The error that exits 4. `done` says what did happen.
pub fn still_evicted(done: &str, class: &str, left: &[Evicted]) -> Error {
    let mut message = printable::line(&format!(
        "{done}, but these processes of class {class} are not running:"
    ));
    for process in left {
        let problem = process.problem.as_deref().unwrap_or("it is still evicted");
        message += "\n  ";
        message += &printable::line(&format!("{process}: {problem}"));
    }
    if left.iter().any(|process| process.state != Stage::Failed) {
        message += &format!(
            "\nThey stay restorable. gpuwfq keeps trying while the class is not held, and \
             `gpuwfq preempt {class} --release` tries at once"
        );
    }
    BetweenStates(message).into()
}

/// The error of an eviction that failed and was undone. `left` are the processes that still do not
/// run, and `hold_failure` is why the earlier hold could not be put back.
pub fn called_off(
    class: &str,
    failure: &Error,
    left: &[Evicted],
    hold_failure: Option<Error>,
) -> Error {
    let failure = format!("evict class {class}: {failure:#}");
    if !left.is_empty() {
        return still_evicted(
            &format!("{failure}. The eviction was called off"),
            class,
            left,
        );
    }
    if let Some(error) = hold_failure {
        let remedy = format!("run `gpuwfq preempt {class} --release`");
        let message = format!("{failure}. The class may still be held ({error:#}); {remedy}");
        return BetweenStates(printable::line(&message)).into();
    }
    anyhow!("{failure}. The eviction was called off, and the class is as it was")
}

/// The error of a driver call on one process, with its likely cause and remedy.
pub fn call_failed(call: &str, process: &Evicted, failure: &Failure) -> Error {
    let cause = match failure.code() {
        Some(code::NOT_READY) => {
            "its work did not finish in time, perhaps waiting for a peer; try a longer --timeout"
        }
        Some(code::OUT_OF_MEMORY) => "the host has too little memory for it; free some",
        Some(_) => {
            "the driver cannot checkpoint every program, such as one with managed or IPC memory; \
             use --signal"
        }
        None => "it may be stopped or waiting for a peer; try a longer --timeout",
    };
    anyhow!("{call} {process}: {failure}; {cause}")
}

//! How a request is tried: whole, and then without the part that it can spare.
//!
//! The network and the GPUs fail apart. A weight moves on the GPUs though the network refuses it,
//! and the network goes back though the GPU driver hangs. What was left out is an obstacle.

use super::commit::{Committed, commit};
use super::execute;
use super::outcome::{Change, Outcome, Undone};
use super::preparation::Preparation;
use super::request::{Disruption, Part, Request};
use super::transition::Move;
use crate::store::Store;
use anyhow::{Error, Result};
use tracing::info;

const REPAIR: Request = Request::Repair { gpus: false };

pub fn change(store: &Store, request: Request, allowed: &[Disruption]) -> Result<Outcome> {
    let _lock = store.lock()?;
    change_under_lock(store, &request, allowed)
}

fn change_under_lock(store: &Store, request: &Request, allowed: &[Disruption]) -> Result<Outcome> {
    let failure = match attempt(store, request, allowed) {
        Ok(committed) => return committed.into_result(),
        Err(failure) => failure,
    };
    let Some(part) = request.expendable_part() else {
        return Err(failure);
    };
    match attempt_without(store, request, allowed, part, &failure) {
        Some(committed) => committed.into_result(),
        None => Err(failure),
    }
}

fn attempt(store: &Store, request: &Request, allowed: &[Disruption]) -> Result<Committed> {
    store.progress().note();
    commit(store, request, Preparation::new(store, request, allowed)?)
}

/// Returns `None` if leaving the part out does not help.
fn attempt_without(
    store: &Store,
    request: &Request,
    allowed: &[Disruption],
    part: Part,
    failure: &Error,
) -> Option<Committed> {
    let mut preparation = Preparation::leaving_out(store, request, allowed, Some(part)).ok()?;
    if !preparation.had_left_out_part {
        return None;
    }
    let cause = match failure.downcast_ref() {
        Some(Undone(cause)) => cause.clone(),
        None => format!("{failure:#}"),
    };
    info!(?part, cause, "trying again without a part of the node");
    let left = match (part, preparation.transition.movement) {
        (Part::Network, _) => "the network keeps its rates",
        (Part::Gpus, Move::RollBack(_)) => "the GPUs could not be put back",
        (Part::Gpus, _) => "the GPUs could not be laid out",
    };
    let obstacles = &mut preparation.proposal.obstacles;
    obstacles.push(format!("{left}: {cause}"));
    commit(store, request, preparation).ok()
}

/// Rolls back an overdue apply, or undoes an interrupted change. The caller holds the lock.
///
/// The network goes first, since it may have cut the node off, and needs neither disk nor driver.
pub fn rescue(store: &Store) -> Result<Outcome> {
    store.progress().note();
    let network_changes = put_network_back(store, Lock::Held).unwrap_or_default();
    // A first failure may be a passing one, and then the GPUs go back too.
    let mut outcome = match attempt(store, &REPAIR, &[]) {
        Ok(committed) => committed.into_result()?,
        Err(_) => change_under_lock(store, &REPAIR, &[])?,
    };
    outcome.changes.splice(..0, network_changes);
    outcome.changed = !outcome.changes.is_empty();
    Ok(outcome)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    Held,
    /// Its holder hangs. If that ever goes on, a rescue must follow, to settle the two.
    Bypassed,
}

/// Makes the network what a repair would, and returns the steps that it tried. It goes on past
/// failures, undoes nothing and stores no state.
pub fn put_network_back(store: &Store, lock: Lock) -> Result<Vec<Change>> {
    let Preparation {
        mut node,
        stored,
        proposal,
        ..
    } = Preparation::leaving_out(store, &REPAIR, &[], Some(Part::Gpus))?;
    let failures = execute::despite_failures(&mut node, &proposal.plan);
    info!(failures = failures.len(), "put the network back");

    let new_clsacts = proposal.plan.new_clsacts();
    if lock == Lock::Held && !new_clsacts.is_empty() {
        let mut boot = stored.boot;
        boot.clsacts.extend(new_clsacts);
        // A clsact that is not on record only outlasts `remove`.
        _ = store.save_boot(&boot);
    }
    Ok(proposal.plan.changes())
}

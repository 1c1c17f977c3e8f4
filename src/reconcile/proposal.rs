//! The fourth step of a change: the wanted state, the plan to it, and what is in the way.

use super::load::Stored;
use super::plan::Plan;
use super::request::{Disruption, Request};
use super::snapshot::Snapshot;
use super::transition::Transition;
use super::want::{Wanted, best_effort, release, want};
use anyhow::{Error, anyhow};

pub struct Proposal {
    /// This has every step's warnings and refusals, in the order in which they are reported.
    pub wanted: Wanted,
    pub plan: Plan,
    /// Why a best-effort change leaves something out.
    pub obstacles: Vec<String>,
}

impl Proposal {
    pub fn plan(
        request: &Request,
        allowed: &[Disruption],
        stored: &Stored,
        transition: &Transition,
        snapshot: &Snapshot,
    ) -> Self {
        let seen = &snapshot.seen;
        let mut wanted = want(transition.policy.as_ref(), snapshot, allowed);
        wanted.warnings.extend(stored.warnings());
        release::add_goals(&mut wanted, &transition.release, &stored.ledger, seen);
        let mut obstacles = Vec::new();
        // Whoever asks for a way back should get the network's, even if the driver hangs.
        if request.is_best_effort() || (matches!(request, Request::Rollback) && seen.gpu.broken) {
            obstacles = best_effort::narrow(&mut wanted, seen);
        }

        let mut plan = Plan::new(&wanted, seen, &stored.boot.clsacts);
        wanted.warnings.append(&mut plan.gpu.warnings);
        wanted.refusals.append(&mut plan.gpu.refusals);
        if request.confirm_within().is_some() {
            wanted
                .refusals
                .extend(refuse_irreversible(&plan, transition));
        }
        Self {
            wanted,
            plan,
            obstacles,
        }
    }
}

/// `--confirm-within` promises a way back, so it refuses a change that has none.
fn refuse_irreversible(plan: &Plan, transition: &Transition) -> Option<Error> {
    let what = match plan.first_irreversible() {
        Some(change) => format!("\"{change}\""),
        None if transition.old_policy_is_unknown => {
            "replacing a stored policy that cannot be read".into()
        }
        None => return None,
    };
    Some(anyhow!(
        "{what} cannot be undone, so --confirm-within refuses it"
    ))
}

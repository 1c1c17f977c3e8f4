//! The steps from the running marker to the wanted one.
//!
//! The marker must run first on each hook, since a program ahead of it could end the chain. A new
//! program is filled and attached before an old one is detached, so between any two steps every
//! hook has a working marker.

use super::patch::Patch;
use super::state::{Attached, Hook, Observed, Running, Slot, Wanted};
use super::tables::Tables;
use tracing::info;

/// Our classic filters take the first free handle from here.
const FIRST_HANDLE: u32 = 0x6770;

#[derive(Clone, Debug)]
pub enum Step {
    /// Loads a new program with empty maps, which later steps fill and attach.
    Load {
        replaces: Option<u32>,
    },
    Write(Box<Patch>),
    /// Attaches ahead of everything else on the hook.
    Attach {
        hook: Hook,
        slot: Slot,
    },
    Detach {
        hook: Hook,
        attached: Attached,
    },
}

/// Returns the steps, and the id of the program that they act on unless they load one.
pub fn diff(wanted: Option<&Wanted>, seen: &Observed) -> (Vec<Step>, Option<u32>) {
    let Some(wanted) = wanted.filter(|wanted| !wanted.hooks.is_empty()) else {
        let steps = seen.ours().map(|(hook, attached)| detach(hook, attached));
        return (steps.collect(), None);
    };
    let kept = reusable_program(wanted, seen);
    let kept_id = kept.map(|running| running.id);

    let mut steps = Vec::new();
    let patch = match kept {
        Some(running) => Patch::between(&running.tables, &wanted.tables),
        None => {
            let replaces = seen.running.as_ref().map(|running| running.id);
            steps.push(Step::Load { replaces });
            Patch::between(&Tables::default(), &wanted.tables)
        }
    };
    if !patch.is_empty() {
        steps.push(Step::Write(Box::new(patch)));
    }
    for hook in &wanted.hooks {
        steps.extend(take_first_place(*hook, kept_id, seen));
    }
    for (hook, attached) in seen.ours() {
        if !wanted.hooks.contains(&hook) {
            steps.push(detach(hook, attached));
        }
    }
    (steps, kept_id)
}

fn detach(hook: Hook, attached: &Attached) -> Step {
    Step::Detach {
        hook,
        attached: attached.clone(),
    }
}

/// The running program, unless a new one must take its place.
fn reusable_program<'a>(wanted: &Wanted, seen: &'a Observed) -> Option<&'a Running> {
    let running = seen.running.as_ref()?;
    let is_overtaken = |hook: &Hook| {
        let mut behind_first = seen.chain(*hook).iter().skip(1);
        behind_first.any(|attached| attached.id == running.id)
    };
    let reason = if !running.same_build {
        "it is from another build"
    } else if seen.tcx && wanted.hooks.iter().any(is_overtaken) {
        // tcx takes a program once per hook, so only a second copy can get ahead without a gap.
        "another program now runs ahead of it"
    } else {
        return Some(running);
    };
    info!(id = running.id, reason, "chose to replace the marker");
    None
}

/// The steps that put the marker first on a hook, and leave no other copy of it there.
fn take_first_place(hook: Hook, kept_id: Option<u32>, seen: &Observed) -> Vec<Step> {
    let mut steps = Vec::new();
    let behind = match seen.chain(hook) {
        [first, rest @ ..] if Some(first.id) == kept_id => rest,
        chain => {
            let slot = if seen.tcx {
                Slot::Tcx
            } else {
                free_classic_slot(chain)
            };
            steps.push(Step::Attach { hook, slot });
            chain
        }
    };
    for attached in behind {
        if attached.is_ours() {
            steps.push(detach(hook, attached));
        }
    }
    steps
}

fn free_classic_slot(chain: &[Attached]) -> Slot {
    let mut handle = FIRST_HANDLE;
    while chain
        .iter()
        .any(|attached| attached.slot == Slot::Classic { handle })
    {
        handle += 1;
    }
    Slot::Classic { handle }
}

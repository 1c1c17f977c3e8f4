//! The steps from the running marker to the wanted one.
//!
//! The marker must run first on each hook, since a program ahead of it could end the chain. A new
//! program is filled and attached before an old one is detached, so between any two steps every
//! hook has a working marker. Links get the new one before pods' veths do, because a link's marker
//! can read what an older one leaves in a pod's packet, and not the reverse.

use super::patch::Patch;
use super::state::{Attached, Hook, Observed, Slot, Wanted};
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
    /// Loads the guard, which later steps attach.
    LoadGuard,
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
    let kept_id = reusable_program(wanted, seen);
    let (kept_leaves, others_leave): (Vec<_>, Vec<_>) = seen
        .ours()
        .filter(|(hook, _)| !wanted.hooks.contains(hook))
        .partition(|(_, attached)| Some(attached.id) == kept_id);

    // The marker leaves a link before the link loses its role, or it would take it for an ifb.
    let mut steps = Vec::new();
    for (hook, attached) in kept_leaves {
        steps.push(detach(hook, attached));
    }
    steps.extend(load_and_fill(wanted, kept_id, seen));
    let mut hooks = Vec::from_iter(&wanted.hooks);
    hooks.sort_by_key(|(_, point)| *point);
    for hook in hooks {
        steps.extend(take_first_place(*hook, kept_id, seen));
    }
    for (hook, attached) in others_leave {
        steps.push(detach(hook, attached));
    }
    (steps, kept_id)
}

/// The steps that give a program with the wanted tables.
fn load_and_fill(wanted: &Wanted, kept_id: Option<u32>, seen: &Observed) -> Vec<Step> {
    if wanted.only_guard {
        return Vec::from_iter(kept_id.is_none().then_some(Step::LoadGuard));
    }
    let mut steps = Vec::new();
    let patch = match &seen.running {
        Some(running) if kept_id.is_some() => Patch::between(&running.tables, &wanted.tables),
        running => {
            let replaces = running.as_ref().map(|running| running.id);
            steps.push(Step::Load { replaces });
            Patch::between(&Tables::default(), &wanted.tables)
        }
    };
    if !patch.is_empty() {
        steps.push(Step::Write(Box::new(patch)));
    }
    steps
}

fn detach(hook: Hook, attached: &Attached) -> Step {
    Step::Detach {
        hook,
        attached: attached.clone(),
    }
}

/// The running program's id, unless a new one must take its place.
fn reusable_program(wanted: &Wanted, seen: &Observed) -> Option<u32> {
    let (id, same_build) = if wanted.only_guard {
        (seen.guard?, true)
    } else {
        let running = seen.running.as_ref()?;
        (running.id, running.same_build)
    };
    let is_overtaken = |hook: &Hook| {
        let mut behind_first = seen.chain(*hook).iter().skip(1);
        behind_first.any(|attached| attached.id == id)
    };
    let reason = if !same_build {
        "it is from another build"
    } else if seen.tcx && wanted.hooks.iter().any(is_overtaken) {
        // tcx takes a program once per hook, so only a second copy can get ahead without a gap.
        "another program now runs ahead of it"
    } else {
        return Some(id);
    };
    info!(id, reason, "chose to replace the marker");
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

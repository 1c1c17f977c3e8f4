//! The marker as it is wanted, and as one reading of the kernel found it.
//!
//! Nothing is pinned or stored. A running marker is found by its name on the hooks, and its rules
//! are read back from its maps.

use super::tables::Tables;
use crate::policy::Direction;
use std::collections::{BTreeMap, BTreeSet};

/// The program's name in the kernel, by which we know our own.
pub const NAME: &str = "gpuwfq_mark";

/// An interface's index and one of its two tc hooks.
pub type Hook = (u32, Direction);

#[derive(Clone, Debug)]
pub struct Wanted {
    pub tables: Tables,
    pub hooks: BTreeSet<Hook>,
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The kernel has tcx, as Linux 6.6 and later do.
    pub tcx: bool,
    /// What runs on each hook, in order.
    pub chains: BTreeMap<Hook, Vec<Attached>>,
    /// The newest of our programs whose maps we can read.
    pub running: Option<Running>,
}

#[derive(Clone, Debug)]
pub struct Running {
    pub id: u32,
    /// It came from the object that this binary embeds.
    pub same_build: bool,
    pub tables: Tables,
}

/// A program or filter on a hook.
#[derive(Clone, Debug, PartialEq)]
pub struct Attached {
    /// The program's id, or 0 for a filter that is not a program.
    pub id: u32,
    pub name: String,
    pub slot: Slot,
}

/// How something is attached to its hook.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Tcx,
    Classic { handle: u32 },
}

impl Attached {
    pub fn is_ours(&self) -> bool {
        self.name == NAME
    }
}

impl Observed {
    pub fn chain(&self, hook: Hook) -> &[Attached] {
        self.chains.get(&hook).map_or(&[], Vec::as_slice)
    }

    /// Every attachment of one of our programs.
    pub fn ours(&self) -> impl Iterator<Item = (Hook, &Attached)> {
        self.chains.iter().flat_map(|(hook, chain)| {
            let ours = chain.iter().filter(|attached| attached.is_ours());
            ours.map(|attached| (*hook, attached))
        })
    }

    /// Turns this state into a goal, for undoing a failed change.
    pub fn as_wanted(&self) -> Option<Wanted> {
        let tables = self.running.as_ref()?.tables.clone();
        Some(Wanted {
            tables,
            hooks: self.ours().map(|(hook, _)| hook).collect(),
        })
    }
}

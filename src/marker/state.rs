//! The marker as it is wanted, and as one reading of the kernel found it.
//!
//! Nothing is pinned or stored. A running marker is found by its name on the hooks, and its rules
//! are read back from its maps.

use super::tables::Tables;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The program's name in the kernel, by which we know our own.
pub const NAME: &str = "gpuwfq_mark";

/// An interface's index, and a point on its packets' way.
pub type Hook = (u32, Point);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    Egress,
    /// The egress of the interface's ifb, which has no index of its own until it is made. Arriving
    /// packets are marked there, because on the link itself the program could not tell one from a
    /// packet that is being forwarded back out.
    Ifb,
    Ingress,
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Egress => "egress",
            Self::Ifb | Self::Ingress => "ingress",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Wanted {
    pub tables: Tables,
    pub hooks: BTreeSet<Hook>,
    /// The guard is enough, and `tables` is empty.
    pub only_guard: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The kernel has tcx, as Linux 6.6 and later do.
    pub tcx: bool,
    /// What runs on each hook, in order.
    pub chains: BTreeMap<Hook, Vec<Attached>>,
    /// The newest of our programs whose maps we can read.
    pub running: Option<Running>,
    /// The id of the newest of our programs, if that is the guard.
    pub guard: Option<u32>,
    /// Why the kernel will not load the guard, if it was asked.
    pub guard_refusal: Option<String>,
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
        let tables = match self.guard {
            Some(_) => Tables::default(),
            None => self.running.as_ref()?.tables.clone(),
        };
        Some(Wanted {
            tables,
            hooks: self.ours().map(|(hook, _)| hook).collect(),
            only_guard: self.guard.is_some(),
        })
    }
}

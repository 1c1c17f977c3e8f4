//! The eBPF marker: match rules to map entries (pure), their diff (pure), and the kernel side.

#[allow(dead_code, reason = "the eBPF program uses the rest")]
pub mod abi;
pub mod diff;
pub mod program;
pub mod tables;
pub mod tcx;
#[cfg(test)]
mod tests;

use crate::policy::Direction;
use std::collections::{BTreeMap, BTreeSet};
use tables::Tables;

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
    /// Linux 6.6 and later.
    pub tcx: bool,
    /// What runs on each hook, in order.
    pub chains: BTreeMap<Hook, Vec<Attached>>,
    /// The newest of our programs whose maps we can read.
    pub running: Option<Running>,
}

#[derive(Clone, Debug)]
pub struct Running {
    pub id: u32,
    pub same_build: bool,
    pub tables: Tables,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attached {
    /// 0 for a filter that is not a program.
    pub id: u32,
    pub name: String,
    pub slot: Slot,
}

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
    pub fn ours(&self) -> impl Iterator<Item = (Hook, &Attached)> {
        let all = self
            .chains
            .iter()
            .flat_map(|(hook, chain)| chain.iter().map(|attached| (*hook, attached)));
        all.filter(|(_, attached)| attached.is_ours())
    }

    /// This state as a goal, for undoing a failed change.
    pub fn as_wanted(&self) -> Option<Wanted> {
        let tables = self.running.as_ref()?.tables.clone();
        Some(Wanted {
            tables,
            hooks: self.ours().map(|(hook, _)| hook).collect(),
        })
    }
}

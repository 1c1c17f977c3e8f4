//! One change to the kernel's traffic control, as data.

use super::Path;
use super::interface::ifb_name;
use super::observe::FilterId;
use super::tree::{self, Class, Filter, LINK_CLASS, Leaf, NANOS_PER_TICK, Shape};
use std::fmt;

#[derive(Clone, Debug)]
pub struct Step {
    pub path: Path,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    AddIfb,
    RaiseIfb,
    DeleteIfb,
    AddClsact,
    DeleteClsact,
    AddRedirect,
    DeleteRedirect,
    AddRoot {
        replacing: Option<String>,
    },
    DeleteRoot,
    /// With its leaf.
    AddClass {
        minor: u16,
        class: Class,
    },
    ChangeClass {
        minor: u16,
        label: String,
        from: Shape,
        to: Shape,
    },
    DeleteClass {
        minor: u16,
    },
    SetLeaf {
        minor: u16,
        label: String,
        from: Leaf,
        to: Leaf,
    },
    /// All for one DSCP.
    AddFilters(Vec<Filter>),
    DeleteFilters {
        dscp: Option<u8>,
        ids: Vec<FilterId>,
    },
}

impl Action {
    pub fn verb(&self) -> &'static str {
        use Action::*;
        match self {
            AddIfb | AddClsact | AddRedirect | AddRoot { .. } | AddClass { .. } | AddFilters(_) => {
                "add"
            }
            RaiseIfb | ChangeClass { .. } | SetLeaf { .. } => "change",
            DeleteIfb
            | DeleteClsact
            | DeleteRedirect
            | DeleteRoot
            | DeleteClass { .. }
            | DeleteFilters { .. } => "remove",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Action::*;
        let ifb = ifb_name(self.path.0);
        match &self.action {
            AddIfb | DeleteIfb => write!(f, "ifb device {ifb}"),
            RaiseIfb => write!(f, "ifb device {ifb}: down -> up"),
            AddClsact | DeleteClsact => write!(f, "clsact qdisc"),
            AddRedirect | DeleteRedirect => write!(f, "redirect to {ifb}"),
            AddRoot {
                replacing: Some(name),
            } => write!(f, "HTB root, in place of {name}, which cannot be put back"),
            AddRoot { replacing: None } | DeleteRoot => write!(f, "HTB root"),
            AddClass {
                minor: LINK_CLASS,
                class,
            } => write!(f, "{}: rate {}", class.label, class.shape.rate),
            AddClass {
                class: Class {
                    label, shape, leaf, ..
                },
                ..
            } => {
                write!(
                    f,
                    "{label}: rate {}, ceil {}, {leaf}",
                    shape.rate, shape.ceil
                )
            }
            ChangeClass {
                label, from, to, ..
            } => write!(f, "{label}: {}", differences(from, to).join(", ")),
            DeleteClass { minor } => write!(f, "class {}", tree::classid(*minor)),
            SetLeaf {
                label, from, to, ..
            } => write!(f, "leaf of {label}: {from} -> {to}"),
            AddFilters(filters) => write!(
                f,
                "filters for DSCP {}",
                filters.first().map_or(0, |filter| filter.dscp)
            ),
            DeleteFilters {
                dscp: Some(dscp), ..
            } => write!(f, "filters for DSCP {dscp}"),
            DeleteFilters { dscp: None, ids } => {
                write!(
                    f,
                    "stray filter at priority {}",
                    ids.first().map_or(0, |id| id.priority)
                )
            }
        }
    }
}

fn differences(from: &Shape, to: &Shape) -> Vec<String> {
    let fields = |shape: &Shape| {
        let time = |ticks| format!("{} µs", u64::from(ticks) * NANOS_PER_TICK / 1000);
        [
            ("rate", shape.rate.0, shape.rate.to_string()),
            ("ceil", shape.ceil.0, shape.ceil.to_string()),
            ("quantum", shape.quantum.into(), shape.quantum.to_string()),
            ("burst", shape.burst_ticks.into(), time(shape.burst_ticks)),
            (
                "cburst",
                shape.cburst_ticks.into(),
                time(shape.cburst_ticks),
            ),
            ("prio", shape.priority.into(), shape.priority.to_string()),
            (
                "overhead",
                shape.adjusted.into(),
                if shape.adjusted { "set" } else { "none" }.into(),
            ),
        ]
    };
    let pairs = fields(from).into_iter().zip(fields(to));
    pairs
        .filter(|(old, new)| old.1 != new.1)
        .map(|(old, new)| format!("{} {} -> {}", old.0, old.2, new.2))
        .collect()
}

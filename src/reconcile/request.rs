//! What a command asks of the node.
//!
//! A request is *attended* if someone is there to read a refusal and clear its cause, and then it
//! is done whole or not at all. An unattended one is best effort: it does what can be done. So is
//! a change of weights, since the GPUs' shares should not wait for a NIC.

use super::weights::Edit;
use crate::policy::workloads::Assignment;
use crate::policy::{Policy, Source};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub enum Request {
    /// `apply`. With a time, the policy is rolled back unless it is confirmed within that time.
    Apply(Source, Policy, Option<Duration>),
    /// `remove`.
    Remove,
    /// `rollback`.
    Rollback,
    /// `weight` and `tune`. With no edits, it only drops the runtime weights that have expired.
    Weights(Vec<Edit>),
    /// `status`, which measures drift from the stored policy.
    Inspect { gpus: bool },
    /// The agent and the rollback timer repair drift with this. It also rolls back a pending apply
    /// whose deadline has passed, and then it looks at the GPUs even without `gpus`.
    Repair { gpus: bool },
    /// `restore`, which goes to the last confirmed policy.
    Restore,
    /// `assign`, which replaces or removes one cgroup's assignment.
    Assign(PathBuf, Option<Assignment>),
}

impl Request {
    pub(super) fn is_apply(&self) -> bool {
        matches!(self, Request::Apply(..))
    }

    pub(super) fn is_remove(&self) -> bool {
        matches!(self, Request::Remove)
    }

    pub(super) fn is_unattended(&self) -> bool {
        matches!(
            self,
            Request::Repair { .. } | Request::Restore | Request::Assign(..)
        )
    }

    pub(super) fn is_best_effort(&self) -> bool {
        self.is_unattended() || matches!(self, Request::Weights(_))
    }

    /// Whether it brings something new, which is refused if it cannot be stored. A request that
    /// only goes back, to an earlier policy or weight or to none, goes on without the disk.
    pub(super) fn needs_the_disk(&self) -> bool {
        match self {
            Request::Apply(..) | Request::Assign(..) => true,
            Request::Weights(edits) => !edits.is_empty(),
            _ => false,
        }
    }

    /// The part that a second attempt leaves out, if the first fails.
    pub(super) fn expendable_part(&self) -> Option<Part> {
        match self {
            Request::Weights(_) => Some(Part::Network),
            Request::Repair { gpus: false } | Request::Restore => Some(Part::Gpus),
            _ => None,
        }
    }

    pub(super) fn confirm_within(&self) -> Option<Duration> {
        match self {
            Request::Apply(_, _, timeout) => *timeout,
            _ => None,
        }
    }

    /// Its name in the log, which must not hold a policy's text.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Request::Apply(..) => "apply",
            Request::Remove => "remove",
            Request::Rollback => "rollback",
            Request::Weights(_) => "weights",
            Request::Inspect { .. } => "inspect",
            Request::Repair { .. } => "repair",
            Request::Restore => "restore",
            Request::Assign(..) => "assign",
        }
    }
}

/// A part of the node that can be left out of a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Network,
    Gpus,
}

/// A kind of change that cannot be undone, and so needs `--disruptive`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Disruption {
    /// Replace someone else's root qdisc
    Qdisc,
    /// Destroy idle MIG instances that gpuwfq did not make, or reset an Ampere GPU
    Mig,
}

//! Finds out what the kernel can do by doing it, for `doctor`.
//!
//! A trial runs on a thread of its own, in a network namespace that ends with that thread. So it
//! touches none of the node's interfaces, and it stores nothing.

use super::execute;
use super::node::Node;
use super::plan::Plan;
use super::snapshot::Snapshot;
use super::transition::Scope;
use super::want::want;
use crate::gpu::ledger::Ledger;
use crate::policy::Source;
use crate::policy::workloads::Workloads;
use anyhow::{Result, anyhow};
use nix::sched::{CloneFlags, unshare};
use std::collections::BTreeSet;
use tracing::info_span;

/// Applies a policy of one class to that namespace's loopback, with these top-level and `[[link]]`
/// lines. Returns `None` without the privilege to make a namespace.
pub fn attempt(top: &str, link: &str) -> Option<Result<()>> {
    let classes = "version = 1\ndefault_class = 'all'\nclass.all = { weight = 1, dscp = 'BE' }";
    let source = Source {
        name: "trial".into(),
        text: format!("{top}\n{classes}\n[[link]]\ninterface = 'lo'\nrate = '1gbit'\n{link}"),
    };
    let thread = std::thread::spawn(move || {
        unshare(CloneFlags::CLONE_NEWNET).ok()?;
        Some(apply(&source))
    });
    match thread.join() {
        Ok(result) => result,
        Err(_) => Some(Err(anyhow!("the trial crashed"))),
    }
}

fn apply(source: &Source) -> Result<()> {
    let _span = info_span!("trial").entered();
    let policy = source.parse()?;
    let scope = Scope {
        network: true,
        gpus: false,
    };
    let mut node = Node::open(scope, Ledger::default())?;
    let snapshot = Snapshot::take(&mut node, Some(&policy), Workloads::default())?;
    let mut wanted = want(Some(&policy), &snapshot, &[]);
    if let Some(refusal) = wanted.refusals.pop() {
        return Err(refusal);
    }
    let plan = Plan::new(&wanted, &snapshot.seen, &BTreeSet::new());
    execute::until_failure(&mut node, &plan)?;
    Ok(())
}

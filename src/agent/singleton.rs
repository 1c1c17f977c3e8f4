//! Keeps a node to one agent at a time.
//!
//! An agent that watches Kubernetes goes first, so a packaged agent cannot keep a DaemonSet's out.
//! The running agent holds `agent.lock`. One in a cluster first takes `kubernetes.lock`, which
//! tells a standalone agent to leave, or to stand by.

use crate::store::{Store, heartbeat};
use anyhow::{Context, Result};
use std::fs::File;
use std::time::Duration;

const AGENT_LOCK: &str = "agent.lock";
const CLUSTER_LOCK: &str = "kubernetes.lock";
const ONLY_ONE: &str = "only one agent can run on a node";
/// The agent that this one replaces may still be leaving.
const HANDOVER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The agent watches Kubernetes.
    InCluster,
    Standalone,
}

/// The locks, which must be held for as long as the agent runs.
pub struct Locks {
    _cluster: Option<File>,
    _agent: File,
}

pub fn cluster_agent_runs(store: &Store) -> bool {
    match File::open(store.run_dir.join(CLUSTER_LOCK)) {
        Ok(lock) => lock.try_lock_shared().is_err(),
        Err(_) => false,
    }
}

/// Calls `on_standby` if it has to wait for an agent that watches Kubernetes to end.
pub fn acquire(store: &Store, role: Role, on_standby: impl FnOnce()) -> Result<Locks> {
    let mut timeout = HANDOVER;
    let mut cluster = None;
    if role == Role::InCluster {
        cluster = Some(store.lock_within(CLUSTER_LOCK, timeout).context(ONLY_ONE)?);
        // Closing a file that was open for writing wakes any other agent, through inotify.
        let path = store.run_dir.join(CLUSTER_LOCK);
        drop(File::options().write(true).open(path)?);
        // That agent may be backing off after a failure.
        timeout += heartbeat::PERIOD;
    } else if cluster_agent_runs(store) {
        on_standby();
        while cluster_agent_runs(store) {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    let agent = store.lock_within(AGENT_LOCK, timeout).context(ONLY_ONE)?;
    Ok(Locks {
        _cluster: cluster,
        _agent: agent,
    })
}

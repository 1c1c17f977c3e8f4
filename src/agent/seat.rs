//! One agent at a time. One that watches Kubernetes goes first, so a packaged agent cannot keep a DaemonSet's out.

use crate::store::Store;
use anyhow::{Context, Result};
use std::fs::File;
use std::time::Duration;

const CLAIM: &str = "kubernetes.lock";
const ONLY_ONE: &str = "only one agent can run on a node";

/// Held for as long as the agent runs.
pub struct Seat {
    _locks: (Option<File>, File),
}

pub fn is_claimed(store: &Store) -> bool {
    File::open(store.run_dir.join(CLAIM)).is_ok_and(|claim| claim.try_lock_shared().is_err())
}

/// Calls `standing_by` if it has to wait for an agent that watches Kubernetes to end.
pub fn take(store: &Store, in_cluster: bool, standing_by: impl FnOnce()) -> Result<Seat> {
    // The one that it replaces may still be leaving.
    let mut patience = Duration::from_secs(5);
    let claim = in_cluster
        .then(|| store.lock_within(CLAIM, patience))
        .transpose()
        .context(ONLY_ONE)?;
    if in_cluster {
        // Closing it wakes any other agent, which may be resting after a failure.
        File::options()
            .write(true)
            .open(store.run_dir.join(CLAIM))?;
        patience += crate::store::heartbeat::PERIOD;
    } else if is_claimed(store) {
        standing_by();
        while is_claimed(store) {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    Ok(Seat {
        _locks: (
            claim,
            store
                .lock_within("agent.lock", patience)
                .context(ONLY_ONE)?,
        ),
    })
}

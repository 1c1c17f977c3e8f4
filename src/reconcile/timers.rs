//! The two ends of a pending apply: `confirm`, and the timer that rolls back without it.
//!
//! The timer is a process of its own, which sets to work when the applying command has finished or
//! died. It holds no deadline itself, and reads the stored one. Both ends decide under the store's
//! lock, so an apply is confirmed or rolled back, and never both.

use super::commit::change;
use super::request::Request;
use super::transition;
use crate::store::Store;
use anyhow::Result;
use std::thread::sleep;
use std::time::Duration;
use tracing::info;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Returns whether there was an apply to confirm.
pub fn confirm(store: &Store) -> Result<bool> {
    let _lock = store.lock()?;
    let Some(confirmed) = transition::confirm(&store.state()?)? else {
        return Ok(false);
    };
    store.save_state(&confirmed)?;
    info!(
        generation = confirmed.generation,
        "confirmed the pending apply"
    );
    Ok(true)
}

/// Returns once nothing is pending.
pub fn run_rollback_timer(store: &Store) -> Result<()> {
    // Half of a change can cut a node off as well as all of it.
    if has_unfinished_change(store) {
        info!("repairing the node, since a change did not finish");
        try_to_repair(store);
    }
    while let Some(pending) = store.state()?.pending {
        let time_left = pending.time_left(&store.boot()?);
        if !time_left.is_zero() {
            sleep(time_left.min(POLL_INTERVAL));
            continue;
        }
        info!("rolling back, since the apply was not confirmed in time");
        if !try_to_repair(store) {
            sleep(RETRY_INTERVAL);
        }
    }
    Ok(())
}

fn has_unfinished_change(store: &Store) -> bool {
    let Ok(state) = store.state() else {
        return false;
    };
    store
        .boot()
        .is_ok_and(|boot| boot.unfinished(&state).is_some())
}

/// Tries twice, and then without the GPUs, since getting the network back matters most. Returns
/// whether an attempt worked.
fn try_to_repair(store: &Store) -> bool {
    let attempts = [
        Request::Repair { gpus: false },
        Request::Repair { gpus: false },
        Request::RepairWithoutGpus,
    ];
    for request in attempts {
        let name = request.name();
        match change(store, request, &[]) {
            Ok(_) => return true,
            Err(error) => info!(
                request = name,
                error = format!("{error:#}"),
                "an attempt failed"
            ),
        }
    }
    false
}

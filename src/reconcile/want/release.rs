//! Gives a goal to the GPUs that are to lose what gpuwfq put on them.
//!
//! A policy says nothing of a GPU that it does not name, so `remove` and a rollback must add those
//! goals themselves. Only GPUs in the ledger are released, since the rest have nothing of ours.

use super::wanted::Wanted;
use crate::gpu::goal::{self, Goal};
use crate::gpu::ledger::Ledger;
use crate::reconcile::node::Observed;
use crate::reconcile::transition::Release;

pub fn add_goals(wanted: &mut Wanted, release: &Release, ledger: &Ledger, seen: &Observed) {
    for (uuid, record) in &ledger.gpus {
        let gpu = seen.gpu.gpus.iter().find(|gpu| gpu.id.uuid == *uuid);
        let is_released = match release {
            Release::None => false,
            Release::All => true,
            Release::LaidOutBy(policy) => {
                let entry = gpu.and_then(|gpu| goal::entry_for(policy, gpu));
                entry.is_some_and(|entry| entry.mig.is_some())
            }
            Release::FirstTouchedAt(generation) => record.since == *generation,
        };
        if !is_released {
            continue;
        }
        if gpu.is_some() {
            wanted
                .gpu
                .goals
                .entry(uuid.clone())
                .or_insert(Goal::Released);
        } else {
            wanted.warn(format!(
                "{uuid} cannot be reached, so what gpuwfq put on it stays"
            ));
        }
    }
}

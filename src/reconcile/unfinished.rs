//! The ways in which a change that is not undone can leave the node between states, in words.

use super::outcome::BetweenStates;
use super::preparation::Preparation;
use super::request::Request;
use crate::gpu::plan::Step as GpuStep;
use crate::policy::Policy;
use crate::policy::gpus::Entry;
use anyhow::Error;

pub fn not_stored(error: &Error) -> BetweenStates {
    BetweenStates(format!(
        "the node is changed, but that is on record nowhere: {error:#}. \
         Run this command again once it can be, or the agent and `restore` may undo it"
    ))
}

pub fn needs_reset(awaiting_reset: &[GpuStep]) -> BetweenStates {
    let mut message = String::new();
    let mut indices = Vec::new();
    for GpuStep { index, uuid, .. } in awaiting_reset {
        message += &format!("GPU {index} ({uuid}) needs a reset before its MIG mode changes. ");
        indices.push(index.to_string());
    }
    message += &format!(
        "All else is done. Stop what holds the GPU open, such as DCGM, and run \
         `nvidia-smi --gpu-reset -i {}`, or reboot. Then run this command again",
        indices.join(",")
    );
    BetweenStates(message)
}

/// A `rollback` goes on without a driver that fails, but that may be only half of it.
pub fn layouts_left_behind(request: &Request, preparation: &Preparation) -> Option<BetweenStates> {
    let failure = preparation.snapshot.seen.gpu.failure()?;
    let old = layouts(preparation.transition.old_policy.as_ref());
    let new = layouts(preparation.transition.policy.as_ref());
    if !matches!(request, Request::Rollback) || new.is_empty() || old == new {
        return None;
    }
    Some(BetweenStates(format!(
        "all is rolled back but the GPUs' layouts: {failure}. \
         Run `gpuwfq restore` once the driver works"
    )))
}

fn layouts(policy: Option<&Policy>) -> Vec<&Entry> {
    let entries = policy.into_iter().flat_map(|policy| &policy.gpus);
    entries.filter(|entry| entry.mig.is_some()).collect()
}

//! Which classes may use each CUDA device.
//!
//! A *partition* is a whole GPU with MIG off, or one compute instance. It is either *reserved* for
//! some classes or open to all. A class prefers its reserved partitions, and uses the open ones
//! only if it has none.

use super::goal::{self, Wanted};
use super::plan::Plan;
use super::state::{ComputeInstance, Gpu, Instance, Observed, Process};
use crate::policy::Policy;
use crate::policy::gpus::SHARED;

#[derive(Clone, Debug)]
pub struct Partition {
    pub gpu: u32,
    /// The ids of its instance and compute instance, if it is a MIG device.
    pub mig: Option<(u32, u32)>,
    pub uuid: Option<String>,
    /// The classes that may use it. An instance that the policy's layout lacks has none.
    pub classes: Vec<usize>,
    /// The policy set it aside for those classes.
    pub reserved: bool,
}

impl Partition {
    /// Whether a process of `gpu` runs on this partition.
    pub fn holds(&self, gpu: &Gpu, process: &Process) -> bool {
        if self.gpu != gpu.id.index {
            return false;
        }
        let Some((instance, compute)) = self.mig else {
            return true;
        };
        process.instance == Some(instance)
            && process.compute_instance.is_none_or(|id| id == compute)
    }
}

pub fn all(policy: &Policy, seen: &Observed) -> Vec<Partition> {
    let (goals, _refusals) = goal::goals(policy, seen);
    let wanted = Wanted {
        goals,
        disruptive: false,
    };
    let plan = Plan::new(&wanted, seen);

    let mut partitions = Vec::new();
    for gpu in &seen.gpus {
        let whole = whole_gpu(policy, gpu);
        let has_goal = wanted.goals.contains_key(&gpu.id.uuid);
        for instance in &gpu.instances {
            for compute in &instance.parts {
                let mut partition = Partition {
                    mig: Some((instance.id, compute.id)),
                    uuid: compute.uuid.clone(),
                    ..whole.clone()
                };
                let owner = owner(&plan, gpu, instance, compute);
                if has_goal && owner != Some(SHARED) {
                    let class = owner.and_then(|name| policy.find_class(name));
                    partition.classes = Vec::from_iter(class);
                    partition.reserved = true;
                }
                partitions.push(partition);
            }
        }
        if !gpu.mig_on() {
            partitions.push(whole);
        }
    }
    partitions
}

fn whole_gpu(policy: &Policy, gpu: &Gpu) -> Partition {
    let entry = goal::entry_for(policy, gpu);
    Partition {
        gpu: gpu.id.index,
        mig: None,
        uuid: Some(gpu.id.uuid.clone()),
        classes: goal::users(policy, entry),
        reserved: entry.is_some_and(|entry| !entry.reserve.is_empty()),
    }
}

/// The class that the plan gives a compute instance, or the recorded one if there is no plan.
fn owner<'a>(
    plan: &'a Plan,
    gpu: &Gpu,
    instance: &Instance,
    compute: &'a ComputeInstance,
) -> Option<&'a str> {
    let Some(change) = plan
        .layout_changes
        .iter()
        .find(|change| change.gpu.id == gpu.id)
    else {
        return compute.class.as_deref();
    };
    let planned = change
        .layout
        .iter()
        .find(|planned| planned.kept == Some(instance.id))?;
    let device = planned
        .devices
        .iter()
        .find(|device| device.kept == Some(compute.id))?;
    device.class.as_deref()
}

/// Returns a test for the partitions that a class should use. Those are its reserved ones or, if
/// `among` has none, the open ones.
pub fn preferred<'a>(
    mut among: impl Iterator<Item = &'a Partition>,
    class: usize,
) -> impl Fn(&Partition) -> bool {
    let has_own = among.any(|partition| partition.reserved && partition.classes.contains(&class));
    move |partition| partition.reserved == has_own && partition.classes.contains(&class)
}

/// The UUIDs of a class's devices. They are of one kind, since a MIG device in a list makes CUDA
/// hide the whole GPUs in it.
pub fn devices_for(partitions: &[Partition], class: usize) -> Vec<String> {
    let preferred = preferred(partitions.iter(), class);
    let mut chosen: Vec<&Partition> = partitions
        .iter()
        .filter(|partition| preferred(partition))
        .collect();
    if chosen.iter().any(|partition| partition.mig.is_none()) {
        chosen.retain(|partition| partition.mig.is_none());
    }
    chosen
        .into_iter()
        .filter_map(|partition| partition.uuid.clone())
        .collect()
}

//! Which classes may use each CUDA device: a whole GPU, or a part of a MIG instance.

use super::goal::{self, Wanted};
use super::plan::Plan;
use super::{Gpu, Instance, Observed, Part, Process};
use crate::policy::Policy;
use crate::policy::gpus::SHARED;

#[derive(Clone, Debug)]
pub struct Partition {
    pub gpu: u32,
    /// The ids of its instance and part.
    pub mig: Option<(u32, u32)>,
    pub uuid: Option<String>,
    /// None, for an instance that the policy's layout does not have.
    pub classes: Vec<usize>,
    /// The policy set it aside for those classes.
    pub reserved: bool,
}

impl Partition {
    pub fn holds(&self, gpu: &Gpu, process: &Process) -> bool {
        self.gpu == gpu.id.index
            && self.mig.is_none_or(|(instance, part)| {
                process.instance == Some(instance) && process.part.is_none_or(|it| it == part)
            })
    }
}

pub fn all(policy: &Policy, seen: &Observed) -> Vec<Partition> {
    let wanted = Wanted {
        goals: goal::goals(policy, seen).0,
        disruptive: false,
    };
    let plan = Plan::new(&wanted, seen);
    let mut partitions = Vec::new();
    for gpu in &seen.gpus {
        let entry = goal::entry_for(policy, gpu);
        let classes = goal::users(policy, entry);
        let reserved = entry.is_some_and(|entry| !entry.reserve.is_empty());
        let whole = Partition {
            gpu: gpu.id.index,
            mig: None,
            uuid: Some(gpu.id.uuid.clone()),
            classes,
            reserved,
        };
        for (instance, part) in gpu
            .instances
            .iter()
            .flat_map(|it| it.parts.iter().map(move |part| (it, part)))
        {
            let mut partition = Partition {
                mig: Some((instance.id, part.id)),
                uuid: part.uuid.clone(),
                ..whole.clone()
            };
            let owner = owner(&plan, gpu, instance, part);
            if wanted.goals.contains_key(&gpu.id.uuid) && owner != Some(SHARED) {
                partition.classes = policy
                    .classes
                    .iter()
                    .position(|class| Some(class.name.as_str()) == owner)
                    .into_iter()
                    .collect();
                partition.reserved = true;
            }
            partitions.push(partition);
        }
        if !gpu.mig_on() {
            partitions.push(whole);
        }
    }
    partitions
}

/// As the plan has it, or as last recorded if we may not see enough to plan.
fn owner<'a>(plan: &'a Plan, gpu: &Gpu, instance: &Instance, part: &'a Part) -> Option<&'a str> {
    let Some(course) = plan.courses.iter().find(|course| course.gpu.id == gpu.id) else {
        return part.class.as_deref();
    };
    let placed = course
        .layout
        .iter()
        .find(|placed| placed.kept == Some(instance.id))?;
    placed
        .parts
        .iter()
        .find(|share| share.kept == Some(part.id))?
        .class
        .as_deref()
}

/// A test for what a class should use: what is set aside for it or, if `among` has none of that, what is open to all.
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

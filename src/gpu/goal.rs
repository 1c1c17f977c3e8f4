//! What each GPU should become. A GPU with no goal gets no write.

use super::{Gpu, Instance, Observed, listed};
use crate::policy::gpus::{self, Entry, Mig, Request, Selector};
use crate::policy::{Invalid, Place, Policy};
use anyhow::{Error, anyhow};
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub enum Goal {
    Off,
    Instances(Vec<Request>, Place),
    /// Names and weights.
    ByWeight(Vec<(String, u64)>, Place),
    /// Without what we put there.
    Released,
    /// Just as it was seen before a change.
    AsSeen {
        on: bool,
        pending: bool,
        instances: Vec<Instance>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// By UUID.
    pub goals: BTreeMap<String, Goal>,
    /// Leave to destroy other people's idle instances, and to reset a GPU.
    pub disruptive: bool,
}

impl Goal {
    pub fn as_seen(gpu: &Gpu) -> Self {
        let pending = gpu.mode.is_some_and(|mode| mode.pending);
        Self::AsSeen {
            on: gpu.mig_on(),
            pending,
            instances: gpu.instances.clone(),
        }
    }
}

pub fn entry_for<'a>(policy: &'a Policy, gpu: &Gpu) -> Option<&'a Entry> {
    policy.gpus.iter().find(|entry| entry.selects(&gpu.id))
}

/// The classes that may use a GPU: those that it is reserved for, or else all.
pub fn users(policy: &Policy, entry: Option<&Entry>) -> Vec<usize> {
    let reserved = entry
        .map(|entry| entry.reserve.clone())
        .filter(|classes| !classes.is_empty());
    reserved.unwrap_or_else(|| (0..policy.classes.len()).collect())
}

/// The goals, and why the policy does not suit this node.
pub fn goals(policy: &Policy, seen: &Observed) -> (BTreeMap<String, Goal>, Vec<Error>) {
    let mut goals = BTreeMap::new();
    let mut refusals = Vec::new();
    for gpu in &seen.gpus {
        let mut entries = policy.gpus.iter().filter(|entry| entry.selects(&gpu.id));
        let Some(entry) = entries.next() else {
            continue;
        };
        if let Some(second) = entries.next() {
            refusals.push(
                Invalid(vec![
                    second
                        .place
                        .problem(gpus::claimed_twice(gpu.id.index, entry)),
                ])
                .into(),
            );
        }
        let Some((mig, place)) = &entry.mig else {
            continue;
        };
        let goal = match mig {
            Mig::Off => Goal::Off,
            Mig::Instances(requests) => Goal::Instances(requests.clone(), place.clone()),
            Mig::ByWeight => {
                let classes = users(policy, Some(entry))
                    .into_iter()
                    .map(|index| &policy.classes[index]);
                Goal::ByWeight(
                    classes
                        .map(|class| (class.name.clone(), class.written_weight.get()))
                        .collect(),
                    place.clone(),
                )
            }
        };
        goals.insert(gpu.id.uuid.clone(), goal);
    }
    for entry in policy.gpus.iter().filter(|entry| !entry.optional) {
        let Place { file, line, key } = &entry.place;
        refusals.extend(
            missing(entry, seen)
                .map(|cause| anyhow!("{file}:{line}: {key}: {cause}, or set `optional = true`")),
        );
    }
    (goals, refusals)
}

/// The cause and a remedy, if the node lacks a GPU that the entry needs.
pub fn missing(entry: &Entry, seen: &Observed) -> Option<String> {
    if let Some(why) = &seen.absent {
        return Some(format!(
            "this needs a GPU, but {why}; install or load the NVIDIA driver"
        ));
    }
    let wanted = |(index, _): &&(u32, String)| {
        let index = Selector::Index(*index);
        entry
            .devices
            .as_ref()
            .is_none_or(|devices| devices.contains(&index))
            && !entry.exclude.contains(&index)
    };
    if let Some((index, why)) = seen.unreadable.iter().find(wanted) {
        return Some(format!(
            "GPU {index} cannot be read ({why}); mend it, `exclude` it"
        ));
    }
    let found = |device: &Selector| {
        let excluded = |gpu: &Gpu| entry.exclude.iter().any(|other| other.names(&gpu.id));
        seen.gpus
            .iter()
            .any(|gpu| device.names(&gpu.id) && (entry.selects(&gpu.id) || excluded(gpu)))
    };
    let filtered = if entry.model.is_empty() && entry.pci_ids.is_empty() {
        ""
    } else {
        " of that model"
    };
    let cause = match &entry.devices {
        Some(devices) => format!(
            "there is no GPU {}{filtered}",
            devices.iter().find(|device| !found(device))?
        ),
        None if seen.gpus.iter().any(|gpu| entry.selects(&gpu.id)) => return None,
        None => format!("there is no GPU{filtered}"),
    };
    let mut kinds = indexmap::IndexMap::<&str, Vec<u32>>::new();
    seen.gpus
        .iter()
        .for_each(|gpu| kinds.entry(&gpu.id.name).or_default().push(gpu.id.index));
    let kinds: Vec<String> = kinds
        .iter()
        .map(|(name, indices)| format!("{name} at {}", listed(indices)))
        .collect();
    Some(format!(
        "{cause} (the node has {}); correct the entry",
        if kinds.is_empty() {
            "none".into()
        } else {
            kinds.join("; ")
        }
    ))
}

//! What each GPU should become, and whether the node has the GPUs that a policy needs.
//!
//! A GPU gets a *goal* from the one `[[gpu]]` entry that selects it, if that entry has a `mig` key.
//! A GPU with no goal gets no write.

use super::state::{Gpu, Instance, Observed};
use super::text::listed;
use crate::policy::gpus::{self, Entry, Mig, Request, Selector};
use crate::policy::{Invalid, Place, Policy};
use anyhow::{Error, anyhow};
use indexmap::IndexMap;
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub enum Goal {
    /// MIG is off.
    Off,
    /// MIG is on, with exactly these devices.
    Instances(Vec<Request>, Place),
    /// MIG is on, and divided by these classes' names and weights.
    ByWeight(Vec<(String, u64)>, Place),
    /// What gpuwfq put there is gone, and the rest stays.
    Released,
    /// The GPU is back as it was seen before a change, for a rollback.
    AsSeen {
        on: bool,
        pending: bool,
        instances: Vec<Instance>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Each GPU's goal, by UUID.
    pub goals: BTreeMap<String, Goal>,
    /// The plan may destroy other people's idle instances, and reset a GPU.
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
    match entry {
        Some(entry) if !entry.reserve.is_empty() => entry.reserve.clone(),
        _ => (0..policy.classes.len()).collect(),
    }
}

/// Returns the goals by UUID, and each way in which the policy does not suit this node.
pub fn goals(policy: &Policy, seen: &Observed) -> (BTreeMap<String, Goal>, Vec<Error>) {
    let mut goals = BTreeMap::new();
    let mut refusals = Vec::new();
    for gpu in &seen.gpus {
        let mut entries = policy.gpus.iter().filter(|entry| entry.selects(&gpu.id));
        let Some(entry) = entries.next() else {
            continue;
        };
        if let Some(second) = entries.next() {
            let fault = gpus::claimed_twice(gpu.id.index, entry);
            refusals.push(Invalid(vec![second.place.problem(fault)]).into());
        }
        if !passes_over(entry, gpu)
            && let Some(goal) = goal_of(policy, entry)
        {
            goals.insert(gpu.id.uuid.clone(), goal);
        }
    }
    for entry in &policy.gpus {
        if !entry.optional
            && let Some(cause) = missing(entry, seen)
        {
            let Place { file, line, key } = &entry.place;
            refusals.push(anyhow!(
                "{file}:{line}: {key}: {cause}, or set `optional = true`"
            ));
        }
    }
    (goals, refusals)
}

/// An optional layout leaves a GPU that has no MIG, such as a display card, as mig-parted does.
fn passes_over(entry: &Entry, gpu: &Gpu) -> bool {
    let is_layout = matches!(entry.mig, Some((Mig::Instances(_) | Mig::ByWeight, _)));
    entry.optional && is_layout && gpu.mode.is_none()
}

/// Warns if every layout misses the node or, in a policy with none, every entry does. An entry that
/// is not optional has a refusal of its own.
pub fn unmatched(policy: &Policy, seen: &Observed) -> Option<String> {
    let has_layouts = policy.gpus.iter().any(|entry| entry.mig.is_some());
    let mut entries = policy
        .gpus
        .iter()
        .filter(|entry| entry.mig.is_some() || !has_layouts)
        .peekable();
    entries.peek()?;
    let takes = |entry: &Entry, gpu: &Gpu| entry.selects(&gpu.id) && !passes_over(entry, gpu);
    let misses = |entry: &Entry| !seen.gpus.iter().any(|gpu| takes(entry, gpu));
    if !entries.all(|entry| entry.optional && misses(entry)) {
        return None;
    }
    let (entry, outcome) = if has_layouts {
        ("entry with `mig`", "laid out")
    } else {
        ("entry", "reserved")
    };
    Some(format!(
        "no [[gpu]] {entry} matches a GPU of this node, so nothing is {outcome} (the node has {})",
        inventory(seen)
    ))
}

fn goal_of(policy: &Policy, entry: &Entry) -> Option<Goal> {
    let (mig, place) = entry.mig.as_ref()?;
    Some(match mig {
        Mig::Off => Goal::Off,
        Mig::Instances(requests) => Goal::Instances(requests.clone(), place.clone()),
        Mig::ByWeight => {
            // The written weights are used, so that a runtime weight never repartitions a GPU.
            let mut weights = Vec::new();
            for index in users(policy, Some(entry)) {
                let class = &policy.classes[index];
                weights.push((class.name.clone(), class.written_weight.get()));
            }
            Goal::ByWeight(weights, place.clone())
        }
    })
}

/// Gives the cause and a remedy, if the node lacks a GPU that the entry needs.
pub fn missing(entry: &Entry, seen: &Observed) -> Option<String> {
    if let Some(why) = seen.failure() {
        return Some(format!("this needs a GPU, but {why}; mend the driver"));
    }
    if let Some(why) = &seen.absent {
        return Some(format!(
            "this needs a GPU, but {why}; install or load the NVIDIA driver"
        ));
    }
    for (index, why) in &seen.unreadable {
        if may_select_index(entry, *index) {
            return Some(format!(
                "GPU {index} cannot be read ({why}); mend it, `exclude` it"
            ));
        }
    }

    let mut cause = match &entry.devices {
        Some(devices) => {
            let absent = devices
                .iter()
                .find(|device| !is_present(entry, device, seen))?;
            format!("there is no GPU {absent}")
        }
        None if seen.gpus.iter().any(|gpu| entry.selects(&gpu.id)) => return None,
        None => "there is no GPU".to_owned(),
    };
    if !entry.model.is_empty() || !entry.pci_ids.is_empty() {
        cause += " of that model";
    }
    Some(format!(
        "{cause} (the node has {}); correct the entry",
        inventory(seen)
    ))
}

/// Only the index of an unreadable GPU is known.
fn may_select_index(entry: &Entry, index: u32) -> bool {
    let index = Selector::Index(index);
    let is_listed = entry
        .devices
        .as_ref()
        .is_none_or(|devices| devices.contains(&index));
    is_listed && !entry.exclude.contains(&index)
}

/// Whether `device` names a GPU that the entry either selects or leaves out on purpose.
fn is_present(entry: &Entry, device: &Selector, seen: &Observed) -> bool {
    seen.gpus
        .iter()
        .filter(|gpu| device.names(&gpu.id))
        .any(|gpu| entry.selects(&gpu.id) || entry.excludes(&gpu.id))
}

/// Lists the node's GPUs by model, as in `NVIDIA A30 at 0, 1`.
fn inventory(seen: &Observed) -> String {
    if seen.gpus.is_empty() {
        return "none".into();
    }
    let mut indices_by_model = IndexMap::<&str, Vec<u32>>::new();
    for gpu in &seen.gpus {
        indices_by_model
            .entry(&gpu.id.name)
            .or_default()
            .push(gpu.id.index);
    }
    let models: Vec<String> = indices_by_model
        .iter()
        .map(|(model, indices)| format!("{model} at {}", listed(indices)))
        .collect();
    models.join("; ")
}

//! From the MIG devices that a policy asks for to placed instances, keeping what is there.
//!
//! A *layout* is a GPU's instances, each with a placement and its compute instances. Finding one
//! has two levels. A *packing* gathers the requested compute instances into GPU instances, and the
//! solver then places those. Every packing is tried, and a placement scores for each existing
//! thing that it keeps, so the winner destroys as little as possible. The order of the requests
//! never changes the result.

use super::solver::{self, Item};
use super::state::{ComputeInstance, Gpu, Instance, Profile};
use super::text::listed;
use crate::policy::gpus::Request;
use crate::policy::{Fault, fault};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

// These are the scores for keeping something. Each outweighs any number of those below it.
const BUSY: u64 = 1 << 48;
const PROTECTED: u64 = 1 << 40;
const INSTANCE: u64 = 1 << 32;
const COMPUTE_INSTANCE: u64 = 1 << 24;
const FOREIGN: u64 = 1 << 16;
const BUSY_IN_SAME_CLASS: u64 = 1 << 8;
const SAME_CLASS: u64 = 1;

/// A GPU instance of the wanted layout.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedInstance {
    pub profile: String,
    pub start: u32,
    pub size: u32,
    /// The id of the existing instance that serves as this one.
    pub kept: Option<u32>,
    pub devices: Vec<PlannedDevice>,
}

/// A compute instance of the wanted layout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedDevice {
    pub slices: u32,
    pub class: Option<String>,
    /// The id of the existing compute instance that serves as this one.
    pub kept: Option<u32>,
}

/// How hard to try to keep the instances that gpuwfq did not make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ForeignInstances {
    /// One of them counts for more than any number of our idle ones.
    Protected,
    /// They only win ties.
    Expendable,
}

/// An instance that has its compute instances but no placement yet.
#[derive(Clone)]
struct Unplaced<'a> {
    profile: &'a Profile,
    devices: Vec<PlannedDevice>,
}

type Packing<'a> = Vec<Unplaced<'a>>;

/// Returns the best layout for the requests, sorted by start, or why there is none.
pub fn solve(
    gpu: &Gpu,
    requests: &[Request],
    foreign: ForeignInstances,
) -> Result<Vec<PlannedInstance>, Fault> {
    let devices = resolve_profiles(gpu, requests)?;
    let mut packings = Vec::new();
    pack(&devices, &mut Vec::new(), &mut packings);

    let mut candidates = Vec::new();
    for packing in &packings {
        if exceeded_limit(gpu, &profiles_of(packing)).is_some() {
            continue;
        }
        let items: Vec<Item> = packing
            .iter()
            .map(|instance| scored_item(gpu, instance, foreign))
            .collect();
        if let Some(solution) = solver::place(&items) {
            candidates.push((packing, solution));
        }
    }
    // Equal scores go to the packing that keeps classes apart, then to the fewest instances.
    let best = candidates.into_iter().max_by_key(|(packing, solution)| {
        let mixed = packing
            .iter()
            .filter(|instance| mixes_classes(&instance.devices));
        (
            solution.score,
            Reverse(mixed.count()),
            Reverse(packing.len()),
        )
    });
    let Some((packing, solution)) = best else {
        return Err(why_nothing_fits(gpu, &packings));
    };

    let mut layout = Vec::new();
    for (instance, start) in packing.iter().zip(solution.starts) {
        layout.push(place_at(
            gpu,
            instance.profile,
            start,
            instance.devices.clone(),
        ));
    }
    layout.sort_by_key(|instance| instance.start);
    Ok(layout)
}

/// Pairs each request with the GPU's profile of that name, in a canonical order.
fn resolve_profiles<'a>(
    gpu: &'a Gpu,
    requests: &[Request],
) -> Result<Vec<(&'a Profile, PlannedDevice)>, Fault> {
    let mut devices = Vec::new();
    for request in requests {
        let Some(profile) = gpu.profile(&request.profile) else {
            let offered = listed(gpu.profiles.iter().map(|profile| &profile.name));
            let cause = format!("has no profile {}", request.profile);
            return Err(fault(cause, format!("use one of {offered}")));
        };
        let device = PlannedDevice {
            slices: request.slices,
            class: Some(request.class.clone()),
            kept: None,
        };
        devices.push((profile, device));
    }
    devices.sort_by_key(|(profile, device)| {
        (
            profile.name.clone(),
            Reverse(device.slices),
            device.class.clone(),
        )
    });
    Ok(devices)
}

/// Plans one instance at a known start, and matches it against what is there.
pub fn place_at(
    gpu: &Gpu,
    profile: &Profile,
    start: u32,
    mut devices: Vec<PlannedDevice>,
) -> PlannedInstance {
    let existing = gpu.instance_at(&profile.name, start);
    let kept = match existing {
        Some(existing) => reuse_devices(gpu, existing, profile, &devices).ids,
        None => vec![None; devices.len()],
    };
    for (device, kept) in devices.iter_mut().zip(kept) {
        device.kept = kept;
    }
    PlannedInstance {
        profile: profile.name.clone(),
        start,
        size: profile.size,
        kept: existing.map(|instance| instance.id),
        devices,
    }
}

impl PlannedInstance {
    /// The instance on `gpu` that this one keeps.
    pub fn existing<'a>(&self, gpu: &'a Gpu) -> Option<&'a Instance> {
        gpu.instances
            .iter()
            .find(|instance| self.kept == Some(instance.id))
    }
}

impl PlannedDevice {
    /// The compute instance in `instance` that this one keeps.
    pub fn existing<'a>(&self, instance: &'a Instance) -> Option<&'a ComputeInstance> {
        instance
            .parts
            .iter()
            .find(|compute| self.kept == Some(compute.id))
    }
}

pub fn mixes_classes(devices: &[PlannedDevice]) -> bool {
    devices
        .iter()
        .any(|device| device.class != devices[0].class)
}

/// Whether one instance of each of these profiles fits an empty GPU.
pub fn fits(gpu: &Gpu, profiles: &[&Profile]) -> bool {
    let items: Vec<Item> = profiles
        .iter()
        .map(|profile| Item::unscored(profile.size, &profile.starts))
        .collect();
    exceeded_limit(gpu, profiles).is_none() && solver::place(&items).is_some()
}

/// Adds to `found` every packing that extends `packing` with `devices`.
fn pack<'a>(
    devices: &[(&'a Profile, PlannedDevice)],
    packing: &mut Packing<'a>,
    found: &mut Vec<Packing<'a>>,
) {
    let Some(((profile, device), rest)) = devices.split_first() else {
        found.push(packing.clone());
        return;
    };
    // The device either joins an instance of its profile, or gets a new one.
    for index in 0..packing.len() {
        if packing[index].profile != *profile {
            continue;
        }
        packing[index].devices.push(device.clone());
        if devices_fit(&packing[index]) {
            pack(rest, packing, found);
        }
        packing[index].devices.pop();
    }
    packing.push(Unplaced {
        profile,
        devices: vec![device.clone()],
    });
    pack(rest, packing, found);
    packing.pop();
}

fn devices_fit(instance: &Unplaced) -> bool {
    let mut items = Vec::new();
    for device in &instance.devices {
        let starts = device_starts(instance.profile, device.slices);
        items.push(Item::unscored(device.slices, &starts));
    }
    solver::place(&items).is_some()
}

/// Compute instances align as GPU instances do. The driver has the last word once the GPU instance
/// exists.
fn device_starts(profile: &Profile, slices: u32) -> Vec<u32> {
    let last = profile.slices.saturating_sub(slices);
    let alignment = slices.next_power_of_two() as usize;
    (0..=last).step_by(alignment).collect()
}

/// Scores each start of an instance by what it would keep there.
fn scored_item(gpu: &Gpu, instance: &Unplaced, foreign: ForeignInstances) -> Item {
    let mut starts = Vec::new();
    for &start in &instance.profile.starts {
        let mut score = 0;
        if let Some(existing) = gpu.instance_at(&instance.profile.name, start) {
            score += instance_score(gpu, existing, foreign);
            score += reuse_devices(gpu, existing, instance.profile, &instance.devices).score;
        }
        starts.push((start, score));
    }
    Item {
        size: instance.profile.size,
        starts,
    }
}

fn instance_score(gpu: &Gpu, instance: &Instance, foreign: ForeignInstances) -> u64 {
    let mut score = INSTANCE;
    if gpu.is_busy(instance.id, None) {
        score += BUSY;
    }
    if !instance.ours {
        score += FOREIGN;
        if foreign == ForeignInstances::Protected {
            score += PROTECTED;
        }
    }
    score
}

fn device_score(
    gpu: &Gpu,
    instance: &Instance,
    existing: &ComputeInstance,
    wanted: &PlannedDevice,
) -> u64 {
    let busy = gpu.is_busy(instance.id, Some(existing.id));
    let mut score = COMPUTE_INSTANCE;
    if busy {
        score += BUSY;
    }
    if existing.class == wanted.class {
        score += if busy { BUSY_IN_SAME_CLASS } else { SAME_CLASS };
    }
    score
}

/// The compute instances that can stay in a kept GPU instance.
struct Reuse {
    score: u64,
    /// For each wanted device, the id of the compute instance that serves as it.
    ids: Vec<Option<u32>>,
}

fn reuse_devices(
    gpu: &Gpu,
    instance: &Instance,
    profile: &Profile,
    wanted: &[PlannedDevice],
) -> Reuse {
    if let Some(reuse) = reuse_for_all(gpu, instance, wanted) {
        return reuse;
    }
    reuse_for_some(gpu, instance, profile, wanted).unwrap_or_else(|| Reuse {
        score: 0,
        ids: vec![None; wanted.len()],
    })
}

/// If nothing has to be made, placements do not matter. The solver then only matches wanted to
/// existing, with each existing compute instance standing as one slice.
fn reuse_for_all(gpu: &Gpu, instance: &Instance, wanted: &[PlannedDevice]) -> Option<Reuse> {
    let mut items = Vec::new();
    for device in wanted {
        let mut starts = Vec::new();
        for (index, existing) in (0..).zip(&instance.parts) {
            if existing.slices == device.slices {
                starts.push((index, device_score(gpu, instance, existing, device)));
            }
        }
        items.push(Item { size: 1, starts });
    }
    let solution = solver::place(&items)?;
    let id_at = |index: &u32| Some(instance.parts[*index as usize].id);
    Some(Reuse {
        score: solution.score,
        ids: solution.starts.iter().map(id_at).collect(),
    })
}

/// Keeps the compute instances that leave room for those that have to be made.
fn reuse_for_some(
    gpu: &Gpu,
    instance: &Instance,
    profile: &Profile,
    wanted: &[PlannedDevice],
) -> Option<Reuse> {
    let mut items = Vec::new();
    for device in wanted {
        let mut item = Item::unscored(device.slices, &device_starts(profile, device.slices));
        // An existing start is always allowed, since Hopper has some that our rule does not give.
        for existing in &instance.parts {
            if existing.slices == device.slices {
                let score = device_score(gpu, instance, existing, device);
                item.starts.push((existing.start, score));
            }
        }
        items.push(item);
    }
    let solution = solver::place(&items)?;

    let mut ids = Vec::new();
    for (device, start) in wanted.iter().zip(solution.starts) {
        let existing = instance
            .parts
            .iter()
            .find(|existing| existing.slices == device.slices && existing.start == start);
        ids.push(existing.map(|existing| existing.id));
    }
    Some(Reuse {
        score: solution.score,
        ids,
    })
}

fn profiles_of<'a>(packing: &Packing<'a>) -> Vec<&'a Profile> {
    packing.iter().map(|instance| instance.profile).collect()
}

/// Explains the failure of the packing with the fewest instances, which came closest.
fn why_nothing_fits(gpu: &Gpu, packings: &[Packing]) -> Fault {
    let tightest = packings.iter().min_by_key(|packing| packing.len());
    let profiles = tightest.map(profiles_of).unwrap_or_default();
    let why = exceeded_limit(gpu, &profiles).unwrap_or_else(|| describe_overlap(&profiles));
    fault(
        format!("cannot fit this layout: {why}"),
        "ask for fewer or smaller instances",
    )
}

/// Names the first of the GPU's totals that these instances exceed.
fn exceeded_limit(gpu: &Gpu, profiles: &[&Profile]) -> Option<String> {
    let compute: u32 = profiles.iter().map(|profile| profile.slices).sum();
    let memory: u32 = profiles.iter().map(|profile| profile.size).sum();
    let totals = [
        ("compute", compute, gpu.compute_slices()),
        ("memory", memory, gpu.memory_slices()),
    ];
    for (kind, needed, available) in totals {
        if needed > available {
            return Some(format!(
                "it needs {needed} {kind} slices, and the GPU has {available}"
            ));
        }
    }
    for profile in profiles {
        let count = profiles.iter().filter(|other| *other == profile).count();
        if count > profile.max as usize {
            let Profile { name, max, .. } = profile;
            return Some(format!(
                "it has {count} of {name}, and the GPU allows {max}"
            ));
        }
    }
    None
}

fn describe_overlap(profiles: &[&Profile]) -> String {
    let mut rules = Vec::new();
    for profile in profiles {
        let starts = listed(&profile.starts);
        rules.push(format!(
            "{} takes {} from {starts}",
            profile.name, profile.size
        ));
    }
    rules.dedup();
    format!(
        "the instances' memory slices would overlap wherever they start ({})",
        rules.join("; ")
    )
}

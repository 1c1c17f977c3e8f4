//! Carries out one step through NVML.
//!
//! The plan may be stale, so each step finds its GPU and instance afresh, and looks for processes
//! again before it destroys anything or changes the mode.

use super::action::{Action, Placement, Step};
use super::layout::PlannedDevice;
use super::nvml::{self, supported};
use super::nvml_mig::{self, InstanceHandle, ProfileInfo, SliceRange};
use super::observe;
use super::solver::{self, Item};
use super::state::Gpu;
use super::text::listed;
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum StepOutcome {
    Complete,
    /// The mode is stored but not in effect, so this GPU's later steps must wait.
    UntilReset,
}

pub fn execute(nvml: &Nvml, step: &Step) -> Result<StepOutcome> {
    // The span names the GPU and the action in the log line of each write.
    let _span = tracing::debug_span!("nvml", gpu = step.index, action = %step.action).entered();
    let device = nvml::find(nvml, &step.uuid)?;
    match &step.action {
        Action::SetMode { on, .. } => return set_mode(&device, &step.uuid, *on),
        Action::AwaitReset { .. } => return Ok(StepOutcome::UntilReset),
        Action::PlanAgain | Action::Assign { .. } => {}
        Action::Destroy { placement, .. } => destroy(&device, placement, None)?,
        Action::DestroyComputeInstance { placement, id, .. } => {
            destroy(&device, placement, Some(*id))?;
        }
        Action::Create { placement, devices } => {
            let profile = find_profile(&device, placement)?;
            let memory = SliceRange {
                start: placement.start,
                size: placement.size,
            };
            let instance = InstanceHandle::create(&device, &profile, memory)?;
            create_compute_instances(&instance, devices)?;
        }
        Action::CreateComputeInstances { placement, devices } => {
            let (instance, _) = find_instance(&device, placement)?;
            create_compute_instances(&instance, devices)?;
        }
    }
    Ok(StepOutcome::Complete)
}

fn set_mode(device: &Device, uuid: &str, on: bool) -> Result<StepOutcome> {
    ensure_idle(device, None, None)?;
    let activation = nvml_mig::set_mode(device, on)?;
    // A reset may renumber the GPUs, and it voids their handles.
    let device = nvml::find(device.nvml(), uuid)?;
    let mode = observe::mode(&device)?.context("the GPU has no MIG")?;
    if mode.on == on {
        Ok(StepOutcome::Complete)
    } else if mode.pending == on {
        Ok(StepOutcome::UntilReset)
    } else if let Err(error) = activation {
        Err(Error::new(error).context("nvmlDeviceSetMigMode"))
    } else {
        bail!("the driver accepted the mode and did not take it")
    }
}

fn find_profile(device: &Device, placement: &Placement) -> Result<ProfileInfo> {
    let profiles = nvml_mig::profiles(device)?;
    if let Some(profile) = profiles
        .iter()
        .find(|profile| profile.name == placement.profile)
    {
        return Ok(profile.clone());
    }
    let offered = listed(profiles.iter().map(|profile| &profile.name));
    bail!("the driver has no such profile; it offers {offered}")
}

/// Returns the instance at a placement, and its id.
fn find_instance<'a>(
    device: &Device<'a>,
    placement: &Placement,
) -> Result<(InstanceHandle<'a>, u32)> {
    let profile = find_profile(device, placement)?;
    for instance in InstanceHandle::list(device, &profile)? {
        let (id, memory) = instance.info()?;
        if memory.start == placement.start {
            return Ok((instance, id));
        }
    }
    bail!("the instance is gone; is something else managing this GPU?")
}

/// Fails if a process uses the GPU, or the instance or compute instance that the ids narrow it to.
fn ensure_idle(
    device: &Device,
    instance: Option<u32>,
    compute_instance: Option<u32>,
) -> Result<()> {
    let gpu = Gpu {
        processes: observe::processes(device)?,
        ..Gpu::default()
    };
    let users: Vec<_> = match instance {
        Some(id) => gpu.processes_on(id, compute_instance).collect(),
        None => gpu.processes.iter().collect(),
    };
    ensure!(users.is_empty(), "it is in use by {}", listed(users));
    Ok(())
}

/// Destroys one compute instance or, with `None`, all of them and then the GPU instance.
fn destroy(device: &Device, placement: &Placement, compute_instance: Option<u32>) -> Result<()> {
    let (instance, id) = find_instance(device, placement)?;
    ensure_idle(device, Some(id), compute_instance)?;
    for compute in instance.compute_instances()? {
        if compute_instance.is_none_or(|id| id == compute.id) {
            compute.destroy().map_err(explain_in_use)?;
        }
    }
    if compute_instance.is_none() {
        instance.destroy().map_err(explain_in_use)?;
    }
    Ok(())
}

fn explain_in_use(error: Error) -> Error {
    match nvml::cause(&error) {
        Some(NvmlError::InUse) => {
            anyhow!("it is in use, by a new process or by a client such as DCGM or nvidia_drm")
        }
        _ => error,
    }
}

fn create_compute_instances(instance: &InstanceHandle, devices: &[PlannedDevice]) -> Result<()> {
    let offered = instance.compute_profiles()?;
    let mut profiles = Vec::new();
    for device in devices {
        profiles.push(choose_compute_profile(&offered, device.slices)?);
    }
    profiles.sort_by_key(|profile| Reverse(profile.slices));

    let placements = place_compute_instances(instance, &profiles)?;
    for (index, profile) in profiles.iter().enumerate() {
        let placement = placements.as_ref().map(|placements| placements[index]);
        instance.create_compute_instance(profile, placement)?;
    }
    Ok(())
}

/// One size can have several profiles. A compute instance that fills its GPU instance takes the one
/// with the most multiprocessors, and any other takes the one that allows the most siblings.
fn choose_compute_profile(offered: &[ProfileInfo], slices: u32) -> Result<&ProfileInfo> {
    let fills_instance = offered.iter().all(|profile| profile.slices <= slices);
    let same_size = offered.iter().filter(|profile| profile.slices == slices);
    let best = if fills_instance {
        same_size.min_by_key(|profile| Reverse(profile.multiprocessors))
    } else {
        same_size.min_by_key(|profile| Reverse(profile.max))
    };
    best.with_context(|| format!("the driver offers no {slices}c compute instance in it"))
}

/// Finds a placement for each profile, since the driver may put one where it blocks the next.
/// `None` leaves it to the driver, which is safe for one and is all that drivers before 525 allow.
fn place_compute_instances(
    instance: &InstanceHandle,
    profiles: &[&ProfileInfo],
) -> Result<Option<Vec<SliceRange>>> {
    if profiles.len() == 1 {
        return Ok(None);
    }
    let mut items = Vec::new();
    for profile in profiles {
        let possible = supported(instance.compute_placements(profile))?.unwrap_or_default();
        if let Some(first) = possible.first() {
            let starts: Vec<u32> = possible.iter().map(|range| range.start).collect();
            items.push(Item::unscored(first.size, &starts));
        }
    }
    if items.len() < profiles.len() {
        return Ok(None);
    }

    for existing in instance.compute_instances()? {
        items.push(Item::unscored(
            existing.placement.size,
            &[existing.placement.start],
        ));
    }
    let solution =
        solver::place(&items).context("the driver's placements leave no room for them")?;
    let mut placements = Vec::new();
    for (item, start) in items[..profiles.len()].iter().zip(solution.starts) {
        placements.push(SliceRange {
            start,
            size: item.size,
        });
    }
    Ok(Some(placements))
}

//! Carries out one step through NVML.

use super::layout::{self, Share};
use super::nvml::{self, GpuInstance, Kind, supported};
use super::plan::{Action, Spot, Step};
use super::{Gpu, listed, observe};
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use std::cmp::Reverse;

#[derive(Debug, PartialEq)]
pub enum Done {
    Fully,
    /// The mode is stored but not in effect, so this GPU's later steps must wait.
    UntilReset,
}

pub fn execute(nvml: &Nvml, step: &Step) -> Result<Done> {
    // A reset may renumber the GPUs and voids their handles.
    let find = || nvml::find(nvml, &step.uuid);
    let device = find()?;
    match &step.action {
        Action::SetMode { on, .. } => {
            ensure_idle(&device, None, None)?;
            let activation = nvml::set_mode(&device, *on)?;
            return match (
                observe::mode(&find()?)?.context("the GPU has no MIG")?,
                activation,
            ) {
                (mode, _) if mode.on == *on => Ok(Done::Fully),
                (mode, _) if mode.pending == *on => Ok(Done::UntilReset),
                (_, Err(error)) => Err(Error::new(error).context("nvmlDeviceSetMigMode")),
                _ => bail!("the driver accepted the mode and did not take it"),
            };
        }
        Action::AwaitReset { .. } => return Ok(Done::UntilReset),
        Action::PlanAgain | Action::Assign { .. } => {}
        Action::Destroy { spot, .. } => destroy(&device, spot, None)?,
        Action::DestroyPart { spot, id, .. } => destroy(&device, spot, Some(*id))?,
        Action::Create { spot, parts } => {
            create_parts(
                &GpuInstance::create(&device, &kind(&device, spot)?, (spot.start, spot.size))?,
                parts,
            )?;
        }
        Action::CreateParts { spot, parts } => create_parts(&instance(&device, spot)?.0, parts)?,
    }
    Ok(Done::Fully)
}

fn kind(device: &Device, spot: &Spot) -> Result<Kind> {
    let kinds = nvml::kinds(device)?;
    let found = kinds.iter().find(|kind| kind.name == spot.profile).cloned();
    found.with_context(|| {
        format!(
            "the driver has no such profile; it offers {}",
            listed(kinds.iter().map(|it| &it.name))
        )
    })
}

fn instance<'a>(device: &Device<'a>, spot: &Spot) -> Result<(GpuInstance<'a>, u32)> {
    for live in GpuInstance::list(device, &kind(device, spot)?)? {
        let (id, (start, _)) = live.info()?;
        if start == spot.start {
            return Ok((live, id));
        }
    }
    bail!("the instance is gone; is something else managing this GPU?")
}

/// A process may have started since the plan was made.
fn ensure_idle(device: &Device, instance: Option<u32>, part: Option<u32>) -> Result<()> {
    let gpu = Gpu {
        processes: observe::processes(device)?,
        ..Gpu::default()
    };
    let users: Vec<_> = instance.map_or(gpu.processes.iter().collect(), |id| {
        gpu.processes_on(id, part).collect()
    });
    ensure!(users.is_empty(), "it is in use by {}", listed(users));
    Ok(())
}

/// One part, or all of them and then the instance.
fn destroy(device: &Device, spot: &Spot, part: Option<u32>) -> Result<()> {
    let (live, id) = instance(device, spot)?;
    ensure_idle(device, Some(id), part)?;
    let mut parts = live
        .parts()?
        .into_iter()
        .filter(|found| part.is_none_or(|part| part == found.id));
    let mut result = parts.try_for_each(nvml::ComputeInstance::destroy);
    if part.is_none() {
        result = result.and_then(|()| live.destroy());
    }
    result.map_err(|error| match nvml::cause(&error) {
        Some(NvmlError::InUse) => {
            anyhow!("it is in use, by a new process or by a client such as DCGM or nvidia_drm")
        }
        _ => error,
    })
}

fn create_parts(instance: &GpuInstance, parts: &[Share]) -> Result<()> {
    let kinds = instance.part_kinds()?;
    let whole = kinds.iter().map(|kind| kind.slices).max();
    let mut wanted = Vec::new();
    for part in parts {
        // One size can have several profiles. A part that is the whole instance should get all its multiprocessors.
        let alike = kinds.iter().filter(|kind| kind.slices == part.slices);
        let kind = alike.min_by_key(|kind| {
            Reverse(if Some(kind.slices) == whole {
                kind.multiprocessors
            } else {
                kind.max
            })
        });
        wanted.push(kind.with_context(|| {
            format!(
                "the driver offers no {}c compute instance in it",
                part.slices
            )
        })?);
    }
    wanted.sort_by_key(|kind| Reverse(kind.slices));

    // Left to itself the driver may put one where it blocks the next. Drivers before 525 can only be left to it.
    let mut options = Vec::new();
    for kind in wanted.iter().filter(|_| wanted.len() > 1) {
        let runs = supported(instance.part_placements(kind))?.unwrap_or_default();
        options.extend(
            runs.first()
                .map(|(_, size)| (*size, runs.iter().map(|(start, _)| *start).collect())),
        );
    }
    if options.len() < wanted.len() {
        return wanted
            .iter()
            .try_for_each(|kind| instance.create_part(kind, None));
    }
    let taken: Vec<_> = instance.parts()?.iter().map(|part| part.run).collect();
    let starts = layout::place_around(&taken, &options)
        .context("the driver's placements leave no room for them")?;
    let runs = starts
        .into_iter()
        .zip(options.iter().map(|(size, _)| *size));
    wanted
        .iter()
        .zip(runs)
        .try_for_each(|(kind, run)| instance.create_part(kind, Some(run)))
}

//! One reading of the GPUs through NVML.

use super::models::Model;
use super::nvml::{self, GpuInstance, cause, supported};
use super::{Gpu, Instance, Mode, Observed, Part, Process, Profile};
use crate::policy::gpus::{Identity, Request};
use anyhow::{Context, Result, ensure};
use nvml_wrapper::enums::device::{DeviceArchitecture, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use std::os::unix::fs::MetadataExt;

/// One GPU that has fallen off the bus does not hide the others.
pub fn observe(nvml: &Nvml) -> Result<Observed> {
    const HOSTS_NAMESPACE: u64 = 0xefff_fffc;
    let contained =
        std::fs::metadata("/proc/self/ns/pid").is_ok_and(|found| found.ino() != HOSTS_NAMESPACE);
    let mut seen = Observed {
        contained,
        ..Observed::default()
    };
    for index in 0..nvml.device_count().context("count the GPUs")? {
        match nvml
            .device_by_index(index)
            .context("open it")
            .and_then(|device| gpu(&device, index))
        {
            Ok(gpu) => seen.gpus.push(gpu),
            Err(error) => {
                if matches!(cause(&error), Some(NvmlError::NoPermission)) {
                    seen.denied.push(index);
                }
                seen.unreadable.push((index, format!("{error:#}")));
            }
        }
    }
    Ok(seen)
}

pub fn mode(device: &Device) -> Result<Option<Mode>> {
    let mode = supported(device.mig_mode().context("read its MIG mode"))?;
    Ok(mode.map(|mode| Mode {
        on: mode.current != 0,
        pending: mode.pending != 0,
    }))
}

/// `None` where we lack the privilege, which must never pass for "there are none".
fn permitted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(cause(&error), Some(NvmlError::NoPermission)) => Ok(None),
        other => other.map(Some),
    }
}

pub fn gpu(device: &Device, index: u32) -> Result<Gpu> {
    let uuid = device.uuid().context("read its UUID")?;
    let name = device.name().context("read its name")?;
    let pci = device.pci_info().context("read its PCI id")?;
    let id = Identity {
        index,
        uuid,
        name,
        pci_id: pci.pci_device_id,
    };
    let mut gpu = Gpu {
        id,
        pci_address: [pci.domain, pci.bus, pci.device],
        mode: mode(device)?,
        ..Gpu::default()
    };
    if gpu.mode.is_some() {
        gpu.resets = match device.architecture() {
            // Newer than the wrapper.
            Err(NvmlError::UnexpectedVariant(number)) => {
                number <= nvml_wrapper_sys::bindings::NVML_DEVICE_ARCH_ADA
            }
            known => !matches!(
                known,
                Ok(DeviceArchitecture::Hopper | DeviceArchitecture::Blackwell)
            ),
        };
        gpu.hidden = permitted(read_mig(device, &mut gpu))?.is_none() && gpu.mig_on();
        if let Some(model) = Model::with_pci_id(gpu.id.pci_id).filter(|_| gpu.profiles.is_empty()) {
            (gpu.profiles, gpu.from_table) = (model.profiles(), true);
        }
    }
    for mig in if gpu.mig_on() {
        mig_devices(device)?
    } else {
        Vec::new()
    } {
        add_mig_device(&mut gpu, &mig)?;
    }
    gpu.hidden |= !add_processes(&mut gpu, device, None)? && gpu.mode.is_some();
    gpu.instances
        .sort_by_key(|instance| (instance.start, instance.id));
    Ok(gpu)
}

fn read_mig(device: &Device, gpu: &mut Gpu) -> Result<()> {
    let mut profiles = Vec::new();
    let mut instances = Vec::new();
    for kind in nvml::kinds(device)? {
        let runs = supported(nvml::placements(device, &kind))?.unwrap_or_default();
        for live in if gpu.mig_on() {
            GpuInstance::list(device, &kind)?
        } else {
            Vec::new()
        } {
            let (id, (start, size)) = live.info()?;
            let part = |it: nvml::ComputeInstance| Part {
                id: it.id,
                slices: it.slices,
                start: it.run.0,
                ..Part::default()
            };
            let mut parts: Vec<Part> = live.parts()?.into_iter().map(part).collect();
            parts.sort_by_key(|part| part.id);
            instances.push(Instance {
                id,
                profile: kind.name.clone(),
                start,
                size,
                ours: false,
                parts,
            });
        }
        if let Some((_, size)) = runs.first() {
            let starts = runs.iter().map(|(start, _)| *start).collect();
            profiles.push(Profile {
                name: kind.name,
                slices: kind.slices,
                max: kind.max,
                size: *size,
                starts,
            });
        }
    }
    profiles.sort_by_key(|profile| (profile.slices, profile.size));
    ensure!(
        !profiles.is_empty() || !gpu.mig_on(),
        "MIG is on and the driver lists no profile"
    );
    (gpu.profiles, gpu.instances) = (profiles, instances);
    Ok(())
}

/// Anyone may list these. The count is only the most that there could be.
pub fn mig_devices<'a>(device: &Device<'a>) -> Result<Vec<Device<'a>>> {
    let slots = 0..device.mig_device_count().context("count its MIG devices")?;
    let found = slots.map(|slot| device.mig_device_by_index(slot));
    let found =
        found.filter(|found| !matches!(found, Err(NvmlError::NotFound | NvmlError::NoPermission)));
    found
        .collect::<Result<_, _>>()
        .context("list its MIG devices")
}

fn add_mig_device(gpu: &mut Gpu, mig: &Device) -> Result<()> {
    let (instance, part) = nvml::ids(mig)?;
    let uuid = mig.uuid().context("read a MIG device's UUID")?;
    if gpu.hidden {
        // Its name ends in its profile, which is all that we can learn of its instance.
        let name = mig.name().unwrap_or_default();
        let request = Request::parse(name.rsplit(' ').next().unwrap_or_default(), "").ok();
        let (profile, slices) = request.map_or(("unknown".into(), 0), |request| {
            (request.profile, request.slices)
        });
        if gpu.instances.iter().all(|known| known.id != instance) {
            gpu.instances.push(Instance {
                id: instance,
                profile,
                ..Instance::default()
            });
        }
        let parent = gpu.instances.iter_mut().find(|known| known.id == instance);
        parent.into_iter().for_each(|parent| {
            parent.parts.push(Part {
                id: part,
                slices,
                ..Part::default()
            })
        });
    }
    let parts = gpu
        .instances
        .iter_mut()
        .filter(|known| known.id == instance)
        .flat_map(|known| &mut known.parts);
    let known = parts.into_iter().find(|known| known.id == part);
    known
        .context("a MIG device belongs to no instance that the driver lists")?
        .uuid = Some(uuid);
    add_processes(gpu, mig, Some((instance, part))).map(drop)
}

/// Only the processes of a GPU. Not knowing them is an error.
pub fn processes(device: &Device) -> Result<Vec<Process>> {
    let mut gpu = Gpu::default();
    for mig in if mode(device)?.is_some_and(|mode| mode.on) {
        mig_devices(device)?
    } else {
        Vec::new()
    } {
        add_processes(&mut gpu, &mig, Some(nvml::ids(&mig)?))?;
    }
    ensure!(
        add_processes(&mut gpu, device, None)?,
        "the driver will not list its processes"
    );
    Ok(gpu.processes)
}

/// Whether the driver would say. `place` is the MIG device's, if `device` is one.
fn add_processes(gpu: &mut Gpu, device: &Device, place: Option<(u32, u32)>) -> Result<bool> {
    let Some(listed) = permitted(nvml::processes(device))?.flatten() else {
        return Ok(false);
    };
    for nvml::Listed {
        info: found,
        mps_client,
    } in listed
    {
        let (instance, part) = match place {
            Some((instance, part)) => (Some(instance), Some(part)),
            None => (found.gpu_instance_id, found.compute_instance_id),
        };
        let same = |known: &&mut Process| {
            known.pid == found.pid && instance.is_none_or(|_| known.instance == instance)
        };
        if let Some(known) = gpu.processes.iter_mut().find(same) {
            known.mps_client |= mps_client;
        } else {
            let name = std::fs::read_to_string(format!("/proc/{}/comm", found.pid))
                .ok()
                .map(|name| name.trim().into());
            let memory = if let UsedGpuMemory::Used(bytes) = found.used_gpu_memory {
                Some(bytes)
            } else {
                None
            };
            gpu.processes.push(Process {
                pid: found.pid,
                name,
                memory,
                instance,
                part,
                mps_client,
            });
        }
    }
    Ok(true)
}

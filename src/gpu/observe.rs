//! One reading of a GPU through NVML. Nothing is written.
//!
//! Listing instances needs a privilege that listing MIG devices does not. Without it a GPU is
//! marked `hidden`, so that "not allowed to see" never passes for "there are none".

use super::models::Model;
use super::nvml::{self, ListedProcess, cause, supported};
use super::nvml_mig::{self, InstanceHandle, ProfileInfo};
use super::state::{ComputeInstance, Gpu, Instance, Mode, Process, Profile};
use crate::policy::gpus::{Identity, Request};
use anyhow::{Context, Result, ensure};
use nvml_wrapper::enums::device::{DeviceArchitecture, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::NVML_DEVICE_ARCH_ADA;
use std::os::unix::fs::MetadataExt;

/// The kernel gives its initial PID namespace this inode number.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

pub fn is_in_pid_namespace() -> bool {
    let namespace = std::fs::metadata("/proc/self/ns/pid");
    namespace.is_ok_and(|namespace| namespace.ino() != HOST_PID_NAMESPACE)
}

/// Gives `None` on a GPU that has no MIG.
pub fn mode(device: &Device) -> Result<Option<Mode>> {
    let mode = supported(device.mig_mode().context("read its MIG mode"))?;
    Ok(mode.map(|mode| Mode {
        on: mode.current != 0,
        pending: mode.pending != 0,
    }))
}

pub fn is_denied(error: &anyhow::Error) -> bool {
    matches!(cause(error), Some(NvmlError::NoPermission))
}

/// Gives `None` where we lack the privilege.
fn permitted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_denied(&error) => Ok(None),
        other => other.map(Some),
    }
}

pub fn read_gpu(nvml: &Nvml, index: u32) -> Result<Gpu> {
    let device = nvml.device_by_index(index).context("open it")?;
    let uuid = device.uuid().context("read its UUID")?;
    let name = device.name().context("read its name")?;
    let pci = device.pci_info().context("read its PCI id")?;
    let mut gpu = Gpu {
        id: Identity {
            index,
            uuid,
            name,
            pci_id: pci.pci_device_id,
        },
        pci_address: [pci.domain, pci.bus, pci.device],
        mode: mode(&device)?,
        ..Gpu::default()
    };
    let has_mig = gpu.mode.is_some();
    if has_mig {
        gpu.resets = mode_change_resets(&device);
        let denied = permitted(read_mig(&device, &mut gpu))?.is_none();
        gpu.hidden = denied && gpu.mig_on();
        if gpu.profiles.is_empty()
            && let Some(model) = Model::with_pci_id(gpu.id.pci_id)
        {
            gpu.profiles = model.profiles();
            gpu.from_table = true;
        }
    }
    if gpu.mig_on() {
        for mig in mig_devices(&device)? {
            add_mig_device(&mut gpu, &mig)?;
        }
    }
    let listing = add_processes(&mut gpu.processes, &device, None)?;
    if has_mig && listing == Listing::Refused {
        gpu.hidden = true;
    }
    gpu.instances
        .sort_by_key(|instance| (instance.start, instance.id));
    Ok(gpu)
}

/// From Hopper on, the MIG mode changes without a reset. A GPU that will not say may reset.
fn mode_change_resets(device: &Device) -> bool {
    match device.architecture() {
        Ok(DeviceArchitecture::Hopper | DeviceArchitecture::Blackwell) => false,
        // The wrapper has no name for this architecture.
        Err(NvmlError::UnexpectedVariant(number)) => number <= NVML_DEVICE_ARCH_ADA,
        _ => true,
    }
}

/// Fills in the profiles and the instances, or on failure neither.
fn read_mig(device: &Device, gpu: &mut Gpu) -> Result<()> {
    let mut profiles = Vec::new();
    let mut instances = Vec::new();
    for info in nvml_mig::profiles(device)? {
        let placements = supported(nvml_mig::placements(device, &info))?.unwrap_or_default();
        if gpu.mig_on() {
            for handle in InstanceHandle::list(device, &info)? {
                instances.push(read_instance(&handle, &info)?);
            }
        }
        if let Some(first) = placements.first() {
            profiles.push(Profile {
                name: info.name,
                slices: info.slices,
                max: info.max,
                size: first.size,
                starts: placements.iter().map(|range| range.start).collect(),
            });
        }
    }
    profiles.sort_by_key(|profile| (profile.slices, profile.size));
    ensure!(
        !profiles.is_empty() || !gpu.mig_on(),
        "MIG is on and the driver lists no profile"
    );
    gpu.profiles = profiles;
    gpu.instances = instances;
    Ok(())
}

fn read_instance(handle: &InstanceHandle, profile: &ProfileInfo) -> Result<Instance> {
    let (id, memory) = handle.info()?;
    let mut instance = Instance {
        id,
        profile: profile.name.clone(),
        start: memory.start,
        size: memory.size,
        ..Instance::default()
    };
    for compute in handle.compute_instances()? {
        instance.parts.push(ComputeInstance {
            id: compute.id,
            slices: compute.slices,
            start: compute.placement.start,
            ..ComputeInstance::default()
        });
    }
    instance.parts.sort_by_key(|compute| compute.id);
    Ok(instance)
}

/// Lists the MIG devices that this process may use. That needs no privilege.
pub fn mig_devices<'a>(device: &Device<'a>) -> Result<Vec<Device<'a>>> {
    let mut found = Vec::new();
    // The count is only the most that there could be.
    for slot in 0..device.mig_device_count().context("count its MIG devices")? {
        match device.mig_device_by_index(slot) {
            Err(NvmlError::NotFound | NvmlError::NoPermission) => {}
            mig => found.push(mig.context("list its MIG devices")?),
        }
    }
    Ok(found)
}

/// Gives a MIG device's UUID to its compute instance, and adds its processes.
fn add_mig_device(gpu: &mut Gpu, mig: &Device) -> Result<()> {
    let (instance_id, compute_id) = nvml_mig::ids(mig)?;
    let uuid = mig.uuid().context("read a MIG device's UUID")?;
    if gpu.hidden {
        infer_from_name(
            gpu,
            &mig.name().unwrap_or_default(),
            instance_id,
            compute_id,
        );
    }
    let compute = gpu
        .instances
        .iter_mut()
        .filter(|instance| instance.id == instance_id)
        .flat_map(|instance| &mut instance.parts)
        .find(|compute| compute.id == compute_id)
        .context("a MIG device belongs to no instance that the driver lists")?;
    compute.uuid = Some(uuid);
    add_processes(&mut gpu.processes, mig, Some((instance_id, compute_id)))?;
    Ok(())
}

/// A MIG device's name ends in its profile, which is all that we can learn of a hidden instance.
fn infer_from_name(gpu: &mut Gpu, name: &str, instance_id: u32, compute_id: u32) {
    let last_word = name.rsplit(' ').next().unwrap_or_default();
    let (profile, slices) = match Request::parse(last_word, "") {
        Ok(request) => (request.profile, request.slices),
        Err(_) => ("unknown".into(), 0),
    };
    let compute = ComputeInstance {
        id: compute_id,
        slices,
        ..ComputeInstance::default()
    };
    match gpu
        .instances
        .iter_mut()
        .find(|instance| instance.id == instance_id)
    {
        Some(instance) => instance.parts.push(compute),
        None => gpu.instances.push(Instance {
            id: instance_id,
            profile,
            parts: vec![compute],
            ..Instance::default()
        }),
    }
}

/// The memory of a GPU, or of its MIG device with that UUID.
pub fn memory_bytes(gpu: Device, mig_uuid: Option<&str>) -> Result<u64> {
    let device = match mig_uuid {
        None => gpu,
        Some(wanted) => mig_devices(&gpu)?
            .into_iter()
            .find(|mig| mig.uuid().is_ok_and(|uuid| uuid == wanted))
            .context("the MIG device is gone")?,
    };
    Ok(device.memory_info()?.total)
}

/// Reads only the processes of a GPU. Not knowing them is an error.
pub fn processes(device: &Device) -> Result<Vec<Process>> {
    let mut processes = Vec::new();
    if mode(device)?.is_some_and(|mode| mode.on) {
        for mig in mig_devices(device)? {
            add_processes(&mut processes, &mig, Some(nvml_mig::ids(&mig)?))?;
        }
    }
    let listing = add_processes(&mut processes, device, None)?;
    ensure!(
        listing == Listing::Complete,
        "the driver will not list its processes"
    );
    Ok(processes)
}

/// Whether the driver would list a device's processes.
#[derive(PartialEq)]
enum Listing {
    Complete,
    Refused,
}

/// Adds the processes that are not yet known. If `device` is a MIG device, `mig_ids` has the ids of
/// its instance and compute instance.
fn add_processes(
    processes: &mut Vec<Process>,
    device: &Device,
    mig_ids: Option<(u32, u32)>,
) -> Result<Listing> {
    let Some(listed) = permitted(nvml::processes(device))?.flatten() else {
        return Ok(Listing::Refused);
    };
    for entry in listed {
        let ListedProcess {
            info,
            mps_client,
            graphics,
        } = entry;
        let (instance, compute_instance) = match mig_ids {
            Some((instance, compute)) => (Some(instance), Some(compute)),
            None => (info.gpu_instance_id, info.compute_instance_id),
        };
        let known = processes.iter_mut().find(|known| {
            known.pid == info.pid && (instance.is_none() || known.instance == instance)
        });
        if let Some(known) = known {
            known.mps_client |= mps_client;
            known.graphics_only &= graphics;
            continue;
        }
        let memory = match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        };
        processes.push(Process {
            pid: info.pid,
            name: process_name(info.pid),
            memory,
            instance,
            compute_instance,
            mps_client,
            graphics_only: graphics,
        });
    }
    Ok(Listing::Complete)
}

fn process_name(pid: u32) -> Option<String> {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Some(name.trim().into())
}

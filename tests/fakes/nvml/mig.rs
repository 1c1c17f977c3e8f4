//! The calls for MIG's mode, GPU instances and compute instances. The rules are in `state`.

use crate::abi::{padded, put, put_all, put_all_or_count, require_version_2};
use crate::handle::{Handle, Kind};
use crate::session::{nvml, require_root};
use crate::state::*;

/// How many numbers NVML has for GPU instance profiles.
const INSTANCE_PROFILES: u32 = 0x12;

#[repr(C)]
pub struct Placement {
    start: u32,
    size: u32,
}

#[repr(C)]
pub struct ProfileInfo {
    version: u32,
    id: u32,
    peer_to_peer: u32,
    slices: u32,
    max: u32,
    multiprocessors: u32,
    engines: [u32; 5],
    mebibytes: u64,
    name: [u8; 96],
}

#[repr(C)]
pub struct ComputeProfileInfo {
    version: u32,
    id: u32,
    slices: u32,
    max: u32,
    multiprocessors: u32,
    engines: [u32; 5],
    name: [u8; 96],
}

#[repr(C)]
pub struct InstanceInfo {
    device: Handle,
    id: u32,
    profile: u32,
    placement: Placement,
}

#[repr(C)]
pub struct ComputeInstanceInfo {
    device: Handle,
    instance: Handle,
    id: u32,
    profile: u32,
    placement: Placement,
}

/// Logs a write before judging it, so that a refused one shows too.
fn begin_write<'a>(
    state: &'a mut State,
    handle: Handle,
    kind: Kind,
    what: &str,
) -> Result<&'a mut Gpu, Code> {
    state
        .log
        .push(format!("GPU {}: {what}", handle.gpu_index()));
    require_root()?;
    handle.gpu(state, &[kind])
}

fn gpu_instance(state: &mut State, handle: Handle) -> Result<&mut Instance, Code> {
    require_root()?;
    let gpu = handle.gpu(state, &[Kind::GpuInstance])?;
    gpu.instance(handle.gpu_instance_id())
}

unsafe fn create_compute_instance(
    state: &mut State,
    handle: Handle,
    profile: u32,
    placement: Option<&Placement>,
    to: *mut Handle,
) -> Result<(), Code> {
    state.made += 1;
    let serial = state.made;
    let gpu = begin_write(state, handle, Kind::GpuInstance, "create part")?;
    let instance = gpu.instance(handle.gpu_instance_id())?;
    let slices = instance.part_slices(profile)?;
    let mut start = None;
    if let Some(placement) = placement {
        require(placement.size == slices, INVALID_ARGUMENT)?;
        start = Some(placement.start);
    }
    let id = instance.create_part(profile, start, serial)?;
    put(to, handle.related(Kind::ComputeInstance, instance.id, id))
}

fn placements(starts: &[u32], size: u32) -> Vec<Placement> {
    starts
        .iter()
        .map(|&start| Placement { start, size })
        .collect()
}

nvml! {
    fn nvmlDeviceGetMigMode(state, device: Handle, current: *mut u32, pending: *mut u32) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        require(!gpu.profiles.is_empty(), NOT_SUPPORTED)?;
        put(current, gpu.mode.into())?;
        put(pending, gpu.pending.into())
    }

    fn nvmlDeviceSetMigMode(state, device: Handle, mode: u32, activation: *mut Code) {
        require(mode <= 1, INVALID_ARGUMENT)?;
        let gpu = begin_write(state, device, Kind::Gpu, &format!("mode {mode}"))?;
        put(activation, gpu.set_mode(mode == 1)?)
    }

    fn nvmlDeviceGetGpuInstanceProfileInfoV(
        state,
        device: Handle,
        number: u32,
        to: *mut ProfileInfo,
    ) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        let version = require_version_2(to, INVALID_ARGUMENT)?;
        require(number < INSTANCE_PROFILES, INVALID_ARGUMENT)?;
        require(gpu.mode, NOT_SUPPORTED)?;
        let profile = gpu.profiles.iter().find(|profile| profile.number == number);
        let profile = profile.ok_or(NOT_SUPPORTED)?;
        let info = ProfileInfo {
            version,
            id: profile.id,
            peer_to_peer: 0,
            slices: profile.slices,
            max: profile.max,
            multiprocessors: profile.multiprocessors,
            engines: [0; 5],
            mebibytes: profile.mebibytes,
            name: padded(&format!("MIG {}", profile.name)),
        };
        put(to, info)
    }

    fn nvmlDeviceGetGpuInstancePossiblePlacements_v2(
        state,
        device: Handle,
        profile: u32,
        to: *mut Placement,
        count: *mut u32,
    ) {
        require_root()?;
        let profile = device.gpu(state, &[Kind::Gpu])?.profile(profile)?;
        put_all_or_count(to, count, placements(&profile.starts, profile.size))
    }

    fn nvmlDeviceGetGpuInstances(
        state,
        device: Handle,
        profile: u32,
        to: *mut Handle,
        count: *mut u32,
    ) {
        require_root()?;
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        require(gpu.mode, NOT_SUPPORTED)?;
        gpu.profile(profile)?;
        let alike = gpu.instances.iter().filter(|instance| instance.profile.id == profile);
        let handles = alike.map(|instance| device.related(Kind::GpuInstance, instance.id, 0));
        put_all(to, count, handles.collect())
    }

    fn nvmlDeviceCreateGpuInstanceWithPlacement(
        state,
        device: Handle,
        profile: u32,
        placement: *const Placement,
        to: *mut Handle,
    ) {
        let &Placement { start, size } = placement.as_ref().ok_or(INVALID_ARGUMENT)?;
        let gpu = begin_write(state, device, Kind::Gpu, &format!("create at {start}"))?;
        let id = gpu.create(profile, (start, size))?;
        put(to, device.related(Kind::GpuInstance, id, 0))
    }

    fn nvmlGpuInstanceDestroy(state, handle: Handle) {
        let gpu = begin_write(state, handle, Kind::GpuInstance, "destroy")?;
        gpu.destroy(handle.gpu_instance_id())
    }

    fn nvmlGpuInstanceGetInfo(state, handle: Handle, to: *mut InstanceInfo) {
        let instance = gpu_instance(state, handle)?;
        let info = InstanceInfo {
            device: handle.related(Kind::Gpu, 0, 0),
            id: instance.id,
            profile: instance.profile.id,
            placement: Placement { start: instance.start, size: instance.profile.size },
        };
        put(to, info)
    }

    fn nvmlGpuInstanceGetComputeInstanceProfileInfoV(
        state,
        handle: Handle,
        profile: u32,
        engines: u32,
        to: *mut ComputeProfileInfo,
    ) {
        let instance = gpu_instance(state, handle)?;
        let version = require_version_2(to, INVALID_ARGUMENT)?;
        require(engines == 0, INVALID_ARGUMENT)?;
        let slices = instance.part_slices(profile)?;
        // Where the wider one-slice profile is offered, the plain one leaves multiprocessors out.
        let multiprocessors = if profile == 0 && instance.part_slices(WIDE_ONE_SLICE).is_ok() {
            16
        } else {
            instance.profile.multiprocessors * slices / instance.profile.slices
        };
        let info = ComputeProfileInfo {
            version,
            id: profile,
            slices,
            max: instance.part_starts(slices).len() as u32,
            multiprocessors,
            engines: [0; 5],
            name: padded(&format!("MIG {}", instance.part_name(slices))),
        };
        put(to, info)
    }

    fn nvmlGpuInstanceGetComputeInstancePossiblePlacements(
        state,
        handle: Handle,
        profile: u32,
        to: *mut Placement,
        count: *mut u32,
    ) {
        let instance = gpu_instance(state, handle)?;
        let slices = instance.part_slices(profile)?;
        put_all_or_count(to, count, placements(&instance.part_starts(slices), slices))
    }

    fn nvmlGpuInstanceGetComputeInstances(
        state,
        handle: Handle,
        profile: u32,
        to: *mut Handle,
        count: *mut u32,
    ) {
        let instance = gpu_instance(state, handle)?;
        instance.part_slices(profile)?;
        let mut handles = Vec::new();
        for compute in &instance.parts {
            if compute.profile == profile {
                handles.push(handle.related(Kind::ComputeInstance, instance.id, compute.id));
            }
        }
        put_all(to, count, handles)
    }

    fn nvmlGpuInstanceCreateComputeInstance(state, handle: Handle, profile: u32, to: *mut Handle) {
        create_compute_instance(state, handle, profile, None, to)
    }

    fn nvmlGpuInstanceCreateComputeInstanceWithPlacement(
        state,
        handle: Handle,
        profile: u32,
        placement: *const Placement,
        to: *mut Handle,
    ) {
        let placement = placement.as_ref().ok_or(INVALID_ARGUMENT)?;
        create_compute_instance(state, handle, profile, Some(placement), to)
    }

    fn nvmlComputeInstanceGetInfo_v2(state, handle: Handle, to: *mut ComputeInstanceInfo) {
        let gpu = handle.gpu(state, &[Kind::ComputeInstance])?;
        let (instance, compute) = handle.instances(gpu).ok_or(INVALID_ARGUMENT)?;
        let info = ComputeInstanceInfo {
            device: handle.related(Kind::Gpu, 0, 0),
            instance: handle.related(Kind::GpuInstance, instance.id, 0),
            id: compute.id,
            profile: compute.profile,
            placement: Placement { start: compute.start, size: compute.slices },
        };
        put(to, info)
    }

    fn nvmlComputeInstanceDestroy(state, handle: Handle) {
        let gpu = begin_write(state, handle, Kind::ComputeInstance, "destroy part")?;
        gpu.destroy_part(handle.gpu_instance_id(), handle.compute_instance_id())
    }
}

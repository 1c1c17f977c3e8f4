//! MIG's mode, GPU instances and compute instances.

use crate::*;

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
pub struct PartProfileInfo {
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
pub struct PartInfo {
    device: Handle,
    instance: Handle,
    id: u32,
    profile: u32,
    placement: Placement,
}

/// Logs the request before judging it, so that a refused write shows too.
fn write<'a>(
    state: &'a mut State,
    handle: Handle,
    kind: Kind,
    what: &str,
) -> Result<&'a mut Gpu, Code> {
    state.log.push(format!("GPU {}: {what}", handle.index()));
    privileged().and_then(|()| handle.gpu(state, &[kind]))
}

fn instance(state: &mut State, handle: Handle) -> Result<&mut Instance, Code> {
    privileged().and_then(|()| {
        handle
            .gpu(state, &[Kind::Instance])?
            .instance(handle.ids().0)
    })
}

unsafe fn create_part(
    state: &mut State,
    handle: Handle,
    profile: u32,
    at: Option<&Placement>,
    to: *mut Handle,
) -> Result<(), Code> {
    state.made += 1;
    let serial = state.made;
    let instance = write(state, handle, Kind::Instance, "create part")?.instance(handle.ids().0)?;
    let slices = instance.part_slices(profile)?;
    require(at.is_none_or(|at| at.size == slices), INVALID_ARGUMENT)?;
    put(
        to,
        handle.to(
            Kind::Part,
            instance.id,
            instance.create_part(profile, at.map(|at| at.start), serial)?,
        ),
    )
}

nvml! {
    fn nvmlDeviceGetMigMode(state, device: Handle, current: *mut u32, pending: *mut u32) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        require(!gpu.profiles.is_empty(), NOT_SUPPORTED)?;
        put(current, gpu.mode.into()).and(put(pending, gpu.pending.into()))
    }

    fn nvmlDeviceSetMigMode(state, device: Handle, mode: u32, activation: *mut Code) {
        require(mode <= 1, INVALID_ARGUMENT)?;
        put(activation, write(state, device, Kind::Gpu, &format!("mode {mode}"))?.set_mode(mode == 1)?)
    }

    fn nvmlDeviceGetGpuInstanceProfileInfoV(state, device: Handle, number: u32, to: *mut ProfileInfo) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        let version = version_2(to, INVALID_ARGUMENT)?;
        require(number < INSTANCE_PROFILES, INVALID_ARGUMENT)?;
        let profile = gpu.profiles.iter().find(|profile| gpu.mode && profile.number == number).ok_or(NOT_SUPPORTED)?;
        let Profile { id, slices, max, multiprocessors, mebibytes, .. } = *profile;
        let name = text(&format!("MIG {}", profile.name));
        put(to, ProfileInfo { version, id, peer_to_peer: 0, slices, max, multiprocessors, engines: [0; 5], mebibytes, name })
    }

    fn nvmlDeviceGetGpuInstancePossiblePlacements_v2(state, device: Handle, id: u32, to: *mut Placement, count: *mut u32) {
        privileged()?;
        let profile = device.gpu(state, &[Kind::Gpu])?.profile(id)?;
        let all: Vec<_> = profile.starts.iter().map(|start| Placement { start: *start, size: profile.size }).collect();
        if to.is_null() { put(count, all.len() as u32) } else { put_all(to, count, all) }
    }

    fn nvmlDeviceGetGpuInstances(state, device: Handle, id: u32, to: *mut Handle, count: *mut u32) {
        privileged()?;
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        require(gpu.mode, NOT_SUPPORTED).and(gpu.profile(id))?;
        let alike = gpu.instances.iter().filter(|instance| instance.profile.id == id);
        put_all(to, count, alike.map(|instance| device.to(Kind::Instance, instance.id, 0)).collect())
    }

    fn nvmlDeviceCreateGpuInstanceWithPlacement(state, device: Handle, id: u32, at: *const Placement, to: *mut Handle) {
        let at = at.as_ref().ok_or(INVALID_ARGUMENT)?;
        let gpu = write(state, device, Kind::Gpu, &format!("create at {}", at.start))?;
        put(to, device.to(Kind::Instance, gpu.create(id, (at.start, at.size))?, 0))
    }

    fn nvmlGpuInstanceDestroy(state, handle: Handle) {
        write(state, handle, Kind::Instance, "destroy")?.destroy(handle.ids().0)
    }

    fn nvmlGpuInstanceGetInfo(state, handle: Handle, to: *mut InstanceInfo) {
        let Instance { id, profile, start, .. } = instance(state, handle)?;
        let placement = Placement { start: *start, size: profile.size };
        put(to, InstanceInfo { device: handle.to(Kind::Gpu, 0, 0), id: *id, profile: profile.id, placement })
    }

    fn nvmlGpuInstanceGetComputeInstanceProfileInfoV(state, handle: Handle, id: u32, engines: u32, to: *mut PartProfileInfo) {
        let instance = instance(state, handle)?;
        let version = version_2(to, INVALID_ARGUMENT)?;
        let slices = require(engines == 0, INVALID_ARGUMENT).and(instance.part_slices(id))?;
        let max = instance.part_starts(slices).len() as u32;
        let name = text(&format!("MIG {}", instance.part_name(slices)));
        let all = instance.profile.multiprocessors * slices / instance.profile.slices;
        let multiprocessors = if id == 0 && instance.part_slices(7).is_ok() { 16 } else { all };
        put(to, PartProfileInfo { version, id, slices, max, multiprocessors, engines: [0; 5], name })
    }

    fn nvmlGpuInstanceGetComputeInstancePossiblePlacements(state, handle: Handle, id: u32, to: *mut Placement, count: *mut u32) {
        let instance = instance(state, handle)?;
        let size = instance.part_slices(id)?;
        let all: Vec<_> = instance.part_starts(size).into_iter().map(|start| Placement { start, size }).collect();
        if to.is_null() { put(count, all.len() as u32) } else { put_all(to, count, all) }
    }

    fn nvmlGpuInstanceGetComputeInstances(state, handle: Handle, id: u32, to: *mut Handle, count: *mut u32) {
        let instance = instance(state, handle)?;
        instance.part_slices(id)?;
        let alike = instance.parts.iter().filter(|part| part.profile == id);
        put_all(to, count, alike.map(|part| handle.to(Kind::Part, instance.id, part.id)).collect())
    }

    fn nvmlGpuInstanceCreateComputeInstance(state, handle: Handle, id: u32, to: *mut Handle) {
        create_part(state, handle, id, None, to)
    }

    fn nvmlGpuInstanceCreateComputeInstanceWithPlacement(state, handle: Handle, id: u32, at: *const Placement, to: *mut Handle) {
        create_part(state, handle, id, Some(at.as_ref().ok_or(INVALID_ARGUMENT)?), to)
    }

    fn nvmlComputeInstanceGetInfo_v2(state, handle: Handle, to: *mut PartInfo) {
        let (instance, part) = handle.part(handle.gpu(state, &[Kind::Part])?).ok_or(INVALID_ARGUMENT)?;
        let profile = part.profile;
        let device = handle.to(Kind::Gpu, 0, 0);
        let instance = handle.to(Kind::Instance, instance.id, 0);
        put(to, PartInfo { device, instance, id: part.id, profile, placement: Placement { start: part.start, size: part.slices } })
    }

    fn nvmlComputeInstanceDestroy(state, handle: Handle) {
        write(state, handle, Kind::Part, "destroy part")?.destroy_part(handle.ids().0, handle.ids().1)
    }
}

//! Finding GPUs and MIG devices, and what runs on them.

use crate::*;

pub const EITHER: &[Kind] = &[Kind::Gpu, Kind::MigDevice];

#[repr(C)]
pub struct PciInfo {
    legacy_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_id: u32,
    subsystem_id: u32,
    bus_id: [u8; 32],
}

#[repr(C)]
pub struct ProcessInfo {
    pid: u32,
    memory: u64,
    instance: u32,
    part: u32,
}

pub fn processes_on(device: Handle, gpu: &Gpu) -> impl Iterator<Item = &Process> {
    gpu.processes
        .iter()
        .filter(move |process| device.is(Kind::Gpu) || process.place == Some(device.ids()))
}

unsafe fn list(
    state: &mut State,
    device: Handle,
    count: *mut u32,
    to: *mut ProcessInfo,
    kind: u32,
) -> Result<(), Code> {
    let gpu = device.gpu(state, EITHER)?;
    require(!count.is_null(), INVALID_ARGUMENT)?;
    if gpu.mode && device.is(Kind::Gpu) {
        privileged()?;
    }
    let info = |process: &Process| {
        let (instance, part) = process.place.unwrap_or((u32::MAX, u32::MAX));
        ProcessInfo {
            pid: process.pid,
            memory: process.memory,
            instance,
            part,
        }
    };
    let found: Vec<_> = processes_on(device, gpu)
        .filter(|process| process.kind == kind)
        .map(info)
        .collect();
    if found.len() > *count as usize {
        *count = found.len() as u32;
        return Err(INSUFFICIENT_SIZE);
    }
    put_all(to, count, found)
}

nvml! {
    fn nvmlSystemGetDriverVersion(_state, to: *mut c_char, room: u32) {
        put_text(to, room, "570.00.fake")
    }

    fn nvmlDeviceGetCount_v2(state, count: *mut u32) {
        put(count, state.gpus.len() as u32)
    }

    fn nvmlDeviceGetHandleByIndex_v2(state, index: u32, to: *mut Handle) {
        let gpu = state.gpus.get(index as usize).ok_or(INVALID_ARGUMENT)?;
        require(!gpu.lost, GPU_IS_LOST)?;
        require(!gpu.denied, NO_PERMISSION)?;
        put(to, Handle::new(Kind::Gpu, state, index as usize))
    }

    fn nvmlDeviceGetHandleByUUID(state, uuid: *const c_char, to: *mut Handle) {
        let uuid = require(state.gpus.iter().all(|gpu| !gpu.lost), GPU_IS_LOST).and(read_text(uuid))?;
        put(to, Handle::new(Kind::Gpu, state, state.gpus.iter().position(|gpu| gpu.uuid == uuid).ok_or(NOT_FOUND)?))
    }

    fn nvmlDeviceGetUUID(state, device: Handle, to: *mut c_char, room: u32) {
        let gpu = &*device.gpu(state, EITHER)?;
        put_text(to, room, device.part(gpu).map_or(&gpu.uuid, |(_, part)| &part.uuid))
    }

    fn nvmlDeviceGetName(state, device: Handle, to: *mut c_char, room: u32) {
        let gpu = device.gpu(state, EITHER)?;
        let suffix = device.part(gpu).map(|(instance, part)| format!(" MIG {}", instance.part_name(part.slices)));
        put_text(to, room, &(gpu.name.clone() + &suffix.unwrap_or_default()))
    }

    fn nvmlDeviceGetPciInfo_v3(state, device: Handle, to: *mut PciInfo) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        let device_id = gpu.pci_id;
        let bus = gpu.bus.unwrap_or(FIRST_BUS + device.index() as u32);
        let legacy_bus_id = text(&format!("0000:{bus:02X}:00.0"));
        let bus_id = text(&format!("00000000:{bus:02X}:00.0"));
        put(to, PciInfo { legacy_bus_id, domain: 0, bus, device: 0, device_id, subsystem_id: 0, bus_id })
    }

    fn nvmlDeviceGetArchitecture(state, device: Handle, to: *mut u32) {
        put(to, device.gpu(state, &[Kind::Gpu])?.architecture)
    }

    fn nvmlDeviceGetVirtualizationMode(state, device: Handle, to: *mut u32) {
        put(to, device.gpu(state, &[Kind::Gpu])?.virtualization)
    }

    fn nvmlDeviceGetComputeMode(state, device: Handle, to: *mut u32) {
        put(to, device.gpu(state, &[Kind::Gpu])?.compute_mode)
    }

    fn nvmlDeviceGetMaxMigDeviceCount(state, device: Handle, to: *mut u32) {
        put(to, device.gpu(state, &[Kind::Gpu])?.profiles.iter().map(|profile| profile.max).max().unwrap_or(0))
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(state, device: Handle, index: u32, to: *mut Handle) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        require(gpu.mode, NOT_SUPPORTED)?;
        let mut all = gpu.instances.iter().flat_map(|it| it.parts.iter().map(|part| device.to(Kind::MigDevice, it.id, part.id)));
        put(to, all.nth(index as usize).ok_or(NOT_FOUND)?)
    }

    fn nvmlDeviceGetGpuInstanceId(state, device: Handle, to: *mut u32) {
        device.gpu(state, &[Kind::MigDevice]).and_then(|_| put(to, device.ids().0))
    }

    fn nvmlDeviceGetComputeInstanceId(state, device: Handle, to: *mut u32) {
        device.gpu(state, &[Kind::MigDevice]).and_then(|_| put(to, device.ids().1))
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(state, device: Handle, count: *mut u32, to: *mut ProcessInfo) {
        list(state, device, count, to, 0)
    }

    fn nvmlDeviceGetGraphicsRunningProcesses_v3(state, device: Handle, count: *mut u32, to: *mut ProcessInfo) {
        list(state, device, count, to, 1)
    }

    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(state, device: Handle, count: *mut u32, to: *mut ProcessInfo) {
        list(state, device, count, to, 2)
    }
}

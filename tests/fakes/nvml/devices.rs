//! Finding GPUs and MIG devices, and what runs on them.

use crate::abi::{padded, put, put_all, put_text, read_text};
use crate::handle::{Handle, Kind};
use crate::session::{nvml, require_root};
use crate::state::*;
use std::ffi::c_char;

pub const ANY_DEVICE: &[Kind] = &[Kind::Gpu, Kind::MigDevice];
/// The values of `Process::kind`.
const COMPUTE: u32 = 0;
const GRAPHICS: u32 = 1;
const MPS: u32 = 2;
/// The id that NVML gives a process outside any MIG instance.
const NO_INSTANCE: u32 = u32::MAX;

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
    gpu_instance: u32,
    compute_instance: u32,
}

pub fn processes_on(device: Handle, gpu: &Gpu) -> impl Iterator<Item = &Process> {
    let ids = (device.gpu_instance_id(), device.compute_instance_id());
    let is_there = move |process: &&Process| device.is(Kind::Gpu) || process.place == Some(ids);
    gpu.processes.iter().filter(is_there)
}

unsafe fn list_processes(
    state: &mut State,
    device: Handle,
    count: *mut u32,
    to: *mut ProcessInfo,
    kind: u32,
) -> Result<(), Code> {
    let gpu = device.gpu(state, ANY_DEVICE)?;
    require(!count.is_null(), INVALID_ARGUMENT)?;
    if gpu.mode && device.is(Kind::Gpu) {
        require_root()?;
    }
    let mut found = Vec::new();
    for process in processes_on(device, gpu).filter(|process| process.kind == kind) {
        let (gpu_instance, compute_instance) = process.place.unwrap_or((NO_INSTANCE, NO_INSTANCE));
        found.push(ProcessInfo {
            pid: process.pid,
            memory: process.memory,
            gpu_instance,
            compute_instance,
        });
    }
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
        put(to, Handle::of_gpu(state, index as usize))
    }

    fn nvmlDeviceGetHandleByUUID(state, uuid: *const c_char, to: *mut Handle) {
        require(state.gpus.iter().all(|gpu| !gpu.lost), GPU_IS_LOST)?;
        let uuid = read_text(uuid)?;
        let index = state.gpus.iter().position(|gpu| gpu.uuid == uuid);
        put(to, Handle::of_gpu(state, index.ok_or(NOT_FOUND)?))
    }

    fn nvmlDeviceGetUUID(state, device: Handle, to: *mut c_char, room: u32) {
        let gpu = device.gpu(state, ANY_DEVICE)?;
        match device.instances(gpu) {
            Some((_, compute)) => put_text(to, room, &compute.uuid),
            None => put_text(to, room, &gpu.uuid),
        }
    }

    fn nvmlDeviceGetName(state, device: Handle, to: *mut c_char, room: u32) {
        let gpu = device.gpu(state, ANY_DEVICE)?;
        let mut name = gpu.name.clone();
        if let Some((instance, compute)) = device.instances(gpu) {
            name += &format!(" MIG {}", instance.part_name(compute.slices));
        }
        put_text(to, room, &name)
    }

    fn nvmlDeviceGetPciInfo_v3(state, device: Handle, to: *mut PciInfo) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        let bus = gpu.bus.unwrap_or(FIRST_BUS + device.gpu_index() as u32);
        let info = PciInfo {
            legacy_bus_id: padded(&format!("0000:{bus:02X}:00.0")),
            domain: 0,
            bus,
            device: 0,
            device_id: gpu.pci_id,
            subsystem_id: 0,
            bus_id: padded(&format!("00000000:{bus:02X}:00.0")),
        };
        put(to, info)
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
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        let most = gpu.profiles.iter().map(|profile| profile.max).max();
        put(to, most.unwrap_or(0))
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(state, device: Handle, index: u32, to: *mut Handle) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        require(gpu.mode, NOT_SUPPORTED)?;
        let mut handles = Vec::new();
        for instance in &gpu.instances {
            for compute in &instance.parts {
                handles.push(device.related(Kind::MigDevice, instance.id, compute.id));
            }
        }
        put(to, *handles.get(index as usize).ok_or(NOT_FOUND)?)
    }

    fn nvmlDeviceGetGpuInstanceId(state, device: Handle, to: *mut u32) {
        device.gpu(state, &[Kind::MigDevice])?;
        put(to, device.gpu_instance_id())
    }

    fn nvmlDeviceGetComputeInstanceId(state, device: Handle, to: *mut u32) {
        device.gpu(state, &[Kind::MigDevice])?;
        put(to, device.compute_instance_id())
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(
        state,
        device: Handle,
        count: *mut u32,
        to: *mut ProcessInfo,
    ) {
        list_processes(state, device, count, to, COMPUTE)
    }

    fn nvmlDeviceGetGraphicsRunningProcesses_v3(
        state,
        device: Handle,
        count: *mut u32,
        to: *mut ProcessInfo,
    ) {
        list_processes(state, device, count, to, GRAPHICS)
    }

    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(
        state,
        device: Handle,
        count: *mut u32,
        to: *mut ProcessInfo,
    ) {
        list_processes(state, device, count, to, MPS)
    }
}

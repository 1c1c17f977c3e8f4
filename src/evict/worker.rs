//! The process that calls the driver. Its standard input is a socket to the gpuwfq that started it.
//!
//! A driver call cannot be interrupted, so its time limit is that this process is killed.

use super::cuda::{self, Cuda};
use super::protocol::{Failure, Request, Tenant};
use crate::gpu::{nvml, observe, subprocess};
use anyhow::{Context, Result};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::{Device, Nvml};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

#[derive(Default)]
struct Libraries {
    cuda: Option<Cuda>,
    nvml: Option<Nvml>,
}

pub fn serve() -> Result<()> {
    let socket = subprocess::connect_to_parent()?;
    let mut libraries = Libraries::default();
    for line in BufReader::new(&socket).lines() {
        let answer = libraries.answer(serde_json::from_str(&line?)?);
        let answer = answer.map_err(|error| match error.downcast() {
            Ok(failure) => failure,
            Err(other) => Failure::Other(format!("{other:#}")),
        });
        subprocess::send(&socket, &answer)?;
    }
    if let Some(library) = libraries.nvml {
        nvml::close(library);
    }
    Ok(())
}

impl Libraries {
    fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Open => json!(self.cuda.insert(Cuda::load()?).init()),
            Request::State { pid } => json!(self.cuda()?.state(pid)?),
            Request::Lock { pid, timeout_ms } => {
                json!(self.cuda()?.change(cuda::LOCK, pid, timeout_ms)?)
            }
            Request::Checkpoint { pid } => json!(self.cuda()?.change(cuda::CHECKPOINT, pid, 0)?),
            Request::Restore { pid } => json!(self.cuda()?.change(cuda::RESTORE, pid, 0)?),
            Request::Unlock { pid } => json!(self.cuda()?.change(cuda::UNLOCK, pid, 0)?),
            Request::Tenants => json!(tenants(self.nvml()?)?),
            Request::FreeMemory => json!(free_memory(self.nvml()?)?),
        })
    }

    fn cuda(&self) -> Result<&Cuda> {
        self.cuda.as_ref().context("the driver is not loaded")
    }

    fn nvml(&mut self) -> Result<&Nvml> {
        let nvml = match self.nvml.take() {
            Some(nvml) => nvml,
            None => nvml::open()?,
        };
        Ok(self.nvml.insert(nvml))
    }
}

/// The devices that hold memory, by UUID: each GPU, or else its MIG devices. A GPU that has fallen
/// off the bus does not hide the others.
fn devices(nvml: &Nvml) -> Result<BTreeMap<String, Device<'_>>> {
    let mut devices = Vec::new();
    for index in 0..nvml.device_count().context("count the GPUs")? {
        let Ok(gpu) = nvml.device_by_index(index) else {
            continue;
        };
        match observe::mode(&gpu) {
            Ok(Some(mode)) if mode.on => devices.extend(observe::mig_devices(&gpu)?),
            _ => devices.push(gpu),
        }
    }
    let mut by_uuid = BTreeMap::new();
    for device in devices {
        if let Ok(uuid) = device.uuid() {
            by_uuid.insert(uuid, device);
        }
    }
    Ok(by_uuid)
}

fn tenants(nvml: &Nvml) -> Result<Vec<Tenant>> {
    let mut tenants = Vec::new();
    for (uuid, device) in devices(nvml)? {
        let Ok(Some(processes)) = nvml::processes(&device) else {
            continue;
        };
        for process in processes {
            let bytes = match process.info.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(bytes),
                UsedGpuMemory::Unavailable => None,
            };
            tenants.push(Tenant {
                pid: process.info.pid,
                device: uuid.clone(),
                bytes,
                is_mps_client: process.mps_client,
            });
        }
    }
    Ok(tenants)
}

fn free_memory(nvml: &Nvml) -> Result<BTreeMap<String, u64>> {
    let mut free = BTreeMap::new();
    for (uuid, device) in devices(nvml)? {
        if let Ok(memory) = device.memory_info() {
            free.insert(uuid, memory.free);
        }
    }
    Ok(free)
}

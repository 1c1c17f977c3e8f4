//! The variables that give an MPS client its class's priority and limits.
//!
//! CUDA reads them once, when the client starts. Each only ever tightens what the caller had set.

use super::setting::Setting;
use crate::gpu::mps::Mps;
use crate::gpu::probe::Probe;
use crate::gpu::selection::{Selection, abbreviates};
use crate::gpu::visible::{Device, Survey};
use crate::policy::units::{Memory, Percent};
use crate::policy::{Class, Policy};
use anyhow::{Context, Result, bail};
use tracing::{debug, info};

const PRIORITY_VARIABLE: &str = "CUDA_MPS_CLIENT_PRIORITY";
const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
const MEMORY_VARIABLE: &str = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
/// MPS has these two priorities.
const NORMAL: &str = "0";
const BELOW_NORMAL: &str = "1";
const MEBIBYTE: u64 = 1 << 20;

/// One of the program's devices, as a memory limit needs it.
struct LimitedDevice {
    /// It serves only to find the caller's own limits. Drivers are reported to ignore a limit that
    /// names a UUID, so ours name ordinals.
    uuid: Option<String>,
    /// The integers by which the caller's own limits could mean it. NVIDIA does not say whether
    /// they count a client's devices or the node's, so both do.
    numbers: Vec<String>,
    total_bytes: Option<u64>,
}

/// Call it once the program's devices are set. `survey` is for a class with a memory limit.
pub fn configure(
    setting: &mut Setting,
    policy: &Policy,
    class: &Class,
    mps: &Mps,
    survey: Option<&Survey>,
) {
    let name = &class.name;
    if let Some(obstacle) = mps.obstacle() {
        debug!(reason = %obstacle, "the program gets no MPS settings");
        if class.gpu_threads.is_some() {
            setting.warn(format!(
                "gpu_threads of class {name} has no effect, since {obstacle}; \
                 start gpuwfq-mps.service"
            ));
        }
        return;
    }
    let (priority, reason) = priority(policy, class);
    info!(priority, reason, "chose the program's MPS priority");
    setting.set(PRIORITY_VARIABLE, priority);
    if let Some(threads) = class.gpu_threads {
        setting.set(THREADS_VARIABLE, thread_percentage(threads).to_string());
    }
    if let Some(memory) = class.gpu_memory
        && let Err(why) = limit_memory(setting, memory, survey)
    {
        setting.warn(format!(
            "MPS is not told gpu_memory of class {name}: {why:#}"
        ));
    }
}

/// Latency-sensitive classes come first. In a policy that has none, the heaviest do. It returns
/// the reason too.
fn priority(policy: &Policy, class: &Class) -> (&'static str, &'static str) {
    let is_sensitive = |class: &Class| class.latency_slo.is_some();
    let is_heavier = |other: &Class| other.written_weight.get() > class.written_weight.get();
    if std::env::var(PRIORITY_VARIABLE).is_ok_and(|given| given.trim() == BELOW_NORMAL) {
        (BELOW_NORMAL, "the caller had lowered it")
    } else if is_sensitive(class) {
        (NORMAL, "the class has a latency_slo")
    } else if policy.classes.iter().any(is_sensitive) {
        (BELOW_NORMAL, "another class has a latency_slo")
    } else if policy.classes.iter().any(is_heavier) {
        (BELOW_NORMAL, "another class has more weight")
    } else {
        (NORMAL, "no class has more weight")
    }
}

fn thread_percentage(threads: Percent) -> f64 {
    let ours = threads.0 as f64 * 100.0 / Percent::ALL.0 as f64;
    let given = std::env::var(THREADS_VARIABLE).unwrap_or_default();
    match given.trim().parse::<f64>() {
        Ok(given) if given > 0.0 => given.min(ours),
        _ => ours,
    }
}

/// Sets the variable to a list such as `0=4096M,1=4096M`.
fn limit_memory(setting: &mut Setting, memory: Memory, survey: Option<&Survey>) -> Result<()> {
    // These are the devices that the program will have, which may not be the caller's.
    let selection = Selection::read(|name| match setting.environment.get(name) {
        Some(value) => Some(value.clone()),
        None => std::env::var(name).ok(),
    });
    let devices = match survey {
        Some(survey) => devices_from_nvml(survey, &selection),
        None => devices_from_cuda(&selection)?,
    };
    let text = std::env::var(MEMORY_VARIABLE).unwrap_or_default();
    let Some(given_limits) = parse_limits(&text) else {
        bail!(
            "the caller's {MEMORY_VARIABLE} is not a list such as 0=1G,1=512M, \
             so it stays as it is"
        );
    };

    let mut limits = Vec::new();
    for (ordinal, device) in devices.iter().enumerate() {
        let mut bytes = device.bytes_for(memory)?;
        for &(name, given) in &given_limits {
            if device.is_named(name) {
                bytes = bytes.min(given);
            }
        }
        limits.push(format!("{ordinal}={}M", (bytes / MEBIBYTE).max(1)));
    }
    if !limits.is_empty() {
        setting.set(MEMORY_VARIABLE, limits.join(","));
    }
    Ok(())
}

impl LimitedDevice {
    fn bytes_for(&self, memory: Memory) -> Result<u64> {
        match memory {
            Memory::Bytes(bytes) => Ok(bytes),
            Memory::Share(share) => {
                let total = self
                    .total_bytes
                    .context("the driver does not give a device's size; write a size")?;
                Ok((u128::from(total) * u128::from(share.0) / u128::from(Percent::ALL.0)) as u64)
            }
        }
    }

    fn is_named(&self, name: &str) -> bool {
        self.uuid
            .as_ref()
            .is_some_and(|uuid| abbreviates(name, uuid))
            || self.numbers.iter().any(|number| number == name)
    }
}

fn devices_from_nvml(survey: &Survey, selection: &Selection) -> Vec<LimitedDevice> {
    let mut selected = survey.selected(selection);
    // Left to choose, CUDA takes MIG devices and hides the rest.
    if selected.iter().any(Device::is_mig) {
        selected.retain(Device::is_mig);
    }
    let mut devices = Vec::new();
    for (ordinal, device) in selected.into_iter().enumerate() {
        devices.push(LimitedDevice {
            total_bytes: survey.memory_bytes(&device),
            numbers: numbers_for(ordinal, device.given_name.as_deref()),
            uuid: Some(device.uuid),
        });
    }
    devices
}

/// This is for a node where NVML cannot be read. It starts CUDA in a child process.
fn devices_from_cuda(selection: &Selection) -> Result<Vec<LimitedDevice>> {
    let probed = Probe::start(selection)?.finish()?;
    let mut devices = Vec::new();
    for (ordinal, found) in probed.into_iter().enumerate() {
        devices.push(LimitedDevice {
            uuid: None,
            numbers: numbers_for(ordinal, selection.names().nth(ordinal)),
            total_bytes: found.memory_bytes,
        });
    }
    Ok(devices)
}

/// Returns a device's ordinal, the ordinal that it had in the caller's list, and its name there.
fn numbers_for(ordinal: usize, name: Option<&str>) -> Vec<String> {
    let mut numbers = vec![ordinal.to_string()];
    if let Some(name) = name {
        let callers = Selection::from_env();
        if let Some(earlier) = callers.names().position(|given| given == name) {
            numbers.push(earlier.to_string());
        }
        numbers.push(name.into());
    }
    numbers
}

/// Reads `0=1G,1=512MB` as devices and bytes.
fn parse_limits(text: &str) -> Option<Vec<(&str, u64)>> {
    let mut limits = Vec::new();
    for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
        let (device, size) = entry.split_once('=')?;
        limits.push((device.trim(), parse_size(size.trim())?));
    }
    Some(limits)
}

/// MPS's units are binary.
fn parse_size(size: &str) -> Option<u64> {
    let unit_start = size.find(|character: char| !character.is_ascii_digit())?;
    let (number, unit) = size.split_at(unit_start);
    let scale = match unit.to_ascii_uppercase().as_str() {
        "M" | "MB" => MEBIBYTE,
        "G" | "GB" => 1024 * MEBIBYTE,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(scale)
}

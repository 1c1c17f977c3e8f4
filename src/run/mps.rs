//! The variables that give an MPS client its class's priority and limits.
//!
//! CUDA reads them once, when the client starts. Each only ever tightens what the caller had set.

use super::Setting;
use crate::gpu::mps::Mps;
use crate::gpu::probe::Probe;
use crate::gpu::selection::{Selection, abbreviates};
use crate::gpu::visible::{Device, Survey};
use crate::policy::units::{Memory, Percent};
use crate::policy::{Class, Policy};
use anyhow::{Context, Result};

const PRIORITY_VARIABLE: &str = "CUDA_MPS_CLIENT_PRIORITY";
const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
const MEMORY_VARIABLE: &str = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
/// MPS has these two priorities.
const NORMAL: &str = "0";
const BELOW_NORMAL: &str = "1";
const MEBIBYTE: u64 = 1 << 20;

/// One of the program's devices, as a memory limit needs it.
struct Target {
    /// What we call it in the variable: its UUID if NVML gave one, or else its ordinal.
    key: String,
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
    if let Some(obstacle) = mps.obstacle() {
        if class.gpu_threads.is_some() {
            setting.warnings.push(format!(
                "gpu_threads of class {} has no effect, since {obstacle}; start gpuwfq-mps.service",
                class.name
            ));
        }
        return;
    }
    setting
        .environment
        .insert(PRIORITY_VARIABLE, priority(policy, class).into());
    if let Some(threads) = class.gpu_threads {
        setting
            .environment
            .insert(THREADS_VARIABLE, thread_percentage(threads).to_string());
    }
    if let Some(memory) = class.gpu_memory {
        match targets(setting, survey).and_then(|targets| memory_limits(memory, &targets)) {
            Ok(limits) if limits.is_empty() => {}
            Ok(limits) => _ = setting.environment.insert(MEMORY_VARIABLE, limits),
            Err(why) => setting.warnings.push(format!(
                "MPS is not told gpu_memory of class {}: {why:#}",
                class.name
            )),
        }
    }
}

/// Latency-sensitive classes come first. In a policy that has none, the heaviest do.
fn priority(policy: &Policy, class: &Class) -> &'static str {
    let comes_first = if policy
        .classes
        .iter()
        .any(|other| other.latency_slo.is_some())
    {
        class.latency_slo.is_some()
    } else {
        policy
            .classes
            .iter()
            .all(|other| other.written_weight.get() <= class.written_weight.get())
    };
    let lowered = std::env::var(PRIORITY_VARIABLE).is_ok_and(|given| given.trim() == BELOW_NORMAL);
    if comes_first && !lowered {
        NORMAL
    } else {
        BELOW_NORMAL
    }
}

fn thread_percentage(threads: Percent) -> f64 {
    let ours = threads.0 as f64 * 100.0 / Percent::ALL.0 as f64;
    let given = std::env::var(THREADS_VARIABLE)
        .ok()
        .and_then(|given| given.trim().parse::<f64>().ok());
    given
        .filter(|given| *given > 0.0)
        .map_or(ours, |given| given.min(ours))
}

/// The devices that the program will have, by ordinal.
fn targets(setting: &Setting, survey: Option<&Survey>) -> Result<Vec<Target>> {
    let selection = Selection::read(|name| {
        setting
            .environment
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok())
    });
    let Some(survey) = survey else {
        let devices = Probe::start(&selection)?.finish()?.into_iter().enumerate();
        let target = |(ordinal, total_bytes): (usize, _)| {
            let name = selection.names().nth(ordinal).map(String::from);
            Target {
                key: ordinal.to_string(),
                numbers: numbers_for(ordinal, name),
                total_bytes,
            }
        };
        return Ok(devices
            .map(|(ordinal, found)| (ordinal, found.memory_bytes))
            .map(target)
            .collect());
    };
    let mut devices = survey.selected(&selection);
    // Left to choose, CUDA takes MIG devices and hides the rest.
    if devices.iter().any(Device::is_mig) {
        devices.retain(Device::is_mig);
    }
    let target = |(ordinal, device): (usize, Device)| Target {
        total_bytes: survey.memory_bytes(&device),
        numbers: numbers_for(ordinal, device.given_name),
        key: device.uuid,
    };
    Ok(devices.into_iter().enumerate().map(target).collect())
}

/// A device's ordinal, its name in the list, and the ordinal that it had in the caller's list.
fn numbers_for(ordinal: usize, name: Option<String>) -> Vec<String> {
    let earlier = Selection::from_env()
        .names()
        .position(|given| Some(given) == name.as_deref());
    let ordinals = [Some(ordinal), earlier].into_iter().flatten();
    ordinals
        .map(|ordinal| ordinal.to_string())
        .chain(name)
        .collect()
}

/// As `GPU-…=4096M,GPU-…=4096M`.
fn memory_limits(memory: Memory, targets: &[Target]) -> Result<String> {
    let text = std::env::var(MEMORY_VARIABLE).unwrap_or_default();
    let given = parse_limits(&text).with_context(|| {
        format!(
            "the caller's {MEMORY_VARIABLE} is not a list such as 0=1G,1=512M, so it stays as it is"
        )
    })?;
    let mut limits = Vec::new();
    for target in targets {
        let mut bytes = match memory {
            Memory::Bytes(bytes) => bytes,
            Memory::Share(share) => {
                let total = target
                    .total_bytes
                    .context("the driver does not give a device's size; write a size")?;
                (u128::from(total) * u128::from(share.0) / u128::from(Percent::ALL.0)) as u64
            }
        };
        for (device, limit) in &given {
            if abbreviates(device, &target.key)
                || target.numbers.iter().any(|number| number == device)
            {
                bytes = bytes.min(*limit);
            }
        }
        limits.push(format!("{}={}M", target.key, (bytes / MEBIBYTE).max(1)));
    }
    Ok(limits.join(","))
}

/// Reads `0=1G,1=512MB` as devices and bytes. MPS's units are binary.
fn parse_limits(text: &str) -> Option<Vec<(&str, u64)>> {
    let mut limits = Vec::new();
    for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
        let (device, size) = entry.split_once('=')?;
        let size = size.trim();
        let (number, unit) = size.split_at(size.find(|c: char| !c.is_ascii_digit())?);
        let scale = match unit.to_ascii_uppercase().as_str() {
            "M" | "MB" => MEBIBYTE,
            "G" | "GB" => 1024 * MEBIBYTE,
            _ => return None,
        };
        limits.push((
            device.trim(),
            number.parse::<u64>().ok()?.checked_mul(scale)?,
        ));
    }
    Some(limits)
}

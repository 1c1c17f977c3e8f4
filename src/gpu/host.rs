//! Gives each GPU the index that the host knows it by.
//!
//! A policy's indices are the host's. A container, or a job in a device cgroup, sees only some
//! GPUs, and NVML numbers those from 0 again. The host's indices come from the first of these that
//! knows every GPU in sight: the record that `apply` keeps, the kernel's list of the driver's PCI
//! devices, and the container runtime's variable.

use super::ledger::Ledger;
use super::state::{Gpu, Observed, View};
use crate::policy::Policy;
use crate::policy::gpus::{Entry, Selector};
use tracing::debug;

/// This folder lists the whole host's GPUs, in a container too.
const DRIVER_FOLDER: &str = "/sys/bus/pci/drivers/nvidia";
/// What NVIDIA's container runtime was asked for: `all`, host indices or UUIDs.
const RUNTIME_VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";

/// The host's index for each GPU in sight, in NVML's order, and how many GPUs the host has.
struct HostIndices {
    indices: Vec<u32>,
    count: usize,
}

/// Sets `seen.view`, and each GPU's index to the host's where that can be learned.
pub fn renumber(seen: &mut Observed, policy: &Policy, ledger: &Ledger) {
    if seen.gpus.is_empty() {
        return;
    }
    let requested = std::env::var(RUNTIME_VARIABLE)
        .ok()
        .filter(|list| list != "all");
    let confined = !seen.denied.is_empty()
        || seen
            .gpus
            .iter()
            .any(|gpu| ledger.has_devices_hidden_on(gpu));
    let in_sight = seen.gpus.len() + seen.unreadable.len();

    if let Some(host) = recorded(seen, ledger).or_else(|| by_pci_address(seen)) {
        assign(seen, &host.indices);
        seen.view = if confined || host.count > in_sight {
            View::Subset
        } else {
            View::Whole
        };
    } else if let Some(indices) = requested
        .as_deref()
        .and_then(|list| requested_indices(seen, list))
    {
        assign(seen, &indices);
        seen.view = View::Subset;
    } else if requested.is_some() || needs_more_than(policy, in_sight) {
        let uses_indices = policy.gpus.iter().any(names_an_index);
        seen.view = if uses_indices {
            View::UnknownIndices
        } else {
            View::Subset
        };
    } else {
        seen.view = if confined {
            View::Subset
        } else {
            View::Assumed
        };
    }
    debug!(view = ?seen.view, in_sight, "related the GPUs in sight to the host's");
}

fn assign(seen: &mut Observed, indices: &[u32]) {
    for (gpu, index) in seen.gpus.iter_mut().zip(indices) {
        gpu.id.index = *index;
    }
}

fn recorded(seen: &Observed, ledger: &Ledger) -> Option<HostIndices> {
    let index_of = |gpu: &Gpu| ledger.indices.get(&gpu.id.uuid).copied();
    let indices = seen.gpus.iter().map(index_of).collect::<Option<_>>()?;
    Some(HostIndices {
        indices,
        count: ledger.indices.len(),
    })
}

/// NVML numbers a host's GPUs in the order of their addresses.
fn by_pci_address(seen: &Observed) -> Option<HostIndices> {
    let mut addresses = Vec::new();
    for entry in std::fs::read_dir(DRIVER_FOLDER).ok()?.flatten() {
        if let Some(address) = entry.file_name().to_str().and_then(parse_address) {
            addresses.push(address);
        }
    }
    addresses.sort();
    let mut indices = Vec::new();
    for gpu in &seen.gpus {
        indices.push(addresses.binary_search(&gpu.pci_address).ok()? as u32);
    }
    Some(HostIndices {
        indices,
        count: addresses.len(),
    })
}

/// Reads `0000:17:00.0`. The folder's other entries, such as `bind`, give `None`.
fn parse_address(name: &str) -> Option<[u32; 3]> {
    let (address, _function) = name.split_once('.')?;
    let parts = address
        .split(':')
        .map(|part| u32::from_str_radix(part, 16).ok());
    parts.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The container's GPUs keep the host's order, whatever order they were asked for in.
fn requested_indices(seen: &Observed, list: &str) -> Option<Vec<u32>> {
    let mut indices: Vec<u32> = list
        .split(',')
        .map(|name| name.trim().parse().ok())
        .collect::<Option<_>>()?;
    indices.sort();
    indices.dedup();
    (indices.len() == seen.gpus.len()).then_some(indices)
}

/// `apply` refuses an entry whose GPU is missing, so such a policy was applied to more GPUs.
fn needs_more_than(policy: &Policy, count: usize) -> bool {
    let required = policy.gpus.iter().filter(|entry| !entry.optional);
    let mut devices = required.flat_map(|entry| entry.devices.iter().flatten());
    devices.any(|device| matches!(device, Selector::Index(index) if *index as usize >= count))
}

fn names_an_index(entry: &Entry) -> bool {
    let mut selectors = entry.devices.iter().flatten().chain(&entry.exclude);
    selectors.any(|selector| matches!(selector, Selector::Index(_)))
}

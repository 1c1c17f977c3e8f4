//! Which GPU each integer in `CUDA_VISIBLE_DEVICES` means to CUDA.
//!
//! An integer, here a *number*, is not NVML's index. CUDA counts the GPUs that the process can
//! open, fastest first unless it is told to go by PCI address, and an MPS daemon that was given
//! some GPUs numbers those from 0 again. The common cases follow from NVML and NVIDIA's documents.
//! For the others CUDA is asked, and if it cannot answer the numbering says that it is in doubt.

use super::mps::Mps;
use super::probe::{CudaDevice, Probe};
use super::selection::{Order, Selection, abbreviates};
use super::state::{Gpu, Observed, View};
use anyhow::{Result, ensure};
use tracing::debug;

#[derive(Clone, Debug)]
pub struct Numbering {
    /// The GPUs' UUIDs, by number. `None` is a number that gives no GPU that NVML knows.
    uuids: Vec<Option<String>>,
    /// Why it is only a guess.
    pub doubt: Option<String>,
}

/// How far a numbering that was worked out without CUDA can be trusted.
enum Trust {
    Sure,
    /// It follows NVIDIA's documents, which do not mention this case. It stands if CUDA cannot say.
    Likely,
    Guess(&'static str),
}

impl Numbering {
    pub fn find(seen: &Observed, order: Order, mps: &Mps) -> Self {
        let (gpus, trust) = if mps.is_running() {
            through_daemon(seen, order, mps)
        } else {
            direct(seen, order)
        };
        let expected = Self {
            uuids: gpus.iter().map(|gpu| Some(gpu.id.uuid.clone())).collect(),
            doubt: None,
        };
        if matches!(trust, Trust::Sure) {
            return expected;
        }
        let answer = ask_cuda(seen, order);
        debug!(
            ?order,
            ?answer,
            "asked CUDA for its numbering, since NVML leaves it open"
        );
        match (answer, trust) {
            (Ok(uuids), _) => Self { uuids, doubt: None },
            (Err(error), Trust::Guess(why)) => Self {
                doubt: Some(format!("{why}, and {error:#}")),
                ..expected
            },
            (Err(_), _) => expected,
        }
    }

    pub fn uuid_of(&self, number: usize) -> Option<&str> {
        self.uuids.get(number)?.as_deref()
    }

    pub fn number_of(&self, uuid: &str) -> Option<usize> {
        self.uuids
            .iter()
            .position(|known| known.as_deref() == Some(uuid))
    }

    pub fn uuids(&self) -> impl Iterator<Item = &str> {
        self.uuids.iter().flatten().map(String::as_str)
    }
}

/// Numbers the GPUs for a program that is no MPS client. A GPU with MIG on takes one number, as in
/// `nvidia-smi`.
fn direct(seen: &Observed, order: Order) -> (Vec<&Gpu>, Trust) {
    let mut gpus: Vec<&Gpu> = seen.gpus.iter().collect();
    gpus.sort_by_key(|gpu| gpu.pci_address);
    let trust = if order == Order::FastestFirst && seen.has_mixed_models() {
        Trust::Guess("CUDA ranks different models by speed unless CUDA_DEVICE_ORDER is PCI_BUS_ID")
    } else if seen.unreadable.len() > seen.denied.len() {
        Trust::Guess("CUDA may or may not count a GPU that cannot be read")
    } else if !seen.denied.is_empty() || seen.gpus.iter().any(Gpu::mig_on) {
        Trust::Likely
    } else {
        Trust::Sure
    };
    (gpus, trust)
}

/// Numbers the GPUs for a client of the MPS daemon.
fn through_daemon<'a>(seen: &'a Observed, order: Order, mps: &Mps) -> (Vec<&'a Gpu>, Trust) {
    let guess = || {
        (
            direct(seen, order).0,
            Trust::Guess("an MPS daemon may number the GPUs anew"),
        )
    };
    let Some(environment) = mps.environment() else {
        return guess();
    };
    let served = Selection::read(|wanted| {
        let pair = environment.iter().find(|(name, _)| name == wanted);
        pair.map(|(_, value)| value.clone())
    });
    // The daemon's numbers are those of its own view and its own order, which need not be ours.
    let same_order = served.order == order || !seen.has_mixed_models();
    if !same_order || matches!(seen.view, View::Subset | View::UnknownIndices) {
        return guess();
    }
    let (all, trust) = direct(seen, order);
    if served.list.is_none() {
        return (all, trust);
    }
    let named = |name: &str| match name.parse::<usize>() {
        Ok(number) => all.get(number).copied(),
        Err(_) => all
            .iter()
            .copied()
            .find(|gpu| abbreviates(name, &gpu.id.uuid)),
    };
    match served.names().map(named).collect() {
        Some(gpus) => (gpus, trust),
        None => guess(),
    }
}

fn ask_cuda(seen: &Observed, order: Order) -> Result<Vec<Option<String>>> {
    let mut uuids = Vec::new();
    if seen.gpus.iter().any(Gpu::mig_on) {
        // One MIG device hides every whole GPU, so each number is asked about alone.
        let mut probes = Vec::new();
        for number in 0..seen.gpus.len() + seen.unreadable.len() {
            let list = Some(number.to_string());
            probes.push(Probe::start(&Selection { list, order })?);
        }
        for probe in probes {
            let devices = probe.finish()?;
            uuids.push(devices.first().and_then(|device| gpu_behind(seen, device)));
        }
    } else {
        let devices = Probe::start(&Selection { list: None, order })?.finish()?;
        uuids.extend(devices.iter().map(|device| gpu_behind(seen, device)));
    }
    ensure!(
        uuids.iter().any(Option::is_some),
        "CUDA lists none of NVML's GPUs"
    );
    Ok(uuids)
}

/// The UUID of the GPU that is this device, or has it as a MIG device.
fn gpu_behind(seen: &Observed, found: &CudaDevice) -> Option<String> {
    let gpu = seen
        .gpus
        .iter()
        .find(|gpu| found.is(&gpu.id.uuid) || gpu.mig_uuids().any(|uuid| found.is(uuid)))?;
    Some(gpu.id.uuid.clone())
}

//! How busy the GPUs are. What a GPU cannot measure is `None`, never 0.

use super::{Gpu, nvml, observe};
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper::enums::gpm::GpmMetricId as Metric;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The performance counters refresh every 100 ms.
const SAMPLE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Load {
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    /// The part of the time that any kernel ran.
    pub utilization_percent: Option<f64>,
    pub sm_activity_percent: Option<f64>,
    pub memory_bandwidth_percent: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Buses {
    pub pcie_tx_bps: Option<u64>,
    pub pcie_rx_bps: Option<u64>,
    pub nvlink_tx_bps: Option<u64>,
    pub nvlink_rx_bps: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Reading {
    pub load: Load,
    pub buses: Buses,
    /// By instance id.
    pub instances: BTreeMap<u32, Load>,
}

struct Sample<'a> {
    taken: Instant,
    nvlink: Option<[u64; 2]>,
    /// The GPU's own counters are under `None`.
    counters: BTreeMap<Option<u32>, GpmSample<'a>>,
}

/// A reading for each GPU.
pub fn measure(nvml: &Nvml, gpus: &[Gpu]) -> Vec<Reading> {
    let start = |gpu: &Gpu| {
        nvml::find(nvml, &gpu.id.uuid)
            .ok()
            .map(|device| (sample(&device, gpu), device))
    };
    let started: Vec<_> = gpus.iter().map(start).collect();
    if started
        .iter()
        .flatten()
        .any(|(first, _)| first.nvlink.is_some() || !first.counters.is_empty())
    {
        std::thread::sleep(SAMPLE);
    }
    let finish = |(gpu, started): (_, Option<(Sample, Device)>)| {
        started.map(|(first, device)| read(&device, gpu, &first))
    };
    gpus.iter()
        .zip(started)
        .map(finish)
        .map(Option::unwrap_or_default)
        .collect()
}

fn sample<'a>(device: &Device<'a>, gpu: &Gpu) -> Sample<'a> {
    let mut counters = BTreeMap::new();
    if device.gpm_support().unwrap_or(false) {
        counters.extend(device.gpm_sample().map(|sample| (None, sample)));
        counters.extend(
            gpu.instances
                .iter()
                .filter_map(|it| Some((Some(it.id), device.gpm_mig_sample(it.id).ok()?))),
        );
    }
    Sample {
        taken: Instant::now(),
        nvlink: nvml::nvlink_bytes(device),
        counters,
    }
}

fn read(device: &Device, gpu: &Gpu, first: &Sample) -> Reading {
    let second = sample(device, gpu);
    let metric = |of: Option<u32>, metric| {
        let found = gpm_metrics_get(
            device.nvml(),
            first.counters.get(&of)?,
            second.counters.get(&of)?,
            &[metric],
        );
        found
            .ok()?
            .pop()?
            .ok()
            .map(|found| found.value)
            .filter(|value| value.is_finite())
    };
    let load = |device: Option<&Device>, of| {
        let memory = device.and_then(|device| device.memory_info().ok());
        Load {
            memory_used_bytes: memory.as_ref().map(|memory| memory.used),
            memory_total_bytes: memory.map(|memory| memory.total),
            utilization_percent: metric(of, Metric::GraphicsUtil),
            sm_activity_percent: metric(of, Metric::SmUtil),
            memory_bandwidth_percent: metric(of, Metric::DramBwUtil),
        }
    };

    let mut reading = Reading {
        load: load(Some(device), None),
        ..Reading::default()
    };
    if let Ok(rates) = device.utilization_rates() {
        reading.load.utilization_percent = Some(rates.gpu.into());
        reading
            .load
            .memory_bandwidth_percent
            .get_or_insert(rates.memory.into());
    }
    let migs = if gpu.mig_on() {
        observe::mig_devices(device).unwrap_or_default()
    } else {
        Vec::new()
    };
    for instance in &gpu.instances {
        let mig = migs
            .iter()
            .find(|mig| nvml::ids(mig).is_ok_and(|(id, _)| id == instance.id));
        reading
            .instances
            .insert(instance.id, load(mig, Some(instance.id)));
    }

    let pcie = |counted, counter| {
        let bytes = metric(None, counted).map(|mebibytes| mebibytes * 1024.0 * 1024.0);
        Some(
            (bytes.or_else(|| Some(f64::from(device.pcie_throughput(counter).ok()?) * 1024.0))?
                * 8.0) as u64,
        )
    };
    let nvlink = |side: usize| {
        let bytes = second.nvlink?[side].checked_sub(first.nvlink?[side])?;
        Some((bytes as f64 * 8.0 / (second.taken - first.taken).as_secs_f64()) as u64)
    };
    reading.buses = Buses {
        pcie_tx_bps: pcie(Metric::PcieTxPerSec, PcieUtilCounter::Send),
        pcie_rx_bps: pcie(Metric::PcieRxPerSec, PcieUtilCounter::Receive),
        nvlink_tx_bps: nvlink(0),
        nvlink_rx_bps: nvlink(1),
    };
    reading
}

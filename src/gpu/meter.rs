//! How busy the GPUs and their buses are, and which processes keep them so.
//!
//! Rates come from two samples of NVML's performance counters (GPM), which Hopper and later have.
//! Older GPUs give only NVML's own averages. What a GPU cannot measure is `None`, never 0.

use super::state::{Gpu, Process};
use super::{nvml, nvml_mig, observe};
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper::enums::gpm::GpmMetricId as Metric;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// The performance counters refresh every 100 ms.
const SAMPLING_TIME: Duration = Duration::from_millis(200);
/// The driver samples processes as seldom as once a second, so this holds at least one sample.
const PROCESS_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    /// The part of the time that any kernel ran.
    pub utilization_percent: Option<f64>,
    pub sm_activity_percent: Option<f64>,
    pub memory_bandwidth_percent: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Buses {
    pub pcie_tx_bps: Option<u64>,
    pub pcie_rx_bps: Option<u64>,
    pub nvlink_tx_bps: Option<u64>,
    pub nvlink_rx_bps: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub load: Load,
    pub buses: Buses,
    /// The load of each GPU instance, by its id.
    pub instances: BTreeMap<u32, Load>,
    /// Each busy process's part of the GPU's time, by its id.
    processes: Option<BTreeMap<u32, f64>>,
}

impl Reading {
    /// The part of the last two seconds, from 0 to 1, in which a process's kernels ran.
    pub fn share_of(&self, pid: u32) -> Option<f64> {
        Some(self.processes.as_ref()?.get(&pid).copied().unwrap_or(0.0))
    }
}

/// Whose counters they are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    WholeGpu,
    Instance(u32),
}

struct Sample<'a> {
    taken: Instant,
    /// The bytes sent and received so far.
    nvlink: Option<[u64; 2]>,
    counters: BTreeMap<Scope, GpmSample<'a>>,
}

/// Returns a reading for each GPU. They all share one wait between their two samples.
pub fn measure(nvml: &Nvml, gpus: &[Gpu]) -> Vec<Reading> {
    let mut started = Vec::new();
    let mut has_counters = false;
    for (position, gpu) in gpus.iter().enumerate() {
        if let Ok(device) = nvml::find(nvml, &gpu.id.uuid) {
            let first = sample(&device, gpu);
            has_counters |= first.nvlink.is_some() || !first.counters.is_empty();
            started.push((position, device, first));
        }
    }
    if has_counters {
        std::thread::sleep(SAMPLING_TIME);
    }

    let mut readings: Vec<Reading> = gpus.iter().map(|_| Reading::default()).collect();
    for (position, device, first) in started {
        let gpu = &gpus[position];
        let second = sample(&device, gpu);
        let interval = Interval {
            device,
            first,
            second,
        };
        let load = interval.gpu_load();
        readings[position] = Reading {
            processes: process_shares(&interval.device, gpu, &load),
            load,
            instances: interval.instance_loads(gpu),
            buses: interval.buses(),
        };
    }
    readings
}

/// NVML has no such samples under MIG, and counts the work of all MPS clients as their server's.
fn process_shares(device: &Device, gpu: &Gpu, load: &Load) -> Option<BTreeMap<u32, f64>> {
    let uses_mps = |process: &Process| process.mps_client || process.is_mps_server();
    if gpu.processes.is_empty() || gpu.mig_on() || gpu.processes.iter().any(uses_mps) {
        return None;
    }
    let since = SystemTime::now().duration_since(UNIX_EPOCH + PROCESS_WINDOW);
    let samples = match device.process_utilization_stats(since.ok()?.as_micros() as u64) {
        Err(NvmlError::NotFound) => Vec::new(),
        other => other.ok()?,
    };
    let percents = samples.iter().map(|sample| (sample.pid, sample.sm_util));
    let shares = mean_shares(percents)?;
    // If the GPU is busy and no process is, the samples are not to be had here.
    let is_idle = load.utilization_percent == Some(0.0);
    (is_idle || !shares.is_empty()).then_some(shares)
}

/// Some drivers pad their answer with entries for process 0, and some give garbage over 100%.
fn mean_shares(percents: impl Iterator<Item = (u32, u32)>) -> Option<BTreeMap<u32, f64>> {
    let mut by_process: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for (pid, percent) in percents.filter(|(pid, _)| *pid != 0) {
        if percent > 100 {
            return None;
        }
        by_process.entry(pid).or_default().push(percent);
    }
    let mean = |all: Vec<u32>| f64::from(all.iter().sum::<u32>()) / (100 * all.len()) as f64;
    let means = by_process.into_iter().map(|(pid, all)| (pid, mean(all)));
    Some(means.collect())
}

fn sample<'a>(device: &Device<'a>, gpu: &Gpu) -> Sample<'a> {
    let mut counters = BTreeMap::new();
    if device.gpm_support().unwrap_or(false) {
        if let Ok(sample) = device.gpm_sample() {
            counters.insert(Scope::WholeGpu, sample);
        }
        for instance in &gpu.instances {
            if let Ok(sample) = device.gpm_mig_sample(instance.id) {
                counters.insert(Scope::Instance(instance.id), sample);
            }
        }
    }
    Sample {
        taken: Instant::now(),
        nvlink: nvml::nvlink_bytes(device),
        counters,
    }
}

/// The time between two samples of one GPU.
struct Interval<'a> {
    device: Device<'a>,
    first: Sample<'a>,
    second: Sample<'a>,
}

impl Interval<'_> {
    fn metric(&self, scope: Scope, metric: Metric) -> Option<f64> {
        let first = self.first.counters.get(&scope)?;
        let second = self.second.counters.get(&scope)?;
        let mut results = gpm_metrics_get(self.device.nvml(), first, second, &[metric]).ok()?;
        let value = results.pop()?.ok()?.value;
        value.is_finite().then_some(value)
    }

    /// `device` is the GPU or MIG device that knows the scope's memory.
    fn load(&self, scope: Scope, device: Option<&Device>) -> Load {
        let memory = device.and_then(|device| device.memory_info().ok());
        Load {
            memory_used_bytes: memory.as_ref().map(|memory| memory.used),
            memory_total_bytes: memory.map(|memory| memory.total),
            utilization_percent: self.metric(scope, Metric::GraphicsUtil),
            sm_activity_percent: self.metric(scope, Metric::SmUtil),
            memory_bandwidth_percent: self.metric(scope, Metric::DramBwUtil),
        }
    }

    fn gpu_load(&self) -> Load {
        let mut load = self.load(Scope::WholeGpu, Some(&self.device));
        if let Ok(rates) = self.device.utilization_rates() {
            load.utilization_percent = Some(rates.gpu.into());
            if load.memory_bandwidth_percent.is_none() {
                load.memory_bandwidth_percent = Some(rates.memory.into());
            }
        }
        load
    }

    fn instance_loads(&self, gpu: &Gpu) -> BTreeMap<u32, Load> {
        let mig_devices = if gpu.mig_on() {
            observe::mig_devices(&self.device).unwrap_or_default()
        } else {
            Vec::new()
        };
        let mut loads = BTreeMap::new();
        for instance in &gpu.instances {
            let mig = mig_devices
                .iter()
                .find(|mig| nvml_mig::ids(mig).is_ok_and(|(id, _)| id == instance.id));
            loads.insert(instance.id, self.load(Scope::Instance(instance.id), mig));
        }
        loads
    }

    fn buses(&self) -> Buses {
        let [nvlink_tx_bps, nvlink_rx_bps] = self.nvlink_bps();
        Buses {
            pcie_tx_bps: self.pcie_bps(Metric::PcieTxPerSec, PcieUtilCounter::Send),
            pcie_rx_bps: self.pcie_bps(Metric::PcieRxPerSec, PcieUtilCounter::Receive),
            nvlink_tx_bps,
            nvlink_rx_bps,
        }
    }

    fn pcie_bps(&self, metric: Metric, fallback: PcieUtilCounter) -> Option<u64> {
        let bytes = match self.metric(Scope::WholeGpu, metric) {
            Some(mebibytes) => mebibytes * 1024.0 * 1024.0,
            None => {
                let kibibytes = self.device.pcie_throughput(fallback).ok()?;
                f64::from(kibibytes) * 1024.0
            }
        };
        Some((bytes * 8.0) as u64)
    }

    /// The rates of sending and of receiving.
    fn nvlink_bps(&self) -> [Option<u64>; 2] {
        let seconds = (self.second.taken - self.first.taken).as_secs_f64();
        std::array::from_fn(|direction| {
            let before = self.first.nvlink?[direction];
            let bytes = self.second.nvlink?[direction].checked_sub(before)?;
            Some((bytes as f64 * 8.0 / seconds) as u64)
        })
    }
}

#[test]
fn a_processs_samples_are_averaged_and_garbage_spoils_them_all() {
    let shares = mean_shares([(7, 20), (0, 0), (9, 50), (7, 40)].into_iter());
    assert_eq!(shares, Some([(7, 0.3), (9, 0.5)].into()));
    assert_eq!(mean_shares([(7, 20), (9, 32_767)].into_iter()), None);
}

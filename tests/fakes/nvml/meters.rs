//! Memory and activity.
//!
//! Each figure is a constant of its own, so that a test can tell which one it was shown. Only
//! a process's use is what it ran on the fake CUDA driver.

use crate::abi::{put, put_all, require_version_2};
use crate::devices::{ANY_DEVICE, processes_on};
use crate::handle::{Handle, Kind};
use crate::session::{nvml, require_root};
use crate::slicer::Slicer;
use crate::state::*;
use std::ffi::c_char;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

/// The memory of a board with no MIG profiles.
const PLAIN_BOARD_MEBIBYTES: u64 = 23_034;
/// The ids of two fields, the scope that means every link, and the type of their values.
const NVLINK_SENT: u32 = 138;
const NVLINK_RECEIVED: u32 = 139;
const ALL_LINKS: u32 = u32::MAX;
const UNSIGNED_LONG_LONG: u32 = 3;
const NVLINKS: u64 = 4;
/// Two GPM samples must be more than this many milliseconds apart.
const MIN_SAMPLE_GAP: u128 = 100;

#[repr(C)]
pub struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
pub struct Field {
    id: u32,
    scope: u32,
    timestamp: i64,
    latency: i64,
    kind: u32,
    result: Code,
    value: u64,
}

#[repr(C)]
pub struct ProcessSample {
    pid: u32,
    timestamp: u64,
    multiprocessors: u32,
    memory_and_codecs: [u32; 3],
}

#[repr(C)]
pub struct Metric {
    id: u32,
    result: Code,
    value: f64,
    names: [*const c_char; 3],
}

#[repr(C)]
pub struct Metrics {
    version: u32,
    count: u32,
    samples: [*const Sample; 2],
    metrics: [Metric; 0],
}

/// It is `None` from its allocation until it is taken.
type Sample = Option<Reading>;

#[derive(Clone, Copy)]
pub struct Reading {
    time: SystemTime,
    is_busy: bool,
}

/// Samples a whole GPU, or the GPU instance with that id.
unsafe fn take_sample(
    state: &mut State,
    device: Handle,
    instance: Option<u32>,
    to: *mut Sample,
) -> Result<(), Code> {
    let gpu = device.gpu(state, &[Kind::Gpu])?;
    require(gpu.architecture >= HOPPER, NOT_SUPPORTED)?;
    let is_busy = match instance {
        None => !gpu.processes.is_empty(),
        Some(id) => {
            gpu.instance(id)?;
            let mut places = gpu.processes.iter().filter_map(|process| process.place);
            places.any(|(gpu_instance, _)| gpu_instance == id)
        }
    };
    let time = SystemTime::now();
    put(to, Some(Reading { time, is_busy }))
}

/// What a busy GPU reports for a GPM metric, by the metric's id.
fn busy_figure(metric: u32) -> Option<f64> {
    match metric {
        1 => Some(86.0),
        2 => Some(64.0),
        10 => Some(42.0),
        20 => Some(3.0),
        21 => Some(5.0),
        _ => None,
    }
}

/// Each link sends 1 KiB a microsecond, and receives twice that.
fn fill_field(gpu: &Gpu, field: &mut Field, micros: u64) {
    let has_nvlink = !gpu.mode && !gpu.profiles.is_empty();
    field.result = match field.id {
        NVLINK_SENT | NVLINK_RECEIVED if has_nvlink => SUCCESS,
        _ => NOT_SUPPORTED,
    };
    let links = if field.scope == ALL_LINKS { NVLINKS } else { 1 };
    let per_microsecond = if field.id == NVLINK_SENT { 1 } else { 2 };
    field.kind = UNSIGNED_LONG_LONG;
    field.timestamp = micros as i64;
    field.latency = 0;
    field.value = micros % (1 << 40) * links * per_microsecond;
}

/// `since` and the timestamps are microseconds of the wall clock.
fn process_samples(gpu: &Gpu, since: u64) -> Vec<ProcessSample> {
    let folder = std::env::var_os("FAKE_CUDA").map(PathBuf::from);
    let file = folder.map(|folder| folder.join(&gpu.uuid));
    let Some(file) = file.filter(|file| file.exists()) else {
        return Vec::new();
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let timestamp = now.as_micros() as u64;
    let window = timestamp.saturating_sub(since).saturating_mul(1000);
    let sample = |(pid, multiprocessors)| ProcessSample {
        pid,
        timestamp,
        multiprocessors,
        memory_and_codecs: [0; 3],
    };
    let percentages = Slicer::percentages(&file, window);
    percentages.into_iter().map(sample).collect()
}

nvml! {
    fn nvmlDeviceGetMemoryInfo_v2(state, device: Handle, to: *mut Memory) {
        let gpu = &*device.gpu(state, ANY_DEVICE)?;
        let version = require_version_2(to, VERSION_MISMATCH)?;
        if gpu.mode && device.is(Kind::Gpu) {
            require_root()?;
        }
        let largest_profile = gpu.profiles.iter().map(|profile| profile.mebibytes).max();
        let mebibytes = match device.instances(gpu) {
            Some((instance, _)) => instance.profile.mebibytes,
            None => largest_profile.unwrap_or(PLAIN_BOARD_MEBIBYTES),
        };
        let total = mebibytes << 20;
        let used = processes_on(device, gpu).map(|process| process.memory).sum();
        put(to, Memory { version, total, reserved: 0, free: total - used, used })
    }

    fn nvmlDeviceGetUtilizationRates(state, device: Handle, to: *mut [u32; 2]) {
        let gpu = device.gpu(state, ANY_DEVICE)?;
        require(!gpu.mode, NOT_SUPPORTED)?;
        put(to, if gpu.processes.is_empty() { [0, 0] } else { [87, 31] })
    }

    fn nvmlDeviceGetProcessUtilization(
        state, device: Handle, to: *mut ProcessSample, count: *mut u32, since: u64
    ) {
        let gpu = device.gpu(state, ANY_DEVICE)?;
        require(!gpu.mode, NOT_SUPPORTED)?;
        require(!count.is_null(), INVALID_ARGUMENT)?;
        let samples = process_samples(gpu, since);
        require(!samples.is_empty(), NOT_FOUND)?;
        if to.is_null() || samples.len() > *count as usize {
            put(count, samples.len() as u32)?;
            return Err(INSUFFICIENT_SIZE);
        }
        put_all(to, count, samples)
    }

    fn nvmlDeviceGetPcieThroughput(state, device: Handle, counter: u32, kibibytes: *mut u32) {
        require(!device.gpu(state, &[Kind::Gpu])?.mode, NOT_SUPPORTED)?;
        put(kibibytes, *[1000, 2000].get(counter as usize).ok_or(INVALID_ARGUMENT)?)
    }

    fn nvmlDeviceGetFieldValues(state, device: Handle, count: i32, fields: *mut Field) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64;
        for field in std::slice::from_raw_parts_mut(fields, count as usize) {
            fill_field(gpu, field, micros);
        }
        Ok(())
    }

    // The struct is a version, and then the answer.
    fn nvmlGpmQueryDeviceSupport(state, device: Handle, to: *mut [u32; 2]) {
        require(matches!(to.as_ref(), Some([1, _])), VERSION_MISMATCH)?;
        let is_supported = device.gpu(state, &[Kind::Gpu])?.architecture >= HOPPER;
        put(to, [1, is_supported.into()])
    }

    fn nvmlGpmSampleAlloc(_state, to: *mut *mut Sample) {
        put(to, Box::into_raw(Box::new(None)))
    }

    fn nvmlGpmSampleFree(_state, sample: *mut Sample) {
        require(!sample.is_null(), INVALID_ARGUMENT)?;
        drop(Box::from_raw(sample));
        Ok(())
    }

    fn nvmlGpmSampleGet(state, device: Handle, to: *mut Sample) {
        take_sample(state, device, None, to)
    }

    fn nvmlGpmMigSampleGet(state, device: Handle, instance: u32, to: *mut Sample) {
        take_sample(state, device, Some(instance), to)
    }

    fn nvmlGpmMetricsGet(_state, request: *mut Metrics) {
        let Metrics { version, count, samples, .. } = *request;
        require(version == 1, VERSION_MISMATCH)?;
        let [Some(first), Some(second)] = samples.map(|sample| *sample) else {
            return Err(INVALID_ARGUMENT);
        };
        let gap = second.time.duration_since(first.time).unwrap_or_default();
        let metrics = (&raw mut (*request).metrics).cast::<Metric>();
        for metric in std::slice::from_raw_parts_mut(metrics, count as usize) {
            metric.names = [c"fake".as_ptr(); 3];
            metric.result = NOT_SUPPORTED;
            metric.value = 0.0;
            if gap.as_millis() > MIN_SAMPLE_GAP && let Some(figure) = busy_figure(metric.id) {
                metric.result = SUCCESS;
                metric.value = if second.is_busy { figure } else { 0.0 };
            }
        }
        Ok(())
    }
}

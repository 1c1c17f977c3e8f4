//! Memory and activity. Each figure is a constant of its own, so that a test can tell which one it was shown.

use crate::devices::{EITHER, processes_on};
use crate::*;
use std::time::{SystemTime, UNIX_EPOCH};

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

/// When it was taken, and whether anything ran there.
type Sample = Option<(SystemTime, bool)>;

unsafe fn sample(
    state: &mut State,
    device: Handle,
    instance: Option<u32>,
    to: *mut Sample,
) -> Result<(), Code> {
    let gpu = device.gpu(state, &[Kind::Gpu])?;
    require(gpu.architecture >= HOPPER, NOT_SUPPORTED)?;
    instance.map(|id| gpu.instance(id)).transpose()?;
    let busy = gpu
        .processes
        .iter()
        .any(|it| instance.is_none() || it.place.map(|(id, _)| id) == instance);
    put(to, Some((SystemTime::now(), busy)))
}

nvml! {
    fn nvmlDeviceGetMemoryInfo_v2(state, device: Handle, to: *mut Memory) {
        let gpu = &*device.gpu(state, EITHER)?;
        let version = version_2(to, VERSION_MISMATCH)?;
        if gpu.mode && device.is(Kind::Gpu) {
            privileged()?;
        }
        let whole = gpu.profiles.iter().map(|profile| profile.mebibytes).max().unwrap_or(23_034);
        let total = device.part(gpu).map_or(whole, |(instance, _)| instance.profile.mebibytes) << 20;
        let used = processes_on(device, gpu).map(|process| process.memory).sum();
        put(to, Memory { version, total, reserved: 0, free: total - used, used })
    }

    fn nvmlDeviceGetUtilizationRates(state, device: Handle, to: *mut [u32; 2]) {
        let gpu = device.gpu(state, EITHER)?;
        require(!gpu.mode, NOT_SUPPORTED)?;
        put(to, if gpu.processes.is_empty() { [0, 0] } else { [87, 31] })
    }

    fn nvmlDeviceGetPcieThroughput(state, device: Handle, counter: u32, kibibytes: *mut u32) {
        require(!device.gpu(state, &[Kind::Gpu])?.mode, NOT_SUPPORTED)?;
        put(kibibytes, *[1000, 2000].get(counter as usize).ok_or(INVALID_ARGUMENT)?)
    }

    fn nvmlDeviceGetFieldValues(state, device: Handle, count: i32, fields: *mut Field) {
        let gpu = device.gpu(state, &[Kind::Gpu])?;
        let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64;
        for field in std::slice::from_raw_parts_mut(fields, count as usize) {
            // NVLink's counters are in KiB. Each of 4 links sends 1 a microsecond, and receives twice that.
            let known = matches!(field.id, 138 | 139) && !gpu.mode && !gpu.profiles.is_empty();
            field.result = if known { 0 } else { NOT_SUPPORTED };
            let links = if field.scope == u32::MAX { 4 } else { 1 };
            (field.kind, field.timestamp, field.latency) = (3, micros as i64, 0);
            field.value = micros % (1 << 40) * links * if field.id == 138 { 1 } else { 2 };
        }
        Ok(())
    }

    fn nvmlGpmQueryDeviceSupport(state, device: Handle, to: *mut [u32; 2]) {
        require(to.as_ref().is_some_and(|to| to[0] == 1), VERSION_MISMATCH)?;
        put(to, [1, (device.gpu(state, &[Kind::Gpu])?.architecture >= HOPPER).into()])
    }

    fn nvmlGpmSampleAlloc(_state, to: *mut *mut Sample) {
        put(to, Box::into_raw(Box::new(None)))
    }

    fn nvmlGpmSampleFree(_state, sample: *mut Sample) {
        require(!sample.is_null(), INVALID_ARGUMENT).map(|()| drop(Box::from_raw(sample)))
    }

    fn nvmlGpmSampleGet(state, device: Handle, to: *mut Sample) {
        sample(state, device, None, to)
    }

    fn nvmlGpmMigSampleGet(state, device: Handle, instance: u32, to: *mut Sample) {
        sample(state, device, Some(instance), to)
    }

    fn nvmlGpmMetricsGet(_state, request: *mut Metrics) {
        let Metrics { version, count, samples, .. } = *request;
        require(version == 1, VERSION_MISMATCH)?;
        let [Some((first, _)), Some((second, busy))] = samples.map(|sample| *sample) else { return Err(INVALID_ARGUMENT) };
        let apart = second.duration_since(first).is_ok_and(|time| time.as_millis() > 100);
        for metric in std::slice::from_raw_parts_mut((&raw mut (*request).metrics).cast::<Metric>(), count as usize) {
            let figures = [(1, 86.0), (2, 64.0), (10, 42.0), (20, 3.0), (21, 5.0)];
            let figure = figures.iter().find(|(id, _)| *id == metric.id).filter(|_| apart);
            metric.result = if figure.is_some() { 0 } else { NOT_SUPPORTED };
            metric.value = figure.filter(|_| busy).map_or(0.0, |(_, value)| *value);
            metric.names = [c"fake".as_ptr(); 3];
        }
        Ok(())
    }
}

//! Starting NVML, telling its errors apart, and the reads that nvml-wrapper lacks or gets wrong.
//!
//! The library is loaded at run time, so the binary also runs on a node without a driver. The MIG
//! calls are in `nvml_mig`.

use anyhow::{Context, Result, anyhow};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::*;
use std::mem::zeroed;

const MAX_PROCESSES: usize = 4096;

/// Calls an NVML function by name, and names it in the error.
macro_rules! call {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {
        nvml_sym($nvml.lib().$function.as_ref())
            .and_then(|function| nvml_try(function($($argument),*)))
            .context(stringify!($function))
    };
}
pub(super) use call;

/// This may never return, so only a process that can be killed calls it.
pub fn open() -> Result<Nvml> {
    Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(_) => {
            anyhow!(NoDriver("libnvidia-ml.so.1 is not installed".into()))
        }
        NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound => {
            anyhow!(NoDriver("the NVIDIA driver is not loaded".into()))
        }
        other => anyhow!("NVML does not start: {other}"),
    })
}

pub fn close(nvml: Nvml) {
    // The wrapper's `Drop` panics if the library lacks the symbol.
    if nvml.lib().nvmlShutdown.is_err() {
        std::mem::forget(nvml);
    }
}

/// The node has no driver. That is an ordinary state, unlike a driver that is there and broken.
#[derive(Debug)]
pub struct NoDriver(pub String);

impl std::fmt::Display for NoDriver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NoDriver {}

pub fn cause(error: &anyhow::Error) -> Option<&NvmlError> {
    error.downcast_ref()
}

/// Gives `None` for a call that this GPU or driver does not have.
pub fn supported<T>(result: Result<T>) -> Result<Option<T>> {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, NotSupported};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => match cause(&error) {
            Some(NotSupported | FailedToLoadSymbol(_) | FunctionNotFound) => Ok(None),
            _ => Err(error),
        },
    }
}

/// NVML's own look-up fails for every GPU once any has fallen off the bus.
pub fn find<'a>(nvml: &'a Nvml, uuid: &str) -> Result<Device<'a>> {
    let mut devices =
        (0..nvml.device_count()?).filter_map(|index| nvml.device_by_index(index).ok());
    devices
        .find(|device| device.uuid().is_ok_and(|found| found == uuid))
        .context("the GPU no longer answers")
}

/// An entry in one of the driver's lists of processes. A process can be in several.
pub struct ListedProcess {
    pub info: ProcessInfo,
    pub mps_client: bool,
    pub graphics: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ProcessList {
    Compute,
    Graphics,
    Mps,
}

/// Lists compute, graphics and MPS processes, or gives `None` if the driver cannot list the first
/// kind. The wrapper is not used, since its buffers fit only the processes that it just counted.
pub fn processes(device: &Device) -> Result<Option<Vec<ListedProcess>>> {
    let version = device.nvml().sys_driver_version();
    if version.is_ok_and(|version| overruns_process_entries(&version)) {
        return Ok(None);
    }
    let mut found = Vec::new();
    for list in [
        ProcessList::Compute,
        ProcessList::Graphics,
        ProcessList::Mps,
    ] {
        let entries = supported(read_process_list(device, list))?;
        if entries.is_none() && list == ProcessList::Compute {
            return Ok(None);
        }
        for entry in entries.unwrap_or_default() {
            found.push(ListedProcess {
                info: ProcessInfo::from(entry),
                mps_client: list == ProcessList::Mps,
                graphics: list == ProcessList::Graphics,
            });
        }
    }
    Ok(Some(found))
}

/// The 535 drivers before 535.104 write longer entries than any header describes.
fn overruns_process_entries(driver_version: &str) -> bool {
    let Some(rest) = driver_version.strip_prefix("535.") else {
        return false;
    };
    let minor = rest.split('.').next().unwrap_or_default();
    minor.parse::<u32>().is_ok_and(|minor| minor < 104)
}

fn read_process_list(device: &Device, list: ProcessList) -> Result<Vec<nvmlProcessInfo_t>> {
    let nvml = device.nvml();
    // SAFETY: the handle is live, the entries are plain data, and `count` is their number.
    unsafe {
        let mut entries = vec![zeroed::<nvmlProcessInfo_t>(); MAX_PROCESSES];
        let mut count = MAX_PROCESSES as u32;
        let handle = device.handle();
        let buffer = entries.as_mut_ptr();
        match list {
            ProcessList::Compute => call!(
                nvml,
                nvmlDeviceGetComputeRunningProcesses_v3(handle, &mut count, buffer)
            )?,
            ProcessList::Graphics => call!(
                nvml,
                nvmlDeviceGetGraphicsRunningProcesses_v3(handle, &mut count, buffer)
            )?,
            ProcessList::Mps => call!(
                nvml,
                nvmlDeviceGetMPSComputeRunningProcesses_v3(handle, &mut count, buffer)
            )?,
        }
        entries.truncate(count as usize);
        Ok(entries)
    }
}

/// The payload bytes sent and received so far on all NVLinks. The wrapper only asks for link 0.
pub fn nvlink_bytes(device: &Device) -> Option<[u64; 2]> {
    use field_id::{
        NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX as RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX as TX,
    };
    // SAFETY: the handle is live, the structs are plain data, and the union is read as the type
    // that NVML states.
    unsafe {
        let mut fields = [TX, RX].map(|id| nvmlFieldValue_t {
            fieldId: id,
            scopeId: u32::MAX,
            ..zeroed()
        });
        call!(
            device.nvml(),
            nvmlDeviceGetFieldValues(device.handle(), 2, fields.as_mut_ptr())
        )
        .ok()?;
        let wide = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        let valid = fields
            .iter()
            .all(|field| field.nvmlReturn == 0 && field.valueType == wide);
        if !valid {
            return None;
        }
        // NVML counts in kibibytes.
        Some(fields.map(|field| field.value.ullVal.wrapping_mul(1024)))
    }
}

//! Loads libcuda, checks that it is new enough, and puts its errors into words.

use anyhow::{Result, anyhow, bail, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};
use std::ffi::{CStr, c_void};

/// CUDA 12.4 added `cuFuncGetParamInfo`, without which wrong arguments would be read past their
/// end.
const OLDEST_VERSION: i32 = 12_040;

/// cudarc panics at a missing symbol, so those that we call are looked for first.
const SYMBOLS: &str = "cuCtxGetStreamPriorityRange cuCtxSetCurrent cuDeviceGet \
    cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetDefaultMemPool cuDeviceGetName \
    cuDeviceGetUuid_v2 cuDevicePrimaryCtxRetain cuEventCreate cuEventDestroy_v2 \
    cuEventElapsedTime cuEventQuery cuEventRecord cuFuncGetAttribute cuFuncGetParamInfo \
    cuFuncSetAttribute cuGetErrorName cuInit cuLaunchKernel cuMemAllocAsync cuMemFreeAsync \
    cuMemGetInfo_v2 cuMemPoolSetAttribute cuMemcpyDtoDAsync_v2 cuMemcpyDtoHAsync_v2 \
    cuMemcpyHtoDAsync_v2 cuMemsetD8Async cuModuleGetFunction cuModuleLoadDataEx cuModuleUnload \
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuStreamCreateWithPriority cuStreamDestroy_v2 \
    cuStreamSynchronize cuStreamWaitEvent";

pub trait DriverResult<T> {
    /// Turns a driver's error into "operation: CUDA_ERROR_NAME".
    fn during(self, operation: &str) -> Result<T>;
}

impl<T> DriverResult<T> for Result<T, DriverError> {
    fn during(self, operation: &str) -> Result<T> {
        self.map_err(|error| {
            let name = error.error_name();
            let name = name.map_or("a CUDA error".into(), CStr::to_string_lossy);
            anyhow!("{operation}: {name}")
        })
    }
}

/// Loads and initialises the driver. No other call may come before it.
pub fn load() -> Result<()> {
    // SAFETY: it only tries to load the library.
    let is_present = unsafe { sys::is_culib_present() };
    ensure!(
        is_present,
        "there is no NVIDIA driver here (libcuda.so.1 is missing)"
    );
    let version = version()?;
    let major = version / 1000;
    let minor = version % 1000 / 10;
    ensure!(
        version >= OLDEST_VERSION,
        "the driver has CUDA {major}.{minor}, and the launcher needs 12.4 (driver 550) or later"
    );
    for name in SYMBOLS.split_whitespace() {
        ensure!(
            has_symbol(name),
            "the driver lacks {name}; the launcher needs driver 550 or later"
        );
    }
    result::init().during("no GPU can be used")
}

/// Returns 0 for a driver that does not say.
fn version() -> Result<i32> {
    let mut version = 0;
    if has_symbol("cuDriverGetVersion") {
        // SAFETY: the symbol is there, and the pointer is to a local.
        let status = unsafe { sys::cuDriverGetVersion(&mut version) };
        if status == CUresult::CUDA_ERROR_STUB_LIBRARY {
            bail!(
                "the libcuda.so found first is the toolkit's stub; \
                 take its folder out of LD_LIBRARY_PATH"
            );
        }
    }
    Ok(version)
}

fn has_symbol(name: &str) -> bool {
    // SAFETY: the symbol is only looked for, and never called.
    unsafe { sys::culib().get::<*const c_void>(name.as_bytes()) }.is_ok()
}

/// Returns each device's name, and whether the driver can interrupt its kernels. It makes no
/// context, so it takes no memory on any GPU.
pub fn preemptible() -> Result<Vec<(String, bool)>> {
    load()?;
    read_preemptible().during("read the GPUs' attributes")
}

fn read_preemptible() -> Result<Vec<(String, bool)>, DriverError> {
    let attribute = Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED;
    let mut devices = Vec::new();
    for ordinal in 0..result::device::get_count()? {
        let device = result::device::get(ordinal)?;
        let name = result::device::get_name(device)?;
        // SAFETY: the device is the driver's own.
        let supported = unsafe { result::device::get_attribute(device, attribute) }?;
        devices.push((name, supported != 0));
    }
    Ok(devices)
}

//! The driver calls that the launcher makes, through cudarc, each made safe. None synchronises the device.
//!
//! cudarc's safe layer orders every buffer's uses by events of its own, which would hide the order that we schedule.

use super::protocol;
use crate::sched::Nanos;
use crate::sched::board::Uuid;
use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};
use cudarc::driver::sys::{
    self, CUdevice_attribute as Attribute, CUfunction_attribute, CUjit_option, CUresult,
};
use cudarc::driver::{DriverError, result};
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

/// For `cuFuncGetParamInfo`, without which wrong arguments would be read past their end.
const OLDEST: i32 = 12_040;

/// cudarc panics at a missing one, so they are looked for first.
const SYMBOLS: &str = "cuCtxGetStreamPriorityRange cuCtxSetCurrent cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount \
    cuDeviceGetDefaultMemPool cuDeviceGetName cuDeviceGetUuid_v2 cuDevicePrimaryCtxRetain cuEventCreate cuEventDestroy_v2 \
    cuEventElapsedTime cuEventQuery cuEventRecord cuFuncGetAttribute cuFuncGetParamInfo cuFuncSetAttribute cuGetErrorName cuInit \
    cuLaunchKernel cuMemAllocAsync cuMemFreeAsync cuMemGetInfo_v2 cuMemPoolSetAttribute cuMemcpyDtoDAsync_v2 \
    cuMemcpyDtoHAsync_v2 cuMemcpyHtoDAsync_v2 cuMemsetD8Async cuModuleGetFunction cuModuleLoadDataEx cuModuleUnload \
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamSynchronize \
    cuStreamWaitEvent";

/// An address on the device.
pub type Address = u64;

trait Named<T> {
    fn named(self, doing: &str) -> Result<T>;
}

impl<T> Named<T> for Result<T, DriverError> {
    fn named(self, doing: &str) -> Result<T> {
        self.map_err(|error| {
            anyhow!(
                "{doing}: {}",
                error
                    .error_name()
                    .map_or("a CUDA error".into(), CStr::to_string_lossy)
            )
        })
    }
}

fn load_driver() -> Result<()> {
    let mut version = 0;
    // SAFETY: the symbols are only looked for, but for one with this signature.
    unsafe {
        ensure!(
            sys::is_culib_present(),
            "there is no NVIDIA driver here (libcuda.so.1 is missing)"
        );
        let missing = |name: &&str| sys::culib().get::<*const c_void>(name.as_bytes()).is_err();
        if !missing(&"cuDriverGetVersion")
            && sys::cuDriverGetVersion(&mut version) == CUresult::CUDA_ERROR_STUB_LIBRARY
        {
            bail!(
                "the libcuda.so found first is the toolkit's stub; take its folder out of LD_LIBRARY_PATH"
            );
        }
        let major = version / 1000;
        let minor = version % 1000 / 10;
        ensure!(
            version >= OLDEST,
            "the driver has CUDA {major}.{minor}, and the launcher needs 12.4 (driver 550) or later"
        );
        if let Some(name) = SYMBOLS.split_whitespace().find(missing) {
            bail!("the driver lacks {name}; the launcher needs driver 550 or later");
        }
    }
    result::init().named("no GPU can be used")
}

/// Each device's name, and whether the driver can interrupt its kernels. It makes no context.
pub fn preemptible() -> Result<Vec<(String, bool)>> {
    load_driver()?;
    let ask = |ordinal| {
        let device = result::device::get(ordinal)?;
        let which = Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED;
        // SAFETY: the device is the driver's own.
        Ok((
            result::device::get_name(device)?,
            unsafe { result::device::get_attribute(device, which) }? != 0,
        ))
    };
    result::device::get_count()
        .and_then(|count| (0..count).map(ask).collect())
        .named("read the GPUs' attributes")
}

pub struct Context {
    handle: sys::CUcontext,
    pub uuid: Uuid,
    pub capability: u32,
    most_shared: i32,
    pub pool: Pool,
    pub device: protocol::Device,
    pub memory_total: u64,
    pub memory_free: u64,
    /// Most pressing first.
    pub priorities: Vec<i32>,
}

macro_rules! thread_safe {
    ($($kind:ty),*) => {$(
        // SAFETY: the driver's handles may be used from any thread that has their context.
        unsafe impl Send for $kind {}
        // SAFETY: and the driver locks them itself.
        unsafe impl Sync for $kind {}
    )*};
}
thread_safe!(Context, Pool, Stream, Module, Function);

impl Context {
    /// It lasts as long as the process.
    pub fn open(ordinal: usize) -> Result<Self> {
        load_driver()?;
        let count = result::device::get_count().named("count the GPUs")?;
        ensure!(
            ordinal < count as usize,
            "there is no device {ordinal}: CUDA sees {count}"
        );
        let device = result::device::get(ordinal as i32).named("open the GPU")?;
        // SAFETY: the device is the driver's own, and the pointers are to locals.
        unsafe {
            let attribute = |which| {
                result::device::get_attribute(device, which).named("read the GPU's attributes")
            };
            ensure!(
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
                "this GPU has no memory pools"
            );
            let handle = result::primary_ctx::retain(device).named("make a CUDA context")?;
            result::ctx::set_current(handle).named("enter the CUDA context")?;
            let pool =
                result::device::get_default_mem_pool(device).named("open the memory pool")?;
            let [major, minor] = [
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
            ];
            let most_shared =
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
            let capability = major * 10 + minor;
            let pool = Pool(pool);
            // Only this version names a MIG instance, and not its parent.
            let mut uuid = sys::CUuuid { bytes: [0; 16] };
            sys::cuDeviceGetUuid_v2(&mut uuid, device)
                .result()
                .named("read the GPU's UUID")?;
            let (free, total) = result::mem_get_info().named("read the GPU's memory")?;
            let (least, greatest) =
                result::stream::get_priority_range().named("read the stream priorities")?;
            let device = protocol::Device {
                name: result::device::get_name(device).named("read the GPU's name")?,
                multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
                    as u32,
                threads_per_multiprocessor: attribute(
                    Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                )? as u32,
            };
            let uuid = uuid.bytes.map(|byte| byte as u8);
            let priorities = (greatest..=least).collect();
            Ok(Self {
                handle,
                capability,
                most_shared,
                pool,
                uuid,
                device,
                memory_total: total as u64,
                memory_free: free as u64,
                priorities,
            })
        }
    }

    /// Each thread must, before any other call.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { result::ctx::set_current(self.handle) }.named("enter the CUDA context")
    }
}

#[derive(Clone, Copy)]
pub struct Pool(sys::CUmemoryPool);

impl Pool {
    /// What it has taken from the device beyond this, it gives back.
    pub fn keep(self, mut bytes: u64) {
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the default pool is never destroyed, and the attribute is a 64-bit integer.
        _ = unsafe { result::mem_pool::set_attribute(self.0, threshold, (&raw mut bytes).cast()) };
    }
}

/// A wrong device address is the driver's error to report, and cannot harm this process's memory.
pub struct Stream(sys::CUstream);

impl Stream {
    pub fn new(priority: i32) -> Result<Self> {
        result::stream::create_with_priority(result::stream::StreamKind::NonBlocking, priority)
            .map(Self)
            .named("make a stream")
    }

    pub fn allocate(&self, bytes: u64) -> Result<Address> {
        // SAFETY: the stream is live.
        unsafe { result::malloc_async(self.0, bytes as usize) }.named("allocate")
    }

    pub fn free(&self, address: Address) {
        // SAFETY: the stream is live.
        _ = unsafe { result::free_async(address, self.0) };
    }

    pub fn zero(&self, address: Address, bytes: u64) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { result::memset_d8_async(address, 0, bytes as usize, self.0) }
            .named("zero a buffer")
    }

    pub fn copy(&self, to: Address, from: Address, bytes: u64) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { result::memcpy_dtod_async(to, from, bytes as usize, self.0) }
            .named("copy a buffer")
    }

    pub fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: we wait for the copy while `from` is borrowed.
        unsafe { result::memcpy_htod_async(to, from, self.0) }
            .named("upload")
            .and(self.drain())
    }

    pub fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: we wait for the copy while `to` is borrowed.
        unsafe { result::memcpy_dtoh_async(to, from, self.0) }
            .named("download")
            .and(self.drain())
    }

    pub fn drain(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { result::stream::synchronize(self.0) }.named("wait for a copy")
    }

    pub fn record(&self) -> Result<Event> {
        let event = Event(
            result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).named("make an event")?,
        );
        // SAFETY: both are live.
        unsafe { result::event::record(event.0, self.0) }
            .named("record an event")
            .map(|()| event)
    }

    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        unsafe {
            result::stream::wait_event(
                self.0,
                event.0,
                sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT,
            )
        }
        .named("wait for an event")
    }

    pub fn launch(
        &self,
        function: &Function,
        grid: [u32; 3],
        block: [u32; 3],
        shared: u32,
        values: &mut [u64],
    ) -> Result<()> {
        ensure!(
            values.len() == function.sizes.len() && function.sizes.iter().all(|size| *size <= 8),
            "wrong arguments"
        );
        let mut pointers: Vec<*mut c_void> = values
            .iter_mut()
            .map(|value| std::ptr::from_mut(value).cast())
            .collect();
        // SAFETY: there is a value for each parameter, and none is wider than its value.
        unsafe {
            result::launch_kernel(
                function.handle,
                grid.into(),
                block.into(),
                shared,
                self.0,
                &mut pointers,
            )
        }
        .named("launch")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver lets its work finish.
        _ = unsafe { result::stream::destroy(self.0) };
    }
}

pub struct Event(sys::CUevent);

impl Event {
    /// An error is a fault, which no later call in this process gets past.
    pub fn happened(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match unsafe { result::event::query(self.0) } {
            Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            other => other.map(|()| true).named("a kernel faulted"),
        }
    }

    /// Both must have happened. 0 if this one was the earlier.
    pub fn since(&self, earlier: &Self) -> Result<Nanos> {
        // SAFETY: both are live.
        Ok(
            (f64::from(
                unsafe { result::event::elapsed(earlier.0, self.0) }.named("time a kernel")?,
            ) * 1e6) as Nanos,
        )
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver keeps it while a stream waits for it.
        _ = unsafe { result::event::destroy(self.0) };
    }
}

pub struct Module(sys::CUmodule);

/// Valid while its module is.
pub struct Function {
    handle: sys::CUfunction,
    /// Of its parameters, in bytes.
    pub sizes: Vec<usize>,
}

impl Module {
    /// PTX, a cubin or a fat binary. The driver takes no length, so it trusts a binary's own headers.
    pub fn load(image: &[u8]) -> Result<Self> {
        let image = [image, &[0]].concat();
        let mut log = [0u8; 4096];
        let mut module = null_mut();
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [
            log.as_mut_ptr().cast::<c_void>(),
            std::ptr::without_provenance_mut(log.len() - 1),
        ];
        // SAFETY: the image ends in a NUL, and the two options have the values that they take.
        let loaded = unsafe {
            sys::cuModuleLoadDataEx(
                &mut module,
                image.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        let log = CStr::from_bytes_until_nul(&log)
            .unwrap_or_default()
            .to_string_lossy();
        let with_log = |error: Error| {
            if log.is_empty() {
                error
            } else {
                anyhow!("{error}\n{}", log.trim_end())
            }
        };
        loaded
            .result()
            .named("load its code")
            .map(|()| Self(module))
            .map_err(with_log)
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let text = CString::new(name)
            .ok()
            .context("a function's name cannot hold a NUL")?;
        // SAFETY: the module is live.
        let handle = match unsafe { result::module::get_function(self.0, text) } {
            Err(DriverError(CUresult::CUDA_ERROR_NOT_FOUND)) => {
                bail!("the code has no kernel {name:?}; is it extern \"C\"?")
            }
            other => other.named("find the kernel")?,
        };
        let mut sizes = Vec::new();
        let mut offset = 0;
        let mut size = 0;
        loop {
            // SAFETY: the function is live, and the pointers are to locals.
            match unsafe { sys::cuFuncGetParamInfo(handle, sizes.len(), &mut offset, &mut size) } {
                CUresult::CUDA_ERROR_INVALID_VALUE => return Ok(Function { handle, sizes }),
                other => other.result().named("read the kernel's parameters")?,
            }
            sizes.push(size);
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: each job that uses it holds it until its kernels have ended.
        _ = unsafe { result::module::unload(self.0) };
    }
}

impl Function {
    /// How many of its blocks one multiprocessor runs at once.
    pub fn occupancy(&self, context: &Context, threads: u32, shared: u32) -> Result<u32> {
        let most = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        unsafe {
            // Always the most there is, since other jobs share the function.
            if shared > 0 {
                let own = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
                let own = result::function::get_function_attribute(self.handle, own)
                    .named("read its shared memory")?;
                result::function::set_function_attribute(
                    self.handle,
                    most,
                    context.most_shared - own,
                )
                .named("allow it shared memory")?;
            }
            let blocks = result::occupancy::max_active_block_per_multiprocessor(
                self.handle,
                threads as i32,
                shared as usize,
            );
            Ok(blocks.named("fit its block")? as u32)
        }
    }
}

//! The device's primary context, its memory pool, and what we read of the device at the start.

use super::driver::{self, DriverResult};
use crate::launcher::protocol;
use crate::sched::board::Uuid;
use anyhow::{Result, ensure};
use cudarc::driver::result;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as CAPABILITY_MAJOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN as MAX_SHARED_MEMORY,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR as THREADS_PER_MULTIPROCESSOR,
    CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED as HAS_MEMORY_POOLS,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as MULTIPROCESSORS,
};
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute};

pub struct Context {
    handle: sys::CUcontext,
    pub uuid: Uuid,
    /// The compute capability, which is 90 for an H100.
    pub capability: u32,
    /// The most shared memory that one block may have, in bytes.
    pub max_shared_memory: i32,
    pub pool: Pool,
    pub device: protocol::Device,
    pub memory_total: u64,
    pub memory_free: u64,
    /// The priorities that a stream may have, highest first.
    pub priorities: Vec<i32>,
}

// SAFETY: any thread may enter the context.
unsafe impl Send for Context {}
// SAFETY: the driver locks the context itself.
unsafe impl Sync for Context {}

impl Context {
    /// Opens the context and enters it. It lasts as long as the process.
    pub fn open(ordinal: usize) -> Result<Self> {
        driver::load()?;
        let count = result::device::get_count().during("count the GPUs")?;
        ensure!(
            ordinal < count as usize,
            "there is no device {ordinal}: CUDA sees {count}"
        );
        let device = result::device::get(ordinal as i32).during("open the GPU")?;
        ensure!(
            attribute(device, HAS_MEMORY_POOLS)? != 0,
            "this GPU has no memory pools"
        );

        // SAFETY: the device is the driver's own.
        let handle =
            unsafe { result::primary_ctx::retain(device) }.during("make a CUDA context")?;
        enter(handle)?;
        let pool = Pool::default_of(device)?;
        let major = attribute(device, CAPABILITY_MAJOR)? as u32;
        let minor = attribute(device, CAPABILITY_MINOR)? as u32;
        let max_shared_memory = attribute(device, MAX_SHARED_MEMORY)?;
        let uuid = uuid_of(device)?;
        let (free, total) = result::mem_get_info().during("read the GPU's memory")?;
        // A higher priority is a smaller number.
        let (lowest, highest) =
            result::stream::get_priority_range().during("read the stream priorities")?;
        Ok(Self {
            handle,
            uuid,
            capability: major * 10 + minor,
            max_shared_memory,
            pool,
            device: describe(device)?,
            memory_total: total as u64,
            memory_free: free as u64,
            priorities: (highest..=lowest).collect(),
        })
    }

    /// Each thread must call this before any other driver call.
    pub fn enter(&self) -> Result<()> {
        enter(self.handle)
    }
}

fn enter(context: sys::CUcontext) -> Result<()> {
    // SAFETY: the context is never released.
    unsafe { result::ctx::set_current(context) }.during("enter the CUDA context")
}

fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<i32> {
    // SAFETY: the device is the driver's own.
    unsafe { result::device::get_attribute(device, which) }.during("read the GPU's attributes")
}

fn uuid_of(device: CUdevice) -> Result<Uuid> {
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // Only this version of the call names a MIG instance, and not its parent.
    // SAFETY: the device is the driver's own, and the pointer is to a local.
    let status = unsafe { sys::cuDeviceGetUuid_v2(&mut uuid, device) };
    status.result().during("read the GPU's UUID")?;
    Ok(uuid.bytes.map(|byte| byte as u8))
}

fn describe(device: CUdevice) -> Result<protocol::Device> {
    Ok(protocol::Device {
        name: result::device::get_name(device).during("read the GPU's name")?,
        multiprocessors: attribute(device, MULTIPROCESSORS)? as u32,
        threads_per_multiprocessor: attribute(device, THREADS_PER_MULTIPROCESSOR)? as u32,
    })
}

/// The device's default memory pool, from which every stream allocates.
#[derive(Clone, Copy)]
pub struct Pool(sys::CUmemoryPool);

// SAFETY: any thread that has entered the context may use the pool.
unsafe impl Send for Pool {}
// SAFETY: the driver locks the pool itself.
unsafe impl Sync for Pool {}

impl Pool {
    fn default_of(device: CUdevice) -> Result<Self> {
        // SAFETY: the device is the driver's own.
        let pool = unsafe { result::device::get_default_mem_pool(device) };
        Ok(Self(pool.during("open the memory pool")?))
    }

    /// The pool gives back to the device whatever it holds beyond `bytes`.
    pub fn set_release_threshold(self, mut bytes: u64) {
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the default pool is never destroyed, and the attribute is a 64-bit integer.
        _ = unsafe { result::mem_pool::set_attribute(self.0, threshold, (&raw mut bytes).cast()) };
    }
}

//! Streams, the work that can be put on them, and the events that mark its progress.
//!
//! A wrong device address is the driver's error to report, and cannot harm this process's memory.
//! So the calls that take one are safe.

use super::driver::DriverResult;
use super::module::Function;
use crate::sched::Nanos;
use anyhow::{Result, ensure};
use cudarc::driver::result::stream::StreamKind;
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};
use std::ffi::c_void;

/// An address on the device.
pub type Address = u64;

pub struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

pub struct Stream(sys::CUstream);

// SAFETY: any thread that has entered the context may use the stream.
unsafe impl Send for Stream {}
// SAFETY: the driver locks the stream itself.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(priority: i32) -> Result<Self> {
        let stream = result::stream::create_with_priority(StreamKind::NonBlocking, priority);
        Ok(Self(stream.during("make a stream")?))
    }

    pub fn allocate(&self, bytes: u64) -> Result<Address> {
        // SAFETY: the stream is live.
        unsafe { result::malloc_async(self.0, bytes as usize) }.during("allocate")
    }

    pub fn free(&self, address: Address) {
        // SAFETY: the stream is live.
        _ = unsafe { result::free_async(address, self.0) };
    }

    pub fn zero(&self, address: Address, bytes: u64) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { result::memset_d8_async(address, 0, bytes as usize, self.0) }
            .during("zero a buffer")
    }

    pub fn copy(&self, to: Address, from: Address, bytes: u64) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { result::memcpy_dtod_async(to, from, bytes as usize, self.0) }
            .during("copy a buffer")
    }

    pub fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: we wait for the copy while `from` is borrowed, even if it reports a failure.
        let started = unsafe { result::memcpy_htod_async(to, from, self.0) }.during("upload");
        let finished = self.synchronize();
        started.and(finished)
    }

    pub fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: we wait for the copy while `to` is borrowed, even if it reports a failure.
        let started = unsafe { result::memcpy_dtoh_async(to, from, self.0) }.during("download");
        let finished = self.synchronize();
        started.and(finished)
    }

    /// Blocks this thread until the stream's work has ended.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { result::stream::synchronize(self.0) }.during("wait for a copy")
    }

    /// Returns an event that completes with the work that is on the stream so far.
    pub fn record(&self) -> Result<Event> {
        let flags = sys::CUevent_flags::CU_EVENT_DEFAULT;
        let event = Event(result::event::create(flags).during("make an event")?);
        // SAFETY: both are live.
        unsafe { result::event::record(event.0, self.0) }.during("record an event")?;
        Ok(event)
    }

    /// Makes the stream's later work wait for `event`. This thread does not wait.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both are live.
        unsafe { result::stream::wait_event(self.0, event.0, flags) }.during("wait for an event")
    }

    pub fn launch(
        &self,
        function: &Function,
        shape: LaunchShape,
        arguments: &mut [u64],
    ) -> Result<()> {
        let sizes = function.parameter_sizes();
        ensure!(
            arguments.len() == sizes.len() && sizes.iter().all(|&size| size <= size_of::<u64>()),
            "wrong arguments"
        );
        let mut pointers: Vec<*mut c_void> = arguments
            .iter_mut()
            .map(|argument| std::ptr::from_mut(argument).cast())
            .collect();
        // SAFETY: there is an argument for each parameter, and none is wider than its argument.
        let launched = unsafe {
            result::launch_kernel(
                function.handle(),
                shape.grid.into(),
                shape.block.into(),
                shape.shared_bytes,
                self.0,
                &mut pointers,
            )
        };
        launched.during("launch")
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
    /// An error here is a fault.
    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match unsafe { result::event::query(self.0) } {
            Ok(()) => Ok(true),
            Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            Err(error) => Err(error).during("a kernel faulted"),
        }
    }

    /// Both events must be complete. Returns 0 if this one was in fact the earlier.
    pub fn since(&self, earlier: &Self) -> Result<Nanos> {
        // SAFETY: both are live.
        let elapsed = unsafe { result::event::elapsed(earlier.0, self.0) };
        let milliseconds = elapsed.during("time a kernel")?;
        Ok((f64::from(milliseconds) * 1e6) as Nanos)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver keeps it while a stream waits for it.
        _ = unsafe { result::event::destroy(self.0) };
    }
}

//! The functions that we stand in for. Each passes its arguments on unchanged, and returns the driver's answer.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "every function takes C's pointers on trust"
)]

use crate::collectives::is_collective;
use crate::device::{Device, Exclusive};
use crate::memory::{Accounts, Made};
use crate::process::{device, devices, memory_limit};
use crate::real::{self, Code, Handle, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::sched::gate::{Kind, Launch};
use crate::{address, call};
use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Each body is given a closure that calls the driver, and the stream that 0 means for that name.
macro_rules! hooks {
    ($(fn $($name:ident $(@ $default:ident)?)|+ ($($parameters:tt)*) = |$real:ident $(, $zero:ident)?| $body:expr;)*) => {
        $(hooks!(@group [$($name $($default)?),+] ($($parameters)*) ($real $(, $zero)?) $body);)*

        /// The resolver answers with exported addresses, whatever name, version and flags it was asked with.
        fn hook_for(real: usize) -> usize {
            $($(if real == address!($name) {
                return $name as *const () as usize;
            })+)*
            real
        }
    };
    (@group [$($name:ident $($default:ident)?),+] $parameters:tt $names:tt $body:expr) => {
        $(hooks!(@one $name (0 $(+ $default)?) $parameters $names $body);)+
    };
    (@one $name:ident $default:tt ($($argument:ident: $kind:ty),*) ($real:ident $(, $zero:ident)?) $body:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> Code {
            let $real = || call!($name($($argument => $kind),*));
            $(let $zero = |stream: Handle| if stream == 0 { $default } else { stream };)?
            $body
        }
    };
}

/// The start of a `CUlaunchConfig`.
#[repr(C)]
pub struct Config {
    shape: [u32; 6],
    shared: u32,
    stream: Handle,
}

/// The start of a `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
pub struct Launches {
    function: Handle,
    config: Config,
}

fn current() -> Option<&'static Device> {
    device(real::device()?)
}

/// The default streams' handles mean a different stream in each context, or in each thread.
fn stream_key(context: Handle, stream: Handle) -> u64 {
    thread_local!(static THREAD: u8 = const { 0 });
    let key = match stream {
        0 | LEGACY_STREAM => context,
        PER_THREAD_STREAM => context ^ THREAD.with(|local| std::ptr::from_ref(local).addr()),
        _ => stream,
    };
    key as u64
}

/// `shape` is the grid and the block, or empty for a graph. A bug of ours must not cost the program
/// its launch.
fn launch(handle: Handle, shape: &[u32], stream: Handle, real: impl FnOnce() -> Code) -> Code {
    let own = real::context().unwrap_or(0);
    if handle == 0 || own == 0 && stream <= PER_THREAD_STREAM {
        return real();
    }
    // A launch goes to its stream's context, whichever is current, and our events must be made there.
    let context = if stream > PER_THREAD_STREAM {
        real::context_of(stream).unwrap_or(own)
    } else {
        own
    };
    let admit = || {
        let device = current()?;
        let launch = Launch {
            stream: stream_key(context, stream),
            kind: Kind::new(handle as u64, shape),
            collective: !shape.is_empty() && is_collective(handle),
        };
        Some((device, device.admit(&launch, context, stream)?))
    };
    if context != own {
        real::enter(context);
    }
    let admitted = catch_unwind(admit).ok().flatten();
    if context != own {
        real::enter(own);
    }
    let code = real();
    if let Some((device, marking)) = admitted {
        _ = catch_unwind(AssertUnwindSafe(|| device.launched(marking, code == 0)));
    }
    code
}

/// The other programs on the device make room for this one before it launches anything.
fn make_context(ordinal: c_int, real: impl FnOnce() -> Code) -> Code {
    after(real(), || {
        _ = catch_unwind(|| device(ordinal).map(Device::context_made))
    })
}

fn allocate(
    device: Option<&Device>,
    size: u64,
    real: impl FnOnce() -> Code,
    made: impl FnOnce() -> Made,
) -> Code {
    let Some(device) = device else { return real() };
    device.allocate(size, || match real() {
        0 => Ok(made()),
        code => Err(code),
    })
}

/// What a capture allocates belongs to its graph, and is not counted.
fn allocate_from(
    pool: Option<Handle>,
    size: u64,
    stream: Handle,
    real: impl FnOnce() -> Code,
) -> Code {
    let found = current()
        .filter(|_| real::capture_status(stream) == Some(0))
        .zip(pool.or_else(|| real::current_pool(real::device()?)));
    let Some((device, pool)) = found.filter(|(_, pool)| *pool != 0) else {
        return real();
    };
    allocate(Some(device), device.beyond_pool(pool, size), real, || {
        Made::FromPool(pool)
    })
}

/// Before the driver is told, since from then on it may hand the same address to another thread.
fn freeing(real: impl FnOnce() -> Code, change: impl Fn(&mut Accounts)) -> Code {
    devices().for_each(|device| device.amend(&change));
    real()
}

fn after(code: Code, then: impl FnOnce()) -> Code {
    ((code == 0).then(then), code).1
}

fn without_events(devices: impl Iterator<Item = &'static Device>, real: &dyn Fn() -> Code) -> Code {
    let _until_it_has_ended: Vec<Exclusive> = devices.filter_map(Device::give_up_events).collect();
    real()
}

fn end_primary(ordinal: c_int, real: &dyn Fn() -> Code) -> Code {
    let ours = || devices().filter(move |device| device.ordinal == ordinal);
    after(without_events(ours(), real), || {
        for device in ours() {
            if matches!(real::primary_state(ordinal), Some([_, 0])) {
                device.amend(|it| it.free_all(None));
            }
        }
    })
}

unsafe fn substitute(code: Code, found: *mut usize) -> Code {
    after(code, || {
        found
            .as_mut()
            .filter(|found| **found != 0)
            .into_iter()
            .for_each(|found| *found = hook_for(*found))
    })
}

hooks! {
    fn cuGetProcAddress(name: *const c_char, found: *mut usize, version: c_int, flags: u64) = |real| substitute(real(), found);
    fn cuGetProcAddress_v2(name: *const c_char, found: *mut usize, version: c_int, flags: u64, status: usize) =
        |real| substitute(real(), found);

    fn cuLaunchKernel | cuLaunchKernel_ptsz @ PER_THREAD_STREAM
        (function: Handle, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32, stream: Handle, values: usize, extra: usize) =
        |real, named| launch(function, &[a, b, c, x, y, z], named(stream), real);
    fn cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz @ PER_THREAD_STREAM
        (function: Handle, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32, stream: Handle, values: usize) =
        |real, named| launch(function, &[a, b, c, x, y, z], named(stream), real);
    fn cuLaunchKernelEx | cuLaunchKernelEx_ptsz @ PER_THREAD_STREAM
        (config: *const Config, function: Handle, values: usize, extra: usize) =
        |real, named| config.as_ref().map_or_else(real, |it| launch(function, &it.shape, named(it.stream), real));
    fn cuGraphLaunch | cuGraphLaunch_ptsz @ PER_THREAD_STREAM (graph: Handle, stream: Handle) =
        |real, named| launch(graph, &[], named(stream), real);
    fn cuLaunch(function: Handle) = |real| launch(function, &[1], 0, real);
    fn cuLaunchGrid(function: Handle, x: u32, y: u32) = |real| launch(function, &[x, y], 0, real);
    fn cuLaunchGridAsync(function: Handle, x: u32, y: u32, stream: Handle) = |real| launch(function, &[x, y], stream, real);
    fn cuLaunchCooperativeKernelMultiDevice(all: *const Launches, count: u32, flags: u32) =
        |real| all.as_ref().filter(|_| count > 0).map_or_else(real, |it| launch(it.function, &it.config.shape, it.config.stream, real));

    fn cuMemAlloc_v2(to: *mut u64, size: u64) = |real| allocate(current(), size, real, || Made::Plain { address: *to, size });
    fn cuMemAllocPitch_v2(to: *mut u64, pitch: *mut u64, width: u64, height: u64, element: u32) =
        |real| allocate(current(), width.saturating_mul(height), real, || Made::Plain { address: *to, size: *pitch * height });
    fn cuMemAllocAsync | cuMemAllocAsync_ptsz @ PER_THREAD_STREAM (to: usize, size: u64, stream: Handle) =
        |real, named| allocate_from(None, size, named(stream), real);
    fn cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz @ PER_THREAD_STREAM
        (to: usize, size: u64, pool: Handle, stream: Handle) = |real, named| allocate_from(Some(pool), size, named(stream), real);
    fn cuMemCreate(to: *mut u64, size: u64, properties: *const [c_int; 4], flags: u64) = |real| {
        // The third and fourth fields say where, and 1 is a device.
        let place = properties.as_ref().filter(|it| it[2] == 1).and_then(|it| device(it[3]));
        allocate(place, size, real, || Made::Physical { handle: *to })
    };
    fn cuMemFree_v2(address: u64) = |real| freeing(real, |it| it.free(address));
    fn cuMemFreeAsync | cuMemFreeAsync_ptsz (address: u64, stream: Handle) = |real| freeing(real, |it| it.free(address));
    fn cuMemRelease(handle: u64) = |real| freeing(real, |it| it.release(handle));
    fn cuMemUnmap(address: u64, size: u64) = |real| freeing(real, |it| it.unmap(address, size));
    fn cuMemMap(address: u64, size: u64, offset: u64, handle: u64, flags: u64) =
        |real| after(real(), || devices().for_each(|device| device.amend(|it| it.retain(handle, Some(address)))));
    fn cuMemRetainAllocationHandle(to: *mut u64, address: usize) =
        |real| after(real(), || devices().for_each(|device| device.amend(|it| it.retain(*to, None))));
    fn cuMemPoolDestroy(pool: Handle) = |real| (devices().for_each(|device| device.forget_pool(pool)), real()).1;
    // Programs such as vLLM size themselves from the total.
    fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) = |real| after(real(), || {
        let Some((limit, left)) = current().and_then(Device::allowance) else { return };
        [(free, left), (total, limit)].into_iter().for_each(|(to, most)| to.as_mut().into_iter().for_each(|to| *to = most.min(*to)));
    });
    // It fills in the device's properties, which PyTorch's memory fraction goes by.
    fn cuDeviceTotalMem_v2(total: *mut u64, ordinal: c_int) = |real| after(real(), || {
        if let Some(total) = total.as_mut() && let Some(limit) = memory_limit() {
            *total = limit.of(*total);
        }
    });

    fn cuDevicePrimaryCtxRetain(to: usize, ordinal: c_int) = |real| make_context(ordinal, real);
    fn cuCtxCreate_v2(to: usize, flags: u32, ordinal: c_int) = |real| make_context(ordinal, real);
    fn cuCtxCreate_v3(to: usize, affinities: usize, count: c_int, flags: u32, ordinal: c_int) =
        |real| make_context(ordinal, real);
    fn cuCtxCreate_v4(to: usize, parameters: usize, flags: u32, ordinal: c_int) = |real| make_context(ordinal, real);
    fn cuGreenCtxDestroy | cuCtxDetach (context: Handle) = |real| without_events(devices(), &real);
    fn cuCtxDestroy | cuCtxDestroy_v2 (context: Handle) =
        |real| after(without_events(devices(), &real), || devices().for_each(|device| device.amend(|it| it.free_all(Some(context)))));
    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 | cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2
        (device: c_int) = |real| end_primary(device, &real);
}

//! The functions that we stand in for. Each passes its arguments on unchanged, and returns the driver's answer.
#![allow(unsafe_op_in_unsafe_fn, reason = "every function takes C's pointers on trust")]

use crate::costs::Kind;
use crate::gate::Gate;
use crate::memory::{Accounts, Made};
use crate::process::{gate, gates};
use crate::real::{self, Code, Handle, PER_THREAD_STREAM};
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

fn current() -> Option<&'static Gate> {
    gate(real::device()?)
}

/// A bug of ours must not cost the program its launch.
fn launch(handle: Handle, shape: &[u32], stream: Handle, real: impl FnOnce() -> Code) -> Code {
    // A launch goes to its stream's context, whichever is current, and our events must be made there.
    let own = real::context().filter(|_| stream > PER_THREAD_STREAM);
    let other = own.and_then(|own| real::context_of(stream).filter(|its| *its != own));
    let admit = || {
        let gate = current().filter(|_| handle != 0)?;
        Some((gate, gate.admit(Kind::new(gate.device, handle, shape), stream)?))
    };
    other.inspect(|other| real::enter(*other));
    let admitted = catch_unwind(admit).ok().flatten();
    other.and(own).inspect(|own| real::enter(*own));
    let code = real();
    if let Some((gate, ticket)) = admitted {
        _ = catch_unwind(AssertUnwindSafe(|| gate.close(ticket, code == 0)));
    }
    code
}

fn allocate(gate: Option<&Gate>, size: u64, real: impl FnOnce() -> Code, made: impl FnOnce() -> Made) -> Code {
    let Some(gate) = gate else { return real() };
    gate.allocate(size, || match real() {
        0 => Ok(made()),
        code => Err(code),
    })
}

/// What a capture allocates belongs to its graph, and is not counted.
fn allocate_from(pool: Option<Handle>, size: u64, stream: Handle, real: impl FnOnce() -> Code) -> Code {
    let found = current()
        .filter(|_| real::capture_status(stream) == Some(0))
        .zip(pool.or_else(|| real::current_pool(real::device()?)));
    let Some((gate, pool)) = found.filter(|(_, pool)| *pool != 0) else { return real() };
    allocate(Some(gate), gate.beyond_pool(pool, size), real, || Made::FromPool(pool))
}

/// Before the driver is told, since from then on it may hand the same address to another thread.
fn freeing(real: impl FnOnce() -> Code, change: impl Fn(&mut Accounts)) -> Code {
    gates().for_each(|gate| gate.amend(&change));
    real()
}

fn after(code: Code, then: impl FnOnce()) -> Code {
    ((code == 0).then(then), code).1
}

fn without_events(gates: impl Iterator<Item = &'static Gate>, real: &dyn Fn() -> Code) -> Code {
    let gates: Vec<&Gate> = gates.filter(|gate| gate.give_up_events()).collect();
    let code = real();
    gates.into_iter().for_each(Gate::let_go);
    code
}

fn end_primary(device: c_int, real: &dyn Fn() -> Code) -> Code {
    let ours = || gates().filter(move |gate| gate.device == device);
    after(without_events(ours(), real), || {
        ours()
            .filter(|_| matches!(real::primary_state(device), Some([_, 0])))
            .for_each(|gate| gate.amend(|it| it.free_all(None)));
    })
}

unsafe fn substitute(code: Code, found: *mut usize) -> Code {
    after(code, || found.as_mut().filter(|found| **found != 0).into_iter().for_each(|found| *found = hook_for(*found)))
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
        let gate = properties.as_ref().filter(|it| it[2] == 1).and_then(|it| gate(it[3]));
        allocate(gate, size, real, || Made::Physical { handle: *to })
    };
    fn cuMemFree_v2(address: u64) = |real| freeing(real, |it| it.free(address));
    fn cuMemFreeAsync | cuMemFreeAsync_ptsz (address: u64, stream: Handle) = |real| freeing(real, |it| it.free(address));
    fn cuMemRelease(handle: u64) = |real| freeing(real, |it| it.release(handle));
    fn cuMemUnmap(address: u64, size: u64) = |real| freeing(real, |it| it.unmap(address, size));
    fn cuMemMap(address: u64, size: u64, offset: u64, handle: u64, flags: u64) =
        |real| after(real(), || gates().for_each(|gate| gate.amend(|it| it.retain(handle, Some(address)))));
    fn cuMemRetainAllocationHandle(to: *mut u64, address: usize) =
        |real| after(real(), || gates().for_each(|gate| gate.amend(|it| it.retain(*to, None))));
    fn cuMemPoolDestroy(pool: Handle) = |real| (gates().for_each(|gate| gate.forget_pool(pool)), real()).1;
    // Programs such as vLLM size themselves from the total.
    fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) = |real| after(real(), || {
        let Some((limit, left)) = current().and_then(Gate::allowance) else { return };
        [(free, left), (total, limit)].into_iter().for_each(|(to, most)| to.as_mut().into_iter().for_each(|to| *to = most.min(*to)));
    });

    fn cuGreenCtxDestroy | cuCtxDetach (context: Handle) = |real| without_events(gates(), &real);
    fn cuCtxDestroy | cuCtxDestroy_v2 (context: Handle) =
        |real| after(without_events(gates(), &real), || gates().for_each(|gate| gate.amend(|it| it.free_all(Some(context)))));
    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 | cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2
        (device: c_int) = |real| end_primary(device, &real);
}

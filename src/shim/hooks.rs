//! The functions that we stand in for. Each passes its arguments on unchanged, and returns the
//! driver's answer.
//!
//! A hook is written as `fn NAME | OTHER_NAME (PARAMETERS) = |real| BODY;`, where `real()` calls
//! the driver's function of that name. A name followed by `@ STREAM` takes stream 0 to mean that
//! one, and the body's `named(stream)` says which is meant.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "every function takes C's pointers on trust"
)]

use crate::allocation::{self, allocate, allocate_from_pool, amend_all, free};
use crate::launch::launch;
use crate::memory::Made;
use crate::process::{current_device, device, devices};
use crate::real::{Code, Handle, PER_THREAD_STREAM};
use crate::{address, call, context, log, threads};
use std::ffi::{c_char, c_int};
use std::sync::Once;

macro_rules! hooks {
    ($(
        fn $($name:ident $(@ $default:ident)?)|+ ($($parameters:tt)*)
            = |$real:ident $(, $named:ident)?| $body:expr;
    )*) => {
        $(hooks!(@group [$($name $($default)?),+] ($($parameters)*) ($real $(, $named)?) $body);)*

        /// The name and address of our stand-in for one of the driver's functions. The resolver
        /// answers with exported addresses, whatever name, version and flags it was asked with.
        fn hook_for(real: usize) -> Option<(&'static str, usize)> {
            $($(if real == address!($name) {
                return Some((stringify!($name), $name as *const () as usize));
            })+)*
            None
        }
    };
    (@group [$($name:ident $($default:ident)?),+] $parameters:tt $names:tt $body:expr) => {
        $(hooks!(@one $name (0 $(+ $default)?) $parameters $names $body);)+
    };
    (@one $name:ident $default:tt ($($argument:ident: $kind:ty),*)
        ($real:ident $(, $named:ident)?) $body:expr
    ) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> Code {
            static CALLED: Once = Once::new();
            CALLED.call_once(|| log::note(format_args!("hooked {}", stringify!($name))));
            threads::unblock_bus_errors();
            let $real = || call!($name($($argument => $kind),*));
            $(let $named = |stream: Handle| if stream == 0 { $default } else { stream };)?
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

/// The start of a `CUmemAllocationProp`.
#[repr(C)]
pub struct Properties {
    kind: c_int,
    handle_kinds: c_int,
    location_kind: c_int,
    location: c_int,
}

const ON_A_DEVICE: c_int = 1;

fn on_success(code: Code, then: impl FnOnce()) -> Code {
    if code == 0 {
        then();
    }
    code
}

/// Puts our stand-in in place of the resolver's answer.
fn substitute(found: Option<&mut usize>) {
    if let Some(found) = found
        && *found != 0
        && let Some((name, hook)) = hook_for(*found)
    {
        log::note(format_args!("gave the resolver's caller our {name}"));
        *found = hook;
    }
}

hooks! {
    fn cuGetProcAddress(name: *const c_char, found: *mut usize, version: c_int, flags: u64)
        = |real| on_success(real(), || substitute(found.as_mut()));
    fn cuGetProcAddress_v2(
        name: *const c_char, found: *mut usize, version: c_int, flags: u64, status: usize
    ) = |real| on_success(real(), || substitute(found.as_mut()));

    fn cuLaunchKernel | cuLaunchKernel_ptsz @ PER_THREAD_STREAM (
        function: Handle, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32,
        stream: Handle, values: usize, extra: usize
    ) = |real, named| launch(function, &[a, b, c, x, y, z], named(stream), real);
    fn cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz @ PER_THREAD_STREAM (
        function: Handle, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32,
        stream: Handle, values: usize
    ) = |real, named| launch(function, &[a, b, c, x, y, z], named(stream), real);
    fn cuLaunchKernelEx | cuLaunchKernelEx_ptsz @ PER_THREAD_STREAM (
        config: *const Config, function: Handle, values: usize, extra: usize
    ) = |real, named| match config.as_ref() {
        Some(config) => launch(function, &config.shape, named(config.stream), real),
        None => real(),
    };
    fn cuGraphLaunch | cuGraphLaunch_ptsz @ PER_THREAD_STREAM (graph: Handle, stream: Handle)
        = |real, named| launch(graph, &[], named(stream), real);
    fn cuLaunch(function: Handle) = |real| launch(function, &[1], 0, real);
    fn cuLaunchGrid(function: Handle, x: u32, y: u32) = |real| launch(function, &[x, y], 0, real);
    fn cuLaunchGridAsync(function: Handle, x: u32, y: u32, stream: Handle)
        = |real| launch(function, &[x, y], stream, real);
    fn cuLaunchCooperativeKernelMultiDevice(all: *const Launches, count: u32, flags: u32) = |real| {
        match all.as_ref() {
            Some(first) if count > 0 => {
                launch(first.function, &first.config.shape, first.config.stream, real)
            }
            _ => real(),
        }
    };

    fn cuMemAlloc_v2(to: *mut u64, size: u64)
        = |real| allocate(current_device(), size, real, || Made::Plain { address: *to, size });
    fn cuMemAllocPitch_v2(to: *mut u64, pitch: *mut u64, width: u64, height: u64, element: u32)
    = |real| {
        let made = || Made::Plain { address: *to, size: *pitch * height };
        allocate(current_device(), width.saturating_mul(height), real, made)
    };
    fn cuMemAllocAsync | cuMemAllocAsync_ptsz @ PER_THREAD_STREAM (
        to: usize, size: u64, stream: Handle
    ) = |real, named| allocate_from_pool(None, size, named(stream), real);
    fn cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz @ PER_THREAD_STREAM (
        to: usize, size: u64, pool: Handle, stream: Handle
    ) = |real, named| allocate_from_pool(Some(pool), size, named(stream), real);
    fn cuMemCreate(to: *mut u64, size: u64, properties: *const Properties, flags: u64) = |real| {
        let place = match properties.as_ref() {
            Some(asked) if asked.location_kind == ON_A_DEVICE => device(asked.location),
            _ => None,
        };
        allocate(place, size, real, || Made::Physical { handle: *to })
    };
    fn cuMemFree_v2(address: u64) = |real| free(real, |accounts| accounts.free(address));
    fn cuMemFreeAsync | cuMemFreeAsync_ptsz (address: u64, stream: Handle)
        = |real| free(real, |accounts| accounts.free(address));
    fn cuMemRelease(handle: u64) = |real| free(real, |accounts| accounts.release(handle));
    fn cuMemUnmap(address: u64, size: u64)
        = |real| free(real, |accounts| accounts.unmap(address, size));
    fn cuMemMap(address: u64, size: u64, offset: u64, handle: u64, flags: u64) = |real| {
        on_success(real(), || amend_all(|accounts| accounts.retain(handle, Some(address))))
    };
    fn cuMemRetainAllocationHandle(to: *mut u64, address: usize)
        = |real| on_success(real(), || amend_all(|accounts| accounts.retain(*to, None)));
    fn cuMemPoolDestroy(pool: Handle) = |real| allocation::destroy_pool(pool, real);
    fn cuMemGetInfo_v2(unused: *mut u64, total: *mut u64)
        = |real| on_success(real(), || allocation::clamp_info(unused.as_mut(), total.as_mut()));
    fn cuDeviceTotalMem_v2(total: *mut u64, ordinal: c_int)
        = |real| on_success(real(), || allocation::clamp_total(total.as_mut()));

    fn cuDevicePrimaryCtxRetain(to: usize, ordinal: c_int) = |real| context::create(ordinal, real);
    fn cuCtxCreate_v2(to: usize, flags: u32, ordinal: c_int)
        = |real| context::create(ordinal, real);
    fn cuCtxCreate_v3(to: usize, affinities: usize, count: c_int, flags: u32, ordinal: c_int)
        = |real| context::create(ordinal, real);
    fn cuCtxCreate_v4(to: usize, parameters: usize, flags: u32, ordinal: c_int)
        = |real| context::create(ordinal, real);
    fn cuGreenCtxDestroy | cuCtxDetach (handle: Handle)
        = |real| context::without_events(devices(), real);
    fn cuCtxDestroy | cuCtxDestroy_v2 (handle: Handle) = |real| context::destroy(handle, real);
    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2
        | cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2 (ordinal: c_int)
        = |real| context::release_primary(ordinal, real);
}

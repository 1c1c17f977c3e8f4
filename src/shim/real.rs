//! The real driver's functions.

use crate::sched::board::Uuid;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub type Code = c_int;
/// Any of the driver's opaque pointers.
pub type Handle = usize;
pub const OUT_OF_MEMORY: Code = 2;
pub const NOT_READY: Code = 600;
pub const NOT_SUPPORTED: Code = 801;
pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
}

const LAZY_AND_LOADED: c_int = 5;

/// Keeps the shim, and with it the driver, loaded for good. Until then a program may close a driver
/// that does not work, such as the toolkit's stub, and open another.
pub fn stay_loaded() {
    const NEVER_UNLOAD: c_int = 0x1000;
    // SAFETY: the name ends in a NUL, and we are the first library that has it.
    unsafe { dlopen(c"libcuda.so.1".as_ptr(), LAZY_AND_LOADED | NEVER_UNLOAD) };
}

/// 0 if the driver lacks it. `name` ends in a NUL.
pub fn find(cache: &AtomicUsize, name: &str) -> usize {
    const MISSING: usize = 1;
    if cache.load(Relaxed) == 0 {
        // SAFETY: both names end in a NUL, and the driver stays loaded for as long as we do.
        let found = unsafe {
            let library = dlopen(
                concat!(env!("GPUWFQ_DRIVER"), "\0").as_ptr().cast(),
                LAZY_AND_LOADED,
            );
            if library.is_null() {
                0
            } else {
                let address = dlsym(library, name.as_ptr().cast());
                dlclose(library);
                address as usize
            }
        };
        cache.store(found.max(MISSING), Relaxed);
    }
    Some(cache.load(Relaxed))
        .filter(|address| *address != MISSING)
        .unwrap_or(0)
}

#[macro_export]
macro_rules! address {
    ($name:ident) => {{
        static CACHE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        $crate::real::find(&CACHE, concat!(stringify!($name), "\0"))
    }};
}

/// Calls the driver. The types given must be those of the function's parameters.
#[macro_export]
macro_rules! call {
    ($name:ident($($argument:expr => $kind:ty),*)) => {
        match $crate::address!($name) {
            0 => $crate::real::NOT_SUPPORTED,
            address => {
                type Function = unsafe extern "C" fn($($kind),*) -> $crate::real::Code;
                std::mem::transmute::<usize, Function>(address)($($argument),*)
            }
        }
    };
}

/// Defines safe functions for the calls that write one result, through the pointer named after
/// `into`, and otherwise take only handles and numbers.
macro_rules! getters {
    ($(
        fn $ours:ident($($argument:ident: $kind:ty),*) -> $result:ty
            = $name:ident($($passed:expr => $passed_kind:ty),*) into $out:ident;
    )*) => {$(
        pub fn $ours($($argument: $kind),*) -> Option<$result> {
            let mut result = <$result>::default();
            let $out = &raw mut result;
            // SAFETY: the types are those of cuda.h, the pointer is to a local, and the handles are
            // the program's own.
            let code = unsafe { call!($name($($passed => $passed_kind),*)) };
            (code == 0).then_some(result)
        }
    )*};
}

getters! {
    fn device() -> c_int = cuCtxGetDevice(to => *mut c_int) into to;
    fn context() -> Handle = cuCtxGetCurrent(to => *mut Handle) into to;
    fn context_of(stream: Handle) -> Handle
        = cuStreamGetCtx(stream => Handle, to => *mut Handle) into to;
    fn uuid(device: c_int) -> Uuid = cuDeviceGetUuid_v2(to => *mut Uuid, device => c_int) into to;
    fn total_memory(device: c_int) -> u64
        = cuDeviceTotalMem_v2(to => *mut u64, device => c_int) into to;
    fn capture_status(stream: Handle) -> c_int
        = cuStreamIsCapturing(stream => Handle, to => *mut c_int) into to;
    fn timed_event() -> Handle = cuEventCreate(to => *mut Handle, 0 => u32) into to;
    fn milliseconds(from: Handle, until: Handle) -> f32
        = cuEventElapsedTime(to => *mut f32, from => Handle, until => Handle) into to;
    fn device_address(memory: *mut c_void) -> u64
        = cuMemHostGetDevicePointer_v2(to => *mut u64, memory => *mut c_void, 0 => u32) into to;
    fn current_pool(device: c_int) -> Handle
        = cuDeviceGetMemPool(to => *mut Handle, device => c_int) into to;
    fn pool_attribute(pool: Handle, which: c_int) -> u64
        = cuMemPoolGetAttribute(pool => Handle, which => c_int, to => *mut u64) into to;
    fn function_name(function: Handle) -> usize
        = cuFuncGetName(to => *mut usize, function => Handle) into to;
    fn kernel_name(kernel: Handle) -> usize
        = cuKernelGetName(to => *mut usize, kernel => Handle) into to;
    fn primary_state(device: c_int) -> [c_int; 2] = cuDevicePrimaryCtxGetState(
        device => c_int, to.cast() => *mut c_int, to.cast::<c_int>().add(1) => *mut c_int
    ) into to;
}

/// The runtime passes library kernels where functions are expected.
pub fn is_collective(function: Handle) -> bool {
    let name = function_name(function)
        .or_else(|| kernel_name(function))
        .filter(|name| *name != 0);
    // SAFETY: the driver's names end in a NUL, and last as long as their kernels.
    let name = name.map_or(c"", |name| unsafe { CStr::from_ptr(name as *const c_char) });
    let has = |word: &str| {
        name.to_bytes()
            .windows(word.len())
            .any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    ["nccl", "nvshmem", "cross_device_reduce"]
        .into_iter()
        .any(has)
}

pub fn record(event: Handle, stream: Handle) -> bool {
    // SAFETY: the event is ours, and the stream is the one that the program is launching on.
    unsafe { call!(cuEventRecord(event => Handle, stream => Handle)) == 0 }
}

/// Lets the current context's GPU read host memory, and returns the address that it uses.
pub fn share_with_device(memory: *mut c_void, size: usize) -> Option<u64> {
    const DEVICE_MAP: u32 = 2;
    const ALREADY_REGISTERED: Code = 712;
    // SAFETY: the memory is ours, and is never freed.
    let code = unsafe {
        call!(cuMemHostRegister_v2(memory => *mut c_void, size => usize, DEVICE_MAP => u32))
    };
    if code == 0 || code == ALREADY_REGISTERED {
        device_address(memory)
    } else {
        None
    }
}

/// Makes the stream wait until the word has reached `value`, counting cyclically.
pub fn wait_for_value(stream: Handle, address: u64, value: u32) -> bool {
    const AT_LEAST: u32 = 0;
    // SAFETY: the address is a registered word's, and the program is launching on the stream.
    unsafe {
        call!(cuStreamWaitValue32_v2(stream => Handle, address => u64, value => u32, AT_LEAST => u32))
            == 0
    }
}

pub fn query(event: Handle) -> Code {
    // SAFETY: our events are destroyed before their context is.
    unsafe { call!(cuEventQuery(event => Handle)) }
}

pub fn destroy_event(event: Handle) {
    // SAFETY: it is ours, and is not used again.
    unsafe { call!(cuEventDestroy_v2(event => Handle)) };
}

pub fn enter(context: Handle) {
    // SAFETY: it is null, or a live context of the program.
    unsafe { call!(cuCtxSetCurrent(context => Handle)) };
}

/// Otherwise our calls would ruin a capture that another thread is making.
pub fn relaxed<T>(work: impl FnOnce() -> T) -> T {
    let mut mode: c_int = 2;
    // SAFETY: the pointer is to a local.
    let mut exchange =
        || unsafe { call!(cuThreadExchangeStreamCaptureMode(&raw mut mode => *mut c_int)) };
    let exchanged = exchange() == 0;
    let result = work();
    if exchanged {
        exchange();
    }
    result
}

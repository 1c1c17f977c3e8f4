//! What tinygrad and Numba ask of the driver as they start, beyond what other programs do.

use crate::devices::{cuCtxSetCurrent, cuDevicePrimaryCtxRetain, cuGetErrorName};
use crate::*;
use std::cell::RefCell;
use std::ffi::c_char;

thread_local! {
    /// The devices of the contexts that lie under the thread's current one.
    static BELOW: RefCell<Vec<Option<usize>>> = const { RefCell::new(Vec::new()) };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorString(code: Code, to: *mut *const c_char) -> Code {
    cuGetErrorName(code, to)
}

/// A device has only one context here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCtxCreate_v2(to: *mut usize, _flags: u32, device: i32) -> Code {
    match cuDevicePrimaryCtxRetain(to, device) {
        0 => cuCtxPushCurrent_v2(*to),
        code => code,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCtxPushCurrent_v2(context: usize) -> Code {
    BELOW.with_borrow_mut(|below| below.push(CURRENT.get()));
    cuCtxSetCurrent(context)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxSynchronize() -> Code {
    block("cuCtxSynchronize", |driver| {
        let mut streams = driver.context()?.streams.values();
        require(streams.all(|stream| stream.is_drained()), NOT_READY)
    })
}

/// Numba takes its address as it starts, and never calls it here.
#[unsafe(no_mangle)]
pub extern "C" fn cuIpcOpenMemHandle_v2() -> Code {
    NOT_SUPPORTED
}

cuda! {
    fn cuCtxPopCurrent_v2(_driver, to: *mut usize) {
        let device = CURRENT.replace(BELOW.with_borrow_mut(Vec::pop).flatten());
        let context = 0x100 + device.ok_or(INVALID_CONTEXT)?;
        if to.is_null() { Ok(()) } else { put(to, context) }
    }

    fn cuDeviceComputeCapability(_driver, major: *mut i32, minor: *mut i32, _device: i32) {
        put(major, 9).and(put(minor, 0))
    }
}

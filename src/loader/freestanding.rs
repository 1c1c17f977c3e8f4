//! What the compiler expects of a libc and of std, which the loader does without.
//!
//! `no_builtins` keeps these loops from being turned back into calls to themselves.

use core::ffi::{c_char, c_int};

/// Nothing in the loader indexes past an end or unwraps, so this is only for the linker.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::sys::exit(127)
}

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, count: usize) -> *mut u8 {
    for index in 0..count {
        // SAFETY: the contract is C's.
        unsafe { *to.add(index) = *from.add(index) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: c_int, count: usize) -> *mut u8 {
    for index in 0..count {
        // SAFETY: the contract is C's.
        unsafe { *to.add(index) = byte as u8 };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(one: *const u8, other: *const u8, count: usize) -> c_int {
    for index in 0..count {
        // SAFETY: the contract is C's.
        let difference = unsafe { c_int::from(*one.add(index)) - c_int::from(*other.add(index)) };
        if difference != 0 {
            return difference;
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(one: *const u8, other: *const u8, count: usize) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe { memcmp(one, other, count) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const c_char) -> usize {
    let mut length = 0;
    // SAFETY: the contract is C's.
    while unsafe { *text.add(length) } != 0 {
        length += 1;
    }
    length
}

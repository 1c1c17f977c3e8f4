//! Keeps the unwinder, which is linked into the shim, from needing a newer glibc than the rest.
//!
//! It finds a frame's object with `_dl_find_object`, which came with glibc 2.35. `build.rs` sends
//! those calls here. Without that function, a panic of ours cannot be caught.

use std::ffi::{c_char, c_int, c_void};

type Find = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __wrap__dl_find_object(address: *mut c_void, found: *mut c_void) -> c_int {
    const NOT_FOUND: c_int = -1;
    // SAFETY: the name ends in a NUL, the type is glibc's, and the arguments are passed on.
    unsafe {
        let symbol = dlsym(std::ptr::null_mut(), c"_dl_find_object".as_ptr());
        let find = std::mem::transmute::<*mut c_void, Option<Find>>(symbol);
        find.map_or(NOT_FOUND, |find| find(address, found))
    }
}

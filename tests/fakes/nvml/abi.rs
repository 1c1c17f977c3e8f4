//! Reads and writes through the caller's pointers. A null one is `INVALID_ARGUMENT`.

use crate::state::*;
use std::ffi::{CStr, c_char};

pub unsafe fn put<T>(to: *mut T, value: T) -> Result<(), Code> {
    require(!to.is_null(), INVALID_ARGUMENT)?;
    to.write(value);
    Ok(())
}

/// It trusts that the buffer is long enough, as NVML's MIG calls do.
pub unsafe fn put_all<T>(to: *mut T, count: *mut u32, items: Vec<T>) -> Result<(), Code> {
    put(count, items.len() as u32)?;
    for (index, item) in items.into_iter().enumerate() {
        put(to.wrapping_add(index), item)?;
    }
    Ok(())
}

/// With a null buffer, the caller asks only for the count.
pub unsafe fn put_all_or_count<T>(to: *mut T, count: *mut u32, items: Vec<T>) -> Result<(), Code> {
    if to.is_null() {
        put(count, items.len() as u32)
    } else {
        put_all(to, count, items)
    }
}

pub unsafe fn put_text(to: *mut c_char, room: u32, text: &str) -> Result<(), Code> {
    require(!to.is_null(), INVALID_ARGUMENT)?;
    require(text.len() < room as usize, INSUFFICIENT_SIZE)?;
    to.copy_from(text.as_ptr().cast(), text.len());
    put(to.add(text.len()), 0)
}

pub unsafe fn read_text(from: *const c_char) -> Result<String, Code> {
    require(!from.is_null(), INVALID_ARGUMENT)?;
    Ok(CStr::from_ptr(from).to_string_lossy().into_owned())
}

/// Makes a struct's `char[N]`.
pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

/// A versioned struct starts with a word that holds its size and its version. Returns that word.
pub unsafe fn require_version_2<T>(of: *const T, otherwise: Code) -> Result<u32, Code> {
    let version = size_of::<T>() as u32 | 2 << 24;
    require(!of.is_null(), INVALID_ARGUMENT)?;
    require(*of.cast::<u32>() == version, otherwise)?;
    Ok(version)
}

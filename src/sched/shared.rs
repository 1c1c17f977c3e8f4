//! Files as shared memory, and the clock that all processes agree on.

use super::{Nanos, truncation};
use std::ffi::{c_int, c_void};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::null_mut;

/// # Safety
/// Any bytes are a valid value, and it is only ever changed through atomics.
pub unsafe trait Plain: Sync + Sized {}

// As on Linux for x86-64 and AArch64.
const READ: c_int = 1;
const WRITE: c_int = 2;
const SHARED_FIXED: c_int = 0x11;
const SHARED_ANONYMOUS: c_int = 0x21;
const PRIVATE_ANONYMOUS: c_int = 0x22;
const CLOCK_MONOTONIC: c_int = 1;

unsafe extern "C" {
    fn mmap(
        at: *mut c_void,
        length: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn munmap(at: *mut c_void, length: usize) -> c_int;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
}

pub fn now() -> Nanos {
    let mut time = [0; 2];
    // SAFETY: the array has the layout of a timespec.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    time[0] as u64 * super::SECOND + time[1] as u64
}

/// Opens a file that must be as long as a `T`.
pub fn open_for<T>(path: &Path, writable: bool) -> io::Result<File> {
    let file = File::options().read(true).write(writable).open(path)?;
    if file.metadata()?.len() != size_of::<T>() as u64 {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it has the wrong size",
        ));
    }
    Ok(file)
}

pub struct Mapped<T: Plain>(*mut T);

// SAFETY: the mapping belongs to the process, and `Plain` values may be shared between threads.
unsafe impl<T: Plain> Send for Mapped<T> {}

impl<T: Plain> Mapped<T> {
    /// Zeroed, and this process's alone.
    pub fn private() -> io::Result<Self> {
        Self::anonymous(PRIVATE_ANONYMOUS)
    }

    /// Zeroed, and never copied on write after a fork, which would part it from a pinned page.
    #[allow(dead_code, reason = "only the shim pins memory")]
    pub fn pinnable() -> io::Result<Self> {
        Self::anonymous(SHARED_ANONYMOUS)
    }

    /// Zeroed and this process's alone, until [`Self::replace_with`] puts a file there.
    pub fn guarded() -> io::Result<Self> {
        let mapped = Self::private()?;
        truncation::guard(mapped.0 as usize, size_of::<T>());
        Ok(mapped)
    }

    /// Without `writable`, the value must only be read.
    #[allow(dead_code, reason = "the shim follows its files")]
    pub fn open(path: &Path, writable: bool) -> io::Result<Self> {
        let mapped = Self::guarded()?;
        mapped.replace_with(path, writable)?;
        Ok(mapped)
    }

    /// Maps a file in place of what is here, at one stroke, and returns what file that is.
    pub fn replace_with(&self, path: &Path, writable: bool) -> io::Result<Metadata> {
        let file = open_for::<T>(path, writable)?;
        let metadata = file.metadata()?;
        let protection = if writable { READ | WRITE } else { READ };
        let length = size_of::<T>();
        let fd = file.as_raw_fd();
        // SAFETY: it replaces only our own mapping, and `Plain` allows any contents.
        let at = unsafe { mmap(self.0.cast(), length, protection, SHARED_FIXED, fd, 0) };
        if at as isize == -1 {
            return Err(io::Error::last_os_error());
        }
        Ok(metadata)
    }

    /// Whether a page of the file could not be had since the last call, so that this became zeroes.
    pub fn take_loss(&self) -> bool {
        truncation::take_loss(self.0 as usize)
    }

    fn anonymous(flags: c_int) -> io::Result<Self> {
        // SAFETY: the kernel chooses a place, so nothing is overwritten.
        let at = unsafe { mmap(null_mut(), size_of::<T>(), READ | WRITE, flags, -1, 0) };
        if at as isize == -1 {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self(at.cast()))
        }
    }

    #[allow(dead_code, reason = "only the shim and the tests keep memory for good")]
    pub fn leak(self) -> &'static T {
        // SAFETY: it is never unmapped now.
        unsafe { &*std::mem::ManuallyDrop::new(self).0 }
    }
}

impl<T: Plain> std::ops::Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned and long enough, and `Plain` allows any contents.
        unsafe { &*self.0 }
    }
}

impl<T: Plain> Drop for Mapped<T> {
    fn drop(&mut self) {
        truncation::forget(self.0 as usize);
        // SAFETY: no borrow of it is left.
        unsafe { munmap(self.0.cast(), size_of::<T>()) };
    }
}

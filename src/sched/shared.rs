//! Files as shared memory, and the clock that all processes agree on.

use super::Nanos;
use std::ffi::{c_int, c_void};
use std::fs::OpenOptions;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// # Safety
/// Any bytes are a valid value, and it is only ever changed through atomics.
pub unsafe trait Plain: Sync + Sized {}

// As on Linux for x86-64 and AArch64.
const READ: c_int = 1;
const WRITE: c_int = 2;
const SHARED: c_int = 1;
const PRIVATE_ANONYMOUS: c_int = 0x22;
const FIXED: c_int = 0x10;
const SIGBUS: c_int = 7;
const WITH_INFO_ON_STACK: c_int = 0x0800_0004;
const CLOCK_MONOTONIC: c_int = 1;

#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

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
    fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
    fn raise(signal: c_int) -> c_int;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
}

pub fn now() -> Nanos {
    let mut time = [0; 2];
    // SAFETY: the array has the layout of a timespec.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    time[0] as u64 * super::SECOND + time[1] as u64
}

pub struct Mapped<T: Plain>(*mut T);

impl<T: Plain> Mapped<T> {
    /// Zeroed, and this process's alone.
    pub fn private() -> io::Result<Self> {
        Self::map(READ | WRITE, PRIVATE_ANONYMOUS, -1)
    }

    /// Without `writable`, the value must only be read.
    pub fn open(path: &Path, writable: bool) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(writable).open(path)?;
        if file.metadata()?.len() != size_of::<T>() as u64 {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it has the wrong size",
            ));
        }
        let mapped = Self::map(
            if writable { READ | WRITE } else { READ },
            SHARED,
            file.as_raw_fd(),
        )?;
        guard(mapped.0 as usize, size_of::<T>());
        Ok(mapped)
    }

    fn map(protection: c_int, flags: c_int, fd: c_int) -> io::Result<Self> {
        // SAFETY: the kernel chooses a place, so nothing is overwritten.
        let at = unsafe { mmap(null_mut(), size_of::<T>(), protection, flags, fd, 0) };
        if at as isize == -1 {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self(at.cast()))
        }
    }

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
        GUARDED
            .iter()
            .for_each(|[start, _]| _ = start.compare_exchange(self.0 as usize, 0, SeqCst, SeqCst));
        // SAFETY: no borrow of it is left.
        unsafe { munmap(self.0.cast(), size_of::<T>()) };
    }
}

/// Starts and lengths.
static GUARDED: [[AtomicUsize; 2]; 8] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; 8];
static EARLIER: OnceLock<Action> = OnceLock::new();

/// Whoever may write a file may truncate it, and then a touch of its mapping is a SIGBUS. We go on with zeroes instead.
fn guard(start: usize, length: usize) {
    let free = GUARDED
        .iter()
        .find(|[at, _]| at.compare_exchange(0, start, SeqCst, SeqCst).is_ok());
    free.inspect(|[_, room]| room.store(length, SeqCst));
    EARLIER.get_or_init(|| {
        let ours = Action {
            handler: on_bus_error as *const () as usize,
            flags: WITH_INFO_ON_STACK,
            ..Action::default()
        };
        let mut earlier = Action::default();
        // SAFETY: both have the layout of a sigaction, and the handler makes only system calls.
        unsafe { sigaction(SIGBUS, &ours, &mut earlier) };
        earlier
    });
}

type Handler = unsafe extern "C" fn(c_int, *const [usize; 3], *const c_void);

unsafe extern "C" fn on_bus_error(signal: c_int, info: *const [usize; 3], context: *const c_void) {
    // SAFETY: the third word of a SIGBUS's siginfo is the address. A guarded range holds only `Plain` data.
    unsafe {
        let mut ranges = GUARDED
            .iter()
            .map(|[start, length]| (start.load(SeqCst), length.load(SeqCst)));
        let hit = ranges
            .find(|(start, length)| *start != 0 && (*start..start + length).contains(&(*info)[2]));
        let zeroed = |(start, length)| {
            mmap(
                start as *mut c_void,
                length,
                READ | WRITE,
                PRIVATE_ANONYMOUS | FIXED,
                -1,
                0,
            )
        };
        if hit.is_none_or(|range| zeroed(range) as isize == -1) {
            // Not ours. 0 and 1 are the default action and "ignore".
            if let Some(earlier) = EARLIER.get().filter(|earlier| earlier.handler > 1) {
                return std::mem::transmute::<usize, Handler>(earlier.handler)(
                    signal, info, context,
                );
            }
            sigaction(
                SIGBUS,
                EARLIER.get().map_or(null(), |earlier| earlier),
                null_mut(),
            );
            raise(SIGBUS);
        }
    }
}

//! A word in shared memory on which waiting clients sleep.
//!
//! Whoever changes what others wait for rings it. Every sleep also has a time limit, so a ringer
//! that dies, or garbage in the word, costs one such limit and no more.

use super::{Nanos, SECOND};
use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

#[cfg(target_arch = "x86_64")]
const FUTEX: c_long = 202;
#[cfg(target_arch = "aarch64")]
const FUTEX: c_long = 98;
const WAIT: c_long = 0;
const WAKE: c_long = 1;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

#[repr(C)]
pub struct Bell {
    rings: AtomicU32,
    /// Not 0 if someone may be asleep. Ringing makes no system call otherwise.
    sleepers: AtomicU32,
}

impl Bell {
    /// Read this before deciding to sleep, so that a ring in between is not missed.
    pub fn rings(&self) -> u32 {
        self.rings.load(SeqCst)
    }

    pub fn ring(&self) {
        self.rings.fetch_add(1, SeqCst);
        if self.sleepers.swap(0, SeqCst) != 0 {
            // SAFETY: the kernel uses only the word's address.
            unsafe { syscall(FUTEX, self.rings.as_ptr(), WAKE, c_long::from(c_int::MAX)) };
        }
    }

    /// Returns after `time`, or once the count of rings is no longer `seen`.
    #[allow(dead_code, reason = "only the shim sleeps here")]
    pub fn sleep(&self, seen: u32, time: Nanos) {
        let limit = [(time / SECOND) as i64, (time % SECOND) as i64];
        self.sleepers.store(1, SeqCst);
        // SAFETY: the word is aligned and mapped, and the array has the layout of a timespec.
        unsafe {
            syscall(
                FUTEX,
                self.rings.as_ptr(),
                WAIT,
                c_long::from(seen),
                &raw const limit,
            )
        };
    }
}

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

/// Someone may be asleep. Ringing makes no system call otherwise. It shares the word with the count
/// of rings, so that no ring can fall between setting it and going to sleep.
const SLEEPERS: u32 = 1;

#[repr(C)]
pub struct Bell(AtomicU32);

impl Bell {
    /// Read this before deciding to sleep, so that a ring in between is not missed.
    pub fn rings(&self) -> u32 {
        self.0.load(SeqCst) & !SLEEPERS
    }

    pub fn ring(&self) {
        let ring = |word: u32| Some((word | SLEEPERS).wrapping_add(1));
        let before = self
            .0
            .fetch_update(SeqCst, SeqCst, ring)
            .unwrap_or(SLEEPERS);
        if before & SLEEPERS != 0 {
            // SAFETY: the kernel uses only the word's address.
            unsafe { syscall(FUTEX, self.0.as_ptr(), WAKE, c_long::from(c_int::MAX)) };
        }
    }

    /// Returns after `time`, or once the count of rings is no longer `seen`.
    #[allow(dead_code, reason = "only the shim sleeps here")]
    pub fn sleep(&self, seen: u32, time: Nanos) {
        let limit = [(time / SECOND) as i64, (time % SECOND) as i64];
        let expected = c_long::from(seen | SLEEPERS);
        self.0.fetch_or(SLEEPERS, SeqCst);
        // SAFETY: the word is aligned and mapped, and the array has the layout of a timespec.
        unsafe { syscall(FUTEX, self.0.as_ptr(), WAIT, expected, &raw const limit) };
    }
}

//! The shim's own threads and locks, made so that they cannot disturb the program.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::os::unix::thread::{JoinHandleExt, RawPthread};
use std::sync::{Mutex, MutexGuard, PoisonError};

unsafe extern "C" {
    fn pthread_sigmask(how: c_int, new: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
    fn pthread_setname_np(thread: RawPthread, name: *const c_char) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
}

const SIGBUS: u64 = 1 << 6;
const SIGSEGV: u64 = 1 << 10;

/// A panic of ours in another thread must not spread to the program's.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets the calling thread survive a truncated queue file. Servers often block every signal in
/// their workers, and a fault whose signal is blocked kills the process.
pub fn unblock_bus_errors() {
    const UNBLOCK: c_int = 1;
    thread_local!(static IS_DONE: Cell<bool> = const { Cell::new(false) });
    if !IS_DONE.replace(true) {
        let mut signals = [0; 16];
        signals[0] = SIGBUS;
        // SAFETY: the array has the layout of a sigset_t.
        unsafe { pthread_sigmask(UNBLOCK, &signals, std::ptr::null_mut()) };
    }
}

/// Returns whether it started.
pub fn start_thread(name: &str, work: impl FnOnce() + Send + 'static) -> bool {
    const SET_MASK: c_int = 2;
    const SET_TIMER_SLACK: c_int = 29;
    let run = || {
        // SAFETY: it takes a number.
        unsafe { prctl(SET_TIMER_SLACK, 1000u64) };
        work();
    };
    let mut all = [u64::MAX; 16];
    let mut usual = [0; 16];
    all[0] &= !(SIGBUS | SIGSEGV);
    // SAFETY: the arrays have the layout of a sigset_t. The thread inherits the mask, so the
    // program's signals stay its own.
    let spawned = unsafe {
        pthread_sigmask(SET_MASK, &all, &mut usual);
        let spawned = std::thread::Builder::new().name(name.into()).spawn(run);
        pthread_sigmask(SET_MASK, &usual, std::ptr::null_mut());
        spawned
    };
    // `status` knows a program by this name, which the thread takes only once it gets a core.
    // Waiting for that could deadlock, if our caller holds the dynamic linker's lock.
    if let (Ok(thread), Ok(name)) = (&spawned, CString::new(name)) {
        // SAFETY: the handle keeps the thread's id valid, and the name outlives the call.
        unsafe { pthread_setname_np(thread.as_pthread_t(), name.as_ptr()) };
    }
    spawned.is_ok()
}

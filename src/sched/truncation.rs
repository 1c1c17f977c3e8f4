//! Keeps a process alive when a shared file is truncated under it.
//!
//! Whoever may write a file may truncate it, and then a touch of its mapping raises SIGBUS. So does
//! a touch of a hole in a full file system. The handler here puts zeroed memory in the mapping's
//! place, notes the loss, and passes any other SIGBUS on.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

// As on Linux for x86-64 and AArch64.
const READ_WRITE: c_int = 3;
const PRIVATE_ANONYMOUS_FIXED: c_int = 0x32;
const SIGBUS: c_int = 7;
const WITH_INFO_ON_STACK: c_int = 0x0800_0004;
/// `SA_RESETHAND`.
const ONCE_ONLY: c_int = c_int::MIN;
/// Handlers up to this value are the default action and "ignore".
const IGNORE: usize = 1;

/// A `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

/// The start of a `siginfo_t`.
#[repr(C)]
struct Info {
    numbers: [c_int; 4],
    address: usize,
}

type Handler = unsafe extern "C" fn(c_int, *const Info, *const c_void);

unsafe extern "C" {
    fn mmap(
        at: *mut c_void,
        length: usize,
        protection: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
    fn raise(signal: c_int) -> c_int;
}

/// A start of 0 marks a free entry.
struct Range {
    start: AtomicUsize,
    length: AtomicUsize,
    lost: AtomicBool,
}

static GUARDED: [Range; 8] = [const {
    Range {
        start: AtomicUsize::new(0),
        length: AtomicUsize::new(0),
        lost: AtomicBool::new(false),
    }
}; 8];
static EARLIER_ACTION: OnceLock<Action> = OnceLock::new();

/// The mapping must hold only data for which zeroes are valid.
pub fn guard(start: usize, length: usize) {
    for range in &GUARDED {
        if range
            .start
            .compare_exchange(0, start, SeqCst, SeqCst)
            .is_ok()
        {
            range.length.store(length, SeqCst);
            range.lost.store(false, SeqCst);
            break;
        }
    }
    EARLIER_ACTION.get_or_init(|| {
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

pub fn forget(start: usize) {
    for range in &GUARDED {
        _ = range.start.compare_exchange(start, 0, SeqCst, SeqCst);
    }
}

/// Returns whether the mapping has become zeroes since the last call.
pub fn take_loss(start: usize) -> bool {
    let range = GUARDED
        .iter()
        .find(|range| range.start.load(SeqCst) == start);
    range.is_some_and(|range| range.lost.swap(false, SeqCst))
}

/// Returns whether the address was in a guarded mapping, which is now zeroes.
fn replace_mapping(address: usize) -> bool {
    for range in &GUARDED {
        let start = range.start.load(SeqCst);
        let length = range.length.load(SeqCst);
        if start != 0 && (start..start + length).contains(&address) {
            // SAFETY: it replaces only our own mapping, for which zeroes are valid.
            let at = unsafe {
                mmap(
                    start as *mut c_void,
                    length,
                    READ_WRITE,
                    PRIVATE_ANONYMOUS_FIXED,
                    -1,
                    0,
                )
            };
            range.lost.store(true, SeqCst);
            return at as isize != -1;
        }
    }
    false
}

unsafe extern "C" fn on_bus_error(signal: c_int, info: *const Info, context: *const c_void) {
    // SAFETY: the kernel passes a siginfo, and the earlier action is as the kernel gave it.
    unsafe {
        if replace_mapping((*info).address) {
            return;
        }
        match EARLIER_ACTION.get() {
            Some(earlier) if earlier.handler > IGNORE => {
                // Such a handler may just return, and count on the next fault to end the program.
                if earlier.flags & ONCE_ONLY != 0 {
                    sigaction(SIGBUS, &Action::default(), null_mut());
                }
                std::mem::transmute::<usize, Handler>(earlier.handler)(signal, info, context);
            }
            earlier => {
                sigaction(SIGBUS, earlier.map_or(null(), |action| action), null_mut());
                raise(SIGBUS);
            }
        }
    }
}

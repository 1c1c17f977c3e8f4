//! The loader: an `LD_AUDIT` library that puts the shim in front of libcuda, if a program opens it.
//! `build.rs` builds it.
//!
//! It is given to every process on a node, so it must harm none. It has no libc, makes no
//! allocation, prints nothing, and leaves a search alone on any doubt. The dynamic linker calls it
//! under its own lock, one call at a time.
//!
//! | File | Job |
//! |---|---|
//! | `redirect` | Answers a search for the driver with the shim, and the shim's with the driver |
//! | `static_tls` | Makes up for the thread-local storage that any auditor costs a program |
//! | `start`, `elf`, `path`, `sys` | The environment, mapped objects, paths, and system calls |
#![cfg_attr(freestanding, no_std, no_builtins)]
#![allow(
    clippy::missing_safety_doc,
    reason = "the names and the contracts are those of rtld-audit(7)"
)]

mod elf;
#[cfg(freestanding)]
mod freestanding;
mod path;
mod redirect;
mod start;
mod static_tls;
mod sys;

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int, c_uint};
use elf::Object;
use redirect::Redirect;
use start::Start;
use static_tls::Budget;

/// The version of the audit interface since glibc 2.35.
const INTERFACE: c_uint = 2;
const MAIN_NAMESPACE: isize = 0;
/// `LA_SER_ORIG`.
const AS_ASKED: c_uint = 1;
/// `LA_ACT_CONSISTENT`.
const ALL_LOADED: c_uint = 0;

struct State {
    /// It is `None` once the program's own libraries are loaded.
    start: Option<Start>,
    redirect: Redirect,
    budget: Budget,
}

struct UnderLinkersLock(UnsafeCell<State>);

// SAFETY: the dynamic linker makes one call at a time.
unsafe impl Sync for UnderLinkersLock {}

static STATE: UnderLinkersLock = UnderLinkersLock(UnsafeCell::new(State {
    start: None,
    redirect: Redirect::new(),
    budget: Budget::new(),
}));

/// # Safety
/// Only for a call from the dynamic linker, and once in each.
unsafe fn state() -> &'static mut State {
    // SAFETY: no other call is under way.
    unsafe { &mut *STATE.0.get() }
}

type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *mut c_char);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Constructor = construct;

/// glibc gives a library's constructors the arguments of `main`.
unsafe extern "C" fn construct(
    count: c_int,
    arguments: *const *const c_char,
    environment: *const *mut c_char,
) {
    // SAFETY: the linker calls this first, with the lists that the kernel made.
    let (state, start) = unsafe { (state(), Start::new(count, arguments, environment)) };
    state.budget.resume(&start);
    // Valgrind takes the linker's bookkeeping for an auditor as the program's faults.
    if start.name().starts_with(b"valgrind") {
        start.restart_without_loader();
    }
    // gpuwfq's own workers queue by themselves, and its probes must see the real driver. So must
    // `ldd`, since scripts copy what it lists.
    let is_listing = start.values(b"LD_TRACE_LOADED_OBJECTS=").next().is_some();
    state.redirect.stands_aside = start.name() == b"gpuwfq" || is_listing;
    state.redirect.find_shim(&start);
    state.start = Some(start);
}

/// Under an older interface, any auditor slows every call from one library to another. Declining it
/// crashes a linker older than 2.30, and gives back no thread-local storage. So there the program is
/// started again without us.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_version(offered: c_uint) -> c_uint {
    // SAFETY: the linker is calling.
    let state = unsafe { state() };
    if offered < INTERFACE
        && let Some(start) = state.start.take()
    {
        start.restart_without_loader();
    }
    offered.min(INTERFACE)
}

/// The linker calls this with the name that was asked for, and then with each path that it tries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _requester: *mut usize,
    origin: c_uint,
) -> *const c_char {
    // SAFETY: the linker is calling, and its names end in a NUL.
    let (state, asked) = unsafe { (state(), CStr::from_ptr(name)) };
    let answer = state.redirect.search(asked, origin != AS_ASKED);
    answer.map_or(name, CStr::as_ptr)
}

/// The result asks for no calls about the object's symbols, so they are bound as usual.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objopen(
    object: *mut Object,
    namespace: isize,
    _cookie: *mut usize,
) -> c_uint {
    // SAFETY: the linker is calling, with an object that it has just mapped.
    let (state, object) = unsafe { (state(), &mut *object) };
    state.redirect.opened(object);
    if namespace == MAIN_NAMESPACE
        && let Some(start) = &state.start
    {
        state.budget.opened(object, start);
    }
    0
}

/// A cookie holds the address of its object, since we never change it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objclose(cookie: *mut usize) -> c_uint {
    // SAFETY: the linker is calling, with an object that it has not freed yet.
    unsafe { state().redirect.closed(&mut *(*cookie as *mut Object)) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_activity(_cookie: *mut usize, activity: c_uint) {
    // SAFETY: the linker is calling.
    let state = unsafe { state() };
    // Another auditor is loaded, and so announced, before the program is.
    if activity == ALL_LOADED && state.budget.has_seen_program {
        state.start = None;
    }
}

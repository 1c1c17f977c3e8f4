//! The shim's state in one process: the shared files, a gate for each device, and one thread that tends them.

use crate::gate::Gate;
use crate::real;
use crate::sched::board::{self, Table};
use crate::sched::control::{self, Control};
use crate::sched::seat::Seat;
use crate::sched::shared::{Mapped, now};
use crate::sched::{CLASS_VARIABLE, MILLISECOND, key};
use std::ffi::c_int;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

unsafe extern "C" {
    fn pthread_atfork(
        before: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: extern "C" fn(),
    ) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
    fn atexit(handler: extern "C" fn()) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
}

struct Process {
    control: &'static Control,
    table: &'static Table,
    class: u64,
    /// By CUDA's ordinal.
    gates: [OnceLock<Gate>; 64],
    tended: AtomicBool,
    exiting: AtomicBool,
}

/// Replaced in a forked child, where the old one's thread is gone and its locks may be held.
static PROCESS: AtomicPtr<OnceLock<Option<Process>>> = AtomicPtr::new(std::ptr::null_mut());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cell() -> Option<&'static OnceLock<Option<Process>>> {
    // SAFETY: what it points to is never freed.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

fn running() -> Option<&'static Process> {
    cell()?.get()?.as_ref().filter(|process| !process.exiting.load(Relaxed))
}

pub fn is_exiting() -> bool {
    running().is_none()
}

pub fn gates() -> impl Iterator<Item = &'static Gate> {
    running().into_iter().flat_map(|process| process.gates.iter().filter_map(OnceLock::get))
}

/// `None` leaves the device ungoverned.
pub fn gate(device: c_int) -> Option<&'static Gate> {
    if let Some(gate) = running().and_then(|process| process.gates.get(device as usize)?.get()) {
        return Some(gate);
    }
    if cell().is_none() {
        real::uuid(device)?;
        _ = PROCESS.compare_exchange(std::ptr::null_mut(), Box::into_raw(Box::default()), AcqRel, Acquire);
    }
    cell()?.get_or_init(|| open().inspect_err(|why| warn(why)).ok());
    let process = running()?;
    let (place, uuid, total) = (process.gates.get(device as usize)?, real::uuid(device)?, real::total_memory(device)?);
    let owner = key(&[u64::from(std::process::id()), now()].map(u64::to_ne_bytes).concat());
    let gate = place.get_or_init(|| {
        Gate::new(device, total, Seat::new(process.control, process.table, uuid, process.class, owner))
    });
    if !process.tended.swap(true, Relaxed) && !start_tending(process) {
        warn("no thread can be started");
        process.exiting.store(true, Relaxed);
    }
    Some(gate)
}

fn warn(why: &str) {
    _ = writeln!(std::io::stderr(), "gpuwfq: warning: {why}, so this program runs ungoverned");
}

fn open() -> Result<Process, String> {
    let class = std::env::var(CLASS_VARIABLE).map_err(|_| format!("{CLASS_VARIABLE} is not set"))?;
    let folder = PathBuf::from(std::env::var_os("GPUWFQ_RUN_DIR").unwrap_or("/run/gpuwfq".into()));
    let failed = |name: &str, error| format!("{}: {error}", folder.join(name).display());
    let control =
        Mapped::<Control>::open(&folder.join(control::FILE), false).map_err(|it| failed(control::FILE, it))?;
    let table = Mapped::<Table>::open(&folder.join(board::FILE), true).map_err(|it| failed(board::FILE, it))?;
    if control.row_of(key(class.as_bytes())).is_none() {
        warn(&format!("the policy has no class {class:?} at present"));
    }
    if crate::address!(cuFuncGetName) == 0 {
        _ = writeln!(
            std::io::stderr(),
            "gpuwfq: warning: drivers before 545 cannot name kernels, so NCCL's wait like others"
        );
    }
    // SAFETY: both handlers last as long as the process. The driver's exit handlers are older, so they run after ours.
    unsafe { (pthread_atfork(None, None, after_fork), atexit(at_exit)) };
    let (gates, (tended, exiting)) = ([const { OnceLock::new() }; 64], Default::default());
    Ok(Process { control: control.leak(), table: table.leak(), class: key(class.as_bytes()), gates, tended, exiting })
}

extern "C" fn after_fork() {
    PROCESS.store(std::ptr::null_mut(), Release);
}

/// Our thread must be out of the driver before the driver is torn down.
extern "C" fn at_exit() {
    for gate in gates() {
        gate.seize();
    }
    let Some(process) = running() else { return };
    process.exiting.store(true, Relaxed);
    process.gates.iter().filter_map(OnceLock::get).for_each(|gate| lock(&gate.queue).seat.leave());
}

fn start_tending(process: &'static Process) -> bool {
    const SET_MASK: c_int = 2;
    const SET_TIMER_SLACK: c_int = 29;
    // SIGBUS and SIGSEGV.
    const FAULTS: u64 = 1 << 6 | 1 << 10;
    let tend = || {
        // SAFETY: it takes a number.
        unsafe { prctl(SET_TIMER_SLACK, 1000u64) };
        let mut pools_counted = 0;
        while !process.exiting.load(Relaxed) {
            let pause = gates().map(Gate::tend).min().unwrap_or(MILLISECOND);
            // Pools give memory back by themselves.
            if now() > pools_counted + 100 * MILLISECOND {
                gates().for_each(Gate::tend_pools);
                pools_counted = now();
            }
            std::thread::sleep(Duration::from_nanos(pause));
        }
    };
    let (mut all, mut usual) = ([u64::MAX; 16], [0; 16]);
    all[0] &= !FAULTS;
    // SAFETY: the arrays have the layout of a sigset_t. The thread inherits the mask, so the program's signals stay its own.
    unsafe {
        pthread_sigmask(SET_MASK, &all, &mut usual);
        let started = std::thread::Builder::new().name("gpuwfq".into()).spawn(tend).is_ok();
        pthread_sigmask(SET_MASK, &usual, std::ptr::null_mut());
        started
    }
}

//! The checkpoint calls, which one process makes about another.
//!
//! A process that has used CUDA keeps its state in `process-PID`: one letter, for running, locked,
//! checkpointed or failed. It maps that file, and its calls wait while it is not running.
//!
//! Each call is added to `checkpoint-calls` as `CALL PID`, once it has had any effect. Each line of
//! `checkpoint-faults` is `CALL PID FAULT`, where the id may be `*` and the fault is one of:
//!
//! | Fault | The call |
//! |---|---|
//! | a number | fails with that code |
//! | `hang`, `crash` | never returns, or kills its caller |
//! | `late-hang`, `late-error` | takes effect, and then never returns, or fails |
//! | `wreck` | fails, and leaves the process failed for good |

use crate::*;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

const ILLEGAL_STATE: Code = 401;
const UNKNOWN: Code = 999;

const RUNNING: u8 = b'R';
const LOCKED: u8 = b'L';
const CHECKPOINTED: u8 = b'C';
const FAILED: u8 = b'F';
/// In the order of `CUprocessState`.
const STATES: [u8; 4] = [RUNNING, LOCKED, CHECKPOINTED, FAILED];

/// All four structs are this long. The lock's first word is its timeout, and the rest are reserved.
type Arguments = [u32; 16];

/// Mapped, so that a launch makes no system call.
static OWN_STATE: LazyLock<Option<&'static AtomicU8>> = LazyLock::new(|| {
    std::env::var_os("FAKE_CUDA")?;
    let path = state_file(std::process::id() as i32);
    fs::write(&path, [RUNNING]).ok()?;
    let file = File::open(path).ok()?;
    // SAFETY: the file has one byte, and is never unmapped.
    unsafe {
        let at = libc::mmap(
            std::ptr::null_mut(),
            1,
            libc::PROT_READ,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        assert_ne!(at, libc::MAP_FAILED);
        Some(&*at.cast())
    }
});

fn state_file(pid: i32) -> PathBuf {
    file(&format!("process-{pid}"))
}

pub fn wait_until_running() {
    while OWN_STATE.is_some_and(|state| state.load(Relaxed) != RUNNING) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The real driver also answers "not initialised" for a process that has no CUDA.
fn state_of(pid: i32) -> Result<u8, Code> {
    require(
        PathBuf::from(format!("/proc/{pid}/exe")).exists(),
        NOT_INITIALIZED,
    )?;
    fs::read(state_file(pid))
        .ok()
        .and_then(|bytes| bytes.first().copied())
        .ok_or(NOT_INITIALIZED)
}

fn set_state(pid: i32, state: u8) {
    OpenOptions::new()
        .write(true)
        .open(state_file(pid))
        .unwrap()
        .write_all_at(&[state], 0)
        .unwrap();
}

fn fault_for(call: &str, pid: i32) -> String {
    let faults = fs::read_to_string(file("checkpoint-faults")).unwrap_or_default();
    let starts = [format!("{call} {pid} "), format!("{call} * ")];
    let mut found = faults
        .lines()
        .flat_map(|line| starts.iter().filter_map(|start| line.strip_prefix(start)));
    found.next().unwrap_or_default().into()
}

fn with_faults(call: &str, pid: i32, body: impl FnOnce() -> Result<(), Code>) -> Code {
    let fault = fault_for(call, pid);
    let result = match fault.as_str() {
        "" | "late-hang" => body(),
        "late-error" => body().and(Err(UNKNOWN)),
        "hang" | "crash" => Err(UNKNOWN),
        "wreck" => {
            set_state(pid, FAILED);
            Err(UNKNOWN)
        }
        code => Err(code.parse().unwrap()),
    };
    let mut log = OpenOptions::new()
        .create(true)
        .append(true)
        .open(file("checkpoint-calls"))
        .unwrap();
    log.write_all(format!("{call} {pid}\n").as_bytes()).unwrap();
    if fault == "crash" {
        // SAFETY: it takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    if fault.ends_with("hang") {
        loop {
            std::thread::park();
        }
    }
    result.err().unwrap_or(0)
}

fn step(pid: i32, reserved: &[u32], from: u8, to: u8) -> Result<(), Code> {
    require(reserved.iter().all(|word| *word == 0), INVALID_VALUE)?;
    require(state_of(pid)? == from, ILLEGAL_STATE)?;
    set_state(pid, to);
    Ok(())
}

unsafe fn words(arguments: *const Arguments) -> Arguments {
    arguments.as_ref().copied().unwrap_or_default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCheckpointProcessGetState(pid: i32, to: *mut u32) -> Code {
    with_faults("state", pid, || {
        let state = state_of(pid)?;
        put(
            to,
            STATES.iter().position(|known| *known == state).unwrap() as u32,
        )
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCheckpointProcessLock(pid: i32, arguments: *const Arguments) -> Code {
    let [timeout_ms, reserved @ ..] = words(arguments);
    if timeout_ms == 0 {
        misuse("cuCheckpointProcessLock: with no timeout, it may wait for ever");
    }
    with_faults("lock", pid, || step(pid, &reserved, RUNNING, LOCKED))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCheckpointProcessCheckpoint(
    pid: i32,
    arguments: *const Arguments,
) -> Code {
    with_faults("checkpoint", pid, || {
        step(pid, &words(arguments), LOCKED, CHECKPOINTED)
    })
}

/// As on a node without persistence mode, it needs `cuInit`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCheckpointProcessRestore(pid: i32, arguments: *const Arguments) -> Code {
    with_faults("restore", pid, || {
        require(DRIVER.lock().unwrap().is_some(), NOT_INITIALIZED)?;
        step(pid, &words(arguments), CHECKPOINTED, LOCKED)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCheckpointProcessUnlock(pid: i32, arguments: *const Arguments) -> Code {
    with_faults("unlock", pid, || {
        step(pid, &words(arguments), LOCKED, RUNNING)
    })
}

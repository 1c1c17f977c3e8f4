//! The driver's checkpoint calls, as `cuda.h` declares them. Only the worker makes them.

use super::protocol::{Failure, State};
use libloading::{Library, Symbol};
use std::ffi::{CStr, c_char, c_int};

/// CUDA 12.8, which came with driver 570.
const OLDEST: c_int = 12_080;
const GET_STATE: &str = "cuCheckpointProcessGetState";
pub const LOCK: &str = "cuCheckpointProcessLock";
pub const CHECKPOINT: &str = "cuCheckpointProcessCheckpoint";
pub const RESTORE: &str = "cuCheckpointProcessRestore";
pub const UNLOCK: &str = "cuCheckpointProcessUnlock";

/// Each of the four calls takes 64 bytes, in CUDA 12 and 13 alike, and zeroes ask for the defaults.
#[derive(Default)]
#[repr(C, align(8))]
struct Arguments {
    /// Only the lock has it. For the rest it stays zero.
    timeout_ms: u32,
    reserved: [u32; 15],
}

pub struct Cuda(Library);

impl Cuda {
    /// Fails unless the driver has every call, so that nothing is taken that cannot be given back.
    pub fn load() -> Result<Self, Failure> {
        // SAFETY: the driver's initialisers have no preconditions.
        let library = unsafe { Library::new("libcuda.so.1") };
        let absent = |_| {
            Failure::Other("there is no NVIDIA driver here (libcuda.so.1 does not load)".into())
        };
        let cuda = Self(library.map_err(absent)?);

        let version = cuda.version()?;
        if version < OLDEST {
            let major = version / 1000;
            let minor = version % 1000 / 10;
            return Err(too_old(&format!("has CUDA {major}.{minor}")));
        }
        for name in [GET_STATE, LOCK, CHECKPOINT, RESTORE, UNLOCK] {
            // SAFETY: it is only looked for.
            unsafe { cuda.find::<*const ()>(name)? };
        }
        Ok(cuda)
    }

    fn version(&self) -> Result<c_int, Failure> {
        type GetVersion = unsafe extern "C" fn(*mut c_int) -> u32;
        let mut version = 0;
        // SAFETY: the signature is that of cuda.h, and the pointer is to a local.
        self.check(unsafe { self.find::<GetVersion>("cuDriverGetVersion")?(&mut version) })?;
        Ok(version)
    }

    /// A restore needs it unless persistence mode is on. It makes no context, so takes no memory.
    pub fn init(&self) -> Result<(), Failure> {
        // SAFETY: the signature is that of cuda.h.
        self.check(unsafe { self.find::<unsafe extern "C" fn(u32) -> u32>("cuInit")?(0) })
    }

    pub fn state(&self, pid: u32) -> Result<State, Failure> {
        type GetState = unsafe extern "C" fn(c_int, *mut u32) -> u32;
        let mut state = u32::MAX;
        // SAFETY: the signature is that of cuda.h, and the pointer is to a local.
        self.check(unsafe { self.find::<GetState>(GET_STATE)?(pid as c_int, &mut state) })?;
        Ok(match state {
            0 => State::Running,
            1 => State::Locked,
            2 => State::Checkpointed,
            3 => State::Failed,
            other => State::Other(other),
        })
    }

    /// `call` is [`LOCK`], [`CHECKPOINT`], [`RESTORE`] or [`UNLOCK`].
    pub fn change(&self, call: &str, pid: u32, timeout_ms: u32) -> Result<(), Failure> {
        type Change = unsafe extern "C" fn(c_int, *mut Arguments) -> u32;
        assert!([LOCK, CHECKPOINT, RESTORE, UNLOCK].contains(&call));
        let mut arguments = Arguments {
            timeout_ms,
            ..Arguments::default()
        };
        // SAFETY: those four share this signature, and the pointer is to a local.
        self.check(unsafe { self.find::<Change>(call)?(pid as c_int, &mut arguments) })
    }

    /// # Safety
    /// `T` must be the symbol's type.
    unsafe fn find<T>(&self, name: &str) -> Result<Symbol<'_, T>, Failure> {
        // SAFETY: the caller vouches for the type.
        unsafe { self.0.get(name) }.map_err(|_| too_old(&format!("lacks {name}")))
    }

    fn check(&self, code: u32) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        Err(Failure::Cuda {
            code,
            name: self.error_name(code).unwrap_or("a CUDA error".into()),
        })
    }

    fn error_name(&self, code: u32) -> Option<String> {
        type GetName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
        let mut name = std::ptr::null();
        // SAFETY: the signature is that of cuda.h. Its names are static and end in a NUL.
        unsafe {
            if self.find::<GetName>("cuGetErrorName").ok()?(code, &mut name) != 0 || name.is_null()
            {
                return None;
            }
            Some(CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}

fn too_old(what: &str) -> Failure {
    Failure::Other(format!(
        "the driver {what}, and checkpoints need driver 570 (CUDA 12.8) or later"
    ))
}

//! A `libcuda.so.1` for tests, which models streams, events, memory and kernel durations, and
//! refuses misuse.
//!
//! `FAKE_CUDA` names a folder. Its `devices` file lists UUIDs, and a `version` file overrides the
//! CUDA version. Misuse is added to `misuse` there, and launches to `launches` if that file exists.
//! With a `lag` file, every thread but the main one gets its answers late, as on a busy machine.
//! With a `greedy` file, a thread that waits for its stream keeps all others out of the driver.
//! With `no-doors`, a stream cannot wait for host memory.
#![allow(
    non_snake_case,
    clippy::missing_safety_doc,
    reason = "the names and the contracts are CUDA's"
)]
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "every function takes C's pointers on trust"
)]

mod checkpoint;
mod context;
mod devices;
mod doors;
mod frameworks;
mod kernels;
mod memory;
mod pools;
mod programs;
mod ptx;
mod slicer;
mod streams;

use context::{Context, Launch, Moment};
use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

type Code = u32;
const INVALID_VALUE: Code = 1;
const OUT_OF_MEMORY: Code = 2;
const NOT_INITIALIZED: Code = 3;
const NO_DEVICE: Code = 100;
const INVALID_DEVICE: Code = 101;
const INVALID_CONTEXT: Code = 201;
const NO_BINARY_FOR_GPU: Code = 209;
const INVALID_PTX: Code = 218;
const INVALID_HANDLE: Code = 400;
const NOT_FOUND: Code = 500;
const NOT_READY: Code = 600;
const ILLEGAL_ADDRESS: Code = 700;
const NOT_SUPPORTED: Code = 801;
const CAPTURE_UNSUPPORTED: Code = 900;
/// Asking whether there is a context is no misuse. It leaves as `INVALID_CONTEXT`.
const NO_CONTEXT_YET: Code = Code::MAX;

/// Handles are serial numbers, so a stale one is caught.
enum Object {
    Module(Vec<Arc<ptx::Kernel>>),
    Function {
        module: usize,
        kernel: Arc<ptx::Kernel>,
    },
    Event {
        timed: bool,
        moment: Option<Moment>,
    },
    Graph(Vec<Launch>),
    /// Its memory is the default pool's, so a program may use only one of the two at a time.
    Pool,
}

struct Driver {
    /// UUIDs, with contexts once they are made.
    devices: Vec<(String, Option<Context>)>,
    /// Each with its device.
    objects: HashMap<usize, (usize, Object)>,
    serial: usize,
    /// By stream.
    captures: HashMap<usize, Vec<Launch>>,
    launches: Option<File>,
}

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);
static GREEDY: LazyLock<bool> = LazyLock::new(|| file("greedy").exists());
static LAG: LazyLock<bool> = LazyLock::new(|| file("lag").exists());

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

fn file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FAKE_CUDA").unwrap_or_default()).join(name)
}

fn misuse(what: &str) {
    _ = OpenOptions::new()
        .create(true)
        .append(true)
        .open(file("misuse"))
        .map(|mut log| writeln!(log, "{what}"));
}

/// Defines CUDA functions. Each body gets the driver and returns `Result<(), Code>`.
#[macro_export]
macro_rules! cuda {
    ($(fn $name:ident($driver:ident $(, $argument:ident: $kind:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> Code {
            $crate::enter(stringify!($name), |$driver| $body)
        }
    )*};
}

fn enter(name: &str, body: impl FnOnce(&mut Driver) -> Result<(), Code>) -> Code {
    checkpoint::wait_until_running();
    let code = DRIVER
        .lock()
        .unwrap()
        .as_mut()
        .map_or(Err(NOT_INITIALIZED), body)
        .err()
        .unwrap_or(0);
    if matches!(
        code,
        NOT_INITIALIZED | INVALID_CONTEXT | INVALID_HANDLE | CAPTURE_UNSUPPORTED
    ) {
        misuse(&format!("{name}: {code}"));
    }
    // SAFETY: neither call can fail.
    if *LAG && unsafe { libc::gettid() != libc::getpid() } {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    if code == NO_CONTEXT_YET {
        INVALID_CONTEXT
    } else {
        code
    }
}

/// Repeats `body` until it is ready, leaving the driver to other threads in between.
fn block(name: &str, mut body: impl FnMut(&mut Driver) -> Result<(), Code>) -> Code {
    loop {
        match enter(name, &mut body) {
            NOT_READY => std::thread::sleep(std::time::Duration::from_micros(1)),
            code => return code,
        }
    }
}

fn require(condition: bool, otherwise: Code) -> Result<(), Code> {
    if condition { Ok(()) } else { Err(otherwise) }
}

unsafe fn put<T>(to: *mut T, value: T) -> Result<(), Code> {
    require(!to.is_null(), INVALID_VALUE).map(|()| to.write(value))
}

impl Driver {
    /// The thread's, brought up to the present.
    fn context(&mut self) -> Result<&mut Context, Code> {
        let context = CURRENT
            .get()
            .and_then(|device| self.devices[device].1.as_mut())
            .ok_or(INVALID_CONTEXT)?;
        context.advance();
        context.fault.map_or(Ok(context), Err)
    }

    fn next_handle(&mut self) -> usize {
        self.serial += 16;
        self.serial
    }

    fn add(&mut self, object: Object) -> Result<usize, Code> {
        self.context()?;
        let handle = self.next_handle();
        self.objects
            .insert(handle, (CURRENT.get().unwrap(), object));
        Ok(handle)
    }

    fn object(&mut self, handle: usize) -> Result<&mut Object, Code> {
        self.objects
            .get_mut(&handle)
            .map(|(_, object)| object)
            .ok_or(INVALID_HANDLE)
    }

    /// For what must belong to the thread's context.
    fn own(&mut self, handle: usize) -> Result<&mut Object, Code> {
        require(
            self.objects
                .get(&handle)
                .is_some_and(|(device, _)| Some(*device) == CURRENT.get()),
            INVALID_HANDLE,
        )?;
        self.object(handle)
    }

    /// The context, and the stream's key in it. The default streams are one here.
    fn stream(&mut self, handle: usize) -> Result<(&mut Context, usize), Code> {
        let context = self.context()?;
        let key = if handle <= 2 { 0 } else { handle };
        require(
            context
                .streams
                .get(&key)
                .is_some_and(|stream| !stream.destroyed),
            INVALID_HANDLE,
        )
        .map(|()| (context, key))
    }
}

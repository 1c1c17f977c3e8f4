//! A stateful `libnvidia-ml.so.1` for tests. `FAKE_NVML` names its state file.
//!
//! Its structs are written from `nvml.h` and not taken from the product's bindings, so that each checks the other.
#![allow(
    non_snake_case,
    clippy::missing_safety_doc,
    reason = "the names and the contracts are NVML's"
)]
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "every function takes C's pointers on trust"
)]

mod devices;
mod meters;
mod mig;
mod state;

use state::*;
use std::ffi::{CStr, c_char};
use std::sync::Mutex;

/// The state, and how many times it has been initialised.
static OPEN: Mutex<Option<(State, u32)>> = Mutex::new(None);

/// Defines NVML functions. Each body gets the state and returns `Result<(), Code>`.
#[macro_export]
macro_rules! nvml {
    ($(fn $name:ident($state:ident $(, $argument:ident: $kind:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> Code {
            $crate::enter(stringify!($name), |$state| $body)
        }
    )*};
}

fn enter(name: &str, body: impl FnOnce(&mut State) -> Result<(), Code>) -> Code {
    let mut open = OPEN.lock().unwrap();
    let Some((state, _)) = open.as_mut() else {
        return UNINITIALIZED;
    };
    state.calls.push(name.into());
    let in_range = |(first, last, _): &(u32, u32, Code)| {
        (*first..=*last).contains(&(state.calls.len() as u32))
    };
    match state
        .failing
        .get(name)
        .copied()
        .or(state.failing_calls.filter(in_range).map(|(.., code)| code))
    {
        // SAFETY: it takes no pointer.
        Some(KILL) => return unsafe { libc::raise(libc::SIGKILL) } as Code,
        Some(code) => return code,
        None => {}
    }
    let written = state.log.len();
    let result = body(state);
    if state.log.len() != written {
        save(state);
    }
    result.err().unwrap_or(0)
}

fn save(state: &State) {
    // A caller without root cannot, and has changed nothing.
    _ = std::fs::write(
        std::env::var_os("FAKE_NVML").unwrap(),
        serde_json::to_vec(state).unwrap(),
    );
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInitWithFlags(_flags: u32) -> Code {
    let Some(text) = std::env::var_os("FAKE_NVML").and_then(|path| std::fs::read(path).ok()) else {
        return DRIVER_NOT_LOADED;
    };
    let load = || {
        (
            State {
                calls: Vec::new(),
                ..serde_json::from_slice(&text).unwrap()
            },
            0,
        )
    };
    OPEN.lock().unwrap().get_or_insert_with(load).1 += 1;
    enter("nvmlInit", |_| Ok(()))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> Code {
    nvmlInitWithFlags(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> Code {
    let mut open = OPEN.lock().unwrap();
    let Some((state, count)) = open.as_mut() else {
        return UNINITIALIZED;
    };
    *count -= 1;
    if *count == 0 {
        save(state);
        *open = None;
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlErrorString(_code: Code) -> *const c_char {
    c"an error of the fake driver".as_ptr()
}

/// Pointer-sized, and never null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Handle(u64);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Gpu = 1,
    MigDevice,
    Instance,
    Part,
}

impl Handle {
    fn new(kind: Kind, state: &State, gpu: usize) -> Self {
        Self(u64::from_le_bytes([
            kind as u8,
            gpu as u8,
            state.gpus[gpu].resets as u8,
            0,
            0,
            0,
            0,
            0,
        ]))
    }

    fn to(self, kind: Kind, instance: u32, part: u32) -> Self {
        let [_, gpu, resets, ..] = self.0.to_le_bytes();
        Self(u64::from_le_bytes([
            kind as u8,
            gpu,
            resets,
            instance as u8,
            part as u8,
            0,
            0,
            0,
        ]))
    }

    fn is(self, kind: Kind) -> bool {
        self.0 as u8 == kind as u8
    }

    fn index(self) -> usize {
        self.0.to_le_bytes()[1].into()
    }

    fn ids(self) -> (u32, u32) {
        (
            self.0.to_le_bytes()[3].into(),
            self.0.to_le_bytes()[4].into(),
        )
    }

    /// Refuses a handle of another kind, from before a reset, or to something destroyed.
    fn gpu<'a>(self, state: &'a mut State, kinds: &[Kind]) -> Result<&'a mut Gpu, Code> {
        let gpu = state.gpus.get_mut(self.index()).ok_or(INVALID_ARGUMENT)?;
        require(
            kinds.iter().any(|kind| self.is(*kind)) && self.0.to_le_bytes()[2] == gpu.resets as u8,
            INVALID_ARGUMENT,
        )?;
        require(!gpu.lost, GPU_IS_LOST)?;
        if !self.is(Kind::Gpu) {
            let parts = &gpu.instance(self.ids().0)?.parts;
            require(
                self.is(Kind::Instance) || parts.iter().any(|part| part.id == self.ids().1),
                INVALID_ARGUMENT,
            )?;
        }
        Ok(gpu)
    }

    fn part(self, gpu: &Gpu) -> Option<(&Instance, &Part)> {
        let instance = gpu
            .instances
            .iter()
            .find(|it| !self.is(Kind::Gpu) && it.id == self.ids().0)?;
        Some((
            instance,
            instance.parts.iter().find(|part| part.id == self.ids().1)?,
        ))
    }
}

/// The owner of the state file stands for root, so that any user can run the tests.
fn privileged() -> Result<(), Code> {
    use std::os::unix::fs::MetadataExt;
    let file = std::fs::metadata(std::env::var_os("FAKE_NVML").unwrap()).unwrap();
    // SAFETY: it takes no argument.
    let user = unsafe { libc::geteuid() };
    require(user == 0 || user == file.uid(), NO_PERMISSION)
}

unsafe fn put<T>(to: *mut T, value: T) -> Result<(), Code> {
    require(!to.is_null(), INVALID_ARGUMENT).map(|()| to.write(value))
}

/// As NVML's MIG calls do, trusts that the buffer is long enough.
unsafe fn put_all<T>(to: *mut T, count: *mut u32, items: Vec<T>) -> Result<(), Code> {
    put(count, items.len() as u32)?;
    items
        .into_iter()
        .enumerate()
        .try_for_each(|(index, item)| put(to.wrapping_add(index), item))
}

unsafe fn put_text(to: *mut c_char, room: u32, text: &str) -> Result<(), Code> {
    require(!to.is_null(), INVALID_ARGUMENT)?;
    require(text.len() < room as usize, INSUFFICIENT_SIZE)?;
    text.bytes()
        .chain([0])
        .enumerate()
        .try_for_each(|(index, byte)| put(to.add(index), byte as c_char))
}

fn text<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

unsafe fn read_text(from: *const c_char) -> Result<String, Code> {
    require(!from.is_null(), INVALID_ARGUMENT)
        .map(|()| CStr::from_ptr(from).to_string_lossy().into_owned())
}

/// A versioned struct starts with its size and its version.
unsafe fn version_2<T>(of: *const T, otherwise: Code) -> Result<u32, Code> {
    let version = size_of::<T>() as u32 | 2 << 24;
    require(!of.is_null(), INVALID_ARGUMENT)?;
    require(*of.cast::<u32>() == version, otherwise).map(|()| version)
}

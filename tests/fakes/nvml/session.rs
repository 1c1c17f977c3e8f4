//! What surrounds every call: the state is loaded and saved, and injected failures happen.
//!
//! The state file is read at the first `nvmlInit`. It is written after each write, so that a killed
//! process leaves a true record, and again at the last `nvmlShutdown`.

use crate::state::*;
use std::ffi::c_char;
use std::path::PathBuf;
use std::sync::Mutex;

const STATE_VARIABLE: &str = "FAKE_NVML";

struct Session {
    state: State,
    /// Calls of `nvmlInit` that no `nvmlShutdown` has matched.
    users: u32,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

/// Defines NVML functions. Each body gets the state and returns `Result<(), Code>`.
macro_rules! nvml {
    ($(fn $name:ident($state:ident $(, $argument:ident: $kind:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> Code {
            $crate::session::call(stringify!($name), |$state| $body)
        }
    )*};
}
pub(crate) use nvml;

pub fn call(name: &str, body: impl FnOnce(&mut State) -> Result<(), Code>) -> Code {
    let mut session = SESSION.lock().unwrap();
    let Some(Session { state, .. }) = session.as_mut() else {
        return UNINITIALIZED;
    };
    state.calls.push(name.into());
    match injected_failure(state, name) {
        Some(HANG) => hang(),
        Some(CRASH) => kill(std::process::id()),
        Some(KILL) => {
            kill(std::os::unix::process::parent_id());
            kill(std::process::id());
        }
        Some(code) => return code,
        None => {}
    }
    let writes_before = state.log.len();
    let result = body(state);
    if state.log.len() != writes_before {
        save(state);
    }
    result.err().unwrap_or(SUCCESS)
}

fn hang() {
    loop {
        std::thread::park();
    }
}

fn kill(pid: u32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid as i32, libc::SIGKILL) };
}

fn injected_failure(state: &State, name: &str) -> Option<Code> {
    if let Some(code) = state.failing.get(name) {
        return Some(*code);
    }
    let this_call = state.calls.len() as u32;
    match state.failing_calls {
        Some((first, last, code)) if (first..=last).contains(&this_call) => Some(code),
        _ => None,
    }
}

fn save(state: &State) {
    let path = PathBuf::from(std::env::var_os(STATE_VARIABLE).unwrap());
    // Another program may be reading it, so it is replaced at one stroke.
    let draft = path.with_extension(std::process::id().to_string());
    // A caller without root cannot write it, and has changed nothing.
    if std::fs::write(&draft, serde_json::to_vec(state).unwrap()).is_ok() {
        _ = std::fs::rename(draft, path);
    }
}

/// The owner of the state file stands for root, so that any user can run the tests.
pub fn require_root() -> Result<(), Code> {
    use std::os::unix::fs::MetadataExt;
    let file = std::fs::metadata(std::env::var_os(STATE_VARIABLE).unwrap()).unwrap();
    // SAFETY: it takes no argument.
    let user = unsafe { libc::geteuid() };
    require(user == 0 || user == file.uid(), NO_PERMISSION)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInitWithFlags(_flags: u32) -> Code {
    let path = std::env::var_os(STATE_VARIABLE).unwrap_or_default();
    let Ok(text) = std::fs::read(path) else {
        return DRIVER_NOT_LOADED;
    };
    let load = || {
        let mut state: State = serde_json::from_slice(&text).unwrap();
        state.calls.clear();
        Session { state, users: 0 }
    };
    SESSION.lock().unwrap().get_or_insert_with(load).users += 1;
    call("nvmlInit", |_| Ok(()))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> Code {
    nvmlInitWithFlags(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> Code {
    let mut session = SESSION.lock().unwrap();
    let Some(Session { state, users }) = session.as_mut() else {
        return UNINITIALIZED;
    };
    if state.failing.get("nvmlShutdown") == Some(&HANG) {
        hang();
    }
    *users -= 1;
    if *users == 0 {
        save(state);
        *session = None;
    }
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlErrorString(_code: Code) -> *const c_char {
    c"an error of the fake driver".as_ptr()
}

//! Writes to standard output, and fails if the caller gave none.
//!
//! Rust hides that in two ways. Its runtime opens `/dev/null` in place of a closed descriptor, and
//! its `Stdout` takes EBADF for success. So the descriptor is looked at before the runtime starts.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_WRITABLE: AtomicBool = AtomicBool::new(true);

/// The loader calls the functions in this section before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = look_at_descriptor;

extern "C" fn look_at_descriptor() {
    // SAFETY: the request takes no pointer.
    let flags = unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFL) };
    let is_writable = flags != -1 && flags & libc::O_ACCMODE != libc::O_RDONLY;
    IS_WRITABLE.store(is_writable, Relaxed);
}

pub fn check_writable() -> io::Result<()> {
    if !IS_WRITABLE.load(Relaxed) {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    Ok(())
}

pub fn write_line(text: &str) -> io::Result<()> {
    check_writable()?;
    writeln!(io::stdout(), "{text}")
}

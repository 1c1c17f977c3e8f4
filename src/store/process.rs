//! How a stored record names a process: by its id and its start time, since ids are reused.

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

/// A process that is held by a pidfd, so that a reused process id cannot pass for it.
pub struct Program {
    pub pid: u32,
    /// Its start time, in clock ticks since boot. With the id, it names one process of this boot.
    pub started: String,
    handle: OwnedFd,
}

/// Names and paths in `/proc` need not be UTF-8. A process that has gone gives an empty text.
pub fn read_proc(pid: u32, file: &str) -> String {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn parent_and_start_time(pid: u32) -> Option<(u32, String)> {
    // These are fields 4 and 22 of `stat`, counted here from the one after the command's name.
    const PARENT: usize = 1;
    const START_TIME: usize = 19;
    let stat = read_proc(pid, "stat");
    // The name may itself hold spaces and brackets.
    let (_, after_name) = stat.rsplit_once(") ")?;
    let fields: Vec<&str> = after_name.split(' ').collect();
    let parent = fields.get(PARENT)?.parse().ok()?;
    Some((parent, fields.get(START_TIME)?.to_string()))
}

impl Program {
    pub fn open(pid: u32) -> Option<Self> {
        // SAFETY: it takes no pointer.
        let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
        if descriptor < 0 {
            return None;
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let handle = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
        let (_, started) = parent_and_start_time(pid)?;
        Some(Self {
            pid,
            started,
            handle,
        })
    }

    /// Returns `None` if that process has ended, even when another has its id now.
    pub fn reopen(pid: u32, started: &str) -> Option<Self> {
        Self::open(pid).filter(|program| program.started == started && !program.has_ended())
    }

    pub fn name(&self) -> String {
        read_proc(self.pid, "comm").trim_end().into()
    }

    /// Returns whether the signal was sent.
    pub fn signal(&self, signal: Signal) -> bool {
        let pidfd = self.handle.as_raw_fd();
        let no_info = std::ptr::null::<libc::siginfo_t>();
        // SAFETY: the descriptor is open, and a null siginfo is allowed.
        let status = unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                pidfd,
                signal as i32,
                no_info,
                0,
            )
        };
        let sent = status == 0;
        tracing::debug!(pid = self.pid, %signal, sent, "signalling a program");
        sent
    }

    /// A pidfd becomes readable when its process ends.
    pub fn has_ended(&self) -> bool {
        let mut pidfd = [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)];
        poll(&mut pidfd, 0u8) == Ok(1)
    }
}

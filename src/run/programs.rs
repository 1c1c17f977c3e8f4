//! The processes of a class, as the kernel shows them.
//!
//! Root acts on these, so the queue is no witness: anyone can write it. A process belongs to a
//! class if its own environment names the class and this instance's run folder. A *top-level*
//! program is one that `run` started, and a *governed* process is any that has the shim loaded.

use super::shim::FOLDER_PREFIX;
use crate::sched::CLASS_VARIABLE;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// `run` sets it to its own start time, which an exec keeps and a child does not.
pub const STARTED_VARIABLE: &str = "GPUWFQ_STARTED";
/// Where the shim looks when no variable says.
const DEFAULT_RUN_DIR: &str = "/run/gpuwfq";

/// Held by a descriptor, so a reused process id cannot pass for it.
pub struct Program {
    pub pid: u32,
    /// In clock ticks since boot. With the id, it names one process of this boot.
    pub started: String,
    handle: OwnedFd,
}

/// What `run` left in a process's environment.
#[derive(PartialEq)]
struct Marks {
    class: Option<String>,
    run_dir: Option<String>,
    started: Option<String>,
}

/// Names and paths in `/proc` need not be UTF-8. A process that has gone gives an empty text.
fn read_proc(pid: u32, file: &str) -> String {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Its parent and its start time.
pub fn origin(pid: u32) -> Option<(u32, String)> {
    let stat = read_proc(pid, "stat");
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    Some((fields.get(1)?.parse().ok()?, fields.get(19)?.to_string()))
}

impl Marks {
    fn of(pid: u32) -> Self {
        let environment = read_proc(pid, "environ");
        let value = |name: &str| {
            let mut pairs = environment.split('\0');
            pairs.find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Self {
            class: value(CLASS_VARIABLE),
            run_dir: value("GPUWFQ_RUN_DIR"),
            started: value(STARTED_VARIABLE),
        }
    }

    fn name_class(&self, pid: u32, class: &str, control: &Path) -> bool {
        if self.class.as_deref() != Some(class) {
            return false;
        }
        // Through its own root, since a container may mount the run folder anywhere.
        let folder = format!(
            "/proc/{pid}/root{}",
            self.run_dir.as_deref().unwrap_or(DEFAULT_RUN_DIR)
        );
        let its_control = Path::new(&folder).join(control.file_name().unwrap_or_default());
        let identity = |path: &Path| {
            fs::metadata(path)
                .ok()
                .map(|found| (found.dev(), found.ino()))
        };
        identity(&its_control).is_some_and(|file| Some(file) == identity(control))
    }
}

fn is_top_level(pid: u32, class: &str, control: &Path) -> bool {
    let marks = Marks::of(pid);
    let Some((parent, started)) = origin(pid) else {
        return false;
    };
    marks.name_class(pid, class, control)
        && marks.started.as_ref().is_none_or(|mark| *mark == started)
        && Marks::of(parent) != marks
}

fn is_governed(pid: u32, class: &str, control: &Path) -> bool {
    Marks::of(pid).name_class(pid, class, control) && read_proc(pid, "maps").contains(FOLDER_PREFIX)
}

pub fn top_level(class: &str, control: &Path) -> Vec<Program> {
    find(|pid| is_top_level(pid, class, control)).collect()
}

/// Children and ranks too, whether or not they use CUDA. Each is opened as it is reached, since
/// a class may have more processes than we may have descriptors.
pub fn governed(class: &str, control: &Path) -> impl Iterator<Item = Program> {
    find(move |pid| is_governed(pid, class, control))
}

fn find(is_wanted: impl Fn(u32) -> bool + Copy) -> impl Iterator<Item = Program> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(move |pid| *pid != std::process::id() && is_wanted(*pid))
        .filter_map(Program::open)
        // Again, in case the id changed hands before it was opened.
        .filter(move |program| is_wanted(program.pid))
}

impl Program {
    fn open(pid: u32) -> Option<Self> {
        // SAFETY: it takes no pointer.
        let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
        if descriptor < 0 {
            return None;
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let handle = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
        let (_, started) = origin(pid)?;
        Some(Self {
            pid,
            started,
            handle,
        })
    }

    /// `None` if that process has ended, even when another has its id now.
    pub fn reopen(pid: u32, started: &str) -> Option<Self> {
        Self::open(pid).filter(|program| program.started == started && !program.has_ended())
    }

    pub fn name(&self) -> String {
        read_proc(self.pid, "comm").trim_end().into()
    }

    pub fn signal(&self, signal: Signal) -> bool {
        // SAFETY: the descriptor is open, and a null siginfo is allowed.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.handle.as_raw_fd(),
                signal as i32,
                0usize,
                0,
            ) == 0
        }
    }

    pub fn has_ended(&self) -> bool {
        poll(
            &mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)],
            0u8,
        ) == Ok(1)
    }
}

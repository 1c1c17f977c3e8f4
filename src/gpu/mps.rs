//! Finds NVIDIA's Multi-Process Service (MPS) where a CUDA program would, without talking to it.
//!
//! The *daemon* listens in a *pipe directory*. A program that reaches it there when CUDA starts
//! becomes a *client*, and its kernels run through a *server* process that the daemon starts. A
//! program that does not reach it runs as if there were no MPS. A daemon that is killed leaves its
//! files behind, so their presence proves nothing. Nothing here blocks, whatever the files are.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

pub const DIRECTORY_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
const DEFAULT_DIRECTORY: &str = "/tmp/nvidia-mps";
const CONTROL_FILE: &str = "control";
const PID_FILE: &str = "nvidia-cuda-mps-control.pid";
const PID_FILE_LIMIT: u64 = 32;
/// The kernel cuts the names of both the daemon and its servers to this.
const PROCESS_NAME: &str = "nvidia-cuda-mps";

/// What a program started with this process's environment would find.
#[derive(Clone, Debug)]
pub struct Mps {
    pub directory: PathBuf,
    pub daemon: Daemon,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Daemon {
    Running,
    Absent,
    /// Its control socket is there, and nothing listens.
    Stale,
    /// This user may not reach its control socket.
    Denied,
}

impl Mps {
    pub fn find() -> Self {
        let directory = directory(std::env::var_os(DIRECTORY_VARIABLE));
        Self {
            daemon: daemon_in(&directory),
            directory,
        }
    }

    pub fn is_running(&self) -> bool {
        self.daemon == Daemon::Running
    }

    /// The daemon's process, unless it is in another PID namespace.
    pub fn pid(&self) -> Option<u32> {
        daemon_pid(&self.directory)
    }

    /// The daemon's environment, which only its own user and root may read.
    pub fn environment(&self) -> Option<Vec<(String, String)>> {
        let bytes = fs::read(format!("/proc/{}/environ", self.pid()?)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
        Some(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    /// Why programs do not become clients, or `None` if they do.
    pub fn obstacle(&self) -> Option<String> {
        let directory = self.directory.display();
        match self.daemon {
            Daemon::Running => None,
            Daemon::Absent => Some(format!("no MPS daemon listens in {directory}")),
            Daemon::Stale => Some(format!("the MPS daemon of {directory} has stopped")),
            Daemon::Denied => Some(format!(
                "this user may not reach an MPS daemon in {directory}"
            )),
        }
    }
}

/// Whether a process of this name is the daemon or one of its servers.
pub fn is_its_process(name: &str) -> bool {
    name.trim_end() == PROCESS_NAME
}

fn directory(variable: Option<OsString>) -> PathBuf {
    variable.map_or_else(|| DEFAULT_DIRECTORY.into(), PathBuf::from)
}

fn daemon_in(directory: &Path) -> Daemon {
    // An empty variable names no directory, and must not mean the working one.
    if directory.as_os_str().is_empty() {
        return Daemon::Absent;
    }
    let control = directory.join(CONTROL_FILE);
    match fs::metadata(&control) {
        Ok(found) if found.file_type().is_socket() => behind_socket(&control),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Daemon::Denied,
        // NVIDIA documents the PID file, and not the socket's name or kind.
        _ if daemon_pid(directory).is_some() => Daemon::Running,
        Ok(found) if found.file_type().is_fifo() && has_reader(&control) => Daemon::Running,
        Ok(_) => Daemon::Stale,
        Err(_) => Daemon::Absent,
    }
}

/// The daemon's socket is not a datagram socket. So the kernel refuses ours with "wrong type" if
/// the daemon holds it and with "refused" if nobody does, and the daemon never sees a connection.
fn behind_socket(path: &Path) -> Daemon {
    let Err(error) = UnixDatagram::unbound().and_then(|socket| socket.connect(path)) else {
        return Daemon::Running;
    };
    match error.raw_os_error() {
        Some(libc::EPROTOTYPE) => Daemon::Running,
        Some(libc::EACCES | libc::EPERM) => Daemon::Denied,
        _ => Daemon::Stale,
    }
}

fn has_reader(pipe: &Path) -> bool {
    OpenOptions::new()
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(pipe)
        .is_ok()
}

fn daemon_pid(directory: &Path) -> Option<u32> {
    let path = directory.join(PID_FILE);
    if !path.is_file() {
        return None;
    }
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let mut text = String::new();
    file.take(PID_FILE_LIMIT).read_to_string(&mut text).ok()?;
    let pid = text.trim_end_matches('\0').trim().parse().ok()?;
    // The id may have gone to another process since the file was written.
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    is_its_process(&name).then_some(pid)
}

#[test]
fn the_directory_is_the_variables_or_else_nvidias_default() {
    assert_eq!(directory(None), Path::new("/tmp/nvidia-mps"));
    assert_eq!(directory(Some("/run/mps".into())), Path::new("/run/mps"));
}

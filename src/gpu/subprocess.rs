//! A child process that calls the GPU driver for us, and answers in lines of JSON.
//!
//! A driver call cannot be interrupted, and a thread that is stuck in one keeps its process from
//! exiting. So the call's time limit is that a child makes it, and is killed if it overruns. The
//! child's standard input is a socket to us. It has none of our output, so nobody waits for it.

use nix::sys::signal::{SigSet, Signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// A child that was killed and is not stuck in the kernel is gone well within this.
const TIME_TO_DIE: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// The child is killed when this is dropped.
pub struct Subprocess {
    /// This is `None` only while it is being dropped.
    child: Option<Child>,
    socket: BufReader<UnixStream>,
}

impl Subprocess {
    /// A command that runs gpuwfq itself with these arguments.
    pub fn command(arguments: &[&str]) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("gpuwfq").args(arguments);
        command
    }

    pub fn start(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            child: Some(command.spawn()?),
            socket: BufReader::new(ours),
        })
    }

    pub fn send(&mut self, request: &impl Serialize) -> io::Result<()> {
        send(self.socket.get_ref(), request)
    }

    /// The error is `WouldBlock` if the time runs out. Any other means that the child has died.
    pub fn receive<T: DeserializeOwned>(&mut self, limit: Duration) -> io::Result<T> {
        if limit.is_zero() {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.socket.get_ref().set_read_timeout(Some(limit))?;
        let mut line = String::new();
        self.socket.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    /// Gives the child this long to close the driver and exit.
    pub fn finish(mut self, limit: Duration) {
        _ = self.socket.get_ref().shutdown(Shutdown::Write);
        if let Some(child) = &mut self.child {
            has_exited_within(child, limit);
        }
    }
}

impl Drop for Subprocess {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else {
            return;
        };
        _ = child.kill();
        if !has_exited_within(&mut child, TIME_TO_DIE) {
            // One that is stuck in the kernel dies only when it comes out.
            _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

fn has_exited_within(child: &mut Child, limit: Duration) -> bool {
    let began = Instant::now();
    while matches!(child.try_wait(), Ok(None)) {
        let waited = began.elapsed();
        if waited >= limit {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL.max(waited / 20));
    }
    true
}

/// The child's first step. Returns its socket, and ties its life to its parent's and nothing else.
pub fn connect_to_parent() -> io::Result<UnixStream> {
    // A call of ours must not go on once the command's lock is free for another.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    // These reach a whole process group, and the parent may finish its change before it heeds them.
    let from_outside = [
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGQUIT,
        Signal::SIGTSTP,
    ];
    SigSet::from_iter(from_outside).thread_block()?;
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

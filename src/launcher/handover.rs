//! What the router tells a worker: its setup when it starts, and then each client's connection.
//!
//! The setup is JSON on the worker's command line. A connection is a file descriptor, passed with
//! a `Handover` in one packet on the *router socket*, which is the worker's standard input.
//!
//! The worker sends back only one thing: that it is idle, and how many connections it has had. By
//! that count the router knows whether another is on its way.

use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags};
use serde::{Deserialize, Serialize};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

const MAX_PACKET: usize = 8192;

/// How work reaches the GPU. All but `Fair` launch at once, and are for `bench` to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// The fair queue decides.
    Fair,
    /// All classes share one stream.
    OneStream,
    /// Each class has streams of its own priority.
    Priority,
    /// Each class has a worker of its own, and the driver time-slices between them.
    Processes,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The file in which the classes' weights and limits are published.
    pub control: PathBuf,
    /// The file that holds the fair queue.
    pub queue: PathBuf,
    /// The device's number, among those that the worker can see.
    pub ordinal: usize,
    pub mode: Mode,
}

/// What the router has established about a connection.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub uid: u32,
    pub class: String,
    /// All the classes that may use this device, and so divide its memory.
    pub device_classes: Vec<String>,
}

/// Sends a connection with its serialised `Handover`. This fails if the worker has ended.
pub fn send(worker: RawFd, connection: &UnixStream, handover: &[u8]) -> nix::Result<()> {
    socket::sendmsg::<()>(
        worker,
        &[IoSlice::new(handover)],
        &[ControlMessage::ScmRights(&[connection.as_raw_fd()])],
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    Ok(())
}

/// Waits for the next connection. Returns `None` once the socket is closed or shut down.
pub fn receive(router: RawFd) -> Option<(UnixStream, Handover)> {
    let mut packet = [0; MAX_PACKET];
    let mut control_space = nix::cmsg_space!(RawFd);
    let mut buffers = [IoSliceMut::new(&mut packet)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message =
        socket::recvmsg::<()>(router, &mut buffers, Some(&mut control_space), flags).ok()?;
    let length = message.bytes;
    let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else {
        return None;
    };
    let descriptor = *descriptors.first()?;
    // SAFETY: the descriptor has just arrived, and nothing else owns it.
    let connection = unsafe { UnixStream::from_raw_fd(descriptor) };
    let handover = serde_json::from_slice(&packet[..length]).ok()?;
    Some((connection, handover))
}

/// Tells the router that all the connections received so far have been over for a while.
pub fn report_idle(router: RawFd, received: u64) {
    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
    _ = socket::send(router, &received.to_ne_bytes(), flags);
}

/// Returns the count in the worker's latest report, if it has sent one since the last call.
pub fn idle_after(worker: RawFd) -> Option<u64> {
    let mut latest = None;
    let mut packet = [0; size_of::<u64>()];
    while socket::recv(worker, &mut packet, MsgFlags::MSG_DONTWAIT) == Ok(packet.len()) {
        latest = Some(u64::from_ne_bytes(packet));
    }
    latest
}

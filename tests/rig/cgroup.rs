//! Cgroups of the test's own, and sockets that belong to them. They take root and cgroup v2.

use super::namespace::Namespace;
use super::wait::until;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
};
use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

/// A tree of cgroups, which is removed when dropped.
pub struct Cgroups {
    /// Its path from the root, as a policy writes it.
    pub name: String,
    path: PathBuf,
}

impl Cgroups {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("gpuwfq-test-{}-{serial}", std::process::id());
        let path = mount_point().join(&name);
        fs::create_dir(&path).expect("this test makes cgroups, so it needs root");
        Self { name, path }
    }

    /// Makes a cgroup in the tree, and returns the path of its list of processes.
    pub fn make(&self, child: &str) -> PathBuf {
        fs::create_dir_all(self.path.join(child)).unwrap();
        self.path.join(child).join("cgroup.procs")
    }

    pub fn remove(&self, child: &str) {
        remove_tree(&self.path.join(child));
        assert!(!self.path.join(child).exists());
    }

    /// Returns a socket in a cgroup. A socket keeps the cgroup that it was made in, so a child
    /// process joins, makes one and hands it over.
    pub fn socket(&self, child: &str, namespace: &Namespace) -> UdpSocket {
        let processes = self.make(child);
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        let join_and_send = move || {
            fs::write(&processes, "0")?;
            send_new_socket(&theirs)
        };
        let mut command = namespace.command("true");
        // SAFETY: glibc's allocator works after a fork, and the closure takes no other lock.
        unsafe { command.pre_exec(join_and_send) };
        assert!(command.status().unwrap().success());
        receive_socket(&ours)
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // A login's own processes can outlive the command that the test waited for.
        _ = fs::write(self.path.join("cgroup.kill"), "1");
        until(|| {
            remove_tree(&self.path);
            !self.path.exists()
        });
    }
}

fn mount_point() -> PathBuf {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let line = mounts.lines().find(|line| line.contains(" cgroup2 "));
    let line = line.expect("this test needs cgroup v2");
    line.split(' ').nth(1).unwrap().into()
}

fn send_new_socket(channel: &UnixDatagram) -> io::Result<()> {
    let made = socket::socket(
        AddressFamily::Inet6,
        SockType::Datagram,
        SockFlag::empty(),
        None,
    )?;
    let rights = [ControlMessage::ScmRights(&[made.as_raw_fd()])];
    let body = [IoSlice::new(b"x")];
    socket::sendmsg::<()>(channel.as_raw_fd(), &body, &rights, MsgFlags::empty(), None)?;
    Ok(())
}

fn receive_socket(channel: &UnixDatagram) -> UdpSocket {
    let mut byte = [0];
    let mut body = [IoSliceMut::new(&mut byte)];
    let mut space = nix::cmsg_space!(RawFd);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = socket::recvmsg::<()>(channel.as_raw_fd(), &mut body, Some(&mut space), flags);
    let control = message.unwrap().cmsgs().unwrap().next();
    let Some(ControlMessageOwned::ScmRights(descriptors)) = control else {
        panic!("the child sent no socket")
    };
    // SAFETY: the descriptor has just arrived, and nothing else owns it.
    unsafe { UdpSocket::from_raw_fd(descriptors[0]) }
}

/// A cgroup's files cannot be deleted, so only the folders are, deepest first.
fn remove_tree(path: &Path) {
    let Ok(entries) = fs::read_dir(path) else {
        return;
    };
    for entry in entries.flatten() {
        if entry.path().is_dir() {
            remove_tree(&entry.path());
        }
    }
    _ = fs::remove_dir(path);
}

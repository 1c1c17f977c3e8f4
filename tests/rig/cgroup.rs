//! Cgroups of the test's own, and sockets that belong to them.

use super::Namespace;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
};
use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

pub struct Cgroups {
    /// Relative to the root, as a policy writes it.
    pub name: String,
    path: PathBuf,
}

impl Cgroups {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mount = mounts
            .lines()
            .find(|line| line.contains(" cgroup2 "))
            .expect("these tests need cgroup v2");
        let name = format!(
            "gpuwfq-test-{}-{}",
            std::process::id(),
            NEXT.fetch_add(1, Ordering::Relaxed)
        );
        let path = Path::new(mount.split(' ').nth(1).unwrap()).join(&name);
        fs::create_dir(&path).unwrap();
        Self { name, path }
    }

    /// Makes a cgroup below ours and returns its process list.
    pub fn make(&self, child: &str) -> PathBuf {
        fs::create_dir_all(self.path.join(child)).unwrap();
        self.path.join(child).join("cgroup.procs")
    }

    pub fn remove(&self, child: &str) {
        remove(&self.path.join(child));
        assert!(!self.path.join(child).exists());
    }

    /// A socket keeps the cgroup that it was made in, so a child joins, makes one and hands it over.
    pub fn socket(&self, child: &str, namespace: &Namespace) -> UdpSocket {
        let procs = self.make(child);
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        let hand_over = move || {
            fs::write(&procs, "0")?;
            let made = socket::socket(
                AddressFamily::Inet6,
                SockType::Datagram,
                SockFlag::empty(),
                None,
            )?;
            let rights = [ControlMessage::ScmRights(&[made.as_raw_fd()])];
            socket::sendmsg::<()>(
                theirs.as_raw_fd(),
                &[IoSlice::new(b"x")],
                &rights,
                MsgFlags::empty(),
                None,
            )?;
            Ok(())
        };
        let mut child = namespace.command("true");
        assert!(
            // SAFETY: glibc's allocator works after a fork, and the closure takes no other lock.
            unsafe { child.pre_exec(hand_over) }
                .status()
                .unwrap()
                .success()
        );
        let mut byte = [0];
        let mut space = nix::cmsg_space!(RawFd);
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let message = socket::recvmsg::<()>(
            ours.as_raw_fd(),
            &mut buffers,
            Some(&mut space),
            MsgFlags::MSG_CMSG_CLOEXEC,
        );
        let Some(ControlMessageOwned::ScmRights(fds)) = message.unwrap().cmsgs().unwrap().next()
        else {
            panic!()
        };
        // SAFETY: the descriptor has just arrived, and nothing else owns it.
        unsafe { UdpSocket::from_raw_fd(fds[0]) }
    }
}

fn remove(path: &Path) {
    fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|it| it.path().is_dir())
        .for_each(|it| remove(&it.path()));
    _ = fs::remove_dir(path);
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

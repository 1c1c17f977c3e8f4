//! What wakes the agent: signals, netlink, inotify and its own threads.
//!
//! A wakeup only says that it is time to reconcile, and never what changed, so one that is lost or
//! merged with another does no harm.

use crate::net::firewall;
use crate::store::{self, Store};
use anyhow::{Context, Result};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{
    AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Lets another thread wake the main one.
pub struct Waker(UnixDatagram);

impl Waker {
    pub fn wake(&self) {
        // Sending fails if the queue is full, and that wakes the agent as well.
        _ = self.0.send(&[0]);
    }
}

/// Why the agent woke. All are false after a timeout, or a write to some other watched file.
#[derive(Debug, Default)]
pub struct Causes {
    /// SIGTERM or SIGINT came.
    pub stop: bool,
    /// SIGHUP came.
    pub hangup: bool,
    /// The node, its pods or the stored policy may have changed.
    pub node: bool,
    /// An interface, a qdisc or a filter changed.
    pub links: bool,
}

pub struct Wakeups {
    signals: SignalFd,
    /// The other end of the [`Waker`].
    threads: UnixDatagram,
    netlink: Socket,
    firewall: Option<firewall::Watch>,
    inotify: Inotify,
    cgroup_watches: BTreeSet<WatchDescriptor>,
}

impl Wakeups {
    /// Call this before any thread starts, since each inherits the blocked signals.
    pub fn open(store: &Store) -> Result<(Self, Waker)> {
        let mask = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        mask.thread_block()?;
        let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;

        let (receiver, sender) = UnixDatagram::pair()?;
        receiver.set_nonblocking(true)?;
        sender.set_nonblocking(true)?;

        let mut netlink = Socket::new(NETLINK_ROUTE)?;
        let groups = SocketAddr::new(0, (libc::RTMGRP_LINK | libc::RTMGRP_TC) as u32);
        netlink.bind(&groups).context("listen to netlink")?;
        netlink.set_non_blocking(true)?;

        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .context("watch files; raise fs.inotify.max_user_instances")?;
        let wakeups = Self {
            signals,
            threads: receiver,
            netlink,
            firewall: None,
            inotify,
            cgroup_watches: BTreeSet::new(),
        };
        for folder in [&store.state_dir, &store.run_dir] {
            store::make_dir(folder).with_context(|| format!("make {}", folder.display()))?;
            wakeups
                .watch_files(folder)
                .with_context(|| format!("watch {}", folder.display()))?;
        }
        Ok((wakeups, Waker(sender)))
    }

    /// Watches a folder for files that are finished, or swapped in as a ConfigMap's links are.
    pub fn watch_files(&self, folder: &Path) -> nix::Result<()> {
        let finished =
            Flags::IN_CLOSE_WRITE | Flags::IN_MOVED_TO | Flags::IN_CREATE | Flags::IN_DELETE;
        self.inotify.add_watch(folder, finished)?;
        Ok(())
    }

    /// Watches these folders for cgroups, and no others. Returns how many of the watches are new.
    pub fn watch_cgroups(&mut self, folders: &BTreeSet<PathBuf>) -> Result<usize> {
        let flags = Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_ONLYDIR;
        let mut watches = BTreeSet::new();
        let mut failure = None;
        for folder in folders {
            match self.inotify.add_watch(folder, flags) {
                Ok(watch) => _ = watches.insert(watch),
                // The cgroup has gone since it was listed.
                Err(Errno::ENOENT | Errno::ENODEV) => {}
                Err(error) => failure = Some(error),
            }
        }
        for unwanted in self.cgroup_watches.difference(&watches) {
            _ = self.inotify.rm_watch(*unwanted);
        }
        let new_watches = watches.difference(&self.cgroup_watches).count();
        self.cgroup_watches = watches;
        if let Some(error) = failure {
            let remedy = "new cgroups are noticed late; raise fs.inotify.max_user_watches";
            return Err(error).context(remedy);
        }
        Ok(new_watches)
    }

    /// Listening costs every writer of rules some work, so it is done only when a chain could
    /// matter. If it fails, a chain is still noticed by the next periodic pass.
    pub fn watch_firewall(&mut self, wanted: bool) {
        if !wanted {
            self.firewall = None;
        } else if self.firewall.is_none() {
            self.firewall = firewall::Watch::open().ok();
        }
    }

    /// Sleeps, but not through a signal.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        wait_for_input(&[self.signals.as_fd()], time)
    }

    /// Waits for a wakeup or the deadline, and then takes all that have come.
    pub fn wait(&mut self, deadline: Instant) -> Result<Causes> {
        let mut sources = vec![
            self.signals.as_fd(),
            self.threads.as_fd(),
            self.netlink.as_fd(),
            self.inotify.as_fd(),
        ];
        sources.extend(self.firewall.as_ref().map(AsFd::as_fd));
        wait_for_input(&sources, deadline.saturating_duration_since(Instant::now()))?;

        let mut causes = Causes::default();
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo == Signal::SIGHUP as u32 {
                causes.hangup = true;
                causes.node = true;
            } else {
                causes.stop = true;
            }
        }
        while self.threads.recv(&mut [0]).is_ok() {
            causes.node = true;
        }
        while self.take_netlink_message() {
            causes.links = true;
            causes.node = true;
        }
        if let Some(firewall) = &self.firewall {
            causes.node |= firewall.take_events();
        }
        while let Ok(events) = self.inotify.read_events() {
            if events.iter().any(|event| self.concerns_node(event)) {
                causes.node = true;
            }
        }
        Ok(causes)
    }

    /// Discards one message, and returns whether there was one.
    fn take_netlink_message(&self) -> bool {
        match self.netlink.recv(&mut &mut [0][..], 0) {
            Ok(_) => true,
            // The kernel has dropped messages, which says as much as reading them would.
            Err(error) => error.raw_os_error() == Some(libc::ENOBUFS),
        }
    }

    fn concerns_node(&self, event: &InotifyEvent) -> bool {
        let name = event.name.as_deref().unwrap_or_default();
        name == store::STATE_FILE
            || name == store::ASSIGNED_FILE
            || self.cgroup_watches.contains(&event.wd)
            || event.mask.contains(Flags::IN_Q_OVERFLOW)
    }
}

fn wait_for_input(sources: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
    // Rounding down would wake us just before the deadline, to spin until it.
    let milliseconds = timeout.as_micros().div_ceil(1000);
    let timeout = PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX);
    let readable = |source: &_| PollFd::new(*source, PollFlags::POLLIN);
    let mut sources = Vec::from_iter(sources.iter().map(readable));
    match poll(&mut sources, timeout) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error).context("wait for events"),
    }
}

//! What wakes the agent. An event only says that it is time to look, so one that is lost or merged does no harm.

use crate::store::{self, Store};
use anyhow::{Context, Result};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Lets another thread wake the agent.
pub struct Bell(UnixDatagram);

impl Bell {
    pub fn ring(&self) {
        // A full queue will wake it as well.
        _ = self.0.send(&[0]);
    }
}

#[derive(Default)]
pub struct Woken {
    pub stop: bool,
    pub hangup: bool,
    /// The node, its pods or the stored policy may have changed.
    pub node: bool,
    pub links: bool,
}

pub struct Events {
    signals: SignalFd,
    bell: UnixDatagram,
    netlink: Socket,
    inotify: Inotify,
    cgroups: BTreeSet<WatchDescriptor>,
}

impl Events {
    /// Before any thread starts, since each inherits the blocked signals.
    pub fn open(store: &Store) -> Result<(Self, Bell)> {
        let mask = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        mask.thread_block()?;
        let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let (bell, cord) = UnixDatagram::pair()?;
        bell.set_nonblocking(true).and(cord.set_nonblocking(true))?;
        let mut netlink = Socket::new(NETLINK_ROUTE)?;
        netlink
            .bind(&SocketAddr::new(
                0,
                (libc::RTMGRP_LINK | libc::RTMGRP_TC) as u32,
            ))
            .context("listen to netlink")?;
        netlink.set_non_blocking(true)?;
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        let inotify = inotify.context("watch files; raise fs.inotify.max_user_instances")?;
        let events = Self {
            signals,
            bell,
            netlink,
            inotify,
            cgroups: BTreeSet::new(),
        };
        for folder in [&store.state_dir, &store.run_dir] {
            store::make_dir(folder).with_context(|| format!("make {}", folder.display()))?;
            events
                .watch_files(folder)
                .with_context(|| format!("watch {}", folder.display()))?;
        }
        Ok((events, Bell(cord)))
    }

    /// For files that are finished or swapped in, as a ConfigMap's links are.
    pub fn watch_files(&self, folder: &Path) -> nix::Result<()> {
        let finished =
            Flags::IN_CLOSE_WRITE | Flags::IN_MOVED_TO | Flags::IN_CREATE | Flags::IN_DELETE;
        self.inotify.add_watch(folder, finished).map(drop)
    }

    /// These and no others. Returns whether any is new.
    pub fn watch_cgroups(&mut self, folders: &BTreeSet<PathBuf>) -> Result<bool> {
        let mut watches = BTreeSet::new();
        let mut failure = None;
        for folder in folders {
            match self.inotify.add_watch(
                folder,
                Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_ONLYDIR,
            ) {
                Ok(watch) => _ = watches.insert(watch),
                Err(Errno::ENOENT | Errno::ENODEV) => {}
                Err(error) => failure = Some(error),
            }
        }
        self.cgroups
            .difference(&watches)
            .for_each(|gone| _ = self.inotify.rm_watch(*gone));
        let any_new = !watches.is_subset(&self.cgroups);
        self.cgroups = watches;
        failure
            .map_or(Ok(any_new), Err)
            .context("new cgroups are noticed late; raise fs.inotify.max_user_watches")
    }

    /// Sleeps, but not through a signal.
    pub fn rest(&self, time: Duration) -> Result<()> {
        ready([self.signals.as_fd()], time)
    }

    pub fn wait(&mut self, until: Instant) -> Result<Woken> {
        let sources = [
            self.signals.as_fd(),
            self.bell.as_fd(),
            self.netlink.as_fd(),
            self.inotify.as_fd(),
        ];
        ready(sources, until.saturating_duration_since(Instant::now()))?;
        let mut woken = Woken::default();
        while let Some(signal) = self.signals.read_signal()? {
            *if signal.ssi_signo == Signal::SIGHUP as u32 {
                &mut woken.hangup
            } else {
                &mut woken.stop
            } = true;
        }
        while self.bell.recv(&mut [0]).is_ok() {
            woken.node = true;
        }
        // ENOBUFS says that events were dropped.
        while self
            .netlink
            .recv(&mut &mut [0][..], 0)
            .err()
            .is_none_or(|it| it.raw_os_error() == Some(libc::ENOBUFS))
        {
            woken.links = true;
        }
        while let Ok(events) = self.inotify.read_events() {
            woken.node |= events.iter().any(|event| {
                let stored = event
                    .name
                    .as_ref()
                    .is_some_and(|it| it == store::STATE_FILE || it == store::ASSIGNED_FILE);
                stored
                    || self.cgroups.contains(&event.wd)
                    || event.mask.contains(Flags::IN_Q_OVERFLOW)
            });
        }
        woken.node |= woken.links || woken.hangup;
        Ok(woken)
    }
}

fn ready<const N: usize>(sources: [BorrowedFd<'_>; N], patience: Duration) -> Result<()> {
    let patience =
        PollTimeout::try_from(patience.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
    match poll(
        &mut sources.map(|source| PollFd::new(source, PollFlags::POLLIN)),
        patience,
    ) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error).context("wait for events"),
    }
}

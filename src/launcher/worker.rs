//! The process that owns one device. Its standard input is the socket on which the router hands it connections.

use super::arena::Arenas;
use super::cuda::Context;
use super::engine::{Engine, Order};
use super::load::{Client, Loader};
use super::protocol::{self, Answer};
use super::session::{Reply, Session};
use super::{Mode, lock};
use crate::sched::board::{PRESENCE, Table};
use crate::sched::control::Control;
use crate::sched::key;
use crate::sched::shared::Mapped;
use anyhow::{Context as _, Error, Result};
use nix::sys::socket::{self, ControlMessageOwned, MsgFlags};
use serde::{Deserialize, Serialize};
use std::io::IoSliceMut;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

const ROUTER: RawFd = 0;
const MAX_CONNECTIONS: usize = 512;
/// How long clients get to read that their jobs are lost.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub control: PathBuf,
    pub queue: PathBuf,
    pub ordinal: usize,
    pub mode: Mode,
}

/// What comes with each connection.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub uid: u32,
    pub class: String,
    /// All the classes that may use this device.
    pub sharers: Vec<String>,
}

#[derive(Default)]
struct Sessions {
    open: Vec<(Reply, JoinHandle<()>)>,
    /// Why we are ending.
    fault: Option<String>,
}

pub fn run(setup: &str) -> Result<()> {
    let started = start(&serde_json::from_str(setup)?);
    let sessions = Arc::new(Mutex::new(Sessions::default()));
    let (loader, mut engine, orders) = match started {
        Ok(started) => started,
        Err(error) => {
            // We were started for a connection, which should hear why.
            let message = format!("{error:#}");
            let first = next_connection();
            _ = socket::shutdown(ROUTER, socket::Shutdown::Read);
            first
                .into_iter()
                .chain(std::iter::from_fn(next_connection))
                .for_each(|(socket, _)| refuse(&socket, &message));
            return Ok(());
        }
    };
    let arenas = loader.arenas.clone();
    spawn(move || {
        loop {
            arenas.publish_all();
            sleep(Duration::from_nanos(PRESENCE / 8));
        }
    });
    let theirs = sessions.clone();
    let acceptor = spawn(move || {
        std::iter::from_fn(next_connection)
            .for_each(|(socket, handover)| admit(socket, handover, &loader, &theirs));
        if lock(&theirs).fault.is_none() {
            end();
        }
    });
    let fault: Error = engine.run(&orders);
    let message = format!("{fault:#}");
    eprintln!("warning: {message}");
    lock(&sessions).fault = Some(message.clone());
    // From here the router's sends fail, and it starts our successor.
    _ = socket::shutdown(ROUTER, socket::Shutdown::Read);
    _ = acceptor.join();
    let open = std::mem::take(&mut lock(&sessions).open);
    let deadline = Instant::now() + LAST_WORDS;
    open.iter().for_each(|(reply, _)| {
        reply.send(
            Answer::Closed {
                message: message.clone(),
            },
            Vec::new(),
        )
    });
    while Instant::now() < deadline && open.iter().any(|(_, thread)| !thread.is_finished()) {
        sleep(Duration::from_millis(1));
    }
    end()
}

/// Without the driver's exit handlers, which would run under threads that are still calling it.
fn end() -> ! {
    // SAFETY: it takes no pointer, and does not return.
    unsafe { libc::_exit(0) }
}

fn start(setup: &Setup) -> Result<(Arc<Loader>, Engine, Receiver<Order>)> {
    let unapplied = |path: &PathBuf| format!("open {} (run `gpuwfq apply` again)", path.display());
    let control = Mapped::<Control>::open(&setup.control, false)
        .with_context(|| unapplied(&setup.control))?
        .leak();
    let table = Mapped::<Table>::open(&setup.queue, true)
        .with_context(|| unapplied(&setup.queue))?
        .leak();
    let context = Context::open(setup.ordinal)?;
    let (sender, orders) = channel();
    let engine = Engine::new(&context, setup.mode, control, table)?;
    let arenas = Arenas::new(&context, control, table)?;
    Ok((
        Arc::new(Loader::new(context, arenas, sender)),
        engine,
        orders,
    ))
}

fn next_connection() -> Option<(UnixStream, Handover)> {
    let mut bytes = [0; 8192];
    let mut space = nix::cmsg_space!(RawFd);
    let mut buffers = [IoSliceMut::new(&mut bytes)];
    let message = socket::recvmsg::<()>(
        ROUTER,
        &mut buffers,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )
    .ok()?;
    let (length, ControlMessageOwned::ScmRights(fds)) =
        (message.bytes, message.cmsgs().ok()?.next()?)
    else {
        return None;
    };
    // SAFETY: the descriptor has just arrived, and nothing else owns it.
    Some((
        unsafe { UnixStream::from_raw_fd(*fds.first()?) },
        serde_json::from_slice(&bytes[..length]).ok()?,
    ))
}

pub(super) fn refuse(socket: &UnixStream, message: &str) {
    _ = protocol::send(
        socket,
        &Answer::Closed {
            message: message.into(),
        },
        0,
    );
}

fn admit(
    socket: UnixStream,
    Handover {
        uid,
        class,
        sharers,
    }: Handover,
    loader: &Arc<Loader>,
    sessions: &Mutex<Sessions>,
) {
    let mut sessions = lock(sessions);
    sessions.open.retain(|(_, thread)| !thread.is_finished());
    if let Some(fault) = &sessions.fault {
        return refuse(&socket, fault);
    }
    if sessions.open.len() >= MAX_CONNECTIONS {
        return refuse(
            &socket,
            &format!("the device already has {MAX_CONNECTIONS} connections; try later"),
        );
    }
    loader.arenas.share_among(
        &sharers
            .iter()
            .map(|name| key(name.as_bytes()))
            .collect::<Vec<_>>(),
    );
    let (session, reply) = Session::new(
        socket,
        loader.clone(),
        Client {
            uid,
            class: key(class.as_bytes()),
        },
    );
    reply.send(
        Answer::Ready {
            version: protocol::VERSION,
            class,
            device: loader.context.device.clone(),
        },
        Vec::new(),
    );
    sessions.open.extend(
        std::thread::Builder::new()
            .spawn(|| session.serve())
            .ok()
            .map(|thread| (reply, thread)),
    );
}

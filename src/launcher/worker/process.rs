//! A worker's life: start CUDA, accept connections from the router, and end.
//!
//! It ends when the router closes its socket, or at a fault. After a fault every client is told
//! why, those whose connections were still on their way included.

use super::cuda::Context;
use super::engine::Engine;
use super::job::Owner;
use super::load::Loader;
use super::memory::Allocator;
use super::outbox::Outbox;
use super::session::Session;
use crate::launcher::handover::{self, Handover, Setup};
use crate::launcher::protocol::{self, Response, refuse};
use crate::launcher::sync::lock;
use crate::sched::board::{PRESENCE, Table};
use crate::sched::control::Control;
use crate::sched::key;
use crate::sched::shared::Mapped;
use anyhow::{Context as _, Result};
use nix::sys::socket::{self, Shutdown};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use tracing::{debug, info};

const ROUTER_SOCKET: RawFd = libc::STDIN_FILENO;
const MAX_CONNECTIONS: usize = 512;
/// How long clients get to read that their jobs are lost.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const PUBLISH_INTERVAL: Duration = Duration::from_nanos(PRESENCE / 8);

#[derive(Default)]
struct Sessions {
    open: Vec<OpenSession>,
    /// Once it is set, new connections are refused with it.
    fault: Option<String>,
}

struct OpenSession {
    outbox: Outbox,
    thread: JoinHandle<()>,
}

/// `setup` is a `Setup` in JSON. This returns only if the worker could not start.
pub fn run(setup: &str) -> Result<()> {
    let setup: Setup = serde_json::from_str(setup)?;
    let (loader, mut engine) = match start(&setup) {
        Ok(started) => started,
        Err(error) => {
            refuse_all(&format!("{error:#}"));
            return Ok(());
        }
    };
    let allocator = loader.allocator.clone();
    thread::spawn(move || {
        loop {
            allocator.publish_all();
            thread::sleep(PUBLISH_INTERVAL);
        }
    });
    let sessions = Arc::new(Mutex::new(Sessions::default()));
    let acceptor = thread::spawn({
        let sessions = sessions.clone();
        move || accept_all(&loader, &sessions)
    });

    let fault = format!("{:#}", engine.run_until_fault());
    eprintln!("warning: {fault}");
    lock(&sessions).fault = Some(fault.clone());
    stop_accepting();
    _ = acceptor.join();
    let open = std::mem::take(&mut lock(&sessions).open);
    close_all(&open, &fault);
    exit()
}

fn start(setup: &Setup) -> Result<(Arc<Loader>, Engine)> {
    let advice = |path: &Path| format!("open {} (run `gpuwfq apply` again)", path.display());
    let control = Mapped::<Control>::open(&setup.control, false)
        .with_context(|| advice(&setup.control))?
        .leak();
    let table = Mapped::<Table>::open(&setup.queue, true)
        .with_context(|| advice(&setup.queue))?
        .leak();
    let context = Context::open(setup.ordinal)?;
    let (sender, commands) = mpsc::channel();
    let engine = Engine::new(&context, setup.mode, control, table, commands)?;
    let allocator = Allocator::new(&context, control, table)?;
    info!(
        pid = std::process::id(),
        device = context.device.name,
        free_bytes = context.memory_free,
        mode = ?setup.mode,
        "a worker opened its device"
    );
    Ok((Arc::new(Loader::new(context, allocator, sender)), engine))
}

/// From here on the router's sends fail, and it starts another worker. Connections that it has
/// already sent can still be received.
fn stop_accepting() {
    _ = socket::shutdown(ROUTER_SOCKET, Shutdown::Read);
}

/// We were started for a connection, so we wait for that one, which should hear why we cannot work.
fn refuse_all(reason: &str) {
    let first = handover::receive(ROUTER_SOCKET);
    stop_accepting();
    if let Some((socket, _)) = first {
        refuse(&socket, reason);
    }
    while let Some((socket, _)) = handover::receive(ROUTER_SOCKET) {
        refuse(&socket, reason);
    }
}

fn accept_all(loader: &Arc<Loader>, sessions: &Mutex<Sessions>) {
    while let Some((socket, handover)) = handover::receive(ROUTER_SOCKET) {
        lock(sessions).accept(socket, handover, loader);
    }
    // After a fault the main thread exits, once the clients have been told.
    if lock(sessions).fault.is_none() {
        debug!("the router closed its socket, so the worker ends");
        exit();
    }
}

impl Sessions {
    fn accept(&mut self, socket: UnixStream, handover: Handover, loader: &Arc<Loader>) {
        self.open.retain(|session| !session.thread.is_finished());
        if let Some(fault) = &self.fault {
            refuse(&socket, fault);
            return;
        }
        if self.open.len() >= MAX_CONNECTIONS {
            let reason = format!("the device already has {MAX_CONNECTIONS} connections; try later");
            refuse(&socket, &reason);
            return;
        }
        debug!(
            uid = handover.uid,
            class = handover.class,
            device_classes = ?handover.device_classes,
            others = self.open.len(),
            "a worker accepted a connection"
        );
        let classes = handover.device_classes.iter();
        loader
            .allocator
            .share_among(classes.map(|name| key(name.as_bytes())));

        let owner = Owner {
            uid: handover.uid,
            class: key(handover.class.as_bytes()),
        };
        let session = Session::new(socket, loader.clone(), owner);
        let outbox = session.outbox();
        outbox.send(Response::Ready {
            version: protocol::VERSION,
            class: handover.class,
            device: loader.context.device.clone(),
        });
        // If no thread can be had, the session is dropped, which closes its socket.
        if let Ok(thread) = thread::Builder::new().spawn(|| session.serve()) {
            self.open.push(OpenSession { outbox, thread });
        }
    }
}

fn close_all(sessions: &[OpenSession], fault: &str) {
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    for session in sessions {
        let message = fault.into();
        session.outbox.send(Response::Closed { message });
    }
    for session in sessions {
        while !session.thread.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Skips the driver's exit handlers, which would run under threads that are still calling it.
fn exit() -> ! {
    // SAFETY: it takes no pointer, and does not return.
    unsafe { libc::_exit(0) }
}

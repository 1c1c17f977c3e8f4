//! A worker's life: start CUDA, accept connections from the router, and end.
//!
//! It ends when the router closes its socket, as that does once we report that we are idle. It also
//! ends at a fault. Every client is then told why, those whose connections were still on their way
//! included.

use super::cuda::Context;
use super::engine::Engine;
use super::job::Owner;
use super::load::Loader;
use super::memory::Allocator;
use super::outbox::Outbox;
use super::session::Session;
use super::tag;
use crate::launcher::handover::{self, Handover, Setup};
use crate::launcher::protocol::{self, Response, refuse};
use crate::launcher::sync::lock;
use crate::printable;
use crate::sched::board::PRESENCE;
use crate::sched::control::Control;
use crate::sched::files::Files;
use crate::sched::{key, shared};
use anyhow::{Context as _, Result};
use nix::sys::socket::{self, Shutdown};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use tracing::{debug, info};

const ROUTER_SOCKET: RawFd = libc::STDIN_FILENO;
const MAX_CONNECTIONS: usize = 512;
/// How long clients get to read that their jobs are lost.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A new worker takes a second or so to start, which a client that comes back soon is spared.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const PUBLISH_INTERVAL: Duration = Duration::from_nanos(PRESENCE / 8);

#[derive(Default)]
struct Sessions {
    open: Vec<OpenSession>,
    /// Once it is set, new connections are refused with it.
    fault: Option<String>,
    /// How many connections the router has sent.
    received: u64,
    idle_since: Option<Instant>,
}

struct OpenSession {
    outbox: Outbox,
    thread: JoinHandle<()>,
}

/// `setup` is a `Setup` in JSON. This returns only if the worker could not start.
pub fn run(setup: &str) -> Result<()> {
    let setup: Setup = serde_json::from_str(setup)?;
    let sessions = Arc::new(Mutex::new(Sessions::default()));
    let (loader, mut engine) = match start(&setup, &sessions) {
        Ok(started) => started,
        Err(error) => {
            refuse_all(&format!("{error:#}"));
            return Ok(());
        }
    };
    let acceptor = thread::spawn({
        let sessions = sessions.clone();
        move || accept_all(&loader, &sessions)
    });

    let fault = format!("{:#}", engine.run_until_fault());
    printable::note(&format!("warning: {fault}"));
    lock(&sessions).fault = Some(fault.clone());
    stop_accepting();
    _ = acceptor.join();
    let open = std::mem::take(&mut lock(&sessions).open);
    close_all(&open, &fault);
    exit()
}

fn start(setup: &Setup, sessions: &Arc<Mutex<Sessions>>) -> Result<(Arc<Loader>, Engine)> {
    // Without the queue file our own jobs still take turns. Without this one they have no terms.
    shared::open_for::<Control>(&setup.control, false).with_context(|| {
        let path = setup.control.display();
        format!("open {path} (run `gpuwfq apply` again)")
    })?;
    let files = Files::new(setup.control.clone(), setup.queue.clone())?;
    // The router has warned of any trouble that is there from the start.
    files.follow();
    let Files { control, table, .. } = files;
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
    let loader = Arc::new(Loader::new(context, allocator, sender));
    let allocator = loader.allocator.clone();
    let sessions = sessions.clone();
    // `status` knows a worker by this name, which the thread takes only once it gets a core.
    let (named, is_named) = mpsc::channel();
    thread::Builder::new()
        .name(tag::thread_name())
        .spawn(move || {
            _ = named.send(());
            keep_house(&files, &allocator, &sessions);
        })?;
    is_named.recv()?;
    Ok((loader, engine))
}

fn keep_house(files: &Files, allocator: &Allocator, sessions: &Mutex<Sessions>) {
    loop {
        if let Some(trouble) = files.follow() {
            printable::note(&format!(
                "warning: {trouble}, so jobs do not take turns with other programs until that is \
                 mended; see `gpuwfq status`"
            ));
        }
        allocator.publish_all();
        lock(sessions).report_if_idle();
        thread::sleep(PUBLISH_INTERVAL);
    }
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
    fn report_if_idle(&mut self) {
        self.open.retain(|session| !session.thread.is_finished());
        if !self.open.is_empty() {
            return;
        }
        let idle_since = self.idle_since.get_or_insert_with(Instant::now);
        if idle_since.elapsed() >= IDLE_TIMEOUT {
            handover::report_idle(ROUTER_SOCKET, self.received);
        }
    }

    fn accept(&mut self, socket: UnixStream, handover: Handover, loader: &Arc<Loader>) {
        self.received += 1;
        self.idle_since = None;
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

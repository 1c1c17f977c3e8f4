//! Accepts connections, decides each one's class and device, and hands it to that device's worker.
//!
//! The router reads a connection's hello and nothing after it. It never starts CUDA, so it outlives
//! any fault. The policy is read anew for each connection.

use super::handover::{Handover, Mode, Setup};
use super::protocol::{self, Request};
use super::supervisor::{Supervisor, WorkerKey};
use super::sync::lock;
use crate::gpu::visible::{self, Choice};
use crate::policy::Policy;
use crate::printable;
use crate::queue;
use crate::sched::{board, control};
use crate::store::Store;
use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use std::ffi::CString;
use std::fs::File;
use std::io::BufReader;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tracing::{debug, info};

pub use super::listener::listen;

/// One silent client can keep each of these waiting for `HELLO_TIMEOUT`.
const ACCEPT_THREADS: usize = 16;
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Asking NVML is slow, and MIG layouts seldom change except through a new policy.
const DEVICE_CACHE_LIFETIME: Duration = Duration::from_secs(10);

pub struct Router {
    source: PolicySource,
    mode: Mode,
    device_cache: Mutex<Option<DeviceCache>>,
    supervisor: Supervisor,
    policy_warning: LastWarning,
    queue_warning: LastWarning,
}

/// Keeps a warning from being repeated at each connection.
#[derive(Default)]
struct LastWarning(Mutex<Option<String>>);

impl LastWarning {
    fn say_if_new(&self, warning: Option<String>) {
        let mut last = lock(&self.0);
        if let Some(warning) = &warning
            && last.as_ref() != Some(warning)
        {
            printable::note(&format!("warning: {warning}"));
        }
        *last = warning;
    }
}

enum PolicySource {
    /// The policy that is applied to the node.
    Node(Store),
    /// A policy with a queue of its own, whose two files are held open for the workers.
    Private {
        policy: Box<Policy>,
        _files: [File; 2],
    },
}

struct DeviceCache {
    policy: Policy,
    read_at: Instant,
    by_class: Vec<Choice>,
}

/// What a client asked for in its hello.
struct Hello {
    class: Option<String>,
    instance: usize,
}

/// Where a connection goes.
struct Placement {
    worker: WorkerKey,
    /// The indices of all the classes that may use the device.
    classes: Vec<usize>,
}

impl Router {
    /// Makes a router that follows the applied policy, in the node's one queue.
    pub fn for_node(store: Store) -> Result<Self> {
        let setup = Setup {
            control: store.run_dir.join(control::FILE),
            queue: store.run_dir.join(board::FILE),
            ordinal: 0,
            mode: Mode::Fair,
        };
        let router = Self::new(PolicySource::Node(store), setup);
        // A node with no policy is an error now, and not only at the first connection.
        router.policy()?;
        Ok(router)
    }

    /// Makes a router with a queue that no other program shares.
    pub fn private(policy: Policy, mode: Mode) -> Result<Self> {
        let files = queue::private(&policy)?;
        let [control, queue] = files.each_ref().map(queue::path_of);
        let setup = Setup {
            control,
            queue,
            ordinal: 0,
            mode,
        };
        let source = PolicySource::Private {
            policy: Box::new(policy),
            _files: files,
        };
        Ok(Self::new(source, setup))
    }

    fn new(source: PolicySource, setup: Setup) -> Self {
        Self {
            source,
            mode: setup.mode,
            device_cache: Mutex::default(),
            supervisor: Supervisor::new(setup),
            policy_warning: LastWarning::default(),
            queue_warning: LastWarning::default(),
        }
    }

    fn policy(&self) -> Result<Policy> {
        match &self.source {
            PolicySource::Private { policy, .. } => Ok(Policy::clone(policy)),
            PolicySource::Node(store) => {
                let applied = store.client_policy()?.context(
                    "no policy is applied; run `gpuwfq apply`, or give one with --policy",
                )?;
                self.policy_warning.say_if_new(applied.warning);
                Ok(applied.policy)
            }
        }
    }

    /// Fails unless jobs would share the queue with the node's other programs.
    pub fn check_queue(&self) -> Result<()> {
        match &self.source {
            PolicySource::Private { .. } => Ok(()),
            PolicySource::Node(store) => queue::check_queue(store),
        }
    }

    /// Makes a connection with no socket file, for a client in this process.
    pub fn connect(&self, hello: &Request) -> Result<UnixStream> {
        let (server_end, client_end) = UnixStream::pair()?;
        protocol::send(&client_end, hello, 0)?;
        self.route_or_refuse(server_end);
        Ok(client_end)
    }

    /// Accepts connections until the process ends.
    pub fn serve(&self, listener: &UnixListener) {
        std::thread::scope(|scope| {
            for _ in 0..ACCEPT_THREADS {
                scope.spawn(|| self.accept_forever(listener));
            }
            self.supervisor.keep_ending_idle_workers();
        });
    }

    fn accept_forever(&self, listener: &UnixListener) {
        for connection in listener.incoming() {
            match connection {
                Ok(socket) => self.route_or_refuse(socket),
                // The likely cause is a lack of descriptors, which passes.
                Err(error) => {
                    debug!(%error, "could not accept a connection");
                    std::thread::sleep(ACCEPT_RETRY);
                }
            }
        }
    }

    fn route_or_refuse(&self, socket: UnixStream) {
        if let Err(error) = self.route(&socket) {
            protocol::refuse(&socket, &format!("{error:#}"));
        }
    }

    /// A private queue takes nothing from the node's classes, so its owner may claim any of its own.
    fn claim(&self, policy: &Policy, name: &str, peer: &UnixCredentials) -> Result<usize> {
        let is_private = matches!(self.source, PolicySource::Private { .. });
        if is_private && peer.uid() == Uid::effective().as_raw() {
            return policy.class_named(name);
        }
        claim_class(policy, name, peer)
    }

    fn route(&self, socket: &UnixStream) -> Result<()> {
        let hello = read_hello(socket)?;
        let policy = self.policy()?;
        let peer = getsockopt(socket, sockopt::PeerCredentials)?;
        let (class, reason) = match &hello.class {
            Some(name) => (self.claim(&policy, name, &peer)?, "the client named it"),
            None => (policy.default_class, "it is the default class"),
        };
        let placement = self.place(&policy, class, hello.instance)?;
        // Any user can truncate the queue file, and that must not stop a server.
        let trouble = self.check_queue().err();
        self.queue_warning.say_if_new(
            trouble
                .map(|error| format!("{error:#}, so jobs do not take turns with other programs")),
        );

        let name_of = |class: usize| policy.classes[class].name.clone();
        let handover = Handover {
            uid: peer.uid(),
            class: name_of(class),
            device_classes: placement.classes.into_iter().map(name_of).collect(),
        };
        info!(
            pid = peer.pid(),
            uid = peer.uid(),
            class = handover.class,
            reason,
            device = placement.worker.visible_device,
            instance = hello.instance,
            "routing a connection"
        );
        self.supervisor
            .hand_over(placement.worker, socket, &handover)
    }

    /// Finds device number `instance` among those of a class.
    fn place(&self, policy: &Policy, class: usize, instance: usize) -> Result<Placement> {
        let name = &policy.classes[class].name;
        let sole_class = match self.mode {
            Mode::Processes => Some(name.clone()),
            _ => None,
        };
        let Some(devices) = self.devices_of(policy, class).devices else {
            // With no partitions, every class may use every device.
            let worker = WorkerKey {
                visible_device: None,
                ordinal: instance,
                sole_class,
            };
            let classes = (0..policy.classes.len()).collect();
            return Ok(Placement { worker, classes });
        };
        let count = devices.len();
        let Some(device) = devices.into_iter().nth(instance) else {
            bail!("class {name} has {count} GPUs or MIG instances, so none is number {instance}");
        };
        // A UUID means the same device under any order, and under MPS.
        let worker = WorkerKey {
            visible_device: Some(device.uuid),
            ordinal: 0,
            sole_class,
        };
        let mut classes = device.partition.classes;
        classes.push(class);
        Ok(Placement { worker, classes })
    }

    /// Prints the class's warning, if it has one, once for each reading of the GPUs.
    fn devices_of(&self, policy: &Policy, class: usize) -> Choice {
        let mut cache = lock(&self.device_cache);
        if cache.as_ref().is_some_and(|cache| cache.is_stale(policy)) {
            *cache = None;
        }
        let cache = cache.get_or_insert_with(|| DeviceCache::read(policy));
        let choice = &mut cache.by_class[class];
        if let Some(warning) = choice.warning.take() {
            printable::note(&format!("warning: {warning}"));
        }
        choice.clone()
    }
}

impl DeviceCache {
    fn read(policy: &Policy) -> Self {
        debug!("choosing each class's devices");
        Self {
            policy: policy.clone(),
            read_at: Instant::now(),
            by_class: visible::for_each_class(policy, &Store::from_env().readable_ledger()),
        }
    }

    fn is_stale(&self, policy: &Policy) -> bool {
        self.policy != *policy || self.read_at.elapsed() > DEVICE_CACHE_LIFETIME
    }
}

fn read_hello(socket: &UnixStream) -> Result<Hello> {
    socket.set_read_timeout(Some(HELLO_TIMEOUT))?;
    // It reads a byte at a time, since what follows the hello is the worker's to read.
    let mut unbuffered = BufReader::with_capacity(1, socket);
    let first = protocol::receive_hello(&mut unbuffered).context("read the hello")?;
    socket.set_read_timeout(None)?;

    const NO_HELLO: &str = "a connection starts with a hello";
    let (request, payload) = first.context(NO_HELLO)?;
    ensure!(payload == 0, NO_HELLO);
    let Request::Hello {
        version,
        class,
        instance,
    } = request
    else {
        bail!(NO_HELLO);
    };
    ensure!(
        version == protocol::VERSION,
        "this server speaks version {} of the protocol, not {version}",
        protocol::VERSION
    );
    Ok(Hello { class, instance })
}

/// Returns the class's index, if the policy lets the peer's user claim it.
fn claim_class(policy: &Policy, name: &str, peer: &UnixCredentials) -> Result<usize> {
    let class = policy.class_named(name)?;
    let uid = Uid::from_raw(peer.uid());
    let gid = Gid::from_raw(peer.gid());
    let groups = groups_of(uid, gid).unwrap_or(vec![gid]);
    policy.classes[class].admit(uid, &groups)?;
    Ok(class)
}

/// Returns `None` for a user who has no account on this node.
fn groups_of(uid: Uid, gid: Gid) -> Option<Vec<Gid>> {
    let user = User::from_uid(uid).ok().flatten()?;
    let name = CString::new(user.name).ok()?;
    getgrouplist(&name, gid).ok()
}

//! Takes connections, and hands each to the worker for its class's device, starting one if need be.

use super::protocol::{self, Ask};
use super::worker::{Handover, Setup, refuse};
use super::{Mode, lock};
use crate::gpu::selection::LIST_VARIABLE;
use crate::gpu::visible::{self, Choice};
use crate::policy::Policy;
use crate::queue;
use crate::sched::{board, control};
use crate::store::Store;
use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sockopt,
};
use nix::sys::stat::{Mode as Permissions, umask};
use nix::unistd::{Gid, Uid, User};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Each can be kept waiting by one silent client, for `PATIENCE`.
const GREETERS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);
/// Asking NVML is slow, and MIG layouts seldom change but through a new policy.
const CHOICES_LAST: Duration = Duration::from_secs(10);

enum Source {
    Node(Store),
    /// With a queue of our own, in these two files.
    Given(
        Policy,
        #[allow(dead_code, reason = "held open for the workers")] [File; 2],
    ),
}

/// A device as `CUDA_VISIBLE_DEVICES` and an ordinal name it, and the class if it has the process to itself.
type Place = (Option<String>, usize, Option<String>);

pub struct Router {
    source: Source,
    setup: Setup,
    choices: Mutex<Option<(Policy, Instant, Vec<Choice>)>>,
    workers: Mutex<HashMap<Place, Worker>>,
}

struct Worker {
    socket: Option<OwnedFd>,
    process: Child,
}

/// It ends when its socket closes.
impl Drop for Worker {
    fn drop(&mut self) {
        self.socket = None;
        _ = self.process.wait();
    }
}

impl Router {
    /// Under the applied policy, in the node's one queue.
    pub fn for_node(store: Store) -> Result<Self> {
        let control = store.run_dir.join(control::FILE);
        let queue = store.run_dir.join(board::FILE);
        let router = Self::new(
            Source::Node(store),
            Setup {
                control,
                queue,
                ordinal: 0,
                mode: Mode::Fair,
            },
        );
        router.policy().map(|_| router)
    }

    pub fn private(policy: Policy, mode: Mode) -> Result<Self> {
        let files = queue::private(&policy)?;
        let [control, queue] = files.each_ref().map(queue::path_of);
        Ok(Self::new(
            Source::Given(policy, files),
            Setup {
                control,
                queue,
                ordinal: 0,
                mode,
            },
        ))
    }

    fn new(source: Source, setup: Setup) -> Self {
        Self {
            source,
            setup,
            choices: Mutex::default(),
            workers: Mutex::default(),
        }
    }

    fn policy(&self) -> Result<Policy> {
        match &self.source {
            Source::Given(policy, _) => Ok(policy.clone()),
            Source::Node(store) => store
                .state()?
                .policy()?
                .context("no policy is applied; run `gpuwfq apply`, or give one with --policy"),
        }
    }

    /// A connection with no socket file, for a client in this process.
    pub fn connect(&self, hello: &Ask) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        protocol::send(&theirs, hello, 0)?;
        self.greet(ours);
        Ok(theirs)
    }

    /// Never returns once it listens.
    pub fn serve(&self, listener: &UnixListener) {
        std::thread::scope(|scope| {
            for _ in 0..GREETERS {
                scope.spawn(|| {
                    // Running out of descriptors passes.
                    listener.incoming().for_each(|it| {
                        it.map_or_else(|_| std::thread::sleep(PATIENCE / 50), |it| self.greet(it))
                    });
                });
            }
        });
    }

    fn greet(&self, socket: UnixStream) {
        if let Err(error) = self.route(&socket) {
            refuse(&socket, &format!("{error:#}"));
        }
    }

    fn route(&self, socket: &UnixStream) -> Result<()> {
        socket.set_read_timeout(Some(PATIENCE))?;
        // A byte at a time, since what follows is the worker's to read.
        let hello = protocol::receive(&mut BufReader::with_capacity(1, socket))
            .context("read the hello")?;
        socket.set_read_timeout(None)?;
        let Some((
            Ask::Hello {
                version,
                class,
                instance,
            },
            0,
        )) = hello
        else {
            bail!("a connection starts with a hello")
        };
        ensure!(
            version == protocol::VERSION,
            "this server speaks version {} of the protocol, not {version}",
            protocol::VERSION
        );

        let policy = self.policy()?;
        let peer = socket::getsockopt(socket, sockopt::PeerCredentials)?;
        let index = class
            .as_ref()
            .map_or(Ok(policy.default_class), |name| policy.class_named(name))?;
        if class.is_some() {
            policy.classes[index].admit(
                peer.uid().into(),
                &groups_of(peer.uid().into(), peer.gid().into()),
            )?;
        }
        let class = policy.classes[index].name.clone();
        let choice = self.choice(&policy, index);
        let (visible, ordinal, sharers) = match choice.devices {
            None => (None, instance, (0..policy.classes.len()).collect()),
            Some(devices) => {
                let count = devices.len();
                let device = devices.into_iter().nth(instance);
                let device = device.with_context(|| {
                    format!("class {class} has {count} GPUs or MIG instances, so none is number {instance}")
                })?;
                // A UUID means the same device under any order, and under MPS.
                (
                    Some(device.uuid),
                    0,
                    [device.partition.classes, vec![index]].concat(),
                )
            }
        };
        let place = (
            visible,
            ordinal,
            (self.setup.mode == Mode::Processes).then(|| class.clone()),
        );
        let sharers = sharers
            .iter()
            .map(|index| policy.classes[*index].name.clone())
            .collect();
        self.hand_over(
            place,
            socket,
            &serde_json::to_vec(&Handover {
                uid: peer.uid(),
                class,
                sharers,
            })?,
        )
    }

    fn choice(&self, policy: &Policy, class: usize) -> Choice {
        let mut cached = lock(&self.choices);
        cached.take_if(|(known, time, _)| known != policy || time.elapsed() > CHOICES_LAST);
        let (.., choices) = cached.get_or_insert_with(|| {
            (
                policy.clone(),
                Instant::now(),
                visible::for_each_class(policy, &Store::from_env().readable_ledger()),
            )
        });
        choices[class]
            .warning
            .take()
            .inspect(|warning| eprintln!("warning: {warning}"));
        choices[class].clone()
    }

    fn hand_over(&self, place: Place, socket: &UnixStream, message: &[u8]) -> Result<()> {
        let send = |worker: &Worker| {
            let to = worker.socket.as_ref().map_or(-1, AsRawFd::as_raw_fd);
            let rights = [socket.as_raw_fd()];
            socket::sendmsg::<()>(
                to,
                &[IoSlice::new(message)],
                &[ControlMessage::ScmRights(&rights)],
                MsgFlags::MSG_NOSIGNAL,
                None,
            )
        };
        let mut workers = lock(&self.workers);
        if workers
            .get(&place)
            .is_some_and(|worker| send(worker).is_ok())
        {
            return Ok(());
        }
        // The old one must have given its memory back before the new one counts what is free.
        workers.remove(&place);
        workers.retain(|_, worker| matches!(worker.process.try_wait(), Ok(None)));
        let worker = self.start(&place).context("start a worker")?;
        send(workers.entry(place).or_insert(worker))
            .map(drop)
            .context("reach the worker")
    }

    fn start(&self, (visible, ordinal, _): &Place) -> Result<Worker> {
        let (ours, theirs) = socket::socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        let setup = serde_json::to_string(&Setup {
            ordinal: *ordinal,
            ..self.setup.clone()
        })?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("gpuwfq")
            .args(["launch", "--worker", &setup])
            .stdin(theirs)
            .stdout(Stdio::null());
        // By default eight hardware queues serve all streams, and unrelated work waits in line.
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
        // Loading a kernel at its first launch can stall the whole device, and would count as its cost.
        command
            .env("CUDA_MODULE_LOADING", "EAGER")
            .envs(visible.iter().map(|name| (LIST_VARIABLE, name)));
        Ok(Worker {
            socket: Some(ours),
            process: command.spawn()?,
        })
    }
}

fn groups_of(uid: Uid, gid: Gid) -> Vec<Gid> {
    let name = User::from_uid(uid)
        .ok()
        .flatten()
        .and_then(|user| std::ffi::CString::new(user.name).ok());
    name.and_then(|name| nix::unistd::getgrouplist(&name, gid).ok())
        .unwrap_or(vec![gid])
}

/// For its owner only, or for `group` too.
pub fn listen(path: &Path, group: Option<&str>) -> Result<UnixListener> {
    let gid = group.map(|name| {
        nix::unistd::Group::from_name(name)?.with_context(|| format!("there is no group {name}"))
    });
    let gid = gid.transpose()?.map(|group| group.gid.as_raw());
    ensure!(
        UnixStream::connect(path).is_err(),
        "{}: another launcher is serving there",
        path.display()
    );
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let usual = umask(Permissions::from_bits_truncate(0o177));
    let listener = UnixListener::bind(path)
        .with_context(|| format!("listen on {} (--socket chooses another)", path.display()));
    umask(usual);
    if gid.is_some() && listener.is_ok() {
        std::os::unix::fs::chown(path, None, gid)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o660))?;
    }
    listener
}

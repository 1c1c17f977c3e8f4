//! Where a sample's commands run: a scratch folder with a copy of `policies`, and a test node.
//!
//! Commands go to `sh`, with `gpuwfq` on the path and a `sudo` that only runs its arguments.

use super::page::REPOSITORY;
use crate::rig::cgroup::Cgroups;
use crate::rig::eventually;
use crate::rig::{BINARY, Node, Ran, Running};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// Standard error joins the output, as it does on a terminal.
const PRELUDE: &str = "exec 2>&1\nsudo() { \"$@\"; }\n";

/// How the fake NVML lists a process. The numbers are its own.
#[derive(Clone, Copy)]
pub enum Listing {
    Compute = 0,
    MpsClient = 2,
}

pub struct Stage {
    /// Before the node, so that they end first.
    background: Vec<Running>,
    mps_socket: Option<OwnedFd>,
    cgroup: Option<Cgroups>,
    /// `None` for a sample that is offline.
    node: Option<Node>,
    folder: TempDir,
}

impl Stage {
    pub fn offline() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("bin")).unwrap();
        symlink(BINARY, folder.path().join("bin/gpuwfq")).unwrap();
        let mut copy = Command::new("cp");
        copy.arg("-r").arg(format!("{REPOSITORY}/policies"));
        Ran::from(copy.arg(folder.path()), "").exits(0);
        Self {
            background: Vec::new(),
            mps_socket: None,
            cgroup: None,
            node: None,
            folder,
        }
    }

    /// The node has an `eth0`, and these GPUs in both fake drivers.
    pub fn on_a_node(boards: &[&str]) -> Self {
        let mut node = Node::with_gpus(boards);
        node.add_cuda();
        node.ns.sh("ip link set lo up");
        Self {
            node: Some(node),
            ..Self::offline()
        }
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    /// Makes a cgroup of the test's own, and returns its path.
    pub fn make_cgroup(&mut self) -> String {
        self.cgroup.insert(Cgroups::new()).name.clone()
    }

    /// Holds the socket by which gpuwfq knows that an MPS daemon runs.
    pub fn stand_in_for_mps(&mut self) {
        let node = self.node.as_ref().expect("`mps` needs a node");
        fs::create_dir(node.file("mps")).unwrap();
        let flags = SockFlag::SOCK_CLOEXEC;
        let held = socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None).unwrap();
        let address = UnixAddr::new(&node.file("mps/control")).unwrap();
        socket::bind(held.as_raw_fd(), &address).unwrap();
        socket::listen(&held, Backlog::new(1).unwrap()).unwrap();
        self.mps_socket = Some(held);
    }

    /// Starts an idle process of this name, and lists it on GPU 0.
    pub fn start_gpu_process(&mut self, name: &str, listing: Listing) {
        let node = self.node.as_ref().expect("a GPU process needs a node");
        symlink("/bin/sleep", node.file(name)).unwrap();
        let process = Running(Command::new(node.file(name)).arg("600").spawn().unwrap());
        let pid = process.0.id();
        eventually(|| {
            let arguments = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
            arguments.contains(name).then_some(())
        });
        node.occupy(0, None, pid);
        node.edit_driver(|driver| {
            driver.gpus[0].processes.last_mut().unwrap().kind = listing as _;
        });
        self.background.push(process);
    }

    /// A command that ends in `&` runs until the stage is dropped, and shows no output.
    pub fn run(&mut self, script: &str) -> Ran {
        let Some(program) = script.strip_suffix(" &") else {
            return Ran::from(&mut self.shell(script), "");
        };
        let mut shell = self.shell(&format!("exec {}", program.trim_start_matches("sudo ")));
        shell.stdin(Stdio::null()).stdout(Stdio::null());
        self.background.push(Running(shell.spawn().unwrap()));
        Ran {
            code: Some(0),
            out: String::new(),
            err: String::new(),
        }
    }

    /// Spells the test's folders as a real node has them.
    pub fn with_real_paths(&self, output: &str) -> String {
        let mut output = output.to_owned();
        if let Some(node) = &self.node {
            let folders = [
                ("state", "/var/lib/gpuwfq"),
                ("run", "/run/gpuwfq"),
                ("mps", "/tmp/nvidia-mps"),
            ];
            for (name, real) in folders {
                output = output.replace(node.file(name).to_str().unwrap(), real);
            }
        }
        output
    }

    fn shell(&self, script: &str) -> Command {
        let folder = self.folder.path();
        let mut shell = match &self.node {
            Some(node) => node.command("sh"),
            None => {
                let mut shell = Command::new("sh");
                shell.env("GPUWFQ_STATE_DIR", folder.join("state"));
                shell.env("GPUWFQ_RUN_DIR", folder.join("run"));
                shell
            }
        };
        let path = std::env::var("PATH").unwrap();
        shell.env("PATH", format!("{}/bin:{path}", folder.display()));
        shell.env("HOME", folder).env("SUDO_USER", "alice");
        for variable in ["KUBECONFIG", "KUBERNETES_SERVICE_HOST", "GPUWFQ_LOG"] {
            shell.env_remove(variable);
        }
        shell.current_dir(folder);
        shell.arg("-c").arg(format!("{PRELUDE}{script}"));
        shell
    }
}

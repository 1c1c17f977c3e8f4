//! Nodes made of real namespaces, veths and cgroups. The namespaces have no names, so they end with the test.

pub mod agent;
pub mod cgroup;
pub mod cluster;
pub mod cuda;
pub mod gpus;
pub mod iperf;
pub mod machine;
pub mod packets;
pub mod programs;

use nix::sched::{CloneFlags, setns, unshare};
use serde_json::Value;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpuwfq");
pub const EXAMPLE: &str = include_str!("../../policies/example.toml");
pub const DSCP_ONLY: &str = include_str!("../../policies/dscp-only.toml");
pub const CLIENT: &str = "10.42.0.2";
const NOBODY: u32 = 65534;

/// `text` with `from` replaced once. A test must not pass because its edit missed.
pub fn edit(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from:?} is not in the text");
    text.replacen(from, to, 1)
}

#[derive(Debug)]
pub struct Ran {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn from(command: &mut Command, input: &str) -> Self {
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = spawned
            .unwrap_or_else(|error| panic!("{command:?}: {error}; tests/run installs the tools"));
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.out.contains(words) || self.err.contains(words),
            "no {words:?} in\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|error| panic!("{error} in\n{}\n{}", self.out, self.err))
    }
}

/// A child that is killed when dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET)
                .expect("these tests make network namespaces, so they need root");
            for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
                fs::write(format!("/proc/sys/net/{setting}"), "1").unwrap();
            }
            fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        std::thread::spawn(make).join().unwrap()
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET)
                .map(|()| work())
                .unwrap()
        };
        std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let namespace = self.0.try_clone().unwrap();
        // SAFETY: one system call, which is safe after a fork.
        unsafe { command.pre_exec(move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?)) };
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::from(self.command("sh").args(["-ec", script]), "")
            .exits(0)
            .out
    }

    /// Joins a new namespace by a veth. We are 10.42.N.1 and fd00:N::1, and it is .2 and ::2 on its own `eth0`.
    pub fn attach(&self, veth: &str, n: u8) -> Self {
        let other = Self::new();
        // Fixed neighbours keep ARP out of the counters and the timings.
        let configure = |name: &str, own: u8, peer: u8| {
            format!(
                "link set {name} address 02:00:00:00:{n:02x}:0{own} up\naddress add 10.42.{n}.{own}/24 dev {name}\n\
                 address add fd00:{n}::{own}/64 dev {name} nodad\n\
                 neigh add 10.42.{n}.{peer} lladdr 02:00:00:00:{n:02x}:0{peer} dev {name}\n\
                 neigh add fd00:{n}::{peer} lladdr 02:00:00:00:{n:02x}:0{peer} dev {name}\n"
            )
        };
        let batch = |namespace: &Self, lines: String| {
            Ran::from(namespace.command("ip").args(["-batch", "-"]), &lines).exits(0)
        };
        batch(
            self,
            format!(
                "link add {veth} type veth peer eth0 netns {}\n{}",
                other.path(),
                configure(veth, 1, 2)
            ),
        );
        batch(
            &other,
            configure("eth0", 2, 1)
                + &format!("route add default via 10.42.{n}.1\nroute add ::/0 via fd00:{n}::1\n"),
        );
        other
    }
}

/// A namespace with its own gpuwfq folders, and a client behind its `eth0`.
pub struct Node {
    pub ns: Namespace,
    pub client: Namespace,
    pub dir: TempDir,
    pub env: Vec<(&'static str, PathBuf)>,
}

impl Node {
    pub fn new() -> Self {
        let ns = Namespace::new();
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let env = vec![
            ("GPUWFQ_STATE_DIR", dir.path().join("state")),
            ("GPUWFQ_RUN_DIR", dir.path().join("run")),
            // So that no test finds this machine's own MPS daemon.
            ("CUDA_MPS_PIPE_DIRECTORY", dir.path().join("mps")),
        ];
        Self {
            client: ns.attach("eth0", 0),
            ns,
            dir,
            env,
        }
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.ns.command(program);
        command.envs(self.env.iter().cloned());
        command
    }

    /// `arguments` are split at spaces, and `input` is what `-` reads.
    pub fn run(&self, arguments: &str, input: &str) -> Ran {
        Ran::from(self.command(BINARY).args(arguments.split(' ')), input)
    }

    pub fn as_nobody(&self, arguments: &str) -> Command {
        let copy = self.dir.path().join("gpuwfq");
        if !copy.exists() {
            // By another process, since a fork of ours could hold the file open for writing.
            self.ns.sh(&format!("cp {BINARY} {}", copy.display()));
        }
        let mut command = self.command("setpriv");
        command.args([
            &format!("--reuid={NOBODY}"),
            &format!("--regid={NOBODY}"),
            "--clear-groups",
        ]);
        command.arg(copy).args(arguments.split(' '));
        command
    }

    #[track_caller]
    pub fn apply(&self, policy: &str) -> Value {
        self.run("apply - --json", policy).exits(0).json()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("status --json", "").exits(0).json()
    }

    pub fn has_fq_codel(&self) -> bool {
        Namespace::new()
            .sh("if tc qdisc add dev lo root fq_codel; then echo yes; fi")
            .contains("yes")
    }

    pub fn has_tcx(&self) -> bool {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        release
            .split(['.', '-'])
            .take(2)
            .map(|part| part.parse().unwrap())
            .collect::<Vec<u32>>()
            >= vec![6, 6]
    }

    pub fn qdiscs(&self, device: &str) -> Vec<Value> {
        serde_json::from_str(&self.ns.sh(&format!("tc -j -s qdisc show dev {device}"))).unwrap()
    }

    /// The packets through one class, by tc's count.
    pub fn packets(&self, device: &str, minor: &str) -> u64 {
        let text = self.ns.sh(&format!(
            "tc -s class show dev {device} classid 6770:{minor}"
        ));
        text.split(" pkt")
            .next()
            .and_then(|start| start.rsplit(' ').next()?.parse().ok())
            .expect(&text)
    }

    pub fn ifb(&self) -> String {
        format!(
            "gwfq-{}",
            self.ns
                .within(|| nix::net::if_::if_nametoindex("eth0").unwrap())
        )
    }

    /// Links and traffic control as iproute2 sees them, less the numbers that the kernel hands out.
    pub fn snapshot(&self) -> Vec<String> {
        let text = self.ns.sh(
            "ip -br link | while read -r name _ _ flags; do dev=${name%@*}
               printf '%s\\n' \"qdisc show dev $dev\" \"class show dev $dev\" \"filter show dev $dev\" \
                 \"filter show dev $dev ingress\" \"filter show dev $dev egress\" | tc -d -batch - | sed \"s/^[qcf]/$dev &/\"
               echo \"$dev $flags\"
             done",
        );
        let stable = |line: &str| {
            let words: Vec<&str> = line.split_whitespace().collect();
            let volatile = [
                "refcnt",
                "load_time",
                "direct_packets_stat",
                "leaf",
                "fh",
                "ht",
                "id",
                "index",
                "handle",
                "bfifo",
                "fq_codel",
            ];
            let kept = (0..words.len()).filter(|at| *at == 0 || !volatile.contains(&words[at - 1]));
            kept.map(|at| words[at]).collect::<Vec<_>>().join(" ")
        };
        // An emptied filter list may linger and matches nothing, and fq_codel shows each live flow as a class.
        let scaffold = |line: &&str| {
            line.contains("divisor")
                || line.contains("class fq_codel")
                || line.trim_end().ends_with("chain 0")
        };
        let text = text.replace("\n ", " ").replace("\n\t", " ");
        let mut lines: Vec<String> = text
            .lines()
            .filter(|line| !scaffold(line))
            .map(stable)
            .collect();
        lines.sort();
        lines
    }
}

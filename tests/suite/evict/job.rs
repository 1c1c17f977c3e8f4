//! A job of two ranks to evict, and ways to watch it and to make the driver fail.

use crate::rig::cuda::WEIGHTS;
use crate::rig::gpus::state::Process;
use crate::rig::{Node, Ran, Running, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

pub const EVICT: &str = "preempt training --for 1h --evict";
pub const RELEASE: &str = "preempt training --release";
pub const ONLY_INFERENCE: &str =
    "version = 1\ndefault_class = 'inference'\nclass.inference.weight = 1";
pub const MEGABYTE: u64 = 1_000_000;
/// `CUresult`s.
pub const OUT_OF_MEMORY: &str = "2";
pub const NOT_READY: &str = "600";
pub const NOT_SUPPORTED: &str = "801";

/// A node with two ranks of class `training`.
pub struct Job {
    // Declared first, so that they end before the node's folder goes.
    pub ranks: Vec<Running>,
    pub pids: [u32; 2],
    pub node: Node,
}

impl Job {
    /// The ranks hold memory and launch nothing, which spares the machine.
    pub fn idle() -> Self {
        Self::on(Node::with_cuda(WEIGHTS), "linked hoard")
    }

    pub fn on(node: Node, task: &str) -> Self {
        node.launches();
        let mut ranks: Vec<Running> = (0..2)
            .map(|_| node.start_client("training", task))
            .collect();
        // As /proc lists them, which is the order of the calls.
        ranks.sort_by_key(|rank| rank.0.id());
        let pids = [ranks[0].0.id(), ranks[1].0.id()];
        for pid in &pids {
            wait_for_cuda(&node, *pid);
        }
        Self { ranks, pids, node }
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.node.run(arguments, "")
    }

    pub fn states(&self) -> String {
        self.pids
            .iter()
            .map(|pid| state(&self.node, *pid))
            .collect()
    }

    #[track_caller]
    pub fn comes_to(&self, states: &str) {
        until(|| self.states() == states);
    }

    /// The fault strikes `call` for one rank. It replaces any earlier fault.
    pub fn inject(&self, call: &str, rank: usize, fault: &str) {
        self.node.write(
            "cuda/checkpoint-faults",
            &format!("{call} {} {fault}\n", self.pids[rank]),
        );
    }

    pub fn mend(&self) {
        self.node.write("cuda/checkpoint-faults", "");
    }

    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.node.file("cuda/checkpoint-calls")).unwrap_or_default();
        log.lines().map(String::from).collect()
    }

    /// The names of the calls that change a process, in order.
    pub fn changes(&self) -> String {
        let calls = self.calls();
        let names = calls.iter().filter_map(|line| line.split(' ').next());
        names
            .filter(|name| *name != "state")
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn held_seconds(&self) -> Option<f64> {
        self.node.status()["classes"]["training"]["held_seconds"].as_f64()
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let status = self.node.status();
        assert_eq!(self.states(), "RR");
        assert_eq!(status["classes"]["training"]["held_seconds"], Value::Null);
        assert_eq!(status["evicted"], json!([]));
    }

    /// Runs a command until it hangs in `call` for that rank. The result is killed when dropped.
    pub fn hang_in(&self, arguments: &str, call: &str, rank: usize, fault: &str) -> Running {
        self.inject(call, rank, fault);
        let before = self.calls().len();
        let command = self.node.start(&format!("{arguments} --timeout 1h"));
        until(|| self.calls()[before..].contains(&format!("{call} {}", self.pids[rank])));
        command
    }

    /// Makes NVML list exactly these ids and sizes on GPU 0, on its first MIG device if it has one.
    pub fn list_in_nvml(&self, tenants: &[(u32, u64)]) {
        self.node.edit_driver(|driver| {
            let gpu = &mut driver.gpus[0];
            let place = gpu
                .instances
                .first()
                .map(|instance| (instance.id, instance.parts[0].id));
            gpu.processes = tenants
                .iter()
                .map(|&(pid, memory)| Process {
                    pid,
                    memory,
                    kind: 0,
                    place,
                })
                .collect();
        });
    }

    /// The timers that this node's commands left behind.
    pub fn timers(&self) -> Vec<u32> {
        let folder = format!("GPUWFQ_RUN_DIR={}\0", self.node.file("run").display());
        let has = |pid: u32, file: &str, text: &str| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
                .contains(text)
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| {
            has(*pid, "cmdline", "\0eviction\0timer\0") && has(*pid, "environ", &folder)
        })
        .collect()
    }

    pub fn kill_timers(&self) {
        for timer in self.timers() {
            _ = kill(Pid::from_raw(timer as i32), Signal::SIGKILL);
        }
        until(|| self.timers().is_empty());
    }
}

impl Drop for Job {
    /// A timer ends with the last evicted process, and must not outlive the node's folder.
    fn drop(&mut self) {
        self.ranks.clear();
        if !std::thread::panicking() {
            until(|| self.timers().is_empty());
        }
    }
}

pub fn state(node: &Node, pid: u32) -> String {
    fs::read_to_string(node.file(&format!("cuda/process-{pid}"))).unwrap_or_default()
}

pub fn wait_for_cuda(node: &Node, pid: u32) {
    until(|| state(node, pid) == "R");
}

pub fn field(list: &Value, name: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|entry| entry[name].clone())
        .collect()
}

pub fn spawn(command: &mut Command) -> Running {
    Running(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    )
}

pub fn first_line(program: &mut Running) -> String {
    BufReader::new(program.0.stdout.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
}

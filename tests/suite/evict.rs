//! `preempt --evict`, against the fake driver's checkpoint calls.
//!
//! The fake's own files are the witness. A process's state there is a letter: `R`unning, `L`ocked,
//! `C`heckpointed or `F`ailed.

use crate::rig::cuda::WEIGHTS;
use crate::rig::gpus::state::Process;
use crate::rig::gpus::with_mig;
use crate::rig::programs::client_path;
use crate::rig::{BINARY, Node, Ran, Running, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::time::Duration;

const EVICT: &str = "preempt training --for 1h --evict";
const RELEASE: &str = "preempt training --release";
const ONLY_INFERENCE: &str = "version = 1\ndefault_class = 'inference'\nclass.inference.weight = 1";
const MEGABYTE: u64 = 1_000_000;
/// `CUresult`s.
const OUT_OF_MEMORY: &str = "2";
const NOT_READY: &str = "600";
const NOT_SUPPORTED: &str = "801";

/// A node with two ranks of class `training`.
struct Job {
    // Declared first, so that they end before the node's folder goes.
    ranks: Vec<Running>,
    pids: [u32; 2],
    node: Node,
}

impl Job {
    /// The ranks hold memory and launch nothing, which spares the machine.
    fn idle() -> Self {
        Self::on(Node::with_cuda(WEIGHTS), "linked hoard")
    }

    fn on(node: Node, task: &str) -> Self {
        node.launches();
        let mut ranks: Vec<Running> = (0..2)
            .map(|_| node.start_client("training", task))
            .collect();
        // As /proc lists them, which is the order of the calls.
        ranks.sort_by_key(|rank| rank.0.id());
        let pids = [ranks[0].0.id(), ranks[1].0.id()];
        pids.iter().for_each(|pid| wait_for_cuda(&node, *pid));
        Self { ranks, pids, node }
    }

    fn run(&self, arguments: &str) -> Ran {
        self.node.run(arguments, "")
    }

    fn states(&self) -> String {
        self.pids
            .iter()
            .map(|pid| state(&self.node, *pid))
            .collect()
    }

    #[track_caller]
    fn comes_to(&self, states: &str) {
        until(|| self.states() == states);
    }

    /// The fault strikes `call` for one rank. It replaces any earlier fault.
    fn inject(&self, call: &str, rank: usize, fault: &str) {
        self.node.write(
            "cuda/checkpoint-faults",
            &format!("{call} {} {fault}\n", self.pids[rank]),
        );
    }

    fn mend(&self) {
        self.node.write("cuda/checkpoint-faults", "");
    }

    fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.node.file("cuda/checkpoint-calls")).unwrap_or_default();
        log.lines().map(String::from).collect()
    }

    /// The names of the calls that change a process, in order.
    fn changes(&self) -> String {
        let calls = self.calls();
        let names = calls.iter().filter_map(|line| line.split(' ').next());
        names
            .filter(|name| *name != "state")
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn held_seconds(&self) -> Option<f64> {
        self.node.status()["classes"]["training"]["held_seconds"].as_f64()
    }

    #[track_caller]
    fn assert_untouched(&self) {
        let status = self.node.status();
        assert_eq!(self.states(), "RR");
        assert_eq!(status["classes"]["training"]["held_seconds"], Value::Null);
        assert_eq!(status["evicted"], json!([]));
    }

    /// Runs a command until it hangs in `call` for that rank. The result is killed when dropped.
    fn hang_in(&self, arguments: &str, call: &str, rank: usize, fault: &str) -> Running {
        self.inject(call, rank, fault);
        let before = self.calls().len();
        let command = self.node.start(&format!("{arguments} --timeout 1h"));
        until(|| self.calls()[before..].contains(&format!("{call} {}", self.pids[rank])));
        command
    }

    /// Makes NVML list exactly these ids and sizes on GPU 0, on its first MIG device if it has one.
    fn list_in_nvml(&self, tenants: &[(u32, u64)]) {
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
    fn timers(&self) -> Vec<u32> {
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

    fn kill_timers(&self) {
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

fn state(node: &Node, pid: u32) -> String {
    fs::read_to_string(node.file(&format!("cuda/process-{pid}"))).unwrap_or_default()
}

fn wait_for_cuda(node: &Node, pid: u32) {
    until(|| state(node, pid) == "R");
}

fn field(list: &Value, name: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|entry| entry[name].clone())
        .collect()
}

fn spawn(command: &mut Command) -> Running {
    Running(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    )
}

fn first_line(program: &mut Running) -> String {
    BufReader::new(program.0.stdout.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
}

#[test]
#[ignore = "needs root"]
fn memory_leaves_and_returns_and_the_job_goes_on() {
    let job = Job::on(Node::with_cuda(WEIGHTS), "linked sync 2000");
    job.list_in_nvml(&[(job.pids[0], MEGABYTE), (job.pids[1], 2 * MEGABYTE)]);
    let report = job.run(&format!("{EVICT} --json")).exits(0).json();
    assert_eq!(job.states(), "CC");
    assert_eq!(field(&report["evicted"], "pid"), json!(job.pids));
    assert_eq!(report["warnings"], json!([]));

    let status = job.node.status();
    assert_eq!(status["evicted"], report["evicted"]);
    assert_eq!(
        field(&status["evicted"], "state"),
        json!(["evicted", "evicted"])
    );
    assert_eq!(
        status["evicted"][1]["memory_bytes"][&job.node.driver().gpus[0].uuid],
        2 * MEGABYTE
    );
    assert_eq!(status["classes"]["training"]["preemptions"], 1);
    Ran::from(&mut job.node.as_nobody("status"), "")
        .exits(0)
        .says(&format!("(pid {})", job.pids[1]))
        .says("2.00 MB");
    job.node
        .run_client("inference", "linked sync 10 3")
        .exits(0);

    let launched = job.node.launched(2000);
    assert_eq!(
        job.run(&format!("{RELEASE} --json")).exits(0).json()["restored"],
        json!(job.pids)
    );
    job.assert_untouched();
    assert_eq!(
        job.changes(),
        "lock lock checkpoint checkpoint restore restore unlock unlock"
    );
    until(|| job.node.launched(2000) > launched + 10);
    until(|| job.timers().is_empty());
    job.run(RELEASE).exits(0).says("was not held");
}

#[test]
fn it_covers_the_classs_children_and_nobody_else() {
    let job = Job::idle();
    let node = &job.node;
    let client = client_path("linked").display().to_string();
    let under_run = |class: &str, script: &str| {
        spawn(
            node.command(BINARY)
                .args(["run", "--strict", "--class", class, "bash", "-c", script]),
        )
    };
    let mut shell = under_run(
        "training",
        &format!("{client} linked hoard <&0 >/dev/null & echo $!; wait"),
    );
    let child: u32 = first_line(&mut shell).parse().unwrap();

    let elsewhere = Node::with_cuda(WEIGHTS);
    let strangers = [
        node.start_client("inference", "linked hoard"),
        node.start_client("", "linked hoard"),
        // It keeps the class's name, and drops the shim.
        under_run(
            "training",
            &format!(
                "exec env -u LD_PRELOAD LD_LIBRARY_PATH={} {client} linked hoard",
                node.file("lib").display()
            ),
        ),
        // Another instance's class of the same name, on the same driver.
        spawn(
            elsewhere
                .client("training", "linked hoard")
                .env("FAKE_CUDA", node.file("cuda")),
        ),
    ];
    wait_for_cuda(node, child);
    strangers
        .iter()
        .for_each(|stranger| wait_for_cuda(node, stranger.0.id()));

    let report = job.run(&format!("{EVICT} --json")).exits(0).json();
    assert_eq!(report["evicted"].as_array().unwrap().len(), 3, "{report}");
    assert_eq!(job.states() + &state(node, child), "CCC");
    for stranger in &strangers {
        assert!(
            job.calls()
                .iter()
                .all(|call| !call.ends_with(&format!(" {}", stranger.0.id())))
        );
    }
    job.run(RELEASE).exits(0).says("3 processes are restored");
}

#[test]
fn a_class_with_no_cuda_process_is_only_held() {
    let job = Job::idle();
    job.run("preempt inference --for 1h --evict")
        .exits(0)
        .says("no memory was freed");
    assert!(job.node.status()["classes"]["inference"]["held_seconds"].is_number());
    job.assert_untouched();
}

#[test]
fn memory_returns_when_the_hold_ends_by_itself() {
    let job = Job::idle();
    job.run("preempt training --for 200ms --evict").exits(0);
    until(|| job.timers().is_empty());
    assert_eq!(
        job.changes(),
        "lock lock checkpoint checkpoint restore restore unlock unlock"
    );
    job.assert_untouched();
}

#[test]
fn the_eviction_follows_a_hold_that_is_extended_made_again_or_cut_short() {
    let job = Job::idle();
    job.run("preempt training --for 1s --evict").exits(0);
    job.run(EVICT).exits(0);
    let calls = job.changes();
    // Past the end of the first hold.
    std::thread::sleep(Duration::from_millis(1500));
    job.run("preempt training --for 2h")
        .exits(0)
        .says("memory comes back");
    job.node.apply(&WEIGHTS.replace("100", "200"));
    assert_eq!(job.changes(), calls);
    assert_eq!(job.states(), "CC");
    until(|| job.timers().len() == 1);

    let newcomer = job.node.start_client("training", "linked hoard");
    wait_for_cuda(&job.node, newcomer.0.id());
    job.run(EVICT).exits(0);
    assert_eq!(job.changes(), calls + " lock checkpoint");
    job.run("preempt training --for 1ms").exits(0);
    job.comes_to("RR");
    wait_for_cuda(&job.node, newcomer.0.id());

    job.run(EVICT).exits(0);
    assert_eq!(job.states(), "CC");
    job.run("preempt training --for 0s").exits(0);
    job.assert_untouched();
}

#[test]
fn two_classes_are_evicted_and_restored_apart() {
    let job = Job::idle();
    let server = job.node.start_client("inference", "linked hoard");
    wait_for_cuda(&job.node, server.0.id());
    job.run(EVICT).exits(0);
    job.run("preempt inference --for 1h --evict").exits(0);
    job.run(RELEASE).exits(0);
    assert_eq!(job.states() + &state(&job.node, server.0.id()), "RRC");
    job.run("preempt inference --for 1ms").exits(0);
    wait_for_cuda(&job.node, server.0.id());
}

#[test]
fn memory_is_back_when_the_command_that_drops_the_class_returns() {
    for (command, input) in [
        ("remove", ""),
        ("apply -", ONLY_INFERENCE),
        ("rollback", ""),
    ] {
        let job = Job::idle();
        job.run(EVICT).exits(0);
        job.kill_timers();
        job.node
            .run(command, input)
            .exits(0)
            .says("evicted processes restored");
        job.assert_untouched();
    }
}

#[test]
fn a_class_that_has_left_the_policy_can_still_be_released() {
    let job = Job::idle();
    job.run(EVICT).exits(0);
    job.inject("restore", 1, OUT_OF_MEMORY);
    job.node
        .run("apply -", ONLY_INFERENCE)
        .exits(0)
        .says("too full");
    job.run("remove")
        .exits(4)
        .says("preempt training --release");
    assert_eq!(
        field(&job.node.status()["evicted"], "pid"),
        json!([job.pids[1]])
    );
    job.kill_timers();
    job.mend();
    job.run(RELEASE).exits(0);
    job.assert_untouched();
}

#[test]
fn a_killed_timer_shows_in_status_and_the_next_change_replaces_it() {
    let job = Job::idle();
    // With its timer stuck or gone, the hold can end with nobody to restore.
    job.inject("restore", 0, "hang");
    job.run("preempt training --for 1ms --evict").exits(0);
    until(|| job.changes().ends_with("restore"));
    job.kill_timers();
    job.mend();
    job.run("status")
        .exits(0)
        .says("is not restored yet")
        .says(RELEASE);
    job.node.apply(WEIGHTS);
    job.comes_to("RR");
}

#[test]
fn a_driver_that_cannot_checkpoint_is_refused_before_anyone_is_signalled() {
    type Damage = fn(&Node);
    let damages: [(&str, Damage); 4] = [
        ("has CUDA 12.4, and checkpoints need driver 570", |node| {
            _ = node.write("cuda/version", "12040")
        }),
        ("no NVIDIA driver", |node| replace_driver(node, None)),
        ("lacks cuCheckpointProcessGetState", |node| {
            replace_driver(
                node,
                Some("int cuDriverGetVersion(int *to) { *to = 12080; return 0; }"),
            )
        }),
        ("CUDA_ERROR_NO_DEVICE", |node| {
            _ = node.write("cuda/devices", "")
        }),
    ];
    for (words, damage) in damages {
        let mut job = Job::idle();
        damage(&job.node);
        let refusal = job
            .run(&format!("{EVICT} --signal KILL --json"))
            .exits(1)
            .json();
        assert!(
            refusal["error"]["message"]
                .as_str()
                .unwrap()
                .contains(words),
            "{refusal}"
        );
        job.assert_untouched();
        assert!(
            job.ranks
                .iter_mut()
                .all(|rank| rank.0.try_wait().unwrap().is_none())
        );
        job.run("preempt training --for 1h").exits(0);
        job.run(RELEASE).exits(0);
    }
}

/// Puts a library built from `source`, or an empty file, in the driver's place.
fn replace_driver(node: &Node, source: Option<&str>) {
    // The ranks have the old file mapped, so it is unlinked and not overwritten.
    fs::remove_file(node.file("lib/libcuda.so.1")).unwrap();
    let path = node.write("lib/libcuda.so.1", "");
    if let Some(source) = source {
        Ran::from(
            Command::new("cc").args(["-shared", "-fPIC", "-xc", "-", "-o", &path]),
            source,
        )
        .exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn bad_usage_and_other_users_touch_nothing() {
    let job = Job::idle();
    for flags in [
        "--evict",
        "--evict --release",
        "--evict --for 0s",
        "--for 1s --timeout 0s",
        "--for 1s --timeout 2h",
    ] {
        job.run(&format!("preempt training {flags}")).exits(2);
    }
    job.run("preempt trainig --for 1h --evict").exits(2);
    Ran::from(&mut job.node.as_nobody(EVICT), "")
        .exits(1)
        .says("root");
    job.assert_untouched();
    job.run(EVICT).exits(0);
    Ran::from(&mut job.node.as_nobody(RELEASE), "")
        .exits(1)
        .says("root");
    assert_eq!(job.states(), "CC");
}

#[test]
fn what_would_not_fit_or_is_not_ours_to_take_is_refused_before_any_lock() {
    let job = Job::idle();
    let refused = |words: &str| {
        job.run(EVICT).exits(1).says(words);
        assert_eq!(job.changes(), "");
    };
    job.list_in_nvml(&[(job.pids[1], 1 << 50)]);
    refused("of host memory is available");

    job.list_in_nvml(&[(job.pids[1], MEGABYTE)]);
    // The driver says that it has no CUDA, and NVML shows that it has.
    job.inject("state", 1, "3");
    refused("read the state of");
    job.mend();

    job.node
        .edit_driver(|driver| driver.gpus[0].processes[0].kind = 2);
    refused("MPS client");
    job.list_in_nvml(&[]);
    job.assert_untouched();

    let state_file = fs::OpenOptions::new()
        .write(true)
        .open(job.node.file(&format!("cuda/process-{}", job.pids[1])));
    std::os::unix::fs::FileExt::write_all_at(&state_file.unwrap(), b"L", 0).unwrap();
    refused("another tool");
}

#[test]
fn a_failure_at_any_call_of_an_eviction_leaves_the_node_as_it_was() {
    let job = Job::idle();
    for call in ["state", "lock", "checkpoint"] {
        for rank in 0..2 {
            for fault in [NOT_SUPPORTED, "crash", "late-error"] {
                job.inject(call, rank, fault);
                job.run(EVICT)
                    .exits(1)
                    .says(&format!("(pid {})", job.pids[rank]))
                    .says("as it was");
                job.assert_untouched();
            }
        }
    }
    for (call, fault, cause) in [
        ("lock", NOT_READY, "did not finish in time"),
        ("checkpoint", OUT_OF_MEMORY, "too little memory"),
        ("checkpoint", NOT_SUPPORTED, "managed or IPC memory"),
    ] {
        job.inject(call, 1, fault);
        job.run(EVICT).exits(1).says(cause);
    }
    assert_eq!(job.node.status()["classes"]["training"]["preemptions"], 0);
}

#[test]
fn a_failed_eviction_keeps_the_hold_and_the_eviction_that_were_there() {
    let job = Job::idle();
    job.run("preempt training --for 5h --evict").exits(0);
    let newcomer = job.node.start_client("training", "linked hoard");
    wait_for_cuda(&job.node, newcomer.0.id());
    job.node.write("cuda/checkpoint-faults", "checkpoint * 801");
    job.run(EVICT).exits(1);
    assert_eq!(job.states() + &state(&job.node, newcomer.0.id()), "CCR");
    assert!(job.held_seconds() > Some(4.0 * 3600.0));
    assert_eq!(field(&job.node.status()["evicted"], "pid"), json!(job.pids));
}

#[test]
fn a_failure_at_any_call_of_a_release_spares_the_other_rank_and_stays_restorable() {
    let job = Job::idle();
    for (call, stuck) in [("restore", "CR"), ("unlock", "LR")] {
        for fault in ["999", "crash"] {
            job.run(EVICT).exits(0);
            job.inject(call, 0, fault);
            job.run(RELEASE)
                .exits(4)
                .says("stay restorable")
                .says(&format!("(pid {})", job.pids[0]));
            assert_eq!(job.states(), stuck);
            job.kill_timers();
            job.mend();
            job.run(RELEASE).exits(0);
            job.assert_untouched();
        }
    }
    // The driver's state counts for more than a call's result, and a state that cannot be read
    // does not stop a restore.
    for (call, fault) in [
        ("restore", "late-error"),
        ("unlock", "late-error"),
        ("state", "999"),
    ] {
        job.run(EVICT).exits(0);
        job.inject(call, 0, fault);
        job.run(RELEASE).exits(0);
        job.assert_untouched();
        job.mend();
    }
}

#[test]
fn an_undo_that_fails_exits_4_and_is_finished_later() {
    let job = Job::idle();
    let faults = format!(
        "checkpoint {} 801\nrestore {} 999",
        job.pids[1], job.pids[0]
    );
    job.node.write("cuda/checkpoint-faults", &faults);
    job.run(EVICT).exits(4).says(RELEASE);
    assert_eq!(job.states(), "CR");
    job.mend();
    job.comes_to("RR");
}

#[test]
fn a_process_that_the_driver_wrecks_is_named_and_the_rest_run() {
    let mut job = Job::idle();
    job.inject("checkpoint", 1, "wreck");
    job.run(EVICT).exits(4).says("end it and start it again");
    assert_eq!(job.states(), "RF");
    job.run("status")
        .exits(0)
        .says(&format!("(pid {}) of class training is lost", job.pids[1]));
    job.run(EVICT).exits(1).says("end that process");
    job.ranks.pop();
    assert_eq!(job.node.status()["evicted"], json!([]));
    job.run(EVICT).exits(0);
}

#[test]
fn a_call_that_hangs_is_given_up() {
    // Each waits out a time limit, so they go side by side.
    std::thread::scope(|scope| {
        for call in ["state", "lock", "checkpoint"] {
            scope.spawn(move || {
                let job = Job::idle();
                job.inject(call, 1, "late-hang");
                job.run(&format!("{EVICT} --timeout 5s"))
                    .exits(1)
                    .says("no answer in");
                job.assert_untouched();
            });
        }
        for call in ["restore", "unlock"] {
            scope.spawn(move || {
                let job = Job::idle();
                job.run(EVICT).exits(0);
                job.inject(call, 0, "hang");
                job.run(&format!("{RELEASE} --timeout 5s"))
                    .exits(4)
                    .says("no answer in 5s");
                job.kill_timers();
                job.mend();
                job.run(RELEASE).exits(0);
                job.assert_untouched();
            });
        }
    });
}

#[test]
fn a_sigkill_before_or_after_any_call_leaves_all_restorable() {
    let job = Job::idle();
    for call in ["lock", "checkpoint", "restore", "unlock"] {
        for (rank, fault) in [(0, "hang"), (0, "late-hang"), (1, "late-hang")] {
            let evicts = ["lock", "checkpoint"].contains(&call);
            if !evicts {
                job.run(EVICT).exits(0);
            }
            let command = job.hang_in(if evicts { EVICT } else { RELEASE }, call, rank, fault);
            assert_eq!(
                job.held_seconds().is_some(),
                evicts,
                "the hold is made first, and ended first"
            );
            job.kill_timers();
            drop(command);
            job.mend();
            job.run(RELEASE).exits(0);
            job.assert_untouched();
        }
    }
}

#[test]
fn what_a_killed_command_began_is_finished_by_the_next_or_by_its_timer() {
    let job = Job::idle();
    drop(job.hang_in(EVICT, "checkpoint", 0, "late-hang"));
    assert_eq!(job.states(), "CL");
    job.run("status").exits(0).says("part-way evicted");
    job.mend();
    job.run(EVICT).exits(0);
    assert_eq!(job.states(), "CC");

    let release = job.hang_in(RELEASE, "restore", 0, "late-hang");
    job.mend();
    drop(release);
    job.comes_to("RR");
    until(|| job.timers().is_empty());

    let eviction = job.hang_in(
        "preempt training --for 1ms --evict",
        "checkpoint",
        1,
        "hang",
    );
    job.mend();
    drop(eviction);
    job.comes_to("RR");
}

#[test]
fn no_restore_is_tried_on_a_full_gpu_or_mig_device_until_there_is_room() {
    for policy in [WEIGHTS.into(), with_mig("{ shared = ['1g.10gb'] }")] {
        let mut node = Node::with_gpus(&["H100-80GB"]);
        node.apply(&policy);
        node.add_cuda();
        let job = Job::on(node, "linked hoard");
        job.list_in_nvml(&[(job.pids[0], 100 * MEGABYTE), (job.pids[1], MEGABYTE)]);
        job.run(EVICT).exits(0);

        let gpu = job.node.driver().gpus.remove(0);
        let profiles = gpu.profiles.iter().map(|profile| profile.mebibytes);
        let total = gpu
            .instances
            .first()
            .map_or(profiles.max().unwrap(), |instance| {
                instance.profile.mebibytes
            })
            << 20;
        job.list_in_nvml(&[(1, total - 50 * MEGABYTE)]);
        job.run(RELEASE)
            .exits(4)
            .says("needs 100.00 MB, and 50.00 MB is free")
            .says("stay restorable");
        assert_eq!(job.states(), "CR");
        assert!(!job.calls().contains(&format!("restore {}", job.pids[0])));
        assert!(
            job.node.status()["evicted"][0]["problem"]
                .as_str()
                .unwrap()
                .contains("too full")
        );

        job.list_in_nvml(&[]);
        job.comes_to("RR");
    }
}

#[test]
fn a_process_that_ends_is_forgotten() {
    let mut job = Job::idle();
    job.run(EVICT).exits(0);
    // It is not waited for, so it lingers as a zombie.
    job.ranks[0].0.kill().unwrap();
    until(|| field(&job.node.status()["evicted"], "pid") == json!([job.pids[1]]));
    assert_eq!(
        job.run(&format!("{RELEASE} --json")).exits(0).json()["restored"],
        json!([job.pids[1]])
    );
}

#[test]
fn the_first_record_format_is_read_and_a_reused_id_is_left_alone() {
    let job = Job::idle();
    job.run(EVICT).exits(0);
    job.kill_timers();
    let stat = fs::read_to_string(format!("/proc/{}/stat", job.pids[0])).unwrap();
    let mut record: Value =
        serde_json::from_str(include_str!("../formats/evictions-1.json")).unwrap();
    record["boot_id"] = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap()
        .trim()
        .into();
    record["processes"][0]["pid"] = job.pids[0].into();
    let own_namespace = fs::metadata("/proc/self/ns/pid").unwrap().ino();
    let own_start = stat.split(' ').nth(21).unwrap();

    for (started, namespace, states) in [
        ("1", own_namespace, "CC"),
        (own_start, 1, "CC"),
        (own_start, own_namespace, "RC"),
    ] {
        record["processes"][0]["started"] = started.into();
        record["processes"][0]["pid_namespace"] = namespace.into();
        job.node.write("run/evictions.json", &record.to_string());
        job.run(RELEASE).exits(0);
        assert_eq!(job.states(), states);
    }

    // The other rank's entry is lost, and evicting again finds it.
    job.run(EVICT).exits(0).says("was checkpointed already");
    job.run(RELEASE).exits(0);
    job.assert_untouched();
}

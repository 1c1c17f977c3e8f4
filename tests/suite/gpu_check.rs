//! `tests/gpu-check` on the fakes, so that its rare minutes on a real GPU are not lost to its own
//! faults.
//!
//! Faults are put in by a script that stands in front of the binary. A target may be missed at any
//! time here, so no test tells `ok` from `missed` where speed decides.

use crate::rig::cuda::WEIGHTS;
use crate::rig::{BINARY, Node, Ran, Running, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

const MPS_CONTROL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fakes/mps-control.sh");

struct Check {
    node: Node,
    binary: String,
}

impl Check {
    /// Its `PATH` has nothing of NVIDIA's, even on a machine that does.
    fn new() -> Self {
        let mut node = Node::with_cuda(WEIGHTS);
        let tools = node.file("tools");
        fs::create_dir(&tools).unwrap();
        let python = node.ns.sh("python3 -c 'import sys; print(sys.executable)'");
        symlink(python.trim(), tools.join("python3")).unwrap();
        for tool in ["bash", "cat", "dirname", "mkfifo", "rm", "setsid", "sleep"] {
            symlink(Path::new("/bin").join(tool), tools.join(tool)).unwrap();
        }
        node.env.extend([
            ("PATH", tools),
            ("OUT", node.file("out")),
            ("TMPDIR", node.file("")),
        ]);
        Self {
            node,
            binary: BINARY.into(),
        }
    }

    fn with_mps(mut self, fault: &str) -> Self {
        symlink(MPS_CONTROL, self.node.file("tools/nvidia-cuda-mps-control")).unwrap();
        self.node
            .env
            .push(("FAKE_MPS", self.node.write("mps-fault", fault).into()));
        self
    }

    /// `cases` are arms of a shell `case` over gpuwfq's arguments.
    fn with_faults(mut self, cases: &str) -> Self {
        let script = format!("#!/bin/bash\ncase \"$*\" in\n{cases}\nesac\nexec {BINARY} \"$@\"\n");
        let source = self.node.write("faulty.txt", &script);
        self.binary = self.node.file("faulty").display().to_string();
        // By another process, since a fork of ours could hold the file open for writing.
        self.node
            .ns
            .sh(&format!("install {source} {}", self.binary));
        self
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self
            .node
            .command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu-check"));
        // The usual limits suit a real GPU. Only a check that a test makes hang gets a short one.
        let mut words: Vec<&str> = arguments.split(' ').collect();
        words.insert(1, "--limit=3600");
        command.arg(&self.binary).args(words);
        command
    }

    fn run(&self, arguments: &str) -> Ran {
        let ran = Ran::from(&mut self.command(arguments), "");
        assert_eq!(self.processes(), 0, "{}", ran.out);
        ran
    }

    /// Everything that the check starts inherits this node's `OUT`.
    fn processes(&self) -> usize {
        let mark = format!("OUT={}", self.node.file("out").display());
        let environments = glob::glob("/proc/[0-9]*/environ")
            .unwrap()
            .flatten()
            .flat_map(fs::read);
        environments
            .filter(|all| {
                all.split(|byte| *byte == 0)
                    .any(|pair| pair == mark.as_bytes())
            })
            .count()
    }

    fn results(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.node.file("out/results.jsonl")).unwrap_or_default();
        text.lines().flat_map(serde_json::from_str).collect()
    }

    /// The first result of a check whose message has these words.
    #[track_caller]
    fn result(&self, check: &str, words: &str) -> Value {
        let results = self.results();
        let is_it = |line: &&Value| {
            line["check"] == check && line["message"].as_str().unwrap().contains(words)
        };
        results
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("{check} never says {words:?} in {results:#?}"))
            .clone()
    }

    #[track_caller]
    fn outcome(&self, check: &str, words: &str) -> String {
        self.result(check, words)["outcome"]
            .as_str()
            .unwrap()
            .into()
    }
}

#[test]
#[ignore = "needs the tools"]
fn every_check_runs_and_is_labelled_as_from_a_fake() {
    let check = Check::new().with_mps("");
    check
        .run("0.05")
        .exits(0)
        .says("ok: example outputs")
        .says("ok: NVML reads")
        .says("The driver is a fake");
    assert!(check.node.writes().is_empty());
    for line in check.results() {
        assert_eq!(line["fake"], true);
        assert!(
            line["card"].as_str().unwrap().starts_with("Fake driver"),
            "{line}"
        );
        assert!(
            line["driver"]
                .as_str()
                .unwrap()
                .starts_with(char::is_numeric),
            "{line}"
        );
    }

    let text = fs::read_to_string(check.node.file("out/results.txt")).unwrap();
    for mode in ["host", "device", "time-slice", "mps", "mps-run"] {
        for model in ["llm", "cnn", "encoder"] {
            let name = format!("{model}-{mode}");
            assert_eq!(check.outcome(&name, "identical"), "ok");
            assert!(
                check.result(&name, "times alone")["figures"]["p99_ratio"]
                    .as_f64()
                    .unwrap()
                    > 0.0
            );
            assert!(
                text.lines()
                    .any(|line| line.split_whitespace().take(2).eq([model, mode])),
                "{text}"
            );
        }
    }
    for gate in ["host", "device"] {
        assert_eq!(
            check.outcome(
                &format!("llm-{gate}"),
                &format!("{gate}-inference is governed")
            ),
            "ok"
        );
        assert_eq!(
            check.outcome(&format!("hold-{gate}"), "preempt stops"),
            "ok"
        );
        check.result(&format!("idle-{gate}"), "beside an idle server");
        check.result(&format!("saturated-{gate}"), "never rests");
        check.result(&format!("killed-{gate}"), "SIGKILL");
    }
    check.result("lone", "at least 98%");
    check.result("evict", "evict");
    check.result("bench", "bench ran");
    check.result("shares", "(5, 3, 2)");
    assert_eq!(check.outcome("costs", "a launch takes"), "measured");
    assert_eq!(check.outcome("costs", "context switch"), "measured");
    let driver = fs::read(check.node.file("lib/libcuda.so.1")).unwrap();
    let can_wait = String::from_utf8_lossy(&driver).contains("cuStreamWaitValue32_v2");
    assert_eq!(
        check.outcome("wait-value", "cuStreamWaitValue32"),
        if can_wait { "ok" } else { "skipped" }
    );
    assert_eq!(
        fs::read_to_string(check.node.file("out/logs/mps/control.log")).unwrap(),
        "quit\n"
    );
}

#[test]
#[ignore = "needs the tools"]
fn a_hang_or_a_crash_stops_no_other_check_and_leaves_no_process() {
    let check = Check::new().with_faults(
        "launch*) setsid sleep 600 & trap '' TERM; sleep 600 ;;
         run*inference*) echo 'no room' >&2; kill -KILL $$ ;;
         bench*) exit 101 ;;",
    );
    check
        .run("0.1 --only examples,cnn-host,hold-host,bench --limit examples=0.5")
        .exits(1);
    assert_eq!(check.outcome("examples", "time ran out"), "timeout");
    assert_eq!(check.outcome("cnn-host", "signal 9: no room"), "failed");
    assert_eq!(check.outcome("hold-host", "preempt stops"), "ok");
    assert_eq!(check.outcome("bench", "101"), "failed");
}

#[test]
#[ignore = "needs the tools"]
fn a_mode_that_hung_goes_to_the_back() {
    let check = Check::new().with_faults("run*) sleep 600 ;;");
    check
        .run("0.1 --only llm-host,cnn-host,cnn-time-slice --limit start,*-host=0.3")
        .exits(1);
    assert_eq!(check.outcome("cnn-time-slice", "times alone"), "measured");
    let last = check.results().pop().unwrap();
    assert_eq!([&last["check"], &last["outcome"]], ["cnn-host", "timeout"]);
}

#[test]
#[ignore = "needs the tools"]
fn a_program_that_escapes_the_queue_gives_no_figures() {
    let check = Check::new().with_faults("run*) shift 5; exec \"$@\" ;;");
    check.run("0.1 --only lone").exits(1);
    assert_eq!(
        check.outcome("lone", "does not show lone-training as governed"),
        "failed"
    );
    assert!(
        check
            .results()
            .iter()
            .all(|line| line["figures"]["kept"].is_null())
    );
}

#[test]
#[ignore = "needs the tools"]
fn a_refused_eviction_is_recorded_and_is_no_failure() {
    let check = Check::new()
        .with_faults(r#"*--evict*) echo '{"error": {"message": "too old"}}'; exit 1 ;;"#);
    check.run("0.1 --only evict").exits(0);
    assert_eq!(check.outcome("evict", "too old"), "refused");
}

#[test]
#[ignore = "needs the tools"]
fn an_eviction_must_stop_the_program() {
    let held = Check::new().with_faults("*--evict*) set -- preempt training --for 1h --json ;;");
    held.run("0.1 --only evict").exits(0);
    assert_eq!(held.outcome("evict", "is evicted"), "ok");
    assert_eq!(held.outcome("evict", "frees 0 MiB"), "missed");

    // The length of a run sets how long a pause must be to count as a stop.
    let ignored = Check::new().with_faults("*--evict*) echo '{}'; exit ;;");
    ignored.run("300 --only evict").exits(1);
    assert_eq!(ignored.outcome("evict", "did not stop"), "failed");
}

#[test]
#[ignore = "needs the tools"]
fn mps_is_skipped_where_it_cannot_run_and_is_never_assumed() {
    for (check, words, outcome) in [
        (Check::new(), "not installed", "skipped"),
        (Check::new().with_mps("broken"), "does not start", "skipped"),
        (
            Check::new().with_mps("unreachable"),
            "did not run under MPS",
            "failed",
        ),
    ] {
        check
            .run("0.1 --only cnn-mps")
            .exits((outcome == "failed").into());
        assert_eq!(check.outcome("cnn-mps", words), outcome);
    }
}

#[test]
#[ignore = "needs the tools"]
fn what_the_budget_has_no_room_for_is_skipped() {
    let check = Check::new();
    check
        .run("1000 --only nvml,bench,shares --skip shares")
        .exits(0);
    assert_eq!(check.outcome("nvml", "NVML reads"), "ok");
    assert_eq!(check.outcome("bench", "budget"), "skipped");
    assert!(check.results().iter().all(|line| line["check"] != "shares"));
    check
        .run("1 --only nvlm")
        .exits(2)
        .says("the checks are nvml");
}

#[test]
#[ignore = "needs the tools"]
fn results_are_on_disk_before_an_interruption_and_no_worker_outlives_it() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let check = Check::new();
        let mut running = Running(
            check
                .command("400 --only lone")
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        until(|| check.results().iter().any(|line| line["check"] == "start"));
        kill(Pid::from_raw(running.0.id() as i32), signal).unwrap();
        assert!(!running.0.wait().unwrap().success());
        until(|| check.processes() == 0);
        check.result("card", "CUDA");
    }
}

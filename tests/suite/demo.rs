//! `demo`. Its figures are timings, so only their presence is checked here.

use crate::rig::{BINARY, Node, Ran, Running};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

fn check(report: &Value) {
    for phase in ["before", "after"] {
        let figures = ["p99_ms", "training_bps"]
            .map(|field| report["phases"][phase][field].as_f64().unwrap());
        assert!(figures.iter().all(|figure| *figure > 0.0), "{report}");
    }
}

#[test]
#[ignore = "needs root"]
fn it_needs_nothing_but_the_binary() {
    let node = Node::new();
    let before = node.snapshot();
    check(
        &Ran::from(
            node.command(BINARY)
                .args(["demo", "--json"])
                .env("PATH", ""),
            "",
        )
        .exits(0)
        .says("Inference alone...")
        .json(),
    );
    assert_eq!(
        (
            node.snapshot(),
            std::fs::read_dir(&node.dir).unwrap().count()
        ),
        (before, 0)
    );
}

#[test]
#[ignore = "needs root"]
fn without_root_it_says_what_it_left_out() {
    check(
        &Ran::from(&mut Node::new().as_nobody("demo --json"), "")
            .exits(0)
            .says("marker was left out")
            .json(),
    );
}

#[test]
#[ignore = "needs root"]
fn ctrl_c_leaves_nothing() {
    let node = Node::new();
    let before = node.snapshot();
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    // Tests that a shell runs in the background inherit an ignored SIGINT.
    let mut demo = Running(
        node.command("env")
            .args(["--default-signal=INT", BINARY, "demo"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    assert!(
        BufReader::new(demo.0.stderr.take().unwrap())
            .lines()
            .any(|line| line.unwrap().starts_with("Before"))
    );
    let link = format!("/proc/{}/ns/net", demo.0.id());
    let namespace = std::fs::read_link(&link).unwrap();
    // Once it is closed, the kernel gives its number to the next namespace that any test makes.
    let _kept_open = std::fs::File::open(&link).unwrap();
    kill(Pid::from_raw(demo.0.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(demo.0.wait().unwrap().code(), None);
    assert!(
        !node
            .ns
            .sh("readlink /proc/[0-9]*/ns/net || true")
            .contains(namespace.to_str().unwrap())
    );
    assert_eq!(
        (
            node.snapshot(),
            std::fs::read_to_string("/proc/self/mountinfo").unwrap()
        ),
        (before, mounts)
    );
}

//! A failure or a SIGKILL at the driver's calls, against the fake driver.

use crate::rig::gpus::{state, with_mig};
use crate::rig::{DSCP_ONLY, Node};
use std::fs;

const BEFORE: &str = "{ inference = ['3g.40gb'], training = ['2g.20gb', '1g.10gb'] }";
const AFTER: &str = "{ inference = ['1c.3g.40gb', '2c.3g.40gb'], training = ['4g.40gb'] }";

/// Runs `check` for each call of an apply of `AFTER`, each time from the same start.
fn at_each_call(node: &Node, check: impl Fn(u32, &str)) {
    let files = [
        "nvml.json",
        "state/state.json",
        "state/gpus.json",
        "run/boot.json",
    ]
    .map(|name| node.dir.path().join(name));
    let saved = files.each_ref().map(|path| fs::read(path).ok());
    node.run("apply - --disruptive mig", &with_mig(AFTER))
        .exits(0);
    let calls = node.driver().calls;
    assert!(calls.len() > 100);
    for (number, name) in (1..).zip(&calls) {
        for (path, bytes) in files.iter().zip(&saved) {
            _ = bytes
                .as_ref()
                .map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes));
        }
        check(number, name);
    }
}

fn fails_cleanly(node: &Node, lasting: bool) {
    let before = node.layout(0);
    let outcomes = std::cell::RefCell::new(Vec::new());
    at_each_call(node, |number, name| {
        node.edit_driver(|state| {
            state.failing_calls = Some((
                number,
                if lasting { u32::MAX } else { number },
                state::UNKNOWN,
            ))
        });
        let ran = node.run("apply - --disruptive mig", &with_mig(AFTER));
        outcomes.borrow_mut().push(ran.code);
        match ran.code {
            // The call was one that we can do without.
            Some(0) => assert_eq!(node.layout(0), "4g.40gb@0 3g.40gb@4[1, 2]", "{name}"),
            Some(1) => assert_eq!(node.layout(0), before, "call {number}, {name}: {}", ran.err),
            _ if lasting => _ = ran.exits(4).says("Undoing was incomplete").says("GPU"),
            _ => panic!("call {number}, {name}: {ran:?}"),
        }
    });
    assert!(
        outcomes
            .borrow()
            .contains(&Some(if lasting { 4 } else { 1 }))
    );
}

fn laid_out() -> Node {
    let node = Node::with_gpus(&["H100-80GB"]);
    node.apply(&with_mig(BEFORE));
    node
}

#[test]
#[ignore = "exhaustive"]
fn one_failed_call_leaves_the_same_instances() {
    fails_cleanly(&laid_out(), false);
}

#[test]
fn one_failed_call_switches_an_ampere_gpu_back() {
    fails_cleanly(&Node::with_gpus(&["A100-80GB"]), false);
}

#[test]
#[ignore = "exhaustive"]
fn a_driver_that_stays_broken_exits_4_if_anything_was_tried() {
    fails_cleanly(&laid_out(), true);
}

#[test]
fn after_a_kill_at_any_write_apply_finishes_and_rollback_returns_with_no_leave() {
    for (command, wanted) in [
        ("apply -", "4g.40gb@0 3g.40gb@4[1, 2]"),
        ("rollback", "1g.10gb 2g.20gb 3g.40gb"),
    ] {
        let node = laid_out();
        at_each_call(&node, |number, name| {
            if !name.contains("Create") && !name.contains("Destroy") {
                return;
            }
            node.edit_driver(|state| state.failing_calls = Some((number, number, state::KILL)));
            assert_eq!(node.run("apply -", &with_mig(AFTER)).code, None);
            node.edit_driver(|state| state.failing_calls = None);
            node.run(command, &with_mig(AFTER)).exits(0);
            let layout = node.layout(0);
            assert!(
                wanted.split(' ').all(|it| layout.contains(it)) && node.status()["drift"] == false,
                "{layout}"
            );
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_gpu_failure_takes_the_network_back_too() {
    let node = laid_out();
    let before = (node.snapshot(), node.layout(0));
    node.edit_driver(|state| state.gpus[0].held = true);
    node.run("apply -", &format!("{DSCP_ONLY}[[gpu]]\nmig = {AFTER}"))
        .exits(1)
        .says("DCGM")
        .says("as it was");
    assert_eq!((node.snapshot(), node.layout(0)), before);
}

#[test]
fn a_refusal_to_list_is_not_an_empty_gpu() {
    for (call, code, words) in [
        (
            "nvmlDeviceGetGpuInstances",
            state::NO_PERMISSION,
            "run as root",
        ),
        (
            "nvmlDeviceGetComputeRunningProcesses_v3",
            state::NO_PERMISSION,
            "run as root",
        ),
        (
            "nvmlDeviceGetComputeRunningProcesses_v3",
            state::NOT_SUPPORTED,
            "will not list",
        ),
        (
            "nvmlDeviceGetGpuInstanceProfileInfoV",
            state::INVALID_ARGUMENT,
            "lists no profile",
        ),
        (
            "nvmlGpuInstanceGetComputeInstanceProfileInfoV",
            state::INVALID_ARGUMENT,
            "belongs to no instance",
        ),
    ] {
        let node = laid_out();
        node.edit_driver(|state| _ = (state.log.clear(), state.failing.insert(call.into(), code)));
        node.run("apply -", &with_mig(AFTER)).exits(1).says(words);
        assert!(node.writes().is_empty());
    }
}

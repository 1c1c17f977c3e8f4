//! An NVML that hangs, crashes or lacks a symbol, on the fake driver.

use super::{has_rate, link_at, make_pending};
use crate::rig::gpus::{CLASSES, state, with_mig};
use crate::rig::timer::{kill_timers, move_deadline, stored_state, timers};
use crate::rig::{Node, agent, until};
use std::fs;
use std::time::Duration;

const RESERVE: &str = "[[gpu]]\ndevices = [0]\nreserve = 'inference'\n";
const SHORT: &str = "200ms";

fn fail(node: &Node, call: &str, how: state::Code) {
    node.edit_driver(|state| state.failing = [(call.into(), how)].into());
}

#[test]
fn every_command_that_reads_the_gpus_ends_and_names_the_trouble() {
    let mut node = Node::with_gpus(&["H100-80GB", "H100-80GB"]);
    let policy = format!("{CLASSES}{RESERVE}");
    node.apply(&policy);
    let faults = [
        ("nvmlInit", state::HANG, SHORT, "NVML hangs"),
        ("nvmlDeviceGetUUID", state::HANG, SHORT, "NVML hangs"),
        (
            "nvmlInit",
            state::CRASH,
            "3m",
            "NVML crashed when asked to start",
        ),
        (
            "nvmlDeviceGetUUID",
            state::CRASH,
            "3m",
            "when asked to read GPU 0",
        ),
    ];
    for (call, how, limit, words) in faults {
        fail(&node, call, how);
        node.set_time_limit(limit);
        node.run("status", "").exits(0).says(words);
        node.run("doctor", "").exits(1).says(words);
        node.run("metrics", "")
            .exits(0)
            .says("gpuwfq_gpu_driver_failing 1");
        node.run("run -- true", "").exits(0).says(words);
        node.run("plan -", &policy).exits(1).says(words);
        node.run("apply -", &policy).exits(1).says(words);
    }
}

#[test]
fn a_hang_while_measuring_or_closing_costs_only_the_time_limit() {
    let mut node = Node::with_gpus(&["H100-80GB"]);
    node.apply(CLASSES);
    node.set_time_limit(SHORT);
    fail(&node, "nvmlDeviceGetUtilizationRates", state::HANG);
    node.run("status", "").exits(0).says("NVML hangs");
    fail(&node, "nvmlShutdown", state::HANG);
    node.run("status", "").exits(0);

    node.set_time_limit("soon");
    node.run("status", "")
        .exits(0)
        .says("GPUWFQ_NVML_TIMEOUT is \"soon\"");
}

#[test]
fn a_library_without_its_shutdown_works() {
    let node = Node::with_gpus(&["H100-80GB"]);
    let library = node.file("lib/libnvidia-ml.so.1");
    let mut bytes = fs::read(&library).unwrap();
    let symbol = b"\0nvmlShutdown\0";
    let start = bytes
        .windows(symbol.len())
        .position(|found| found == symbol);
    bytes[start.unwrap() + 1] = b'x';
    fs::write(library, bytes).unwrap();

    node.apply(&with_mig("{ inference = ['3g.40gb'] }"));
    assert!(node.layout(0).starts_with("3g.40gb"));
    assert_eq!(node.status()["drift"], false);
    node.run("doctor", "").says("GPUs: 1");
}

#[test]
fn a_crash_in_a_write_is_undone() {
    let node = Node::with_gpus(&["H100-80GB"]);
    fail(&node, "nvmlGpuInstanceCreateComputeInstance", state::CRASH);
    node.run("apply -", &with_mig("{ inference = ['3g.40gb'] }"))
        .exits(1)
        .says("NVML crashed")
        .says("as it was");
    assert_eq!(node.layout(0), "off");
}

#[test]
#[ignore = "needs root"]
fn the_network_goes_back_while_nvml_still_hangs() {
    let node = Node::with_gpus(&["H100-80GB"]);
    make_pending(&node, RESERVE);
    fail(&node, "nvmlInit", state::HANG);
    move_deadline(&node, Duration::ZERO);
    until(|| has_rate(&node, 100));
    // The timer's limit is longer than this test can wait, so it has not got past NVML.
    assert!(!stored_state(&node)["pending"].is_null());
    kill_timers(&node);
}

#[test]
#[ignore = "needs root"]
fn the_timer_the_agent_and_rollback_each_finish_without_nvml() {
    for who in ["confirm --timer", "agent", "rollback"] {
        let mut node = Node::with_gpus(&["H100-80GB"]);
        make_pending(&node, RESERVE);
        kill_timers(&node);
        until(|| timers(&node).is_empty());
        move_deadline(&node, Duration::ZERO);
        fail(&node, "nvmlInit", state::HANG);
        node.set_time_limit(SHORT);
        if who == "agent" {
            let _agent = node.agent("");
            until(|| stored_state(&node)["pending"].is_null());
            let health = || agent::get(&node.ns, "/healthz").unwrap_or_default().1;
            until(|| health().contains("NVML hangs"));
        } else {
            node.run(who, "").exits(0);
        }
        assert!(has_rate(&node, 100) && stored_state(&node)["pending"].is_null());
        node.run("status", "").exits(0).says("NVML hangs");
        node.run("weight set inference=7", "").exits(0);
        node.run("remove", "").exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_rollback_that_leaves_a_layout_behind_exits_4() {
    let mut node = Node::with_gpus(&["H100-80GB"]);
    let with = |rate, profile| format!("{}[[gpu]]\nmig.inference = ['{profile}']", link_at(rate));
    node.apply(&with(100, "3g.40gb"));
    node.apply(&with(200, "7g.80gb"));
    fail(&node, "nvmlInit", state::HANG);
    node.set_time_limit(SHORT);
    node.run("rollback", "")
        .exits(4)
        .says("but the GPUs' layouts");
    assert!(has_rate(&node, 100));

    node.edit_driver(|state| state.failing.clear());
    node.set_time_limit("3m");
    node.run("restore", "").exits(0);
    assert!(node.layout(0).starts_with("3g.40gb"));
}

#[test]
#[ignore = "needs root"]
fn restore_shapes_the_network_though_a_gpu_cannot_be_laid_out() {
    let node = Node::with_gpus(&["H100-80GB"]);
    node.apply(&format!(
        "{}[[gpu]]\nmig.inference = ['3g.40gb']",
        link_at(100)
    ));
    node.ns.sh("tc qdisc del dev eth0 root");
    node.edit_driver(|state| state.gpus[0].instances.clear());
    fail(
        &node,
        "nvmlDeviceCreateGpuInstanceWithPlacement",
        state::UNKNOWN,
    );
    node.run("restore", "")
        .exits(4)
        .says("the GPUs could not be laid out");
    assert!(has_rate(&node, 100));
}

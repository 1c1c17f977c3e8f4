//! `apply --confirm-within`, `confirm` and `restore`.

use crate::faults::traced;
use crate::rig::gpus::{CLASSES, with_mig};
use crate::rig::timer::{kill_timers, move_deadline, stored_state, timers};
use crate::rig::{BINARY, DSCP_ONLY, EXAMPLE, Node, Ran, edit, until};
use serde_json::Value;
use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

fn until_settled(node: &Node) {
    until(|| node.status()["pending"].is_null());
}

#[test]
#[ignore = "needs root"]
fn a_confirmed_apply_stays_and_a_pending_one_refuses_another() {
    let node = Node::new();
    node.apply(DSCP_ONLY);
    node.run("confirm", "").exits(0).says("Nothing is waiting");
    let applied = node
        .run("apply - --confirm-within 1h --json", EXAMPLE)
        .exits(0)
        .json();
    assert!(
        applied["pending"]["seconds_left"].as_f64().unwrap() > 3000.0 && timers(&node).len() == 1
    );
    for policy in [EXAMPLE, DSCP_ONLY] {
        node.run("apply -", policy)
            .exits(1)
            .says("another is refused");
    }
    node.run("plan -", DSCP_ONLY)
        .exits(0)
        .says("unless `gpuwfq confirm` follows");
    node.run("weight set inference=7", "")
        .exits(0)
        .says("Pending");
    assert_eq!(
        node.run("confirm --json", "").exits(0).json()["changed"],
        true
    );
    assert_eq!(
        node.run("apply - --confirm-within 1h --json", EXAMPLE)
            .exits(0)
            .json()["pending"],
        Value::Null
    );
    until(|| timers(&node).is_empty());
    node.run("rollback", "").exits(0);
    node.run("plan - --exit-code", DSCP_ONLY).exits(0);
}

#[test]
#[ignore = "needs root"]
fn an_unconfirmed_apply_rolls_back_after_its_session_is_killed() {
    let node = Node::new();
    let bare = node.snapshot();
    node.run("apply - --confirm-within 200ms", EXAMPLE).exits(0);
    until_settled(&node);
    assert_eq!(
        (node.snapshot(), &node.status()["policy"]),
        (bare, &Value::Null)
    );

    node.apply(DSCP_ONLY);
    node.run("weight set inference=7", "").exits(0);
    let before = node.snapshot();
    let script = format!("{BINARY} apply - --confirm-within 1s; kill -HUP 0; kill -KILL 0");
    let heavier = edit(EXAMPLE, "weight = 100", "weight = 200");
    Ran::from(
        node.command("sh").args(["-c", &script]).process_group(0),
        &heavier,
    )
    .says("Pending");
    until_settled(&node);
    assert_eq!(
        (
            node.snapshot(),
            &node.status()["weights"]["inference"]["current"]
        ),
        (before, &7.into())
    );
    node.run("confirm", "").exits(1).says("was rolled back");
    node.run("status", "").exits(0).says("was not confirmed");
    assert_eq!(node.apply(DSCP_ONLY)["changed"], false);
    node.run("confirm", "").exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_command_that_is_killed_half_way_is_undone() {
    let node = Node::new();
    node.apply(DSCP_ONLY);
    let before = node.snapshot();
    // The first is the journal's, and the second would have stored the policy.
    let killed = traced(
        &node,
        Some("rename:signal=KILL:when=2"),
        "apply - --confirm-within 1h",
        EXAMPLE,
    );
    assert!(
        killed.code != Some(0)
            && fs::read_to_string(node.file("trace"))
                .unwrap()
                .contains("NLM_F_CREATE")
    );
    until(|| timers(&node).is_empty());
    assert_eq!(
        (node.snapshot(), &node.status()["drift"]),
        (before, &false.into())
    );
}

#[test]
#[ignore = "needs root"]
fn the_agent_stands_in_for_a_timer_that_was_killed() {
    let node = Node::new();
    node.apply(DSCP_ONLY);
    let _agent = node.agent("");
    let before = node.snapshot();
    node.run("apply - --confirm-within 1h", EXAMPLE).exits(0);
    assert_eq!(timers(&node).len(), 1);
    kill_timers(&node);
    until(|| timers(&node).is_empty());
    assert_ne!(node.snapshot(), before);

    // Only now can the deadline pass, so nothing but the agent is left to act on it.
    move_deadline(&node, Duration::from_secs(2));
    until(|| stored_state(&node)["pending"].is_null());
    assert_eq!(node.snapshot(), before);
    node.run("confirm", "").exits(1).says("was rolled back");
}

#[test]
#[ignore = "needs root"]
fn what_cannot_be_undone_is_refused() {
    let node = Node::with_gpus(&["A100-40GB"]);
    node.ns.sh("tc qdisc add dev eth0 root handle 7: htb");
    let before = node.snapshot();
    for policy in [EXAMPLE, &with_mig("{ inference = ['3g.20gb'] }")] {
        node.run("apply - --confirm-within 1m --disruptive qdisc,mig", policy)
            .exits(1)
            .says("cannot be undone");
    }
    assert_eq!((node.snapshot(), node.writes()), (before, Vec::new()));
    node.run("apply - --confirm-within 0s", EXAMPLE).exits(2);
}

#[test]
#[ignore = "needs root"]
fn gpus_roll_back_too_and_cannot_keep_the_network_from_it() {
    let policy = format!("{EXAMPLE}[[gpu]]\nmig = {{ inference = ['3g.40gb'] }}");
    let node = Node::with_gpus(&["H100-80GB"]);
    let bare = node.snapshot();
    node.run("apply - --confirm-within 200ms", &policy).exits(0);
    // Not `status`, since the fake driver's file takes one caller at a time.
    let settle = || until(|| timers(&node).is_empty());
    settle();
    assert_eq!(node.layout(0), "off");
    node.edit_driver(|state| _ = state.failing.insert("nvmlGpuInstanceDestroy".into(), 999));
    node.run("apply - --confirm-within 200ms", &policy).exits(0);
    settle();
    assert_eq!(node.snapshot(), bare);
    node.run("confirm", "")
        .exits(1)
        .says("but the GPUs could not be put back");
}

/// Only the state folder and the GPUs themselves come through.
fn reboot(node: &mut Node) {
    kill_timers(node);
    fs::remove_dir_all(node.file("run")).unwrap();
    node.ns = crate::rig::Namespace::new();
    node.client = node.ns.attach("eth0", 0);
    node.edit_driver(|state| {
        for gpu in &mut state.gpus {
            gpu.instances.clear();
            gpu.mode = false;
            gpu.pending = false;
        }
    });
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for file in ["state/state.json", "state/gpus.json"] {
        node.write(
            file,
            &fs::read_to_string(node.file(file))
                .unwrap()
                .replace(boot_id.trim(), "earlier"),
        );
    }
}

#[test]
#[ignore = "needs root"]
fn restore_brings_back_the_last_confirmed_policy_as_far_as_it_can() {
    let mut node = Node::with_gpus(&["H100-80GB"]);
    assert_eq!(
        node.run("restore --json", "").exits(0).json()["changed"],
        false
    );
    node.apply(&format!(
        "{EXAMPLE}[[gpu]]\nmig = {{ inference = ['3g.40gb'] }}"
    ));
    node.run("weight set inference=7", "").exits(0);
    let look = |node: &Node| {
        (
            node.snapshot(),
            node.layout(0),
            node.status()["weights"].clone(),
        )
    };
    let confirmed = look(&node);
    node.run("apply - --confirm-within 1h", CLASSES).exits(0);
    reboot(&mut node);
    node.run("restore", "").exits(0);
    assert_eq!(
        (look(&node), &node.status()["drift"]),
        (confirmed.clone(), &false.into())
    );
    node.run("confirm", "").exits(1);
    assert_eq!(
        node.run("restore --json", "").exits(0).json()["changed"],
        false
    );

    reboot(&mut node);
    node.ns.sh("ip link del eth0");
    node.run("restore", "")
        .exits(4)
        .says("no interface matches eth0");
    assert_eq!(node.layout(0), confirmed.1);
}

#[test]
#[ignore = "needs root"]
fn a_pending_and_a_lapsed_apply_of_format_1_open_whole() {
    let node = Node::new();
    let pending = include_str!("../formats/state-1-pending.json");
    let unconfirmed: Value = serde_json::from_str(pending).unwrap();
    node.write(
        "policy.toml",
        unconfirmed["current"]["text"].as_str().unwrap(),
    );
    fs::create_dir(node.file("state")).unwrap();
    for sample in [pending, include_str!("../formats/state-1-lapsed.json")] {
        node.write("state/state.json", sample);
        node.run("restore", "").exits(0);
        node.agent(&format!("--policy {}", node.file("policy.toml").display()))
            .says("was rolled back");
        let weight = &node.status()["weights"]["inference"];
        assert_eq!(
            (&weight["policy"], &weight["current"]),
            (&100.into(), &7.into())
        );
        node.run("confirm", "").exits(1).says("was not confirmed");
    }
    node.run("confirm", "")
        .exits(1)
        .says("but the GPUs could not be put back");
}

//! plan, apply, rollback and remove.

use crate::rig::packets::{Tap, udp};
use crate::rig::{CLIENT, DSCP_ONLY, EXAMPLE, Node, edit};
use std::sync::atomic::{AtomicBool, Ordering};

const WEIGHTS_ONLY: &str = include_str!("../../policies/weights-only.toml");

#[test]
#[ignore = "needs root"]
fn plan_writes_nothing_and_apply_does_what_it_said() {
    let node = Node::new();
    let bare = node.snapshot();
    let plan = node
        .run("plan - --json --exit-code", EXAMPLE)
        .exits(3)
        .json();
    node.run("plan -", EXAMPLE).exits(0).says("+ eth0 egress");
    assert_eq!(
        (
            node.snapshot(),
            std::fs::read_dir(&node.dir).unwrap().count()
        ),
        (bare.clone(), 0)
    );
    assert_eq!(node.apply(EXAMPLE), plan);

    let applied = node.snapshot();
    assert_eq!(
        node.apply(&format!("# A comment is no change.\n{EXAMPLE}"))["changed"],
        false
    );
    assert_eq!(node.snapshot(), applied);
    assert_eq!(
        node.run("remove --json", "").exits(0).json()["changed"],
        true
    );
    assert_eq!(node.snapshot(), bare);
    assert_eq!(
        node.run("remove --json", "").exits(0).json()["changed"],
        false
    );
}

#[test]
#[ignore = "needs root"]
fn changes_under_traffic_keep_counters_and_leave_no_gap() {
    let node = Node::new();
    let pod = node.ns.attach("pod", 8);
    node.apply(EXAMPLE);
    let variants = [
        edit(
            &edit(EXAMPLE, "weight = 100", "weight = 7"),
            "300mbit",
            "100mbit",
        ),
        edit(
            &edit(
                EXAMPLE,
                "[8443]",
                "['8000-9000']\nmatch.addresses = ['192.168.0.0/16']",
            ),
            "\"200mbit\"",
            "\"20%\"",
        ),
        format!("{EXAMPLE}[class.third]\nweight = 5\ndscp = 'AF11'\nmatch.ports = [22]"),
        EXAMPLE.into(),
    ];
    let done = AtomicBool::new(false);
    let tap = Tap::on(&node.client, "eth0");
    let socket = udp(&pod, 8443);
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut sent = 0_u64;
            while sent == 0 || !done.load(Ordering::Relaxed) {
                assert_eq!(tap.dscp(&socket, CLIENT, 9, 0), 46);
                sent += 1;
            }
            sent
        });
        let outcomes: Vec<_> = variants
            .iter()
            .map(|policy| node.run("apply -", policy))
            .collect();
        done.store(true, Ordering::Relaxed);
        for outcome in outcomes {
            outcome.exits(0).says("made.");
        }
        sender.join().unwrap()
    });
    assert_eq!(node.packets("eth0", "3e"), sent);
    assert_eq!(
        node.status()["classes"]["inference"]["marked"]["egress"],
        sent
    );
}

#[test]
#[ignore = "needs root"]
fn the_default_class_changes_under_the_same_root() {
    let node = Node::new();
    node.apply(DSCP_ONLY);
    let changes =
        node.apply(&edit(DSCP_ONLY, "= \"training\"", "= \"inference\""))["changes"].to_string();
    assert!(!changes.contains("HTB root"), "{changes}");
    assert!(
        node.ns
            .sh("tc class show dev eth0 classid 6770:2")
            .contains("rate 300Mbit")
    );
    Tap::on(&node.client, "eth0").dscp(&udp(&node.ns, 0), CLIENT, 9, 0);
    assert!(node.packets("eth0", "10") >= 1);
}

#[test]
#[ignore = "needs root"]
fn hand_edits_show_as_drift_and_are_mended() {
    let node = Node::new();
    let policy = format!("{DSCP_ONLY}ingress = true");
    node.apply(&policy);
    let applied = node.snapshot();
    let ifb = node.ifb();
    let class = "dev eth0 parent 6770:1 classid 6770:3e htb rate 1mbit";
    let filter = "tc filter add dev eth0 parent 6770:";
    for edit in [
        format!("tc class change {class} prio 3 overhead 8"),
        "tc class change dev eth0 classid 6770:1 htb rate 5mbit".into(),
        "tc class add dev eth0 parent 6770:1 classid 6770:99 htb rate 1mbit".into(),
        "tc class add dev eth0 parent 6770:3e classid 6770:99 htb rate 1mbit".into(),
        "tc class del dev eth0 classid 6770:2; tc class add dev eth0 parent 6770: classid 6770:2 htb rate 1mbit".into(),
        "tc qdisc replace dev eth0 parent 6770:3e pfifo limit 5".into(),
        "tc qdisc del dev eth0 parent 6770:2".into(),
        "tc filter del dev eth0 parent 6770: prio 2".into(),
        format!("{filter} prio 1 protocol ip u32 match ip dport 22 0xffff flowid 6770:3e"),
        format!("{filter} prio 9 bpf bytecode '1,6 0 0 1' flowid 6770:3e"),
        format!(
            "tc filter del dev eth0 parent 6770: prio 1; {filter} prio 1 protocol arp u32 match u8 0 0 flowid 6770:2"
        ),
        "tc qdisc del dev eth0 root".into(),
        "tc qdisc del dev eth0 root; tc qdisc add dev eth0 root handle 6770: htb default 7".into(),
        "tc qdisc del dev eth0 clsact".into(),
        format!("tc qdisc replace dev {ifb} root pfifo"),
        format!("ip link set {ifb} down"),
        format!("ip link del {ifb}"),
    ] {
        node.ns.sh(&edit);
        assert_eq!(node.status()["drift"], true, "{edit}");
        assert_eq!(node.apply(&policy)["changed"], true, "{edit}");
        assert_eq!(node.snapshot(), applied, "{edit}");
    }
    // Mending is not a new policy, so the rollback point is still the bare node.
    node.run("rollback", "").exits(0);
    assert_eq!(node.qdiscs("eth0").len(), 1);
}

#[test]
#[ignore = "needs root"]
fn someone_elses_root_is_refused_by_name() {
    let node = Node::new();
    node.ns.sh("tc qdisc add dev eth0 root handle 1: htb");
    let theirs = node.snapshot();
    node.run("plan -", EXAMPLE).exits(1).says("htb 1:");
    node.run("apply -", EXAMPLE)
        .exits(1)
        .says("htb 1:")
        .says("--disruptive qdisc");
    node.run("remove", "").exits(0).says("No changes.");
    assert_eq!(node.snapshot(), theirs);
    node.run("apply - --disruptive qdisc", EXAMPLE)
        .exits(0)
        .says("in place of htb 1:");
    assert_eq!(node.qdiscs("eth0")[0]["handle"], "6770:");
}

#[test]
#[ignore = "needs root"]
fn a_multiqueue_default_comes_back() {
    let node = Node::new();
    node.ns
        .sh("ip tuntap add tap0 mode tap multi_queue; ip link set tap0 up");
    assert_eq!(node.qdiscs("tap0")[0]["kind"], "mq");
    node.apply(&edit(DSCP_ONLY, "eth0", "tap0"));
    assert_eq!(node.qdiscs("tap0")[0]["kind"], "htb");
    node.run("remove", "").exits(0);
    assert_eq!(node.qdiscs("tap0")[0]["kind"], "mq");
}

#[test]
#[ignore = "needs root"]
fn rollback_goes_back_one_policy_at_a_time() {
    let node = Node::new();
    let mut snapshots = Vec::new();
    for policy in [
        DSCP_ONLY,
        &edit(DSCP_ONLY, "300mbit", "400mbit"),
        WEIGHTS_ONLY,
    ] {
        snapshots.push(node.snapshot());
        node.apply(policy);
        assert_eq!(node.apply(policy)["changed"], false);
    }
    assert_eq!(node.snapshot(), snapshots[0]);
    node.run("remove", "").exits(0);
    node.run("rollback", "").exits(0);
    assert_eq!(node.status()["weights"]["inference"]["current"], 100);
    for snapshot in snapshots.into_iter().rev() {
        node.run("rollback", "").exits(0);
        assert_eq!(node.snapshot(), snapshot);
    }
    node.run("rollback", "").exits(1).says("no earlier policy");
}

#[test]
#[ignore = "needs root"]
fn weights_alone_leave_the_network_unread() {
    let mut node = Node::new();
    node.apply(DSCP_ONLY);
    let shaped = node.snapshot();
    node.env[0].1.push("another");
    assert_eq!(
        node.apply(WEIGHTS_ONLY)["changes"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(node.snapshot(), shaped);
}

#[test]
#[ignore = "needs root"]
fn a_recreated_interface_is_covered_and_its_old_ifb_goes() {
    let mut node = Node::new();
    node.apply(EXAMPLE);
    let old = node.ifb();
    node.ns.sh("ip link del eth0");
    assert_eq!(node.status()["drift"], true);
    node.client = node.ns.attach("eth0", 0);
    node.apply(EXAMPLE);
    assert!(!node.ns.sh("ip link").contains(&format!("{old}:")));
    assert_eq!(
        Tap::on(&node.client, "eth0").dscp(&udp(&node.ns, 8443), CLIENT, 9, 0),
        46
    );
}

#[test]
#[ignore = "needs root"]
fn racing_applies_take_turns() {
    let node = Node::new();
    let policies = [
        EXAMPLE.to_owned(),
        edit(DSCP_ONLY, "weight = 100", "weight = 50"),
    ];
    std::thread::scope(|scope| {
        for policy in policies.iter().cycle().take(4) {
            scope.spawn(|| node.apply(policy));
        }
    });
    let status = node.status();
    assert_eq!(status["drift"], false);
    assert_eq!(
        status["marker"].is_null(),
        status["weights"]["inference"]["policy"] == 50
    );
}

//! Ingress shaping beside nftables, with the real `nft`. The rules drop UDP to port 9.

use crate::rig::packets::{send, udp};
use crate::rig::{BINARY, DSCP_ONLY, EXAMPLE, Namespace, Node, Ran, edit, until};
use serde_json::Value;

const NODE: &str = "10.42.0.1";
const POD: &str = "10.42.8.2";

/// The marker has no part in this, and is slow to load.
fn with_ingress(interface: &str) -> String {
    edit(DSCP_ONLY, "eth0", interface) + "ingress = true\n"
}

fn add_chain(node: &Node, family: &str, hook: &str) {
    node.ns.sh(&format!(
        "nft 'add table {family} wall
              add chain {family} wall door {{ type filter hook {hook} priority 0; }}
              add rule {family} wall door udp dport 9 counter drop'"
    ));
}

/// Sends from the client to port 9, and returns whether the rule saw the packet.
fn is_dropped(node: &Node, receiver: &Namespace, address: &str) -> bool {
    let counters = || node.ns.sh("nft list ruleset");
    let before = counters();
    let server = udp(receiver, 9);
    server.set_nonblocking(true).unwrap();
    let client = udp(&node.client, 0);
    send(&client, address, 9, 0);
    let mut arrived = false;
    until(|| {
        arrived = server.recv(&mut [0; 64]).is_ok();
        arrived || counters() != before
    });
    !arrived
}

fn firewall_check(doctor: &Ran) -> Value {
    let checks = doctor.json()["checks"].as_array().unwrap().clone();
    let mut checks = checks.into_iter();
    checks.find(|check| check["name"] == "firewall").unwrap()
}

#[test]
#[ignore = "needs root and the tools"]
fn ingress_shaping_is_refused_beside_a_chain_on_the_link() {
    let node = Node::new();
    let _other = node.ns.attach("eth1", 1);
    let before = node.snapshot();
    for (family, hook) in [
        ("netdev", "ingress device eth0"),
        ("netdev", "ingress devices = { eth1, eth0 }"),
        ("inet", "ingress device eth0"),
    ] {
        add_chain(&node, family, hook);
        for command in ["plan -", "apply - --disruptive qdisc", "doctor -"] {
            node.run(command, EXAMPLE)
                .exits(1)
                .says(&format!("ingress chain `{family} wall door`"))
                .says("ingress = false");
        }
        assert_eq!(node.snapshot(), before);
        node.apply(DSCP_ONLY);
        assert!(is_dropped(&node, &node.ns, NODE), "{family} {hook}");
        node.run("remove", "").exits(0);
        node.ns.sh("nft flush ruleset");
    }
}

#[test]
#[ignore = "needs root and the tools"]
fn a_chain_that_stays_in_force_is_no_obstacle() {
    let node = Node::new();
    node.ns
        .sh("ip link add br0 address 02:00:00:00:00:01 up type bridge
                ip link set eth0 master br0; ip address flush dev eth0
                ip address add 10.42.0.1/24 dev br0");
    for (link, family, hook) in [
        ("br0", "netdev", "ingress device eth0"),
        ("eth0", "netdev", "ingress device br0"),
        ("br0", "inet", "prerouting"),
    ] {
        add_chain(&node, family, hook);
        node.apply(&with_ingress(link));
        assert!(is_dropped(&node, &node.ns, NODE), "{link} {hook}");
        assert_eq!(node.status()["drift"], false);
        node.ns.sh("nft flush ruleset");
    }
}

#[test]
#[ignore = "needs root and the tools"]
fn a_chain_that_comes_later_is_named_and_restore_puts_it_in_force() {
    let node = Node::new();
    add_chain(&node, "netdev", "ingress device eth0");
    node.ns.sh("nft 'add table netdev wall { flags dormant; }'");
    node.run("apply -", EXAMPLE).exits(0).says("is dormant");
    let doctor = node.run("doctor --json", "").exits(0);
    assert_eq!(firewall_check(&doctor)["status"], "warn");
    Ran::from(&mut node.as_nobody("status"), "")
        .exits(0)
        .says("without root, nftables chains");

    node.ns.sh("nft add table netdev wall");
    assert!(!is_dropped(&node, &node.ns, NODE));
    // A lesser fault of the same link must not hide it.
    node.ns.sh("tc qdisc replace dev eth0 root handle 7: htb");
    let named = "chain `netdev wall door`";
    let status = node.run("status --json", "").exits(0).says(named);
    assert_eq!(status.says("run `gpuwfq restore`").json()["drift"], true);
    node.ns.sh("tc qdisc del dev eth0 root");
    let doctor = node.run("doctor --json", "").exits(1).says(named);
    assert_eq!(firewall_check(&doctor)["status"], "fail");

    node.run("restore", "").says("`netdev wall door`");
    assert!(is_dropped(&node, &node.ns, NODE));
    assert_eq!(node.qdiscs("eth0")[0]["handle"], "6770:");
}

#[test]
#[ignore = "needs root and the tools"]
fn the_agent_gives_way_to_a_chain_and_comes_back_after_it() {
    let node = Node::new();
    node.apply(&with_ingress("eth0"));
    let agent = node.agent("");
    let shaped = node.snapshot();
    add_chain(&node, "inet", "ingress device eth0");
    agent.says("`inet wall door`");
    assert!(is_dropped(&node, &node.ns, NODE));
    node.ns.sh("nft flush ruleset");
    until(|| node.status()["drift"] == false);
    assert_eq!(node.snapshot(), shaped);
}

#[test]
#[ignore = "needs root and the tools"]
fn an_egress_chain_counts_where_arriving_packets_are_forwarded() {
    let node = Node::new();
    let pod = node.ns.attach("pod", 8);
    let policy = with_ingress("eth0");
    node.apply(&policy);
    add_chain(&node, "netdev", "egress device pod");
    assert!(
        !is_dropped(&node, &pod, POD),
        "this kernel has no such hole"
    );
    let named = "egress chain `netdev wall door`, for what is forwarded to pod";
    node.run("restore", "").says(named);
    assert!(is_dropped(&node, &pod, POD));

    // This does not stop IPv6 from being forwarded.
    node.ns
        .sh("echo 0 >/proc/sys/net/ipv6/conf/eth0/forwarding");
    for family in ["ipv4", "ipv6"] {
        node.run("apply -", &policy).exits(1).says(named);
        let setting = format!("/proc/sys/net/{family}/conf/all/forwarding");
        node.ns.sh(&format!("echo 0 >{setting}"));
    }
    node.apply(&policy);

    node.ns
        .sh("ip link add br0 type bridge; ip link set eth0 master br0");
    node.apply(&policy);
    node.ns.sh("ip link set pod master br0");
    node.run("apply -", &policy).exits(1).says(named);
}

#[test]
#[ignore = "needs root and the tools"]
fn a_ruleset_that_cannot_be_read_is_refused_and_a_kernel_without_one_is_not() {
    let node = Node::new();
    let trace = node.file("trace");
    let plan = |injection: Option<String>| {
        let mut strace = node.command("strace");
        strace.args(["-e", "trace=socket", "-o"]).arg(&trace);
        strace.args(injection).args([BINARY, "plan", "-"]);
        Ran::from(&mut strace, &with_ingress("eth0"))
    };
    plan(None).exits(0);
    let calls = std::fs::read_to_string(&trace).unwrap();
    let position = calls.lines().position(|call| call.contains("NETFILTER"));
    let rank = position.unwrap() + 1;
    let failing = |error| plan(Some(format!("--inject=socket:error={error}:when={rank}")));
    failing("EPROTONOSUPPORT").exits(0);
    failing("EACCES")
        .exits(1)
        .says("the ruleset cannot be read")
        .says("Permission denied");
}

#[test]
#[ignore = "needs root"]
fn doctor_names_someone_elses_ingress_filter() {
    let node = Node::new();
    node.apply(&with_ingress("eth0"));
    let doctor = node.run("doctor --json", "").exits(0);
    assert_eq!(firewall_check(&doctor)["status"], "ok");
    node.ns
        .sh("tc filter add dev eth0 ingress prio 65000 bpf da bytecode '1,6 0 0 2'");
    node.run("doctor", "").exits(1).says("at priority 65000");
}

//! `agent`, with no Kubernetes.

use crate::marker::{SERVE, TRAIN, policy};
use crate::rig::agent::get;
use crate::rig::cgroup::Cgroups;
use crate::rig::cuda::WEIGHTS;
use crate::rig::gpus::with_mig;
use crate::rig::packets::Tap;
use crate::rig::timer::{move_deadline, stored_state, timers};
use crate::rig::{CLIENT, DSCP_ONLY, EXAMPLE, Node, Ran, edit, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

fn weight(node: &Node) -> Value {
    node.status()["weights"]["inference"]["current"].clone()
}

#[test]
#[ignore = "needs root"]
fn new_veths_cgroups_and_links_are_covered_and_drift_is_mended() {
    let mut node = Node::new();
    let cgroups = Cgroups::new();
    let mut agent = node.agent("");
    node.apply(&edit(
        &policy(&cgroups),
        "/serve-*'",
        &format!("/serve-*', '{}/jobs/*/deep'", cgroups.name),
    ));
    let tap = Tap::on(&node.client, "eth0");
    let pod = node.ns.attach("pod", 8);
    for cgroup in ["serve-2", "jobs/7/deep", "serve-2"] {
        let socket = cgroups.socket(cgroup, &pod);
        until(|| tap.dscp(&socket, CLIENT, 9, 0) == SERVE);
        cgroups.remove(cgroup);
    }
    let shaped = node.snapshot();
    node.ns.sh("tc qdisc del dev eth0 root");
    until(|| node.snapshot() == shaped);

    node.ns.sh("ip link del eth0");
    agent.says("no interface matches eth0");
    node.client = node.ns.attach("eth0", 0);
    let tap = Tap::on(&node.client, "eth0");
    let socket = cgroups.socket("train", &pod);
    until(|| tap.dscp(&socket, CLIENT, 8443, 0) == TRAIN && node.snapshot() == shaped);
    until(|| get(&node.ns, "/readyz") == Some((200, "ok\n".into())));

    agent.signal(Signal::SIGTERM);
    assert_eq!(agent.process.0.wait().unwrap().code(), Some(0));
    assert_eq!(
        (tap.dscp(&socket, CLIENT, 8443, 0), &node.status()["agent"]),
        (TRAIN, &Value::Null)
    );
}

#[test]
#[ignore = "needs root"]
fn one_link_that_is_taken_is_reported_and_left_while_the_rest_is_kept() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let _other = node.ns.attach("eth1", 1);
    node.apply(&(policy(&cgroups) + "[[link]]\ninterface = 'eth1'\nrate = '1gbit'\n"));
    node.ns.sh("tc qdisc replace dev eth1 root handle 7: htb");
    let _agent = node.agent("");
    let tap = Tap::on(&node.client, "eth0");
    let socket = cgroups.socket("serve-9", &node.ns);
    until(|| tap.dscp(&socket, CLIENT, 9, 0) == SERVE);
    assert_eq!(node.qdiscs("eth1")[0]["handle"], "7:");
    let ready = get(&node.ns, "/readyz").unwrap();
    let health = get(&node.ns, "/healthz").unwrap();
    assert!(
        ready.0 == 503 && health.0 == 200 && health.1.contains("someone else's"),
        "{ready:?} {health:?}"
    );
    assert!(
        get(&node.ns, "/metrics")
            .unwrap()
            .1
            .contains("\ngpuwfq_agent_problems 1\n")
    );
    assert_eq!(get(&node.ns, "/other").unwrap().0, 404);
    assert!(node.ns.sh("ss -Hltn").contains("127.0.0.1:9746"));
}

#[test]
#[ignore = "needs root"]
fn the_policy_file_is_followed_and_rollback_and_remove_stand() {
    let node = Node::new();
    let with = |weight: u64| edit(DSCP_ONLY, "weight = 100", &format!("weight = {weight}"));
    let path = node.write("policy.toml", "version = ");
    Ran::from(&mut node.agent_command(&format!("--policy {path}")), "").exits(2);
    node.write("policy.toml", &with(101));
    let agent = node.agent(&format!("--policy {path} --json"));
    assert_eq!(weight(&node), 101);
    node.write("policy.toml", &with(102));
    until(|| weight(&node) == 102);

    node.write("policy.toml", &with(0));
    until(|| {
        node.status()["warnings"]
            .to_string()
            .contains("the last good policy stays")
    });
    assert_eq!(
        (weight(&node), get(&node.ns, "/readyz").unwrap().0),
        (102.into(), 503)
    );
    node.write("policy.toml", &edit(&with(103), "eth0", "eth1"));
    agent.says("no interface matches eth1");
    let _late = node.ns.attach("eth1", 1);
    until(|| weight(&node) == 103);

    // The agent has had its chance to undo a command once it has mended what came after.
    node.run("rollback", "").exits(0);
    node.ns.sh("tc qdisc del dev eth0 root");
    until(|| node.qdiscs("eth0")[0]["kind"] == "htb");
    assert_eq!(weight(&node), 102);
    node.run("remove", "").exits(0);
    assert_eq!(node.status()["policy"], Value::Null);
    agent.signal(Signal::SIGHUP);
    until(|| weight(&node) == 103);
    let lines: Vec<Value> = agent
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines.iter().all(|line| line["schema"] == 1)
            && lines.iter().any(|line| line["event"] == "changed")
    );

    node.write("policy.toml", &with(104));
    until(|| weight(&node) == 104);
    node.run("rollback", "").exits(0);
    drop(agent);
    node.agent(&format!("--policy {path}"))
        .says("was rolled back");
    assert_eq!(weight(&node), 103);
    node.write("policy.toml", "version = ");
    node.agent(&format!("--policy {path}"))
        .says("the last good policy stays");
}

#[test]
#[ignore = "needs root"]
fn a_changed_file_is_on_trial_until_the_operator_confirms_it() {
    let node = Node::new();
    let with = |weight: u64| edit(DSCP_ONLY, "weight = 100", &format!("weight = {weight}"));
    let until_page = |status: u16, words: &str| {
        until(|| {
            get(&node.ns, "/readyz").is_some_and(|page| page.0 == status && page.1.contains(words))
        });
    };
    Ran::from(&mut node.agent_command("--confirm-within 1h"), "")
        .exits(2)
        .says("--policy");
    let path = node.write("policy.toml", &with(101));
    let arguments = format!("--policy {path} --confirm-within 1h");
    let agent = node.agent(&arguments);
    until_page(503, "unless `gpuwfq confirm` follows");
    node.run("confirm", "").exits(0).says("Confirmed");
    until_page(200, "ok");
    // The timer ends, and is reaped.
    until(|| timers(&node).is_empty() && agent.process.children().is_empty());

    // The timer needs no agent.
    node.write("policy.toml", &with(102));
    until_page(503, "on trial");
    drop(agent);
    move_deadline(&node, Duration::ZERO);
    until(|| weight(&node) == 101);
    let agent = node.agent(&arguments);
    until_page(503, "was rolled back");
    assert_eq!(weight(&node), 101);

    // An edit waits for the trial to end, so 102 is never the policy to go back to.
    agent.signal(Signal::SIGHUP);
    until(|| weight(&node) == 102);
    node.write("policy.toml", &with(103));
    move_deadline(&node, Duration::ZERO);
    until(|| weight(&node) == 103);
    move_deadline(&node, Duration::ZERO);
    until(|| stored_state(&node)["pending"].is_null());
    until_page(503, "was rolled back");
    assert_eq!(weight(&node), 101);
    node.write("policy.toml", &with(101));
    until_page(200, "ok");
}

#[test]
#[ignore = "needs root"]
fn it_mends_mig() {
    let node = Node::with_gpus(&["H100-80GB"]);
    node.apply(&with_mig("{ inference = ['3g.40gb'] }"));
    let layout = node.layout(0);
    node.edit_driver(|state| state.gpus[0].instances.clear());
    let mut agent = node.agent("");
    agent.says("3g.40gb");
    // The agent goes on reading the GPUs, and the fake rewrites its file each time.
    until(|| {
        node.try_driver()
            .is_some_and(|state| !state.gpus[0].instances.is_empty())
    });
    agent.signal(Signal::SIGTERM);
    agent.process.0.wait().unwrap();
    until(|| node.try_driver().is_some());
    assert_eq!(node.layout(0), layout);
}

#[test]
#[ignore = "needs root"]
fn it_runs_tune_and_there_is_only_one() {
    let node = Node::new();
    let tuned = edit(
        WEIGHTS,
        "weight = 100",
        "weight = 100\ntune.latency_query = 'up'",
    );
    let server = "[tune]\nprometheus = 'http://127.0.0.1:9090'\n\
        min_interval = '0s'\ntimeout = '10m'";
    node.apply(&(tuned + server));
    let agent = node.agent("--tune-every 1s --node-name gpu-7");
    agent.says("tune: the weights hold");

    let prometheus = node
        .ns
        .within(|| TcpListener::bind("127.0.0.1:9090"))
        .unwrap();
    let (mut stream, _) = prometheus.accept().unwrap();
    for line in BufReader::new(&stream).lines() {
        if line.unwrap().is_empty() {
            break;
        }
    }
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let result = json!([{ "values": [[now, "0.2"]] }]);
    let body = json!({ "status": "success", "data": { "result": result } });
    write!(stream, "HTTP/1.0 200 OK\r\n\r\n{body}").unwrap();
    drop((stream, prometheus));
    until(|| weight(&node) == 120);
    Ran::from(&mut node.agent_command(""), "")
        .exits(1)
        .says("only one agent");
}

#[test]
#[ignore = "needs root"]
fn an_optional_glob_skips_a_port_with_no_carrier() {
    let node = Node::new();
    node.ns.sh("ip link add eth1 type vxlan id 1 dstport 4789");
    let policy = edit(
        &edit(DSCP_ONLY, "\"eth0\"", "\"eth*\""),
        "\nrate = \"1gbit\"",
        "\nrate = \"95%\"",
    );
    node.run("apply -", &policy)
        .exits(1)
        .says("the speed of eth1 is unknown");
    node.apply(&(policy + "optional = true"));
    assert_eq!(node.status()["links"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn rollback_still_goes_back_after_a_mend_is_killed() {
    let node = Node::new();
    node.apply(DSCP_ONLY);
    node.apply(EXAMPLE);
    node.ns.sh("tc qdisc del dev eth0 root");
    // The second is the one that would have cleared the journal.
    crate::faults::traced(&node, Some("rename:signal=KILL:when=2"), "restore", "");
    node.run("status", "").exits(0).says("has not finished");
    node.run("rollback", "").exits(0);
    node.run("plan - --exit-code", DSCP_ONLY).exits(0);
}

//! Containers start whatever is wrong with the node or the agent, and what they miss is reported.

use crate::rig::agent::get;
use crate::rig::disk::Disk;
use crate::rig::nri::{GPU, POLICY, Runtime, container, pod, serving_pod};
use crate::rig::{Node, Ran, until};
use nix::sys::signal::Signal;
use serde_json::json;
use std::fs::{self, File};

fn is_ready(node: &Node) -> bool {
    get(&node.ns, "/readyz").is_some_and(|(status, _)| status == 200)
}

#[test]
#[ignore = "needs root and NRI"]
fn it_waits_for_the_runtime_and_reports_what_started_meanwhile() {
    let node = Node::new();
    node.apply(POLICY);
    let agent = node.plugin();
    agent.says("is NRI switched on in the runtime?");
    until(|| !is_ready(&node));
    node.run("metrics", "").says("\ngpuwfq_agent_nri_up 0\n");

    for round in 0..2 {
        let mut runtime = Runtime::deaf(&node);
        let (early, other) = (serving_pod(&format!("early{round}")), serving_pod("other"));
        runtime.create_in(&early);
        runtime.create_in(&other);
        let daemon = pod("kube-system", "proxy");
        let mut privileged = container(&daemon, &[]);
        let nodes = json!([{ "path": "/dev/kmsg" }, { "path": "/dev/nvidia0" }]);
        privileged["linux"] = json!({ "devices": nodes });
        runtime.create(&daemon, &privileged);
        runtime.listen();
        runtime.await_plugins(1);
        assert_eq!(
            runtime.create_in(&serving_pod("late")).class(),
            Some("serving")
        );

        let warning = format!("GPU container main of pod serving/early{round} is ungoverned");
        agent.says(&format!("warning: {warning}"));
        until(|| node.nri()["governed"] == 1 && is_ready(&node));
        node.run("status", "").says(&warning);
        node.run("metrics", "")
            .says("\ngpuwfq_agent_ungoverned_containers 2\n");
        // Other users do not learn the tenants' names.
        let seen = Ran::from(&mut node.as_nobody("status"), "").says("of pod 0000-early");
        assert!(!seen.out.contains("serving/"), "{}", seen.out);

        runtime.stop_in(&early);
        agent.says(&format!("no longer: {warning}"));
        runtime.stop_pod(&other);
        until(|| node.nri()["ungoverned"] == json!([]));
        drop(runtime);
        until(|| !is_ready(&node));
    }
}

#[test]
#[ignore = "needs root and NRI"]
fn an_agent_that_is_killed_fails_no_container_and_the_next_knows_which_it_missed() {
    let node = Node::new();
    node.apply(POLICY);
    let (mut runtime, agent) = node.with_plugin();
    let mut pods = (0..).map(|index| serving_pod(&format!("p{index}")));
    let mut create =
        |runtime: &mut Runtime| runtime.create_in(&pods.next().unwrap()).class().is_some();
    assert!(create(&mut runtime));
    let mut governed = 1;
    std::thread::scope(|scope| {
        scope.spawn(|| agent.signal(Signal::SIGKILL));
        while create(&mut runtime) {
            governed += 1;
        }
    });
    drop(agent);
    for _ in 0..6 {
        assert!(!create(&mut runtime));
    }

    let _agent = node.plugin();
    until(|| node.nri()["ungoverned"].as_array().unwrap().len() == 7);
    assert_eq!(node.nri()["governed"], governed);
    node.run("status", "")
        .says("2 more GPU containers are ungoverned");
}

#[test]
#[ignore = "needs root and NRI"]
fn without_a_policy_that_it_can_read_the_answer_is_empty() {
    let node = Node::new();
    let (mut runtime, agent) = node.with_plugin();
    assert_eq!(runtime.create_in(&serving_pod("first")).env, [GPU]);
    agent.says("serving/first is ungoverned until it is created again: no policy is applied");
    node.apply(POLICY);
    assert_eq!(
        runtime.create_in(&serving_pod("second")).class(),
        Some("serving")
    );
    until(|| is_ready(&node));

    node.write("state/state.json", "{");
    assert_eq!(runtime.create_in(&serving_pod("third")).env, [GPU]);
    let reason = format!(
        "created again: {} is damaged",
        node.file("state/state.json").display()
    );
    agent.says(&reason);
    node.apply(POLICY);
    node.run("remove", "").exits(0);
    assert_eq!(runtime.create_in(&serving_pod("fourth")).env, [GPU]);
}

#[test]
#[ignore = "needs root and NRI"]
fn it_answers_while_the_store_is_locked() {
    let node = Node::new();
    node.apply(POLICY);
    let (mut runtime, _agent) = node.with_plugin();
    let lock = File::open(node.file("run/lock")).unwrap();
    lock.lock().unwrap();
    for name in ["a", "b", "c"] {
        assert_eq!(
            runtime.create_in(&serving_pod(name)).class(),
            Some("serving")
        );
    }
}

#[test]
#[ignore = "needs root and NRI"]
fn with_no_room_for_the_loader_nothing_is_mounted_until_there_is() {
    let node = Node::new();
    let disk = Disk::at(node.file("state"));
    node.apply(POLICY);
    disk.fill();
    let (mut runtime, agent) = node.with_plugin();
    let created = runtime.create_in(&serving_pod("full"));
    assert!(
        created.env == [GPU] && created.mounts.is_empty(),
        "{created:?}"
    );
    agent.says("warning: new GPU containers are ungoverned");

    disk.mend();
    agent.signal(Signal::SIGHUP);
    until(|| is_ready(&node));
    let created = runtime.create_in(&serving_pod("mended"));
    assert_eq!(created.class(), Some("serving"));

    // With the agent's main thread kept from mending it, a source stays missing.
    let lock = File::open(node.file("run/lock")).unwrap();
    until(|| node.nri()["governed"] == 1);
    lock.lock().unwrap();
    until(|| {
        _ = fs::remove_file(node.file("run/queue.1"));
        runtime.create_in(&serving_pod("missing")).mounts.is_empty()
    });
}

#[test]
#[ignore = "needs root and NRI"]
fn folders_that_only_the_agent_sees_are_not_mounted() {
    let node = Node::new();
    fs::create_dir(node.file("state")).unwrap();
    let mut runtime = Runtime::start(&node);
    let _private = Disk::at(node.file("state"));
    node.apply(POLICY);
    let agent = node.plugin();
    runtime.await_plugins(1);
    assert_eq!(runtime.create_in(&serving_pod("a")).env, [GPU]);
    agent.says("mount gpuwfq's folders in the agent at the node's paths");
}

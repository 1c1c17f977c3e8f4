//! A changed policy file on a node that reaches the API server only through the link it shapes.

use crate::rig::agent::{Agent, get};
use crate::rig::cluster::Cluster;
use crate::rig::timer::{kill_timers, move_deadline, stored_state};
use crate::rig::{Node, edit, until};
use nix::sys::signal::Signal;
use serde_json::json;
use std::time::Duration;

pub const CONFIRMED: &str = "confirmed, since the node still reaches the API server";
const CUT_OFF: &str = "a new connection to the API server failed";

fn policy(weight: u64) -> String {
    format!(
        "version = 1\ndefault_class = 'rest'
        [class.rest]\nweight = {weight}\ndscp = 'BE'
        [class.cluster]\nweight = 10\ndscp = 'AF21'\nmatch.ports = [6443]\nceil = '1gbit'
        [[link]]\ninterface = 'eth0'\nrate = '1gbit'\n"
    )
}

/// It is valid, and leaves the way to the API server 125 bytes a second.
fn choking(weight: u64) -> String {
    edit(&policy(weight), "ceil = '1gbit'", "ceil = '1kbit'")
}

struct Worker(Node);

impl Worker {
    fn agent(&self) -> Agent {
        let node = &self.0;
        let path = node.file("policy.toml");
        let mut command = node.agent_command("--node-name node-1 --confirm-within 1h --policy");
        command.arg(path);
        Agent::start(
            node,
            command.env("KUBECONFIG", node.file("agent.kubeconfig")),
        )
    }

    /// Returns once the agent has applied it.
    fn publish(&self, text: &str) {
        self.0.write("policy.toml", text);
        until(|| stored_state(&self.0)["current"]["text"] == text);
    }

    /// The end of a pod takes the timer with the agent.
    fn kill(&self, agent: Agent) {
        drop(agent);
        kill_timers(&self.0);
    }

    fn is_on_trial(&self) -> bool {
        !stored_state(&self.0)["pending"].is_null()
    }

    #[track_caller]
    fn until_readyz(&self, status: u16, words: &str) {
        until(|| {
            let page = get(&self.0.ns, "/readyz");
            page.is_some_and(|page| page.0 == status && page.1.contains(words))
        });
    }

    /// Checks that the node obeys this policy, with nothing pending.
    #[track_caller]
    fn has_settled_on(&self, text: &str) {
        assert!(!self.is_on_trial());
        self.0.run("plan - --exit-code", text).exits(0);
    }
}

fn start() -> (Cluster, Worker, Agent) {
    let mut cluster = Cluster::on(Node::new());
    let worker = Worker(cluster.add_worker());
    worker.0.write("policy.toml", &policy(1));
    let agent = worker.agent();
    agent.says(CONFIRMED);
    worker.until_readyz(200, "ok");
    worker.has_settled_on(&policy(1));
    (cluster, worker, agent)
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_policy_that_cuts_the_node_off_is_rolled_back_whatever_becomes_of_the_pod() {
    let (_cluster, worker, agent) = start();
    worker.publish(&choking(2));
    worker.until_readyz(503, CUT_OFF);
    assert!(worker.is_on_trial());

    // A new pod goes on with the trial, and stands in for the timer.
    let deadline = stored_state(&worker.0)["pending"].take();
    worker.kill(agent);
    let agent = worker.agent();
    worker.until_readyz(503, "is on trial");
    assert_eq!(stored_state(&worker.0)["pending"], deadline);
    move_deadline(&worker.0, Duration::ZERO);
    worker.until_readyz(503, "was rolled back");
    until(|| worker.0.status()["agent"]["kubernetes"] == true);
    worker.has_settled_on(&policy(1));

    worker.kill(agent);
    let agent = worker.agent();
    worker.until_readyz(503, "was rolled back");
    worker.has_settled_on(&policy(1));

    // The time runs out while there is no pod.
    worker.publish(&choking(3));
    worker.kill(agent);
    move_deadline(&worker.0, Duration::ZERO);
    let mut agent = worker.agent();
    worker.until_readyz(503, "was rolled back");
    until(|| worker.0.status()["agent"]["kubernetes"] == true);
    worker.has_settled_on(&policy(1));

    // A pod that is asked to stop may have no successor.
    worker.publish(&choking(4));
    kill_timers(&worker.0);
    agent.signal(Signal::SIGTERM);
    assert_eq!(agent.process.0.wait().unwrap().code(), Some(0));
    worker.has_settled_on(&policy(1));

    let agent = worker.agent();
    worker.publish(&policy(5));
    agent.says(CONFIRMED);
    worker.until_readyz(200, "ok");
    worker.has_settled_on(&policy(5));
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn the_agent_waits_for_the_kubelet_and_confirms_only_its_own_file() {
    let (cluster, worker, agent) = start();
    let renew = |second: u32| {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": { "name": "node-1", "namespace": "kube-node-lease" },
            "spec": { "renewTime": format!("2026-01-01T00:00:{second:02}.000000Z") },
        });
        let path = cluster.node.write("lease.json", &lease.to_string());
        cluster.kubectl(&format!("apply -f {path}")).exits(0);
    };
    renew(0);
    worker.publish(&policy(2));
    worker.until_readyz(503, "the kubelet has not renewed its lease");

    // A good policy passes its trial under the next pod too.
    worker.kill(agent);
    let mut agent = worker.agent();
    worker.until_readyz(503, "the kubelet has not renewed its lease");
    assert!(worker.is_on_trial());
    renew(10);
    worker.until_readyz(200, "ok");
    worker.has_settled_on(&policy(2));

    // An agent that stops ends its own trial, one way or the other, so this one is not its own.
    worker
        .0
        .run("apply - --confirm-within 1h", &policy(3))
        .exits(0);
    agent.signal(Signal::SIGTERM);
    agent.process.0.wait().unwrap();
    assert!(worker.is_on_trial());
    worker.0.run("confirm", "").exits(0).says("Confirmed");
}

//! `weight`.

use crate::rig::cuda::{WEIGHTS, eventually};
use crate::rig::gpus::with_mig;
use crate::rig::iperf::Iperf;
use crate::rig::{CLIENT, Node, edit};
use serde_json::json;

const LINK: &str = "version = 1\ndefault_class = 'b'\nclass.a = { weight = 100, dscp = 46 }\nclass.b = { weight = 100, dscp = 0 }\n\
    link = [{ interface = 'eth0', rate = '200mbit' }]";

fn current(node: &Node, class: &str) -> u64 {
    node.status()["weights"][class]["current"].as_u64().unwrap()
}

#[test]
fn a_weight_reaches_htb_and_the_gpu_queue_and_outlives_a_reboot_and_an_apply() {
    let node = Node::with_cuda(LINK);
    assert_eq!(
        node.run("weight set a=300 --json", "").exits(0).json()["changed"],
        true
    );
    assert_eq!(
        node.run("weight set a=300 --json", "").exits(0).json()["changed"],
        false
    );
    assert_eq!(node.apply(LINK)["changed"], false);
    node.ns.sh(&format!(
        "tc qdisc del dev eth0 root; rm -r {}",
        node.file("run").display()
    ));
    node.apply(LINK);
    assert!(
        node.ns
            .sh("tc class show dev eth0")
            .contains("rate 150Mbit")
    );
    let status = node.status();
    assert_eq!(
        (
            &status["drift"],
            &status["gpu_shares"][0]["classes"]["a"]["promised"]
        ),
        (&json!(false), &json!(0.75))
    );
    assert!(
        status["weights"]["a"]["policy"] == 100 && status["weights"]["a"]["set_at"].is_string()
    );
    node.run("status", "")
        .exits(0)
        .says("300, not the policy's 100; set by user");

    node.run("weight set b=50", "").exits(0);
    node.apply(&edit(LINK, "weight = 100", "weight = 200"));
    assert_eq!([current(&node, "a"), current(&node, "b")], [200, 50]);
    node.run("weight reset", "").exits(0);
    assert_eq!(current(&node, "b"), 100);
    node.run("rollback", "").exits(0);
    assert_eq!(current(&node, "a"), 100);
}

#[test]
fn a_timed_weight_ends_by_itself_and_the_one_before_comes_back() {
    let node = Node::new();
    node.apply(LINK);
    node.run("weight set a=300", "").exits(0);
    node.run("weight set a=700 b=300 --for 1500ms", "")
        .exits(0)
        .says("-> 140 Mbit/s");
    eventually(|| {
        node.ns
            .sh("tc class show dev eth0")
            .contains("rate 150Mbit")
            .then_some(())
    });
    eventually(|| (node.status()["drift"] == false).then_some(()));
    assert_eq!([current(&node, "a"), current(&node, "b")], [300, 100]);
}

#[test]
fn a_weight_never_reslices_a_gpu() {
    let node = Node::with_gpus(&["H100-80GB"]);
    node.apply(&with_mig("'by-weight'"));
    node.writes();
    node.run("weight set inference=1", "").exits(0);
    assert!(node.apply(&with_mig("'by-weight'"))["changed"] == false && node.writes().is_empty());
}

#[test]
fn bad_weights_exit_2() {
    let node = Node::new();
    node.run("weight set inference=5", "")
        .exits(1)
        .says("no policy");
    node.apply(WEIGHTS);
    for arguments in [
        "set inference=0",
        "set inference=10001",
        "set inference",
        "set inference=5 nobody=5",
        "reset nobody",
        "set inference=5 --for 0s",
    ] {
        node.run(&format!("weight {arguments}"), "").exits(2);
    }
    assert_eq!(current(&node, "inference"), 100);
}

#[test]
fn a_hundred_updates_under_load_keep_every_counter_and_the_links_rate() {
    let node = Node::new();
    node.apply(LINK);
    let _flows = [(8443, 46), (5001, 0)].map(|(port, dscp)| {
        Iperf::start(
            &node.ns,
            &node.client,
            CLIENT,
            port,
            &format!("--time 600 --dscp {dscp}"),
        )
    });
    let start = std::time::Instant::now();
    let counts = || ["3e", "2"].map(|minor| node.packets("eth0", minor));
    let sent = || node.qdiscs("eth0")[0]["bytes"].as_f64().unwrap();
    let mut before = counts();
    let from = sent();
    for update in 0..100 {
        node.run(
            &format!("weight set a={}", [900, 10][update % 2] + update),
            "",
        )
        .exits(0);
        let now = counts();
        assert!(
            now[0] >= before[0] && now[1] >= before[1],
            "update {update}: {before:?} to {now:?}"
        );
        before = now;
    }
    let bits = 8.0 * (sent() - from);
    let seconds = start.elapsed().as_secs_f64();
    println!("{:.1}% of the link's rate", bits / seconds / 2e6);
    // A millisecond's burst for each update, and a GSO packet for each class.
    assert!(
        bits <= 200e6 * (seconds + 0.1) + 2e6 && before.iter().all(|count| *count > 0),
        "{bits} in {seconds}"
    );
}

#[test]
fn suggestions_show_their_working_and_favour_dear_delay() {
    let suggest = |figures: &str| Node::new().run(&format!("weight suggest {figures}"), "");
    let weights = |figures: &str| {
        [0, 1].map(|at| {
            suggest(&format!("{figures} --json")).exits(0).json()["suggestions"][at]["weight"]
                .as_u64()
                .unwrap()
        })
    };
    let sla = "a:penalty-per-ms=2,tokens=300,gpu-memory=20,kernel-ms=3";
    let training = "t:cluster-cost-per-hour=400,delay-hours=2,gpus=8";
    assert_eq!(
        weights(&format!(
            "{sla} b:penalty-per-ms=1,tokens=100,gpu-memory=50,kernel-ms=2"
        )),
        [100, 10]
    );
    assert_eq!(
        weights(&format!("i:delay-cost=900,gpu-hours=2 {training}")),
        [45, 10]
    );
    assert_eq!(
        weights(&format!("i:delay-cost=1e12,gpu-hours=1 {training}")),
        [10_000, 1]
    );
    suggest(training)
        .exits(0)
        .says("(400 cluster-cost-per-hour × 2 delay-hours) / (8 gpus)");
    for bad in [
        &format!("{sla} {training}"),
        "a:gpus=8",
        "a:delay-cost=1,gpu-hours=0",
        "a",
    ] {
        suggest(bad).exits(2);
    }
}

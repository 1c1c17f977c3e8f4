//! `cargo bench --bench nri`, as root, after `tests/run nri`: how long NRI's runtime library takes
//! over a new container on a full node, with gpuwfq and beside its peers.

#[path = "../rig/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod rig;

#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod method;

use method::{median, percentile, rounds, target};
use rig::Node;
use rig::nri::{GPU, POLICY, Runtime, container, serving_pod};
use serde_json::{Value, json};

const RESIDENT: usize = 250;
const CHURNED: usize = 2500;
const CONTENDERS: [&str; 3] = ["no plugin", "an idle plugin on NRI's Go stub", "gpuwfq"];

/// Returns milliseconds. The container is as large as a kubelet makes them.
fn create(runtime: &mut Runtime, index: usize, governed: bool) -> f64 {
    let mut pod = serving_pod(&format!("p{index}"));
    pod["annotations"] = json!({ "last-applied-configuration": "x".repeat(2000) });
    let mut container = container(&pod, &[]);
    let services = (0..60).map(|service| format!("SERVICE_{service}_PORT=tcp://10.96.0.1:443"));
    container["env"] = services.chain([GPU.into()]).collect::<Value>();
    container["mounts"] = (0..20)
        .map(|volume| json!({ "source": "/volume", "destination": format!("/mnt/{volume}") }))
        .collect();
    let created = runtime.create(&pod, &container);
    assert_eq!(created.class(), governed.then_some("serving"));
    created.nanoseconds as f64 / 1e6
}

fn full_node() {
    let nodes = CONTENDERS.map(|_| Node::new());
    let mut runtimes = nodes.each_ref().map(Runtime::start);
    runtimes[1].step(json!({ "do": "rival" }));
    runtimes[1].await_plugins(1);
    nodes[2].apply(POLICY);
    let _agent = nodes[2].plugin();
    runtimes[2].await_plugins(1);

    let mut made = [0_usize; 3];
    let times: [_; 3] = rounds(RESIDENT + CHURNED, |contender| {
        let (runtime, index) = (&mut runtimes[contender], made[contender]);
        made[contender] += 1;
        if let Some(oldest) = index.checked_sub(RESIDENT) {
            let pod = serving_pod(&format!("p{oldest}"));
            runtime.stop_in(&pod);
            runtime.stop_pod(&pod);
        }
        create(runtime, index, contender == 2)
    });

    println!("  CreateContainer with {RESIDENT} pods, {CHURNED} times:");
    let of = |contender: usize| times[contender][RESIDENT..].iter().copied();
    for (contender, name) in CONTENDERS.iter().enumerate() {
        let (p50, p99) = (median(of(contender)), percentile(of(contender), 99));
        println!("    {name}: p50 {p50:.3} ms, p99 {p99:.3}");
    }
    target("p99 under 10 ms", percentile(of(2), 99) < 10.0);
}

fn main() {
    method::run(
        "Real kernel, NRI's runtime library",
        &[("answer", full_node)],
    );
}

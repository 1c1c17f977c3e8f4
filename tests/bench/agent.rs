//! `cargo bench --bench agent`, as root, after `tests/run kubernetes`: a full node, beside the same
//! steps with no wait for the agent.

#[path = "../rig/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod rig;

#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod method;

use method::{median, percentile, target};
use rig::agent::{Agent, get};
use rig::cluster::{Cluster, LAYOUTS, POLICY, Pod, SERVING, TRAINING};
use rig::eventually;
use rig::packets::Tap;
use serde_json::json;
use std::collections::VecDeque;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

const RESIDENT: usize = 250;
const CHURNED: usize = 2500;
const IDLE: Duration = Duration::from_secs(60);

/// Milliseconds to the pod's first packet, and to its first with this DSCP.
fn first_packets(pod: &Pod, tap: &Tap, dscp: u8, since: Instant) -> [f64; 2] {
    let mut seen = pod.dscp(tap, 9);
    let any = since.elapsed();
    while seen != dscp {
        assert!(since.elapsed() < IDLE, "it was never marked");
        sleep(Duration::from_millis(1));
        seen = pod.dscp(tap, 9);
    }
    [any, since.elapsed()].map(|time| time.as_secs_f64() * 1e3)
}

fn report(what: &str, times: &[[f64; 2]]) {
    let column = |at: usize| times.iter().map(move |pair| pair[at]);
    let bare = percentile(column(0), 99);
    let marked = percentile(column(1), 99);
    println!(
        "  {what}, {} times: any packet p50 {:.0} ms, p99 {bare:.0}",
        times.len(),
        median(column(0))
    );
    println!(
        "    marked p50 {:.0} ms, p99 {marked:.0}, which is {:.1} times that",
        median(column(1)),
        marked / bare
    );
    target("p99 under 200 ms", marked < 200.0);
}

fn cpu_seconds(agent: &Agent) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", agent.process.0.id())).unwrap();
    stat.split(' ')
        .skip(13)
        .take(4)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

fn full_node() {
    let cluster = Cluster::on(rig::Node::new());
    cluster.node.apply(POLICY);
    let agent = cluster.agent();
    let tap = Tap::on(&cluster.node.client, "eth0");
    let before = (cluster.node.map_entries(), agent.descriptors());
    let mut pods = VecDeque::new();
    let mut created = Vec::new();
    let mut relabelled = Vec::new();
    for index in 0..RESIDENT + CHURNED {
        if pods.len() == RESIDENT {
            cluster.delete(&cluster.stop(pods.pop_front().unwrap()));
        }
        let since = Instant::now();
        let scheduled = cluster.schedule(
            "serving",
            &format!("p{index}"),
            json!({ "labels": { "app": "vllm" } }),
        );
        let pod = cluster.start(
            scheduled,
            LAYOUTS[index % LAYOUTS.len()],
            (index % RESIDENT + 1) as u8,
        );
        created.push(first_packets(&pod, &tap, SERVING, since));
        cluster.report_address(&pod);
        if index % 5 == 0 {
            let since = Instant::now();
            cluster.relabel(&pod, json!({ "app": null, "job": "7" }));
            relabelled.push(first_packets(&pod, &tap, TRAINING, since));
        }
        if index % 100 == 0 {
            assert_eq!(get(&cluster.node.ns, "/metrics").unwrap().0, 200);
        }
        pods.push_back(pod);
    }
    report("From creation", &created[RESIDENT..]);
    report("From relabelling", &relabelled[RESIDENT / 5..]);

    sleep(Duration::from_secs(2));
    let start = cpu_seconds(&agent);
    sleep(IDLE);
    let idle = 100.0 * (cpu_seconds(&agent) - start) / IDLE.as_secs_f64();
    println!("  Idle with {RESIDENT} pods: {idle:.2}% of a core");
    target("under 0.5%", idle < 0.5);

    pods.into_iter()
        .for_each(|pod| cluster.delete(&cluster.stop(pod)));
    eventually(|| (cluster.node.status()["drift"] == false).then_some(()));
    sleep(Duration::from_secs(2));
    let after = (cluster.node.map_entries(), agent.descriptors());
    println!("  Map entries and descriptors: {before:?} before, {after:?} after");
    target("no leak", before == after);
    let status = fs::read_to_string(format!("/proc/{}/status", agent.process.0.id())).unwrap();
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    });
    let peak = peak.unwrap() * 1024.0 / 1e6;
    println!("  Peak resident memory: {peak:.1} MB");
    target("under 50 MB", peak < 50.0);
    let warnings: std::collections::BTreeSet<_> = agent
        .log()
        .lines()
        .filter(|it| it.starts_with("warning"))
        .map(String::from)
        .collect();
    warnings
        .iter()
        .take(10)
        .for_each(|warning| println!("  The agent's {warning}"));
}

fn main() {
    method::run("Real kernel, real API server", &[("pods", full_node)]);
}

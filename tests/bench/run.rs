//! `cargo bench --bench run`, as root: programs under `run` beside the driver's own time slicing, on the fake driver.

#[path = "../rig/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod rig;

mod method;

use method::{median, percentile, rounds, target};
use rig::Node;
use rig::cuda::{WEIGHTS, eventually};
use std::time::{Duration, Instant};

fn node(policy: &str) -> Node {
    let node = Node::with_cuda(policy);
    node.launches();
    node
}

fn shares() {
    for (a, b) in [(10, 1), (3, 1), (7, 3)] {
        let policy =
            format!("version = 1\ndefault_class = 'a'\nclass.a.weight = {a}\nclass.b.weight = {b}");
        let measured = ["async", "sync", "graph"].map(|task| {
            let node = node(&policy);
            let _both = [("a", 500), ("b", 501)].map(|(class, micros)| {
                node.start_client(class, &format!("resolver {task} {micros}"))
            });
            let [before, after] = [1500, 3000].map(|pause| {
                std::thread::sleep(Duration::from_millis(pause));
                [500, 501].map(|micros| node.launched(micros) as f64 * micros as f64)
            });
            100.0 * (after[0] - before[0]) / (after[0] + after[1] - before[0] - before[1])
        });
        let promised = 100.0 * f64::from(a) / f64::from(a + b);
        let met = measured.iter().all(|share| (share - promised).abs() <= 3.0);
        target(
            &format!(
                "{a}:{b} promises {promised:.1}%; async, sync and graph clients get {measured:.1?}; within 3 points"
            ),
            met,
        );
    }
}

fn latency() {
    const WARM_UP: usize = 50;
    const REQUESTS: f64 = 1000.0;
    let [alone, sliced, governed] = rounds(3, |case| {
        let node = node(WEIGHTS);
        let [inference, training] = [["", ""], ["", ""], ["inference", "training"]][case];
        let _trainer = (case > 0).then(|| node.start_client(training, "resolver async 500"));
        std::thread::sleep(Duration::from_millis(300));
        let start = Instant::now();
        let before = node.launched(500);
        let latencies = node
            .run_client(inference, &format!("resolver requests 200 {REQUESTS}"))
            .exits(0)
            .out;
        let left = start.elapsed().as_secs_f64() - REQUESTS * 0.004;
        let trained = (node.launched(500) - before) as f64 * 0.0005;
        // Until the second program came, the trainer was alone and queued far ahead. That is a figure of its own.
        let first = latencies
            .lines()
            .take(WARM_UP)
            .map(|line| line.parse().unwrap())
            .fold(0.0, f64::max);
        (case == 2).then(|| {
            println!("the slowest of the first {WARM_UP} requests under run took {first:.1} ms")
        });
        (
            percentile(
                latencies
                    .lines()
                    .skip(WARM_UP)
                    .map(|line| line.parse().unwrap()),
                99,
            ),
            100.0 * trained / left,
        )
    })
    .map(|runs| {
        (
            median(runs.iter().map(|run| run.0)),
            median(runs.iter().map(|run| run.1)),
        )
    });
    println!(
        "request p99: {:.1} ms alone, {:.1} ms time-sliced, {:.1} ms under run",
        alone.0, sliced.0, governed.0
    );
    let ratio = governed.0 / alone.0;
    target(
        &format!("{ratio:.2} times alone; at most 1.15, and better than time slicing"),
        ratio <= 1.15 && governed.0 < sliced.0,
    );
    target(
        &format!(
            "training gets {:.1}% of the time left; at least 85%",
            governed.1
        ),
        governed.1 >= 85.0,
    );
}

fn alone() {
    let node = Node::with_cuda(WEIGHTS);
    let seconds = |arguments: &str| {
        let time = |case: usize| {
            node.run_client(["", "training"][case], arguments)
                .exits(0)
                .out
                .trim()
                .parse::<f64>()
                .unwrap()
        };
        rounds(11, time).map(median)
    };
    for arguments in ["async 500 1000", "async 10 50000", "sync 500 1000"] {
        let [bare, governed] = seconds(&format!("resolver {arguments}"));
        target(
            &format!(
                "{arguments}: {:.1}% of its bare throughput; at least 98%",
                100.0 * bare / governed
            ),
            bare / governed >= 0.98,
        );
    }
    let [bare, governed] = seconds("resolver async 0.001 200000").map(|seconds| seconds * 5e3);
    println!("an empty launch takes {bare:.0} ns bare, and {governed:.0} ns under run");
}

fn kill() {
    let node = node(&WEIGHTS.replace("100", "10000"));
    let _survivor = node.start_client("training", "resolver sync 100");
    let waits = (0..20).map(|_| {
        std::fs::write(node.file("cuda/launches"), "").unwrap();
        let mut neighbour = node.start_client("inference", "resolver async 1000");
        eventually(|| (node.launched(1000) > 50).then_some(()));
        let start = neighbour.0.kill().map(|()| Instant::now()).unwrap();
        let before = node.launched(100);
        while node.launched(100) < before + 3 {}
        start.elapsed().as_secs_f64() * 1e3
    });
    let worst = waits.fold(0.0, f64::max);
    target(
        &format!("the neighbour resumes {worst:.0} ms after a SIGKILL, at worst of 20; within 50"),
        worst <= 50.0,
    );
}

fn main() {
    method::run(
        "Fake driver",
        &[
            ("shares", shares),
            ("latency", latency),
            ("alone", alone),
            ("kill", kill),
        ],
    );
}

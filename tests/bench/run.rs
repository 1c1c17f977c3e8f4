//! `cargo bench --bench run`, as root: programs under `run` beside the driver's own time slicing,
//! on the fake driver. The latency section's models are irregular, and repeat from a seed.

#[path = "../rig/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod rig;

mod method;

use method::{median, percentile, rounds, target};
use rig::Node;
use rig::cuda::WEIGHTS;
use rig::eventually;
use std::io::Read;
use std::process::{Command, Stdio};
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

/// One run of a server, perhaps beside a trainer.
struct Pairing {
    p50: f64,
    p99: f64,
    /// Training steps a second.
    training: f64,
}

/// With no policy the programs run bare. A newcomer's first requests count like the rest.
fn pairing(server: &str, with_trainer: bool, policy: Option<&str>) -> Pairing {
    let node = Node::with_cuda(policy.unwrap_or(WEIGHTS));
    let class = |name| if policy.is_some() { name } else { "" };
    let trainer = with_trainer.then(|| node.start_client(class("training"), "resolver train 800"));
    std::thread::sleep(Duration::from_millis(300));
    let start = monotonic_seconds();
    let served = node.run_client(class("inference"), server).exits(0).out;
    let end = monotonic_seconds();
    let latencies = || served.lines().map(|line| line.parse().unwrap());
    let mut steps = String::new();
    if let Some(mut trainer) = trainer {
        trainer.0.kill().unwrap();
        trainer
            .0
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut steps)
            .unwrap();
    }
    let in_time = steps
        .lines()
        .filter(|line| (start..end).contains(&line.parse().unwrap()));
    Pairing {
        p50: median(latencies()),
        p99: percentile(latencies(), 99),
        training: in_time.count() as f64 / (end - start),
    }
}

fn monotonic_seconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn latency() {
    let device_gate = format!("gpu_gate = 'device'\n{WEIGHTS}");
    let ways = [
        (false, None),
        (true, None),
        (true, Some(WEIGHTS)),
        (true, Some(device_gate.as_str())),
    ];
    for (name, server) in [
        ("requests", "resolver serve 300 150"),
        ("tokens", "resolver decode 10000 256"),
    ] {
        let runs: [Vec<Pairing>; 4] = rounds(3, |way| pairing(server, ways[way].0, ways[way].1));
        let [alone, sliced, host, device] = runs.map(|runs| Pairing {
            p50: median(runs.iter().map(|run| run.p50)),
            p99: median(runs.iter().map(|run| run.p99)),
            training: median(runs.iter().map(|run| run.training)),
        });
        println!(
            "{name} alone: p50 {:.1} ms, p99 {:.1} ms",
            alone.p50, alone.p99
        );
        for (way, run, most) in [
            ("time slices", &sliced, None),
            ("host gate", &host, Some(1.10)),
            ("device gate", &device, Some(1.07)),
        ] {
            let p50 = run.p50 / alone.p50;
            let p99 = run.p99 / alone.p99;
            let training = run.training;
            let figures =
                format!("{way}: {p50:.2} and {p99:.2} times that, with {training:.2} steps/s");
            match most {
                Some(most) => target(
                    &format!("{figures}; at most {most:.2}"),
                    p50.max(p99) <= most,
                ),
                None => println!("          {figures}"),
            }
        }
    }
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

/// What the loader costs a program that never loads CUDA.
fn start() {
    let node = Node::with_cuda(WEIGHTS);
    let loader = node.run("run printenv LD_AUDIT", "").exits(0).out;
    for program in [&["/bin/true"][..], &["/bin/systemctl", "--version"]] {
        let time = |case: usize| {
            let mut command = Command::new(program[0]);
            command.args(&program[1..]).stdout(Stdio::null());
            command.env("LD_AUDIT", ["", loader.trim_end()][case]);
            let began = Instant::now();
            assert!(command.status().unwrap().success());
            began.elapsed().as_secs_f64() * 1e3
        };
        let [bare, loaded] = rounds(501, time).map(median);
        target(
            &format!(
                "{} takes {bare:.2} ms bare, and {loaded:.2} with the loader; under 1 ms more",
                program[0]
            ),
            loaded - bare < 1.0,
        );
    }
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
            ("start", start),
            ("kill", kill),
        ],
    );
}

//! The gate's promises, on seeded workloads that are as irregular as real models.

use super::*;
use crate::experiment::trace::{Action, Call, Step};
use crate::experiment::{Class, Figures, arrivals};
use crate::sched::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use fastrand::Rng;

const GATES: [bool; 2] = [false, true];

fn call(gap_us: u64, action: Action) -> Call {
    Call {
        gap: gap_us * MICROSECOND,
        stream: 0,
        action,
        after: None,
    }
}

fn one_launch(gap_us: u64, length: Nanos) -> Step {
    Step {
        calls: vec![call(
            gap_us,
            Action::Graph {
                kind: length,
                length,
            },
        )],
    }
}

/// Kernels of 40 kinds, whose lengths are spread evenly on a log scale and vary by a tenth.
fn model(seed: u64, kernels: usize, longest_us: f64, longest_gap_us: u64) -> Step {
    let mut random = Rng::with_seed(seed);
    let mut calls = Vec::new();
    for _ in 0..kernels {
        let kind = random.u64(..40);
        let usual = 2e3 * (longest_us / 2.0).powf(kind as f64 / 39.0);
        let length = (usual * (0.95 + 0.1 * random.f64())) as Nanos;
        calls.push(call(
            random.u64(..=longest_gap_us),
            Action::Kernel { kind, length },
        ));
    }
    Step { calls }
}

fn cnn_server(seed: u64) -> Step {
    model(seed, 150, 300.0, 10)
}

/// Its thread is the limit, and the GPU idles between most kernels.
fn host_bound_server(seed: u64) -> Step {
    model(seed, 150, 40.0, 100)
}

/// A token: a pause on the host, a small kernel, another pause and a graph.
fn decoder() -> Step {
    let small = call(
        900,
        Action::Kernel {
            kind: 1,
            length: 5 * MICROSECOND,
        },
    );
    Step {
        calls: [vec![small], one_launch(400, 10 * MILLISECOND).calls].concat(),
    }
}

fn trainer(seed: u64) -> Step {
    model(seed, 800, 800.0, 40)
}

/// Several streams, waits for the host, and a collective beside the compute.
fn recommender(seed: u64) -> Step {
    let mut step = model(seed, 1000, 150.0, 80);
    for (index, call) in step.calls.iter_mut().enumerate().skip(1) {
        match index % 250 {
            100 => call.action = Action::SyncStream,
            200 => {
                call.action = Action::Collective {
                    length: 300 * MICROSECOND,
                };
                call.stream = 1;
                call.after = Some(index as u32 - 1);
            }
            _ => {}
        }
    }
    step
}

fn class(name: &str, weight: u64, urgent: bool) -> Class {
    Class {
        name: name.into(),
        weight,
        urgent,
        requests: None,
    }
}

fn run(
    classes: &[Class],
    steps: &[&Step],
    seconds: u64,
    scheduler: Scheduler,
    device_gate: bool,
) -> Vec<Figures> {
    let workload = Workload {
        classes: classes.to_vec(),
        step: 0,
        micro_step: 0,
        duration: seconds * SECOND,
    };
    let work = steps
        .iter()
        .map(|step| Work::Traced(std::slice::from_ref(*step)))
        .collect();
    let replay = Replay {
        work,
        model: Model::USUAL,
        device_gate,
    };
    replay
        .run(&workload, scheduler)
        .unwrap()
        .into_values()
        .collect()
}

fn serving(rate: f64, seconds: u64, seed: u64) -> [Class; 2] {
    let mut classes = [class("server", 100, true), class("trainer", 10, false)];
    arrivals::poisson(&mut classes, rate, 0, seconds * SECOND, seed);
    classes
}

#[test]
fn a_server_is_nearly_as_fast_as_alone_and_training_gets_the_rest() {
    for seed in 1..=2 {
        let servers = [cnn_server(seed), host_bound_server(seed), decoder()];
        for (server, trainer) in
            servers
                .iter()
                .zip([trainer(seed), recommender(seed), trainer(seed)])
        {
            let classes = serving(30.0, 4, seed);
            let steps = [server, &trainer];
            let alone = run(&classes, &steps, 4, Scheduler::Alone, false);
            let quiet = run(
                &serving(0.5, 20, seed)[..1],
                &steps,
                20,
                Scheduler::Alone,
                false,
            );
            let left = 1.0 - alone[0].per_second * quiet[0].p50_ms.unwrap() / 1e3;
            for (device_gate, slowest, least) in [(false, 1.10, 0.88), (true, 1.07, 0.93)] {
                let shared = run(&classes, &steps, 4, Scheduler::Wfq, device_gate);
                let p50 = shared[0].p50_ms.unwrap() / alone[0].p50_ms.unwrap();
                let p99 = shared[0].p99_ms.unwrap() / alone[0].p99_ms.unwrap();
                let part = shared[1].per_second / alone[1].per_second / left;
                assert!(
                    p50.max(p99) <= slowest && part >= least,
                    "seed {seed}, {device_gate}: {p50} {p99} {part}"
                );
            }
        }
    }
}

#[test]
fn time_slices_alone_slow_a_server_down() {
    let classes = serving(30.0, 2, 1);
    let steps = [&cnn_server(1), &trainer(1)];
    let alone = run(&classes, &steps, 2, Scheduler::Alone, false);
    let sliced = run(&classes, &steps, 2, Scheduler::TimeSlice, false);
    assert!(
        sliced[0].p50_ms.unwrap() > 1.7 * alone[0].p50_ms.unwrap(),
        "{sliced:?}"
    );
}

#[test]
fn training_keeps_its_speed_alone_and_beside_an_idle_server() {
    let mut classes = serving(1.0, 2, 1);
    classes[0].requests = Some(Vec::new());
    for trainer in [trainer(1), recommender(1)] {
        let bare = run(&classes[1..], &[&trainer], 2, Scheduler::Alone, false)[0].per_second;
        let lone = run(&classes[1..], &[&trainer], 2, Scheduler::Wfq, false)[0].per_second;
        assert!(lone >= 0.98 * bare, "{lone} {bare}");
        for (device_gate, least) in [(false, 0.90), (true, 0.98)] {
            let beside = run(
                &classes,
                &[&decoder(), &trainer],
                2,
                Scheduler::Wfq,
                device_gate,
            )[1]
            .per_second;
            assert!(beside >= least * bare, "{device_gate}: {beside} {bare}");
        }
    }
}

#[test]
fn a_long_answer_is_not_interrupted() {
    // 150 tokens in a row, each timed from the end of the one before.
    let mut classes = serving(1.0, 3, 1);
    let token = |number: u64| crate::experiment::Request {
        arrival: SECOND + number * 11_350 * MICROSECOND,
        cost: 0,
    };
    classes[0].requests = Some((0..150).map(token).collect());
    for device_gate in GATES {
        let shared = run(
            &classes,
            &[&decoder(), &trainer(1)],
            3,
            Scheduler::Wfq,
            device_gate,
        );
        assert!(
            shared[0].p99_ms.unwrap() < 1.07 * 11.35,
            "{device_gate}: {shared:?}"
        );
    }
}

#[test]
fn a_server_that_never_rests_pays_training_its_weight() {
    let classes = [class("server", 100, true), class("trainer", 10, false)];
    for device_gate in GATES {
        for trainer in [trainer(1), one_launch(10, 120 * MILLISECOND)] {
            let steps = [&one_launch(10, 10 * MILLISECOND), &trainer];
            let shared = run(&classes, &steps, 8, Scheduler::Wfq, device_gate);
            assert!(
                (0.07..=0.11).contains(&shared[1].gpu_share),
                "{device_gate}: {shared:?}"
            );
            assert!(shared[0].gpu_share > 0.86, "{device_gate}: {shared:?}");
        }
    }
}

#[test]
fn backlogged_trainers_get_their_weights_whatever_their_launches_are_like() {
    let whole_step = one_launch(10, 190 * MILLISECOND);
    let mut pausing = trainer(2);
    pausing.calls.insert(0, call(0, Action::SyncDevice));
    pausing.calls[1].gap = 2 * MILLISECOND;
    let pairs = [
        (&pausing, &trainer(1), [10, 1]),
        (&pausing, &whole_step, [3, 1]),
        (&whole_step, &trainer(1), [3, 1]),
        (&whole_step, &one_launch(10, 120 * MILLISECOND), [1, 1]),
    ];
    for (index, (first, second, weights)) in pairs.into_iter().enumerate() {
        let classes = [class("a", weights[0], false), class("b", weights[1], false)];
        let due = weights[0] as f64 / (weights[0] + weights[1]) as f64;
        for device_gate in GATES {
            let shared = run(&classes, &[first, second], 12, Scheduler::Wfq, device_gate);
            let busy = shared[0].gpu_share + shared[1].gpu_share;
            let share = shared[0].gpu_share / busy;
            assert!(
                (share - due).abs() < 0.03 && busy > 0.93,
                "pair {index}, {device_gate}: {share} {busy}"
            );
        }
    }
}

#[test]
fn a_kernel_pays_for_its_length_when_that_depends_on_its_data() {
    let mut uneven = Step {
        calls: vec![
            call(
                5,
                Action::Kernel {
                    kind: 1,
                    length: 20 * MICROSECOND
                }
            );
            200
        ],
    };
    uneven.calls[77].action = Action::Kernel {
        kind: 1,
        length: 30 * MILLISECOND,
    };
    let classes = [class("a", 3, false), class("b", 1, false)];
    for device_gate in GATES {
        let shared = run(
            &classes,
            &[&trainer(1), &uneven],
            6,
            Scheduler::Wfq,
            device_gate,
        );
        assert!(
            (shared[1].gpu_share - 0.25).abs() < 0.03,
            "{device_gate}: {shared:?}"
        );
    }
}

#[test]
fn two_servers_that_never_rest_share_by_weight() {
    let classes = [class("a", 3, true), class("b", 1, true)];
    let step = one_launch(10, 3 * MILLISECOND);
    let shared = run(&classes, &[&step, &step], 6, Scheduler::Wfq, false);
    assert!((shared[0].gpu_share - 0.75).abs() < 0.03, "{shared:?}");
}

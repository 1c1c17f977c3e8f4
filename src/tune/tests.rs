//! The controller by itself, and in a closed loop with the simulator.

use super::controller::{Reading, Setpoint, effective_throughput, step};
use super::samples::smooth;
use crate::experiment::simulate::{Model, run};
use crate::experiment::{Class, Scheduler, Workload, arrivals};
use crate::policy::tuning::Tuning;
use crate::sched::{MICROSECOND, MILLISECOND, SECOND};
use proptest::prelude::*;
use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::HashMap;

const SLO: f64 = 0.08;
static TUNING: Tuning = Tuning {
    latency_query: None,
    min_weight: 20,
    max_weight: 1000,
    decays: false,
    ratio: None,
    requests_query: None,
    steps_query: None,
};
static SETPOINT: Setpoint = Setpoint {
    tuning: &TUNING,
    slo: SLO,
    max_step: 0.2,
};

fn at(latency: f64) -> Reading {
    Reading {
        latency: Some(latency),
        ..Reading::default()
    }
}

/// The simulator's results so far, by rate and by the weight's notch on a logarithmic scale.
type Simulations = HashMap<(u64, u64), (f64, f64)>;

/// Returns the p99 in seconds and training's share, beside a training weight of 100. Nearby cases
/// share one simulation.
fn plant(known: &mut Simulations, rate: f64, weight: u64) -> (f64, f64) {
    let rate = (rate / 5.0).round() as u64 * 5;
    let notch = ((weight as f64).ln() * 20.0).round() as u64;
    *known.entry((rate, notch)).or_insert_with(|| {
        let class = |name: &str, weight, urgent| Class {
            name: name.into(),
            weight,
            urgent,
            requests: None,
        };
        let mut classes = vec![
            class(
                "inference",
                (notch as f64 / 20.0).exp().round() as u64,
                true,
            ),
            class("training", 100, false),
        ];
        arrivals::poisson(&mut classes, rate as f64, 4 * MILLISECOND, 4 * SECOND, rate);
        let workload = Workload {
            classes,
            step: 100 * MILLISECOND,
            micro_step: 2 * MILLISECOND,
            duration: 4 * SECOND,
        };
        let results = run(
            &workload,
            Scheduler::Wfq,
            Model {
                wake_up: 200 * MICROSECOND,
                ..Model::USUAL
            },
        )
        .unwrap();
        (results[0].p99_ms.unwrap() / 1e3, results[1].gpu_share)
    })
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Static,
    /// The weight goes up by a fifth when the SLO is missed, and otherwise down by a fifth.
    Plain,
    Controller,
}

#[derive(Debug)]
struct Score {
    minutes_missed: usize,
    reversals: usize,
}

/// Follows `demand`, a rate for each five minutes, with readings that are off by up to `noise`.
fn run_loop(known: &mut Simulations, rule: Rule, demand: &[f64], noise: f64) -> Score {
    let mut weight = 100;
    let mut errors = [0.0; 2];
    let mut random = fastrand::Rng::with_seed(1);
    let mut minutes_missed = 0;
    let mut trained = 0.0;
    let mut moves = Vec::new();
    for rate in demand {
        let (p99, share) = plant(known, *rate, weight);
        if p99 > SLO {
            minutes_missed += 5;
        }
        trained += share / (1.0 - rate * 0.004);
        let seen = p99 * (1.0 + noise * (2.0 * random.f64() - 1.0));
        let next = match rule {
            Rule::Static => weight,
            Rule::Plain => {
                let factor = if seen > SLO { 1.2 } else { 0.8 };
                ((weight as f64 * factor).round() as u64).clamp(20, 1000)
            }
            Rule::Controller => {
                let step = step(SETPOINT, weight, errors, at(seen));
                errors = [step.error, errors[0]];
                step.weight
            }
        };
        if next != weight {
            moves.push(next.cmp(&weight));
        }
        weight = next;
    }
    let score = Score {
        minutes_missed,
        reversals: moves.windows(2).filter(|pair| pair[0] != pair[1]).count(),
    };
    let kept = 100.0 * trained / demand.len() as f64;
    println!("  {rule:?}: {score:?}, {kept:.0}% of the time left to training");
    score
}

#[test]
fn in_a_closed_loop_it_misses_no_more_than_a_plain_rule_with_half_the_reversals() {
    let day: Vec<f64> = (0..288)
        .map(|step| 110.0 - 70.0 * (f64::from(step) / 288.0 * std::f64::consts::TAU).cos())
        .collect();
    let jump: Vec<f64> = (0..96)
        .map(|step| {
            if (32..64).contains(&step) {
                170.0
            } else {
                60.0
            }
        })
        .collect();
    let mut known = HashMap::new();
    for (name, demand, noise) in [
        ("day", &day, 0.0),
        ("step", &jump, 0.0),
        ("noisy day", &day, 0.3),
    ] {
        println!("{name}:");
        // This one is only printed, for the table in docs/performance.md.
        run_loop(&mut known, Rule::Static, demand, noise);
        let plain = run_loop(&mut known, Rule::Plain, demand, noise);
        let ours = run_loop(&mut known, Rule::Controller, demand, noise);
        assert!(ours.minutes_missed <= plain.minutes_missed, "{name}");
        assert!(2 * ours.reversals <= plain.reversals, "{name}");
    }
}

#[test]
fn the_average_forgets_in_thirty_seconds_and_skips_gaps() {
    let average = smooth(&[(0.0, 1.0), (15.0, f64::NAN), (30.0, 0.0)]).unwrap();
    assert!((average - (-1f64).exp()).abs() < 1e-12);
    assert_eq!(smooth(&[(0.0, 1.0), (5.0, f64::NAN)]), None);
}

#[test]
fn a_ratio_counts_only_the_requests_that_were_worth_serving() {
    assert_eq!(
        [0.5, 1.0, 1.5, 9.0].map(|latency| effective_throughput(100.0, latency, 1.0)),
        [100.0, 100.0, 50.0, 0.0]
    );
    let tuning = Tuning {
        ratio: Some(20.0),
        ..TUNING.clone()
    };
    let setpoint = Setpoint {
        tuning: &tuning,
        ..SETPOINT
    };
    for (latency, steps, direction) in [
        (0.01, 5.0, Equal),
        (0.01, 10.0, Greater),
        (0.01, 2.0, Less),
        (0.12, 5.0, Greater),
        (1.0, 5.0, Greater),
        (0.01, 0.0, Equal),
    ] {
        let reading = Reading {
            latency: Some(latency),
            requests: Some(100.0),
            steps: Some(steps),
        };
        let weight = step(setpoint, 100, [0.0; 2], reading).weight;
        assert_eq!(weight.cmp(&100), direction, "{reading:?}");
    }
}

#[test]
fn a_long_time_at_the_maximum_winds_nothing_up() {
    assert!(step(SETPOINT, 1000, [1.0, 1.0], at(0.01)).weight < 1000);
}

proptest! {
    #[test]
    fn a_step_is_bounded_and_goes_the_right_way(
        weight in 20..=1000u64,
        latency in 0.0..1.0,
        earlier in [prop::num::f64::ANY; 2],
    ) {
        let next = step(SETPOINT, weight, earlier, at(latency)).weight;
        prop_assert!((20..=1000).contains(&next) && next.abs_diff(weight) <= weight / 5);
        prop_assert!(latency <= SLO || next > weight || weight == 1000);
        prop_assert!(latency >= 0.49 * SLO || next < weight || weight == 20);
        prop_assert!(!(0.51 * SLO..0.89 * SLO).contains(&latency) || next == weight);
    }
}

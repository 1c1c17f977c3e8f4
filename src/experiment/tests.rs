//! The fair queue's properties, on the modelled GPU.

use super::simulate::{Model, run};
use super::*;
use crate::sched::board::{LEASE, Table};
use crate::sched::control::{self, Control};
use crate::sched::fair::{SHORT_CREDIT, TURN};
use crate::sched::jobs::{Jobs, Standing};
use crate::sched::pieces::Pieces;
use crate::sched::seat::Seat;
use crate::sched::shared::Mapped;
use crate::sched::{MICROSECOND, MILLISECOND};
use proptest::prelude::*;

const FREE: Model = Model {
    context_switch: 0,
    ..Model::USUAL
};

fn workload(classes: &[(u64, bool)], seconds: u64) -> Workload {
    let class = |(index, (weight, urgent)): (usize, &(u64, bool))| Class {
        name: index.to_string(),
        weight: *weight,
        urgent: *urgent,
        requests: None,
    };
    let classes = classes.iter().enumerate().map(class).collect();
    Workload {
        classes,
        step: 100 * MILLISECOND,
        micro_step: 500 * MICROSECOND,
        duration: seconds * SECOND,
    }
}

#[test]
fn the_reference_workload_meets_its_targets() {
    for seed in 1..=3 {
        let mut workload = workload(&[(100, true), (10, false)], 20);
        arrivals::poisson(
            &mut workload.classes,
            100.0,
            4 * MILLISECOND,
            workload.duration,
            seed,
        );
        let [alone, fifo, wfq] = [Scheduler::Alone, Scheduler::Fifo, Scheduler::Wfq]
            .map(|it| run(&workload, it, Model::USUAL).unwrap());
        let p99 = |results: &Results| results[0].p99_ms.unwrap();
        assert!(
            p99(&wfq) <= 1.1 * p99(&alone) && p99(&fifo) > 10.0 * p99(&alone),
            "{alone:?} {wfq:?}"
        );
        assert!(wfq[1].gpu_share >= 0.9 * (1.0 - wfq[0].gpu_share));
    }
}

#[test]
fn backlogged_classes_get_their_weights_within_a_point() {
    for (weights, urgent) in [&[10, 1][..], &[3, 1], &[5, 3, 2]]
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let classes: Vec<_> = weights
            .iter()
            .map(|weight| (*weight, urgent && *weight == weights[0]))
            .collect();
        let results = run(&workload(&classes, 10), Scheduler::Wfq, Model::USUAL).unwrap();
        for (weight, figures) in weights.iter().zip(results.values()) {
            assert!(
                (figures.gpu_share - *weight as f64 / weights.iter().sum::<u64>() as f64).abs()
                    < 0.01,
                "{results:?}"
            );
        }
    }
}

#[test]
fn overload_starves_training_under_priority_and_not_under_wfq() {
    let mut workload = workload(&[(100, true), (10, false)], 10);
    arrivals::poisson(
        &mut workload.classes,
        1000.0,
        4 * MILLISECOND,
        workload.duration,
        1,
    );
    let training = |scheduler| run(&workload, scheduler, Model::USUAL).unwrap()[1].gpu_share;
    assert!(training(Scheduler::Priority) < 0.001 && training(Scheduler::Wfq) > 0.085);
}

/// Two backlogged seats of equal weight, given as guess and true cost. Returns the GPU time of
/// each.
fn duel(costs: [(Nanos, Nanos); 2], classes: [&str; 2]) -> [Nanos; 2] {
    let control = Mapped::<Control>::private().unwrap();
    let table = Mapped::<Table>::private().unwrap();
    let classes = classes.map(|name| control::Class::new(name, 5, false));
    control.publish(&classes);
    let mut seats = [0, 1].map(|index| {
        Pieces::new(Seat::new(
            &control,
            &table,
            [1; 16],
            classes[index].key,
            1 + index as u64,
        ))
    });
    let mut now = SECOND;
    let mut used = [0; 2];
    while now < 3 * SECOND {
        (0..2).for_each(|index| seats[index].set_waiting(now, true));
        let index = (0..2)
            .find(|index| seats[*index].may_launch(now))
            .expect("the GPU is idle while work waits");
        seats[index].launched(now, Some(costs[index].0));
        (now, used[index]) = (now + costs[index].1, used[index] + costs[index].1);
        seats[index].finished(now, costs[index].1);
    }
    used
}

#[test]
fn a_silent_client_holds_others_back_for_one_lease() {
    let control = Mapped::<Control>::private().unwrap();
    let table = Mapped::<Table>::private().unwrap();
    let classes = [
        control::Class::new("a", 100, true),
        control::Class::new("b", 1, false),
    ];
    control.publish(&classes);
    let [mut silent, mut other] = [0, 1].map(|index| {
        Pieces::new(Seat::new(
            &control,
            &table,
            [1; 16],
            classes[index].key,
            1 + index as u64,
        ))
    });
    silent.set_waiting(SECOND, true);
    assert!(!other.may_launch(SECOND + LEASE) && other.may_launch(SECOND + LEASE + 1));
}

#[test]
fn short_jobs_go_in_order_and_do_not_starve_a_long_one() {
    let mut jobs = Jobs::default();
    let mut long = Standing::default();
    let mut order = Vec::new();
    let mut short = vec![Standing::default(); 1000];
    jobs.insert(1000, &mut long);
    (0..2).for_each(|job| jobs.insert(job, &mut short[job as usize]));
    while let Some(job) = jobs.first().filter(|job| *job != 990) {
        order.push(job);
        jobs.charge(
            job,
            short.get_mut(job as usize).unwrap_or(&mut long),
            MILLISECOND as i64,
        );
        if job < 1000 {
            jobs.remove(job, &mut short[job as usize]);
            jobs.insert(job + 2, &mut short[job as usize + 2]);
        }
    }
    assert!(order.iter().filter(|job| **job < 1000).is_sorted());
    assert!(
        (400..600).contains(&order.iter().filter(|job| **job == 1000).count()),
        "a third of the time is its due"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    /// Any two classes' service, over their weights, differs by a bound that does not grow with
    /// time.
    #[test]
    fn backlogged_classes_are_served_fairly_and_the_gpu_never_idles(
        classes in prop::collection::vec((weight(), any::<bool>()), 2..6),
        piece in 100..5000u64,
    ) {
        let workload = Workload { micro_step: piece * MICROSECOND, ..workload(&classes, 1) };
        let results = run(&workload, Scheduler::Wfq, FREE).unwrap();
        let used: Vec<f64> = results.values().map(|figures| figures.gpu_share * 1e9).collect();
        prop_assert!(used.iter().sum::<f64>() > 0.995e9, "{used:?}");

        let service = |class: usize| used[class] / classes[class].0 as f64;
        let slack = |class: usize| {
            let (weight, urgent) = classes[class];
            let credit = if urgent { SHORT_CREDIT } else { 0 };
            (TURN + 2 * workload.micro_step + 3 * MILLISECOND + credit) as f64 / weight as f64
        };
        for a in 0..classes.len() {
            for b in 0..classes.len() {
                prop_assert!(service(a) - service(b) <= slack(a) + slack(b), "{used:?}");
            }
        }
    }

    #[test]
    fn what_requests_leave_goes_to_training(
        weights in [1..=10_000u64, 1..=10_000],
        rate in 1.0..600.0,
        seed: u64,
    ) {
        let mut workload = workload(&[(weights[0], true), (weights[1], false)], 1);
        arrivals::poisson(&mut workload.classes, rate, 4 * MILLISECOND, workload.duration, seed);
        let results = run(&workload, Scheduler::Wfq, FREE).unwrap();
        prop_assert!(results.values().map(|figures| figures.gpu_share).sum::<f64>() > 0.995);
    }

    #[test]
    fn wrong_guesses_are_repaid_between_classes_and_within_one(
        costs in [(0..5000u64, 50..5000u64), (0..5000u64, 50..5000u64)],
        same_class: bool,
    ) {
        let costs = costs.map(|(guess, cost)| (guess * MICROSECOND, cost * MICROSECOND));
        let used = duel(costs, ["a", if same_class { "a" } else { "b" }]);
        prop_assert!(used[0].abs_diff(used[1]) <= TURN + 10 * MILLISECOND, "{used:?}");
    }
}

fn weight() -> impl Strategy<Value = u64> {
    prop_oneof![1..20u64, 1..=10_000u64]
}

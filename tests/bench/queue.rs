//! `cargo bench --bench queue`: the cost of one scheduling decision on this CPU, as the queue
//! grows.

#[path = "../../src/sched/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the binary uses the rest")]
mod sched;

use sched::board::Table;
use sched::control::{Class, Control};
use sched::jobs::{Jobs, Standing};
use sched::pieces::Pieces;
use sched::seat::Seat;
use sched::shared::Mapped;
use sched::{MILLISECOND, SECOND};
use std::time::Instant;

const DECISIONS: u64 = 200_000;

/// Nanoseconds to choose a class and a job, launch and settle. Every piece uses up its job's turn,
/// the dearest case.
fn decide(count: u64) -> f64 {
    let control = Mapped::<Control>::private().unwrap();
    let table = Mapped::<Table>::private().unwrap();
    let classes = [Class::new("a", 10, true), Class::new("b", 1, false)];
    control.publish(&classes);
    let mut lanes = [0, 1].map(|index| {
        let mut jobs = Jobs::default();
        let mut standings = vec![Standing::default(); count as usize / 2];
        (0..)
            .zip(&mut standings)
            .for_each(|(job, standing)| jobs.insert(job, standing));
        (
            Pieces::new(Seat::new(
                &control,
                &table,
                [1; 16],
                classes[index].key,
                1 + index as u64,
            )),
            jobs,
            standings,
        )
    });
    let start = Instant::now();
    let cost = 10 * MILLISECOND;
    for now in (0..DECISIONS).map(|step| SECOND + step * cost) {
        lanes
            .iter_mut()
            .for_each(|(seat, ..)| seat.set_waiting(now, true));
        let chosen = lanes
            .iter_mut()
            .position(|(seat, ..)| seat.may_launch(now))
            .unwrap();
        let (seat, jobs, standings) = &mut lanes[chosen];
        let job = jobs.first().unwrap();
        seat.launched(now, Some(cost));
        jobs.charge(job, &mut standings[job as usize], cost as i64);
        seat.finished(now + cost, cost);
    }
    start.elapsed().as_nanos() as f64 / DECISIONS as f64
}

fn main() {
    let counts = [10, 100, 1000, 10_000];
    let rounds: Vec<[f64; 4]> = (0..9).map(|_| counts.map(decide)).collect();
    let best = |index: usize| {
        rounds
            .iter()
            .map(|round| round[index])
            .fold(f64::MAX, f64::min)
    };
    for (index, count) in counts.iter().enumerate() {
        println!(
            "{count:>6} queued jobs: {:.0} ns a decision, {:.2} times that of 10",
            best(index),
            best(index) / best(0)
        );
    }
}

//! An experiment's results as a table.

use crate::cli::output::{self, or_dash};
use crate::experiment::{Results, Scheduler};
use clap::ValueEnum;
use indexmap::IndexMap;

const HEADER: [&str; 7] = [
    "Scheduler",
    "Class",
    "GPU share",
    "A second",
    "p50",
    "p99",
    "× alone",
];

pub fn name(scheduler: Scheduler) -> String {
    scheduler
        .to_possible_value()
        .map(|value| value.get_name().into())
        .unwrap_or_default()
}

fn time(ms: Option<f64>) -> String {
    or_dash(ms.map(|ms| format!("{ms:.1} ms")))
}

pub fn table(results: &IndexMap<Scheduler, Results>) -> String {
    let mut rows = Vec::new();
    for (scheduler, classes) in results {
        for (index, (class, figures)) in classes.iter().enumerate() {
            let alone = results
                .get(&Scheduler::Alone)
                .and_then(|alone| alone[class].p99_ms);
            let ratio = figures
                .p99_ms
                .zip(alone)
                .map(|(p99, alone)| format!("{:.2}", p99 / alone));
            rows.push(vec![
                if index == 0 {
                    name(*scheduler)
                } else {
                    String::new()
                },
                class.clone(),
                format!("{:.1}%", 100.0 * figures.gpu_share),
                format!("{:.2}", figures.per_second),
                time(figures.p50_ms),
                time(figures.p99_ms),
                or_dash(ratio),
            ]);
        }
    }
    output::table(&HEADER, 2, rows)
}

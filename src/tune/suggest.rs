//! Starting weights from business figures. Dearer delay gets more weight.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use std::collections::BTreeMap;

/// The figures above the line, those below it, and whether the score is a cost of delay.
const METHODS: [(&[&str], &[&str], bool); 3] = [
    (
        &["penalty-per-ms", "tokens"],
        &["gpu-memory", "kernel-ms"],
        false,
    ),
    (&["delay-cost"], &["gpu-hours"], true),
    (&["cluster-cost-per-hour", "delay-hours"], &["gpus"], true),
];

#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub class: String,
    pub working: String,
    pub score: f64,
    pub weight: u64,
}

fn score(text: &str) -> Result<(Suggestion, bool)> {
    let (class, figures) = text
        .split_once(':')
        .context("write CLASS:FIGURE=NUMBER,...")?;
    let figure = |pair: &str| {
        let (name, number) = pair
            .split_once('=')
            .with_context(|| format!("{pair:?} is not FIGURE=NUMBER"))?;
        let number = number
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|it| (1e-12..=1e12).contains(it));
        Ok((
            name.trim().replace('_', "-"),
            number.with_context(|| format!("{name} must be a positive number"))?,
        ))
    };
    let figures = figures
        .split(',')
        .map(figure)
        .collect::<Result<BTreeMap<_, _>>>()?;
    let fits = |(above, below, _): &(&[&str], &[&str], bool)| {
        above.len() + below.len() == figures.len()
            && above
                .iter()
                .chain(*below)
                .all(|name| figures.contains_key(*name))
    };
    let Some((above, below, is_cost)) = METHODS.into_iter().find(fits) else {
        bail!(
            "give one of these sets of figures: {}",
            METHODS
                .map(|(above, below, _)| [above, below].concat().join(", "))
                .join("; ")
        );
    };
    let product = |names: &[&str]| names.iter().map(|name| figures[*name]).product::<f64>();
    let spell = |names: &[&str]| {
        names
            .iter()
            .map(|name| format!("{} {name}", figures[*name]))
            .collect::<Vec<_>>()
            .join(" × ")
    };
    let working = format!("({}) / ({})", spell(above), spell(below));
    Ok((
        Suggestion {
            class: class.into(),
            working,
            score: product(above) / product(below),
            weight: 0,
        },
        is_cost,
    ))
}

/// The lowest score gets 10, unless the highest would then pass 10000.
pub fn suggest(classes: &[String]) -> Result<Vec<Suggestion>> {
    let scored = classes
        .iter()
        .map(|text| score(text).context(text.clone()))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        scored.iter().all(|(_, is_cost)| *is_cost == scored[0].1),
        "SLA penalties and costs of delay have different units; use one kind for all classes"
    );
    let scores = || scored.iter().map(|(it, _)| it.score);
    let scale =
        (10.0 / scores().fold(f64::MAX, f64::min)).min(10_000.0 / scores().fold(0.0, f64::max));
    Ok(scored
        .into_iter()
        .map(|(it, _)| Suggestion {
            weight: ((it.score * scale).round() as u64).max(1),
            ..it
        })
        .collect())
}

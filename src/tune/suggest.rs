//! Starting weights from business figures. The dearer a class's delay, the more weight it gets.
//!
//! The names of a class's figures choose a formula, which gives its score. The weights are the
//! scores scaled into the range that a policy allows. Scores in different units cannot be compared,
//! so all classes must use formulas of one unit.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The lowest score gets this weight, unless the highest would then pass [`MAX_WEIGHT`].
const BASE_WEIGHT: f64 = 10.0;
const MAX_WEIGHT: f64 = 10_000.0;
/// Figures in this range cannot make a score overflow or vanish.
const FIGURE_RANGE: RangeInclusive<f64> = 1e-12..=1e12;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    SlaPenalty,
    CostOfDelay,
}

/// A score is the product of some figures, divided by the product of the others.
struct Formula {
    numerator: &'static [&'static str],
    denominator: &'static [&'static str],
    unit: Unit,
}

const FORMULAS: [Formula; 3] = [
    Formula {
        numerator: &["penalty-per-ms", "tokens"],
        denominator: &["gpu-memory", "kernel-ms"],
        unit: Unit::SlaPenalty,
    },
    Formula {
        numerator: &["delay-cost"],
        denominator: &["gpu-hours"],
        unit: Unit::CostOfDelay,
    },
    Formula {
        numerator: &["cluster-cost-per-hour", "delay-hours"],
        denominator: &["gpus"],
        unit: Unit::CostOfDelay,
    },
];

type Figures = BTreeMap<String, f64>;

impl Formula {
    fn names(&self) -> Vec<&'static str> {
        [self.numerator, self.denominator].concat()
    }

    fn takes_exactly(&self, figures: &Figures) -> bool {
        let names = self.names();
        names.len() == figures.len() && names.iter().all(|name| figures.contains_key(*name))
    }
}

/// The fields are the JSON document's.
#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub class: String,
    /// The formula, with the figures filled in.
    pub working: String,
    pub score: f64,
    pub weight: u64,
}

struct Score {
    class: String,
    working: String,
    value: f64,
    unit: Unit,
}

/// Takes one `CLASS:FIGURE=NUMBER,...` for each class.
pub fn suggest(classes: &[String]) -> Result<Vec<Suggestion>> {
    let mut scores = Vec::new();
    for text in classes {
        scores.push(score(text).context(text.clone())?);
    }
    ensure!(
        scores.iter().all(|score| score.unit == scores[0].unit),
        "SLA penalties and costs of delay have different units; use one kind for all classes"
    );

    let values = scores.iter().map(|score| score.value);
    let lowest = values.clone().fold(f64::MAX, f64::min);
    let highest = values.fold(0.0, f64::max);
    let scale = (BASE_WEIGHT / lowest).min(MAX_WEIGHT / highest);
    let suggestions = scores.into_iter().map(|score| Suggestion {
        class: score.class,
        working: score.working,
        score: score.value,
        weight: ((score.value * scale).round() as u64).max(1),
    });
    Ok(suggestions.collect())
}

fn score(text: &str) -> Result<Score> {
    let Some((class, figures)) = text.split_once(':') else {
        bail!("write CLASS:FIGURE=NUMBER,...");
    };
    let figures = parse_figures(figures)?;
    let mut formulas = FORMULAS.iter();
    let Some(formula) = formulas.find(|formula| formula.takes_exactly(&figures)) else {
        let sets = FORMULAS.map(|formula| formula.names().join(", "));
        bail!("give one of these sets of figures: {}", sets.join("; "));
    };
    let (numerator, numerator_text) = product(formula.numerator, &figures);
    let (denominator, denominator_text) = product(formula.denominator, &figures);
    Ok(Score {
        class: class.into(),
        working: format!("({numerator_text}) / ({denominator_text})"),
        value: numerator / denominator,
        unit: formula.unit,
    })
}

fn parse_figures(text: &str) -> Result<Figures> {
    let mut figures = Figures::new();
    for pair in text.split(',') {
        let Some((name, number)) = pair.split_once('=') else {
            bail!("{pair:?} is not FIGURE=NUMBER");
        };
        let number = match number.trim().parse() {
            Ok(number) if FIGURE_RANGE.contains(&number) => number,
            _ => bail!("{name} must be a positive number"),
        };
        figures.insert(name.trim().replace('_', "-"), number);
    }
    Ok(figures)
}

/// Returns the product of the named figures, and the same in words.
fn product(names: &[&str], figures: &Figures) -> (f64, String) {
    let mut product = 1.0;
    let mut factors = Vec::new();
    for name in names {
        let figure = figures[*name];
        product *= figure;
        factors.push(format!("{figure} {name}"));
    }
    (product, factors.join(" × "))
}

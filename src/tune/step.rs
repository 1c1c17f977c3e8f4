//! One step of `tune`: load, decide, change the weights, and record.
//!
//! The controller's memory is `tune.json`. If any class cannot be read, no weight changes and
//! nothing is recorded. A class with a timed weight is left alone until that ends.

use super::controller::{self, Reading, Setpoint};
use super::input::Input;
use crate::policy::{Class, Policy};
use crate::reconcile::weights::{self, Edit};
use crate::reconcile::{self, Outcome, Request};
use crate::store::clock;
use crate::store::tuned::{self, Decision, Tuned};
use crate::store::{Damaged, Store, boot_id};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::path::Path;
use tracing::info;

/// This is over three days of a five-minute cron.
const MAX_HISTORY: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Apply,
    /// The step is worked out whatever `min_interval` says, and nothing is written.
    DryRun,
}

/// The fields are the JSON document's.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub decisions: Vec<Decision>,
    /// Why a class, or the whole step, was left out.
    pub skipped: Vec<String>,
}

impl Report {
    fn skip(&mut self, reason: String) {
        info!(reason, "skipped");
        self.skipped.push(reason);
    }
}

pub fn is_configured(policy: &Policy) -> bool {
    policy.classes.iter().any(|class| class.tune.is_some())
}

/// Takes the readings from `file`, or else from Prometheus.
pub fn step(store: &Store, node: &str, file: Option<&Path>, mode: Mode) -> Result<Report> {
    // This is not the main lock, which a slow query would keep from `apply`.
    let _lock = match mode {
        Mode::Apply => Some(store.lock_named("tune.lock")?),
        Mode::DryRun => None,
    };
    let state = store.state()?;
    let now = clock::unix_millis();
    let policy = state.policy()?.context("no policy is applied")?;
    ensure!(
        is_configured(&policy),
        "no class has `tune` keys in the policy"
    );
    let overrides = weights::update(
        &state.overrides,
        Some(&policy),
        &[],
        &boot_id()?,
        clock::Now::read(),
    );
    let policy = weights::impose(&overrides, policy);
    let mut warnings = Vec::new();
    let mut memory = load_memory(store, &mut warnings)?;

    let mut report = Report::default();
    if memory.at > now {
        warnings.push(format!(
            "the clock has gone back from {}, so the weights hold for one step",
            clock::format_time(memory.at)
        ));
        memory.errors.clear();
        memory.at = now;
    } else if mode == Mode::Apply
        && u128::from(now - memory.at) < policy.tune.min_interval.as_millis()
    {
        report.skip("min_interval has not passed".into());
    } else {
        let input = Input::open(file, &policy.tune, node)?;
        memory.at = now;
        for class in &policy.classes {
            let Some(setpoint) = setpoint(&policy, class) else {
                continue;
            };
            let name = &class.name;
            if let Some(until) = overrides.get(name).and_then(|weight| weight.until) {
                let until = clock::format_time(until);
                report.skip(format!("class {name} has a weight set until {until}"));
                continue;
            }
            let reading = input.read(name, setpoint, now);
            let reading = reading.context("the weights hold")?;
            let decision = decide(class, setpoint, reading, &mut memory);
            if decision.saturated {
                warnings.push(tuned::too_small(name, decision.to));
            }
            report.decisions.push(decision);
        }
    }

    let edits = edits(&report.decisions);
    // A timed weight that has expired is put back too.
    if !edits.is_empty() || overrides != state.overrides {
        let request = Request::Weights(edits);
        report.outcome = match mode {
            Mode::Apply => reconcile::change(store, request, &[])?,
            Mode::DryRun => reconcile::preview(store, request, &[])?,
        };
    }
    if mode == Mode::Apply
        && memory.at == now
        && let Err(error) = save_memory(store, memory, &policy, &report.decisions)
    {
        warnings.push(format!("this step is not on record: {error:#}"));
    }
    warnings.extend_from_slice(&report.outcome.obstacles);
    warnings.extend_from_slice(&report.outcome.troubles);
    report.outcome.warnings = warnings;
    Ok(report)
}

fn load_memory(store: &Store, warnings: &mut Vec<String>) -> Result<Tuned> {
    match store.tuned() {
        Err(error) if error.is::<Damaged>() => {
            warnings.push("tune.json is damaged, so the controller starts afresh".into());
            Ok(Tuned::default())
        }
        stored => stored,
    }
}

fn save_memory(
    store: &Store,
    mut memory: Tuned,
    policy: &Policy,
    decisions: &[Decision],
) -> Result<()> {
    memory
        .errors
        .retain(|class, _| policy.class_named(class).is_ok());
    memory.history.extend_from_slice(decisions);
    let excess = memory.history.len().saturating_sub(MAX_HISTORY);
    memory.history.drain(..excess);
    store.save_tuned(&memory)
}

/// Returns `None` for a class that is not tuned.
fn setpoint<'a>(policy: &Policy, class: &'a Class) -> Option<Setpoint<'a>> {
    Some(Setpoint {
        tuning: class.tune.as_ref()?,
        slo: class.latency_slo?.as_secs_f64(),
        // The policy has it in parts per million.
        max_step: policy.tune.max_step.0 as f64 / 1e6,
    })
}

/// Decides one class's weight, and remembers its error for the next step.
fn decide(class: &Class, setpoint: Setpoint, reading: Reading, memory: &mut Tuned) -> Decision {
    let from = class.weight.get();
    let errors = memory.errors.entry(class.name.clone()).or_default();
    let step = controller::step(setpoint, from, *errors, reading);
    *errors = [step.error, errors[0]];
    info!(
        class = class.name,
        from,
        to = step.weight,
        reason = step.reason,
        "chose a weight"
    );

    let misses_slo = reading
        .latency
        .is_some_and(|latency| latency > setpoint.slo);
    Decision {
        at: memory.at,
        class: class.name.clone(),
        from,
        to: step.weight,
        latency: reading.latency,
        error: step.error,
        proportional: step.terms.proportional,
        integral: step.terms.integral,
        derivative: step.terms.derivative,
        saturated: misses_slo && from >= setpoint.tuning.max_weight,
        reason: step.reason,
    }
}

fn edits(decisions: &[Decision]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for decision in decisions {
        if decision.to != decision.from {
            edits.push(Edit {
                class: decision.class.clone(),
                weight: Some(decision.to),
                by: weights::TUNE.into(),
                lasts: None,
            });
        }
    }
    edits
}

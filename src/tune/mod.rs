//! Weights that follow demand: one step of the controller for each call.

pub mod controller;
mod input;
mod prometheus;
pub mod suggest;
#[cfg(test)]
mod tests;

use crate::reconcile;
use crate::reconcile::Outcome;
use crate::reconcile::Target;
use crate::reconcile::weights::{self, Edit};
use crate::store::tuned::{self, Decision, Tuned};
use crate::store::{Damaged, Store};
use anyhow::{Context, Result, ensure};
use controller::Aim;
use input::Input;
pub use input::node_name;
use serde::Serialize;
use std::path::Path;

/// Over three days of a five-minute cron.
const HISTORY: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub decisions: Vec<Decision>,
    /// Why a class, or the whole step, was left out.
    pub skipped: Vec<String>,
}

pub fn step(store: &Store, node: &str, file: Option<&Path>, dry_run: bool) -> Result<Report> {
    // Not the main lock, which a slow query would keep from `apply`.
    let _lock = (!dry_run)
        .then(|| store.lock_named("tune.lock"))
        .transpose()?;
    let state = store.state()?;
    let now = weights::unix_millis();
    let mut report = Report::default();
    let policy = state.policy()?.context("no policy is applied")?;
    ensure!(
        policy.classes.iter().any(|class| class.tune.is_some()),
        "no class has `tune` keys in the policy"
    );
    let overrides = weights::settle(&state.overrides, Some(&policy), &[], now);
    let policy = weights::impose(&overrides, policy);

    let mut memory = Tuned::default();
    let mut warnings = Vec::new();
    match store.tuned() {
        Err(error) if error.is::<Damaged>() => {
            warnings.push("tune.json is damaged, so the controller starts afresh".into())
        }
        stored => memory = stored?,
    }
    let mut edits = Vec::new();
    if memory.at > now {
        warnings.push(format!(
            "the clock has gone back from {}, so the weights hold for one step",
            weights::spell(memory.at)
        ));
        memory = Tuned {
            at: now,
            history: memory.history,
            ..Tuned::default()
        };
    } else if u128::from(now - memory.at) < policy.tune.min_interval.as_millis() && !dry_run {
        report.skipped.push("min_interval has not passed".into());
    } else {
        let input = Input::open(file, &policy.tune, node)?;
        for class in &policy.classes {
            let Some((tuning, slo)) = class.tune.as_ref().zip(class.latency_slo) else {
                continue;
            };
            if let Some(until) = overrides.get(&class.name).and_then(|it| it.until) {
                report.skipped.push(format!(
                    "class {} has a weight set until {}",
                    class.name,
                    weights::spell(until)
                ));
                continue;
            }
            let reading = input
                .read(&class.name, tuning, now)
                .context("the weights hold")?;
            let aim = Aim {
                tuning,
                slo: slo.as_secs_f64(),
                max_step: policy.tune.max_step.0 as f64 / 1e6,
            };
            let errors = memory.errors.entry(class.name.clone()).or_default();
            let from = class.weight.get();
            let controller::Step {
                weight: to,
                error,
                terms: [proportional, integral, derivative],
                reason,
            } = controller::step(aim, from, *errors, reading);
            *errors = [error, errors[0]];
            let name = class.name.clone();
            let latency = reading.latency;
            let saturated = from >= tuning.max_weight && latency > Some(aim.slo);
            warnings.extend(saturated.then(|| tuned::too_small(&name, to)));
            edits.extend((to != from).then(|| Edit {
                class: name.clone(),
                weight: Some(to),
                by: weights::TUNE.into(),
                lasts: None,
            }));
            report.decisions.push(Decision {
                at: now,
                class: name,
                from,
                to,
                latency,
                error,
                proportional,
                integral,
                derivative,
                saturated,
                reason,
            });
        }
        memory.at = now;
    }

    // A weight that has expired is put back too.
    if !edits.is_empty() || overrides != state.overrides {
        report.outcome = if dry_run {
            reconcile::preview
        } else {
            reconcile::change
        }(store, Target::Weights(edits), &[])?;
    }
    if !dry_run && memory.at == now {
        memory
            .errors
            .retain(|name, _| policy.class_named(name).is_ok());
        memory.history.extend(report.decisions.iter().cloned());
        memory
            .history
            .drain(..memory.history.len().saturating_sub(HISTORY));
        warnings.extend(
            store
                .save_tuned(&memory)
                .err()
                .map(|error| format!("this step is not on record: {error:#}")),
        );
    }
    report.outcome.warnings = warnings;
    Ok(report)
}

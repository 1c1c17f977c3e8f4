//! Each class's readings, from Prometheus or from JSON.

use super::controller::{Reading, smooth};
use super::prometheus::Prometheus;
use crate::policy::tuning::{Settings, Tuning};
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use std::path::Path;

/// A file that its writer has stopped refreshing would steer the weight to a bound.
const STALE_SECONDS: u64 = 15 * 60;

pub enum Input {
    /// With the node's name, escaped for PromQL.
    Prometheus(Prometheus, String),
    Json(Value),
}

fn number(value: &Value) -> Result<f64> {
    let number = if value.is_null() {
        Some(f64::NAN)
    } else {
        value.as_f64().or_else(|| value.as_str()?.parse().ok())
    };
    let number = number.with_context(|| format!("{:.40} is not a number", value.to_string()))?;
    ensure!(
        number.is_nan() || (0.0..f64::INFINITY).contains(&number),
        "{number} is not a possible reading"
    );
    Ok(number)
}

/// A number, or a list of times and numbers.
pub(super) fn samples(value: &Value) -> Result<Vec<(f64, f64)>> {
    let Some(pairs) = value.as_array() else {
        return Ok(vec![(0.0, number(value)?)]);
    };
    ensure!(!pairs.is_empty(), "it is empty");
    let pair = |pair: &Value| {
        Ok((
            pair[0].as_f64().context("a sample is [seconds, value]")?,
            number(pair.get(1).context("a sample has no value")?)?,
        ))
    };
    let mut samples = pairs.iter().map(pair).collect::<Result<Vec<_>>>()?;
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(samples)
}

impl Input {
    pub fn open(file: Option<&Path>, settings: &Settings, node: &str) -> Result<Self> {
        let node = node.replace('\\', "\\\\").replace('"', "\\\"");
        let Some(path) = file else {
            return Ok(Self::Prometheus(Prometheus::new(settings)?, node));
        };
        let source = crate::policy::Source::read(path)
            .map_err(|invalid| anyhow!("{}: {}", path.display(), invalid.0[0].fault.cause))?;
        let age = std::fs::metadata(path)
            .ok()
            .filter(|it| it.is_file())
            .and_then(|it| it.modified().ok()?.elapsed().ok());
        ensure!(
            age.is_none_or(|age| age.as_secs() < STALE_SECONDS),
            "{} is over 15 minutes old",
            path.display()
        );
        serde_json::from_str(source.text.trim_start_matches('\u{feff}'))
            .map(Self::Json)
            .context(source.name)
    }

    pub fn read(&self, class: &str, tuning: &Tuning, now: u64) -> Result<Reading> {
        let one = |name: &str, query: &Option<String>| {
            let samples = match self {
                Self::Prometheus(server, node) => query
                    .as_ref()
                    .with_context(|| format!("the class has no `tune.{name}_query`"))
                    .and_then(|query| server.samples(&query.replace("${node}", node), now)),
                Self::Json(all) => all[class]
                    .get(name)
                    .context("the input does not have it")
                    .and_then(samples),
            };
            samples
                .map(|samples| smooth(&samples))
                .with_context(|| format!("the {name} of class {class}"))
        };
        let latency = one("latency", &tuning.latency_query)?;
        if tuning.ratio.is_none() {
            return Ok(Reading {
                latency,
                ..Reading::default()
            });
        }
        Ok(Reading {
            latency,
            requests: one("requests", &tuning.requests_query)?,
            steps: one("steps", &tuning.steps_query)?,
        })
    }
}

pub fn node_name() -> String {
    let host = || {
        nix::sys::utsname::uname()
            .map(|it| it.nodename().to_string_lossy().into_owned())
            .unwrap_or_default()
    };
    std::env::var("NODE_NAME").unwrap_or_else(|_| host())
}

//! Each class's readings, from Prometheus or from the JSON of `--input`.
//!
//! A reading is a latency and, for a class that aims at a ratio, its requests and the training
//! steps. A figure that is missing or stale is an error, never a guess.

use super::controller::Reading;
use super::prometheus::Prometheus;
use super::samples::{self, Sample};
use crate::policy::Source;
use crate::policy::tuning::{Settings, Tuning};
use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use std::path::Path;
use std::time::Duration;
use tracing::debug;

/// A file that its writer has stopped refreshing would steer the weight to a bound.
const STALE_AFTER: Duration = Duration::from_mins(15);

pub enum Input {
    Prometheus {
        server: Prometheus,
        /// The node's name, escaped for PromQL.
        node: String,
    },
    Json(Value),
}

impl Input {
    pub fn open(file: Option<&Path>, settings: &Settings, node: &str) -> Result<Self> {
        match file {
            Some(path) => Ok(Self::Json(read_json(path)?)),
            None => Ok(Self::Prometheus {
                server: Prometheus::new(settings)?,
                node: node.replace('\\', "\\\\").replace('"', "\\\""),
            }),
        }
    }

    /// `now` is in Unix milliseconds.
    pub fn read(&self, class: &str, tuning: &Tuning, now: u64) -> Result<Reading> {
        let smoothed = |figure: &str, query: &Option<String>| -> Result<Option<f64>> {
            let series = self
                .series(class, figure, query.as_deref(), now)
                .with_context(|| format!("the {figure} of class {class}"))?;
            let value = samples::smooth(&series);
            debug!(
                class,
                figure,
                samples = series.len(),
                value,
                "read a figure"
            );
            Ok(value)
        };
        let mut reading = Reading {
            latency: smoothed("latency", &tuning.latency_query)?,
            ..Reading::default()
        };
        if tuning.ratio.is_some() {
            reading.requests = smoothed("requests", &tuning.requests_query)?;
            reading.steps = smoothed("steps", &tuning.steps_query)?;
        }
        Ok(reading)
    }

    fn series(
        &self,
        class: &str,
        figure: &str,
        query: Option<&str>,
        now: u64,
    ) -> Result<Vec<Sample>> {
        match self {
            Self::Prometheus { server, node } => {
                let Some(query) = query else {
                    bail!("the class has no `tune.{figure}_query`");
                };
                server.samples(&query.replace("${node}", node), now)
            }
            Self::Json(document) => {
                let series = document[class].get(figure);
                samples::parse(series.context("the input does not have it")?)
            }
        }
    }
}

fn read_json(path: &Path) -> Result<Value> {
    let source = Source::read(path)
        .map_err(|invalid| anyhow!("{}: {}", path.display(), invalid.0[0].fault.cause))?;
    if age(path).is_some_and(|age| age >= STALE_AFTER) {
        bail!("{} is over 15 minutes old", path.display());
    }
    let text = source.text.trim_start_matches('\u{feff}');
    serde_json::from_str(text).context(source.name)
}

/// Only a regular file has an age. A pipe is always fresh.
fn age(path: &Path) -> Option<Duration> {
    let metadata = std::fs::metadata(path).ok()?;
    if !metadata.is_file() {
        return None;
    }
    metadata.modified().ok()?.elapsed().ok()
}

/// Returns `NODE_NAME`, or else the host's name.
pub fn node_name() -> String {
    if let Ok(name) = std::env::var("NODE_NAME") {
        return name;
    }
    match nix::sys::utsname::uname() {
        Ok(host) => host.nodename().to_string_lossy().into_owned(),
        Err(_) => String::new(),
    }
}

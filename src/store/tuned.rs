//! `tune.json`: the controller's memory and its latest decisions.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tuned {
    /// When the last step was taken, in Unix milliseconds.
    pub at: u64,
    /// By class: its last error, and the one before.
    pub errors: BTreeMap<String, [f64; 2]>,
    /// Oldest first.
    pub history: Vec<Decision>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub at: u64,
    pub class: String,
    pub from: u64,
    pub to: u64,
    /// Smoothed, in seconds. `None` with no requests.
    pub latency: Option<f64>,
    pub error: f64,
    pub proportional: f64,
    pub integral: f64,
    pub derivative: f64,
    /// At its maximum, and still over the SLO.
    pub saturated: bool,
    pub reason: String,
}

impl Tuned {
    /// One that is older says nothing of the present.
    pub fn recent(&self, class: &str, now: u64) -> Option<&Decision> {
        self.history
            .iter()
            .rfind(|it| it.class == class)
            .filter(|it| it.at.abs_diff(now) < 15 * 60_000)
    }
}

pub fn too_small(class: &str, weight: u64) -> String {
    format!(
        "class {class} misses its SLO at its maximum weight, {weight}: the reservation is too small"
    )
}

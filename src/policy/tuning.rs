//! `[tune]`, and each class's `tune` keys.

use super::problem::{Fault, fault, quoted};
use super::reader::{Table, Value};
use super::units::{self, Percent, Weight};
use std::path::PathBuf;
use std::time::Duration;

pub const TUNE_KEYS: &[&str] = &[
    "prometheus",
    "bearer_token_file",
    "username",
    "password_file",
    "ca_file",
    "timeout",
    "max_step",
    "min_interval",
];
pub const CLASS_TUNE_KEYS: &[&str] = &[
    "latency_query",
    "min_weight",
    "max_weight",
    "idle",
    "ratio",
    "requests_query",
    "steps_query",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub prometheus: Option<String>,
    pub bearer_token_file: Option<PathBuf>,
    pub basic: Option<(String, PathBuf)>,
    pub ca_file: Option<PathBuf>,
    pub timeout: Duration,
    pub max_step: Percent,
    pub min_interval: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    pub latency_query: Option<String>,
    pub min_weight: u64,
    pub max_weight: u64,
    /// With no requests the weight falls.
    pub decays: bool,
    /// Effective requests for each training step.
    pub ratio: Option<f64>,
    pub requests_query: Option<String>,
    pub steps_query: Option<String>,
}

fn text(table: &Table<'_>, key: &str) -> Option<String> {
    table.get(key)?.string().map(String::from)
}

pub(super) fn settings(value: Option<&Value<'_>>) -> Settings {
    let table = value.and_then(|value| value.table(TUNE_KEYS));
    let get = |key| table.as_ref().and_then(|table| table.get(key));
    let file = |key| {
        let absolute = |text: &str| {
            text.starts_with('/')
                .then(|| text.into())
                .ok_or(fault("is not a full path", "start it with /"))
        };
        get(key)?.parse(absolute)
    };
    let share = |text: &str| {
        Percent::parse(text).unwrap_or(Err(fault(
            "is not a percentage",
            "write one such as \"20%\"",
        )))
    };
    let username = table.as_ref().and_then(|table| text(table, "username"));
    if let Some(value) = get("username").xor(get("password_file")) {
        value.refuse::<()>(
            "is half of a login",
            "write both `username` and `password_file`",
        );
    }
    if let Some(value) = get("username").and(get("bearer_token_file")) {
        value.refuse::<()>("is a second login", "write a token or a password, not both");
    }
    Settings {
        prometheus: get("prometheus").and_then(|value| value.parse(url)),
        bearer_token_file: file("bearer_token_file"),
        basic: username.zip(file("password_file")),
        ca_file: file("ca_file"),
        timeout: get("timeout")
            .and_then(|value| value.parse(units::duration))
            .unwrap_or(Duration::from_secs(10))
            .min(Duration::from_secs(600)),
        max_step: get("max_step")
            .and_then(|value| value.parse(share))
            .unwrap_or(Percent(200_000)),
        min_interval: get("min_interval")
            .and_then(|value| value.parse(units::duration_or_zero))
            .unwrap_or(Duration::from_secs(240)),
    }
}

/// The text is never repeated, in case it holds a secret. The stored policy is readable by all.
fn url(text: &str) -> Result<String, Fault> {
    let rest = text
        .trim()
        .strip_prefix("http://")
        .or(text.trim().strip_prefix("https://"));
    match rest.filter(|rest| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_graphic())) {
        None => Err(fault(
            "is not a URL",
            "write one such as \"http://127.0.0.1:9090\"",
        )),
        Some(rest) if rest.contains(['@', '?', '#']) => Err(fault(
            "has a login or a query in it",
            "use `bearer_token_file`, or `username` and `password_file`",
        )),
        Some(_) => Ok(text.trim().trim_end_matches('/').into()),
    }
}

pub(super) fn tuning(value: &Value<'_>, weight: Weight, has_slo: bool) -> Option<Tuning> {
    let table = value.table(CLASS_TUNE_KEYS)?;
    if !has_slo {
        return value.refuse("has no SLO to aim for", "add a `latency_slo` to the class");
    }
    let bound = |key| {
        table
            .get(key)
            .and_then(|value| value.check(Weight::new(value.integer()?)))
            .map(Weight::get)
    };
    let min = bound("min_weight");
    let max = bound("max_weight");
    let min_weight = min.unwrap_or((weight.get() / 4).clamp(1, max.unwrap_or(u64::MAX)));
    let max_weight = max.unwrap_or((weight.get() * 4).clamp(min_weight, 10_000));
    if min_weight > max_weight {
        return table
            .get("max_weight")?
            .refuse(format!("is under min_weight, {min_weight}"), "raise it");
    }
    let idle = |text: &str| match text {
        "hold" | "decay" => Ok(text == "decay"),
        _ => Err(fault(
            format!("{} is unknown", quoted(text)),
            "write \"hold\" or \"decay\"",
        )),
    };
    let ratio = |text: &str| {
        text.parse()
            .ok()
            .filter(|it| (1e-9..1e9).contains(it))
            .ok_or(fault("is out of range", "write a positive number"))
    };
    Some(Tuning {
        latency_query: text(&table, "latency_query"),
        min_weight,
        max_weight,
        decays: table
            .get("idle")
            .and_then(|value| value.parse(idle))
            .unwrap_or(false),
        ratio: table.get("ratio").and_then(|value| value.parse(ratio)),
        requests_query: text(&table, "requests_query"),
        steps_query: text(&table, "steps_query"),
    })
}

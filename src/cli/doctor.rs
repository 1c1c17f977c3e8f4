//! `doctor`.

use super::output::Output;
use crate::doctor::{self, Check, Status};
use crate::policy::Source;
use crate::store::Store;
use anyhow::Result;
use clap::ValueHint;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Check the node for this policy [default: the applied one]
    #[arg(value_hint = ValueHint::FilePath)]
    policy: Option<PathBuf>,
}

pub fn run(args: &Args, out: Output) -> Result<u8> {
    let store = Store::from_env();
    let policy = match &args.policy {
        Some(path) => Some(Source::read(path)?.parse()?),
        None => store
            .state()
            .and_then(|state| state.policy())
            .unwrap_or_default(),
    };
    let checks = doctor::examine(&store, policy.as_ref());
    let details = |status| {
        checks
            .iter()
            .filter(|it| it.status == status)
            .map(|it| it.detail.as_str())
            .collect::<Vec<_>>()
    };
    let failures = details(Status::Fail);
    let warnings = details(Status::Warn);
    let mut report = json!({ "checks": checks, "warnings": warnings });
    if !failures.is_empty() {
        report["error"] = json!({ "message": failures.join("; ") });
    }
    out.finish(&report, || {
        format!(
            "{}Failures: {}. Warnings: {}.",
            checks.iter().map(line).collect::<String>(),
            failures.len(),
            warnings.len()
        )
    })?;
    Ok((!failures.is_empty()).into())
}

fn line(
    Check {
        name,
        status,
        detail,
        remedy,
    }: &Check,
) -> String {
    let remedy = remedy
        .as_ref()
        .map(|remedy| format!("{:20}remedy: {remedy}\n", ""))
        .unwrap_or_default();
    format!(
        "{:6}{name:14}{detail}\n{remedy}",
        format!("{status:?}").to_lowercase()
    )
}

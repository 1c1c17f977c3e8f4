//! `tune`.

use super::output::{self, Output, or_dash};
use crate::reconcile::weights;
use crate::store::Store;
use crate::store::tuned::Decision;
use anyhow::Result;
use clap::ValueHint;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Explain the step, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Read JSON such as {"inference": {"latency": 0.09}} from a file, or - for standard input, and not Prometheus
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    input: Option<PathBuf>,
    /// Print the past decisions, and take no step
    #[arg(long, conflicts_with_all = ["dry_run", "input"])]
    history: bool,
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let store = Store::from_env();
    if args.history {
        let history = store.tuned()?.history;
        let row = |it: &Decision| {
            vec![
                weights::spell(it.at),
                it.class.clone(),
                it.reason.clone(),
                it.from.to_string(),
                it.to.to_string(),
            ]
        };
        return out.finish(&serde_json::json!({ "decisions": history }), || {
            output::table(
                &["Time", "Class", "Why", "From", "To"],
                3,
                history.iter().map(row),
            )
        });
    }
    let report = crate::tune::step(
        &store,
        &crate::tune::node_name(),
        args.input.as_deref(),
        args.dry_run,
    )?;
    output::warn(&report.outcome.warnings);
    let shown = report
        .decisions
        .iter()
        .filter(|it| args.dry_run || it.from != it.to);
    let mut lines: Vec<String> = shown
        .map(|it| {
            if args.dry_run {
                explain(it)
            } else {
                summary(it)
            }
        })
        .collect();
    lines.extend(report.skipped.iter().filter(|_| args.dry_run).cloned());
    // Cron mails whatever is printed.
    if lines.is_empty() && !out.json {
        Ok(())
    } else {
        out.finish(&report, || lines.join("\n"))
    }
}

fn summary(
    Decision {
        class,
        from,
        to,
        reason,
        ..
    }: &Decision,
) -> String {
    format!("{class}: weight {from} -> {to}; {reason}")
}

fn explain(decision: &Decision) -> String {
    let Decision {
        latency,
        error,
        proportional,
        integral,
        derivative,
        ..
    } = decision;
    format!(
        "{} (dry run)\n  smoothed latency  {}\n  error             {error:+.3}  how far outside the dead band, as a logarithm\n  \
         proportional      {proportional:+.3}  for the change in error\n  integral          {integral:+.3}  for the error\n  \
         derivative        {derivative:+.3}  for the change in that change\n  \
         together          {:+.1}%, before max_step, min_weight and max_weight",
        summary(decision),
        or_dash(latency.map(|seconds| format!("{:.1} ms", seconds * 1e3))),
        100.0 * (proportional + integral + derivative).exp_m1(),
    )
}

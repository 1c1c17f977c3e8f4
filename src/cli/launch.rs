//! `launch` and `submit`.
//!
//! `launch JOB` runs a job server inside this process, and `launch --serve` puts one behind a
//! socket, where `submit` finds it. With the hidden `--worker`, it is a server's GPU process.

use super::exit;
use super::output::{self, Output, milliseconds, or_dash};
use crate::launcher::client::Server;
use crate::launcher::client::submit::{self, Report};
use crate::launcher::router::{self, Router};
use crate::launcher::{Mode, SOCKET, worker};
use crate::policy::Source;
use crate::store::Store;
use anyhow::Result;
use clap::ValueHint;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct LaunchArgs {
    /// Job files, which run together
    #[arg(value_name = "JOB", value_hint = ValueHint::FilePath)]
    #[arg(required_unless_present_any = ["serve", "worker"])]
    jobs: Vec<PathBuf>,
    /// Take jobs from `gpuwfq submit` and other clients, until stopped
    #[arg(long, conflicts_with = "jobs")]
    serve: bool,
    /// Where to listen [default: launcher.sock in the run folder]
    #[arg(long, value_name = "PATH", conflicts_with = "jobs", value_hint = ValueHint::FilePath)]
    socket: Option<PathBuf>,
    /// Let this group submit too, which lets it run code as the server's user
    #[arg(long, conflicts_with = "jobs")]
    group: Option<String>,
    /// Use this policy and a queue of our own, and not the node's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    policy: Option<PathBuf>,
    #[arg(long, hide = true)]
    worker: Option<String>,
}

#[derive(clap::Args)]
pub struct SubmitArgs {
    /// Job files, which run together
    #[arg(value_name = "JOB", value_hint = ValueHint::FilePath, required = true)]
    jobs: Vec<PathBuf>,
    /// Where the server listens [default: launcher.sock in the run folder]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    socket: Option<PathBuf>,
}

fn socket_path(chosen: &Option<PathBuf>) -> PathBuf {
    match chosen {
        Some(path) => path.clone(),
        None => Store::from_env().run_dir.join(SOCKET),
    }
}

pub fn launch(args: &LaunchArgs, out: Output) -> Result<u8> {
    if let Some(setup) = &args.worker {
        worker::run(setup)?;
        return Ok(exit::DONE);
    }
    let router = match &args.policy {
        Some(path) => Router::private(Source::read(path)?.parse()?, Mode::Fair)?,
        None => Router::for_node(Store::from_env())?,
    };
    if !args.serve {
        router.check_queue()?;
        let reports = submit::run(Server::InProcess(&router), &args.jobs);
        return print_reports(&reports, out);
    }
    let path = socket_path(&args.socket);
    let listener = router::listen(&path, args.group.as_deref())?;
    out.announce(&json!({ "listening": path.to_string_lossy() }), || {
        output::line(&format!("Listening on {}", path.display()))
    });
    router.serve(&listener);
    Ok(exit::DONE)
}

pub fn submit(args: &SubmitArgs, out: Output) -> Result<u8> {
    let path = socket_path(&args.socket);
    let reports = submit::run(Server::At(&path), &args.jobs);
    print_reports(&reports, out)
}

/// Returns the exit code.
fn print_reports(reports: &[Report], out: Output) -> Result<u8> {
    let mut failures = Vec::new();
    for report in reports {
        if let Some(error) = &report.error {
            failures.push(format!("job {}: {error}", report.name));
        }
    }
    let mut document = json!({ "jobs": reports });
    if !failures.is_empty() {
        document["error"] = json!({ "message": failures.join("\n") });
    }
    let any_reached_a_device = reports.iter().any(|report| report.device.is_some());
    if out.json || any_reached_a_device {
        out.announce(&document, || job_table(reports));
    }
    reports.iter().for_each(print_failure);

    if reports.iter().all(|report| report.invalid) {
        Ok(exit::BAD_USAGE)
    } else if failures.is_empty() {
        Ok(exit::DONE)
    } else {
        Ok(exit::FAILED)
    }
}

/// Once a job has reached a device, its error may end in a compiler's log. That keeps its lines,
/// behind a margin by which none can pass for ours.
fn print_failure(report: &Report) {
    let Some(error) = &report.error else { return };
    let (summary, log) = match error.split_once('\n') {
        Some(parts) if report.device.is_some() => parts,
        _ => (error.as_str(), ""),
    };
    output::note(&format!("error: job {}: {summary}", report.name));
    for line in log.lines() {
        output::note(&format!("  | {line}"));
    }
}

fn job_table(reports: &[Report]) -> String {
    let header = [
        "Job",
        "Class",
        "Device",
        "Result",
        "Runs",
        "Batch",
        "GPU time",
        "Longest wait",
    ];
    output::table(&header, 4, reports.iter().map(job_row))
}

fn job_row(report: &Report) -> Vec<String> {
    let result = if report.error.is_some() {
        "failed".into()
    } else if report.checked.is_empty() {
        "done".into()
    } else {
        format!("{} as expected", report.checked.join(", "))
    };
    vec![
        report.name.clone(),
        or_dash(report.class.as_ref()),
        or_dash(report.device.as_ref()),
        result,
        report.runs.to_string(),
        report.largest_batch.to_string(),
        milliseconds(report.gpu_ms),
        milliseconds(report.longest_wait_ms),
    ]
}

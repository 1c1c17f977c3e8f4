//! `launch` and `submit`.

use super::output::{self, Output, or_dash};
use crate::launcher::client::Server;
use crate::launcher::router::{self, Router};
use crate::launcher::submit::{self, Report};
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
    #[arg(value_name = "JOB", value_hint = ValueHint::FilePath, required_unless_present_any = ["serve", "worker"])]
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

fn socket(chosen: &Option<PathBuf>) -> PathBuf {
    chosen
        .clone()
        .unwrap_or_else(|| Store::from_env().run_dir.join(SOCKET))
}

pub fn launch(args: &LaunchArgs, out: Output) -> Result<u8> {
    if let Some(setup) = &args.worker {
        return worker::run(setup).map(|()| 0);
    }
    let router = match &args.policy {
        Some(path) => Router::private(Source::read(path)?.parse()?, Mode::Fair)?,
        None => Router::for_node(Store::from_env())?,
    };
    if !args.serve {
        return show(&submit::run(Server::InProcess(&router), &args.jobs), out);
    }
    let path = socket(&args.socket);
    let listener = router::listen(&path, args.group.as_deref())?;
    out.finish(&json!({ "listening": path }), || {
        format!("Listening on {}", path.display())
    })?;
    router.serve(&listener);
    Ok(0)
}

pub fn submit(args: &SubmitArgs, out: Output) -> Result<u8> {
    show(
        &submit::run(Server::At(&socket(&args.socket)), &args.jobs),
        out,
    )
}

fn show(reports: &[Report], out: Output) -> Result<u8> {
    let failures: Vec<String> = reports
        .iter()
        .filter_map(|it| Some(format!("job {}: {}", it.name, it.error.as_ref()?)))
        .collect();
    let mut document = json!({ "jobs": reports });
    if !failures.is_empty() {
        document["error"] = json!({ "message": failures.join("\n") });
    }
    let row = |report: &Report| {
        let result = match (&report.error, &report.checked[..]) {
            (Some(_), _) => "failed".into(),
            (None, []) => "done".into(),
            (None, checked) => format!("{} as expected", checked.join(", ")),
        };
        let times = [report.gpu_ms, report.longest_wait_ms].map(|ms| format!("{ms:.2} ms"));
        let words = [
            report.name.clone(),
            or_dash(report.class.as_ref()),
            or_dash(report.device.as_ref()),
            result,
        ];
        words
            .into_iter()
            .chain([report.runs.to_string(), report.largest_batch.to_string()])
            .chain(times)
            .collect()
    };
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
    if out.json || reports.iter().any(|report| report.device.is_some()) {
        out.finish(&document, || {
            output::table(&header, 4, reports.iter().map(row))
        })?;
    }
    failures
        .iter()
        .for_each(|failure| output::note(&format!("error: {failure}")));
    Ok(if reports.iter().all(|report| report.invalid) {
        2
    } else {
        u8::from(!failures.is_empty())
    })
}

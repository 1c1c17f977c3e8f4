//! `agent` and `assign`.

use super::output::{self, Output};
use super::{Usage, change, weight};
use crate::agent::{self, Event, Options};
use crate::policy::cgroups;
use crate::policy::workloads::Assignment;
use crate::reconcile::Target;
use crate::store::Store;
use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Apply this file now, when it changes, and on SIGHUP
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    policy: Option<PathBuf>,
    #[command(flatten)]
    leave: change::Leave,
    /// This node's name in Kubernetes [default: NODE_NAME, or else the host's name]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    #[arg(long, value_name = "ADDRESS", value_parser = address,
        help = format!("Serve /metrics, /healthz and /readyz here [default: {}]", agent::DEFAULT_ADDRESS))]
    listen: Option<SocketAddr>,
    /// Take a step of `tune` this often
    #[arg(long, value_name = "TIME", value_parser = weight::time)]
    tune_every: Option<Duration>,
    #[arg(long, hide = true)]
    survey_gpus: bool,
}

/// Kubernetes fills in a node's IPv6 address with no brackets.
fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.rsplit_once(':').and_then(|(host, port)| {
        let host = if host.is_empty() {
            "0.0.0.0"
        } else {
            host.trim_matches(['[', ']'])
        };
        (host, port.parse().ok()?).to_socket_addrs().ok()?.next()
    });
    found.ok_or(format!(
        "write an address and a port, as in {}",
        agent::DEFAULT_ADDRESS
    ))
}

pub fn run(args: Args, out: Output) -> Result<()> {
    let Args {
        policy,
        leave,
        node_name,
        listen,
        tune_every,
        survey_gpus,
    } = args;
    if survey_gpus {
        return Ok(out.document(&agent::survey_gpus(&Store::from_env())?)?);
    }
    ensure!(
        policy.as_ref().is_none_or(|it| it != "-"),
        Usage("--policy takes a file, which is read again".into())
    );
    ensure!(
        policy.is_some() || leave.disruptive.is_empty(),
        Usage("--disruptive is only for --policy".into())
    );
    let log = Box::new(move |event: &Event| match event {
        _ if out.json => _ = out.document(event),
        Event::Listening { address } => output::note(&format!("Listening on http://{address}")),
        Event::Changed { changes } => output::note(change::list(changes).trim_end()),
        Event::Warning { message } => output::note(&format!("warning: {message}")),
        Event::Cleared { message } => output::note(&format!("no longer: {message}")),
    });
    let options = Options {
        policy,
        allowed: leave.disruptive,
        node_name,
        listen,
        tune_every,
        log,
    };
    agent::run(Store::from_env(), options)
}

#[derive(clap::Args)]
pub struct AssignArgs {
    #[arg(required_unless_present = "release")]
    class: Option<String>,
    /// As /proc/PID/cgroup shows it, or its folder. It covers its descendants
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath)]
    cgroup: PathBuf,
    /// Leave it to the policy's rules again
    #[arg(long, conflicts_with = "class")]
    release: bool,
}

pub fn assign(args: &AssignArgs, out: Output) -> Result<()> {
    let policy = Store::from_env()
        .state()?
        .policy()?
        .context("no policy is applied")?;
    args.class
        .iter()
        .try_for_each(|name| policy.class_named(name).map(drop))
        .map_err(|it| Usage(it.to_string()))?;
    let root = cgroups::root()?;
    let given = args.cgroup.to_string_lossy();
    let path = std::path::Path::new(given.strip_prefix("0::").unwrap_or(&given));
    let below = [&*root, "/sys/fs/cgroup".as_ref()]
        .into_iter()
        .find_map(|it| path.strip_prefix(it).ok())
        .unwrap_or(path);
    let cgroup: PathBuf = below
        .components()
        .filter(|it| !matches!(it, Component::RootDir | Component::CurDir))
        .collect();
    let names_one = cgroup.file_name().is_some() && cgroup.iter().all(|part| part != "..");
    ensure!(
        names_one,
        Usage(format!(
            "--cgroup {given}: name a cgroup below the root, without `..`"
        ))
    );

    let assignment = |class: &String| -> Result<_> {
        let found = root.join(&cgroup).metadata().ok().filter(|it| it.is_dir());
        let found = found.with_context(|| {
            format!(
                "there is no cgroup {} in {}",
                cgroup.display(),
                root.display()
            )
        })?;
        Ok(Assignment {
            cgroup: cgroup.clone(),
            id: found.ino(),
            class: class.clone(),
        })
    };
    let assignment = args.class.as_ref().map(assignment).transpose()?;
    change::go_to(Target::Assign(cgroup, assignment), &[], out)
}

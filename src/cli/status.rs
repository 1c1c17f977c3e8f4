//! `status`.

use super::output::{self, Output, bytes, or_dash, rough_rate};
use super::{change, gpu_tables, preempt};
use crate::policy::units::{self, BitRate};
use crate::status::{Link, Status};
use crate::store::Store;
use anyhow::Result;
use std::io::{self, IsTerminal, Write};
use std::thread::sleep;
use std::time::Duration;

/// The time between the two readings that give a throughput.
const SAMPLE: Duration = Duration::from_millis(250);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing; with --json, one document a line
    #[arg(long)]
    watch: bool,
    /// The time between reports
    #[arg(long, default_value = "1s", requires = "watch", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration, String> {
    units::duration(text).map_err(|fault| fault.remedy)
}

/// Two readings, far enough apart for rates.
pub fn measure(store: &Store) -> Result<Status> {
    let first = Status::read(store, None)?;
    if !first.links.is_empty() || !first.gpu_shares.is_empty() || !first.rdma.is_empty() {
        sleep(SAMPLE);
    }
    Status::read(store, Some(&first))
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let store = Store::from_env();
    let mut status = measure(&store)?;
    if !args.watch {
        return out.finish(&status, || render(&status));
    }
    loop {
        if !out.json && io::stdout().is_terminal() {
            io::stdout().write_all(CLEAR_SCREEN)?;
        }
        match out.report(&status, || render(&status) + "\n") {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            other => other?,
        }
        sleep(args.interval);
        status = Status::read(&store, Some(&status))?;
    }
}

fn render(status: &Status) -> String {
    let mut parts = match &status.policy {
        Some(policy) => vec![
            format!("Policy {}, applied {}", policy.name, policy.applied_at),
            class_table(status),
        ],
        None => vec!["No policy is applied. Start with `gpuwfq plan POLICY`.".into()],
    };
    for (name, it) in &status.weights {
        let until = it
            .until
            .as_ref()
            .map(|until| format!(", until {until}"))
            .unwrap_or_default();
        let set = it.set_by.as_ref().zip(it.set_at.as_ref());
        parts.extend(set.map(|(by, at)| {
            format!(
                "The weight of {name} is {}, not the policy's {}; set by {by} at {at}{until}",
                it.current, it.policy
            )
        }));
    }
    parts.extend(member_table(status));
    parts.extend(status.links.iter().map(|link| link_table(status, link)));
    if let Some(marker) = &status.marker {
        let id = marker.program_id;
        let hooks = marker.hooks;
        let attach = marker.attach;
        let cgroups = marker.cgroups;
        parts.push(format!(
            "Marker: program {id}; {attach} hooks: {hooks}; cgroups matched: {cgroups}"
        ));
    }
    parts.extend(status.agent.as_ref().map(|agent| match agent.kubernetes {
        Some(true) => "Agent: running, and watching Kubernetes".into(),
        _ => "Agent: running".into(),
    }));
    parts.extend(gpu_tables::render(&status.gpus));
    parts.extend(status.mps.as_ref().map(gpu_tables::mps));
    parts.extend(gpu_tables::shares(&status.gpu_shares));
    parts.extend(preempt::evicted_table(&status.evicted));
    if status.drift {
        parts.push(
            format!(
                "Drift: the node differs from the policy\n{}",
                change::list(&status.changes)
            )
            .trim_end()
            .into(),
        );
    } else if status.policy.is_some() {
        parts.push("Drift: none".into());
    }
    parts.extend(
        status
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}")),
    );
    parts.join("\n")
}

fn class_table(status: &Status) -> String {
    let rows = status.classes.iter().map(|(name, class)| {
        vec![
            format!("{name}{}", if class.default { " (default)" } else { "" }),
            or_dash(class.dscp_name.as_ref()),
            status.weights[name].current.to_string(),
            or_dash(class.latency_slo_ms.map(|slo| format!("{slo} ms"))),
            or_dash(class.marked.as_ref().map(|marked| marked.egress)),
            or_dash(class.marked.as_ref().map(|marked| marked.ingress)),
            class.preemptions.to_string(),
        ]
    });
    output::table(
        &[
            "Class",
            "DSCP",
            "Weight",
            "SLO",
            "Packets marked out",
            "Packets marked in",
            "Preempted",
        ],
        2,
        rows,
    )
}

fn member_table(status: &Status) -> Option<String> {
    let mut rows = Vec::new();
    for (class, members) in &status.classes {
        for pod in &members.pods {
            let addresses = pod.addresses.iter().map(ToString::to_string);
            let known_by: Vec<String> = pod
                .cgroup
                .iter()
                .map(|_| "cgroup".into())
                .chain(addresses)
                .collect();
            let by = format!("{:?}", pod.by).to_lowercase();
            rows.push(vec![
                class.clone(),
                format!("{}/{}", pod.namespace, pod.name),
                by,
                known_by.join(", "),
            ]);
        }
        rows.extend(
            members
                .assigned
                .iter()
                .map(|it| vec![class.clone(), it.clone(), "assign".into(), "cgroup".into()]),
        );
    }
    (!rows.is_empty()).then(|| {
        output::table(
            &["Class", "Pod or cgroup", "Classed by", "Known by"],
            4,
            rows,
        )
    })
}

fn link_table(status: &Status, link: &Link) -> String {
    let rows = link.classes.iter().map(|(name, class)| {
        vec![
            name.clone(),
            status.weights[name].current.to_string(),
            BitRate(class.rate_bps).to_string(),
            BitRate(class.ceil_bps).to_string(),
            or_dash(class.throughput_bps.map(rough_rate)),
            bytes(class.bytes),
            class.drops.to_string(),
            or_dash(class.ecn_marks),
            bytes(class.backlog_bytes),
        ]
    });
    let table = output::table(
        &[
            "Class", "Weight", "Rate", "Ceil", "Now", "Sent", "Drops", "ECN", "Backlog",
        ],
        1,
        rows,
    );
    format!(
        "{} {}: {}, {} leaves\n{table}",
        link.interface,
        link.direction,
        BitRate(link.rate_bps),
        link.leaf
    )
}

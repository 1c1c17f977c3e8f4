//! The status report as text. A section with nothing to show is left out.

use super::gpu_tables;
use super::output::{self, bytes, or_dash, rough_rate};
use crate::policy::units::BitRate;
use crate::status::report::{Link, Pod, Status, Weights};

pub fn render(status: &Status) -> String {
    let mut sections = Vec::new();
    if let Some(policy) = &status.policy {
        let heading = format!("Policy {}, applied {}", policy.name, policy.applied_at);
        sections.push(output::line(&heading));
        sections.push(class_table(status));
    } else {
        sections.push("No policy is applied. Start with `gpuwfq plan POLICY`.".into());
    }
    for (class, weights) in &status.weights {
        sections.extend(runtime_weight(class, weights));
    }
    sections.extend(member_table(status));
    for link in &status.links {
        sections.push(link_table(status, link));
    }
    if let Some(marker) = &status.marker {
        sections.push(format!(
            "Marker: program {}; {} hooks: {}; cgroups matched: {}",
            marker.program_id, marker.attach, marker.hooks, marker.cgroups
        ));
    }
    if let Some(agent) = &status.agent {
        sections.push(match agent.kubernetes {
            Some(true) => "Agent: running, and watching Kubernetes".into(),
            _ => "Agent: running".into(),
        });
        if let Some(nri) = &agent.nri {
            sections.push(format!(
                "NRI: {}; GPU containers governed: {}, ungoverned: {}",
                output::line(nri.runtime.as_deref().unwrap_or("not connected")),
                nri.governed,
                nri.ungoverned.len()
            ));
        }
    }
    sections.extend(gpu_tables::gpus(&status.gpus));
    if let Some(mps) = &status.mps {
        sections.push(gpu_tables::mps(mps));
    }
    sections.extend(gpu_tables::shares(&status.gpu_shares));
    sections.extend(gpu_tables::evicted(&status.evicted));
    if status.drift {
        let changes = output::change_list(&status.changes);
        let drift = format!("Drift: the node differs from the policy\n{changes}");
        sections.push(drift.trim_end().into());
    } else if status.policy.is_some() {
        sections.push("Drift: none".into());
    }
    for warning in &status.warnings {
        sections.push(format!("Warning: {}", output::line(warning)));
    }
    sections.join("\n")
}

fn class_table(status: &Status) -> String {
    let header = [
        "Class",
        "DSCP",
        "Weight",
        "SLO",
        "Packets marked out",
        "Packets marked in",
        "Preempted",
    ];
    let rows = status.classes.iter().map(|(name, class)| {
        vec![
            output::class_name(name, class.default),
            or_dash(class.dscp_name.as_ref()),
            status.weights[name].current.to_string(),
            or_dash(class.latency_slo_ms.map(|slo| format!("{slo} ms"))),
            or_dash(class.marked.as_ref().map(|marked| marked.egress)),
            or_dash(class.marked.as_ref().map(|marked| marked.ingress)),
            class.preemptions.to_string(),
        ]
    });
    output::table(&header, 2, rows)
}

fn runtime_weight(class: &str, weights: &Weights) -> Option<String> {
    let by = weights.set_by.as_ref()?;
    let at = weights.set_at.as_ref()?;
    let mut line = format!(
        "The weight of {class} is {}, not the policy's {}; set by {by} at {at}",
        weights.current, weights.policy
    );
    if let Some(until) = &weights.until {
        line += &format!(", until {until}");
    }
    Some(output::line(&line))
}

fn member_table(status: &Status) -> Option<String> {
    let mut rows = Vec::new();
    for (name, class) in &status.classes {
        for pod in &class.pods {
            rows.push(vec![
                name.clone(),
                format!("{}/{}", pod.namespace, pod.name),
                pod.classed_by(),
                known_by(pod),
            ]);
        }
        for cgroup in &class.assigned {
            rows.push(vec![
                name.clone(),
                cgroup.clone(),
                "assign".into(),
                "cgroup".into(),
            ]);
        }
    }
    if rows.is_empty() {
        return None;
    }
    let header = ["Class", "Pod or cgroup", "Classed by", "Known by"];
    Some(output::table(&header, 4, rows))
}

/// Lists what tells the marker that a packet is this pod's.
fn known_by(pod: &Pod) -> String {
    let mut keys = Vec::new();
    if pod.cgroup.is_some() {
        keys.push("cgroup".into());
    }
    keys.extend(pod.addresses.iter().map(ToString::to_string));
    keys.join(", ")
}

fn link_table(status: &Status, link: &Link) -> String {
    let header = [
        "Class", "Weight", "Rate", "Ceil", "Now", "Sent", "Drops", "ECN", "Backlog",
    ];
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
    format!(
        "{} {}: {}, {} leaves\n{}",
        output::line(&link.interface),
        link.direction,
        BitRate(link.rate_bps),
        link.leaf,
        output::table(&header, 1, rows)
    )
}

//! `metrics`: `status` as Prometheus text. What is unavailable is left out.

use super::output::Output;
use crate::store::Store;
use anyhow::{Context, Result};
use clap::ValueHint;
use serde_json::{Value, json};
use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// Replace this file at one stroke, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    textfile: Option<PathBuf>,
}

/// A name, a place in the row's JSON, what to multiply by, and the help. A name that ends in `_total` is a counter.
type Metric = (&'static str, &'static str, f64, &'static str);
type Labels = Vec<(&'static str, String)>;

#[rustfmt::skip]
const NODE: &[Metric] = &[
    ("drift", "/drift", 1.0, "1 if the node differs from its policy."),
    ("warnings", "/warnings", 1.0, "Warnings in status."),
    ("marker_hooks", "/marker/hooks", 1.0, "Places where the marker is attached."),
    ("marker_cgroups", "/marker/cgroups", 1.0, "Cgroups that the marker matches."),
    ("confirm_seconds_left", "/pending/seconds_left", 1.0, "Until an apply that is not confirmed rolls back."),
    ("agent_problems", "/agent/problems", 1.0, "What keeps the agent from keeping the policy true."),
    ("agent_kubernetes_up", "/agent/kubernetes", 1.0, "1 if the agent's list of pods is current."),
];
#[rustfmt::skip]
const WEIGHTS: &[Metric] = &[
    ("weight", "/current", 1.0, "The weight in force."),
    ("policy_weight", "/policy", 1.0, "The weight in the policy."),
];
#[rustfmt::skip]
const CLASSES: &[Metric] = &[
    ("latency_slo_seconds", "/latency_slo_ms", 1e-3, "The latency SLO."),
    ("latency_seconds", "/latency_ms", 1e-3, "The smoothed latency that tune last read."),
    ("reservation_too_small", "/saturated", 1.0, "1 if the SLO is missed at the maximum weight."),
    ("marked_egress_packets_total", "/marked/egress", 1.0, "Leaving packets that a rule gave to the class."),
    ("marked_ingress_packets_total", "/marked/ingress", 1.0, "Arriving packets that a rule gave to the class."),
    ("pods", "/pods", 1.0, "Pods in the class."),
    ("assigned_cgroups", "/assigned", 1.0, "Cgroups that are assigned to it."),
    ("held_seconds", "/held_seconds", 1.0, "What is left of a hold."),
    ("preemptions_total", "/preemptions", 1.0, "Times that the class was held."),
    ("cpu_pressure_ratio", "/pressure/cpu", 1.0, "The part of ten seconds in which its worst cgroup waited for a CPU."),
    ("io_pressure_ratio", "/pressure/io", 1.0, "The part of ten seconds in which its worst cgroup waited for storage."),
];
#[rustfmt::skip]
const LINKS: &[Metric] = &[
    ("link_rate_bytes_per_second", "/rate_bps", 0.125, "The link's shaped rate."),
    ("link_unshaped_packets_total", "/unshaped_packets", 1.0, "Packets that passed no class."),
];
#[rustfmt::skip]
const LINK_CLASSES: &[Metric] = &[
    ("net_rate_bytes_per_second", "/rate_bps", 0.125, "The guaranteed rate."),
    ("net_ceil_bytes_per_second", "/ceil_bps", 0.125, "The ceiling."),
    ("net_bytes_total", "/bytes", 1.0, "Bytes sent."),
    ("net_packets_total", "/packets", 1.0, "Packets sent."),
    ("net_drops_total", "/drops", 1.0, "Packets dropped."),
    ("net_ecn_marks_total", "/ecn_marks", 1.0, "Packets marked for congestion."),
    ("net_backlog_bytes", "/backlog_bytes", 1.0, "Bytes queued."),
];
#[rustfmt::skip]
const DEVICES: &[Metric] = &[
    ("gpu_memory_used_bytes", "/memory_used_bytes", 1.0, "Memory in use on a GPU or MIG device."),
    ("gpu_memory_bytes", "/memory_total_bytes", 1.0, "Its memory."),
    ("gpu_utilization_ratio", "/utilization_percent", 0.01, "The part of the time that any kernel ran."),
    ("gpu_sm_activity_ratio", "/sm_activity_percent", 0.01, "The part of its multiprocessors that were busy."),
    ("gpu_memory_bandwidth_ratio", "/memory_bandwidth_percent", 0.01, "Its memory's activity."),
    ("gpu_pcie_sent_bytes_per_second", "/pcie_tx_bps", 0.125, "PCIe throughput out."),
    ("gpu_pcie_received_bytes_per_second", "/pcie_rx_bps", 0.125, "PCIe throughput in."),
    ("gpu_nvlink_sent_bytes_per_second", "/nvlink_tx_bps", 0.125, "NVLink throughput out."),
    ("gpu_nvlink_received_bytes_per_second", "/nvlink_rx_bps", 0.125, "NVLink throughput in."),
    ("gpu_mig_enabled", "/mig/enabled", 1.0, "1 if MIG is on."),
    ("gpu_mig_pending", "/mig/pending", 1.0, "1 if MIG will be on after a reset."),
    ("gpu_idle_compute_slices", "/mig/idle_compute_slices", 1.0, "Compute slices that no MIG device has."),
    ("gpu_idle_memory_slices", "/mig/idle_memory_slices", 1.0, "Memory slices that no MIG device has."),
];
#[rustfmt::skip]
const PROCESSES: &[Metric] = &[
    ("gpu_processes", "/all", 1.0, "Processes on a GPU."),
    ("gpu_ungoverned_processes", "/ungoverned", 1.0, "Those outside the fair queue."),
    ("gpu_trespassing_processes", "/trespassing", 1.0, "Those on another class's partition."),
];
#[rustfmt::skip]
const SHARES: &[Metric] = &[
    ("gpu_promised_share_ratio", "/promised", 1.0, "The share of GPU time that the weights promise."),
    ("gpu_measured_share_ratio", "/measured", 1.0, "The share just measured."),
    ("gpu_queue_depth", "/queue_depth", 1.0, "Runs and launches that wait."),
    ("gpu_delay_p50_seconds", "/delay_p50_ms", 1e-3, "The median wait lately."),
    ("gpu_delay_p99_seconds", "/delay_p99_ms", 1e-3, "The 99th percentile of waits lately."),
    ("gpu_longest_kernel_seconds", "/longest_ms", 1e-3, "The longest kernel or graph lately."),
];
#[rustfmt::skip]
const PORTS: &[Metric] = &[
    ("rdma_sent_bytes_total", "/counters/sent_bytes", 1.0, "Bytes that an RDMA port sent."),
    ("rdma_received_bytes_total", "/counters/received_bytes", 1.0, "Bytes that it received."),
    ("rdma_send_wait_ticks_total", "/counters/send_wait_ticks", 1.0, "Ticks in which it had data and could not send."),
    ("rdma_send_discards_total", "/counters/send_discards", 1.0, "Packets that it discarded."),
    ("rdma_receive_errors_total", "/counters/receive_errors", 1.0, "Packets that it received with errors."),
    ("rdma_congestion_notices_total", "/counters/congestion_notices", 1.0, "Times that it was told to slow down."),
    ("rdma_out_of_sequence_total", "/counters/out_of_sequence", 1.0, "Packets that arrived out of order."),
];
const PODS: &[Metric] = &[(
    "pod_info",
    "",
    1.0,
    "1 for each pod, with its class and what gave it that.",
)];
const CAUSES: &[Metric] = &[(
    "slo_missed",
    "",
    1.0,
    "1 while the SLO is missed, with the likely cause.",
)];

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn label(name: &'static str, value: &Value) -> (&'static str, String) {
    (
        name,
        value.as_str().map_or_else(
            || {
                if value.is_null() {
                    String::new()
                } else {
                    value.to_string()
                }
            },
            String::from,
        ),
    )
}

fn by_class(labels: Labels, classes: &Value) -> impl Iterator<Item = (Labels, Value)> {
    let row = move |(name, it): (&String, &Value)| {
        (
            [labels.clone(), vec![("class", name.clone())]].concat(),
            it.clone(),
        )
    };
    classes.as_object().into_iter().flatten().map(row)
}

fn write(text: &mut String, metrics: &[Metric], rows: impl IntoIterator<Item = (Labels, Value)>) {
    let rows: Vec<_> = rows.into_iter().collect();
    for (name, place, scale, help) in metrics {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        _ = writeln!(
            text,
            "# HELP gpuwfq_{name} {help}\n# TYPE gpuwfq_{name} {kind}"
        );
        for (labels, found) in rows
            .iter()
            .filter_map(|(labels, row)| Some((labels, row.pointer(place)?)))
        {
            let Some(value) = found
                .as_f64()
                .or(found.as_bool().map(f64::from))
                .or(found.as_array().map(|it| it.len() as f64))
            else {
                continue;
            };
            let escaped = |value: &String| {
                value
                    .replace('\\', r"\\")
                    .replace('"', "\\\"")
                    .replace(char::is_control, "\u{fffd}")
            };
            let labels: Vec<String> = labels
                .iter()
                .map(|(name, value)| format!("{name}=\"{}\"", escaped(value)))
                .collect();
            let labels = if labels.is_empty() {
                String::new()
            } else {
                format!("{{{}}}", labels.join(","))
            };
            _ = writeln!(text, "gpuwfq_{name}{labels} {}", value * scale);
        }
    }
}

fn render(status: &Value) -> String {
    let mut text = String::new();
    let of = |row: &Value, names: &[&'static str]| {
        names
            .iter()
            .map(|name| label(name, &row[name]))
            .collect::<Labels>()
    };
    let links = || items(&status["links"]);
    let gpus = || items(&status["gpus"]);
    let link_labels = ["interface", "direction"];
    write(&mut text, NODE, [(Vec::new(), status.clone())]);
    write(&mut text, WEIGHTS, by_class(Vec::new(), &status["weights"]));
    write(&mut text, CLASSES, by_class(Vec::new(), &status["classes"]));
    let missed = by_class(Vec::new(), &status["classes"])
        .filter(|(_, class)| class["likely_cause"].is_string());
    write(
        &mut text,
        CAUSES,
        missed.map(|(labels, it)| {
            (
                [labels, vec![label("cause", &it["likely_cause"])]].concat(),
                json!(1),
            )
        }),
    );
    // Not `namespace` and `pod`, which Prometheus gives to the agent's own.
    let pods = by_class(Vec::new(), &status["classes"]).flat_map(|(labels, class)| {
        let named = |pod: &Value| {
            [
                ("pod_namespace", "namespace"),
                ("pod_name", "name"),
                ("by", "by"),
            ]
            .map(|(name, key)| label(name, &pod[key]))
        };
        items(&class["pods"])
            .map(|pod| ([&labels[..], &named(pod)].concat(), json!(1)))
            .collect::<Vec<_>>()
    });
    write(&mut text, PODS, pods);
    write(
        &mut text,
        LINKS,
        links().map(|link| (of(link, &link_labels), link.clone())),
    );
    write(
        &mut text,
        LINK_CLASSES,
        links().flat_map(|link| by_class(of(link, &link_labels), &link["classes"])),
    );
    let devices = gpus().flat_map(|gpu| {
        let all = [gpu]
            .into_iter()
            .chain(items(&gpu["instances"]))
            .filter(|it| it["uuid"].is_string());
        all.map(|it| {
            (
                [
                    vec![label("gpu", &gpu["index"]), label("device", &it["uuid"])],
                    of(it, &["profile", "class"]),
                ]
                .concat(),
                it.clone(),
            )
        })
    });
    write(&mut text, DEVICES, devices);
    write(&mut text, PROCESSES, gpus().map(|gpu| {
        let count = |key, value| items(&gpu["processes"]).filter(|it| it[key] == value).count();
        let counts = json!({ "all": gpu["processes"], "ungoverned": count("governed", false), "trespassing": count("trespassing", true) });
        (vec![label("gpu", &gpu["index"])], counts)
    }));
    write(
        &mut text,
        SHARES,
        items(&status["gpu_shares"])
            .flat_map(|it| by_class(of(it, &["gpu", "device"]), &it["classes"])),
    );
    write(
        &mut text,
        PORTS,
        items(&status["rdma"]).map(|port| (of(port, &["device", "port"]), port.clone())),
    );
    text
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let text = render(&serde_json::to_value(super::status::measure(
        &Store::from_env(),
    )?)?);
    if let Some(path) = &args.textfile {
        replace(path, &text).with_context(|| format!("write {}", path.display()))?;
    }
    if args.textfile.is_some() && !out.json {
        Ok(())
    } else {
        out.finish(&json!({ "metrics": text }), || text.trim_end().into())
    }
}

/// The draft's name does not end in `.prom`, so the collector never reads half a file.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = path.with_added_extension(std::process::id().to_string());
    let mut file = std::fs::File::create_new(&draft)?;
    let written = std::io::Write::write_all(&mut file, text.as_bytes())
        .and(file.set_permissions(PermissionsExt::from_mode(0o644)));
    written
        .and_then(|()| std::fs::rename(&draft, path))
        .inspect_err(|_| _ = std::fs::remove_file(&draft))
}

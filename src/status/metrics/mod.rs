//! The report as Prometheus metrics.
//!
//! Each function below takes one part of the report, labels its rows and lists its metrics. A new
//! metric is one more `gauge` or `counter` there. Names get the prefix `gpuwfq_`, and values are in
//! Prometheus's base units: seconds, bytes and ratios.
//!
//! Dashboards and alerts depend on every name, type and label, so none may change. A figure that
//! is unavailable has no sample.

mod exposition;

use super::report::{Link, Mig, Status};
use crate::gpu::meter::{Buses, Load};
use crate::queue::shares::Shares;
use anyhow::{Context, Result};
use exposition::{Exposition, Figure, Labels, label};
use indexmap::IndexMap;

pub fn render(status: &Status) -> Result<String> {
    let mut exposition = Exposition::default();
    node(&mut exposition, status);
    weights(&mut exposition, status);
    classes(&mut exposition, status);
    missed_slos(&mut exposition, status);
    pods(&mut exposition, status);
    links(&mut exposition, status);
    link_classes(&mut exposition, status);
    devices(&mut exposition, status);
    gpu_processes(&mut exposition, status);
    escapes(&mut exposition, status);
    gpu_shares(&mut exposition, status);
    ungoverned_shares(&mut exposition, status);
    rdma_ports(&mut exposition, status);
    exposition.into_text().context("encode the metrics")
}

fn ms_to_seconds(milliseconds: Option<f64>) -> Option<f64> {
    Some(milliseconds? * 1e-3)
}

fn percent_to_ratio(percent: Option<f64>) -> Option<f64> {
    Some(percent? * 0.01)
}

fn bits_to_bytes(bits: impl Figure) -> Option<f64> {
    Some(bits.value()? / 8.0)
}

/// Makes a row for each class, with `class` after the labels that they have in common.
fn by_class<'a, T>(common: &Labels, classes: &'a IndexMap<String, T>) -> Vec<(Labels, &'a T)> {
    let mut rows = Vec::new();
    for (name, class) in classes {
        let mut labels = common.clone();
        labels.push(label("class", name));
        rows.push((labels, class));
    }
    rows
}

fn node(exposition: &mut Exposition, status: &Status) {
    let mut rows = exposition.rows(vec![(Labels::new(), status)]);
    rows.gauge("drift", "1 if the node differs from its policy.", |node| {
        node.drift
    });
    rows.gauge(
        "gpu_driver_failing",
        "1 if NVML is installed, and hangs, crashes or does not start.",
        |node| node.gpu_driver_failure.is_some(),
    );
    rows.gauge("warnings", "Warnings in status.", |node| {
        node.warnings.len()
    });
    rows.gauge(
        "marker_hooks",
        "Places where the marker is attached.",
        |node| node.marker.as_ref().map(|marker| marker.hooks),
    );
    rows.gauge(
        "marker_cgroups",
        "Cgroups that the marker matches.",
        |node| node.marker.as_ref().map(|marker| marker.cgroups),
    );
    rows.gauge(
        "confirm_seconds_left",
        "Until an apply that is not confirmed rolls back.",
        |node| node.pending.as_ref().map(|pending| pending.seconds_left),
    );
    rows.gauge(
        "agent_problems",
        "What keeps the agent from keeping the policy true.",
        |node| node.agent.as_ref().map(|agent| agent.problems.len()),
    );
    rows.gauge(
        "agent_kubernetes_up",
        "1 if the agent's list of pods is current.",
        |node| node.agent.as_ref().and_then(|agent| agent.kubernetes),
    );
    rows.gauge(
        "agent_nri_up",
        "1 if the agent's NRI plugin is connected to the runtime.",
        |node| node.nri().map(|nri| nri.runtime.is_some()),
    );
    rows.gauge(
        "agent_ungoverned_containers",
        "GPU containers that started without the loader.",
        |node| node.nri().map(|nri| nri.ungoverned.len()),
    );
}

fn weights(exposition: &mut Exposition, status: &Status) {
    let mut rows = exposition.rows(by_class(&Labels::new(), &status.weights));
    rows.gauge("weight", "The weight in force.", |weights| weights.current);
    rows.gauge("policy_weight", "The weight in the policy.", |weights| {
        weights.policy
    });
}

fn classes(exposition: &mut Exposition, status: &Status) {
    let mut rows = exposition.rows(by_class(&Labels::new(), &status.classes));
    rows.gauge("latency_slo_seconds", "The latency SLO.", |class| {
        ms_to_seconds(class.latency_slo_ms)
    });
    rows.gauge(
        "latency_seconds",
        "The smoothed latency that tune last read.",
        |class| ms_to_seconds(class.latency_ms),
    );
    rows.gauge(
        "reservation_too_small",
        "1 if the SLO is missed at the maximum weight.",
        |class| class.saturated,
    );
    rows.counter(
        "marked_egress_packets_total",
        "Leaving packets that a rule gave to the class.",
        |class| class.marked.as_ref().map(|marked| marked.egress),
    );
    rows.counter(
        "marked_ingress_packets_total",
        "Arriving packets that a rule gave to the class.",
        |class| class.marked.as_ref().map(|marked| marked.ingress),
    );
    rows.gauge("pods", "Pods in the class.", |class| class.pods.len());
    rows.gauge(
        "assigned_cgroups",
        "Cgroups that are assigned to it.",
        |class| class.assigned.len(),
    );
    rows.gauge("held_seconds", "What is left of a hold.", |class| {
        class.held_seconds
    });
    rows.counter(
        "preemptions_total",
        "Times that the class was held.",
        |class| class.preemptions,
    );
    rows.gauge(
        "cpu_pressure_ratio",
        "The part of ten seconds in which its worst cgroup waited for a CPU.",
        |class| class.pressure.cpu,
    );
    rows.gauge(
        "io_pressure_ratio",
        "The part of ten seconds in which its worst cgroup waited for storage.",
        |class| class.pressure.io,
    );
}

fn missed_slos(exposition: &mut Exposition, status: &Status) {
    let mut rows = Vec::new();
    for (name, class) in &status.classes {
        if let Some(cause) = class.likely_cause {
            rows.push((vec![label("class", name), label("cause", cause)], ()));
        }
    }
    let mut rows = exposition.rows(rows);
    rows.gauge(
        "slo_missed",
        "1 while the SLO is missed, with the likely cause.",
        |()| true,
    );
}

fn pods(exposition: &mut Exposition, status: &Status) {
    let mut rows = Vec::new();
    for (name, class) in &status.classes {
        for pod in &class.pods {
            // Prometheus gives the labels `namespace` and `pod` to the agent's own pod.
            let labels = vec![
                label("class", name),
                label("pod_namespace", &pod.namespace),
                label("pod_name", &pod.name),
                label("by", pod.classed_by()),
            ];
            rows.push((labels, ()));
        }
    }
    let mut rows = exposition.rows(rows);
    rows.gauge(
        "pod_info",
        "1 for each pod, with its class and what gave it that.",
        |()| true,
    );
}

fn link_labels(link: &Link) -> Labels {
    vec![
        label("interface", &link.interface),
        label("direction", link.direction),
    ]
}

fn links(exposition: &mut Exposition, status: &Status) {
    let rows = status.links.iter().map(|link| (link_labels(link), link));
    let mut rows = exposition.rows(rows.collect());
    rows.gauge(
        "link_rate_bytes_per_second",
        "The link's shaped rate.",
        |link| bits_to_bytes(link.rate_bps),
    );
    rows.counter(
        "link_unshaped_packets_total",
        "Packets that passed no class.",
        |link| link.unshaped_packets,
    );
}

fn link_classes(exposition: &mut Exposition, status: &Status) {
    let mut rows = Vec::new();
    for link in &status.links {
        rows.extend(by_class(&link_labels(link), &link.classes));
    }
    let mut rows = exposition.rows(rows);
    rows.gauge(
        "net_rate_bytes_per_second",
        "The guaranteed rate.",
        |class| bits_to_bytes(class.rate_bps),
    );
    rows.gauge("net_ceil_bytes_per_second", "The ceiling.", |class| {
        bits_to_bytes(class.ceil_bps)
    });
    rows.counter("net_bytes_total", "Bytes sent.", |class| class.bytes);
    rows.counter("net_packets_total", "Packets sent.", |class| class.packets);
    rows.counter("net_drops_total", "Packets dropped.", |class| class.drops);
    rows.counter(
        "net_ecn_marks_total",
        "Packets marked for congestion.",
        |class| class.ecn_marks,
    );
    rows.gauge("net_backlog_bytes", "Bytes queued.", |class| {
        class.backlog_bytes
    });
}

/// A whole GPU or a MIG device. Only a whole GPU has buses and a MIG mode.
struct Device<'a> {
    load: &'a Load,
    buses: Option<&'a Buses>,
    mig: Option<&'a Mig>,
}

fn device_rows(status: &Status) -> Vec<(Labels, Device<'_>)> {
    let mut rows = Vec::new();
    for gpu in &status.gpus {
        let labels = |uuid: &str, profile: &str, class: &str| {
            vec![
                label("gpu", gpu.index),
                label("device", uuid),
                label("profile", profile),
                label("class", class),
            ]
        };
        let whole = Device {
            load: &gpu.load,
            buses: Some(&gpu.buses),
            mig: gpu.mig.as_ref(),
        };
        rows.push((labels(&gpu.uuid, "", ""), whole));
        for instance in &gpu.instances {
            let Some(uuid) = &instance.uuid else {
                continue;
            };
            let class = instance.class.as_deref().unwrap_or_default();
            let device = Device {
                load: &instance.load,
                buses: None,
                mig: None,
            };
            rows.push((labels(uuid, &instance.profile, class), device));
        }
    }
    rows
}

fn devices(exposition: &mut Exposition, status: &Status) {
    let mut rows = exposition.rows(device_rows(status));
    rows.gauge(
        "gpu_memory_used_bytes",
        "Memory in use on a GPU or MIG device.",
        |device| device.load.memory_used_bytes,
    );
    rows.gauge("gpu_memory_bytes", "Its memory.", |device| {
        device.load.memory_total_bytes
    });
    rows.gauge(
        "gpu_utilization_ratio",
        "The part of the time that any kernel ran.",
        |device| percent_to_ratio(device.load.utilization_percent),
    );
    rows.gauge(
        "gpu_sm_activity_ratio",
        "The part of its multiprocessors that were busy.",
        |device| percent_to_ratio(device.load.sm_activity_percent),
    );
    rows.gauge(
        "gpu_memory_bandwidth_ratio",
        "Its memory's activity.",
        |device| percent_to_ratio(device.load.memory_bandwidth_percent),
    );
    rows.gauge(
        "gpu_pcie_sent_bytes_per_second",
        "PCIe throughput out.",
        |device| bits_to_bytes(device.buses?.pcie_tx_bps),
    );
    rows.gauge(
        "gpu_pcie_received_bytes_per_second",
        "PCIe throughput in.",
        |device| bits_to_bytes(device.buses?.pcie_rx_bps),
    );
    rows.gauge(
        "gpu_nvlink_sent_bytes_per_second",
        "NVLink throughput out.",
        |device| bits_to_bytes(device.buses?.nvlink_tx_bps),
    );
    rows.gauge(
        "gpu_nvlink_received_bytes_per_second",
        "NVLink throughput in.",
        |device| bits_to_bytes(device.buses?.nvlink_rx_bps),
    );
    rows.gauge("gpu_mig_enabled", "1 if MIG is on.", |device| {
        device.mig.map(|mig| mig.enabled)
    });
    rows.gauge(
        "gpu_mig_pending",
        "1 if MIG will be on after a reset.",
        |device| device.mig.map(|mig| mig.pending),
    );
    rows.gauge(
        "gpu_idle_compute_slices",
        "Compute slices that no MIG device has.",
        |device| device.mig?.idle_compute_slices,
    );
    rows.gauge(
        "gpu_idle_memory_slices",
        "Memory slices that no MIG device has.",
        |device| device.mig?.idle_memory_slices,
    );
}

fn gpu_processes(exposition: &mut Exposition, status: &Status) {
    let mut rows = Vec::new();
    for gpu in &status.gpus {
        rows.push((vec![label("gpu", gpu.index)], &gpu.processes));
    }
    let mut rows = exposition.rows(rows);
    rows.gauge("gpu_processes", "Processes on a GPU.", |all| all.len());
    rows.gauge(
        "gpu_ungoverned_processes",
        "Those outside the fair queue.",
        |all| all.iter().filter_map(|process| process.escape).count(),
    );
    rows.gauge(
        "gpu_misclassed_processes",
        "Those in a class that is not their pod's or cgroup's, and that they did not claim.",
        |all| {
            all.iter()
                .flat_map(|process| &process.expected_class)
                .count()
        },
    );
    rows.gauge(
        "gpu_trespassing_processes",
        "Those on another class's partition.",
        |all| all.iter().filter(|process| process.trespassing).count(),
    );
}

fn escapes(exposition: &mut Exposition, status: &Status) {
    let mut counts: IndexMap<Labels, usize> = IndexMap::new();
    for (gpu, process) in status.processes() {
        if let Some(escape) = process.escape {
            let labels = vec![
                label("gpu", gpu),
                label("class", process.class.as_deref().unwrap_or_default()),
                label("cause", escape.cause),
            ];
            *counts.entry(labels).or_default() += 1;
        }
    }
    let mut rows = exposition.rows(counts.into_iter().collect());
    rows.gauge(
        "gpu_ungoverned_processes_by_cause",
        "Ungoverned processes, by the class that they would be in and why they escape.",
        |count| *count,
    );
}

fn device_labels(shares: &Shares) -> Labels {
    let gpu = shares.gpu.map(|index| index.to_string());
    vec![
        label("gpu", gpu.unwrap_or_default()),
        label("device", &shares.device),
    ]
}

fn ungoverned_shares(exposition: &mut Exposition, status: &Status) {
    let devices = status.gpu_shares.iter();
    let rows = devices.map(|shares| (device_labels(shares), shares.ungoverned));
    let mut rows = exposition.rows(rows.collect());
    rows.gauge(
        "gpu_ungoverned_share_ratio",
        "The share of GPU time that ungoverned processes just took.",
        |ungoverned| ungoverned.as_ref()?.measured,
    );
}

fn gpu_shares(exposition: &mut Exposition, status: &Status) {
    let mut rows = Vec::new();
    for shares in &status.gpu_shares {
        rows.extend(by_class(&device_labels(shares), &shares.classes));
    }
    let mut rows = exposition.rows(rows);
    rows.gauge(
        "gpu_promised_share_ratio",
        "The share of GPU time that the weights promise.",
        |share| share.promised,
    );
    rows.gauge(
        "gpu_measured_share_ratio",
        "The share just measured.",
        |share| share.measured,
    );
    rows.gauge("gpu_queue_depth", "Runs and launches that wait.", |share| {
        share.queue_depth
    });
    rows.gauge(
        "gpu_delay_p50_seconds",
        "The median wait lately.",
        |share| ms_to_seconds(share.delay_p50_ms),
    );
    rows.gauge(
        "gpu_delay_p99_seconds",
        "The 99th percentile of waits lately.",
        |share| ms_to_seconds(share.delay_p99_ms),
    );
    rows.gauge(
        "gpu_longest_kernel_seconds",
        "The longest kernel or graph lately.",
        |share| ms_to_seconds(share.longest_ms),
    );
}

fn rdma_ports(exposition: &mut Exposition, status: &Status) {
    let mut rows = Vec::new();
    for port in &status.rdma {
        let labels = vec![label("device", &port.device), label("port", &port.port)];
        rows.push((labels, &port.counters));
    }
    let mut rows = exposition.rows(rows);
    rows.counter(
        "rdma_sent_bytes_total",
        "Bytes that an RDMA port sent.",
        |counters| counters.sent_bytes,
    );
    rows.counter(
        "rdma_received_bytes_total",
        "Bytes that it received.",
        |counters| counters.received_bytes,
    );
    rows.counter(
        "rdma_send_wait_ticks_total",
        "Ticks in which it had data and could not send.",
        |counters| counters.send_wait_ticks,
    );
    rows.counter(
        "rdma_send_discards_total",
        "Packets that it discarded.",
        |counters| counters.send_discards,
    );
    rows.counter(
        "rdma_receive_errors_total",
        "Packets that it received with errors.",
        |counters| counters.receive_errors,
    );
    rows.counter(
        "rdma_congestion_notices_total",
        "Times that it was told to slow down.",
        |counters| counters.congestion_notices,
    );
    rows.counter(
        "rdma_out_of_sequence_total",
        "Packets that arrived out of order.",
        |counters| counters.out_of_sequence,
    );
}

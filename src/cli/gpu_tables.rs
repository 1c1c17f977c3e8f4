//! The GPUs in `status`.

use super::output::{self, or_dash, rough_rate};
use crate::gpu::meter::Load;
use crate::gpu::mps::Daemon;
use crate::policy::gpus::SHARED;
use crate::queue::shares::Shares;
use crate::status::gpus::Gpu;
use crate::status::mps::Report;

pub fn render(gpus: &[Gpu]) -> Vec<String> {
    if gpus.is_empty() {
        return Vec::new();
    }
    let devices = [
        "GPU",
        "Device",
        "Class",
        "UUID",
        "Memory, GiB",
        "Busy",
        "SM",
        "Mem. b/w",
    ];
    let buses = [
        "GPU",
        "MIG",
        "PCIe out",
        "PCIe in",
        "NVLink out",
        "NVLink in",
    ];
    let mut parts = vec![
        "GPUs (- is unavailable)".into(),
        output::table(&devices, 4, gpus.iter().flat_map(device_rows)),
        output::table(&buses, 2, gpus.iter().map(bus_row)),
    ];
    let processes: Vec<_> = gpus.iter().flat_map(process_rows).collect();
    if !processes.is_empty() {
        parts.push(output::table(
            &["GPU", "Device", "Process", "Class", "PID", "Memory, GiB"],
            4,
            processes,
        ));
    }
    let loose = gpus
        .iter()
        .flat_map(|gpu| &gpu.processes)
        .filter(|process| !process.governed);
    let loose: Vec<_> = loose
        .map(|it| {
            format!(
                "{} (pid {})",
                it.name.as_deref().unwrap_or("unknown"),
                it.pid
            )
        })
        .collect();
    parts.extend(
        (!loose.is_empty())
            .then(|| format!("Ungoverned, outside the fair queue: {}", loose.join(", "))),
    );
    parts
}

fn gibibytes(bytes: Option<u64>) -> String {
    or_dash(bytes.map(|bytes| format!("{:.1}", bytes as f64 / f64::from(1 << 30))))
}

fn with_load(cells: [String; 4], load: &Load) -> Vec<String> {
    let memory = format!(
        "{} / {}",
        gibibytes(load.memory_used_bytes),
        gibibytes(load.memory_total_bytes)
    );
    let percents = [
        load.utilization_percent,
        load.sm_activity_percent,
        load.memory_bandwidth_percent,
    ];
    cells
        .into_iter()
        .chain([memory])
        .chain(percents.map(|it| or_dash(it.map(|it| format!("{it:.0}%")))))
        .collect()
}

fn device_rows(gpu: &Gpu) -> Vec<Vec<String>> {
    let sliced = gpu.mig.as_ref().is_some_and(|mig| mig.enabled);
    let class = if gpu.reserved.is_empty() && !sliced {
        SHARED.into()
    } else {
        gpu.reserved.join(", ")
    };
    let whole = with_load(
        [
            gpu.index.to_string(),
            gpu.name.clone(),
            class,
            gpu.uuid.clone(),
        ],
        &gpu.load,
    );
    let instances = gpu.instances.iter().map(|it| {
        let uuid = it
            .uuid
            .clone()
            .unwrap_or_else(|| "no compute instance".into());
        with_load(
            [
                String::new(),
                format!("  {}", it.profile),
                or_dash(it.class.as_ref()),
                uuid,
            ],
            &it.load,
        )
    });
    [whole].into_iter().chain(instances).collect()
}

fn bus_row(
    Gpu {
        index, mig, buses, ..
    }: &Gpu,
) -> Vec<String> {
    let mig = mig.as_ref().map(
        |mig| match mig.idle_compute_slices.zip(mig.idle_memory_slices) {
            Some((compute, memory)) => {
                format!("on; idle slices: {compute} compute, {memory} memory")
            }
            None => if mig.enabled { "on" } else { "off" }.into(),
        },
    );
    let rates = [
        buses.pcie_tx_bps,
        buses.pcie_rx_bps,
        buses.nvlink_tx_bps,
        buses.nvlink_rx_bps,
    ];
    [index.to_string(), or_dash(mig)]
        .into_iter()
        .chain(rates.map(|rate| or_dash(rate.map(rough_rate))))
        .collect()
}

fn process_rows(gpu: &Gpu) -> impl Iterator<Item = Vec<String>> {
    gpu.processes.iter().map(|process| {
        let instance = gpu
            .instances
            .iter()
            .find(|instance| instance.pids.contains(&process.pid));
        vec![
            gpu.index.to_string(),
            instance
                .map_or("whole GPU", |instance| &instance.profile)
                .into(),
            or_dash(process.name.as_ref()),
            or_dash(process.class.as_ref()),
            process.pid.to_string(),
            gibibytes(process.memory_bytes),
        ]
    })
}

pub fn mps(report: &Report) -> String {
    let daemon = match report.daemon {
        Daemon::Running => "running in",
        Daemon::Absent => "in use, with no daemon in",
        Daemon::Stale => "stopped, and has left its socket in",
        Daemon::Denied => "out of this user's reach in",
    };
    let mut lines = vec![format!("MPS: {daemon} {}", report.pipe_directory)];
    for server in &report.servers {
        lines.push(format!("  GPU {}: server (pid {})", server.gpu, server.pid));
    }
    for client in &report.clients {
        let name = client.name.as_deref().unwrap_or("unknown");
        let class = or_dash(client.class.as_ref());
        lines.push(format!(
            "  GPU {}: client {name} (pid {}), class {class}",
            client.gpu, client.pid
        ));
    }
    lines.join("\n")
}

pub fn shares(devices: &[Shares]) -> Option<String> {
    let rows = devices.iter().flat_map(
        |Shares {
             device,
             gpu,
             classes,
             ..
         }| {
            classes.iter().map(move |(class, share)| {
                let percents = [Some(share.promised), share.measured]
                    .map(|it| or_dash(it.map(|it| format!("{:.1}%", it * 100.0))));
                let delays = [share.delay_p50_ms, share.delay_p99_ms, share.longest_ms]
                    .map(|it| or_dash(it.map(|ms| format!("{ms:.2} ms"))));
                let names = [or_dash(*gpu), format!("{device:.12}"), class.clone()];
                names
                    .into_iter()
                    .chain(percents)
                    .chain([or_dash(share.queue_depth)])
                    .chain(delays)
                    .collect()
            })
        },
    );
    let header = [
        "GPU",
        "Device",
        "Class",
        "Promised",
        "Measured",
        "Queued",
        "Delay p50",
        "Delay p99",
        "Longest",
    ];
    (!devices.is_empty()).then(|| format!("GPU time\n{}", output::table(&header, 3, rows)))
}

//! What else can slow a class on a quiet GPU: its CPUs, its storage and the RDMA fabric.

use crate::policy::workloads::Workloads;
use crate::policy::{Policy, cgroups};
use indexmap::IndexMap;
use serde::Serialize;
use std::fs;
use std::path::Path;

/// Files of a port, and our names for them. All but the first two rise with congestion.
const COUNTERS: [(&str, &str); 7] = [
    ("counters/port_xmit_data", "sent_bytes"),
    ("counters/port_rcv_data", "received_bytes"),
    ("counters/port_xmit_wait", "send_wait_ticks"),
    ("counters/port_xmit_discards", "send_discards"),
    ("counters/port_rcv_errors", "receive_errors"),
    ("hw_counters/rp_cnp_handled", "congestion_notices"),
    ("hw_counters/out_of_sequence", "out_of_sequence"),
];

/// The part of the last ten seconds, from 0 to 1, in which some task waited, in the class's worst cgroup.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Pressure {
    pub cpu: Option<f64>,
    pub io: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Port {
    pub device: String,
    pub port: String,
    pub counters: IndexMap<&'static str, u64>,
}

pub fn pressures(policy: &Policy, workloads: &Workloads) -> Vec<Pressure> {
    let root = cgroups::root().unwrap_or_default();
    let read = |cgroup: &Path, file: &str| {
        let text = fs::read_to_string(root.join(cgroup).join(file)).ok()?;
        Some(
            text.strip_prefix("some avg10=")?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()?
                / 100.0,
        )
    };
    let worst = |class, file| {
        workloads
            .cgroups
            .values()
            .filter(|it| it.class == class)
            .filter_map(|it| read(&it.path, file))
            .reduce(f64::max)
    };
    (0..policy.classes.len())
        .map(|class| Pressure {
            cpu: worst(class, "cpu.pressure"),
            io: worst(class, "io.pressure"),
        })
        .collect()
}

pub fn ports() -> Vec<Port> {
    let port = |path: std::path::PathBuf| {
        let name = |up: usize| Some(path.iter().nth_back(up)?.to_string_lossy().into_owned());
        let read = |(file, name): (&str, &'static str)| {
            let count: u64 = fs::read_to_string(path.join(file))
                .ok()?
                .trim()
                .parse()
                .ok()?;
            // Data is counted in words.
            Some((
                name,
                if name.ends_with("bytes") {
                    count.wrapping_mul(4)
                } else {
                    count
                },
            ))
        };
        Some(Port {
            device: name(2)?,
            port: name(0)?,
            counters: COUNTERS.into_iter().filter_map(read).collect(),
        })
    };
    glob::glob("/sys/class/infiniband/*/ports/*")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(port)
        .collect()
}

pub fn congested(before: &[Port], after: &[Port]) -> bool {
    let trouble = |ports: &[Port]| {
        ports
            .iter()
            .flat_map(|it| &it.counters)
            .filter(|(name, _)| !name.ends_with("bytes"))
            .map(|(_, it)| u128::from(*it))
            .sum::<u128>()
    };
    trouble(after) > trouble(before)
}

/// Delays are parts of the SLO.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    pub gpu_delay: f64,
    pub network_delay: f64,
    pub dropping: bool,
    pub fabric_congested: bool,
    pub pressure: Pressure,
}

impl Signs {
    /// A sign with no size counts as a quarter of the SLO, and anything under a tenth explains nothing.
    pub fn likely_cause(&self) -> &'static str {
        let present = |sign: bool| if sign { 0.25 } else { 0.0 };
        let suspects = [
            ("GPU queue", self.gpu_delay),
            ("network", self.network_delay.max(present(self.dropping))),
            ("fabric", present(self.fabric_congested)),
            ("CPU", self.pressure.cpu.unwrap_or(0.0)),
            ("storage", self.pressure.io.unwrap_or(0.0)),
        ];
        suspects
            .into_iter()
            .filter(|(_, size)| *size >= 0.1)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map_or("unknown", |(name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_sign_is_named_and_small_ones_are_not() {
        let quiet = Signs {
            gpu_delay: 0.05,
            ..Signs::default()
        };
        let pressed = |cpu, io| Signs {
            pressure: Pressure {
                cpu: Some(cpu),
                io: Some(io),
            },
            dropping: true,
            ..quiet
        };
        let cases = [
            quiet,
            Signs {
                gpu_delay: 2.0,
                ..pressed(0.9, 0.0)
            },
            pressed(0.0, 0.0),
            Signs {
                fabric_congested: true,
                ..quiet
            },
            pressed(0.6, 0.3),
            pressed(0.3, 0.6),
        ];
        assert_eq!(
            cases.map(|signs| signs.likely_cause()),
            [
                "unknown",
                "GPU queue",
                "network",
                "fabric",
                "CPU",
                "storage"
            ]
        );
    }
}

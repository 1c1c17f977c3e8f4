//! The RDMA ports' counters, from sysfs.
//!
//! RDMA bypasses qdiscs, so gpuwfq cannot shape it. It can only say when the fabric is congested.

use super::report::{RdmaCounters, RdmaPort};
use std::path::Path;

const PORTS: &str = "/sys/class/infiniband/*/ports/*";
/// A port counts its data in words of this many bytes.
const WORD_BYTES: u64 = 4;

pub fn ports() -> Vec<RdmaPort> {
    let Ok(folders) = glob::glob(PORTS) else {
        return Vec::new();
    };
    folders.flatten().filter_map(|path| port(&path)).collect()
}

fn port(folder: &Path) -> Option<RdmaPort> {
    let count = |file: &str| -> Option<u64> {
        let text = std::fs::read_to_string(folder.join(file)).ok()?;
        text.trim().parse().ok()
    };
    let bytes = |file: &str| Some(count(file)?.wrapping_mul(WORD_BYTES));
    let device = folder.parent()?.parent()?;
    Some(RdmaPort {
        device: device.file_name()?.to_string_lossy().into_owned(),
        port: folder.file_name()?.to_string_lossy().into_owned(),
        counters: RdmaCounters {
            sent_bytes: bytes("counters/port_xmit_data"),
            received_bytes: bytes("counters/port_rcv_data"),
            send_wait_ticks: count("counters/port_xmit_wait"),
            send_discards: count("counters/port_xmit_discards"),
            receive_errors: count("counters/port_rcv_errors"),
            congestion_notices: count("hw_counters/rp_cnp_handled"),
            out_of_sequence: count("hw_counters/out_of_sequence"),
        },
    })
}

/// Returns whether the counters that rise with congestion rose between two readings.
pub fn congested(before: &[RdmaPort], after: &[RdmaPort]) -> bool {
    congestion_count(after) > congestion_count(before)
}

fn congestion_count(ports: &[RdmaPort]) -> u128 {
    let mut total = 0;
    for RdmaPort { counters, .. } in ports {
        let counts = [
            counters.send_wait_ticks,
            counters.send_discards,
            counters.receive_errors,
            counters.congestion_notices,
            counters.out_of_sequence,
        ];
        total += counts.into_iter().flatten().map(u128::from).sum::<u128>();
    }
    total
}

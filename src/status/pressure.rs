//! How long a class waits for CPUs and storage, which can slow it on a quiet GPU.
//!
//! The figures are the kernel's pressure stall information (PSI) for the class's cgroups.

use super::report::Pressure;
use crate::policy::cgroups;
use crate::policy::workloads::Workloads;
use std::path::Path;

/// Returns the pressure on the class with this index in the policy.
pub fn of_class(class: usize, workloads: &Workloads) -> Pressure {
    let root = cgroups::root().unwrap_or_default();
    let worst = |file: &str| {
        workloads
            .cgroups
            .values()
            .filter(|cgroup| cgroup.class == class)
            .filter_map(|cgroup| stalled_part(&root.join(&cgroup.path).join(file)))
            .reduce(f64::max)
    };
    Pressure {
        cpu: worst("cpu.pressure"),
        io: worst("io.pressure"),
    }
}

/// The file starts as `some avg10=1.25 avg60=...`, in percent.
fn stalled_part(file: &Path) -> Option<f64> {
    let text = std::fs::read_to_string(file).ok()?;
    let figures = text.strip_prefix("some avg10=")?;
    let percent: f64 = figures.split(' ').next()?.parse().ok()?;
    Some(percent / 100.0)
}

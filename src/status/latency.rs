//! Whether each class meets its SLO, and if not, why.

use crate::policy::Policy;
use crate::policy::workloads::Workloads;
use crate::queue::long_work::LongWork;
use crate::queue::shares::Shares;
use crate::reconcile::weights;
use crate::status::Status;
use crate::status::neighbours::{self, Signs};
use crate::store::Store;
use crate::store::tuned;

impl Status {
    pub(super) fn add_latency(
        &mut self,
        store: &Store,
        policy: &Policy,
        workloads: &Workloads,
        earlier: &Self,
    ) {
        let memory = store.tuned().unwrap_or_default();
        let fabric_congested = neighbours::congested(&earlier.rdma, &self.rdma);
        for ((name, class), pressure) in self
            .classes
            .iter_mut()
            .zip(neighbours::pressures(policy, workloads))
        {
            class.pressure = pressure;
            let (Some(slo), last) = (
                class.latency_slo_ms,
                memory.recent(name, weights::unix_millis()),
            ) else {
                continue;
            };
            self.warnings.extend(long_work(&self.gpu_shares, name, slo));
            class.latency_ms = last.and_then(|it| it.latency).map(|seconds| seconds * 1e3);
            class.saturated = last.map(|it| it.saturated);
            self.warnings.extend(
                last.filter(|it| it.saturated)
                    .map(|it| tuned::too_small(name, it.to)),
            );

            let delays = self
                .gpu_shares
                .iter()
                .filter_map(|device| device.classes.get(name)?.delay_p99_ms);
            let backlogs = self.links.iter().filter_map(|link| link.classes.get(name));
            let backlogs = backlogs.map(|it| {
                it.backlog_bytes as f64 * 8e3
                    / it.throughput_bps.unwrap_or(0).max(it.rate_bps).max(1) as f64
            });
            let [before, after] = [&earlier.links, &self.links].map(|all| {
                all.iter()
                    .filter_map(|it| Some(it.classes.get(name)?.drops))
                    .sum::<u64>()
            });
            let gpu_delay = delays.fold(0.0, f64::max) / slo;
            let network_delay = backlogs.sum::<f64>() / slo;
            if class
                .latency_ms
                .map_or(gpu_delay > 1.0, |latency| latency > slo)
            {
                let cause = Signs {
                    gpu_delay,
                    network_delay,
                    dropping: after > before,
                    fabric_congested,
                    pressure,
                }
                .likely_cause();
                self.warnings.push(format!(
                    "class {name} misses its SLO of {slo} ms; likely cause: {cause}"
                ));
                class.likely_cause = Some(cause);
            }
        }
    }
}

/// Warns of the longest work that another class has run on a device that this one may use.
fn long_work(devices: &[Shares], delayed_class: &str, slo_ms: f64) -> Option<String> {
    let shared = devices
        .iter()
        .filter(|device| device.classes.contains_key(delayed_class));
    let others = shared
        .flat_map(|device| &device.classes)
        .filter(|(class, _)| *class != delayed_class);
    let lengths = others.filter_map(|(class, share)| Some((class, share.longest_ms?)));
    let (class, longest_ms) = lengths.max_by(|a, b| a.1.total_cmp(&b.1))?;
    (longest_ms > slo_ms).then(|| {
        LongWork {
            class,
            longest_ms,
            delayed_class,
            slo_ms,
        }
        .to_string()
    })
}

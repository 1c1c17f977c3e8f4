//! Whether each class's `latency_slo` holds in a simulation, and if not, why.

use super::Results;
use crate::policy::Policy;
use crate::queue::long_work::LongWork;
use crate::sched::Nanos;

#[derive(Debug, Default)]
pub struct Verdict {
    /// A sentence for each class that has an SLO and got requests.
    pub findings: Vec<String>,
    pub warnings: Vec<String>,
    pub missed: bool,
}

/// `longest` is each class's longest kernel or graph.
pub fn judge(policy: &Policy, longest: &[Nanos], alone: &Results, shared: &Results) -> Verdict {
    let mut verdict = Verdict::default();
    for class in &policy.classes {
        let name = &class.name;
        let (Some(slo), Some(p99), Some(p99_alone)) =
            (class.latency_slo, shared[name].p99_ms, alone[name].p99_ms)
        else {
            continue;
        };
        let slo_ms = slo.as_micros() as f64 / 1e3;
        let missed = p99 > slo_ms;
        verdict.missed |= missed;
        let outcome = if missed { "misses" } else { "meets" };
        verdict.findings.push(format!(
            "Class {name} {outcome} its latency_slo of {slo_ms} ms: \
             its p99 is {p99:.1} ms, and {p99_alone:.1} ms alone."
        ));

        let own_fault = p99_alone > slo_ms;
        if own_fault {
            verdict.warnings.push(format!(
                "class {name} misses its latency_slo even alone; \
                 lower --rate, or serve it on more GPUs"
            ));
        }
        // Work that fits the SLO is blamed only for a miss, where it exceeds the slack.
        let allowed_ms = if missed && !own_fault {
            slo_ms - p99_alone
        } else {
            slo_ms
        };
        for (other, longest) in policy.classes.iter().zip(longest) {
            let longest_ms = *longest as f64 / 1e6;
            if other.name != *name && longest_ms > allowed_ms {
                let long_work = LongWork {
                    class: &other.name,
                    longest_ms,
                    delayed_class: name,
                    slo_ms,
                };
                verdict.warnings.push(long_work.to_string());
            }
        }
    }
    verdict
}

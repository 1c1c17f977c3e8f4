//! Says in the log why each pod and cgroup is in its class.
//!
//! The agent looks at every workload several times a minute. So the whole list is logged as detail,
//! and a workload is logged as a change only when its class is written somewhere.

use crate::policy::Policy;
use crate::policy::pods::Reason;
use crate::policy::workloads::Workloads;
use crate::store::assigned::Assigned;
use tracing::{debug, info};

pub fn of_pod(reason: Reason) -> &'static str {
    match reason {
        Reason::Annotation => "the pod's annotation names it",
        Reason::Rule => "a `match.pods` rule matches the pod",
        Reason::Cgroup => "a cgroup above the pod is in it",
        Reason::Default => "no rule matches, so it is the default",
    }
}

fn of_cgroup(id: u64, workloads: &Workloads, assigned: &Assigned) -> &'static str {
    for placed in &workloads.pods {
        if matches!(placed.cgroup, Some((pod_cgroup, _)) if pod_cgroup == id)
            && matches!(placed.reason, Reason::Annotation | Reason::Rule)
        {
            return of_pod(placed.reason);
        }
    }
    if assigned
        .cgroups
        .iter()
        .any(|assignment| assignment.id == id)
    {
        return "it is assigned";
    }
    "a `match.cgroups` rule matches it"
}

pub fn log_all(policy: &Policy, workloads: &Workloads, assigned: &Assigned) {
    for placed in &workloads.pods {
        debug!(
            namespace = placed.pod.namespace,
            pod = placed.pod.name,
            class = policy.classes[placed.class].name,
            reason = of_pod(placed.reason),
            "found a pod's class"
        );
    }
    for (id, matched) in &workloads.cgroups {
        debug!(
            cgroup = ?matched.path,
            class = policy.classes[matched.class].name,
            reason = of_cgroup(*id, workloads, assigned),
            "found a cgroup's class"
        );
    }
}

/// Logs a cgroup that the marker has just been told of.
pub fn log_marked(id: u64, policy: &Policy, workloads: &Workloads, assigned: &Assigned) {
    if let Some(matched) = workloads.cgroups.get(&id) {
        info!(
            cgroup = ?matched.path,
            class = policy.classes[matched.class].name,
            reason = of_cgroup(id, workloads, assigned),
            "put a cgroup in a class"
        );
    }
}

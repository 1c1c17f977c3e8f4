//! Each pod's class, for clients to look up without the policy's pod rules.

use super::reasons;
use crate::placement::pod_uid;
use crate::policy::Policy;
use crate::policy::pods::Reason;
use crate::policy::workloads::{ClassifiedPod, Workloads};
use crate::store::Store;
use crate::store::members::{Member, Members};
use anyhow::Result;
use tracing::info;

/// Writes the file only if it would change, and returns what it holds.
pub(super) fn publish(
    store: &Store,
    policy: Option<&Policy>,
    workloads: &Workloads,
) -> Result<Members> {
    let published = store.members().ok();
    let mut members = Members::default();
    if let Some(policy) = policy
        && policy.classes_pods()
    {
        for placed in &workloads.pods {
            let member = member(policy, placed);
            let uid = pod_uid::bare(&placed.pod.uid);
            let before = published.as_ref().and_then(|before| before.pods.get(&uid));
            if before != Some(&member) {
                info!(
                    namespace = placed.pod.namespace,
                    pod = placed.pod.name,
                    class = member.class,
                    reason = reasons::of_pod(placed.reason),
                    "put a pod in a class"
                );
            }
            // A static pod knows itself by the name of its cgroup, which is not its UID.
            if let Some(cgroup_uid) = uid_in_cgroup(placed) {
                members.pods.insert(cgroup_uid, member.clone());
            }
            members.pods.insert(uid, member);
        }
    }
    if published.as_ref() != Some(&members) {
        store.save_members(&members)?;
    }
    Ok(members)
}

fn member(policy: &Policy, placed: &ClassifiedPod) -> Member {
    let name_of = |class: usize| policy.classes[class].name.clone();
    Member {
        class: name_of(placed.class),
        explicit: matches!(placed.reason, Reason::Annotation | Reason::Rule),
        claims: policy
            .claimable_in(&placed.pod.namespace)
            .map(name_of)
            .collect(),
    }
}

fn uid_in_cgroup(placed: &ClassifiedPod) -> Option<String> {
    let (_, path) = placed.cgroup.as_ref()?;
    pod_uid::in_name(path.file_name()?.to_str()?)
}

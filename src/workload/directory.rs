//! Finds a process's class from its cgroup, with the files that any user can read.

use super::{assignments, reasons};
use crate::policy::{Policy, cgroups, kubelet};
use crate::store::Store;
use crate::store::assigned::Assigned;
use crate::store::members::{Member, Members};
use std::path::Path;
use tracing::info;

#[derive(Default)]
pub struct Directory {
    members: Members,
    assigned: Assigned,
}

impl Directory {
    /// A file that cannot be read counts as empty, which leaves the policy's own rules.
    pub fn read(store: &Store) -> Self {
        Self {
            members: store.members().unwrap_or_default(),
            assigned: assignments::live(store.assigned().unwrap_or_default()),
        }
    }

    pub fn pod_with(&self, uid: &str) -> Option<&Member> {
        self.members.pods.get(&kubelet::bare(uid))
    }

    /// The pod whose cgroup is this one, or is above it.
    pub fn pod_above(&self, cgroup: &str) -> Option<&Member> {
        let mut uids = cgroup.split('/').filter_map(kubelet::uid_in);
        uids.find_map(|uid| self.members.pods.get(&uid))
    }

    /// The index of the class that a process in this cgroup is in.
    pub fn class_of(&self, policy: &Policy, cgroup: &str) -> usize {
        let (class, reason) = self.classify(policy, cgroup);
        info!(
            cgroup,
            class = policy.classes[class].name,
            reason,
            "found a process's class"
        );
        class
    }

    /// A name that the policy no longer has is passed over.
    fn classify(&self, policy: &Policy, cgroup: &str) -> (usize, &'static str) {
        if let Some(pod) = self.pod_above(cgroup)
            && pod.explicit
            && let Ok(class) = policy.class_named(&pod.class)
        {
            return (
                class,
                "its pod's annotation or a `match.pods` rule names it",
            );
        }
        for ancestor in Path::new(cgroup).ancestors() {
            let mut assignments = self.assigned.cgroups.iter();
            if let Some(assignment) = assignments.find(|assignment| assignment.cgroup == ancestor)
                && let Ok(class) = policy.class_named(&assignment.class)
            {
                return (class, reasons::ASSIGNED);
            }
        }
        let class = cgroups::class_of(policy, cgroup);
        if class == policy.default_class {
            (
                class,
                "it is the default, and no other class's rule comes first",
            )
        } else {
            (
                class,
                "a `match.cgroups` rule matches its cgroup, or one above it",
            )
        }
    }
}

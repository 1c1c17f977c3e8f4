//! The assigned cgroups and the pods' classes, in files that any user's `run` can read.

use crate::policy::pods::Reason;
use crate::policy::workloads::{Assignment, Workloads};
use crate::policy::{Policy, cgroups, kubelet};
use crate::reconcile::plan::Change;
use crate::reconcile::target::Target;
use crate::store::Store;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// `assigned.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assigned {
    pub cgroups: Vec<Assignment>,
}

impl Assigned {
    /// Without the cgroups that have gone.
    fn lasting(mut self) -> Self {
        if let Some(Ok(root)) = (!self.cgroups.is_empty()).then(cgroups::root) {
            self.cgroups.retain(|it| it.lasts(&root));
        }
        self
    }
}

/// `pods/members.json`. Pods mount it, so it says nothing of a pod but its classes.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Members {
    /// By UID, without its punctuation.
    pods: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub class: String,
    /// From its annotation or a `pods` rule.
    own: bool,
    /// Those that its annotation could name.
    pub claims: Vec<String>,
}

/// The assignments whose cgroups are still there, after the target's edit, and that edit in words.
pub(super) fn settle(stored: &Assigned, target: &Target) -> (Assigned, Option<Change>) {
    let mut all = stored.clone().lasting().cgroups;
    let Target::Assign(cgroup, new) = target else {
        return (Assigned { cgroups: all }, None);
    };
    let old = all
        .iter()
        .position(|it| it.cgroup == *cgroup)
        .map(|at| all.remove(at));
    let edit = match (&old, new) {
        (Some(old), Some(new)) if old != new => {
            Some(("change", format!("class {} -> {}", old.class, new.class)))
        }
        (None, Some(new)) => Some(("add", format!("class {}", new.class))),
        (Some(old), None) => Some(("remove", format!("class {}", old.class))),
        _ => None,
    };
    all.extend(new.clone());
    let change = edit.map(|(action, detail)| Change {
        action,
        target: cgroup.display().to_string(),
        detail,
    });
    (Assigned { cgroups: all }, change)
}

pub(super) fn publish(store: &Store, policy: Option<&Policy>, workloads: &Workloads) -> Result<()> {
    let mut members = Members::default();
    if let Some(policy) = policy.filter(|policy| policy.classes_pods()) {
        let name = |class: usize| policy.classes[class].name.clone();
        for placed in &workloads.pods {
            let own = matches!(placed.reason, Reason::Annotation | Reason::Rule);
            let pod = &placed.pod;
            let claims = policy.claimable_in(&pod.namespace).map(name).collect();
            let member = Member {
                class: name(placed.class),
                own,
                claims,
            };
            // A static pod knows itself by the name of its cgroup.
            let in_cgroup = placed
                .cgroup
                .as_ref()
                .and_then(|(_, path)| kubelet::uid_in(path.file_name()?.to_str()?));
            members.pods.extend(
                in_cgroup
                    .into_iter()
                    .chain([kubelet::bare(&pod.uid)])
                    .map(|it| (it, member.clone())),
            );
        }
    }
    if store.members().is_ok_and(|old| old == members) {
        Ok(())
    } else {
        store.save_members(&members)
    }
}

/// Finds a process's class in the order that the marker does.
#[derive(Default)]
pub struct Directory {
    members: Members,
    assigned: Assigned,
}

impl Directory {
    pub fn read(store: &Store) -> Self {
        Self {
            members: store.members().unwrap_or_default(),
            assigned: store.assigned().unwrap_or_default().lasting(),
        }
    }

    pub fn pod_with(&self, uid: &str) -> Option<&Member> {
        self.members.pods.get(&kubelet::bare(uid))
    }

    pub fn pod_above(&self, cgroup: &str) -> Option<&Member> {
        cgroup
            .split('/')
            .filter_map(kubelet::uid_in)
            .find_map(|uid| self.members.pods.get(&uid))
    }

    pub fn class_of(&self, policy: &Policy, cgroup: &str) -> usize {
        let of_pod = self
            .pod_above(cgroup)
            .filter(|pod| pod.own)
            .map(|pod| &pod.class);
        let at = |path: &Path| {
            self.assigned
                .cgroups
                .iter()
                .find(|it| it.cgroup == path)
                .map(|it| &it.class)
        };
        let mut names = of_pod
            .into_iter()
            .chain(Path::new(cgroup).ancestors().filter_map(at));
        names
            .find_map(|name| policy.class_named(name).ok())
            .unwrap_or_else(|| cgroups::class_of(policy, cgroup))
    }
}

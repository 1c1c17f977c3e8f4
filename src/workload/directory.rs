//! Finds a process's class, with the files that any user can read.
//!
//! It asks the same table as the shim does. That is made afresh from the policy here, since the
//! first release publishes none.

use super::{assignments, table};
use crate::placement::{Table, Whereabouts};
use crate::policy::Policy;
use crate::store::Store;
use crate::store::assigned::Assigned;
use crate::store::members::Members;
use tracing::info;

#[derive(Default)]
pub struct Directory {
    members: Members,
    assigned: Assigned,
    published: Table,
}

impl Directory {
    /// A file that cannot be read counts as empty, which leaves the policy's own rules.
    pub fn read(store: &Store) -> Self {
        Self {
            members: store.members().unwrap_or_default(),
            assigned: assignments::live(store.assigned().unwrap_or_default()),
            published: store.class_table(),
        }
    }

    /// Every class in it is one of the policy's.
    pub fn table(&self, policy: &Policy) -> Table {
        let mut cgroups = self.published.cgroups.clone();
        cgroups.retain(|_, cgroup| policy.find_class(&cgroup.class).is_some());
        Table {
            root: self.published.root,
            cgroups,
            ..table::of_paths(policy, &self.members, &self.assigned)
        }
    }

    /// The index of the class of a cgroup, whose path is as the kernel shows it to us.
    pub fn class_of(&self, policy: &Policy, cgroup: &str) -> usize {
        let table = table::of_paths(policy, &self.members, &self.assigned);
        // The agent's pod has a cgroup namespace of its own.
        let place = Whereabouts::of(cgroup, self.published.root);
        let verdict = table.at_path(place.path.as_deref().unwrap_or(cgroup), &[]);
        let class = verdict.and_then(|verdict| policy.find_class(verdict.class));
        let class = class.unwrap_or(policy.default_class);
        info!(
            cgroup,
            class = policy.classes[class].name,
            reason = verdict.map(|verdict| verdict.reason.describe()),
            "found a process's class"
        );
        class
    }
}

//! Assigned cgroups. An assignment lasts as long as its cgroup does, and no longer.

use crate::policy::cgroups;
use crate::store::assigned::Assigned;

/// Drops the assignments whose cgroups have gone. All stay if the cgroup tree cannot be found.
pub fn live(mut assigned: Assigned) -> Assigned {
    if !assigned.cgroups.is_empty()
        && let Ok(root) = cgroups::root()
    {
        assigned
            .cgroups
            .retain(|assignment| assignment.lasts(&root));
    }
    assigned
}

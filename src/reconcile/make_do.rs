//! Narrows a wanted state to what can be had, so that one missing NIC or busy GPU does not hold up the rest.

use crate::gpu::{goal, plan::Plan};
use crate::policy::Direction::{Egress, Ingress};
use crate::reconcile::observe::Observed;
use crate::reconcile::want::Wanted;

impl Wanted {
    /// Returns the refusals, in words.
    pub(super) fn make_do(&mut self, seen: &Observed) -> Vec<String> {
        let mut obstacles: Vec<String> = self
            .refusals
            .drain(..)
            .map(|refusal| format!("{refusal:#}"))
            .collect();

        // A NIC that has lost its carrier has no speed, and keeps its tree.
        let mut as_seen = seen.net.as_wanted();
        for path in self
            .unsized_links
            .iter()
            .flat_map(|index| [(*index, Egress), (*index, Ingress)])
        {
            self.net.trees.extend(as_seen.trees.remove_entry(&path));
            self.net.redirects.extend(as_seen.redirects.take(&path.0));
        }
        for path in &self.taken {
            self.net.trees.remove(path);
            self.net
                .redirects
                .retain(|index| (*index, Ingress) != *path);
        }

        let disruptive = self.gpu.disruptive;
        self.gpu.goals.retain(|uuid, goal| {
            let alone = Plan::new(
                &goal::Wanted {
                    goals: [(uuid.clone(), goal.clone())].into(),
                    disruptive,
                },
                &seen.gpu,
            );
            obstacles.extend(alone.refusals.iter().map(|refusal| format!("{refusal:#}")));
            obstacles.extend(
                alone
                    .unseen
                    .iter()
                    .map(|gpu| format!("{gpu}: the driver will not list its instances")),
            );
            alone.refusals.is_empty() && alone.unseen.is_empty()
        });
        obstacles
    }
}

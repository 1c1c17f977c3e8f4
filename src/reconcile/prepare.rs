//! Everything that is known before the first write.

use crate::gpu::picture::Picture;
use crate::policy::Policy;
use crate::policy::workloads::Workloads;
use crate::queue;
use crate::reconcile::Disruption;
use crate::reconcile::observe::{Node, Observed, Scope};
use crate::reconcile::pending;
use crate::reconcile::plan::{Change, Plan};
use crate::reconcile::target::{Destination, Release, Target};
use crate::reconcile::want::{Wanted, want};
use crate::reconcile::weights::Overrides;
use crate::store::{Boot, Damaged, State, Store};
use crate::workload::{self as members, Assigned};
use anyhow::{Result, anyhow};
use serde::Serialize;
use std::time::{Duration, Instant};

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub changed: bool,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub layouts: Vec<Picture>,
    /// An apply that waits to be confirmed.
    pub pending: Option<pending::Report>,
    /// What kept an unattended change from being whole. They are among the warnings too.
    #[serde(skip)]
    pub obstacles: Vec<String>,
}

pub struct Prepared {
    pub node: Node,
    pub state: State,
    pub boot: Boot,
    /// With `overrides` imposed.
    pub policy: Option<Policy>,
    pub overrides: Overrides,
    pub workloads: Workloads,
    /// The assignments to store, unless they stay.
    pub assigned: Option<Assigned>,
    pub seen: Observed,
    pub observed_at: Instant,
    pub wanted: Wanted,
    pub plan: Plan,
    /// The marker matters here, and we may not look at it.
    pub marker_unknown: bool,
    pods_hidden: bool,
    /// The state to store, and that in words, unless it stays.
    pub next: Option<(State, Change)>,
    pub confirm_within: Option<Duration>,
    pub damaged: bool,
    /// The GPU queue lacks the weights of a policy that stays, as after a reboot.
    pub queue_drift: Option<Change>,
    assignment: Option<Change>,
    obstacles: Vec<String>,
}

impl Prepared {
    pub fn new(store: &Store, target: Target, allowed: &[Disruption]) -> Result<Self> {
        let mut warnings = Vec::new();
        let (state, damaged) = match store.state() {
            Err(error)
                if error.is::<Damaged>()
                    && matches!(target, Target::Policy(..) | Target::Nothing) =>
            {
                warnings.push(
                    "the stored state is damaged, so there is no earlier policy to roll back to"
                        .into(),
                );
                (State::default(), true)
            }
            state => (state?, false),
        };
        let boot = store.boot()?;
        let ledger = match store.ledger(&boot) {
            Err(error) if error.is::<Damaged>() => {
                warnings.push(
                    "gpus.json is damaged, so every MIG instance counts as someone else's".into(),
                );
                Store::fresh_ledger(&boot)
            }
            ledger => ledger?,
        };
        let stored_assigned = store.assigned()?;
        let pods = store.pods()?;
        let (assigned, assignment) = members::settle(&stored_assigned, &target);

        let unattended = target.unattended();
        let removes = matches!(target, Target::Nothing);
        let confirm_within = if let Target::Policy(_, _, time) = target {
            time
        } else {
            None
        };
        let Destination {
            old,
            unreadable,
            policy,
            overrides,
            mut next,
            release,
            gpus,
        } = Destination::of(target, &state, &boot, damaged)?;
        let sweep = boot.unfinished(&state).is_some() || damaged || unreadable || removes;
        let either = |test: fn(&Policy) -> bool| old.iter().chain(&policy).any(test);
        // Starting NVML can take seconds, so a change that leaves the GPUs alone does without.
        let releases = !matches!(release, Release::None) && !ledger.gpus.is_empty();
        let gpus = gpus.unwrap_or(releases || policy.iter().any(|policy| !policy.gpus.is_empty()));
        let mut node = Node::open(
            Scope {
                network: sweep || either(|policy| !policy.links.is_empty()),
                gpus,
            },
            ledger,
        )?;

        let resolve = |policy| {
            Workloads::resolve(
                policy,
                pods.as_deref().unwrap_or_default(),
                &assigned.cgroups,
            )
        };
        let workloads = policy.as_ref().map(resolve).unwrap_or_default();
        let observed_at = Instant::now();
        let seen = node.observe()?;
        let mut wanted = want(policy.as_ref(), &workloads, &mut node, &seen, allowed)?;
        wanted.warnings.extend(warnings);
        release.add_goals(&mut wanted, &node.ledger, &seen);
        let obstacles = if unattended {
            wanted.make_do(&seen)
        } else {
            Vec::new()
        };
        if let Some(lapse) = next
            .as_mut()
            .filter(|_| state.lapse.is_none())
            .and_then(|(next, _)| next.lapse.as_mut())
        {
            lapse.left.extend(obstacles.iter().cloned());
        }
        let mut plan = Plan::new(&wanted, &seen, &boot.clsacts);
        wanted.warnings.append(&mut plan.gpu.warnings);
        wanted.refusals.append(&mut plan.gpu.refusals);

        let new_policy = next
            .as_ref()
            .is_some_and(|(_, change)| change.target == "policy");
        if confirm_within.is_some() {
            let why = (damaged || unreadable)
                .then(|| "replacing a stored policy that cannot be read".into());
            let why = plan
                .irreversible()
                .map(|change| format!("\"{change}\""))
                .or(why);
            wanted.refusals.extend(
                why.map(|why| anyhow!("{why} cannot be undone, so --confirm-within refuses it")),
            );
        }
        let queue_drift =
            (next.is_none() && queue::is_stale(store, policy.as_ref())).then(|| Change {
                action: "change",
                target: "GPU queue".into(),
                detail: "weights and limits".into(),
            });
        Ok(Self {
            marker_unknown: seen.marker_hidden
                && (wanted.marker.is_some() || either(Policy::needs_marker)),
            pods_hidden: pods.is_none(),
            assigned: (assigned != stored_assigned).then_some(assigned),
            // Mending drift leaves no other policy to go back to.
            confirm_within: confirm_within.filter(|_| new_policy),
            queue_drift,
            assignment,
            obstacles,
            overrides,
            workloads,
            node,
            state,
            boot,
            policy,
            seen,
            observed_at,
            wanted,
            plan,
            next,
            damaged,
        })
    }

    pub fn outcome(&mut self) -> Result<Outcome> {
        let mut refusals = std::mem::take(&mut self.wanted.refusals);
        // An invalid policy comes first, since it decides the exit code.
        refusals.sort_by_key(|refusal| !refusal.is::<crate::policy::Invalid>());
        if let Some(refusal) = refusals.into_iter().next() {
            return Err(refusal);
        }
        let mut changes = self.plan.changes();
        changes.extend(self.queue_drift.clone());
        changes.extend(self.assignment.clone());
        changes.extend(self.next.as_ref().map(|(_, change)| change.clone()));
        Ok(Outcome {
            changed: !changes.is_empty(),
            changes,
            warnings: [&self.obstacles[..], &self.wanted.warnings].concat(),
            layouts: self
                .plan
                .gpu
                .courses
                .iter()
                .filter_map(Picture::of)
                .collect(),
            pending: self
                .state
                .pending
                .as_ref()
                .map(|pending| pending.report(&self.boot)),
            obstacles: self.obstacles.clone(),
        })
    }

    /// What we lack the privilege to read, and so to plan for.
    pub fn unseen(&self) -> Vec<String> {
        let gpus = self
            .plan
            .gpu
            .unseen
            .iter()
            .map(|gpu| format!("the MIG state of {gpu}"));
        let others = [
            (self.marker_unknown, "the marker"),
            (self.pods_hidden, "the list of pods"),
        ];
        others
            .into_iter()
            .filter(|(hidden, _)| *hidden)
            .map(|(_, what)| what.into())
            .chain(gpus)
            .collect()
    }
}

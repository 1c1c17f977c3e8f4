//! What a command asks for, and the policy and stored state that follow from it.

use crate::gpu::goal::{self, Goal};
use crate::gpu::ledger::Ledger;
use crate::policy::workloads::Assignment;
use crate::policy::{Policy, Source};
use crate::reconcile::observe::Observed;
use crate::reconcile::pending::Lapse;
use crate::reconcile::plan::{self, Change};
use crate::reconcile::want::Wanted;
use crate::reconcile::weights::{self, Edit, Overrides};
use crate::store::{Boot, State};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::time::Duration;

pub enum Target {
    /// With a time, it is rolled back unless it is confirmed by then.
    Policy(Source, Policy, Option<Duration>),
    Nothing,
    Previous,
    /// The stored policy, with these runtime weights, and without those that have expired.
    Weights(Vec<Edit>),
    /// The stored policy, to measure drift against.
    Current {
        gpus: bool,
    },
    /// The stored policy, or the one before it if it is past the time to be confirmed.
    Mend {
        gpus: bool,
    },
    /// As `Mend`, but even going back leaves the GPUs alone, for when they make it fail.
    Rescue,
    /// The last confirmed policy.
    Restore,
    /// The stored policy, with this cgroup's assignment replaced.
    Assign(PathBuf, Option<Assignment>),
}

impl Target {
    /// Nobody is at hand to clear an obstacle, so what can be done is done.
    pub(super) fn unattended(&self) -> bool {
        matches!(
            self,
            Self::Mend { .. } | Self::Rescue | Self::Restore | Self::Assign(..)
        )
    }
}

pub(super) struct Destination {
    /// The stored policy, if it can be read.
    pub old: Option<Policy>,
    pub unreadable: bool,
    /// With `overrides` imposed.
    pub policy: Option<Policy>,
    pub overrides: Overrides,
    /// The state to store, and that in words, unless it stays.
    pub next: Option<(State, Change)>,
    pub release: Release,
    /// Whether to look at the GPUs, unless that follows from the policy.
    pub gpus: Option<bool>,
}

impl Destination {
    pub fn of(target: Target, state: &State, boot: &Boot, damaged: bool) -> Result<Self> {
        let stored = match (&target, &state.current) {
            (Target::Policy(source, policy, _), Some(applied))
                if applied.source.text == source.text =>
            {
                Ok(Some(policy.clone()))
            }
            _ => state.policy(),
        };
        let old = stored.as_ref().ok().and_then(Option::clone);
        let unreadable = stored.is_err();
        let lapsed = state.pending.as_ref().filter(|pending| match target {
            Target::Mend { .. } | Target::Rescue => pending.time_left(boot).is_zero(),
            _ => matches!(target, Target::Restore),
        });
        // An interrupted change never became current, so going back means going to the stored policy.
        let unfinished = boot.unfinished(state).is_some_and(|journal| !journal.mends);
        let goes_back = lapsed.is_some() || matches!(target, Target::Previous) && !unfinished;

        let (release, gpus) = match target {
            Target::Rescue => (Release::None, Some(false)),
            _ if goes_back && matches!(state.history.last(), Some(None)) => (Release::All, None),
            _ if goes_back => (old.clone().map_or(Release::None, Release::Of), None),
            Target::Nothing => (Release::All, None),
            Target::Previous | Target::Mend { .. } | Target::Restore if unfinished => {
                (Release::Since(state.generation), None)
            }
            Target::Current { gpus } => (Release::None, Some(gpus)),
            Target::Weights(_) | Target::Assign(..) | Target::Mend { gpus: false } => {
                (Release::None, Some(false))
            }
            _ => (Release::None, None),
        };
        let lapse = state
            .lapse
            .clone()
            .filter(|_| !matches!(target, Target::Policy(..)));
        let edits = if let Target::Weights(edits) = &target {
            edits.clone()
        } else {
            Vec::new()
        };
        let (policy, next) = match target {
            _ if goes_back => {
                let next = state
                    .rolled_back()
                    .context("roll back: no earlier policy is on record")?;
                let skips_gpus =
                    matches!(target, Target::Rescue) && old.iter().any(|it| !it.gpus.is_empty());
                let left = skips_gpus
                    .then(|| "the GPUs could not be put back".into())
                    .into_iter()
                    .collect();
                (
                    next.policy()?,
                    Some(State {
                        lapse: lapsed.map(|_| Lapse {
                            at: weights::unix_millis(),
                            left,
                        }),
                        ..next
                    }),
                )
            }
            Target::Policy(source, policy, _) => {
                let next = (old.as_ref() != Some(&policy)).then(|| state.advanced_to(Some(source)));
                (Some(policy), next)
            }
            Target::Nothing => (
                None,
                (state.current.is_some() || damaged).then(|| state.advanced_to(None)),
            ),
            _ => (stored?, None),
        };

        let settle =
            |stored| weights::settle(stored, policy.as_ref(), &edits, weights::unix_millis());
        let earlier = state
            .pending
            .iter()
            .filter(|_| goes_back)
            .flat_map(|pending| settle(&pending.overrides));
        let overrides: Overrides = earlier.chain(settle(&state.overrides)).collect();
        let next = next.map(|mut next| {
            next.history.retain(|_| !damaged);
            (next, plan::policy_change(old.as_ref(), policy.as_ref()))
        });
        let reweighed = || {
            let detail = weights::describe(&state.overrides, &overrides, policy.as_ref());
            let next = State {
                generation: state.generation + 1,
                lapse,
                ..state.clone()
            };
            (
                next,
                Change {
                    action: "change",
                    target: "weights".into(),
                    detail,
                },
            )
        };
        let mut next = next.or_else(|| (overrides != state.overrides).then(reweighed));
        next.iter_mut()
            .for_each(|(next, _)| next.overrides = overrides.clone());
        let policy = policy.map(|policy| weights::impose(&overrides, policy));
        Ok(Self {
            old,
            unreadable,
            policy,
            overrides,
            next,
            release,
            gpus,
        })
    }
}

/// Which GPUs lose what we put on them, unless the policy gives them a goal of its own.
pub(super) enum Release {
    None,
    All,
    /// Those that the policy being rolled back laid out.
    Of(Policy),
    /// Those that an interrupted change, begun at this generation, was the first to touch.
    Since(u64),
}

impl Release {
    pub fn add_goals(&self, wanted: &mut Wanted, ledger: &Ledger, seen: &Observed) {
        for (uuid, record) in &ledger.gpus {
            let gpu = seen.gpu.gpus.iter().find(|gpu| gpu.id.uuid == *uuid);
            let released = match self {
                Self::None => false,
                Self::All => true,
                Self::Of(policy) => gpu
                    .and_then(|gpu| goal::entry_for(policy, gpu))
                    .is_some_and(|it| it.mig.is_some()),
                Self::Since(generation) => record.since == *generation,
            };
            if released && gpu.is_some() {
                wanted
                    .gpu
                    .goals
                    .entry(uuid.clone())
                    .or_insert(Goal::Released);
            } else if released {
                wanted.warnings.push(format!(
                    "{uuid} cannot be reached, so what gpuwfq put on it stays"
                ));
            }
        }
    }
}

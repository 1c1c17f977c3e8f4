//! The slow work, kept from the thread that follows pods: starting NVML and asking Prometheus each take seconds.

use super::{Part, Shared, child};
use crate::policy::Policy;
use crate::reconcile;
use crate::reconcile::Target;
use crate::store::Store;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// NVML is closed in between, because holding it open blocks a GPU's reset.
const GPUS_EVERY: Duration = Duration::from_secs(300);
/// While something is in the way, such as a driver that has not loaded yet.
const GPUS_RETRY: Duration = Duration::from_secs(30);

pub fn keep_up(shared: Arc<Shared>) -> Result<()> {
    let mut gpus_due = Instant::now();
    let mut tune_due = shared
        .options
        .tune_every
        .map(|every| Instant::now() + every);
    loop {
        sleep(
            tune_due
                .unwrap_or(gpus_due)
                .min(gpus_due)
                .saturating_duration_since(Instant::now()),
        );
        let policy = shared
            .store
            .state()
            .and_then(|state| state.policy())
            .ok()
            .flatten();
        if gpus_due <= Instant::now() {
            let obstacles = policy
                .as_ref()
                .filter(|it| !it.gpus.is_empty())
                .map_or(Ok(Vec::new()), |_| mend_gpus(&shared));
            let obstacles = obstacles.unwrap_or_else(|error| vec![format!("{error:#}")]);
            gpus_due = Instant::now()
                + if obstacles.is_empty() {
                    GPUS_EVERY
                } else {
                    GPUS_RETRY
                };
            shared.complain(Part::Gpus, obstacles);
        }
        if tune_due.is_some_and(|due| due <= Instant::now()) {
            let said = policy
                .as_ref()
                .map_or(Ok(Vec::new()), |policy| tune(&shared, policy));
            shared.complain(
                Part::Tune,
                said.unwrap_or_else(|error| vec![format!("tune: {error:#}")]),
            );
            tune_due = shared
                .options
                .tune_every
                .map(|every| Instant::now() + every);
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Survey {
    mendable: bool,
    obstacles: Vec<String>,
}

/// What the GPUs add to the drift. It takes no lock.
pub fn survey_gpus(store: &Store) -> Result<Survey> {
    let preview = |gpus| reconcile::preview(store, Target::Mend { gpus }, &[]);
    let all = preview(true)?;
    let network = preview(false)?;
    Ok(Survey {
        mendable: all
            .changes
            .iter()
            .any(|change| !network.changes.contains(change)),
        obstacles: all
            .obstacles
            .into_iter()
            .filter(|it| !network.obstacles.contains(it))
            .collect(),
    })
}

/// Returns what is in the way.
fn mend_gpus(shared: &Shared) -> Result<Vec<String>> {
    let survey: Survey = serde_json::from_value(child::ask(&["agent", "--survey-gpus"])?)?;
    if survey.mendable {
        shared.announce(&reconcile::change(
            &shared.store,
            Target::Mend { gpus: true },
            &[],
        )?);
    }
    Ok(survey.obstacles)
}

fn tune(shared: &Shared, policy: &Policy) -> Result<Vec<String>> {
    if policy.classes.iter().all(|class| class.tune.is_none()) {
        return Ok(Vec::new());
    }
    let outcome = crate::tune::step(&shared.store, &shared.node_name(), None, false)?.outcome;
    shared.announce(&outcome);
    Ok(outcome.warnings)
}

//! An apply that is rolled back unless it is confirmed in time.

use crate::reconcile::Target;
use crate::reconcile::change;
use crate::reconcile::weights::{self, Overrides};
use crate::sched::shared::now;
use crate::store::{Boot, State, Store};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::thread::sleep;
use std::time::Duration;

const GLANCE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    boot_id: String,
    /// On that boot's monotonic clock, so that setting the time cannot move it.
    deadline: u64,
    /// The runtime weights from before, which come back with their policy.
    pub overrides: Overrides,
}

impl Pending {
    pub fn new(boot: &Boot, time: Duration, overrides: Overrides) -> Self {
        Self {
            boot_id: boot.id().into(),
            deadline: now() + time.as_nanos() as u64,
            overrides,
        }
    }

    pub fn time_left(&self, boot: &Boot) -> Duration {
        Duration::from_nanos(if self.boot_id == boot.id() {
            self.deadline.saturating_sub(now())
        } else {
            0
        })
    }

    pub fn report(&self, boot: &Boot) -> Report {
        let left = self.time_left(boot);
        Report {
            until: weights::spell(weights::unix_millis() + left.as_millis() as u64),
            seconds_left: left.as_secs_f64(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub until: String,
    pub seconds_left: f64,
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.seconds_left == 0.0 {
            return f.write_str(
                "an apply is past its time and not yet rolled back; run `gpuwfq restore` or `gpuwfq confirm`",
            );
        }
        write!(
            f,
            "an apply rolls back in {:.0} s unless `gpuwfq confirm` follows",
            self.seconds_left.ceil()
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lapse {
    /// In Unix milliseconds.
    pub at: u64,
    /// What could not be put back.
    pub left: Vec<String>,
}

impl std::fmt::Display for Lapse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "the last apply was not confirmed, and was rolled back at {}",
            weights::spell(self.at)
        )?;
        self.left
            .iter()
            .try_for_each(|left| write!(f, "; but {left}"))
    }
}

/// Returns whether there was an apply to confirm.
pub fn confirm(store: &Store) -> Result<bool> {
    let _lock = store.lock()?;
    let state = store.state()?;
    if let Some(lapse) = &state.lapse {
        bail!("too late: {lapse}");
    }
    // The generation stays, so that an interrupted change's journal still counts.
    let was_pending = state.pending.is_some();
    if was_pending {
        store.save_state(&State {
            pending: None,
            ..state
        })?;
    }
    Ok(was_pending)
}

/// The timer, for when the applying command has finished or died. Returns once nothing is pending.
pub fn keep_watch(store: &Store) -> Result<()> {
    let attempts = || {
        [
            Target::Mend { gpus: false },
            Target::Mend { gpus: false },
            Target::Rescue,
        ]
    };
    let mend = || {
        attempts()
            .into_iter()
            .any(|target| change(store, target, &[]).is_ok())
    };
    // Half of a change can cut a node off as well as all of it.
    if store.state().is_ok_and(|state| {
        store
            .boot()
            .is_ok_and(|boot| boot.unfinished(&state).is_some())
    }) {
        mend();
    }
    while let Some(pending) = store.state()?.pending {
        let left = pending.time_left(&store.boot()?);
        sleep(if left.is_zero() && !mend() {
            RETRY
        } else {
            left.min(GLANCE)
        });
    }
    Ok(())
}

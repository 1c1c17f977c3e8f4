//! What the answering thread and the main thread share, and the main thread's part of the work.
//!
//! Whatever may block is done here: writing the loader out, and reporting. A plugin that cannot do
//! its job has a problem, which fails `/readyz`. An ungoverned container is only a warning, since
//! restarting the agent would not mend it.

use super::roster::Roster;
use super::supplies::{self, PolicyCache};
use crate::agent::shared::{Part, Shared};
use crate::run::delivery;
use crate::store::heartbeat::Nri;
use anyhow::Result;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Any more between two passes of the main thread are not reported.
const MAX_FAULTS: usize = 8;

#[derive(Default)]
pub(super) enum Link {
    #[default]
    Starting,
    /// With the runtime's name and version.
    Up(String),
    /// With the cause.
    Down(String),
}

#[derive(Default)]
pub(super) struct Notes {
    pub link: Link,
    /// Unknown if the runtime is outside our PID namespace.
    pub runtime_pid: Option<i32>,
    /// It is `None` until a runtime has listed its containers, and outlasts the connection.
    pub roster: Option<Roster>,
    faults: Vec<String>,
}

impl Notes {
    /// Notes something that went wrong once.
    pub fn add_fault(&mut self, fault: String) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(fault);
        }
    }
}

pub struct Plugin {
    pub(super) socket: PathBuf,
    pub(super) policy: PolicyCache,
    notes: Mutex<Notes>,
}

impl Plugin {
    /// Writes this build's loader out, so that the first container finds it.
    pub fn new(shared: &Shared, socket: PathBuf) -> Self {
        // The first pass tries again, and reports a failure.
        _ = delivery::install(&shared.store);
        Self {
            socket,
            policy: PolicyCache::default(),
            notes: Mutex::default(),
        }
    }

    /// Nothing that can block is done under this lock.
    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the runtime's GPU pods to the agent's list, for the coming pass to publish.
    pub fn share_pods(&self, shared: &Shared) {
        let pods = self.notes().roster.as_ref().map(Roster::pods);
        if let Some(pods) = pods {
            shared.pods().replace_runtime_pods(pods);
        }
    }

    /// Mends what containers mount, and reports how the plugin stands.
    pub fn tend(&self, shared: &Shared) -> Nri {
        let mut problems = Vec::new();
        if let Err(error) = self.check_supplies(shared) {
            problems.push(format!("new GPU containers are ungoverned: {error:#}"));
        }

        let mut report = Nri::default();
        // A container that is newer than the pass must still be reported by its pod's name.
        let mut pods = shared.pods().all();
        let mut notes = self.notes();
        match &notes.link {
            Link::Starting => {}
            Link::Up(runtime) => report.runtime = Some(runtime.clone()),
            Link::Down(cause) => problems.push(format!(
                "no connection to NRI at {}, so new GPU containers are ungoverned: {cause}",
                self.socket.display()
            )),
        }
        if let Some(roster) = &notes.roster {
            report.governed = roster.count_governed();
            report.ungoverned = roster.ungoverned();
            if !report.ungoverned.is_empty() {
                pods.extend(roster.pods());
            }
        }
        let faults = std::mem::take(&mut notes.faults);
        drop(notes);

        for fault in faults {
            shared.warn(&fault);
        }
        shared.set_problems(Part::Nri, problems);
        let warnings = report.ungoverned.iter().map(|it| it.warning(&pods));
        shared.set_problems(Part::Containers, warnings.collect());
        report
    }

    fn check_supplies(&self, shared: &Shared) -> Result<()> {
        let store = &shared.store;
        if supplies::mounts(store, None).is_err() {
            delivery::install(store)?;
        }
        let runtime_pid = self.notes().runtime_pid;
        supplies::mounts(store, runtime_pid)?;
        self.policy.forget_failure();
        self.policy.get(store)?;
        Ok(())
    }
}

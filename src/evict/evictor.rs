//! An eviction and a restoration from start to end, under the eviction lock.

use super::driver::Driver;
use super::process::{self, Process};
use super::protocol::State;
use super::survey::{self, Survey};
use super::{errors, resume};
use crate::queue::holds;
use crate::store::Store;
use crate::store::evictions::{self, Evicted, Stage};
use anyhow::Result;
use std::fs::File;
use std::time::{Duration, Instant};
use tracing::info;

/// Another command may be copying the memory of eight GPUs.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// The right to evict and restore, for as long as it is kept.
pub struct Evictor<'a> {
    store: &'a Store,
    // This comes before the lock, so that its worker is killed before the lock is released.
    driver: Driver,
    _lock: File,
}

pub struct Eviction {
    /// All of the class that is evicted now.
    pub processes: Vec<Evicted>,
    pub was_held: bool,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Restoration {
    pub restored: Vec<Evicted>,
    /// Each has a `problem`, and stays in the record.
    pub left: Vec<Evicted>,
}

impl<'a> Evictor<'a> {
    pub fn new(store: &'a Store, driver: Driver) -> Result<Self> {
        Ok(Self {
            store,
            driver,
            _lock: store.lock_within("eviction.lock", LOCK_TIMEOUT)?,
        })
    }

    /// Evicts the class, and holds it for `time` from then.
    pub fn evict(&mut self, class: &str, time: Duration) -> Result<Eviction> {
        let recorded = evictions::of_class(self.store, class)?;
        let earlier_hold = holds::set(self.store, class, Some(time))?;
        let began = Instant::now();

        let mut survey = Survey::default();
        if let Err(failure) = self.take_memory(class, &recorded, &mut survey) {
            info!(
                class,
                cause = format!("{failure:#}"),
                "undoing the eviction"
            );
            let left = self.undo(class, &recorded, survey);
            // The hold ends last, so that nothing launches into a process that is half restored.
            let hold = earlier_hold.and_then(|hold| hold.checked_sub(began.elapsed()));
            let hold_failure = holds::set(self.store, class, hold).err();
            return Err(errors::called_off(class, &failure, &left, hold_failure));
        }

        let Survey {
            resident: mut evicted,
            checkpointed,
            mut warnings,
        } = survey;
        evicted.extend(checkpointed);
        evicted.retain(|process| !process.program.has_ended());
        if let Err(error) = process::record(self.store, class, &evicted) {
            warnings.push(format!(
                "`status` will show this eviction as unfinished: {error:#}"
            ));
        }
        // Copying may have used up much of the hold.
        if let Err(error) = holds::set(self.store, class, Some(time)) {
            warnings.push(format!("the hold may end early: {error:#}"));
        }
        let processes = evicted.into_iter().map(|process| process.entry).collect();
        Ok(Eviction {
            processes,
            was_held: earlier_hold.is_some(),
            warnings,
        })
    }

    /// On failure, `survey` has the processes that may have been touched.
    fn take_memory(
        &mut self,
        class: &str,
        recorded: &[Evicted],
        survey: &mut Survey,
    ) -> Result<()> {
        let found = survey::take(self.store, &mut self.driver, class, recorded)?;
        let all = found.resident.iter().chain(&found.checkpointed);
        process::record(self.store, class, all)?;
        *survey = found;
        self.lock_all(&mut survey.resident)?;
        self.checkpoint_all(&mut survey.resident)
    }

    /// A process that ends meanwhile is no failure, here or in [`Self::checkpoint_all`].
    fn lock_all(&mut self, processes: &mut [Process]) -> Result<()> {
        for process in processes {
            if process.known != Some(State::Running) {
                continue;
            }
            let result = self.driver.lock(&process.program);
            if let Err(failure) = process.note(result, State::Locked)
                && !process.program.has_ended()
            {
                return Err(errors::call_failed("lock", &process.entry, &failure));
            }
        }
        Ok(())
    }

    fn checkpoint_all(&mut self, processes: &mut [Process]) -> Result<()> {
        for process in processes {
            let bytes = process.entry.total_bytes();
            let result = self.driver.checkpoint(&process.program, bytes);
            if let Err(failure) = process.note(result, State::Checkpointed)
                && !process.program.has_ended()
            {
                return Err(errors::call_failed("checkpoint", &process.entry, &failure));
            }
            process.entry.state = Stage::Evicted;
        }
        Ok(())
    }

    /// Lets the resident processes run again, and returns those that do not. What an earlier
    /// eviction took stays taken.
    fn undo(&mut self, class: &str, recorded: &[Evicted], mut survey: Survey) -> Vec<Evicted> {
        if survey.resident.is_empty() {
            return Vec::new();
        }
        resume::resume(&mut self.driver, &mut survey.resident);
        let mut entries = recorded.to_vec();
        for process in &survey.resident {
            entries.retain(|entry| entry.pid != process.entry.pid);
        }
        let left = Restoration::of(survey.resident).left;
        entries.extend(left.iter().cloned());
        // A record that names too many is harmless.
        _ = evictions::save(self.store, class, entries);
        left
    }

    /// Restores every recorded process of the class that can be. The hold is the caller's to end.
    pub fn restore(&mut self, class: &str) -> Result<Restoration> {
        let mut processes = Vec::new();
        for mut entry in evictions::of_class(self.store, class)? {
            let Some(program) = entry.open() else {
                continue;
            };
            let known = match entry.state {
                Stage::Evicted => Some(State::Checkpointed),
                Stage::Evicting | Stage::Restoring | Stage::Failed => None,
            };
            // On a retry, `status` goes on saying what is in the way.
            if entry.problem.is_none() {
                entry.state = Stage::Restoring;
            }
            processes.push(Process {
                program,
                entry,
                known,
            });
        }
        // They are in the record already, so a full disk is no reason to leave them evicted.
        _ = process::record(self.store, class, &processes);
        resume::resume(&mut self.driver, &mut processes);
        let restoration = Restoration::of(processes);
        _ = evictions::save(self.store, class, restoration.left.clone());
        Ok(restoration)
    }
}

impl Restoration {
    fn of(processes: Vec<Process>) -> Self {
        let mut restoration = Self::default();
        for process in processes {
            if process.program.has_ended() {
                continue;
            }
            match process.known {
                Some(State::Running) => restoration.restored.push(process.entry),
                _ => restoration.left.push(process.entry),
            }
        }
        restoration
    }
}

//! Frees a held class's GPU memory, and gives it back.
//!
//! The driver *locks* a process, which drains its work and blocks its CUDA calls, and then
//! *checkpoints* it, which moves its GPU memory to the host. *Restore* and *unlock* undo those.
//!
//! - The class is held first, and all its processes are locked before any is checkpointed.
//! - A process is in the record before it is touched, so a release finds it whenever we die.
//! - An eviction takes all of the class or none of it.
//! - A class that is in the record and not held is due to be restored. The timer sees to that.
//! - One lock, apart from the store's, covers the record and every call that changes a process.

mod cuda;
mod driver;
mod host_memory;
mod process;
mod protocol;
mod resume;
mod survey;
pub mod timer;
pub mod worker;

use crate::queue::holds;
use crate::reconcile::BetweenStates;
use crate::store::Store;
use crate::store::evictions::{self, Evicted, Stage};
use anyhow::{Error, Result, anyhow, bail};
pub use driver::Driver;
use process::Process;
use protocol::{Failure, State, code};
use std::fs::File;
use std::time::{Duration, Instant};
use survey::Survey;

/// Another command may be copying the memory of eight GPUs.
const LOCK_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// The right to evict and restore, for as long as it is kept.
pub struct Evictor<'a> {
    store: &'a Store,
    // Declared before the lock, so that its worker is killed before the lock is let go.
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
            _lock: store.lock_within("eviction.lock", LOCK_PATIENCE)?,
        })
    }

    /// Evicts the class, and holds it for `time` from then.
    pub fn evict(&mut self, class: &str, time: Duration) -> Result<Eviction> {
        let recorded = evictions::of_class(self.store, class)?;
        let earlier_hold = holds::set(self.store, class, Some(time))?;
        let began = Instant::now();

        let mut survey = Survey::default();
        if let Err(failure) = self.take_memory(class, &recorded, &mut survey) {
            let left = self.undo(class, &recorded, survey);
            // Last, so that nothing launches into a process that is half restored.
            let hold = earlier_hold.and_then(|hold| hold.checked_sub(began.elapsed()));
            let unheld = holds::set(self.store, class, hold);
            return Err(explain(class, &failure, &left, unheld.err()));
        }

        let Survey {
            mut resident,
            absent,
            mut warnings,
        } = survey;
        resident.extend(absent);
        resident.retain(|process| !process.program.has_ended());
        if let Err(error) = process::record(self.store, class, &resident) {
            warnings.push(format!(
                "`status` will show this eviction as unfinished: {error:#}"
            ));
        }
        // Copying may have used up much of the hold.
        if let Err(error) = holds::set(self.store, class, Some(time)) {
            warnings.push(format!("the hold may end early: {error:#}"));
        }
        let processes = resident.into_iter().map(|process| process.entry).collect();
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
        process::record(
            self.store,
            class,
            found.resident.iter().chain(&found.absent),
        )?;
        *survey = found;

        for process in survey
            .resident
            .iter_mut()
            .filter(|process| process.known == Some(State::Running))
        {
            let result = self.driver.lock(&process.program);
            if let Err(failure) = process.note(result, State::Locked)
                && !process.program.has_ended()
            {
                bail!(
                    "lock {}: {failure}; {}",
                    process.entry,
                    likely_cause(&failure)
                );
            }
        }
        for process in &mut survey.resident {
            let result = self
                .driver
                .checkpoint(&process.program, process.entry.total_bytes());
            if let Err(failure) = process.note(result, State::Checkpointed)
                && !process.program.has_ended()
            {
                bail!(
                    "checkpoint {}: {failure}; {}",
                    process.entry,
                    likely_cause(&failure)
                );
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
        let is_resident = |entry: &Evicted| {
            survey
                .resident
                .iter()
                .any(|process| process.entry.pid == entry.pid)
        };
        let mut entries: Vec<Evicted> = recorded
            .iter()
            .filter(|entry| !is_resident(entry))
            .cloned()
            .collect();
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
            let known = (entry.state == Stage::Evicted).then_some(State::Checkpointed);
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
        for process in processes
            .into_iter()
            .filter(|process| !process.program.has_ended())
        {
            match process.known {
                Some(State::Running) => restoration.restored.push(process.entry),
                _ => restoration.left.push(process.entry),
            }
        }
        restoration
    }
}

/// The error that exits 4. `done` says what did happen.
pub fn still_evicted(done: &str, class: &str, left: &[Evicted]) -> Error {
    let mut message = format!("{done}, but these processes of class {class} are not running:");
    for process in left {
        message += &format!(
            "\n  {process}: {}",
            process.problem.as_deref().unwrap_or("it is still evicted")
        );
    }
    if left.iter().any(|process| process.state != Stage::Failed) {
        message += &format!(
            "\nThey stay restorable. gpuwfq keeps trying while the class is not held, and \
             `gpuwfq preempt {class} --release` tries at once"
        );
    }
    BetweenStates(message).into()
}

fn explain(class: &str, failure: &Error, left: &[Evicted], hold_failure: Option<Error>) -> Error {
    let failure = format!("evict class {class}: {failure:#}");
    if !left.is_empty() {
        return still_evicted(
            &format!("{failure}. The eviction was called off"),
            class,
            left,
        );
    }
    match hold_failure {
        None => anyhow!("{failure}. The eviction was called off, and the class is as it was"),
        Some(error) => {
            let remedy = format!("run `gpuwfq preempt {class} --release`");
            BetweenStates(format!(
                "{failure}. The class may still be held ({error:#}); {remedy}"
            ))
            .into()
        }
    }
}

fn likely_cause(failure: &Failure) -> &'static str {
    match failure.code() {
        Some(code::NOT_READY) => {
            "its work did not finish in time, perhaps waiting for a peer; try a longer --timeout"
        }
        Some(code::OUT_OF_MEMORY) => "the host has too little memory for it; free some",
        Some(_) => {
            "the driver cannot checkpoint every program, such as one with managed or IPC memory; use --signal"
        }
        None => "it may be stopped or waiting for a peer; try a longer --timeout",
    }
}

//! `evictions.json`: the record of the processes whose GPU memory `preempt --evict` has taken.
//!
//! A process is entered before the first driver call that changes it, and stays until it runs
//! again or ends. So the record may name too many, never too few. It says whom to ask the driver
//! about, and the driver says what state each is in.

use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use super::process::Program;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;

const FORMAT: Format = Format {
    name: "evictions.json",
    version: 1,
    folder: Folder::Run,
    mode: WORLD_READABLE,
};

#[derive(Debug, Default, Serialize, Deserialize)]
struct Evictions {
    processes: Vec<Evicted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evicted {
    pub class: String,
    pub pid: u32,
    pub name: String,
    pub state: Stage,
    /// What it had on each GPU or MIG device, by UUID. This is empty if NVML did not say.
    pub memory_bytes: BTreeMap<String, u64>,
    /// Why the last attempt to restore it failed.
    pub problem: Option<String>,
    /// These two tell it from another process with the same id.
    started: String,
    pid_namespace: u64,
}

/// How far gpuwfq had come with a process when it last wrote the record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Evicting,
    Evicted,
    Restoring,
    /// The driver has given up on it.
    Failed,
}

/// Process ids mean something only within this namespace.
pub fn pid_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |found| found.ino())
}

/// The recorded processes that are alive in our PID namespace.
pub fn current(store: &Store) -> Result<Vec<Evicted>> {
    let record: Evictions = store.read_stamped(&FORMAT)?;
    let mut processes = record.processes;
    processes.retain(|process| process.open().is_some());
    Ok(processes)
}

pub fn of_class(store: &Store, class: &str) -> Result<Vec<Evicted>> {
    let mut processes = current(store)?;
    processes.retain(|process| process.class == class);
    Ok(processes)
}

/// Replaces one class's entries. The caller holds the eviction lock.
pub fn save(store: &Store, class: &str, processes: Vec<Evicted>) -> Result<()> {
    let mut record: Evictions = store.read_stamped(&FORMAT)?;
    // We cannot tell whether another namespace's processes have ended.
    record
        .processes
        .retain(|old| old.class != class || old.pid_namespace != pid_namespace());
    record.processes.extend(processes);
    store.write_stamped(&FORMAT, &record)
}

impl Evicted {
    pub fn new(class: &str, program: &Program) -> Self {
        Self {
            class: class.into(),
            pid: program.pid,
            name: program.name(),
            state: Stage::Evicting,
            memory_bytes: BTreeMap::new(),
            problem: None,
            started: program.started.clone(),
            pid_namespace: pid_namespace(),
        }
    }

    /// Returns `None` if the process has ended, or belongs to another PID namespace.
    pub fn open(&self) -> Option<Program> {
        if self.pid_namespace != pid_namespace() {
            return None;
        }
        Program::reopen(self.pid, &self.started)
    }

    /// Returns `None` if NVML gave no size.
    pub fn total_bytes(&self) -> Option<u64> {
        self.memory_bytes
            .values()
            .copied()
            .reduce(u64::saturating_add)
    }

    /// What `status` says of it, unless it is evicted and meant to be.
    pub fn warning(&self, is_held: bool) -> Option<String> {
        let class = &self.class;
        let release = format!("run `gpuwfq preempt {class} --release`");
        match (self.state, &self.problem) {
            (Stage::Evicted, None) if is_held => None,
            (Stage::Failed, Some(problem)) => {
                Some(format!("{self} of class {class} is lost: {problem}"))
            }
            (_, Some(problem)) => Some(format!(
                "{self} of class {class} is not restored: {problem}"
            )),
            (Stage::Evicting, None) => Some(format!(
                "{self} is part-way evicted; if that lasts, {release}"
            )),
            (_, None) => Some(format!(
                "{self} is not restored yet; if that lasts, {release}"
            )),
        }
    }
}

impl fmt::Display for Evicted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

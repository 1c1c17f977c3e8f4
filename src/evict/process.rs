//! A process that is being evicted or restored, and what is known of it.

use super::protocol::{Failure, State};
use crate::store::Store;
use crate::store::evictions::{self, Evicted};
use crate::store::process::Program;
use anyhow::Result;
use tracing::info;

pub struct Process {
    pub program: Program,
    /// What the record says of it, or is about to.
    pub entry: Evicted,
    /// Its state when we last knew it. A call that failed may have done part of its work.
    pub known: Option<State>,
}

impl Process {
    /// Notes the result of a call that leads to `state`.
    pub fn note(&mut self, result: Result<(), Failure>, state: State) -> Result<(), Failure> {
        let pid = self.entry.pid;
        let class = &self.entry.class;
        match &result {
            Ok(()) => {
                info!(pid, class, ?state, "changed a process's CUDA state");
                self.known = Some(state);
            }
            Err(failure) => {
                info!(pid, class, ?state, %failure, "could not change a process's CUDA state");
                self.known = None;
            }
        }
        result
    }
}

/// Makes these the class's entries in the record.
pub fn record<'a>(
    store: &Store,
    class: &str,
    processes: impl IntoIterator<Item = &'a Process>,
) -> Result<()> {
    let entries = processes.into_iter().map(|process| process.entry.clone());
    evictions::save(store, class, entries.collect())
}

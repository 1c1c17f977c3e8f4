//! Brings processes back to running, from whatever state the driver says that they are in.
//!
//! It serves both a release and the undoing of a failed eviction. One process's trouble never keeps
//! another from running.

use super::driver::Driver;
use super::process::Process;
use super::protocol::{State, code};
use crate::store::evictions::{Evicted, Stage};
use anyhow::{Context, Result, bail};
use indicatif::DecimalBytes;
use tracing::info;

const LOST: &str = "the driver cannot bring it back; end it and start it again";

/// Afterwards each process that is not running has a `problem`.
pub fn resume(driver: &mut Driver, processes: &mut [Process]) {
    let unanswered = resume_once(driver, processes.iter_mut().collect());
    // A rank may not answer while its peer is locked, so it is asked again now that peers run.
    let is_running = |process: &Process| process.known == Some(State::Running);
    if processes.iter().any(is_running) {
        let again = processes
            .iter_mut()
            .filter(|process| unanswered.contains(&process.entry.pid));
        resume_once(driver, again.collect());
    }
}

/// Returns the ids of the processes whose state could not be read.
fn resume_once(driver: &mut Driver, mut processes: Vec<&mut Process>) -> Vec<u32> {
    processes.retain(|process| process.known != Some(State::Running));
    let unanswered = read_states(driver, &mut processes);
    // Ranks wait for each other, so all get their memory before any runs.
    for process in &mut processes {
        if process.known == Some(State::Checkpointed)
            && let Err(error) = restore(driver, process)
        {
            note_problem(driver, process, format!("{error:#}"));
        }
    }
    for process in &mut processes {
        if process.known == Some(State::Locked) {
            let result = driver.unlock(&process.program);
            if let Err(failure) = process.note(result, State::Running) {
                note_problem(driver, process, format!("unlock it: {failure}"));
            }
        }
    }
    for process in processes {
        update_entry(process);
    }
    unanswered
}

/// Returns the ids of the processes whose state is still unknown.
fn read_states(driver: &mut Driver, processes: &mut [&mut Process]) -> Vec<u32> {
    let mut unanswered = Vec::new();
    for process in processes {
        process.entry.problem = None;
        match driver.state(&process.program) {
            Ok(state) => process.known = Some(state),
            // The driver refuses a call that does not suit the state, so the last known one is
            // safe to try.
            Err(_) if process.known.is_some() => {}
            Err(failure) => {
                process.entry.problem = Some(format!("read its state: {failure}"));
                unanswered.push(process.entry.pid);
            }
        }
    }
    unanswered
}

fn restore(driver: &mut Driver, process: &mut Process) -> Result<()> {
    check_room(driver, &process.entry)?;
    let result = driver.restore(&process.program, process.entry.total_bytes());
    match process.note(result, State::Locked) {
        Err(failure) if failure.code() == Some(code::OUT_OF_MEMORY) => {
            bail!("its GPU is too full to take it back: {failure}; free GPU memory")
        }
        other => other.context("restore it"),
    }
}

/// On driver 580, a restore that runs out of memory is reported to spoil every later attempt. So
/// none is made until the memory is there.
fn check_room(driver: &mut Driver, entry: &Evicted) -> Result<()> {
    if entry.memory_bytes.is_empty() {
        return Ok(());
    }
    let free = driver.free_memory().context("read the GPUs' free memory")?;
    for (device, needed) in &entry.memory_bytes {
        if let Some(free) = free.get(device)
            && free < needed
        {
            bail!(
                "{device} is too full to take it back: it needs {}, and {} is free; \
                 free GPU memory",
                DecimalBytes(*needed),
                DecimalBytes(*free)
            );
        }
    }
    Ok(())
}

/// After a call that failed, only the driver knows what became of the process.
fn note_problem(driver: &mut Driver, process: &mut Process, problem: String) {
    info!(
        pid = process.entry.pid,
        problem, "leaving a process for a later attempt"
    );
    process.entry.problem = Some(problem);
    if process.known.is_none() {
        process.known = driver.state(&process.program).ok();
    }
}

/// Makes the process's entry in the record agree with its last known state.
fn update_entry(process: &mut Process) {
    let entry = &mut process.entry;
    match process.known {
        Some(State::Running) => entry.problem = None,
        Some(State::Checkpointed) => entry.state = Stage::Evicted,
        Some(State::Failed) => {
            entry.state = Stage::Failed;
            entry.problem = Some(LOST.into());
        }
        Some(State::Other(state)) => {
            entry.problem = Some(format!("the driver is busy with it (state {state})"))
        }
        Some(State::Locked) | None => entry.state = Stage::Restoring,
    }
}

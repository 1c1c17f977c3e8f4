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

const LOST: &str = "the driver cannot bring it back; end it and start it again";

/// Afterwards each process that is not running has a `problem`.
pub fn resume(driver: &mut Driver, processes: &mut [Process]) {
    let unanswered = round(driver, processes.iter_mut().collect());
    // A rank may not answer while its peer is locked, so it is asked again now that peers run.
    if processes
        .iter()
        .any(|process| process.known == Some(State::Running))
    {
        round(
            driver,
            processes
                .iter_mut()
                .filter(|process| unanswered.contains(&process.entry.pid))
                .collect(),
        );
    }
}

/// Returns the ids of those whose state could not be read.
fn round(driver: &mut Driver, mut processes: Vec<&mut Process>) -> Vec<u32> {
    let mut unanswered = Vec::new();
    processes.retain(|process| process.known != Some(State::Running));
    for process in &mut processes {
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
    // Ranks wait for each other, so all get their memory before any runs.
    for process in processes
        .iter_mut()
        .filter(|process| process.known == Some(State::Checkpointed))
    {
        if let Err(error) = restore(driver, process) {
            give_up_for_now(driver, process, format!("{error:#}"));
        }
    }
    for process in processes
        .iter_mut()
        .filter(|process| process.known == Some(State::Locked))
    {
        let result = driver.unlock(&process.program);
        if let Err(failure) = process.note(result, State::Running) {
            give_up_for_now(driver, process, format!("unlock it: {failure}"));
        }
    }
    processes.into_iter().for_each(describe);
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
                "{device} is too full to take it back: it needs {}, and {} is free; free GPU memory",
                DecimalBytes(*needed),
                DecimalBytes(*free)
            );
        }
    }
    Ok(())
}

/// After a call that failed, only the driver knows what became of the process.
fn give_up_for_now(driver: &mut Driver, process: &mut Process, problem: String) {
    process.entry.problem = Some(problem);
    if process.known.is_none() {
        process.known = driver.state(&process.program).ok();
    }
}

/// Brings its entry up to date.
fn describe(process: &mut Process) {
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

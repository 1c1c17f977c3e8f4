//! Finds the processes that an eviction covers, and refuses before any is touched if one cannot go.
//!
//! It covers those of the class that are in the record, and those that have the shim loaded and use
//! CUDA. A *resident* process is one that still has its GPU memory.

use super::driver::Driver;
use super::host_memory;
use super::process::Process;
use super::protocol::{Failure, State, Tenant, code};
use crate::run::programs;
use crate::store::Store;
use crate::store::evictions::{Evicted, Stage};
use crate::store::process::Program;
use anyhow::{Result, bail};
use tracing::debug;

#[derive(Default)]
pub struct Survey {
    pub resident: Vec<Process>,
    /// The processes that were checkpointed before this eviction.
    pub checkpointed: Vec<Process>,
    pub warnings: Vec<String>,
}

/// `recorded` are the class's entries from earlier evictions.
pub fn take(
    store: &Store,
    driver: &mut Driver,
    class: &str,
    recorded: &[Evicted],
) -> Result<Survey> {
    let mut survey = Survey::default();
    // Without NVML the sizes are unknown, which is warned of below.
    let tenants = driver.tenants().unwrap_or_default();

    let is_new = |program: &Program| recorded.iter().all(|entry| entry.pid != program.pid);
    let newcomers = programs::governed(store, class).filter(is_new);
    for program in recorded.iter().filter_map(Evicted::open).chain(newcomers) {
        let earlier = recorded.iter().find(|entry| entry.pid == program.pid);
        let listed: Vec<&Tenant> = tenants
            .iter()
            .filter(|tenant| tenant.pid == program.pid)
            .collect();
        if let Some(process) = examine(driver, class, program, earlier, &listed)? {
            survey.add(process, earlier, &listed)?;
        }
    }
    survey.check_host_memory()?;
    Ok(survey)
}

/// Asks the driver about one process. Returns `None` if it has ended or does not use CUDA.
/// `earlier` is its entry in the record, and `listed` is what NVML says of it.
fn examine(
    driver: &mut Driver,
    class: &str,
    program: Program,
    earlier: Option<&Evicted>,
    listed: &[&Tenant],
) -> Result<Option<Process>> {
    let entry = match earlier {
        Some(entry) => entry.clone(),
        None => Evicted::new(class, &program),
    };
    if listed.iter().any(|tenant| tenant.is_mps_client) {
        // A checkpoint that fails may wreck its process, so this is not left to the driver.
        bail!(
            "{entry} is an MPS client, for which checkpoints are not known to work; use --signal"
        );
    }
    let state = match driver.state(&program) {
        Ok(state) => state,
        Err(_) if program.has_ended() => return Ok(None),
        Err(failure) if means_no_cuda(&failure) && listed.is_empty() && earlier.is_none() => {
            debug!(
                pid = program.pid,
                "passing over a process that does not use CUDA"
            );
            return Ok(None);
        }
        Err(failure) => {
            bail!("read the state of {entry}: {failure}; it may be stopped, or beyond this driver")
        }
    };
    debug!(pid = program.pid, class, ?state, "found a process to evict");
    Ok(Some(Process {
        program,
        entry,
        known: Some(state),
    }))
}

/// A job's shells and data loaders are governed too. The header names no one error for them.
fn means_no_cuda(failure: &Failure) -> bool {
    matches!(
        failure.code(),
        Some(code::NOT_INITIALIZED | code::INVALID_VALUE | code::NOT_FOUND)
    )
}

impl Survey {
    fn check_host_memory(&mut self) -> Result<()> {
        let mut copies = Vec::new();
        for Process { entry, .. } in &self.resident {
            match entry.total_bytes() {
                Some(bytes) => copies.push((entry.pid, bytes)),
                None => self.warnings.push(format!(
                    "NVML gives no size for {entry}, so room for it goes unchecked"
                )),
            }
        }
        host_memory::check(&copies)
    }

    fn add(
        &mut self,
        mut process: Process,
        earlier: Option<&Evicted>,
        listed: &[&Tenant],
    ) -> Result<()> {
        let is_recorded = earlier.is_some();
        let entry = &mut process.entry;
        entry.problem = None;
        match process.known {
            Some(State::Checkpointed) => {
                if !is_recorded {
                    self.warnings.push(format!(
                        "{entry} was checkpointed already, and will be restored with the rest"
                    ));
                }
                entry.state = Stage::Evicted;
                self.checkpointed.push(process);
                return Ok(());
            }
            Some(State::Running) => {}
            // An eviction that was interrupted left it so.
            Some(State::Locked) if is_recorded => {}
            Some(State::Failed) => {
                bail!("an earlier checkpoint of {entry} failed for good; end that process")
            }
            _ => bail!("another tool is checkpointing {entry}; try again when it is done"),
        }
        entry.state = Stage::Evicting;
        entry.memory_bytes = listed
            .iter()
            .filter_map(|tenant| Some((tenant.device.clone(), tenant.bytes?)))
            .collect();
        self.resident.push(process);
        Ok(())
    }
}

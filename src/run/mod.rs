//! The environment that brings an unmodified program under the fair queue.
//!
//! `prepare` chooses the program's class, then its devices and MPS limits, and then puts the shim
//! in front of its libcuda. A program with the shim is *governed*. Only what the policy rules out
//! is an error. If anything else is missing, the program is left *ungoverned*, with the reason.

mod class;
mod devices;
mod mps;
pub mod programs;
mod setting;
mod shim;

pub use setting::Setting;

use crate::gpu::mps::Mps;
use crate::gpu::selection::Selection;
use crate::gpu::visible::{Choice, Survey};
use crate::policy::Policy;
use crate::queue;
use crate::sched::CLASS_VARIABLE;
use crate::store::Store;
use crate::store::client_policy::ClientPolicy;
use anyhow::{Context, Result};
use tracing::{debug, info};

/// `class` and `instance` are what `--class` and `--instance` gave.
pub fn prepare(store: &Store, class: Option<&str>, instance: Option<usize>) -> Result<Setting> {
    let mut setting = Setting::default();
    match applied_policy(store) {
        Ok(ClientPolicy { policy, warning }) => {
            setting.warnings.extend(warning);
            let index = class::choose(&mut setting, store, &policy, class)?;
            let name = &policy.classes[index].name;
            setting.class = Some(name.clone());
            place(&mut setting, store, &policy, index, instance)?;
            if let Err(why) = govern(&mut setting, store, name) {
                setting.ungoverned = Some(format!("{why:#}"));
            }
        }
        Err(why) => {
            devices::keep(&mut setting, instance, "this program")?;
            setting.ungoverned = Some(format!("{why:#}"));
        }
    }
    Ok(setting)
}

fn applied_policy(store: &Store) -> Result<ClientPolicy> {
    store.client_policy()?.context("no policy is applied")
}

/// Gives the program its class's devices and, under MPS, its limits on them.
fn place(
    setting: &mut Setting,
    store: &Store,
    policy: &Policy,
    index: usize,
    instance: Option<usize>,
) -> Result<()> {
    let class = &policy.classes[index];
    let mps = Mps::find();
    let has_partitions = !policy.gpus.is_empty();
    let needs_sizes = mps.is_running() && class.gpu_memory.is_some();

    let mut survey = None;
    let mut choice = Choice::default();
    // Starting NVML can take seconds, so it is only done for what needs it.
    if has_partitions || needs_sizes {
        debug!(has_partitions, needs_sizes, "reading the GPUs");
        match Survey::take(policy, &store.readable_ledger(), &mps) {
            Ok(taken) => survey = Some(taken),
            Err(error) if has_partitions => choice = Choice::ignoring_partitions(&error),
            Err(error) => debug!(error = format!("{error:#}"), "could not read the GPUs"),
        }
    }
    if has_partitions && let Some(survey) = &survey {
        choice = survey.choose(index, &Selection::from_env());
    }
    let reason_to_keep = match &choice.warning {
        _ if !has_partitions => "the policy has no [[gpu]] entry",
        Some(_) => "the policy's partitions cannot be followed",
        None => "the policy's partitions do not narrow them",
    };
    setting.warnings.extend(choice.warning);

    let owner = format!("class {}", class.name);
    if let Some(survey) = &survey
        && let Some(chosen) = choice.devices
    {
        devices::give(setting, survey, chosen, instance, &owner)?;
    } else {
        info!(
            reason = reason_to_keep,
            "the program keeps the caller's devices"
        );
        devices::keep(setting, instance, &owner)?;
    }
    mps::configure(setting, policy, class, &mps, survey.as_ref());
    Ok(())
}

/// Sets the variables that load the shim and tell it its class.
///
/// If only the queue file is at fault, they are set in spite of the error. The program then has its
/// memory limit and can be held, and it joins the queue once the file is mended.
fn govern(setting: &mut Setting, store: &Store, class: &str) -> Result<()> {
    queue::check_published(store, class)?;
    let folder = shim::install(&store.state_dir)?;
    let run_dir = std::path::absolute(&store.run_dir)?;
    let run_dir = run_dir
        .to_str()
        .context("the run folder's name is not UTF-8")?;

    setting.set(CLASS_VARIABLE, class);
    // Without it, setproctitle would overwrite the variables by which `preempt` knows the program.
    setting.set("SPT_NOENV", "1");
    setting.set(programs::RUN_DIR_VARIABLE, run_dir);
    let library = format!("{folder}/{}", shim::NAME);
    prepend(setting, "LD_PRELOAD", &library, &[':', ' ']);
    prepend(setting, "LD_LIBRARY_PATH", &folder, &[':']);
    queue::check_queue(store)
}

/// Puts `first` in front of the caller's list, and takes out the shim of any outer `run`.
fn prepend(setting: &mut Setting, variable: &'static str, first: &str, separators: &[char]) {
    let old = std::env::var(variable).unwrap_or_default();
    let mut entries = vec![first];
    // An empty list would split into one empty entry, which means the current folder.
    if !old.is_empty() {
        let old_entries = old.split(separators);
        entries.extend(old_entries.filter(|entry| !entry.contains(shim::FOLDER_PREFIX)));
    }
    setting.set(variable, entries.join(":"));
}

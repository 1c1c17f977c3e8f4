//! The environment that brings an unmodified program under the fair queue.

mod devices;
mod mps;
pub mod programs;
mod shim;

use crate::gpu::mps::Mps;
use crate::gpu::selection::Selection;
use crate::gpu::visible::{Choice, Survey};
use crate::policy::{Policy, cgroups};
use crate::queue;
use crate::sched::CLASS_VARIABLE;
use crate::store::Store;
use crate::workload::Directory;
use anyhow::{Context, Result};
use indexmap::IndexMap;
use nix::unistd::{Gid, getgid, getgroups, getuid};
use serde::Serialize;
use std::time::{Duration, Instant};

/// From the downward API, since a container sees only its own part of its cgroup's path.
const POD_VARIABLE: &str = "GPUWFQ_POD_UID";
/// A container can start before the agent has heard of its pod.
const POD_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Default, Serialize)]
pub struct Setting {
    pub class: Option<String>,
    pub environment: IndexMap<&'static str, String>,
    /// Why it would run outside the queue.
    pub ungoverned: Option<String>,
    pub warnings: Vec<String>,
}

/// Fails only for what the policy rules out. Anything else that is missing leaves the program ungoverned.
pub fn prepare(store: &Store, class: Option<&str>, instance: Option<usize>) -> Result<Setting> {
    let mut setting = Setting::default();
    let policy = match store
        .state()
        .and_then(|state| state.policy()?.context("no policy is applied"))
    {
        Ok(policy) => policy,
        Err(why) => {
            devices::keep(&mut setting, instance, "this program")?;
            return Ok(Setting {
                ungoverned: Some(format!("{why:#}")),
                ..setting
            });
        }
    };
    let index = choose_class(store, &policy, class, &mut setting.warnings)?;
    let name = &policy.classes[index].name;
    setting.class = Some(name.clone());
    place(&mut setting, store, &policy, index, instance)?;
    match governing(store, name) {
        Ok(variables) => setting.environment.extend(variables),
        Err(why) => setting.ungoverned = Some(format!("{why:#}")),
    }
    Ok(setting)
}

fn choose_class(
    store: &Store,
    policy: &Policy,
    named: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<usize> {
    let cgroup = cgroups::of_process(std::process::id()).unwrap_or_default();
    let start = Instant::now();
    let mut directory = Directory::read(store);
    let uid = std::env::var(POD_VARIABLE)
        .ok()
        .filter(|_| policy.classes_pods() && directory.pod_above(&cgroup).is_none());
    while uid
        .as_ref()
        .is_some_and(|uid| directory.pod_with(uid).is_none())
    {
        if start.elapsed() > POD_PATIENCE {
            warnings
                .push("the agent does not know this pod, so its class does not count; is the agent running?".into());
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
        directory = Directory::read(store);
    }
    let by_uid = uid.and_then(|uid| directory.pod_with(&uid));
    let own = by_uid.and_then(|pod| policy.class_named(&pod.class).ok());
    let own = own.unwrap_or_else(|| directory.class_of(policy, &cgroup));
    let Some(name) = named else { return Ok(own) };
    // Most containers run as root, whom `users` cannot hold back.
    if by_uid
        .or(directory.pod_above(&cgroup))
        .is_some_and(|pod| pod.claims.iter().all(|it| it != name))
    {
        let class = &policy.classes[own].name;
        warnings.extend(
            (class != name)
                .then(|| format!("this pod may not claim class {name}, so it stays in {class}")),
        );
        return Ok(own);
    }
    let groups: Vec<Gid> = getgroups()?.into_iter().chain([getgid()]).collect();
    let index = policy.class_named(name)?;
    policy.classes[index]
        .admit(getuid(), &groups)
        .map(|()| index)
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
    let whose = format!("class {}", class.name);
    let mps = Mps::find();
    // Starting NVML can take seconds, so it is only done for what needs it.
    let has_partitions = !policy.gpus.is_empty();
    let needs_sizes = mps.is_running() && class.gpu_memory.is_some();
    let survey = (has_partitions || needs_sizes)
        .then(|| Survey::take(policy, &store.readable_ledger(), &mps));

    let choice = match &survey {
        Some(Ok(survey)) if has_partitions => survey.choose(index, &Selection::from_env()),
        Some(Err(error)) if has_partitions => Choice::ignoring_partitions(error),
        _ => Choice::default(),
    };
    setting.warnings.extend(choice.warning);
    let survey = survey.and_then(Result::ok);
    match (&survey, choice.devices) {
        (Some(survey), Some(chosen)) => devices::give(setting, survey, chosen, instance, &whose)?,
        _ => devices::keep(setting, instance, &whose)?,
    }
    mps::configure(setting, policy, class, &mps, survey.as_ref());
    Ok(())
}

fn governing(store: &Store, class: &str) -> Result<[(&'static str, String); 5]> {
    queue::check_usable(store, class)?;
    let folder = shim::install(&store.state_dir)?;
    // In front of what is there, less the shim of an outer `run`.
    let prepend = |name: &'static str, first: String, separators: &[char]| {
        let old = std::env::var(name).unwrap_or_default();
        let rest = old
            .split(separators)
            .filter(|entry| !old.is_empty() && !entry.contains(shim::FOLDER_PREFIX));
        (
            name,
            [first.as_str()]
                .into_iter()
                .chain(rest)
                .collect::<Vec<_>>()
                .join(":"),
        )
    };
    Ok([
        (CLASS_VARIABLE, class.into()),
        // Or setproctitle would overwrite the variables by which `preempt` knows the program.
        ("SPT_NOENV", "1".into()),
        (
            "GPUWFQ_RUN_DIR",
            std::path::absolute(&store.run_dir)?
                .to_str()
                .context("the run folder's name is not UTF-8")?
                .into(),
        ),
        prepend(
            "LD_PRELOAD",
            format!("{folder}/{}", shim::NAME),
            &[':', ' '],
        ),
        prepend("LD_LIBRARY_PATH", folder, &[':']),
    ])
}

//! Chooses the class of the program that `run` starts.
//!
//! A process's *own class* is that of its pod or its cgroup. `--class` *claims* another, which the
//! class's `users` and `groups` must allow. A pod may claim only what its annotation could name,
//! since most containers run as root, whom `users` cannot hold back.

use super::setting::Setting;
use crate::placement::table::Reason;
use crate::placement::{Hints, Table, Whereabouts};
use crate::policy::Policy;
use crate::store::Store;
use crate::workload::Directory;
use anyhow::{Context, Result};
use nix::unistd::{getgid, getgroups, getuid};
use std::time::{Duration, Instant};
use tracing::{debug, info};

/// A container can start before the agent has heard of its pod.
const POD_TIMEOUT: Duration = Duration::from_secs(3);
const POD_POLL: Duration = Duration::from_millis(20);

pub struct Chosen {
    pub index: usize,
    /// Without a claim, the program's class follows where it is.
    pub is_claim: bool,
}

/// `claimed` is what `--class` gave.
pub fn choose(
    setting: &mut Setting,
    store: &Store,
    policy: &Policy,
    claimed: Option<&str>,
) -> Result<Chosen> {
    // The class of an outer `run` is not ours.
    let hints = Hints {
        pod: Hints::of_this_process().pod,
        ..Hints::default()
    };
    let mut table = Directory::read(store).table(policy);
    let place = Whereabouts::of_this_process(table.root);
    if table.awaits_pod(&hints) {
        wait_for_pod(setting, store, policy, &mut table, &place, &hints);
    }
    let own = table
        .class_of(&place, &hints)
        .context("the policy has no default class")?;

    let mut chosen = Chosen {
        index: policy.class_named(own.class)?,
        is_claim: false,
    };
    let mut reason = own.reason.describe();
    match (claimed, own.pod) {
        (None, _) if own.reason == Reason::Hidden => warn_if_unsure(setting, store, &table),
        (None, _) => {}
        (Some(name), Some(pod)) if !pod.claims.iter().any(|claim| claim == name) => {
            if name != own.class {
                setting.warn(format!(
                    "this pod may not claim class {name}, so it stays in {}",
                    own.class
                ));
            }
            reason = "this pod may not claim another";
        }
        (Some(name), _) => {
            chosen = Chosen {
                index: claim(policy, name)?,
                is_claim: true,
            };
            reason = "--class names it, and this user may claim it";
        }
    }
    info!(
        class = policy.classes[chosen.index].name,
        reason,
        cgroup = place.path,
        "chose the program's class"
    );
    Ok(chosen)
}

/// Reads `table` again until the agent has published the pod, or the time is up.
fn wait_for_pod(
    setting: &mut Setting,
    store: &Store,
    policy: &Policy,
    table: &mut Table,
    place: &Whereabouts,
    hints: &Hints,
) {
    debug!(
        uid = hints.pod,
        "looking for this pod among those that the agent published"
    );
    let start = Instant::now();
    while table
        .class_of(place, hints)
        .and_then(|own| own.pod)
        .is_none()
    {
        if start.elapsed() > POD_TIMEOUT {
            setting.warn(
                "the agent does not know this pod, so its class does not count; \
                 is the agent running?",
            );
            return;
        }
        std::thread::sleep(POD_POLL);
        *table = Directory::read(store).table(policy);
    }
}

/// The table has only the ids of the cgroups that there were at the last change. An agent keeps it
/// up to date.
fn warn_if_unsure(setting: &mut Setting, store: &Store, table: &Table) {
    let could_be_another = !table.rules.is_empty() || !table.cgroups.is_empty();
    if could_be_another
        && !store
            .heartbeat()
            .is_ok_and(|heartbeat| heartbeat.is_alive())
    {
        setting.warn(
            "a cgroup namespace hides where this program is, and no class lists its cgroup, so it \
             is in the default class; the agent, or another apply, lists a new cgroup",
        );
    }
}

fn claim(policy: &Policy, name: &str) -> Result<usize> {
    let mut groups = getgroups()?;
    groups.push(getgid());
    let index = policy.class_named(name)?;
    policy.classes[index].admit(getuid(), &groups)?;
    Ok(index)
}

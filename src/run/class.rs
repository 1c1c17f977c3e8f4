//! Chooses the class of the program that `run` starts.
//!
//! A process's *own class* is that of its pod or its cgroup. `--class` *claims* another, which the
//! class's `users` and `groups` must allow. A pod may claim only what its annotation could name,
//! since most containers run as root, whom `users` cannot hold back.

use super::setting::Setting;
use crate::policy::{Policy, cgroups};
use crate::store::Store;
use crate::workload::Directory;
use anyhow::Result;
use nix::unistd::{getgid, getgroups, getuid};
use std::time::{Duration, Instant};
use tracing::{debug, info};

/// It comes from the downward API, since a container sees only its own part of its cgroup's path.
const POD_VARIABLE: &str = "GPUWFQ_POD_UID";
/// A container can start before the agent has heard of its pod.
const POD_TIMEOUT: Duration = Duration::from_secs(3);
const POD_POLL: Duration = Duration::from_millis(20);

/// Where this process runs.
struct Caller {
    cgroup: String,
    /// The classes that its pod may claim. It is `None` outside any known pod.
    pod_claims: Option<Vec<String>>,
    own_class: usize,
    /// Why that is its own class, for the log.
    reason: &'static str,
}

/// Returns the class's index. `claimed` is what `--class` gave.
pub fn choose(
    setting: &mut Setting,
    store: &Store,
    policy: &Policy,
    claimed: Option<&str>,
) -> Result<usize> {
    let caller = identify(setting, store, policy);
    let own_name = &policy.classes[caller.own_class].name;
    let (index, reason) = match (claimed, &caller.pod_claims) {
        (None, _) => (caller.own_class, caller.reason),
        (Some(name), Some(claims)) if !claims.iter().any(|claim| claim == name) => {
            if name != own_name {
                setting.warn(format!(
                    "this pod may not claim class {name}, so it stays in {own_name}"
                ));
            }
            (caller.own_class, "this pod may not claim another")
        }
        (Some(name), _) => (
            claim(policy, name)?,
            "--class names it, and this user may claim it",
        ),
    };
    info!(
        class = policy.classes[index].name,
        reason,
        cgroup = caller.cgroup,
        "chose the program's class"
    );
    Ok(index)
}

fn identify(setting: &mut Setting, store: &Store, policy: &Policy) -> Caller {
    let cgroup = cgroups::of_process(std::process::id()).unwrap_or_default();
    let mut directory = Directory::read(store);
    let mut pod_by_uid = None;
    if policy.classes_pods()
        && directory.pod_above(&cgroup).is_none()
        && let Ok(uid) = std::env::var(POD_VARIABLE)
    {
        wait_for_pod(store, &mut directory, &uid);
        pod_by_uid = directory.pod_with(&uid);
        if pod_by_uid.is_none() {
            setting.warn(
                "the agent does not know this pod, so its class does not count; \
                 is the agent running?",
            );
        }
    }

    let (own_class, reason) = if let Some(pod) = pod_by_uid
        && let Ok(class) = policy.class_named(&pod.class)
    {
        (class, "it is the class of the pod in GPUWFQ_POD_UID")
    } else {
        let class = directory.class_of(policy, &cgroup);
        if class == policy.default_class {
            (
                class,
                "it is the default, and nothing puts this cgroup in another class",
            )
        } else {
            (
                class,
                "a pod, an assignment or a cgroup rule puts this cgroup in it",
            )
        }
    };
    let pod = pod_by_uid.or_else(|| directory.pod_above(&cgroup));
    Caller {
        cgroup,
        pod_claims: pod.map(|pod| pod.claims.clone()),
        own_class,
        reason,
    }
}

/// Reads `directory` again until the agent has published the pod, or the time is up.
fn wait_for_pod(store: &Store, directory: &mut Directory, uid: &str) {
    debug!(
        uid,
        "looking for this pod among those that the agent published"
    );
    let start = Instant::now();
    while directory.pod_with(uid).is_none() && start.elapsed() <= POD_TIMEOUT {
        std::thread::sleep(POD_POLL);
        *directory = Directory::read(store);
    }
}

fn claim(policy: &Policy, name: &str) -> Result<usize> {
    let mut groups = getgroups()?;
    groups.push(getgid());
    let index = policy.class_named(name)?;
    policy.classes[index].admit(getuid(), &groups)?;
    Ok(index)
}

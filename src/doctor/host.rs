//! The kernel, our privileges and the cgroup tree.

use super::Status::{Fail, Skip, Warn};
use super::{Checks, severity};
use crate::policy::{LeafChoice, Policy, cgroups};
use crate::reconcile::trial;
use crate::store::Store;
use nix::unistd::{AccessFlags, access};
use std::fs;

const CAPABILITIES: [(u32, &str); 2] = [(12, "CAP_NET_ADMIN"), (21, "CAP_SYS_ADMIN")];

pub(super) fn examine(checks: &mut Checks, store: &Store, policy: Option<&Policy>) {
    kernel(checks);
    features(checks, policy);
    privileges(checks, store);
    cgroup_tree(checks, policy);
    if let Err(error) = store.state().and_then(|state| state.policy()) {
        checks.add(Fail, "state", format!("{error:#}"), "apply a policy");
    }
}

fn kernel(checks: &mut Checks) {
    let release = nix::sys::utsname::uname()
        .map(|it| it.release().to_string_lossy().into_owned())
        .unwrap_or_default();
    let version: Vec<u32> = release
        .split(['.', '-'])
        .take(2)
        .filter_map(|part| part.parse().ok())
        .collect();
    if version < vec![6, 1] {
        checks.add(
            Warn,
            "kernel",
            format!("Linux {release} is older than any that was tested"),
            "use 6.1 or later",
        );
    }
    checks.otherwise_ok("kernel", format!("Linux {release}"));
}

fn features(checks: &mut Checks, policy: Option<&Policy>) {
    type Feature = (
        &'static str,
        [&'static str; 2],
        fn(&Policy) -> bool,
        &'static str,
    );
    let features: [Feature; 4] = [
        (
            "shaping",
            ["", "leaf = 'fifo'"],
            |it| !it.links.is_empty(),
            "install the sch_htb and cls_u32 modules",
        ),
        (
            "fq_codel",
            ["", "leaf = 'fq_codel'"],
            |it| it.links.iter().any(|link| link.leaf == LeafChoice::FqCodel),
            "install the sch_fq_codel module; without it, each class queues in a short FIFO",
        ),
        (
            "ingress",
            ["", "leaf = 'fifo'\ningress = true"],
            |it| it.links.iter().any(|link| link.ingress),
            "install the ifb, sch_ingress and act_mirred modules, or leave `ingress` off",
        ),
        (
            "marker",
            ["trust_dscp = false", "leaf = 'fifo'"],
            Policy::needs_marker,
            "allow the bpf system call and install the cls_bpf module, or class by DSCP alone",
        ),
    ];
    for (name, [top, link], needed, remedy) in features {
        match trial::attempt(top, link) {
            None => checks.add(
                Skip,
                name,
                "it is tried in a throwaway namespace, which takes root",
                "run as root",
            ),
            Some(Ok(())) => checks.ok(name, "worked in a throwaway namespace"),
            Some(Err(_)) if name == "fq_codel" => {
                checks.add(severity(policy, needed), name, "it is missing", remedy)
            }
            Some(Err(error)) => {
                checks.add(severity(policy, needed), name, format!("{error:#}"), remedy)
            }
        }
    }
}

fn privileges(checks: &mut Checks, store: &Store) {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let lacking = CAPABILITIES
        .iter()
        .filter(|(bit, _)| held.unwrap_or(0) >> bit & 1 == 0)
        .map(|(_, name)| name.to_string());
    let closed = [&store.state_dir, &store.run_dir]
        .into_iter()
        .filter(|folder| {
            folder
                .ancestors()
                .find(|it| it.exists())
                .is_some_and(|nearest| access(nearest, AccessFlags::W_OK).is_err())
        });
    let lacking: Vec<String> = lacking
        .chain(closed.map(|it| format!("leave to write {}", it.display())))
        .collect();
    if !lacking.is_empty() {
        checks.add(
            Warn,
            "privileges",
            format!("this process lacks {}", lacking.join(", ")),
            "run `apply` as root",
        );
    }
    checks.otherwise_ok(
        "privileges",
        "CAP_NET_ADMIN, CAP_SYS_ADMIN, and both folders can be written",
    );
}

fn cgroup_tree(checks: &mut Checks, policy: Option<&Policy>) {
    let has_rules = |policy: &Policy| {
        policy.needs_marker() && policy.classes.iter().any(|it| !it.rules.cgroups.is_empty())
    };
    match cgroups::root() {
        Err(_) => {
            let remedy =
                "boot with systemd.unified_cgroup_hierarchy=1, or match by address or port";
            checks.add(
                severity(policy, has_rules),
                "cgroups",
                "no cgroup v2 tree is mounted",
                remedy,
            );
        }
        // Only the true root lacks this file.
        Ok(root) if root.join("cgroup.type").exists() => {
            let detail = format!("{} is only a part of the tree", root.display());
            checks.add(
                Warn,
                "cgroups",
                detail,
                "in a container, mount the node's /sys/fs/cgroup",
            );
        }
        Ok(root)
            if fs::read_to_string("/proc/self/cgroup")
                .is_ok_and(|table| table.contains(":memory:")) =>
        {
            let detail = format!(
                "v2 is at {}, beside v1, where the kubelet and Slurm may put their work",
                root.display()
            );
            checks.add(
                Warn,
                "cgroups",
                detail,
                "boot with systemd.unified_cgroup_hierarchy=1; pods match by address",
            );
        }
        Ok(root) => checks.ok("cgroups", format!("v2 at {}", root.display())),
    }
}

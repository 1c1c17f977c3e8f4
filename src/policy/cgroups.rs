//! Which cgroups a policy's patterns name.

use super::Policy;
use super::problem::{Fault, fault, quoted};
use anyhow::{Context, Result};
use glob::Pattern;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

pub(super) fn parse_pattern(text: &str) -> Result<String, Fault> {
    let parts: Vec<&str> = text.split('/').filter(|part| !part.is_empty()).collect();
    let refuse = |why: &str, remedy: &str| Err(fault(format!("{} {why}", quoted(text)), remedy));
    let pattern = parts.join("/");
    if parts.is_empty() {
        refuse(
            "would match every process",
            "name a cgroup, or use default_class",
        )
    } else if parts.starts_with(&["sys", "fs", "cgroup"]) {
        refuse(
            "includes the mount point",
            "start below it, as in \"system.slice/vllm.service\"",
        )
    } else if text.len() > 1024
        || text.contains(char::is_control)
        || parts.iter().any(|p| matches!(*p, "." | ".."))
    {
        refuse(
            "is not a cgroup path",
            "write it as /proc/PID/cgroup shows it, without `.` or `..`",
        )
    } else if let Err(error) = Pattern::new(&pattern) {
        refuse(
            &format!("is not a valid glob ({})", error.msg),
            "use `*`, `?`, `[a-z]` or a whole `**`",
        )
    } else {
        Ok(pattern)
    }
}

/// Where the cgroup v2 tree is mounted.
pub fn root() -> Result<PathBuf> {
    // `ip netns exec` hides the mount, but the process that ran it still has it.
    let ancestors = std::iter::successors(parent_of("self"), |pid| parent_of(pid)).take(64);
    mount_seen_by("self", "/")
        .or_else(|| {
            ancestors
                .into_iter()
                .find_map(|pid| mount_seen_by(&pid, &format!("/proc/{pid}/root")))
        })
        .context(
            "find the cgroup v2 tree: it is not mounted; mount it, or match by address or port",
        )
}

fn parent_of(pid: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("PPid:"))
        .map(|pid| pid.trim().to_owned())
}

/// Of several mounts, the one that shows the most of the tree.
fn mount_seen_by(pid: &str, its_root: &str) -> Option<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{pid}/mountinfo")).ok()?;
    let field = |line, index| str::split(line, ' ').nth(index);
    let mounts = table.lines().filter(|line| line.contains(" - cgroup2 "));
    let mut mounts: Vec<_> = mounts
        .filter_map(|line| field(line, 3).zip(field(line, 4)))
        .collect();
    // In a cgroup namespace, a mount of the node's tree starts above our own root, at `/../..`.
    let depth = |subtree: &str| {
        Path::new(subtree)
            .iter()
            .map(|part| if part == ".." { -1 } else { 1 })
            .sum::<i32>()
    };
    mounts.sort_by_key(|(subtree, _)| depth(subtree));
    let mut paths = mounts
        .iter()
        .map(|(_, at)| Path::new(its_root).join(at[1..].replace("\\040", " ")));
    paths.find(|path| path.join("cgroup.controllers").exists())
}

#[derive(Debug, Default)]
pub struct Matches {
    /// By the kernel's cgroup id.
    pub cgroups: BTreeMap<u64, Match>,
    /// Patterns that name no cgroup, with their classes.
    pub unused: Vec<(usize, String)>,
}

#[derive(Debug)]
pub struct Match {
    pub class: usize,
    pub path: PathBuf,
}

/// Expands the patterns against the live tree. A cgroup that several classes name goes to the first.
pub fn resolve(policy: &Policy) -> Result<Matches> {
    let mut matches = Matches::default();
    if policy
        .classes
        .iter()
        .all(|class| class.rules.cgroups.is_empty())
    {
        return Ok(matches);
    }
    let root = root()?;
    let prefix = Pattern::escape(&root.to_string_lossy());
    for (class, rules) in policy.classes.iter().map(|class| &class.rules).enumerate() {
        for pattern in &rules.cgroups {
            let mut used = false;
            // A cgroup may vanish while we look, which is no error.
            for path in glob::glob(&format!("{prefix}/{pattern}"))?.flatten() {
                let Some(found) = fs::metadata(&path).ok().filter(fs::Metadata::is_dir) else {
                    continue;
                };
                // `.*` matches `.` and `..`.
                let inside =
                    !path.components().any(|part| part == Component::ParentDir) && path != root;
                if let Some(path) = path.strip_prefix(&root).ok().filter(|_| inside) {
                    matches.cgroups.entry(found.ino()).or_insert_with(|| Match {
                        class,
                        path: path.into(),
                    });
                    used = true;
                }
            }
            if !used {
                matches.unused.push((class, pattern.clone()));
            }
        }
    }
    Ok(matches)
}

/// The folders in which a cgroup that some pattern names, or a parent of one, could appear.
pub fn nurseries(policy: &Policy, root: &Path) -> BTreeSet<PathBuf> {
    let patterns = policy.classes.iter().flat_map(|class| &class.rules.cgroups);
    let parents: BTreeSet<&Path> = patterns
        .flat_map(|pattern| {
            Path::new(pattern)
                .ancestors()
                .skip((!pattern.ends_with("**")).into())
        })
        .collect();
    let prefix = Pattern::escape(&root.to_string_lossy());
    let expand = |parent: &Path| {
        glob::glob(&format!("{prefix}/{}", parent.display()))
            .into_iter()
            .flatten()
            .flatten()
    };
    parents
        .into_iter()
        .flat_map(expand)
        .filter(|path| path.is_dir())
        .collect()
}

/// A process's cgroup, relative to the root.
pub fn of_process(pid: u32) -> Option<String> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    table
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))
        .map(str::to_owned)
}

/// The class of the deepest match at or above a cgroup, or else the default class.
pub fn class_of(policy: &Policy, cgroup: &str) -> usize {
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    let names = |path: &Path, pattern: &String| {
        Pattern::new(pattern).is_ok_and(|it| it.matches_path_with(path, options))
    };
    let class = |path| {
        policy
            .classes
            .iter()
            .position(|class| class.rules.cgroups.iter().any(|it| names(path, it)))
    };
    let ancestors = Path::new(cgroup)
        .ancestors()
        .filter(|path| !path.as_os_str().is_empty());
    ancestors
        .into_iter()
        .find_map(class)
        .unwrap_or(policy.default_class)
}

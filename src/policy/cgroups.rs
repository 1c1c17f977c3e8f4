//! Which cgroups a policy's patterns name, and where the cgroup tree is.
//!
//! A *pattern* is a glob relative to the cgroup v2 root, and it covers the descendants of what it
//! matches. A cgroup's *id* is its directory's inode number, which is what eBPF sees. Cgroups come
//! and go while we look, so one that vanishes is no error.

use super::model::Policy;
use super::problem::{Fault, fault, quoted};
use crate::placement::Whereabouts;
use anyhow::{Result, bail};
use glob::Pattern;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use tracing::debug;

const MAX_PATTERN_LENGTH: usize = 1024;
/// How many of our ancestors are asked where the tree is mounted.
const MAX_ANCESTORS: usize = 64;

pub(super) fn parse_pattern(text: &str) -> Result<String, Fault> {
    let refuse = |why: &str, remedy: &str| Err(fault(format!("{} {why}", quoted(text)), remedy));
    let components: Vec<&str> = text.split('/').filter(|name| !name.is_empty()).collect();
    if components.is_empty() {
        return refuse(
            "would match every process",
            "name a cgroup, or use default_class",
        );
    }
    if components.starts_with(&["sys", "fs", "cgroup"]) {
        return refuse(
            "includes the mount point",
            "start below it, as in \"system.slice/vllm.service\"",
        );
    }
    let has_dots = components.iter().any(|name| matches!(*name, "." | ".."));
    if has_dots || text.len() > MAX_PATTERN_LENGTH || text.contains(char::is_control) {
        return refuse(
            "is not a cgroup path",
            "write it as /proc/PID/cgroup shows it, without `.` or `..`",
        );
    }
    let pattern = components.join("/");
    if let Err(error) = Pattern::new(&pattern) {
        return refuse(
            &format!("is not a valid glob ({})", error.msg),
            "use `*`, `?`, `[a-z]` or a whole `**`",
        );
    }
    Ok(pattern)
}

/// Where the cgroup v2 tree is mounted.
pub fn root() -> Result<PathBuf> {
    if let Some(mount) = mount_seen_by("self", "/") {
        return Ok(mount);
    }
    // `ip netns exec` hides the mount, but the process that ran it still has it.
    let ancestors = std::iter::successors(parent_of("self"), |pid| parent_of(pid));
    for pid in ancestors.take(MAX_ANCESTORS) {
        if let Some(mount) = mount_seen_by(&pid, &format!("/proc/{pid}/root")) {
            return Ok(mount);
        }
    }
    bail!("find the cgroup v2 tree: it is not mounted; mount it, or match by address or port")
}

fn parent_of(pid: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Some(parent.trim().to_owned())
}

/// Of a process's cgroup2 mounts, finds the one that shows the most of the tree.
fn mount_seen_by(pid: &str, its_root: &str) -> Option<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{pid}/mountinfo")).ok()?;
    let mut mounts = Vec::new();
    for line in table.lines().filter(|line| line.contains(" - cgroup2 ")) {
        let fields: Vec<&str> = line.split(' ').collect();
        if let [_id, _parent, _device, subtree, mount_point, ..] = fields[..] {
            // The kernel writes a space in a path as `\040`.
            let relative = mount_point[1..].replace("\\040", " ");
            mounts.push((subtree_depth(subtree), Path::new(its_root).join(relative)));
        }
    }
    mounts.sort_by_key(|(depth, _)| *depth);
    let mut paths = mounts.into_iter().map(|(_, path)| path);
    paths.find(|path| path.join("cgroup.controllers").exists())
}

/// In a cgroup namespace, a mount of the node's tree starts above our own root, as at `/../..`.
fn subtree_depth(subtree: &str) -> i32 {
    let step = |name| if name == ".." { -1 } else { 1 };
    Path::new(subtree).iter().map(step).sum()
}

#[derive(Debug, Default)]
pub struct Matches {
    /// The cgroups that some pattern names, by id.
    pub cgroups: BTreeMap<u64, Match>,
    /// The patterns that name no cgroup, each after its class.
    pub unused: Vec<(usize, String)>,
}

#[derive(Debug)]
pub struct Match {
    pub class: usize,
    /// The cgroup's path below the root.
    pub path: PathBuf,
}

/// Expands the patterns against the live tree. A cgroup that several classes name goes to the
/// first.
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
    for (index, class) in policy.classes.iter().enumerate() {
        for pattern in &class.rules.cgroups {
            let cgroups = expand(&root, pattern)?;
            debug!(
                class = class.name,
                pattern,
                cgroups = cgroups.len(),
                "expanded a cgroup rule"
            );
            if cgroups.is_empty() {
                matches.unused.push((index, pattern.clone()));
            }
            for (id, path) in cgroups {
                matches
                    .cgroups
                    .entry(id)
                    .or_insert(Match { class: index, path });
            }
        }
    }
    Ok(matches)
}

/// The id and the relative path of each cgroup that a pattern names.
fn expand(root: &Path, pattern: &str) -> Result<Vec<(u64, PathBuf)>> {
    let mut cgroups = Vec::new();
    for path in glob_under(root, pattern)?.flatten() {
        // The pattern `.*` also matches `.` and `..`.
        if path == root || path.components().any(|name| name == Component::ParentDir) {
            continue;
        }
        if let Ok(metadata) = fs::metadata(&path)
            && metadata.is_dir()
            && let Ok(relative) = path.strip_prefix(root)
        {
            cgroups.push((metadata.ino(), relative.to_owned()));
        }
    }
    Ok(cgroups)
}

fn glob_under(root: &Path, pattern: &str) -> Result<glob::Paths, glob::PatternError> {
    let root = Pattern::escape(&root.to_string_lossy());
    glob::glob(&format!("{root}/{pattern}"))
}

/// The directories in which a cgroup that some pattern names, or a parent of one, could appear.
pub fn watched_directories(policy: &Policy, root: &Path) -> BTreeSet<PathBuf> {
    let mut parents = BTreeSet::new();
    for pattern in policy.classes.iter().flat_map(|class| &class.rules.cgroups) {
        parents.extend(Path::new(pattern).ancestors().skip(1));
        // What `**` matches can hold further matches.
        if pattern.ends_with("**") {
            parents.insert(Path::new(pattern));
        }
    }
    let mut directories = BTreeSet::new();
    for parent in parents {
        if let Ok(paths) = glob_under(root, &parent.to_string_lossy()) {
            directories.extend(paths.flatten().filter(|path| path.is_dir()));
        }
    }
    directories
}

/// A process's cgroup, from the root of our own cgroup namespace.
pub fn of_process(pid: u32) -> Option<String> {
    Whereabouts::seen_path(&pid.to_string())
}

/// The id and the path of a cgroup and of those below it, up to `limit` in all.
pub fn subtree(root: &Path, top: &Path, limit: usize) -> Vec<(u64, PathBuf)> {
    let mut cgroups = Vec::new();
    let mut unread = vec![top.to_owned()];
    while cgroups.len() < limit
        && let Some(path) = unread.pop()
    {
        let Ok(metadata) = fs::metadata(root.join(&path)) else {
            continue;
        };
        // Most have no children, and their many files are slow to list.
        if metadata.nlink() > 2 {
            for entry in fs::read_dir(root.join(&path))
                .into_iter()
                .flatten()
                .flatten()
            {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    unread.push(path.join(entry.file_name()));
                }
            }
        }
        cgroups.push((metadata.ino(), path));
    }
    cgroups
}

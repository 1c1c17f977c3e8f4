//! Whether the host has room for what is about to leave the GPUs.
//!
//! The driver copies a process's GPU memory into that process. So the copy must fit in the node's
//! memory and under each cgroup limit above the process, or the kernel would kill something.

use crate::policy::cgroups;
use anyhow::{Context, Result, bail};
use indicatif::DecimalBytes;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The names under which one version of cgroups keeps its memory figures.
struct Files {
    limit: &'static str,
    used: &'static str,
    /// The lines of `memory.stat` for page cache, which the kernel gives up when pressed.
    cache: [&'static str; 2],
}

const VERSIONS: [Files; 2] = [
    Files {
        limit: "memory.max",
        used: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Files {
        limit: "memory.limit_in_bytes",
        used: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// `copies` are process ids, each with the bytes that it will gain.
pub fn check(copies: &[(u32, u64)]) -> Result<()> {
    let meminfo = fs::read_to_string("/proc/meminfo").context("read /proc/meminfo")?;
    let available_kib =
        figure(&meminfo, "MemAvailable:").context("/proc/meminfo has no MemAvailable")?;
    let available = available_kib * 1024;
    let needed = copies
        .iter()
        .map(|(_, bytes)| *bytes)
        .fold(0, u64::saturating_add);
    if needed > available {
        bail!(
            "it has {} on the GPUs, and only {} of host memory is available; free some",
            DecimalBytes(needed),
            DecimalBytes(available)
        );
    }
    let mut by_cgroup = Vec::new();
    for &(pid, bytes) in copies {
        if let Some(cgroup) = memory_cgroup(pid) {
            by_cgroup.push((cgroup, bytes));
        }
    }
    check_cgroups(by_cgroup)
}

fn check_cgroups(copies: impl IntoIterator<Item = (PathBuf, u64)>) -> Result<()> {
    let mut needs = BTreeMap::<PathBuf, u64>::new();
    for (cgroup, bytes) in copies {
        for folder in cgroup.ancestors() {
            *needs.entry(folder.into()).or_default() += bytes;
        }
    }
    for (cgroup, needed) in needs {
        if let Some(room) = room_in(&cgroup)
            && needed > room
        {
            bail!(
                "it has {} on the GPUs, and the limit of {} leaves only {} of host memory; \
                 raise that limit",
                DecimalBytes(needed),
                cgroup.display(),
                DecimalBytes(room)
            );
        }
    }
    Ok(())
}

/// On a node that mounts both versions, the memory controller may still be in the first.
fn memory_cgroup(pid: u32) -> Option<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    match table.lines().find_map(|line| line.split_once(":memory:/")) {
        Some((_, path)) => Some(Path::new("/sys/fs/cgroup/memory").join(path)),
        None => Some(cgroups::root().ok()?.join(cgroups::of_process(pid)?)),
    }
}

/// The bytes that the cgroup can still take, or `None` if it has no limit.
fn room_in(cgroup: &Path) -> Option<u64> {
    let read = |name| fs::read_to_string(cgroup.join(name)).unwrap_or_default();
    let number = |name| read(name).trim().parse::<u64>().ok();
    VERSIONS.iter().find_map(|files| {
        let limit = number(files.limit)?;
        let stat = read("memory.stat");
        let cache = files
            .cache
            .iter()
            .filter_map(|name| figure(&stat, name))
            .sum();
        let kept = number(files.used)?.saturating_sub(cache);
        Some(limit.saturating_sub(kept))
    })
}

/// The number after `name`, on the line that starts with it.
fn figure(table: &str, name: &str) -> Option<u64> {
    for line in table.lines() {
        let mut words = line.split_whitespace();
        if words.next() == Some(name) {
            return words.next()?.parse().ok();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_the_room_under_a_limit_above_them_and_cache_counts_as_room() {
        let layouts = [
            (
                "memory.max",
                "max",
                "memory.current",
                "anon 400\ninactive_file 200\nactive_file 100\n",
            ),
            (
                "memory.limit_in_bytes",
                "9223372036854771712",
                "memory.usage_in_bytes",
                "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n",
            ),
        ];
        for (limit_file, unlimited, used_file, stat) in layouts {
            let job = tempfile::tempdir().unwrap();
            for (name, limit) in [("", "1000"), ("rank0", unlimited), ("rank1", unlimited)] {
                let cgroup = job.path().join(name);
                fs::create_dir_all(&cgroup).unwrap();
                fs::write(cgroup.join(limit_file), format!("{limit}\n")).unwrap();
                fs::write(cgroup.join(used_file), "700\n").unwrap();
                fs::write(cgroup.join("memory.stat"), stat).unwrap();
            }
            let each_gains = |bytes| {
                check_cgroups(["rank0", "rank1"].map(|rank| (job.path().join(rank), bytes)))
            };
            each_gains(300).unwrap();
            let refusal = each_gains(301).unwrap_err().to_string();
            assert!(
                refusal.contains(&format!("{} leaves only 600 B", job.path().display())),
                "{refusal}"
            );
        }
    }
}

//! Where a process is in the cgroup tree, as far as it can tell from inside its namespaces.
//!
//! In a cgroup namespace, `/proc/PID/cgroup` gives a path from the namespace's own root. If the
//! node's whole tree is mounted all the same, the rest of the path is found by a search. If only the
//! namespace's part is mounted, as in a container, the cgroup still has its id.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel gives the first cgroup namespace this inode on every boot.
const FIRST_NAMESPACE: u64 = 0xEFFF_FFFB;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Whereabouts {
    /// From the node's root cgroup, unless a namespace hides that.
    pub path: Option<String>,
    /// The ids of the cgroup and of those above it that can be seen, deepest first.
    pub ids: Vec<u64>,
}

/// A mount of the cgroup v2 tree.
struct Mount {
    point: PathBuf,
    /// How many levels our namespace's root is below the mount's.
    depth: usize,
}

fn read_text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

impl Whereabouts {
    /// What the kernel tells us of a process's cgroup. `process` is its id, or `self`.
    pub fn seen_path(process: &str) -> Option<String> {
        let table = read_text(format!("/proc/{process}/cgroup"));
        let path = table.lines().find_map(|line| line.strip_prefix("0::/"))?;
        Some(path.to_owned())
    }

    /// Works out a path that [`Self::seen_path`] gave. `root` is the id of the node's root cgroup.
    pub fn of(seen: &str, root: u64) -> Self {
        let mount = widest_mount();
        let folder = mount.as_ref().and_then(|mount| mount.folder_of(seen));
        let mut ids = Vec::new();
        let mut below_mount = None;
        if let (Some(mount), Some(folder)) = (&mount, &folder) {
            let visible = folder
                .ancestors()
                .take_while(|it| it.starts_with(&mount.point));
            ids.extend(visible.filter_map(|it| Some(it.metadata().ok()?.ino())));
            below_mount = folder.strip_prefix(&mount.point).ok();
        }
        let namespace = fs::metadata("/proc/self/ns/cgroup");
        let path = if namespace.is_ok_and(|namespace| namespace.ino() == FIRST_NAMESPACE) {
            Some(seen.to_owned())
        } else if ids.last() == Some(&root) {
            below_mount.map(|path| path.to_string_lossy().into_owned())
        } else if mount.is_none() && !seen.is_empty() {
            // The node itself may be a container, and `ip netns exec` hides the mount.
            Some(seen.to_owned())
        } else {
            None
        };
        Self { path, ids }
    }

    pub fn of_this_process(root: u64) -> Self {
        // Without cgroup v2, everything is in the root.
        Self::of(&Self::seen_path("self").unwrap_or_default(), root)
    }
}

/// The mount that shows the most, of those that show all of our namespace.
fn widest_mount() -> Option<Mount> {
    let table = read_text("/proc/self/mountinfo");
    let mut mounts = Vec::new();
    for line in table.lines().filter(|line| line.contains(" - cgroup2 ")) {
        let mut fields = line.split(' ').skip(3);
        let (subtree, point) = (fields.next()?, fields.next()?);
        let steps: Vec<&str> = subtree.split('/').filter(|it| !it.is_empty()).collect();
        if steps.iter().all(|step| *step == "..") {
            // The kernel writes a space in a path as `\040`.
            let point = PathBuf::from(point.replace("\\040", " "));
            // A later mount hides an earlier one in the same place.
            mounts.retain(|earlier: &Mount| earlier.point != point);
            let depth = steps.len();
            mounts.push(Mount { point, depth });
        }
    }
    mounts.retain(|mount| mount.point.join("cgroup.controllers").exists());
    mounts.into_iter().max_by_key(|mount| mount.depth)
}

impl Mount {
    /// The folder of a cgroup, from a path that may start with `..`.
    fn folder_of(&self, seen: &str) -> Option<PathBuf> {
        let mut folder = self.namespaces_root()?;
        for name in seen.split('/').filter(|name| !name.is_empty()) {
            if name == ".." {
                folder.pop();
            } else {
                folder.push(name);
            }
        }
        folder.starts_with(&self.point).then_some(folder)
    }

    /// Of the cgroups at its depth, it is the one under which we find ourselves.
    fn namespaces_root(&self) -> Option<PathBuf> {
        if self.depth == 0 {
            return Some(self.point.clone());
        }
        let mut level = vec![self.point.clone()];
        for _ in 0..self.depth {
            let entries = level.iter().flat_map(fs::read_dir).flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
            level = folders.map(|entry| entry.path()).collect();
        }
        let own = Whereabouts::seen_path("self")?;
        let pid = std::process::id().to_string();
        level.into_iter().find(|candidate| {
            let processes = read_text(candidate.join(&own).join("cgroup.procs"));
            processes.lines().any(|listed| listed == pid)
        })
    }
}

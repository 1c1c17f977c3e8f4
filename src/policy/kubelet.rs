//! Where the kubelet has put each pod's cgroup, with either driver and any `--cgroup-root`.

use super::pods::Pod;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

/// How far below the root `kubepods` is looked for.
const DEPTH: usize = 3;

#[derive(Debug, Default)]
pub struct Tree {
    /// Each cgroup's id and path below the root, by the UID in its name, less any punctuation.
    pods: BTreeMap<String, (u64, PathBuf)>,
    /// The folders in which more could appear.
    pub searched: Vec<PathBuf>,
}

/// The systemd driver writes a UID with underscores.
pub fn bare(uid: &str) -> String {
    uid.replace(['-', '_'], "")
}

/// From `podUID`, or `kubepods-burstable-podUID.slice`.
pub fn uid_in(name: &str) -> Option<String> {
    let last = name
        .strip_suffix(".slice")
        .map_or(Some(name), |slice| slice.rsplit('-').next())?;
    last.strip_prefix("pod").map(bare)
}

impl Tree {
    /// Breadth first, and never inside a pod or a delegated cgroup, where anyone could make a namesake.
    pub fn read(root: &Path) -> Self {
        let mut tree = Self::default();
        let mut queue = VecDeque::from([(PathBuf::new(), false)]);
        while let Some((parent, inside)) = queue.pop_front() {
            let entries = fs::read_dir(root.join(&parent))
                .into_iter()
                .flatten()
                .flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = parent.join(entry.file_name());
                if let Some(uid) = uid_in(&name).filter(|_| inside) {
                    tree.pods.entry(uid).or_insert((entry.ino(), path));
                    continue;
                }
                let inside = inside || name == "kubepods" || name.ends_with("kubepods.slice");
                let unit = name.ends_with(".scope") || name.ends_with(".service");
                if (inside || !unit && path.iter().count() < DEPTH)
                    && entry.metadata().is_ok_and(|it| it.uid() == 0)
                {
                    queue.push_back((path, inside));
                }
            }
            tree.searched.push(root.join(parent));
        }
        tree
    }

    /// For each pod in turn. Anyone can annotate a pod with a hash, so it counts only for a cgroup that nobody has.
    pub fn place(&self, pods: &[Pod]) -> Vec<Option<(u64, PathBuf)>> {
        let mut taken: BTreeSet<String> = pods.iter().map(|pod| bare(&pod.uid)).collect();
        let place = |pod: &Pod| {
            let by_hash = || {
                self.pods.get(
                    &pod.config_hash
                        .as_deref()
                        .map(bare)
                        .filter(|it| taken.insert(it.clone()))?,
                )
            };
            self.pods.get(&bare(&pod.uid)).or_else(by_hash).cloned()
        };
        pods.iter().map(place).collect()
    }
}

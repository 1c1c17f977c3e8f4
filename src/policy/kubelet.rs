//! Where the kubelet has put each pod's cgroup, with either driver and any `--cgroup-root`.
//!
//! A pod's cgroup lies under `kubepods`, and has the pod's UID in its name. The search never enters
//! a pod's cgroup or a delegated one, where anyone could make a cgroup with such a name.

use super::pods::Pod;
use crate::placement::pod_uid::{self, bare};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

/// How far below the root `kubepods` is looked for.
const MAX_DEPTH: usize = 3;

#[derive(Debug, Default)]
pub struct Tree {
    /// Each cgroup's id and path below the root, by the UID in its name, less any punctuation.
    pods: BTreeMap<String, (u64, PathBuf)>,
    /// The directories in which more pods could appear.
    pub searched: Vec<PathBuf>,
}

impl Tree {
    /// Searches breadth first, so of two cgroups with one UID the shallower counts.
    pub fn read(root: &Path) -> Self {
        let mut tree = Self::default();
        let mut queue = VecDeque::from([(PathBuf::new(), false)]);
        while let Some((parent, under_kubepods)) = queue.pop_front() {
            for entry in subdirectories(&root.join(&parent)) {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = parent.join(entry.file_name());
                if under_kubepods && let Some(uid) = pod_uid::in_name(&name) {
                    tree.pods.entry(uid).or_insert((entry.ino(), path));
                    continue;
                }
                let in_kubepods =
                    under_kubepods || name == "kubepods" || name.ends_with("kubepods.slice");
                let is_unit = name.ends_with(".scope") || name.ends_with(".service");
                let may_hold_kubepods = !is_unit && path.iter().count() < MAX_DEPTH;
                if (in_kubepods || may_hold_kubepods) && is_owned_by_root(&entry) {
                    queue.push_back((path, in_kubepods));
                }
            }
            tree.searched.push(root.join(parent));
        }
        tree
    }

    /// Returns the id and path of each pod's cgroup, in the pods' order.
    pub fn place(&self, pods: &[Pod]) -> Vec<Option<(u64, PathBuf)>> {
        let mut taken: BTreeSet<String> = pods.iter().map(|pod| bare(&pod.uid)).collect();
        let mut cgroups = Vec::new();
        for pod in pods {
            let mut cgroup = self.pods.get(&bare(&pod.uid));
            // Anyone can annotate a pod with a hash, so it counts only if no other pod has it.
            if cgroup.is_none()
                && let Some(hash) = pod.config_hash.as_deref().map(bare)
                && !taken.contains(&hash)
            {
                cgroup = self.pods.get(&hash);
                taken.insert(hash);
            }
            cgroups.push(cgroup.cloned());
        }
        cgroups
    }
}

fn subdirectories(path: &Path) -> Vec<fs::DirEntry> {
    let Ok(entries) = fs::read_dir(path) else {
        return Vec::new();
    };
    let is_directory = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    entries.flatten().filter(is_directory).collect()
}

fn is_owned_by_root(entry: &fs::DirEntry) -> bool {
    entry.metadata().is_ok_and(|metadata| metadata.uid() == 0)
}

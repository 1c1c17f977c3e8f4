//! This node's pods, as the agent knows them.
//!
//! They are kept in the order that they got their addresses. A CNI reuses an address before the
//! API server says that its old pod has gone, so the later of two pods with one address has it.
//!
//! The NRI plugin adds the GPU pods that the container runtime has. One of those counts only while
//! the API server does not list it, since the runtime never hears of a change to its labels.

use crate::policy::kubelet::Tree;
use crate::policy::pods::Pod;
use std::collections::BTreeSet;

pub struct PodList {
    pods: Vec<Pod>,
    runtime_pods: Vec<Pod>,
    current: bool,
}

impl PodList {
    pub fn starting_with(pods: Vec<Pod>) -> Self {
        let (runtime_pods, pods) = pods.into_iter().partition(|pod| pod.from_runtime);
        Self {
            pods,
            runtime_pods,
            current: false,
        }
    }

    pub fn all(&self) -> Vec<Pod> {
        // The runtime knows a static pod by its hash.
        let hashes = self.pods.iter().filter_map(|pod| pod.config_hash.as_ref());
        let mut known: BTreeSet<_> = self.pods.iter().map(|pod| &pod.uid).chain(hashes).collect();
        let others = self
            .runtime_pods
            .iter()
            .filter(|pod| known.insert(&pod.uid));
        self.pods.iter().chain(others).cloned().collect()
    }

    /// The pod as the API server last gave it.
    pub fn listed(&self, uid: &str) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.uid == uid)
    }

    pub fn replace_runtime_pods(&mut self, pods: Vec<Pod>) {
        self.runtime_pods = pods;
    }

    /// Returns whether the API server has listed the pods, and is telling us of changes.
    pub fn is_current(&self) -> bool {
        self.current
    }

    pub fn mark_stale(&mut self) {
        self.current = false;
    }

    /// Adds or updates a pod, and returns whether anything that we keep has changed.
    pub fn put(&mut self, mut pod: Pod) -> bool {
        if let Some(index) = self.pods.iter().position(|known| known.uid == pod.uid) {
            let known = &mut self.pods[index];
            pod.had_cgroup = known.had_cgroup;
            if known.addresses == pod.addresses {
                let changed = *known != pod;
                *known = pod;
                return changed;
            }
            self.pods.remove(index);
        }
        self.pods.push(pod);
        true
    }

    /// Returns whether the pod was known.
    pub fn remove(&mut self, uid: &str) -> bool {
        let count = self.pods.len();
        self.pods.retain(|pod| pod.uid != uid);
        self.pods.len() < count
    }

    /// Takes a whole listing, oldest first. Pods that are known keep their places.
    pub fn replace(&mut self, listed: Vec<Pod>) {
        self.pods
            .retain(|known| listed.iter().any(|pod| pod.uid == known.uid));
        for pod in listed {
            self.put(pod);
        }
        self.current = true;
    }

    /// Remembers which pods have had a cgroup, so that losing it shows that they have ended.
    pub fn note_cgroups(&mut self, tree: &Tree) {
        let cgroups = tree.place(&self.pods);
        for (pod, cgroup) in self.pods.iter_mut().zip(cgroups) {
            if cgroup.is_some() {
                pod.had_cgroup = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(uid: &str, address: Option<[u8; 4]>) -> Pod {
        Pod {
            uid: uid.into(),
            addresses: address.into_iter().map(Into::into).collect(),
            ..Pod::default()
        }
    }

    #[test]
    fn the_runtimes_pod_counts_only_while_the_api_server_lacks_it() {
        let from_runtime = |uid| Pod {
            from_runtime: true,
            ..pod(uid, None)
        };
        let mirror = Pod {
            config_hash: Some("b".into()),
            ..pod("mirror", None)
        };
        let mut list = PodList::starting_with(vec![from_runtime("a"), from_runtime("b")]);
        list.replace(vec![pod("a", None)]);
        assert_eq!(list.all(), [pod("a", None), from_runtime("b")]);
        list.replace(vec![mirror.clone()]);
        assert_eq!(list.all(), [mirror.clone(), from_runtime("a")]);
        list.replace_runtime_pods(Vec::new());
        assert_eq!(list.all(), [mirror]);
    }

    #[test]
    fn only_a_new_address_moves_a_pod_to_the_end() {
        let order = |list: &PodList| {
            list.all()
                .iter()
                .map(|pod| pod.uid.as_str())
                .collect::<String>()
        };
        let reused = Some([10, 0, 0, 1]);
        let mut list = PodList::starting_with(Vec::new());
        assert!(list.put(pod("a", None)));
        assert!(list.put(pod("b", reused)));
        assert!(list.put(pod("a", reused)));
        assert!(!list.put(pod("b", reused)));
        assert!(list.put(Pod {
            annotation: Some("serving".into()),
            ..pod("b", reused)
        }));
        assert_eq!(order(&list), "ba");
        list.replace(vec![pod("c", None), pod("a", reused), pod("b", reused)]);
        assert_eq!(order(&list), "bac");
        list.replace(vec![pod("a", reused)]);
        assert!(!list.remove("b"));
        assert!(list.remove("a"));
        assert!(list.all().is_empty());
    }
}

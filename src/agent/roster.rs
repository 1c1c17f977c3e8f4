//! This node's pods, in the order that they got their addresses. The later of two with one address has it.

use crate::policy::kubelet::Tree;
use crate::policy::pods::Pod;

pub struct Roster {
    pods: Vec<Pod>,
    current: bool,
}

impl Roster {
    pub fn starting_with(pods: Vec<Pod>) -> Self {
        Self {
            pods,
            current: false,
        }
    }

    pub fn pods(&self) -> &[Pod] {
        &self.pods
    }

    /// The API server has listed them, and is telling us of changes.
    pub fn is_current(&self) -> bool {
        self.current
    }

    pub fn lose_touch(&mut self) {
        self.current = false;
    }

    /// Returns whether anything that we keep has changed.
    pub fn put(&mut self, mut pod: Pod) -> bool {
        if let Some(at) = self.pods.iter().position(|old| old.uid == pod.uid) {
            pod.had_cgroup = self.pods[at].had_cgroup;
            if self.pods[at].addresses == pod.addresses {
                return std::mem::replace(&mut self.pods[at], pod) != self.pods[at];
            }
            self.pods.remove(at);
        }
        self.pods.push(pod);
        true
    }

    pub fn remove(&mut self, uid: &str) -> bool {
        self.pods.extract_if(.., |pod| pod.uid == uid).count() > 0
    }

    /// A whole list, oldest first.
    pub fn replace(&mut self, listed: Vec<Pod>) {
        self.pods
            .retain(|old| listed.iter().any(|pod| pod.uid == old.uid));
        listed.into_iter().for_each(|pod| _ = self.put(pod));
        self.current = true;
    }

    pub fn note_cgroups(&mut self, tree: &Tree) {
        let places = tree.place(&self.pods);
        self.pods
            .iter_mut()
            .zip(places)
            .for_each(|(pod, place)| pod.had_cgroup |= place.is_some());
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
    fn only_a_new_address_moves_a_pod_to_the_end() {
        let order = |roster: &Roster| {
            roster
                .pods()
                .iter()
                .map(|pod| pod.uid.as_str())
                .collect::<String>()
        };
        let reused = Some([10, 0, 0, 1]);
        let mut roster = Roster::starting_with(Vec::new());
        assert!(
            roster.put(pod("a", None))
                && roster.put(pod("b", reused))
                && roster.put(pod("a", reused))
        );
        assert!(!roster.put(pod("b", reused)));
        assert!(roster.put(Pod {
            annotation: Some("serving".into()),
            ..pod("b", reused)
        }));
        assert_eq!(order(&roster), "ba");
        roster.replace(vec![pod("c", None), pod("a", reused), pod("b", reused)]);
        assert_eq!(order(&roster), "bac");
        roster.replace(vec![pod("a", reused)]);
        assert!(!roster.remove("b") && roster.remove("a") && roster.pods().is_empty());
    }
}

//! The GPU containers that the runtime has, and their pods.
//!
//! Each connection starts with the runtime's whole list, which replaces this one. So nothing here
//! needs to be stored.

use super::api::{Container, PodSandbox};
use crate::policy::pods::{self, ANNOTATION, Pod};
use crate::store::heartbeat::UngovernedContainer;
use std::collections::BTreeMap;

/// Further ones are still adjusted, and only go unreported.
const MAX_ENTRIES: usize = 4096;
/// Kubernetes allows no longer name.
const MAX_NAME_CHARS: usize = 253;

pub enum Standing {
    Governed,
    /// With the reason.
    Ungoverned(String),
}

struct Entry {
    sandbox: String,
    name: String,
    standing: Standing,
}

#[derive(Default)]
pub struct Roster {
    /// By the sandbox's id. A pod stays while its containers restart.
    pods: BTreeMap<String, Pod>,
    /// By the container's id.
    containers: BTreeMap<String, Entry>,
}

/// The pod as it was when its sandbox was made.
pub fn pod_of(sandbox: &PodSandbox) -> Pod {
    let annotation = sandbox.annotations.get(ANNOTATION);
    Pod {
        uid: sandbox.uid.clone(),
        namespace: sandbox.namespace.clone(),
        name: sandbox.name.clone(),
        labels: sandbox.labels.clone(),
        annotation: annotation.map(|text| pods::annotation_value(text)),
        from_runtime: true,
        ..Pod::default()
    }
}

impl Roster {
    pub fn add_pod(&mut self, sandbox: &PodSandbox) {
        if self.pods.len() < MAX_ENTRIES {
            self.pods.insert(sandbox.id.clone(), pod_of(sandbox));
        }
    }

    pub fn add_container(&mut self, container: &Container, standing: Standing) {
        if self.containers.len() < MAX_ENTRIES {
            let entry = Entry {
                sandbox: container.pod_sandbox_id.clone(),
                name: container.name.chars().take(MAX_NAME_CHARS).collect(),
                standing,
            };
            self.containers.insert(container.id.clone(), entry);
        }
    }

    pub fn has_container(&self, id: &str) -> bool {
        self.containers.contains_key(id)
    }

    /// Returns whether it was known.
    pub fn remove_container(&mut self, id: &str) -> bool {
        self.containers.remove(id).is_some()
    }

    /// Returns whether it was known.
    pub fn remove_pod(&mut self, id: &str) -> bool {
        self.containers.retain(|_, entry| entry.sandbox != id);
        self.pods.remove(id).is_some()
    }

    /// A listing may give a pod long before its containers, so this is for when it has ended.
    pub fn drop_pods_without_gpus(&mut self) {
        let mut all = std::mem::take(&mut self.pods);
        for entry in self.containers.values() {
            self.pods.extend(all.remove_entry(&entry.sandbox));
        }
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.pods.values().cloned().collect()
    }

    pub fn count_governed(&self) -> usize {
        let entries = self.containers.values();
        entries
            .filter(|entry| matches!(entry.standing, Standing::Governed))
            .count()
    }

    pub fn ungoverned(&self) -> Vec<UngovernedContainer> {
        let report = |entry: &Entry| {
            let Standing::Ungoverned(reason) = &entry.standing else {
                return None;
            };
            let pod = self.pods.get(&entry.sandbox);
            Some(UngovernedContainer {
                pod_uid: pod.map(|pod| pod.uid.clone()).unwrap_or_default(),
                container: entry.name.clone(),
                reason: reason.clone(),
            })
        };
        self.containers.values().filter_map(report).collect()
    }
}

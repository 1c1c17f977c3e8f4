//! Which class each of the node's cgroups and pods is in.
//!
//! The first of these decides: a pod's annotation, a `pods` rule, an *assignment* made by `gpuwfq
//! assign`, and the deepest cgroup rule. Each of the first three covers a whole subtree, whatever
//! rules match inside it. Resolving never fails. What cannot be followed is left out, and said.

use super::cgroups::{self, Match};
use super::kubelet;
use super::model::Policy;
use super::pods::{ANNOTATION, Pod, Reason};
use super::problem::quoted;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tracing::debug;

const MAX_WARNINGS_OF_A_KIND: usize = 5;

/// A cgroup's id, and its path below the root.
type Cgroup = (u64, PathBuf);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub cgroup: PathBuf,
    /// A cgroup that is made again under the same name has another id.
    pub id: u64,
    pub class: String,
}

impl Assignment {
    /// Whether the cgroup that was assigned still exists.
    pub fn lasts(&self, root: &Path) -> bool {
        let metadata = root.join(&self.cgroup).metadata();
        metadata.is_ok_and(|metadata| metadata.ino() == self.id)
    }
}

#[derive(Debug)]
pub struct ClassifiedPod {
    pub pod: Pod,
    pub class: usize,
    pub reason: Reason,
    pub cgroup: Option<Cgroup>,
}

#[derive(Debug, Default)]
pub struct Workloads {
    /// The cgroups that have a class, by id. The deepest of them above a process gives its class,
    /// since those that are outranked are left out.
    pub cgroups: BTreeMap<u64, Match>,
    pub pods: Vec<ClassifiedPod>,
    /// The addresses of pods that have a class of their own.
    pub addresses: BTreeMap<IpAddr, usize>,
    pub warnings: Vec<String>,
    /// The warnings about patterns that name no cgroup.
    pub unused: Vec<String>,
    /// Why the cgroup rules could not be followed.
    pub failure: Option<String>,
}

impl Workloads {
    /// Reads the live cgroup tree. Of two pods with one address, the later has it.
    pub fn resolve(policy: &Policy, pods: &[Pod], assigned: &[Assignment]) -> Self {
        let mut workloads = Self::default();
        match cgroups::resolve(policy) {
            Ok(matches) => {
                workloads.unused = unused_pattern_warnings(policy, &matches.unused);
                workloads.cgroups = matches.cgroups;
            }
            Err(error) => workloads.failure = Some(format!("{error:#}")),
        }
        workloads.add_assignments(policy, assigned);
        if !pods.is_empty() {
            workloads.add_pods(policy, running_pods(pods));
        }
        workloads
    }

    fn add_assignments(&mut self, policy: &Policy, assigned: &[Assignment]) {
        let mut matches = BTreeMap::new();
        let mut warnings = Vec::new();
        for Assignment { cgroup, id, class } in assigned {
            if let Some(class) = policy.find_class(class) {
                matches.insert(
                    *id,
                    Match {
                        class,
                        path: cgroup.clone(),
                    },
                );
            } else {
                let cgroup = cgroup.display();
                warnings.push(format!(
                    "{cgroup} is assigned to {class}, which the policy lacks"
                ));
            }
        }
        self.warnings
            .extend(first_few(warnings, "cgroups are assigned to such classes"));
        self.override_subtrees(matches);
    }

    fn add_pods(&mut self, policy: &Policy, pods: Vec<(&Pod, Option<Cgroup>)>) {
        let class_by_path: BTreeMap<&Path, usize> = self
            .cgroups
            .values()
            .map(|matched| (matched.path.as_path(), matched.class))
            .collect();
        let mut matches = BTreeMap::new();
        let mut warnings = Vec::new();
        for (pod, cgroup) in pods {
            let own = own_class(policy, pod, &mut warnings);
            if let Some((class, _)) = own
                && let Some((id, path)) = cgroup.clone()
            {
                matches.insert(id, Match { class, path });
            }
            for address in &pod.addresses {
                match own {
                    Some((class, _)) => self.addresses.insert(*address, class),
                    None => self.addresses.remove(address),
                };
            }

            let inherited = cgroup
                .as_ref()
                .and_then(|(_, path)| path.ancestors().find_map(|above| class_by_path.get(above)));
            let (class, reason) = match (own, inherited) {
                (Some(own), _) => own,
                (None, Some(class)) => (*class, Reason::Cgroup),
                (None, None) => (policy.default_class, Reason::Default),
            };
            debug!(
                namespace = pod.namespace,
                pod = pod.name,
                class = policy.classes[class].name,
                ?reason,
                "chose a pod's class"
            );
            self.pods.push(ClassifiedPod {
                pod: pod.clone(),
                class,
                reason,
                cgroup,
            });
        }
        self.warnings.extend(first_few(
            warnings,
            "pods name classes that they cannot have",
        ));
        self.override_subtrees(matches);
    }

    /// Lets these cgroups decide for all their descendants, whatever was matched there.
    fn override_subtrees(&mut self, overrides: BTreeMap<u64, Match>) {
        if overrides.is_empty() {
            return;
        }
        let paths: BTreeSet<&Path> = overrides
            .values()
            .map(|matched| matched.path.as_path())
            .collect();
        self.cgroups
            .retain(|_, matched| !matched.path.ancestors().any(|above| paths.contains(above)));
        self.cgroups.extend(overrides);
    }
}

/// Pairs each pod with its cgroup. A pod that had one and has lost it has ended, and is left out.
fn running_pods(pods: &[Pod]) -> Vec<(&Pod, Option<Cgroup>)> {
    let Ok(root) = cgroups::root() else {
        return pods.iter().map(|pod| (pod, None)).collect();
    };
    let cgroups = kubelet::Tree::read(&root).place(pods);
    pods.iter()
        .zip(cgroups)
        .filter(|(pod, cgroup)| cgroup.is_some() || !pod.had_cgroup)
        .collect()
}

/// The class that its annotation or a rule gives a pod, whatever its cgroup.
pub fn class_of_pod(policy: &Policy, pod: &Pod) -> Option<usize> {
    own_class(policy, pod, &mut Vec::new()).map(|(class, _)| class)
}

/// The class that its annotation or a rule gives a pod. An annotation that is ignored is warned of.
fn own_class(policy: &Policy, pod: &Pod, warnings: &mut Vec<String>) -> Option<(usize, Reason)> {
    let claimed = pod
        .annotation
        .as_ref()
        .and_then(|name| policy.find_class(name));
    if let Some(class) = claimed
        && policy
            .claimable_in(&pod.namespace)
            .any(|allowed| allowed == class)
    {
        return Some((class, Reason::Annotation));
    }

    let by_rule = policy
        .classes
        .iter()
        .position(|class| class.rules.pods.iter().any(|rule| rule.matches(pod)));
    let gets_its_claim_anyway = claimed.is_some() && claimed == by_rule;
    if let Some(name) = &pod.annotation
        && !gets_its_claim_anyway
    {
        let why = match claimed {
            Some(_) => "`kubernetes.annotations` does not allow its namespace",
            None => "the policy lacks",
        };
        warnings.push(format!(
            "pod {}/{}: {ANNOTATION} names {}, which {why}",
            pod.namespace,
            pod.name,
            quoted(name)
        ));
    }
    by_rule.map(|class| (class, Reason::Rule))
}

fn unused_pattern_warnings(policy: &Policy, unused: &[(usize, String)]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (class, pattern) in unused {
        warnings.push(format!(
            "class {}: no cgroup matches {pattern}; the agent, or another apply, covers a new one",
            policy.classes[*class].name
        ));
    }
    first_few(warnings, "cgroup rules match nothing")
}

/// Keeps the first few warnings, and replaces the rest with "N more" and `summary`.
fn first_few(mut warnings: Vec<String>, summary: &str) -> Vec<String> {
    if warnings.len() > MAX_WARNINGS_OF_A_KIND {
        let more = warnings.len() - MAX_WARNINGS_OF_A_KIND;
        warnings.truncate(MAX_WARNINGS_OF_A_KIND);
        warnings.push(format!("{more} more {summary}"));
    }
    warnings
}

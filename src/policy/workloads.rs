//! Which class each local workload is in: by a pod's annotation, a `pods` rule, an assignment, or a cgroup rule.

use super::cgroups::{self, Match};
use super::pods::{Pod, Reason};
use super::{Policy, kubelet};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_WARNINGS_OF_A_KIND: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub cgroup: PathBuf,
    /// A cgroup that is made again under the same name has another.
    pub id: u64,
    pub class: String,
}

impl Assignment {
    pub fn lasts(&self, root: &Path) -> bool {
        root.join(&self.cgroup)
            .metadata()
            .is_ok_and(|found| found.ino() == self.id)
    }
}

#[derive(Debug)]
pub struct Placed {
    pub pod: Pod,
    pub class: usize,
    pub reason: Reason,
    pub cgroup: Option<(u64, PathBuf)>,
}

#[derive(Debug, Default)]
pub struct Workloads {
    /// By the kernel's cgroup id. The deepest above a process is its class, since those outranked are left out.
    pub cgroups: BTreeMap<u64, Match>,
    pub pods: Vec<Placed>,
    /// The addresses of pods that have a class of their own.
    pub addresses: BTreeMap<IpAddr, usize>,
    pub warnings: Vec<String>,
    /// Patterns that name no cgroup.
    pub unused: Vec<String>,
    /// Why the cgroup rules could not be followed.
    pub failure: Option<String>,
}

impl Workloads {
    /// Against the live cgroup tree. Of two pods with one address, the later has it.
    pub fn resolve(policy: &Policy, pods: &[Pod], assigned: &[Assignment]) -> Self {
        let (matches, failure) = match cgroups::resolve(policy) {
            Ok(matches) => (matches, None),
            Err(error) => (Default::default(), Some(format!("{error:#}"))),
        };
        let mut all = Self {
            cgroups: matches.cgroups,
            failure,
            ..Self::default()
        };
        let unused = |(class, pattern): &(usize, String)| {
            format!(
                "class {}: no cgroup matches {pattern}; the agent, or another apply, covers a new one",
                policy.classes[*class].name
            )
        };
        all.unused = first_few(
            matches.unused.iter().map(unused).collect(),
            "cgroup rules match nothing",
        );

        let mut jobs = BTreeMap::new();
        let mut orphans = Vec::new();
        for Assignment { cgroup, id, class } in assigned {
            match policy.classes.iter().position(|it| it.name == *class) {
                Some(class) => {
                    _ = jobs.insert(
                        *id,
                        Match {
                            class,
                            path: cgroup.clone(),
                        },
                    )
                }
                None => orphans.push(format!(
                    "{} is assigned to {class}, which the policy lacks",
                    cgroup.display()
                )),
            }
        }
        all.warnings = first_few(orphans, "cgroups are assigned to such classes");
        all.outrank(jobs);
        if !pods.is_empty() {
            let tree = cgroups::root().ok().map(|root| kubelet::Tree::read(&root));
            let places = tree
                .as_ref()
                .map_or(vec![None; pods.len()], |tree| tree.place(pods));
            let ended =
                |pod: &Pod, place: &Option<_>| pod.had_cgroup && place.is_none() && tree.is_some();
            all.add_pods(
                policy,
                pods.iter()
                    .zip(places)
                    .filter(|(pod, place)| !ended(pod, place)),
            );
        }
        all
    }

    fn add_pods<'a>(
        &mut self,
        policy: &Policy,
        pods: impl Iterator<Item = (&'a Pod, Option<(u64, PathBuf)>)>,
    ) {
        let mut classed = BTreeMap::new();
        let mut ignored = Vec::new();
        let by_path: BTreeMap<&Path, usize> = self
            .cgroups
            .values()
            .map(|it| (it.path.as_path(), it.class))
            .collect();
        for (pod, cgroup) in pods {
            let (own, warning) = policy.class_of_pod(pod);
            ignored.extend(warning);
            if let Some(((class, _), (id, path))) = own.zip(cgroup.clone()) {
                classed.insert(id, Match { class, path });
            }
            for address in &pod.addresses {
                match own {
                    Some((class, _)) => self.addresses.insert(*address, class),
                    None => self.addresses.remove(address),
                };
            }
            let inherited = || {
                Some((
                    *cgroup
                        .as_ref()?
                        .1
                        .ancestors()
                        .find_map(|it| by_path.get(it))?,
                    Reason::Cgroup,
                ))
            };
            let (class, reason) = own
                .or_else(inherited)
                .unwrap_or((policy.default_class, Reason::Default));
            self.pods.push(Placed {
                pod: pod.clone(),
                class,
                reason,
                cgroup,
            });
        }
        self.warnings.extend(first_few(
            ignored,
            "pods name classes that they cannot have",
        ));
        self.outrank(classed);
    }

    /// These decide for all their descendants, whatever was matched there.
    fn outrank(&mut self, higher: BTreeMap<u64, Match>) {
        let paths: BTreeSet<&Path> = higher.values().map(|it| it.path.as_path()).collect();
        self.cgroups.retain(|_, it| {
            paths.is_empty() || !it.path.ancestors().any(|above| paths.contains(above))
        });
        self.cgroups.extend(higher);
    }
}

fn first_few(mut warnings: Vec<String>, kind: &str) -> Vec<String> {
    let more = warnings.len().saturating_sub(MAX_WARNINGS_OF_A_KIND);
    warnings.truncate(MAX_WARNINGS_OF_A_KIND);
    warnings.extend((more > 0).then(|| format!("{more} more {kind}")));
    warnings
}

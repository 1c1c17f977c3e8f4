//! TOML text to a checked [`Policy`].

mod access;
pub mod bandwidth;
pub mod cgroups;
pub mod gpus;
pub mod kubelet;
pub mod mig_parted;
mod parse;
pub mod pods;
mod problem;
mod reader;
mod source;
#[cfg(test)]
pub mod tests;
pub mod tuning;
pub mod units;
pub mod workloads;

pub use problem::{Fault, Invalid, Place, fault};
pub use source::Source;

use glob::Pattern;
use ipnet::IpNet;
use std::ops::RangeInclusive;
use std::time::Duration;
use units::{Dscp, Rate, Weight};

/// Two policies are equal when they mean the same, whatever their comments and spelling.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// In the order written, which settles ties.
    pub classes: Vec<Class>,
    /// An index into `classes`.
    pub default_class: usize,
    pub trust_dscp: bool,
    pub gpu_gate: GpuGate,
    pub pod_interfaces: Vec<Pattern>,
    pub links: Vec<Link>,
    pub gpus: Vec<gpus::Entry>,
    pub tune: Box<tuning::Settings>,
    pub claims: pods::Claims,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    /// As written, until a runtime weight is imposed.
    pub weight: Weight,
    pub written_weight: Weight,
    pub tune: Option<tuning::Tuning>,
    /// Present in every class once the policy has a link.
    pub dscp: Option<Dscp>,
    pub rate: Option<(Rate, Place)>,
    pub ceil: Option<(Rate, Place)>,
    pub latency_slo: Option<Duration>,
    pub gpu_memory: Option<units::Memory>,
    /// The part of a GPU's threads that each of its programs may use under MPS.
    pub gpu_threads: Option<units::Percent>,
    /// Names or ids. With neither, anyone may claim the class.
    pub users: Option<Vec<String>>,
    pub groups: Option<Vec<String>>,
    pub rules: Rules,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    /// Globs relative to the cgroup v2 root.
    pub cgroups: Vec<String>,
    pub addresses: Vec<IpNet>,
    pub ports: Vec<RangeInclusive<u16>>,
    pub pods: Vec<pods::Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub interface: Pattern,
    pub exclude: Vec<Pattern>,
    pub optional: bool,
    pub rate: Rate,
    pub ingress: bool,
    pub leaf: LeafChoice,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeafChoice {
    Auto,
    FqCodel,
    Fifo,
}

/// Where a launch waits for its turn on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuGate {
    /// The thread that launches sleeps.
    Host,
    /// The stream waits on the GPU, and the thread runs on.
    Device,
}

impl Policy {
    pub fn class_named(&self, name: &str) -> anyhow::Result<usize> {
        let names: Vec<&str> = self
            .classes
            .iter()
            .map(|class| class.name.as_str())
            .collect();
        parse::class_index(name, &names)
            .map_err(|fault| anyhow::anyhow!("{}; {}", fault.cause, fault.remedy))
    }

    /// Whether packets need rewriting. If not, the filters read the DSCP that senders chose.
    pub fn needs_marker(&self) -> bool {
        let has_rules =
            self.classes_pods() || self.classes.iter().any(|class| class.rules.count() > 0);
        !self.links.is_empty() && (!self.trust_dscp || has_rules)
    }

    /// The classes as the network sees them.
    pub fn marked_classes(&self) -> impl DoubleEndedIterator<Item = (&Class, Dscp)> {
        self.classes
            .iter()
            .filter_map(|class| Some((class, class.dscp?)))
    }
}

impl Rules {
    pub fn count(&self) -> usize {
        self.cgroups.len() + self.addresses.len() + self.ports.len() + self.pods.len()
    }
}

impl Link {
    pub fn is_glob(&self) -> bool {
        self.interface.as_str().contains(['*', '?', '['])
    }
}

/// As seen from the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Egress,
    Ingress,
}

impl std::fmt::Display for Direction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Egress {
            "egress"
        } else {
            "ingress"
        })
    }
}

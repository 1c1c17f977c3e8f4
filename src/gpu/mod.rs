//! GPU partitions: what the driver has, what the policy wants, and the steps between them.
//!
//! MIG divides a GPU into *instances*, each a run of memory slices. An instance is divided into *compute instances*,
//! here called parts, and a part is what CUDA sees as a device. Most instances have one part that fills them.

pub mod by_weight;
pub mod execute;
pub mod goal;
pub mod host;
pub mod layout;
pub mod ledger;
pub mod meter;
pub mod models;
pub mod mps;
pub mod numbering;
pub mod nvml;
pub mod observe;
pub mod partition;
pub mod picture;
pub mod plan;
pub mod probe;
pub mod selection;
mod solver;
#[cfg(test)]
mod tests;
pub mod visible;

use crate::policy::gpus::Identity;
use std::fmt;

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// Why there is no driver to ask.
    pub absent: Option<String>,
    /// The driver is installed, and fails.
    pub broken: bool,
    /// We are in a PID namespace, and the driver leaves out the processes outside it.
    pub contained: bool,
    pub gpus: Vec<Gpu>,
    /// By index, with the cause.
    pub unreadable: Vec<(u32, String)>,
    /// Those of `unreadable` that this process may not open, as under a device cgroup.
    pub denied: Vec<u32>,
    pub view: View,
}

/// How the GPUs in sight relate to the host's. [`host::renumber`] finds that out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum View {
    /// Nothing says whether there are more, so NVML's indices are taken for the host's.
    #[default]
    Assumed,
    Whole,
    /// A container or a job was given these. Their indices are the host's, if the policy uses any.
    Part,
    /// As `Part`, but the policy uses indices and the host's are not known.
    Unplaced,
}

#[derive(Clone, Debug, Default)]
pub struct Gpu {
    pub id: Identity,
    /// Domain, bus and device.
    pub pci_address: [u32; 3],
    /// `None` on a GPU that has no MIG.
    pub mode: Option<Mode>,
    /// A mode change resets it, as on Ampere.
    pub resets: bool,
    /// We switched MIG on.
    pub enabled_by_us: bool,
    /// Empty if neither the driver nor our table can say.
    pub profiles: Vec<Profile>,
    /// The profiles are from our table, since the driver lists none while MIG is off.
    pub from_table: bool,
    pub instances: Vec<Instance>,
    pub processes: Vec<Process>,
    /// The driver would not list instances or processes, so those above may not be all.
    pub hidden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mode {
    pub on: bool,
    /// What it will be after a reset.
    pub pending: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: String,
    pub slices: u32,
    pub max: u32,
    /// In memory slices, like `starts`.
    pub size: u32,
    pub starts: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: u32,
    pub profile: String,
    /// Its memory slices. `size` is 0 if the driver hid them.
    pub start: u32,
    pub size: u32,
    pub ours: bool,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    pub id: u32,
    pub slices: u32,
    pub start: u32,
    pub uuid: Option<String>,
    pub class: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
    pub memory: Option<u64>,
    pub instance: Option<u32>,
    pub part: Option<u32>,
    pub mps_client: bool,
}

impl Observed {
    pub fn without_driver(why: &anyhow::Error) -> Self {
        Self {
            absent: Some(format!("{why:#}")),
            broken: !why.is::<nvml::NoDriver>(),
            ..Self::default()
        }
    }

    pub fn has_mixed_models(&self) -> bool {
        self.gpus
            .iter()
            .any(|gpu| gpu.id.name != self.gpus[0].id.name)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unreadable = self
            .unreadable
            .iter()
            .map(|(index, why)| format!("GPU {index} cannot be read: {why}"));
        let contained = "in a PID namespace, other GPU processes go unseen and only the driver protects them; use hostPID";
        unreadable
            .chain(self.absent.clone().filter(|_| self.broken))
            .chain(self.contained.then(|| contained.into()))
    }
}

impl Gpu {
    pub fn mig_on(&self) -> bool {
        self.mode.is_some_and(|mode| mode.on)
    }

    pub fn mig_uuids(&self) -> impl Iterator<Item = &str> {
        self.instances
            .iter()
            .flat_map(|instance| &instance.parts)
            .filter_map(|part| part.uuid.as_deref())
    }

    pub fn profile(&self, name: &str) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.name == name)
    }

    pub fn compute_slices(&self) -> u32 {
        self.profiles
            .iter()
            .map(|profile| profile.slices)
            .max()
            .unwrap_or(0)
    }

    pub fn memory_slices(&self) -> u32 {
        self.profiles
            .iter()
            .flat_map(|profile| profile.starts.iter().map(|start| start + profile.size))
            .max()
            .unwrap_or(0)
    }

    /// A process that the driver does not place may be anywhere, so it counts for every instance and part.
    pub fn processes_on(&self, instance: u32, part: Option<u32>) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(move |process| {
            process.instance.is_none_or(|id| id == instance)
                && process.part.zip(part).is_none_or(|(a, b)| a == b)
        })
    }
}

impl Process {
    pub fn is_mps_server(&self) -> bool {
        self.name.as_deref().is_some_and(mps::is_its_process)
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.id.index)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (pid {})",
            self.name.as_deref().unwrap_or("a process"),
            self.pid
        )
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

/// `slice 4` or `slices 4-7`.
pub fn span(start: u32, size: u32) -> String {
    if size <= 1 {
        format!("slice {start}")
    } else {
        format!("slices {start}-{}", start + size - 1)
    }
}

//! The GPUs' part of `status`. The fields are the JSON document's.

use crate::gpu::meter::{Buses, Load, Reading};
use crate::gpu::partition::Partition;
use crate::gpu::{self, goal};
use crate::policy::gpus::{self, SHARED};
use crate::policy::{Policy, cgroups};
use crate::queue::shares::Shares;
use crate::workload::Directory;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    /// The classes that it is reserved for.
    pub reserved: Vec<String>,
    /// `None` on a GPU that has no MIG.
    pub mig: Option<Mig>,
    #[serde(flatten)]
    pub load: Load,
    #[serde(flatten)]
    pub buses: Buses,
    pub instances: Vec<Instance>,
    /// All but MPS servers.
    pub processes: Vec<Process>,
}

#[derive(Debug, Serialize)]
pub struct Mig {
    pub enabled: bool,
    pub pending: bool,
    /// Slices that no MIG device can use.
    pub idle_compute_slices: Option<u32>,
    pub idle_memory_slices: Option<u32>,
}

/// A MIG device, or a GPU instance that has none. Devices of one instance share its memory and its activity figures.
#[derive(Debug, Serialize)]
pub struct Instance {
    pub profile: String,
    pub class: Option<String>,
    pub uuid: Option<String>,
    pub gpu_instance_id: u32,
    pub compute_instance_id: Option<u32>,
    pub start: Option<u32>,
    pub size: Option<u32>,
    pub made_by_gpuwfq: bool,
    #[serde(flatten)]
    pub load: Load,
    pub pids: Vec<u32>,
}

#[derive(Debug, Serialize)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
    pub cgroup: Option<String>,
    pub class: Option<String>,
    pub memory_bytes: Option<u64>,
    /// The UUID of the GPU or MIG device that it is on.
    pub device: Option<String>,
    pub trespassing: bool,
    /// It is in the fair queue.
    pub governed: bool,
    pub mps_client: bool,
}

pub struct Reporter<'a> {
    pub policy: Option<&'a Policy>,
    pub directory: Directory,
    pub partitions: &'a [Partition],
    pub shares: &'a [Shares],
    pub warnings: &'a mut Vec<String>,
}

impl Reporter<'_> {
    pub fn gpu(&mut self, gpu: &gpu::Gpu, reading: Reading) -> Gpu {
        if gpu.mode.is_some_and(|mode| mode.on != mode.pending) {
            self.warnings
                .push(format!("{gpu}: a change of MIG mode waits for a reset"));
        }
        let reserved = self
            .policy
            .and_then(|policy| goal::entry_for(policy, gpu))
            .map(|entry| self.names(&entry.reserve));
        let programs = gpu
            .processes
            .iter()
            .filter(|process| !process.is_mps_server());
        Gpu {
            index: gpu.id.index,
            uuid: gpu.id.uuid.clone(),
            name: gpu.id.name.clone(),
            reserved: reserved.unwrap_or_default(),
            mig: gpu.mode.map(|mode| mig(gpu, mode)),
            instances: gpu
                .instances
                .iter()
                .flat_map(|instance| self.instances(gpu, instance, &reading))
                .collect(),
            processes: programs.map(|process| self.process(gpu, process)).collect(),
            load: reading.load,
            buses: reading.buses,
        }
    }

    fn names(&self, classes: &[usize]) -> Vec<String> {
        self.policy
            .iter()
            .flat_map(|policy| {
                classes
                    .iter()
                    .map(|class| policy.classes[*class].name.clone())
            })
            .collect()
    }

    fn instances(
        &self,
        gpu: &gpu::Gpu,
        instance: &gpu::Instance,
        reading: &Reading,
    ) -> Vec<Instance> {
        let row = |part: Option<&gpu::Part>| {
            let ids = part.map(|part| (instance.id, part.id));
            let partition = self
                .partitions
                .iter()
                .find(|it| it.gpu == gpu.id.index && ids.is_some() && it.mig == ids);
            let class = partition.and_then(|partition| match &self.names(&partition.classes)[..] {
                [] => None,
                [only] if partition.reserved => Some(only.clone()),
                _ => Some(SHARED.into()),
            });
            let on_it = gpu
                .processes_on(instance.id, part.map(|part| part.id))
                .filter(|it| it.instance.is_some());
            Instance {
                profile: part.map_or(instance.profile.clone(), |part| {
                    gpus::device_name(&instance.profile, part.slices)
                }),
                class,
                uuid: part.and_then(|part| part.uuid.clone()),
                gpu_instance_id: instance.id,
                compute_instance_id: part.map(|part| part.id),
                start: (instance.size > 0).then_some(instance.start),
                size: (instance.size > 0).then_some(instance.size),
                made_by_gpuwfq: instance.ours,
                load: reading
                    .instances
                    .get(&instance.id)
                    .cloned()
                    .unwrap_or_default(),
                pids: on_it.map(|process| process.pid).collect(),
            }
        };
        if instance.parts.is_empty() {
            vec![row(None)]
        } else {
            instance.parts.iter().map(Some).map(row).collect()
        }
    }

    /// A launcher's worker serves several classes, and counts as the first.
    fn seated_class(&self, gpu: &gpu::Gpu, pid: u32) -> Option<usize> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let own: u64 = status
            .lines()
            .find(|line| line.starts_with("NSpid:"))?
            .rsplit('\t')
            .next()?
            .parse()
            .ok()?;
        let mut classes = self
            .shares
            .iter()
            .filter(|it| it.gpu == Some(gpu.id.index))
            .flat_map(|it| &it.classes);
        self.policy?
            .class_named(classes.find(|(_, share)| share.pids.contains(&own))?.0)
            .ok()
    }

    fn process(&mut self, gpu: &gpu::Gpu, process: &gpu::Process) -> Process {
        let cgroup = cgroups::of_process(process.pid);
        let seated = self.seated_class(gpu, process.pid);
        let class = seated.or(self
            .policy
            .zip(cgroup.as_ref())
            .map(|(policy, cgroup)| self.directory.class_of(policy, cgroup)));
        let partition = self
            .partitions
            .iter()
            .find(|partition| partition.holds(gpu, process));
        let owners = partition.map_or(&[][..], |partition| &partition.classes);
        let trespassing = !owners.is_empty() && class.is_some_and(|class| !owners.contains(&class));
        let class = self.names(class.as_slice()).pop();
        if trespassing {
            let class = class.as_deref().unwrap_or_default();
            let owners = self.names(owners).join(" and ");
            self.warnings.push(format!(
                "{gpu}: {process} of class {class} sits on a partition of {owners}"
            ));
        }
        let device = partition.and_then(|partition| partition.uuid.clone());
        Process {
            pid: process.pid,
            name: process.name.clone(),
            cgroup,
            class,
            memory_bytes: process.memory,
            device,
            trespassing,
            governed: seated.is_some(),
            mps_client: process.mps_client,
        }
    }
}

fn mig(gpu: &gpu::Gpu, mode: gpu::Mode) -> Mig {
    let usable = || {
        gpu.instances
            .iter()
            .filter(|instance| !instance.parts.is_empty())
    };
    let known = mode.on && !gpu.profiles.is_empty() && usable().all(|instance| instance.size > 0);
    let idle = |all: u32, used: u32| all.checked_sub(used).filter(|_| known);
    Mig {
        enabled: mode.on,
        pending: mode.pending,
        idle_compute_slices: idle(
            gpu.compute_slices(),
            usable()
                .flat_map(|it| &it.parts)
                .map(|part| part.slices)
                .sum(),
        ),
        idle_memory_slices: idle(
            gpu.memory_slices(),
            usable().map(|instance| instance.size).sum(),
        ),
    }
}

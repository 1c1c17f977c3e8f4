//! Each GPU process's class, and its standing with the fair queue.
//!
//! A process is *governed* on a GPU if it has a slot in that GPU's queue, and is then in the slot's
//! class. Any other is in the class of its pod or cgroup, and is *ungoverned* unless it is one of
//! gpuwfq's own or has the shim and no work for that GPU.

use super::escape::{self, Cause, Inquiry};
use super::report::Process;
use crate::gpu;
use crate::gpu::meter::Reading;
use crate::gpu::partition::Partition;
use crate::placement::Whereabouts;
use crate::policy::{Policy, cgroups};
use crate::queue::clients::Candidate;
use crate::queue::shares::Shares;
use crate::store::Store;
use crate::workload::Directory;
use std::collections::HashMap;

pub struct Census<'a> {
    store: &'a Store,
    policy: Option<&'a Policy>,
    partitions: &'a [Partition],
    shares: &'a [Shares],
    directory: Directory,
    inquiry: Inquiry,
    /// By process id, since one process can be on every GPU.
    causes: HashMap<u32, Option<Cause>>,
}

/// A place that a process has in the queue of one GPU.
struct Slot<'a> {
    gpu: Option<u32>,
    class: &'a str,
}

impl<'a> Census<'a> {
    pub fn new(
        store: &'a Store,
        policy: Option<&'a Policy>,
        partitions: &'a [Partition],
        shares: &'a [Shares],
    ) -> Self {
        Self {
            store,
            policy,
            partitions,
            shares,
            directory: Directory::read(store),
            inquiry: Inquiry::new(store),
            causes: HashMap::new(),
        }
    }

    /// Lists every process of a GPU but the MPS servers.
    pub fn take(&mut self, gpu: &gpu::Gpu, reading: &Reading) -> Vec<Process> {
        let mut processes = Vec::new();
        for process in &gpu.processes {
            if !process.is_mps_server() {
                processes.push(self.process(gpu, process, reading.share_of(process.pid)));
            }
        }
        processes
    }

    fn process(&mut self, gpu: &gpu::Gpu, process: &gpu::Process, share: Option<f64>) -> Process {
        let slots = self.slots_of(process.pid);
        let here = slots.iter().filter(|slot| slot.gpu == Some(gpu.id.index));
        let queue_classes: Vec<String> = here.map(|slot| slot.class.into()).collect();
        let governed = !queue_classes.is_empty();

        let cgroup = cgroups::of_process(process.pid);
        let own_class = self.class_of(cgroup.as_deref());
        // A launcher's worker serves several classes, and counts as the first.
        let class = (queue_classes.first().cloned())
            .or_else(|| slots.first().map(|slot| slot.class.into()))
            .or_else(|| own_class.clone());
        let is_misclassed = class != own_class
            && escape::follows_its_cgroup(process.pid)
            && cgroup.as_ref().is_some_and(|seen| self.can_place(seen));

        let mut partitions = self.partitions.iter();
        let partition = partitions.find(|partition| partition.holds(gpu, process));
        let owners = partition.map_or(Vec::new(), |partition| self.names(&partition.classes));
        let trespassing =
            !owners.is_empty() && class.as_ref().is_some_and(|class| !owners.contains(class));

        // The shim takes a slot at the first launch or allocation, and a context alone is neither.
        let is_at_rest = share.map_or(!slots.is_empty(), |share| share == 0.0);
        let cause = if governed { None } else { self.cause(process) };
        let cause = cause.filter(|cause| !(*cause == Cause::NoLaunches && is_at_rest));

        Process {
            pid: process.pid,
            name: process.name.clone(),
            cgroup,
            class,
            memory_bytes: process.memory,
            device: partition.and_then(|partition| partition.uuid.clone()),
            trespassing,
            governed,
            mps_client: process.mps_client,
            escape: cause.map(Into::into),
            expected_class: own_class.filter(|_| is_misclassed),
            sampled_share: share,
            queue_classes,
            owners,
        }
    }

    fn slots_of(&self, pid: u32) -> Vec<Slot<'a>> {
        let mut slots = Vec::new();
        let Some(process) = Candidate::read(pid) else {
            return slots;
        };
        for device in self.shares {
            for (class, share) in &device.classes {
                if share.clients.iter().any(|client| process.is(client, class)) {
                    let gpu = device.gpu;
                    slots.push(Slot { gpu, class });
                }
            }
        }
        slots
    }

    fn class_of(&self, cgroup: Option<&str>) -> Option<String> {
        let policy = self.policy?;
        let class = self.directory.class_of(policy, cgroup?);
        Some(policy.classes[class].name.clone())
    }

    /// In a cgroup namespace of our own, we may know no better than the process where it is.
    fn can_place(&self, cgroup: &str) -> bool {
        let root = self.store.class_table().root;
        Whereabouts::of(cgroup, root).path.is_some()
    }

    fn names(&self, classes: &[usize]) -> Vec<String> {
        let name = |class: &usize| Some(self.policy?.classes[*class].name.clone());
        classes.iter().filter_map(name).collect()
    }

    fn cause(&mut self, process: &gpu::Process) -> Option<Cause> {
        let known = self.causes.entry(process.pid);
        let cause = (*known.or_insert_with(|| self.inquiry.cause(process.pid)))?;
        Some(if self.policy.is_none() {
            Cause::NoPolicy
        } else if process.graphics_only {
            Cause::Graphics
        } else {
            cause
        })
    }
}

//! What NVML cannot tell us: which instances we made, whose they are, and where we switched MIG on.
//! For readers in containers, it also has the index of each GPU on the host.

use super::plan::{Action, Plan};
use super::{Gpu, Instance, Observed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    boot_id: String,
    /// By UUID.
    pub gpus: BTreeMap<String, Record>,
    /// By UUID, the index that the policy was last applied under. Older files lack it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub indices: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The generation of the state that our first change to this GPU began from.
    pub since: u64,
    enabled_by_us: bool,
    mode_outlives_boot: bool,
    instances: Vec<Entry>,
}

/// Known by profile and place, which stay the same when an instance is made again. Its id and UUID may not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    profile: String,
    start: u32,
    size: u32,
    ours: bool,
    parts: Vec<Owner>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Owner {
    slices: u32,
    class: Option<String>,
    uuid: Option<String>,
}

impl Entry {
    fn describes(&self, instance: &Instance) -> bool {
        match instance.size {
            0 => instance.parts.iter().any(|part| {
                self.parts
                    .iter()
                    .any(|it| it.uuid.is_some() && it.uuid == part.uuid)
            }),
            _ => (&self.profile, self.start) == (&instance.profile, instance.start),
        }
    }
}

impl Ledger {
    /// Instances end with a boot. Ampere's mode does not.
    pub fn in_boot(mut self, boot_id: &str) -> Self {
        if self.boot_id != boot_id {
            self.boot_id = boot_id.into();
            self.indices.clear();
            self.gpus
                .values_mut()
                .for_each(|record| record.instances.clear());
            self.gpus
                .retain(|_, record| record.enabled_by_us && record.mode_outlives_boot);
        }
        self
    }

    pub fn annotate(&self, gpu: &mut Gpu) {
        let Some(record) = self.gpus.get(&gpu.id.uuid) else {
            return;
        };
        gpu.enabled_by_us =
            record.enabled_by_us && gpu.mode.is_some_and(|mode| mode.on || mode.pending);
        for instance in &mut gpu.instances {
            let Some(entry) = record
                .instances
                .iter()
                .find(|entry| entry.describes(instance))
            else {
                continue;
            };
            (instance.profile, instance.start, instance.size) =
                (entry.profile.clone(), entry.start, entry.size);
            instance.ours = entry.ours;
            let mut owners = entry.parts.clone();
            for by_uuid in [true, false] {
                for part in instance
                    .parts
                    .iter_mut()
                    .filter(|part| part.class.is_none())
                {
                    let fits = |owner: &Owner| {
                        if by_uuid {
                            owner.uuid == part.uuid
                        } else {
                            owner.slices == part.slices
                        }
                    };
                    part.class = owners
                        .iter()
                        .position(fits)
                        .and_then(|index| owners.remove(index).class);
                }
            }
        }
    }

    /// Whether the driver shows us only some of a GPU's MIG devices, as it does in a container.
    pub fn has_devices_hidden_on(&self, gpu: &Gpu) -> bool {
        let Some(record) = self.gpus.get(&gpu.id.uuid) else {
            return false;
        };
        let owners = record.instances.iter().flat_map(|entry| &entry.parts);
        let mut recorded = owners.filter_map(|owner| owner.uuid.as_deref());
        gpu.hidden && recorded.any(|uuid| gpu.mig_uuids().all(|seen| seen != uuid))
    }

    /// Adds what the plan will make, and keeps what it will destroy, so that the record is right wherever it stops.
    pub fn expect(&mut self, plan: &Plan, generation: u64) {
        for course in &plan.courses {
            let record = self
                .gpus
                .entry(course.gpu.id.uuid.clone())
                .or_insert(Record {
                    since: generation,
                    ..Record::default()
                });
            let enables = course
                .actions
                .iter()
                .any(|action| matches!(action, Action::SetMode { on: true, .. }));
            record.enabled_by_us = course.gpu.enabled_by_us || enables && !course.gpu.mig_on();
            record.mode_outlives_boot = course.gpu.resets;
            for placed in &course.layout {
                let there = course
                    .gpu
                    .instances
                    .iter()
                    .find(|instance| placed.kept == Some(instance.id));
                let parts = placed.parts.iter().map(|share| {
                    let part = there.and_then(|there| {
                        there.parts.iter().find(|part| share.kept == Some(part.id))
                    });
                    Owner {
                        slices: share.slices,
                        class: share.class.clone(),
                        uuid: part.and_then(|part| part.uuid.clone()),
                    }
                });
                let profile = placed.profile.clone();
                let ours = there.is_none_or(|there| there.ours);
                record
                    .instances
                    .retain(|entry| (&entry.profile, entry.start) != (&profile, placed.start));
                record.instances.push(Entry {
                    profile,
                    start: placed.start,
                    size: placed.size,
                    ours,
                    parts: parts.collect(),
                });
            }
        }
    }

    /// Keeps only what exists, with its UUIDs, which is all that a reader without root can match.
    pub fn settle(&mut self, seen: &Observed) {
        self.record_indices(seen);
        for gpu in seen.gpus.iter().filter(|gpu| !gpu.hidden) {
            let mut gpu = gpu.clone();
            gpu.instances
                .iter_mut()
                .flat_map(|instance| &mut instance.parts)
                .for_each(|part| part.class = None);
            self.annotate(&mut gpu);
            let Some(record) = self.gpus.get_mut(&gpu.id.uuid) else {
                continue;
            };
            let known = |instance: &Instance| {
                record
                    .instances
                    .iter()
                    .any(|entry| entry.describes(instance))
            };
            let entries = gpu.instances.into_iter().filter(known).map(
                |Instance {
                     profile,
                     start,
                     size,
                     ours,
                     parts,
                     ..
                 }| {
                    let parts = parts.into_iter().map(|part| Owner {
                        slices: part.slices,
                        class: part.class,
                        uuid: part.uuid,
                    });
                    Entry {
                        profile,
                        start,
                        size,
                        ours,
                        parts: parts.collect(),
                    }
                },
            );
            (record.instances, record.enabled_by_us) = (entries.collect(), gpu.enabled_by_us);
        }
        self.gpus
            .retain(|_, record| record.enabled_by_us || !record.instances.is_empty());
    }

    /// A reading that left the GPUs out changes nothing, and a GPU that cannot be read keeps its
    /// index.
    fn record_indices(&mut self, seen: &Observed) {
        if seen.gpus.is_empty() {
            return;
        }
        self.indices.retain(|_, index| {
            seen.unreadable
                .iter()
                .any(|(unreadable, _)| unreadable == index)
        });
        self.indices.extend(
            seen.gpus
                .iter()
                .map(|gpu| (gpu.id.uuid.clone(), gpu.id.index)),
        );
    }
}

//! What NVML cannot tell us: which instances we made, whose they are, and where we switched MIG on.
//!
//! The *ledger* is stored as `gpus.json`. It is written before a change, with all that the plan may
//! create, and again afterwards, with only what exists. So it is right wherever a change stops. For
//! readers in containers it also has the index of each GPU on the host.

use super::action::Action;
use super::layout::PlannedInstance;
use super::plan::Plan;
use super::state::{Gpu, Instance, Observed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    boot_id: String,
    /// The record of each GPU that we changed, by UUID.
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
    instances: Vec<InstanceRecord>,
}

/// An instance is known by its profile and placement, which stay the same when it is made again.
/// Its id and its devices' UUIDs may not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct InstanceRecord {
    profile: String,
    start: u32,
    size: u32,
    ours: bool,
    #[serde(rename = "parts")]
    devices: Vec<DeviceRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DeviceRecord {
    slices: u32,
    class: Option<String>,
    uuid: Option<String>,
}

impl InstanceRecord {
    fn planned(gpu: &Gpu, planned: &PlannedInstance) -> Self {
        let existing = planned.existing(gpu);
        let mut devices = Vec::new();
        for device in &planned.devices {
            let kept = existing.and_then(|instance| device.existing(instance));
            devices.push(DeviceRecord {
                slices: device.slices,
                class: device.class.clone(),
                uuid: kept.and_then(|compute| compute.uuid.clone()),
            });
        }
        Self {
            profile: planned.profile.clone(),
            start: planned.start,
            size: planned.size,
            ours: existing.is_none_or(|instance| instance.ours),
            devices,
        }
    }

    fn observed(instance: Instance) -> Self {
        let devices = instance.parts.into_iter().map(|compute| DeviceRecord {
            slices: compute.slices,
            class: compute.class,
            uuid: compute.uuid,
        });
        Self {
            profile: instance.profile,
            start: instance.start,
            size: instance.size,
            ours: instance.ours,
            devices: devices.collect(),
        }
    }

    fn is_at(&self, profile: &str, start: u32) -> bool {
        self.profile == profile && self.start == start
    }

    fn uuids(&self) -> impl Iterator<Item = &str> {
        self.devices
            .iter()
            .filter_map(|device| device.uuid.as_deref())
    }

    fn describes(&self, instance: &Instance) -> bool {
        if instance.size != 0 {
            return self.is_at(&instance.profile, instance.start);
        }
        // The driver hid the placement, so only a device's UUID can identify the instance.
        let mut seen = instance
            .parts
            .iter()
            .filter_map(|compute| compute.uuid.as_deref());
        seen.any(|seen| self.uuids().any(|recorded| recorded == seen))
    }

    fn annotate(&self, instance: &mut Instance) {
        instance.profile = self.profile.clone();
        instance.start = self.start;
        instance.size = self.size;
        instance.ours = self.ours;

        // A device that was recorded before it existed has no UUID, so it is matched by its size.
        let mut unmatched = self.devices.clone();
        for compute in &mut instance.parts {
            if compute.class.is_none() {
                compute.class = take_class(&mut unmatched, |device| device.uuid == compute.uuid);
            }
        }
        for compute in &mut instance.parts {
            if compute.class.is_none() {
                compute.class =
                    take_class(&mut unmatched, |device| device.slices == compute.slices);
            }
        }
    }
}

/// Removes the first device that matches, and returns its class.
fn take_class(
    devices: &mut Vec<DeviceRecord>,
    matches: impl Fn(&DeviceRecord) -> bool,
) -> Option<String> {
    let index = devices.iter().position(matches)?;
    devices.remove(index).class
}

impl Record {
    fn find(&self, instance: &Instance) -> Option<&InstanceRecord> {
        self.instances
            .iter()
            .find(|recorded| recorded.describes(instance))
    }
}

impl Ledger {
    /// Forgets what a reboot has undone. Instances end with a boot, but Ampere's MIG mode does not.
    pub fn in_boot(mut self, boot_id: &str) -> Self {
        if self.boot_id == boot_id {
            return self;
        }
        self.boot_id = boot_id.into();
        self.indices.clear();
        self.gpus
            .retain(|_, record| record.enabled_by_us && record.mode_outlives_boot);
        for record in self.gpus.values_mut() {
            record.instances.clear();
        }
        self
    }

    /// Adds what is on record to a GPU that was just observed.
    pub fn annotate(&self, gpu: &mut Gpu) {
        let Some(record) = self.gpus.get(&gpu.id.uuid) else {
            return;
        };
        let mig_enabled = gpu.mode.is_some_and(|mode| mode.on || mode.pending);
        gpu.enabled_by_us = record.enabled_by_us && mig_enabled;
        for instance in &mut gpu.instances {
            if let Some(recorded) = record.find(instance) {
                recorded.annotate(instance);
            }
        }
    }

    /// Whether the driver shows us only some of a GPU's MIG devices, as it does in a container.
    pub fn has_devices_hidden_on(&self, gpu: &Gpu) -> bool {
        let Some(record) = self.gpus.get(&gpu.id.uuid) else {
            return false;
        };
        let mut recorded = record.instances.iter().flat_map(InstanceRecord::uuids);
        gpu.hidden && recorded.any(|uuid| gpu.mig_uuids().all(|seen| seen != uuid))
    }

    /// Adds what the plan will create, and keeps what it will destroy.
    pub fn expect(&mut self, plan: &Plan, generation: u64) {
        for change in &plan.layout_changes {
            let gpu = &change.gpu;
            let record = self.gpus.entry(gpu.id.uuid.clone()).or_insert(Record {
                since: generation,
                ..Record::default()
            });
            let enables = change
                .actions
                .iter()
                .any(|action| matches!(action, Action::SetMode { on: true, .. }));
            record.enabled_by_us = gpu.enabled_by_us || (enables && !gpu.mig_on());
            record.mode_outlives_boot = gpu.resets;
            for planned in &change.layout {
                record
                    .instances
                    .retain(|old| !old.is_at(&planned.profile, planned.start));
                record.instances.push(InstanceRecord::planned(gpu, planned));
            }
        }
    }

    /// Keeps only what exists, and records its UUIDs. A reader without root can match nothing else.
    pub fn settle(&mut self, seen: &Observed) {
        self.record_indices(seen);
        for gpu in &seen.gpus {
            if !gpu.hidden {
                self.settle_gpu(gpu.clone());
            }
        }
        self.gpus
            .retain(|_, record| record.enabled_by_us || !record.instances.is_empty());
    }

    fn settle_gpu(&mut self, mut gpu: Gpu) {
        // The classes in the reading may come from an older ledger, so they are looked up again.
        for instance in &mut gpu.instances {
            for compute in &mut instance.parts {
                compute.class = None;
            }
        }
        self.annotate(&mut gpu);
        let Some(record) = self.gpus.get_mut(&gpu.id.uuid) else {
            return;
        };
        gpu.instances
            .retain(|instance| record.find(instance).is_some());
        record.instances = gpu
            .instances
            .into_iter()
            .map(InstanceRecord::observed)
            .collect();
        record.enabled_by_us = gpu.enabled_by_us;
    }

    /// A reading that left the GPUs out changes nothing, and a GPU that cannot be read keeps its
    /// index.
    fn record_indices(&mut self, seen: &Observed) {
        if seen.gpus.is_empty() {
            return;
        }
        let unreadable: Vec<u32> = seen.unreadable.iter().map(|(index, _)| *index).collect();
        self.indices.retain(|_, index| unreadable.contains(index));
        for gpu in &seen.gpus {
            self.indices.insert(gpu.id.uuid.clone(), gpu.id.index);
        }
    }
}

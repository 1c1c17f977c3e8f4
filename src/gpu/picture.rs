//! A GPU's memory slices before and after a plan, ready to be drawn.
//!
//! A *block* is one GPU instance. The fields here are those of the JSON document, so their names
//! must stay.

use super::action::Action;
use super::layout::PlannedInstance;
use super::plan::LayoutChange;
use super::state::{Gpu, Instance};
use crate::policy::gpus::device_name;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Picture {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub memory_slices: u32,
    /// Each of these is `None` while MIG is off.
    pub before: Option<Vec<Block>>,
    pub after: Option<Vec<Block>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Block {
    pub profile: String,
    pub start: u32,
    pub size: u32,
    pub busy: bool,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Device {
    pub profile: String,
    pub class: Option<String>,
}

impl Picture {
    /// Gives `None` where there is nothing to draw, or the layout cannot be known yet.
    pub fn of(change: &LayoutChange) -> Option<Self> {
        let gpu = &change.gpu;
        if gpu.memory_slices() == 0 || change.actions.contains(&Action::PlanAgain) {
            return None;
        }
        let before = gpu
            .instances
            .iter()
            .map(|instance| Block::observed(gpu, instance));
        let after = change
            .layout
            .iter()
            .map(|instance| Block::planned(gpu, instance));
        Some(Self {
            index: gpu.id.index,
            uuid: gpu.id.uuid.clone(),
            name: gpu.id.name.clone(),
            memory_slices: gpu.memory_slices(),
            before: gpu.mig_on().then(|| before.collect()),
            after: change.mig_on.then(|| after.collect()),
        })
    }
}

impl Block {
    fn observed(gpu: &Gpu, instance: &Instance) -> Self {
        let mut devices = Vec::new();
        for compute in &instance.parts {
            devices.push(Device {
                profile: device_name(&instance.profile, compute.slices),
                class: compute.class.clone(),
            });
        }
        devices.sort();
        Self {
            profile: instance.profile.clone(),
            start: instance.start,
            size: instance.size,
            busy: gpu.is_busy(instance.id, None),
            devices,
        }
    }

    fn planned(gpu: &Gpu, instance: &PlannedInstance) -> Self {
        let mut devices = Vec::new();
        for device in &instance.devices {
            devices.push(Device {
                profile: device_name(&instance.profile, device.slices),
                class: device.class.clone(),
            });
        }
        devices.sort();
        Self {
            profile: instance.profile.clone(),
            start: instance.start,
            size: instance.size,
            busy: instance.kept.is_some_and(|id| gpu.is_busy(id, None)),
            devices,
        }
    }
}

//! A GPU's slices before and after a plan. The fields are the JSON document's.

use super::plan::{Action, Course};
use crate::policy::gpus::device_name;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Picture {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub memory_slices: u32,
    /// `None` while MIG is off.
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
    /// `None` where there is nothing to draw, or it cannot be known yet.
    pub fn of(
        Course {
            gpu,
            on,
            layout,
            actions,
            ..
        }: &Course,
    ) -> Option<Self> {
        let block =
            |profile: &str, start, size, id: Option<u32>, parts: Vec<(u32, Option<String>)>| {
                let mut devices: Vec<_> = parts
                    .into_iter()
                    .map(|(slices, class)| Device {
                        profile: device_name(profile, slices),
                        class,
                    })
                    .collect();
                devices.sort();
                let busy = id.is_some_and(|id| gpu.processes_on(id, None).next().is_some());
                Block {
                    profile: profile.into(),
                    start,
                    size,
                    busy,
                    devices,
                }
            };
        let before = gpu.instances.iter().map(|it| {
            block(
                &it.profile,
                it.start,
                it.size,
                Some(it.id),
                it.parts
                    .iter()
                    .map(|it| (it.slices, it.class.clone()))
                    .collect(),
            )
        });
        let after = layout.iter().map(|it| {
            block(
                &it.profile,
                it.start,
                it.size,
                it.kept,
                it.parts
                    .iter()
                    .map(|it| (it.slices, it.class.clone()))
                    .collect(),
            )
        });
        (gpu.memory_slices() > 0 && !actions.contains(&Action::PlanAgain)).then(|| Self {
            index: gpu.id.index,
            uuid: gpu.id.uuid.clone(),
            name: gpu.id.name.clone(),
            memory_slices: gpu.memory_slices(),
            before: gpu.mig_on().then(|| before.collect()),
            after: on.then(|| after.collect()),
        })
    }
}

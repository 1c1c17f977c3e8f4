//! One change to a GPU, as data, and the words in which `plan` prints it.
//!
//! An action names an instance by its profile and placement, since its id is not known until it
//! exists. A step names its GPU by UUID, since a reset may change the index.

use super::layout::{PlannedDevice, PlannedInstance};
use super::state::Instance;
use super::text::{listed, span};
use crate::policy::gpus::device_name;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub index: u32,
    pub uuid: String,
    pub action: Action,
}

/// A GPU instance's profile and memory slices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub profile: String,
    pub start: u32,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    SetMode {
        on: bool,
        resets: bool,
    },
    /// The mode is already pending, so nothing is written.
    AwaitReset {
        on: bool,
    },
    /// An unknown board's instances are planned once MIG is on. Nothing is written.
    PlanAgain,
    /// Destroys a GPU instance and all its compute instances.
    Destroy {
        placement: Placement,
        class: Option<String>,
    },
    DestroyComputeInstance {
        placement: Placement,
        id: u32,
        slices: u32,
    },
    /// Creates a GPU instance and its compute instances.
    Create {
        placement: Placement,
        devices: Vec<PlannedDevice>,
    },
    CreateComputeInstances {
        placement: Placement,
        devices: Vec<PlannedDevice>,
    },
    /// Gives a compute instance to another class. Only the ledger changes.
    Assign {
        placement: Placement,
        slices: u32,
        from: String,
        to: String,
    },
}

impl From<&PlannedInstance> for Placement {
    fn from(instance: &PlannedInstance) -> Self {
        Self {
            profile: instance.profile.clone(),
            start: instance.start,
            size: instance.size,
        }
    }
}

impl From<&Instance> for Placement {
    fn from(instance: &Instance) -> Self {
        Self {
            profile: instance.profile.clone(),
            start: instance.start,
            size: instance.size,
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.profile, span(self.start, self.size))
    }
}

impl Action {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create { .. } | Self::CreateComputeInstances { .. } | Self::PlanAgain => "add",
            Self::Destroy { .. } | Self::DestroyComputeInstance { .. } => "remove",
            Self::SetMode { .. } | Self::AwaitReset { .. } | Self::Assign { .. } => "change",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetMode { on, .. } => write!(f, "MIG mode to {}", on_or_off(*on)),
            Self::AwaitReset { on } => {
                write!(f, "MIG mode to {}, which waits for a reset", on_or_off(*on))
            }
            Self::PlanAgain => {
                f.write_str("instances, placed once the driver lists this board's profiles")
            }
            Self::Destroy { placement, class } => {
                write!(f, "instance {placement}{}", for_class(class))
            }
            Self::DestroyComputeInstance {
                placement, slices, ..
            } => {
                write!(f, "a {slices}c compute instance of {placement}")
            }
            Self::Create { placement, devices } => match &devices[..] {
                [] => write!(f, "instance {placement}"),
                [only] if device_name(&placement.profile, only.slices) == placement.profile => {
                    write!(f, "instance {placement}{}", for_class(&only.class))
                }
                _ => {
                    let devices = list_devices(placement, devices);
                    write!(f, "instance {placement}, with {devices}")
                }
            },
            Self::CreateComputeInstances { placement, devices } => {
                let devices = list_devices(placement, devices);
                write!(f, "compute instance {devices} in {placement}")
            }
            Self::Assign {
                placement,
                slices,
                from,
                to,
            } => {
                let device = device_name(&placement.profile, *slices);
                let memory = span(placement.start, placement.size);
                write!(f, "class of {device} at {memory}: {from} -> {to}")
            }
        }
    }
}

fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

fn for_class(class: &Option<String>) -> String {
    match class {
        Some(class) => format!(" for {class}"),
        None => String::new(),
    }
}

fn list_devices(placement: &Placement, devices: &[PlannedDevice]) -> String {
    listed(
        devices.iter().map(|device| {
            device_name(&placement.profile, device.slices) + &for_class(&device.class)
        }),
    )
}

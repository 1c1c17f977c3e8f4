//! The fake node's GPUs, and MIG's rules.
//!
//! Tests write this state as JSON, and read it back to see what the product did. An `Instance` is a
//! GPU instance, and its *parts* are its compute instances. A *span* is a start and a size, in
//! slices.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub type Code = u32;
pub const SUCCESS: Code = 0;
pub const UNINITIALIZED: Code = 1;
pub const INVALID_ARGUMENT: Code = 2;
pub const NOT_SUPPORTED: Code = 3;
pub const NO_PERMISSION: Code = 4;
pub const NOT_FOUND: Code = 6;
pub const INSUFFICIENT_SIZE: Code = 7;
pub const DRIVER_NOT_LOADED: Code = 9;
pub const GPU_IS_LOST: Code = 15;
pub const IN_USE: Code = 19;
pub const INSUFFICIENT_RESOURCES: Code = 23;
pub const VERSION_MISMATCH: Code = 25;
#[allow(dead_code, reason = "tests inject it")]
pub const UNKNOWN: Code = 999;
/// These are not NVML's. The call never returns; its process dies; its parent dies too.
pub const HANG: Code = 9997;
pub const CRASH: Code = 9998;
pub const KILL: Code = 9999;

/// The slices of each compute profile, by its id.
pub const PART_SLICES: [u32; 8] = [1, 2, 3, 4, 7, 8, 6, 1];
/// The compute profile of one slice with the extra multiprocessors of Hopper's larger 1g instance.
pub const WIDE_ONE_SLICE: u32 = 7;
pub const FIRST_BUS: u32 = 16;
pub const AMPERE: u32 = 7;
pub const HOPPER: u32 = 9;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub gpus: Vec<Gpu>,
    /// Functions that always fail.
    pub failing: BTreeMap<String, Code>,
    /// The first and the last call of a process that fail, counted from 1, and how.
    pub failing_calls: Option<(u32, u32, Code)>,
    /// Every write that was asked for.
    pub log: Vec<String>,
    /// The calls of the last process, in order.
    pub calls: Vec<String>,
    /// How many compute instances were asked for, which numbers their UUIDs.
    pub made: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub name: String,
    pub uuid: String,
    pub pci_id: u32,
    /// Its PCI bus, if that is not `FIRST_BUS` plus its index.
    pub bus: Option<u32>,
    pub architecture: u32,
    pub profiles: Vec<Profile>,
    /// Whether MIG is on now, and whether it will be after a reset.
    pub mode: bool,
    pub pending: bool,
    /// A client such as DCGM has it open, and shows in no process list.
    pub held: bool,
    pub lost: bool,
    /// A device cgroup keeps the caller from opening it.
    pub denied: bool,
    pub virtualization: u32,
    pub compute_mode: u32,
    /// Counts resets, each of which voids the handles.
    pub resets: u32,
    pub instances: Vec<Instance>,
    pub processes: Vec<Process>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    /// Its value in NVML's enum, which is the same on every model. The id is not.
    pub number: u32,
    pub id: u32,
    pub slices: u32,
    pub mebibytes: u64,
    pub multiprocessors: u32,
    pub max: u32,
    /// Its memory slices, and where they may start.
    pub size: u32,
    pub starts: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    pub id: u32,
    pub profile: Profile,
    pub start: u32,
    pub parts: Vec<ComputeInstance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ComputeInstance {
    pub id: u32,
    pub slices: u32,
    pub profile: u32,
    pub start: u32,
    /// It is new each time. A real one follows from the ids, which can also change.
    pub uuid: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub memory: u64,
    /// Compute, graphics or MPS.
    pub kind: u32,
    /// The ids of its GPU instance and compute instance.
    pub place: Option<(u32, u32)>,
}

pub fn require(condition: bool, otherwise: Code) -> Result<(), Code> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn overlap((start, size): (u32, u32), (other_start, other_size): (u32, u32)) -> bool {
    start < other_start + other_size && other_start < start + size
}

impl Gpu {
    pub fn profile(&self, id: u32) -> Result<&Profile, Code> {
        self.profiles
            .iter()
            .find(|profile| profile.id == id)
            .ok_or(INVALID_ARGUMENT)
    }

    pub fn instance(&mut self, id: u32) -> Result<&mut Instance, Code> {
        self.instances
            .iter_mut()
            .find(|instance| instance.id == id)
            .ok_or(INVALID_ARGUMENT)
    }

    /// Returns the activation status.
    pub fn set_mode(&mut self, on: bool) -> Result<Code, Code> {
        require(!self.profiles.is_empty(), NOT_SUPPORTED)?;
        require(on || self.instances.is_empty(), IN_USE)?;
        if on == self.mode {
            self.pending = on;
            return Ok(SUCCESS);
        }
        let is_open = self.held || !self.processes.is_empty();
        // Ampere changes mode through a reset, which waits until nobody has the GPU open.
        let needs_reset = self.architecture == AMPERE;
        require(needs_reset || !is_open, IN_USE)?;
        self.pending = on;
        if is_open {
            return Ok(IN_USE);
        }
        if needs_reset {
            self.resets += 1;
        }
        self.mode = on;
        Ok(SUCCESS)
    }

    /// Makes a GPU instance, and returns its id.
    pub fn create(&mut self, profile: u32, span: (u32, u32)) -> Result<u32, Code> {
        require(self.mode, NOT_SUPPORTED)?;
        let profile = self.profile(profile)?.clone();
        let (start, size) = span;
        require(
            profile.starts.contains(&start) && profile.size == size,
            INVALID_ARGUMENT,
        )?;
        let mut alike = 0;
        for other in &self.instances {
            let other_span = (other.start, other.profile.size);
            require(!overlap(other_span, span), INSUFFICIENT_RESOURCES)?;
            if other.profile.id == profile.id {
                alike += 1;
            }
        }
        require(alike < profile.max, INSUFFICIENT_RESOURCES)?;
        let mut id = 1;
        while self.instances.iter().any(|other| other.id == id) {
            id += 1;
        }
        self.instances.push(Instance {
            id,
            profile,
            start,
            parts: Vec::new(),
        });
        Ok(id)
    }

    pub fn destroy(&mut self, id: u32) -> Result<(), Code> {
        require(self.instance(id)?.parts.is_empty() && !self.held, IN_USE)?;
        self.instances.retain(|instance| instance.id != id);
        Ok(())
    }

    pub fn destroy_part(&mut self, instance: u32, part: u32) -> Result<(), Code> {
        let place = Some((instance, part));
        let is_busy = self.processes.iter().any(|process| process.place == place);
        require(!self.held && !is_busy, IN_USE)?;
        self.instance(instance)?
            .parts
            .retain(|other| other.id != part);
        Ok(())
    }
}

impl Instance {
    /// Where a part of that size may start. It is empty for a size that does not fit.
    pub fn part_starts(&self, slices: u32) -> Vec<u32> {
        match (self.profile.slices, slices) {
            (whole, _) if whole == slices => vec![0],
            (whole, 1) => (0..whole).collect(),
            (3, 2) | (7, 4) => vec![0],
            (4, 2) => vec![0, 2],
            (7, 2) => vec![0, 2, 4],
            (7, 3) => vec![0, 4],
            _ => Vec::new(),
        }
    }

    /// The size of a compute profile, if this instance offers it.
    pub fn part_slices(&self, profile: u32) -> Result<u32, Code> {
        // NVML has one more profile than the table, and none of our boards offers it.
        require(profile as usize <= PART_SLICES.len(), INVALID_ARGUMENT)?;
        let slices = *PART_SLICES.get(profile as usize).ok_or(NOT_SUPPORTED)?;
        if profile == WIDE_ONE_SLICE {
            let is_wide = self.profile.slices == 1 && self.profile.multiprocessors > 20;
            require(is_wide, NOT_SUPPORTED)?;
        }
        require(!self.part_starts(slices).is_empty(), NOT_SUPPORTED)?;
        Ok(slices)
    }

    /// Makes a part, and returns its id. With no `start` it takes the first place that is free,
    /// whatever that blocks.
    pub fn create_part(
        &mut self,
        profile: u32,
        start: Option<u32>,
        serial: u32,
    ) -> Result<u32, Code> {
        let slices = self.part_slices(profile)?;
        let mut starts = self.part_starts(slices);
        if let Some(start) = start {
            require(starts.contains(&start), INVALID_ARGUMENT)?;
            starts = vec![start];
        }
        for other in &self.parts {
            starts.retain(|&start| !overlap((other.start, other.slices), (start, slices)));
        }
        let start = *starts.first().ok_or(INSUFFICIENT_RESOURCES)?;
        let mut id = 0;
        while self.parts.iter().any(|other| other.id == id) {
            id += 1;
        }
        self.parts.push(ComputeInstance {
            id,
            slices,
            profile,
            start,
            uuid: format!("MIG-{serial:08x}-0000-5000-8000-000000000000"),
        });
        Ok(id)
    }

    pub fn part_name(&self, slices: u32) -> String {
        let name = &self.profile.name;
        if slices == self.profile.slices {
            name.clone()
        } else {
            format!("{slices}c.{name}")
        }
    }
}

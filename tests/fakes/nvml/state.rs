//! The fake node's GPUs and MIG's rules. Tests write this state as JSON, and read it back as their witness.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub type Code = u32;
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
/// Not NVML's: the calling process dies on the spot.
pub const KILL: Code = 9999;

/// Compute slices by compute profile, whose id is its number.
pub const PART_SLICES: [u32; 8] = [1, 2, 3, 4, 7, 8, 6, 1];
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
    pub number: u32,
    pub id: u32,
    pub slices: u32,
    pub mebibytes: u64,
    pub multiprocessors: u32,
    pub max: u32,
    pub size: u32,
    pub starts: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    pub id: u32,
    pub profile: Profile,
    pub start: u32,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub id: u32,
    pub slices: u32,
    pub profile: u32,
    pub start: u32,
    /// New each time. A real one follows from the ids, which can also change.
    pub uuid: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub memory: u64,
    /// Compute, graphics or MPS.
    pub kind: u32,
    /// The ids of its instance and part.
    pub place: Option<(u32, u32)>,
}

pub fn require(condition: bool, otherwise: Code) -> Result<(), Code> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn overlap(a: (u32, u32), b: (u32, u32)) -> bool {
    a.0 < b.0 + b.1 && b.0 < a.0 + a.1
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
        let open = self.held || !self.processes.is_empty();
        require(
            on == self.mode || !open || self.architecture == AMPERE,
            IN_USE,
        )?;
        self.pending = on;
        if on != self.mode && open {
            return Ok(IN_USE);
        }
        self.resets += u32::from(on != self.mode && self.architecture == AMPERE);
        self.mode = on;
        Ok(0)
    }

    pub fn create(&mut self, profile: u32, run: (u32, u32)) -> Result<u32, Code> {
        require(self.mode, NOT_SUPPORTED)?;
        let profile = self.profile(profile)?.clone();
        require(
            profile.starts.contains(&run.0) && profile.size == run.1,
            INVALID_ARGUMENT,
        )?;
        let alike = self
            .instances
            .iter()
            .filter(|it| it.profile.id == profile.id)
            .count();
        let free = self
            .instances
            .iter()
            .all(|it| !overlap((it.start, it.profile.size), run));
        require(free && alike < profile.max as usize, INSUFFICIENT_RESOURCES)?;
        let id = (1..)
            .find(|id| self.instances.iter().all(|it| it.id != *id))
            .unwrap();
        self.instances.push(Instance {
            id,
            profile,
            start: run.0,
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
        require(
            !self.held
                && self
                    .processes
                    .iter()
                    .all(|it| it.place != Some((instance, part))),
            IN_USE,
        )?;
        self.instance(instance)?.parts.retain(|it| it.id != part);
        Ok(())
    }
}

impl Instance {
    /// Empty for a size that it cannot be divided into.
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

    /// Profile 7 is one slice with the extra multiprocessors that Hopper's larger 1g instance has.
    pub fn part_slices(&self, profile: u32) -> Result<u32, Code> {
        require(
            profile <= PART_SLICES.len() as u32,
            if profile == 8 {
                NOT_SUPPORTED
            } else {
                INVALID_ARGUMENT
            },
        )?;
        let offered = profile != 7 || self.profile.slices == 1 && self.profile.multiprocessors > 20;
        let slices = PART_SLICES
            .get(profile as usize)
            .copied()
            .filter(|it| !self.part_starts(*it).is_empty());
        slices.filter(|_| offered).ok_or(NOT_SUPPORTED)
    }

    /// With no `start`, takes the first that is free, whatever that blocks.
    pub fn create_part(
        &mut self,
        profile: u32,
        start: Option<u32>,
        serial: u32,
    ) -> Result<u32, Code> {
        let slices = self.part_slices(profile)?;
        let starts = self.part_starts(slices);
        require(!starts.is_empty(), NOT_SUPPORTED)?;
        require(
            start.is_none_or(|start| starts.contains(&start)),
            INVALID_ARGUMENT,
        )?;
        let free = |at: &u32| {
            self.parts
                .iter()
                .all(|part| !overlap((part.start, part.slices), (*at, slices)))
        };
        let start = start
            .map_or(starts, |start| vec![start])
            .into_iter()
            .find(free)
            .ok_or(INSUFFICIENT_RESOURCES)?;
        let id = (0..)
            .find(|id| self.parts.iter().all(|it| it.id != *id))
            .unwrap();
        self.parts.push(Part {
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

//! A node whose binary finds the fake NVML where it would find NVIDIA's.
//!
//! The fake's whole state is one file, `nvml.json`. It has no lock, so a test reads or edits it
//! only while no program is using it. An *instance* is a MIG GPU instance, and a *part* is one of
//! its compute instances.

#[path = "../fakes/nvml/state.rs"]
pub mod state;

use super::node::Node;
use state::{Gpu, Instance, Process, State};
use std::fs;

#[allow(unused_imports)]
use super::tools::{fakes, tool};

pub const CLASSES: &str = "version = 1\ndefault_class = 'training'\n\
    [class.inference]\nweight = 100\n[class.training]\nweight = 10\n";

/// Returns a policy whose one entry gives GPU 0 this `mig`.
pub fn with_mig(mig: &str) -> String {
    format!("{CLASSES}[[gpu]]\ndevices = [0]\nmig = {mig}\n")
}

impl Node {
    /// Returns a node whose GPUs are idle, with MIG off. The names are those in `boards.toml`.
    pub fn with_gpus(boards: &[&str]) -> Self {
        let mut node = Self::new();
        let lib = node.file("lib");
        fs::create_dir(&lib).unwrap();
        // It is a copy, since tests damage it, and other users may not reach the build folder.
        let fake = super::tools::fakes().join("libfake_nvml.so");
        fs::copy(fake, lib.join("libnvidia-ml.so.1")).unwrap();
        node.env.push(("FAKE_NVML", node.file("nvml.json")));
        node.env.push(("LD_LIBRARY_PATH", lib));

        let known: toml::Table = include_str!("../fakes/nvml/boards.toml").parse().unwrap();
        let mut state = State::default();
        for (index, board) in boards.iter().enumerate() {
            let description = serde_json::to_value(&known[*board]).unwrap();
            let mut gpu: Gpu = serde_json::from_value(description).unwrap();
            gpu.uuid = format!("GPU-{index:08x}-aaaa-4000-8000-000000000000");
            state.gpus.push(gpu);
        }
        node.set_driver(&state);
        node
    }

    pub fn driver(&self) -> State {
        self.try_driver().expect("a program is writing nvml.json")
    }

    /// Returns `None` while a program is writing the state.
    pub fn try_driver(&self) -> Option<State> {
        serde_json::from_slice(&fs::read(self.file("nvml.json")).unwrap()).ok()
    }

    pub fn set_driver(&self, state: &State) {
        fs::write(self.file("nvml.json"), serde_json::to_vec(state).unwrap()).unwrap();
    }

    pub fn edit_driver(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.driver();
        edit(&mut state);
        self.set_driver(&state);
    }

    pub fn gpu_uuids(&self) -> Vec<String> {
        self.driver().gpus.into_iter().map(|gpu| gpu.uuid).collect()
    }

    /// Returns a line `MIG-… GPU-…` for each MIG device.
    pub fn mig_parents(&self) -> String {
        let mut lines = String::new();
        for gpu in self.driver().gpus {
            for part in gpu.instances.iter().flat_map(|instance| &instance.parts) {
                lines += &format!("{} {}\n", part.uuid, gpu.uuid);
            }
        }
        lines
    }

    /// Tells the fake CUDA driver of the GPUs and MIG devices that NVML has now.
    pub fn show_devices_to_cuda(&self) {
        let parents = self.mig_parents();
        let mut devices = self.gpu_uuids();
        for line in parents.lines() {
            let (mig_device, _gpu) = line.split_once(' ').unwrap();
            devices.push(mig_device.into());
        }
        let lines: String = devices.iter().map(|uuid| format!("{uuid}\n")).collect();
        self.write("cuda/devices", &lines);
        self.write("cuda/parents", &parents);
    }

    /// From now on both fakes show only these GPUs, numbered from 0, as in a container.
    pub fn confine_to(&self, indices: &[usize]) {
        self.edit_driver(|state| {
            let on_host = std::mem::take(&mut state.gpus);
            for &index in indices {
                let mut gpu = on_host[index].clone();
                gpu.bus = Some(state::FIRST_BUS + index as u32);
                state.gpus.push(gpu);
            }
        });
        self.show_devices_to_cuda();
    }

    /// Returns the driver's writes since this was last called.
    pub fn writes(&self) -> Vec<String> {
        let mut log = Vec::new();
        self.edit_driver(|state| log = std::mem::take(&mut state.log));
        log
    }

    /// Describes a GPU's instances from its first slice to its last, or returns `off`.
    pub fn layout(&self, gpu: usize) -> String {
        let mut gpu = self.driver().gpus.swap_remove(gpu);
        if !gpu.mode {
            return "off".into();
        }
        gpu.instances.sort_by_key(|instance| instance.start);
        let instances: Vec<String> = gpu.instances.iter().map(describe).collect();
        instances.join(" ")
    }

    /// Makes an instance with parts of these sizes, as someone with nvidia-smi would.
    pub fn make_by_hand(&self, gpu: usize, profile: &str, start: u32, parts: &[u32]) {
        self.edit_driver(|state| {
            let gpu = &mut state.gpus[gpu];
            gpu.mode = true;
            gpu.pending = true;
            let found = gpu.profiles.iter().find(|known| known.name == profile);
            let profile = found.unwrap().clone();
            let id = gpu.create(profile.id, (start, profile.size)).unwrap();
            for slices in parts {
                state.made += 1;
                let part_profile = state::PART_SLICES.iter().position(|size| size == slices);
                let part_profile = part_profile.unwrap() as u32;
                let instance = gpu.instance(id).unwrap();
                instance
                    .create_part(part_profile, None, state.made)
                    .unwrap();
            }
        });
    }

    /// Lists a process on a whole GPU, or on the last part of the instance at `start`.
    pub fn occupy(&self, gpu: usize, start: Option<u32>, pid: u32) {
        self.edit_driver(|state| {
            let gpu = &mut state.gpus[gpu];
            let mut place = None;
            if let Some(start) = start {
                let found = gpu
                    .instances
                    .iter()
                    .find(|instance| instance.start == start);
                let instance = found.unwrap();
                place = Some((instance.id, instance.parts.last().unwrap().id));
            }
            gpu.processes.push(Process {
                pid,
                memory: 1 << 30,
                kind: 0,
                place,
            });
        });
    }
}

/// Returns `profile@start`, and then the sizes of its parts unless one part fills it.
fn describe(instance: &Instance) -> String {
    let place = format!("{}@{}", instance.profile.name, instance.start);
    let mut sizes: Vec<u32> = instance.parts.iter().map(|part| part.slices).collect();
    sizes.sort();
    if sizes == [instance.profile.slices] {
        place
    } else {
        format!("{place}{sizes:?}")
    }
}

//! A node whose binary finds the fake NVML where it would find NVIDIA's.

#[path = "../fakes/nvml/state.rs"]
pub mod state;

use super::{BINARY, Node, Ran};
use state::{Gpu, Process, State};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub const CLASSES: &str = "version = 1\ndefault_class = 'training'\n[class.inference]\nweight = 100\n[class.training]\nweight = 10\n";

/// A policy whose one entry gives GPU 0 this `mig`.
pub fn with_mig(mig: &str) -> String {
    format!("{CLASSES}[[gpu]]\ndevices = [0]\nmig = {mig}\n")
}

/// The folder with the fakes, built once so that a run of one test never meets a stale one.
pub fn fakes() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let profile = if cfg!(debug_assertions) {
            "dev"
        } else {
            "release"
        };
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--examples", "--profile", profile])
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        // A guest's files are read-only, so `tests/run` builds them for it.
        if std::env::var_os("GPUWFQ_TEST_PREBUILT").is_none() {
            Ran::from(&mut cargo, "").exits(0);
        }
        Path::new(BINARY).with_file_name("examples")
    })
}

/// One of the tools that `tests/run setup` installs.
pub fn tool(path: &str) -> PathBuf {
    let default = || Path::new(&std::env::var_os("HOME").unwrap()).join(".cache/gpuwfq");
    let tool = std::env::var_os("GPUWFQ_TEST_CACHE")
        .map_or_else(default, PathBuf::from)
        .join(path);
    assert!(tool.exists(), "{tool:?} is missing; run tests/run setup");
    tool
}

impl Node {
    /// Idle, with MIG off. The names are those in `boards.toml`.
    pub fn with_gpus(boards: &[&str]) -> Self {
        let mut node = Self::new();
        let table: toml::Table = include_str!("../fakes/nvml/boards.toml").parse().unwrap();
        let gpu = |(index, board): (usize, &&str)| Gpu {
            uuid: format!("GPU-{index:08x}-aaaa-4000-8000-000000000000"),
            ..serde_json::from_value(serde_json::to_value(&table[*board]).unwrap()).unwrap()
        };
        let state = node.dir.path().join("nvml.json");
        let lib = node.dir.path().join("lib");
        fs::create_dir(&lib).unwrap();
        // A copy, since users without root may not reach the build folder.
        fs::copy(
            fakes().join("libfake_nvml.so"),
            lib.join("libnvidia-ml.so.1"),
        )
        .unwrap();
        node.env
            .extend([("FAKE_NVML", state), ("LD_LIBRARY_PATH", lib)]);
        node.set_driver(&State {
            gpus: boards.iter().enumerate().map(gpu).collect(),
            ..State::default()
        });
        node
    }

    pub fn driver(&self) -> State {
        serde_json::from_slice(&fs::read(self.dir.path().join("nvml.json")).unwrap()).unwrap()
    }

    pub fn set_driver(&self, state: &State) {
        fs::write(
            self.dir.path().join("nvml.json"),
            serde_json::to_vec(state).unwrap(),
        )
        .unwrap();
    }

    pub fn edit_driver(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.driver();
        edit(&mut state);
        self.set_driver(&state);
    }

    pub fn gpu_uuids(&self) -> Vec<String> {
        self.driver().gpus.into_iter().map(|gpu| gpu.uuid).collect()
    }

    /// A line `MIG-… GPU-…` for each MIG device.
    pub fn mig_parents(&self) -> String {
        let mut lines = String::new();
        for gpu in self.driver().gpus {
            for part in gpu.instances.iter().flat_map(|instance| &instance.parts) {
                lines += &format!("{} {}\n", part.uuid, gpu.uuid);
            }
        }
        lines
    }

    /// From now on both fakes show only these GPUs, numbered from 0, as in a container.
    pub fn confine_to(&self, indices: &[usize]) {
        self.edit_driver(|state| {
            let host = std::mem::take(&mut state.gpus);
            let keep = |index: &usize| Gpu {
                bus: Some(state::FIRST_BUS + *index as u32),
                ..host[*index].clone()
            };
            state.gpus = indices.iter().map(keep).collect();
        });
        let parents = self.mig_parents();
        let migs = parents
            .lines()
            .filter_map(|line| line.split(' ').next())
            .map(String::from);
        self.write(
            "cuda/devices",
            &self
                .gpu_uuids()
                .into_iter()
                .chain(migs)
                .collect::<Vec<_>>()
                .join("\n"),
        );
        self.write("cuda/parents", &parents);
    }

    /// The writes since this was last asked.
    pub fn writes(&self) -> Vec<String> {
        let log = self.driver().log;
        self.edit_driver(|state| state.log.clear());
        log
    }

    /// As `profile@start`, with its parts' sizes unless one fills it; or `off`.
    pub fn layout(&self, gpu: usize) -> String {
        let mut gpu = self.driver().gpus.swap_remove(gpu);
        gpu.instances.sort_by_key(|instance| instance.start);
        let describe = |instance: &state::Instance| {
            let mut parts: Vec<u32> = instance.parts.iter().map(|part| part.slices).collect();
            parts.sort();
            let parts = if parts == [instance.profile.slices] {
                String::new()
            } else {
                format!("{parts:?}")
            };
            format!("{}@{}{parts}", instance.profile.name, instance.start)
        };
        if gpu.mode {
            gpu.instances
                .iter()
                .map(describe)
                .collect::<Vec<_>>()
                .join(" ")
        } else {
            "off".into()
        }
    }

    /// As someone with nvidia-smi would.
    pub fn make_by_hand(&self, gpu: usize, profile: &str, start: u32, parts: &[u32]) {
        self.edit_driver(|state| {
            let gpu = &mut state.gpus[gpu];
            (gpu.mode, gpu.pending) = (true, true);
            let profile = gpu
                .profiles
                .iter()
                .find(|it| it.name == profile)
                .unwrap()
                .clone();
            let id = gpu.create(profile.id, (start, profile.size)).unwrap();
            for slices in parts {
                state.made += 1;
                gpu.instance(id)
                    .unwrap()
                    .create_part(
                        state::PART_SLICES
                            .iter()
                            .position(|it| it == slices)
                            .unwrap() as u32,
                        None,
                        state.made,
                    )
                    .unwrap();
            }
        });
    }

    /// Lists a process on a whole GPU, or on the last part of the instance at `start`.
    pub fn occupy(&self, gpu: usize, start: Option<u32>, pid: u32) {
        self.edit_driver(|state| {
            let gpu = &mut state.gpus[gpu];
            let instance =
                start.map(|start| gpu.instances.iter().find(|it| it.start == start).unwrap());
            let place = instance.map(|instance| (instance.id, instance.parts.last().unwrap().id));
            gpu.processes.push(Process {
                pid,
                memory: 1 << 30,
                kind: 0,
                place,
            });
        });
    }
}

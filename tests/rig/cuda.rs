//! A node whose programs find the fake CUDA driver where they would find NVIDIA's.

use super::gpus::fakes;
use super::{BINARY, Node, Running};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

pub const WEIGHTS: &str = include_str!("../../policies/weights-only.toml");
pub const BURN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/experiment/burn.ptx");

/// Waits for a state that is sure to come. The limit only turns a hang into a failure.
#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Some(found) => return found,
            None => assert!(
                start.elapsed() < Duration::from_secs(60),
                "it never happened"
            ),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// One line of the fake's log.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub kernel: String,
    pub priority: i32,
    pub grid: [u64; 2],
    pub last_argument: u64,
}

impl Node {
    /// One GPU, known to both fakes, under `policy`.
    pub fn with_cuda(policy: &str) -> Self {
        let mut node = Self::with_gpus(&["H100-80GB"]);
        node.add_cuda();
        node.apply(policy);
        node
    }

    /// CUDA gets the GPUs and MIG devices that NVML has now.
    pub fn add_cuda(&mut self) {
        let lib = self.file("lib");
        let folder = self.file("cuda");
        fs::create_dir(&folder)
            .and(fs::set_permissions(
                &folder,
                fs::Permissions::from_mode(0o777),
            ))
            .unwrap();
        fs::copy(fakes().join("libfake_cuda.so"), lib.join("libcuda.so.1")).unwrap();
        symlink("libcuda.so.1", lib.join("libcuda.so")).unwrap();
        let gpus = self.driver().gpus;
        let migs = gpus
            .iter()
            .flat_map(|gpu| &gpu.instances)
            .flat_map(|it| &it.parts)
            .map(|part| &part.uuid);
        let uuids = gpus
            .iter()
            .map(|gpu| &gpu.uuid)
            .chain(migs)
            .map(|uuid| format!("{uuid}\n"));
        fs::write(folder.join("devices"), uuids.collect::<String>()).unwrap();
        fs::write(folder.join("parents"), self.mig_parents()).unwrap();
        self.env.push(("FAKE_CUDA", folder));
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file in the node's folder, and returns its path.
    pub fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.file(name), text).unwrap();
        self.file(name).display().to_string()
    }

    /// A job of one kernel, `waves` long, each of which takes `micros`. `more` are top-level keys.
    pub fn burner(&self, name: &str, class: &str, waves: u64, micros: u64, more: &str) -> String {
        let kernel = format!(
            "function = 'burn', grid = {}, block = 1024, divisible = true, args = ['sink', '$first_block', {{ u32 = {} }}]",
            waves * 8,
            micros * 1000
        );
        let text = format!(
            "version = 1\nclass = '{class}'\ncode = '{BURN}'\nbuffer.sink.count = 1\nkernel = [{{ {kernel} }}]\n{more}"
        );
        self.write(&format!("{name}.toml"), &text)
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running(
            self.command(BINARY)
                .args(arguments.split(' '))
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn serve(&self, more: &str) -> Running {
        let mut server = self.start(format!("launch --serve {more}").trim_end());
        assert!(
            BufReader::new(server.0.stdout.take().unwrap())
                .lines()
                .next()
                .unwrap()
                .unwrap()
                .contains("Listening")
        );
        server
    }

    /// Launches are logged by processes that start after the first call.
    pub fn launches(&self) -> Vec<Launch> {
        let log = fs::read_to_string(self.file("cuda/launches"))
            .unwrap_or_else(|_| self.write("cuda/launches", "")[..0].into());
        let launch = |line: &str| {
            let words: Vec<&str> = line.strip_suffix('\n')?.split(' ').collect();
            let [x, y, last_argument] = [2, 3, 4].map(|at| words[at].parse().unwrap());
            Some(Launch {
                kernel: words[0].into(),
                priority: words[1].parse().unwrap(),
                grid: [x, y],
                last_argument,
            })
        };
        log.split_inclusive('\n').filter_map(launch).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let misuse = fs::read_to_string(self.file("cuda/misuse")).unwrap_or_default();
        assert!(
            misuse.is_empty() || std::thread::panicking(),
            "the fake driver was misused:\n{misuse}"
        );
    }
}

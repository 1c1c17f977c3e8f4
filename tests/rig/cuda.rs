//! A node whose programs find the fake CUDA driver where they would find NVIDIA's.
//!
//! The fake keeps its state in the node's `cuda` folder, where a test sets faults and reads logs.

use super::node::Node;
use super::process::Running;
use super::tools::fakes;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};

#[allow(unused_imports)]
use super::wait::eventually;

pub const WEIGHTS: &str = include_str!("policies/weights.toml");
/// A kernel that lasts as many nanoseconds as its last argument says.
pub const BURN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/experiment/burn.ptx");
/// The fake GPU runs this many of `burner`'s blocks at once.
const BLOCKS_PER_WAVE: u64 = 8;

/// One line of the fake's log.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub kernel: String,
    pub priority: i32,
    pub grid: [u64; 2],
    pub last_argument: u64,
}

impl Launch {
    fn parse(line: &str) -> Self {
        let words: Vec<&str> = line.split(' ').collect();
        Self {
            kernel: words[0].into(),
            priority: words[1].parse().unwrap(),
            grid: [words[2].parse().unwrap(), words[3].parse().unwrap()],
            last_argument: words[4].parse().unwrap(),
        }
    }
}

impl Node {
    /// Returns a node with one GPU, known to both fakes, under `policy`.
    pub fn with_cuda(policy: &str) -> Self {
        let mut node = Self::with_gpus(&["H100-80GB"]);
        node.add_cuda();
        node.apply(policy);
        node
    }

    /// Gives CUDA the GPUs and MIG devices that NVML has now.
    pub fn add_cuda(&mut self) {
        let folder = self.file("cuda");
        fs::create_dir(&folder).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let library = self.file("lib/libcuda.so.1");
        fs::copy(fakes().join("libfake_cuda.so"), library).unwrap();
        symlink("libcuda.so.1", self.file("lib/libcuda.so")).unwrap();
        self.show_devices_to_cuda();
        self.env.push(("FAKE_CUDA", folder));
    }

    /// Writes a job of one kernel, `waves` long, each of which takes `micros`, and returns its
    /// path. `more` holds further top-level keys.
    pub fn burner(&self, name: &str, class: &str, waves: u64, micros: u64, more: &str) -> String {
        let blocks = waves * BLOCKS_PER_WAVE;
        let nanos = micros * 1000;
        let kernel = format!(
            "function = 'burn', grid = {blocks}, block = 1024, divisible = true, \
             args = ['sink', '$first_block', {{ u32 = {nanos} }}]"
        );
        let text = format!(
            "version = 1\nclass = '{class}'\ncode = '{BURN}'\nbuffer.sink.count = 1\n\
             kernel = [{{ {kernel} }}]\n{more}"
        );
        self.write(&format!("{name}.toml"), &text)
    }

    /// Starts the job server, and returns once it listens.
    pub fn serve(&self, flags: &str) -> Running {
        let mut server = self.start(format!("launch --serve {flags}").trim_end());
        let mut line = String::new();
        let mut output = BufReader::new(server.0.stdout.take().unwrap());
        output.read_line(&mut line).unwrap();
        assert!(line.contains("Listening"), "{line:?}");
        server
    }

    /// Returns the launches so far. Only processes that start after the first call log theirs.
    pub fn launches(&self) -> Vec<Launch> {
        let Ok(log) = fs::read_to_string(self.file("cuda/launches")) else {
            self.write("cuda/launches", "");
            return Vec::new();
        };
        let mut launches = Vec::new();
        for line in log.split_inclusive('\n') {
            // The last line may still be being written.
            if let Some(whole) = line.strip_suffix('\n') {
                launches.push(Launch::parse(whole));
            }
        }
        launches
    }

    /// Counts the launches of kernels that last this many microseconds.
    pub fn launched(&self, micros: u64) -> usize {
        let mut launches = self.launches();
        launches.retain(|launch| launch.last_argument == micros * 1000);
        launches.len()
    }
}

//! A job as the server sees it: buffers, and a graph of kernels.
//!
//! Client and server both run `Spec::check`, which bounds every size and count. Later code relies
//! on those bounds to keep its arithmetic from overflowing.

use super::graph::{self, Step, Vertex};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// The argument that tells a divisible kernel at which block its piece starts.
pub const FIRST_BLOCK: &str = "$first_block";
/// The argument that tells a kernel how many runs are in its batch.
pub const BATCH: &str = "$batch";
const MAX_NAME: usize = 256;
const MAX_KERNELS: usize = 4096;
const MAX_BUFFERS: usize = 1024;
pub const MAX_CODE: u64 = 64 << 20;
const MAX_BUFFER: u64 = 1 << 40;
const MAX_BATCH: u32 = 1024;
const MAX_MICROSECONDS: u64 = 60_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub name: String,
    pub language: Language,
    pub code_bytes: u64,
    #[serde(default)]
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    /// The numbers of other jobs. Each run of this one waits for their earlier runs.
    #[serde(default)]
    pub after: Vec<u64>,
    pub batch: Option<Batching>,
    /// How long each piece of a divisible kernel should take.
    pub micro_step_us: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    Ptx,
    Cubin,
    Cuda,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Buffer {
    pub name: String,
    pub bytes: u64,
    /// The client sends its contents. Otherwise it starts as zeroes.
    #[serde(default)]
    pub input: bool,
    /// Each run in a batch has its own row, and an input comes with the run.
    #[serde(default)]
    pub per_request: bool,
    /// Another job's buffer, by the job's number and the buffer's name.
    pub from: Option<(u64, String)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batching {
    pub max: u32,
    pub delay_us: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    pub name: Option<String>,
    pub function: String,
    pub grid: Size,
    pub block: Size,
    #[serde(default)]
    pub shared_bytes: u32,
    #[serde(default)]
    pub args: Vec<Argument>,
    /// The kernels that it waits for. `None` means the one written before it.
    pub after: Option<Vec<String>>,
    /// Its grid may be launched in pieces along x.
    #[serde(default)]
    pub divisible: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a positive number, or a list of up to three"
)]
pub enum Size {
    Line(u32),
    Shape(Vec<u32>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a buffer's name, or a typed number such as { u32 = 16 } or { f32 = 0.5 }"
)]
pub enum Argument {
    Name(String),
    Number(Number),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Number {
    U8(u8),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F32(f32),
    F64(f64),
}

impl Number {
    /// Returns its bits and its size in bytes. NVIDIA's hosts are little-endian, so a wider
    /// integer can hold the bits.
    pub fn bits(self) -> (u64, usize) {
        match self {
            Self::U8(value) => (value.into(), 1),
            Self::U16(value) => (value.into(), 2),
            Self::I32(value) => (value.cast_unsigned().into(), 4),
            Self::U32(value) => (value.into(), 4),
            Self::I64(value) => (value.cast_unsigned(), 8),
            Self::U64(value) => (value, 8),
            Self::F32(value) => (value.to_bits().into(), 4),
            Self::F64(value) => (value.to_bits(), 8),
        }
    }

    /// JSON has no infinity and no NaN, and a number too large for an f32 becomes the first.
    fn check_finite(self) -> Result<()> {
        let value = match self {
            Self::F32(value) => value.into(),
            Self::F64(value) => value,
            _ => return Ok(()),
        };
        let (bits, bytes) = self.bits();
        let width = bytes * 8;
        ensure!(
            value.is_finite(),
            "an f{width} argument comes to {value}; if that is meant, pass its bits as an integer \
             of that width: {bits:#x}"
        );
        Ok(())
    }
}

impl Size {
    /// A list of the wrong length gives zeroes, which `Spec::check` refuses.
    pub fn xyz(&self) -> [u32; 3] {
        match self {
            Self::Line(x) => [*x, 1, 1],
            Self::Shape(sides) if (1..=3).contains(&sides.len()) => {
                [0, 1, 2].map(|axis| sides.get(axis).copied().unwrap_or(1))
            }
            Self::Shape(_) => [0; 3],
        }
    }
}

impl Kernel {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.function)
    }

    fn takes(&self, name: &str) -> bool {
        self.args
            .iter()
            .any(|argument| matches!(argument, Argument::Name(known) if known == name))
    }
}

impl Buffer {
    /// Whether its contents come with the job, once.
    pub fn is_sent_at_load(&self) -> bool {
        self.input && !self.per_request
    }

    /// Whether its contents come with each run.
    pub fn is_sent_with_run(&self) -> bool {
        self.input && self.per_request
    }
}

impl Spec {
    pub fn buffer_index(&self, name: &str) -> Result<usize> {
        self.buffers
            .iter()
            .position(|buffer| buffer.name == name)
            .with_context(|| format!("there is no buffer {name:?}"))
    }

    /// The most runs that may go through the graph together.
    pub fn max_batch(&self) -> u32 {
        self.batch.map_or(1, |batch| batch.max)
    }

    /// Checks all that can be known with no GPU, and returns the kernels in launch order.
    pub fn check(&self) -> Result<Vec<Step>> {
        self.check_limits()?;
        for (index, buffer) in self.buffers.iter().enumerate() {
            self.check_buffer(index, buffer)?;
        }
        let mut names = HashSet::from([FIRST_BLOCK, BATCH]);
        names.extend(self.buffers.iter().map(|buffer| buffer.name.as_str()));
        let mut vertices = Vec::new();
        for kernel in &self.kernels {
            self.check_kernel(kernel, &names)
                .with_context(|| format!("kernel {:?}", kernel.label()))?;
            vertices.push(Vertex {
                label: kernel.label(),
                after: kernel.after.as_deref(),
            });
        }
        graph::launch_order(&vertices)
    }

    fn check_limits(&self) -> Result<()> {
        ensure!(
            self.name.len() <= MAX_NAME,
            "the job's name is over {MAX_NAME} bytes"
        );
        ensure!(
            (1..=MAX_CODE).contains(&self.code_bytes),
            "its code must be 1 byte to {} MiB",
            MAX_CODE >> 20
        );
        ensure!(
            (1..=MAX_KERNELS).contains(&self.kernels.len()),
            "it must have 1 to {MAX_KERNELS} kernels"
        );
        ensure!(
            self.buffers.len() <= MAX_BUFFERS && self.after.len() <= MAX_BUFFERS,
            "it has over {MAX_BUFFERS} buffers or jobs to wait for"
        );
        ensure!(
            (1..=MAX_BATCH).contains(&self.max_batch()),
            "a batch holds 1 to {MAX_BATCH} runs"
        );
        let delay_us = self.batch.map_or(0, |batch| batch.delay_us);
        let micro_step_us = self.micro_step_us.unwrap_or(0);
        ensure!(
            delay_us <= MAX_MICROSECONDS && micro_step_us <= MAX_MICROSECONDS,
            "a batch's delay and a micro-step are at most a minute"
        );
        Ok(())
    }

    fn check_buffer(&self, index: usize, buffer: &Buffer) -> Result<()> {
        let name = &buffer.name;
        ensure!(
            self.buffer_index(name)? == index && !name.starts_with('$'),
            "buffer {name:?}: the name is taken"
        );
        ensure!(
            (1..=MAX_BUFFER).contains(&buffer.bytes),
            "buffer {name:?}: its size must be 1 byte to 1 TiB"
        );
        if buffer.from.is_some() {
            ensure!(
                !buffer.input && !buffer.per_request,
                "buffer {name:?}: another job's buffer takes no input and no rows"
            );
        }
        Ok(())
    }

    /// `names` are those that an argument may have.
    fn check_kernel(&self, kernel: &Kernel, names: &HashSet<&str>) -> Result<()> {
        let [x, y, z] = kernel.grid.xyz();
        let block = kernel.block.xyz();
        ensure!(
            (1..1 << 31).contains(&x) && (1..1 << 16).contains(&y) && (1..1 << 16).contains(&z),
            "its grid is out of CUDA's range"
        );
        let threads: u128 = block.map(u128::from).iter().product();
        ensure!(
            (1..=1024).contains(&threads) && block[2] <= 64,
            "a block has 1 to 1024 threads, and at most 64 in z"
        );
        ensure!(
            self.batch.is_none() || y == 1,
            "in a batch the grid's y is the run, so it must be written as 1"
        );
        ensure!(
            !kernel.divisible || kernel.takes(FIRST_BLOCK),
            "it is divisible, so it must take {FIRST_BLOCK:?}"
        );
        for argument in &kernel.args {
            match argument {
                Argument::Name(name) => {
                    ensure!(names.contains(name.as_str()), "there is no buffer {name:?}");
                }
                Argument::Number(number) => number.check_finite()?,
            }
        }
        Ok(())
    }
}

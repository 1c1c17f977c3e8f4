//! A job as the server sees it: buffers, and a graph of kernels.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub const FIRST_BLOCK: &str = "$first_block";
pub const BATCH: &str = "$batch";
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
    /// Jobs whose earlier runs each of ours waits for.
    #[serde(default)]
    pub after: Vec<u64>,
    pub batch: Option<Batching>,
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
    /// `None` is the kernel before it.
    pub after: Option<Vec<String>>,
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
    /// Its bits and its size. NVIDIA's hosts are little-endian, so a wider integer can hold them.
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
}

impl Size {
    pub fn xyz(&self) -> [u32; 3] {
        match self {
            Self::Line(x) => [*x, 1, 1],
            Self::Shape(sides) if (1..=3).contains(&sides.len()) => {
                [0, 1, 2].map(|at| *sides.get(at).unwrap_or(&1))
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

impl Spec {
    pub fn buffer(&self, name: &str) -> Result<usize> {
        self.buffers
            .iter()
            .position(|buffer| buffer.name == name)
            .with_context(|| format!("there is no buffer {name:?}"))
    }

    /// Everything that can be known with no GPU. Returns the kernels in an order to launch in, each with those it needs.
    pub fn check(&self) -> Result<Vec<(usize, Vec<usize>)>> {
        ensure!(self.name.len() <= 256, "the job's name is over 256 bytes");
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
            self.buffers.len().max(self.after.len()) <= MAX_BUFFERS,
            "it has over {MAX_BUFFERS} buffers or jobs to wait for"
        );
        ensure!(
            self.batch
                .is_none_or(|batch| (1..=MAX_BATCH).contains(&batch.max)),
            "a batch holds 1 to {MAX_BATCH} runs"
        );
        let times = self
            .batch
            .map(|batch| batch.delay_us)
            .into_iter()
            .chain(self.micro_step_us);
        ensure!(
            times.max().unwrap_or(0) <= MAX_MICROSECONDS,
            "a batch's delay and a micro-step are at most a minute"
        );
        for (
            index,
            Buffer {
                name,
                bytes,
                input,
                per_request,
                from,
            },
        ) in self.buffers.iter().enumerate()
        {
            ensure!(
                self.buffer(name)? == index && !name.starts_with('$'),
                "buffer {name:?}: the name is taken"
            );
            ensure!(
                (1..=MAX_BUFFER).contains(bytes),
                "buffer {name:?}: its size must be 1 byte to 1 TiB"
            );
            ensure!(
                from.is_none() || !(*input || *per_request),
                "buffer {name:?}: another job's buffer takes no input and no rows"
            );
        }
        for kernel in &self.kernels {
            self.check_kernel(kernel)
                .with_context(|| format!("kernel {:?}", kernel.label()))?;
        }
        self.order()
    }

    fn check_kernel(&self, kernel: &Kernel) -> Result<()> {
        let [x, y, z] = kernel.grid.xyz();
        let block = kernel.block.xyz();
        ensure!(
            (1..1 << 31).contains(&x) && [y, z].iter().all(|it| (1..1 << 16).contains(it)),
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
        kernel.args.iter().try_for_each(|argument| match argument {
            Argument::Name(name) if name != FIRST_BLOCK && name != BATCH => {
                self.buffer(name).map(drop)
            }
            _ => Ok(()),
        })
    }

    /// The earliest written of those that are free goes first.
    fn order(&self) -> Result<Vec<(usize, Vec<usize>)>> {
        let mut named = BTreeMap::<&str, Vec<usize>>::new();
        self.kernels
            .iter()
            .enumerate()
            .for_each(|(index, kernel)| named.entry(kernel.label()).or_default().push(index));
        let mut needs = Vec::new();
        let mut followers = vec![Vec::new(); self.kernels.len()];
        for (index, kernel) in self.kernels.iter().enumerate() {
            let find = |name: &String| match named.get(name.as_str()).map(Vec::as_slice) {
                Some([only]) => Ok(*only),
                Some(_) => {
                    bail!(
                        "kernel {:?}: several kernels are called {name:?}; give each a `name`",
                        kernel.label()
                    )
                }
                None => bail!(
                    "kernel {:?}: there is no kernel {name:?} to wait for",
                    kernel.label()
                ),
            };
            let before: BTreeSet<usize> = match &kernel.after {
                Some(names) => names.iter().map(find).collect::<Result<_>>()?,
                None => index.checked_sub(1).into_iter().collect(),
            };
            before
                .iter()
                .for_each(|needed| followers[*needed].push(index));
            needs.push(before);
        }
        let mut unmet: Vec<usize> = needs.iter().map(BTreeSet::len).collect();
        let mut free = BTreeSet::from_iter((0..unmet.len()).filter(|index| unmet[*index] == 0));
        let mut order = Vec::new();
        while let Some(index) = free.pop_first() {
            order.push((index, needs[index].iter().copied().collect()));
            for follower in &followers[index] {
                unmet[*follower] -= 1;
                free.extend((unmet[*follower] == 0).then_some(*follower));
            }
        }
        let stuck: Vec<&str> = self
            .kernels
            .iter()
            .zip(unmet)
            .filter(|(_, unmet)| *unmet > 0)
            .map(|(it, _)| it.label())
            .take(8)
            .collect();
        ensure!(
            stuck.is_empty(),
            "a cycle keeps these kernels waiting: {}",
            stuck.join(", ")
        );
        Ok(order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn every_kernel_follows_what_it_needs_or_there_is_a_cycle(
            needs in prop::collection::vec(prop::collection::vec(0..8usize, 0..2), 8),
        ) {
            let kernel = |(index, needs): (usize, &Vec<usize>)| {
                let after: Vec<String> = needs.iter().map(usize::to_string).collect();
                serde_json::from_value(serde_json::json!({ "function": index.to_string(), "grid": 1, "block": 1, "after": after })).unwrap()
            };
            let spec = Spec { code_bytes: 1, kernels: needs.iter().enumerate().map(kernel).collect(), ..Spec::default() };
            // A path of eight steps among eight kernels has met one twice.
            let far = (0..8).fold(Vec::from_iter(0..8), |ends, _| ends.iter().flat_map(|end| needs[*end].clone()).collect());
            let order: Vec<usize> = spec.check().unwrap_or_default().into_iter().map(|(index, _)| index).collect();
            prop_assert_eq!(order.len(), if far.is_empty() { 8 } else { 0 });
            for (position, index) in order.iter().enumerate() {
                prop_assert!(needs[*index].iter().all(|needed| order[..position].contains(needed)));
            }
        }
    }
}

//! Binds a job's kernels to its loaded code and buffers.
//!
//! A *node* is a kernel that is ready to launch: its arguments are checked against the code, and it
//! has its place in the graph and its stream.

use super::cuda::{Address, Context, Function, Module};
use super::memory::Allocation;
use super::streams::SLOTS;
use crate::launcher::graph::Step;
use crate::launcher::spec::{self, Argument, Kernel, Spec};
use anyhow::{Context as _, Result, ensure};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

pub struct Node {
    pub kernel: Kernel,
    pub function: Function,
    pub arguments: Vec<Value>,
    /// The indices of the earlier nodes that it waits for.
    pub dependencies: Vec<usize>,
    /// Which of its priority's streams it runs on.
    pub slot: usize,
    /// How many of its blocks the device runs at once. Fewer take just as long.
    pub blocks_per_wave: u64,
    /// It is the same for kernels that should cost the same, in any job.
    pub cost_key: u64,
}

/// An argument. Two kinds are known only at each launch.
#[derive(Clone, Copy)]
pub enum Value {
    Fixed(u64),
    FirstBlock,
    BatchSize,
}

/// All that a job's kernels are bound to.
pub struct Binder<'a> {
    pub context: &'a Context,
    pub spec: &'a Spec,
    pub buffers: &'a [Arc<Allocation>],
    pub module: &'a Module,
    pub code_hash: u64,
    pub hasher: &'a RandomState,
}

impl Binder<'_> {
    /// Returns a node for each step of the launch order.
    pub fn bind(&self, order: &[Step]) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let mut node_of_kernel = vec![0; order.len()];
        for step in order {
            let kernel = &self.spec.kernels[step.kernel];
            let dependencies = step.dependencies.iter();
            let dependencies = dependencies.map(|&kernel| node_of_kernel[kernel]).collect();
            let node = self
                .bind_kernel(kernel, dependencies)
                .with_context(|| format!("kernel {:?}", kernel.label()))?;
            node_of_kernel[step.kernel] = nodes.len();
            nodes.push(node);
        }
        assign_slots(&mut nodes);
        Ok(nodes)
    }

    fn bind_kernel(&self, kernel: &Kernel, dependencies: Vec<usize>) -> Result<Node> {
        let function = self.module.function(&kernel.function)?;
        let arguments = self.bind_arguments(kernel, function.parameter_sizes())?;
        if kernel.shared_bytes > 0 {
            function.allow_all_shared_memory(self.context)?;
        }
        let threads = kernel.block.xyz().iter().product();
        let blocks = function.occupancy(threads, kernel.shared_bytes)?;
        ensure!(
            blocks > 0,
            "one block needs more registers or shared memory than the GPU has"
        );
        Ok(Node {
            kernel: kernel.clone(),
            function,
            arguments,
            dependencies,
            slot: 0,
            blocks_per_wave: u64::from(blocks) * u64::from(self.context.device.multiprocessors),
            cost_key: self.cost_key(kernel),
        })
    }

    fn bind_arguments(&self, kernel: &Kernel, sizes: &[usize]) -> Result<Vec<Value>> {
        ensure!(
            sizes.len() == kernel.args.len(),
            "it takes {} arguments, and is given {}",
            sizes.len(),
            kernel.args.len()
        );
        let mut values = Vec::new();
        for (argument, &size) in kernel.args.iter().zip(sizes) {
            let (value, given) = self.value_and_size(argument)?;
            let position = values.len() + 1;
            ensure!(
                given == size,
                "argument {position} must be {size} bytes, and is {given}"
            );
            values.push(value);
        }
        Ok(values)
    }

    fn value_and_size(&self, argument: &Argument) -> Result<(Value, usize)> {
        match argument {
            Argument::Name(name) => match name.as_str() {
                spec::FIRST_BLOCK => Ok((Value::FirstBlock, size_of::<u32>())),
                spec::BATCH => Ok((Value::BatchSize, size_of::<u32>())),
                _ => {
                    let buffer = &self.buffers[self.spec.buffer_index(name)?];
                    Ok((Value::Fixed(buffer.address), size_of::<Address>()))
                }
            },
            Argument::Number(number) => {
                let (bits, size) = number.bits();
                Ok((Value::Fixed(bits), size))
            }
        }
    }

    /// Numbers count, since one may be a loop's length. Addresses do not.
    fn cost_key(&self, kernel: &Kernel) -> u64 {
        let mut numbers = Vec::new();
        for argument in &kernel.args {
            if let Argument::Number(number) = argument {
                let (bits, _) = number.bits();
                numbers.push(bits);
            }
        }
        let shape = (kernel.grid.xyz(), kernel.block.xyz());
        self.hasher
            .hash_one((self.code_hash, &kernel.function, shape, numbers))
    }
}

/// A chain of kernels stays on one stream, where it needs no event. A branch takes the next stream.
fn assign_slots(nodes: &mut [Node]) {
    let mut is_continued = vec![false; nodes.len()];
    for index in 0..nodes.len() {
        let mut dependencies = nodes[index].dependencies.iter().copied();
        let chain_end = dependencies.find(|&dependency| !is_continued[dependency]);
        if let Some(chain_end) = chain_end {
            is_continued[chain_end] = true;
            nodes[index].slot = nodes[chain_end].slot;
        } else if index > 0 {
            nodes[index].slot = (nodes[index - 1].slot + 1) % SLOTS;
        }
    }
}

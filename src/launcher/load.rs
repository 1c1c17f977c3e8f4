//! From a job's description and bytes to code and buffers on the device.

use super::arena::{Arenas, Memory};
use super::cuda::{Address, Context, Function, Module, Stream};
use super::engine::Order;
use super::spec::{self, Argument, Kernel, Language, Spec};
use super::{compile, lock};
use anyhow::{Context as _, Result, ensure};
use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, Weak};

pub const CHUNK: u64 = 1 << 20;
const MAX_JOBS: usize = 16_384;
/// Loading and unloading code can stall the device, so some is kept for the next job.
const MODULES_KEPT: usize = 64;
/// Independent branches of a graph spread over this many streams.
pub const LANES: usize = 2;

/// Who is asking.
#[derive(Clone, Copy, Hash)]
pub struct Client {
    pub uid: u32,
    pub class: u64,
}

pub struct Job {
    pub number: u64,
    pub client: Client,
    pub spec: Spec,
    pub buffers: Vec<Arc<Memory>>,
    /// In the order to launch in.
    pub nodes: Vec<Node>,
    /// Numbers of the jobs that it waits for.
    pub after: Vec<u64>,
    _module: Arc<Module>,
    engine: Sender<Order>,
}

pub struct Node {
    pub kernel: Kernel,
    pub function: Function,
    pub values: Vec<Value>,
    /// Indices of earlier nodes.
    pub needs: Vec<usize>,
    pub lane: usize,
    /// How many blocks the device runs at once. Fewer take as long.
    pub wave: u64,
    /// The same for kernels that should cost the same.
    pub likeness: u64,
}

#[derive(Clone, Copy)]
pub enum Value {
    Fixed(u64),
    FirstBlock,
    Batch,
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.engine.send(Order::Forget(self.number));
    }
}

pub struct Loader {
    pub context: Context,
    pub arenas: Arc<Arenas>,
    pub engine: Sender<Order>,
    hashes: RandomState,
    next: AtomicU64,
    modules: Mutex<HashMap<u64, Arc<Module>>>,
    /// By number, each with the hash of all that it was loaded from.
    jobs: Mutex<HashMap<u64, (u64, Weak<Job>)>>,
}

impl Loader {
    pub fn new(context: Context, arenas: Arenas, engine: Sender<Order>) -> Self {
        // So that a number from another device's worker is never taken for one of ours. JSON keeps 53 bits.
        let next = AtomicU64::new(u64::from(std::process::id()) << 30);
        let (modules, jobs) = Default::default();
        Self {
            context,
            arenas: Arc::new(arenas),
            engine,
            hashes: RandomState::new(),
            next,
            modules,
            jobs,
        }
    }

    /// A batching job that its user has already loaded is shared, so that runs from several clients batch together.
    pub fn load(
        &self,
        client: Client,
        spec: Spec,
        payload: &mut impl Read,
        length: u64,
        stream: &Stream,
    ) -> Result<Arc<Job>> {
        let order = spec.check()?;
        let sent = spec
            .buffers
            .iter()
            .filter(|it| it.input && !it.per_request)
            .map(|it| it.bytes)
            .sum::<u64>()
            + spec.code_bytes;
        ensure!(
            length == sent,
            "its code and inputs are {sent} bytes, and the payload is {length}"
        );
        let mut code = vec![0; spec.code_bytes as usize];
        payload.read_exact(&mut code)?;
        let code_hash = self.hashes.hash_one((client.uid, spec.language, &code));
        let module = self.module(code_hash, spec.language, &code)?;

        let mut contents = self.hashes.build_hasher();
        let buffers = spec.buffers.iter().map(|buffer| {
            let made = self
                .buffer(client, &spec, buffer, stream)
                .and_then(|memory| {
                    if buffer.input && !buffer.per_request {
                        upload(stream, memory.address, buffer.bytes, payload, |chunk| {
                            contents.write(chunk)
                        })?;
                    }
                    Ok(memory)
                });
            made.with_context(|| format!("buffer {:?}", buffer.name))
        });
        let buffers = buffers.collect::<Result<Vec<_>>>()?;

        let mut nodes = Vec::<Node>::new();
        let mut position = vec![0; order.len()];
        let mut continued = vec![false; order.len()];
        for (index, needs) in order {
            let kernel = &spec.kernels[index];
            let mut node = self
                .node(&spec, kernel, &buffers, &module, code_hash)
                .with_context(|| format!("kernel {:?}", kernel.label()))?;
            node.needs = needs.iter().map(|needed| position[*needed]).collect();
            // A chain stays on one stream, where it needs no event. A branch takes the next.
            let chain = node
                .needs
                .iter()
                .find(|needed| !std::mem::replace(&mut continued[**needed], true));
            node.lane = chain.map_or(
                nodes.last().map_or(0, |last| (last.lane + 1) % LANES),
                |needed| nodes[*needed].lane,
            );
            position[index] = nodes.len();
            nodes.push(node);
        }
        let mut after: Vec<u64> = spec
            .buffers
            .iter()
            .filter_map(|it| Some(it.from.as_ref()?.0))
            .chain(spec.after.clone())
            .collect();
        after.sort_unstable();
        after.dedup();
        after
            .iter()
            .try_for_each(|number| self.find(client, *number).map(drop))?;

        let hash = self.hashes.hash_one((
            client,
            code_hash,
            contents.finish(),
            serde_json::to_vec(&spec)?,
        ));
        let mut jobs = lock(&self.jobs);
        jobs.retain(|_, (_, job)| job.strong_count() > 0);
        let mut twins = jobs
            .values()
            .filter(|(known, _)| *known == hash && spec.batch.is_some());
        if let Some(twin) = twins.find_map(|(_, job)| job.upgrade()) {
            return Ok(twin);
        }
        ensure!(
            jobs.len() < MAX_JOBS,
            "the device already holds {MAX_JOBS} jobs; try later"
        );
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let engine = self.engine.clone();
        let job = Arc::new(Job {
            number,
            client,
            spec,
            buffers,
            nodes,
            after,
            _module: module,
            engine,
        });
        jobs.insert(number, (hash, Arc::downgrade(&job)));
        Ok(job)
    }

    fn find(&self, client: Client, number: u64) -> Result<Arc<Job>> {
        let job = lock(&self.jobs)
            .get(&number)
            .and_then(|(_, job)| job.upgrade());
        job.filter(|job| job.client.uid == client.uid)
            .context("a job that it waits for is gone, or on another device")
    }

    fn module(&self, hash: u64, language: Language, code: &[u8]) -> Result<Arc<Module>> {
        if let Some(module) = lock(&self.modules).get(&hash) {
            return Ok(module.clone());
        }
        let module = Arc::new(match language {
            Language::Cuda => compile::module(code, self.context.capability),
            Language::Ptx => Module::load(code.strip_prefix(b"\xef\xbb\xbf").unwrap_or(code)),
            Language::Cubin => Module::load(code),
        }?);
        let mut modules = lock(&self.modules);
        let full = modules.len() >= MODULES_KEPT;
        let _evicted = modules
            .extract_if(|_, module| full && Arc::strong_count(module) == 1)
            .next();
        let module = modules.entry(hash).or_insert(module).clone();
        drop(modules);
        Ok(module)
    }

    fn buffer(
        &self,
        client: Client,
        spec: &Spec,
        buffer: &spec::Buffer,
        stream: &Stream,
    ) -> Result<Arc<Memory>> {
        if let Some((number, name)) = &buffer.from {
            let owner = self.find(client, *number)?;
            let memory = &owner.buffers[owner.spec.buffer(name)?];
            ensure!(
                memory.bytes == buffer.bytes,
                "it is {} bytes, and {name:?} is {}",
                buffer.bytes,
                memory.bytes
            );
            return Ok(memory.clone());
        }
        let rows = spec
            .batch
            .filter(|_| buffer.per_request)
            .map_or(1, |batch| batch.max);
        let memory = self
            .arenas
            .allocate(client.class, buffer.bytes * u64::from(rows), stream)?;
        // The pool hands out what other users have freed.
        stream
            .zero(memory.address, memory.bytes)
            .and(stream.drain())?;
        Ok(Arc::new(memory))
    }

    fn node(
        &self,
        spec: &Spec,
        kernel: &Kernel,
        buffers: &[Arc<Memory>],
        module: &Module,
        code: u64,
    ) -> Result<Node> {
        let function = module.function(&kernel.function)?;
        let takes = function.sizes.len();
        let given = kernel.args.len();
        ensure!(
            takes == given,
            "it takes {takes} arguments, and is given {given}"
        );
        let mut values = Vec::new();
        let mut numbers = Vec::new();
        for (position, (argument, size)) in (1..).zip(kernel.args.iter().zip(&function.sizes)) {
            let (value, given) = match argument {
                Argument::Name(name) if name == spec::FIRST_BLOCK => (Value::FirstBlock, 4),
                Argument::Name(name) if name == spec::BATCH => (Value::Batch, 4),
                Argument::Name(name) => (
                    Value::Fixed(buffers[spec.buffer(name)?].address),
                    size_of::<Address>(),
                ),
                Argument::Number(number) => {
                    numbers.push(number.bits().0);
                    (Value::Fixed(number.bits().0), number.bits().1)
                }
            };
            ensure!(
                given == *size,
                "argument {position} must be {size} bytes, and is {given}"
            );
            values.push(value);
        }
        let blocks = function.occupancy(
            &self.context,
            kernel.block.xyz().iter().product(),
            kernel.shared_bytes,
        )?;
        ensure!(
            blocks > 0,
            "one block needs more registers or shared memory than the GPU has"
        );
        let wave = u64::from(blocks) * u64::from(self.context.device.multiprocessors);
        let likeness = self.hashes.hash_one((
            code,
            &kernel.function,
            kernel.grid.xyz(),
            kernel.block.xyz(),
            numbers,
        ));
        Ok(Node {
            kernel: kernel.clone(),
            function,
            values,
            needs: Vec::new(),
            lane: 0,
            wave,
            likeness,
        })
    }
}

/// In pieces, so that a large buffer never sits in this process's memory.
pub fn upload(
    stream: &Stream,
    to: Address,
    bytes: u64,
    from: &mut impl Read,
    mut see: impl FnMut(&[u8]),
) -> Result<()> {
    let mut chunk = vec![0; bytes.min(CHUNK) as usize];
    for offset in (0..bytes).step_by(CHUNK as usize) {
        let chunk = &mut chunk[..(bytes - offset).min(CHUNK) as usize];
        from.read_exact(chunk)?;
        see(chunk);
        stream.upload(to + offset, chunk)?;
    }
    Ok(())
}

//! Puts a job's code and buffers on the device, and keeps the register of loaded jobs.
//!
//! Modules are cached for each user. A batching job that its owner has already loaded, byte for
//! byte, is shared, so that runs from several connections batch together. A job may use only jobs
//! of the same user.

use super::compile;
use super::cuda::{Context, Module, Stream};
use super::job::{Command, Job, Owner};
use super::memory::{Allocation, Allocator};
use super::nodes::Binder;
use super::transfer;
use crate::launcher::spec::{Buffer, Language, Spec};
use crate::launcher::sync::lock;
use anyhow::{Context as _, Result, bail, ensure};
use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::io::{Read, Take};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, Weak};
use tracing::debug;

const MAX_JOBS: usize = 16_384;
/// Loading and unloading code can stall the device, so this many modules are kept for later jobs.
const MODULES_KEPT: usize = 64;

pub struct Loader {
    pub context: Context,
    pub allocator: Arc<Allocator>,
    pub engine: Sender<Command>,
    hasher: RandomState,
    next_number: AtomicU64,
    /// By the hash of the user, the language and the code.
    modules: Mutex<HashMap<u64, Arc<Module>>>,
    /// By number.
    jobs: Mutex<HashMap<u64, Registered>>,
}

struct Registered {
    /// The hash of its owner and of all that it was loaded from.
    fingerprint: u64,
    job: Weak<Job>,
}

impl Loader {
    pub fn new(context: Context, allocator: Allocator, engine: Sender<Command>) -> Self {
        // The process id keeps a number from another device's worker from passing for one of ours.
        // It has 22 bits at most, and JSON keeps 53.
        let first_number = u64::from(std::process::id()) << 30;
        Self {
            context,
            allocator: Arc::new(allocator),
            engine,
            hasher: RandomState::new(),
            next_number: AtomicU64::new(first_number),
            modules: Mutex::default(),
            jobs: Mutex::default(),
        }
    }

    /// `payload` holds the code and then the inputs.
    pub fn load(
        &self,
        owner: Owner,
        spec: Spec,
        payload: &mut Take<impl Read>,
        stream: &Stream,
    ) -> Result<Arc<Job>> {
        let order = spec.check()?;
        check_length(&spec, payload.limit())?;
        let mut code = vec![0; spec.code_bytes as usize];
        payload.read_exact(&mut code)?;
        let code_hash = self.hasher.hash_one((owner.uid, spec.language, &code));
        let module = self.module(code_hash, spec.language, &code)?;
        let (buffers, inputs_hash) = self.load_buffers(owner, &spec, payload, stream)?;
        let binder = Binder {
            context: &self.context,
            spec: &spec,
            buffers: &buffers,
            module: &module,
            code_hash,
            hasher: &self.hasher,
        };
        let nodes = binder.bind(&order)?;
        let dependencies = self.dependencies(owner, &spec)?;

        let spec_text = serde_json::to_vec(&spec)?;
        let fingerprint = self
            .hasher
            .hash_one((owner, code_hash, inputs_hash, spec_text));
        let mut jobs = lock(&self.jobs);
        jobs.retain(|_, registered| registered.job.strong_count() > 0);
        if spec.batch.is_some()
            && let Some(job) = find_identical(&jobs, fingerprint)
        {
            debug!(
                number = job.number,
                "sharing an identical job, to batch their runs"
            );
            return Ok(job);
        }
        ensure!(
            jobs.len() < MAX_JOBS,
            "the device already holds {MAX_JOBS} jobs; try later"
        );
        let job = Arc::new(Job {
            number: self.next_number.fetch_add(1, Ordering::Relaxed),
            owner,
            spec,
            buffers,
            nodes,
            dependencies,
            _module: module,
            engine: self.engine.clone(),
        });
        let registered = Registered {
            fingerprint,
            job: Arc::downgrade(&job),
        };
        jobs.insert(job.number, registered);
        Ok(job)
    }

    fn find(&self, owner: Owner, number: u64) -> Result<Arc<Job>> {
        let job = lock(&self.jobs)
            .get(&number)
            .and_then(|registered| registered.job.upgrade());
        match job {
            Some(job) if job.owner.uid == owner.uid => Ok(job),
            _ => bail!("a job that it waits for is gone, or on another device"),
        }
    }

    /// A job waits for those in its `after`, and for those whose buffers it uses.
    fn dependencies(&self, owner: Owner, spec: &Spec) -> Result<Vec<u64>> {
        let mut numbers = spec.after.clone();
        for buffer in &spec.buffers {
            if let Some((number, _)) = buffer.from {
                numbers.push(number);
            }
        }
        numbers.sort_unstable();
        numbers.dedup();
        for &number in &numbers {
            self.find(owner, number)?;
        }
        Ok(numbers)
    }

    fn module(&self, hash: u64, language: Language, code: &[u8]) -> Result<Arc<Module>> {
        if let Some(module) = lock(&self.modules).get(&hash) {
            return Ok(module.clone());
        }
        debug!(
            ?language,
            bytes = code.len(),
            "loading code that is not cached"
        );
        let module = Arc::new(compile::module(language, code, self.context.capability)?);

        let mut modules = lock(&self.modules);
        let mut evicted = None;
        if modules.len() >= MODULES_KEPT {
            let mut unused = modules.extract_if(|_, module| Arc::strong_count(module) == 1);
            evicted = unused.next();
        }
        let module = modules.entry(hash).or_insert(module).clone();
        // Unloading can be slow, so it comes after the lock is released.
        drop(modules);
        drop(evicted);
        Ok(module)
    }

    /// Returns the buffers, and a hash of the inputs that filled them.
    fn load_buffers(
        &self,
        owner: Owner,
        spec: &Spec,
        payload: &mut impl Read,
        stream: &Stream,
    ) -> Result<(Vec<Arc<Allocation>>, u64)> {
        let mut inputs = self.hasher.build_hasher();
        let mut buffers = Vec::new();
        for buffer in &spec.buffers {
            let context = || format!("buffer {:?}", buffer.name);
            let allocation = match &buffer.from {
                Some((number, name)) => self.borrow_buffer(owner, *number, name, buffer.bytes),
                None => self.new_buffer(owner, spec, buffer, stream),
            };
            let allocation = allocation.with_context(context)?;
            if buffer.is_sent_at_load() {
                transfer::upload(stream, &allocation, payload, |chunk| inputs.write(chunk))
                    .with_context(context)?;
            }
            buffers.push(allocation);
        }
        Ok((buffers, inputs.finish()))
    }

    /// Finds the buffer `name` of job `number`, which must have the size that the borrower expects.
    fn borrow_buffer(
        &self,
        owner: Owner,
        number: u64,
        name: &str,
        bytes: u64,
    ) -> Result<Arc<Allocation>> {
        let lender = self.find(owner, number)?;
        let allocation = &lender.buffers[lender.spec.buffer_index(name)?];
        ensure!(
            allocation.bytes == bytes,
            "it is {bytes} bytes, and {name:?} is {}",
            allocation.bytes
        );
        Ok(allocation.clone())
    }

    fn new_buffer(
        &self,
        owner: Owner,
        spec: &Spec,
        buffer: &Buffer,
        stream: &Stream,
    ) -> Result<Arc<Allocation>> {
        let mut bytes = buffer.bytes;
        if buffer.per_request {
            bytes *= u64::from(spec.max_batch());
        }
        let allocation = self.allocator.allocate(owner.class, bytes, stream)?;
        // The pool hands out what other users have freed. Even a failure waits for the stream,
        // since the allocation is freed on another.
        let started = stream.zero(allocation.address, allocation.bytes);
        let finished = stream.synchronize();
        started.and(finished)?;
        Ok(Arc::new(allocation))
    }
}

fn check_length(spec: &Spec, length: u64) -> Result<()> {
    let mut expected = spec.code_bytes;
    for buffer in &spec.buffers {
        if buffer.is_sent_at_load() {
            expected += buffer.bytes;
        }
    }
    ensure!(
        length == expected,
        "its code and inputs are {expected} bytes, and the payload is {length}"
    );
    Ok(())
}

fn find_identical(jobs: &HashMap<u64, Registered>, fingerprint: u64) -> Option<Arc<Job>> {
    jobs.values()
        .filter(|registered| registered.fingerprint == fingerprint)
        .find_map(|registered| registered.job.upgrade())
}

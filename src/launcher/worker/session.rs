//! One connection: a thread that reads and prepares its requests, and one that writes responses.
//!
//! A request that fails is answered with `Failed`, and the connection goes on. A message that
//! cannot be read ends it. When it ends, its runs are cancelled and its jobs are let go.

use super::cuda::Stream;
use super::job::{Command, Job, Owner, Run};
use super::load::Loader;
use super::memory::Allocation;
use super::outbox::{self, Outbox, Writer};
use super::transfer;
use crate::launcher::protocol::{self, Request, Response};
use crate::launcher::spec::Spec;
use crate::sched::shared::now;
use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use std::collections::HashMap;
use std::io::{self, BufReader, Read, Take};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use tracing::info;

/// With this many requests unanswered we stop reading, and the client's writes block.
const MAX_UNANSWERED: usize = 1024;
/// A run's memory is freed just after it is answered, so a full class waits this long once more.
const FREE_DELAY: Duration = Duration::from_millis(20);
const NO_JOB: &str = "this connection has loaded no such job";

pub struct Session {
    socket: UnixStream,
    loader: Arc<Loader>,
    owner: Owner,
    outbox: Outbox,
    writer: Writer,
}

impl Session {
    pub fn new(socket: UnixStream, loader: Arc<Loader>, owner: Owner) -> Self {
        let (outbox, writer) = outbox::channel();
        Self {
            socket,
            loader,
            owner,
            outbox,
            writer,
        }
    }

    pub fn outbox(&self) -> Outbox {
        self.outbox.clone()
    }

    /// Returns when the connection has ended, and all that it held is let go.
    pub fn serve(self) {
        let unanswered = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                if let Ok(stream) = stream_for_this_thread(&self.loader) {
                    _ = self.writer.write_all(&self.socket, &stream, &unanswered);
                }
                // This also wakes the reader.
                _ = self.socket.shutdown(Shutdown::Both);
            });
            let ending = stream_for_this_thread(&self.loader).and_then(|stream| {
                let reader = Reader {
                    socket: &self.socket,
                    loader: &self.loader,
                    owner: self.owner,
                    outbox: &self.outbox,
                    unanswered: &unanswered,
                    stream,
                    jobs: HashMap::new(),
                };
                reader.read_all()
            });
            let message = match ending {
                Ok(()) => "goodbye".into(),
                Err(error) => format!("{error:#}"),
            };
            info!(uid = self.owner.uid, reason = message, "a connection ended");
            self.outbox.send(Response::Closed { message });
        });
    }
}

fn stream_for_this_thread(loader: &Loader) -> Result<Stream> {
    loader.context.enter()?;
    Stream::new(0)
}

/// A job as one connection holds it. Dropping it cancels that connection's runs, and no others.
struct HeldJob {
    job: Arc<Job>,
    cancelled: Arc<AtomicBool>,
}

impl Drop for HeldJob {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        _ = self
            .job
            .engine
            .send(Command::DropCancelled(self.job.number));
    }
}

struct Reader<'a> {
    socket: &'a UnixStream,
    loader: &'a Loader,
    owner: Owner,
    outbox: &'a Outbox,
    unanswered: &'a AtomicUsize,
    stream: Stream,
    /// By number.
    jobs: HashMap<u64, HeldJob>,
}

impl Reader<'_> {
    fn read_all(mut self) -> Result<()> {
        let mut input = BufReader::new(self.socket);
        while let Some((request, length)) = protocol::receive::<Request>(&mut input)? {
            self.wait_until_unanswered(MAX_UNANSWERED - 1)?;
            self.unanswered.fetch_add(1, Ordering::Relaxed);
            let mut payload = input.by_ref().take(length);
            self.handle(request, &mut payload)?;
            // A request that failed may have left some of its payload unread.
            io::copy(&mut payload, &mut io::sink())?;
        }
        // A client that has only finished writing still gets its responses.
        self.wait_until_unanswered(0)
    }

    /// An error from here ends the connection.
    fn handle(&mut self, request: Request, payload: &mut Take<impl Read>) -> Result<()> {
        let (id, response) = match request {
            Request::Hello { .. } => bail!("a connection says hello once"),
            Request::Load { id, job } => (id, self.load(id, job, payload)),
            Request::Run { id, job, read } => (id, self.enqueue(id, job, &read, payload)),
            Request::Unload { id, job } => (id, self.unload(id, job)),
        };
        match response {
            Ok(response) => self.outbox.send(response),
            Err(error) => {
                let message = format!("{error:#}");
                info!(
                    uid = self.owner.uid,
                    id,
                    reason = message,
                    "refused a request"
                );
                self.outbox.send(Response::Failed { id, message });
            }
        }
        Ok(())
    }

    fn wait_until_unanswered(&self, at_most: usize) -> Result<()> {
        while self.unanswered.load(Ordering::Relaxed) > at_most {
            // This sleeps for a millisecond. A hang-up is reported even though no event is named.
            let mut socket = [PollFd::new(self.socket.as_fd(), PollFlags::empty())];
            ensure!(poll(&mut socket, 1u8) != Ok(1), "the client has gone");
        }
        Ok(())
    }

    fn load(&mut self, id: u64, spec: Spec, payload: &mut Take<impl Read>) -> Result<Response> {
        let job = self.loader.load(self.owner, spec, payload, &self.stream)?;
        let number = job.number;
        info!(
            job = job.spec.name,
            number,
            uid = self.owner.uid,
            kernels = job.nodes.len(),
            buffers = job.buffers.len(),
            "loaded a job"
        );
        self.jobs.entry(number).or_insert_with(|| HeldJob {
            job,
            cancelled: Arc::default(),
        });
        Ok(Response::Loaded { id, job: number })
    }

    fn unload(&mut self, id: u64, number: u64) -> Result<Response> {
        let held = self.jobs.remove(&number).context(NO_JOB)?;
        info!(job = held.job.spec.name, number, "unloading a job");
        Ok(Response::Unloaded { id })
    }

    /// Gives a run memory for its inputs and for the buffers in `read`, and hands it to the engine.
    fn enqueue(
        &self,
        id: u64,
        number: u64,
        read: &[String],
        payload: &mut Take<impl Read>,
    ) -> Result<Response> {
        let HeldJob { job, cancelled } = self.jobs.get(&number).context(NO_JOB)?;
        let arrived = now();
        check_run(&job.spec, read, payload.limit())?;
        let run = Run {
            id,
            job: job.clone(),
            arrived,
            inputs: self.upload_inputs(&job.spec, payload)?,
            outputs: self.allocate_outputs(&job.spec, read)?,
            cancelled: cancelled.clone(),
            outbox: self.outbox.clone(),
        };
        _ = job.engine.send(Command::Enqueue(run));
        Ok(Response::Queued { id })
    }

    fn upload_inputs(
        &self,
        spec: &Spec,
        payload: &mut impl Read,
    ) -> Result<Vec<(usize, Allocation)>> {
        let mut inputs = Vec::new();
        for (index, buffer) in spec.buffers.iter().enumerate() {
            if buffer.is_sent_with_run() {
                let allocation = self.allocate(buffer.bytes)?;
                transfer::upload(&self.stream, &allocation, payload, |_| {})?;
                inputs.push((index, allocation));
            }
        }
        Ok(inputs)
    }

    fn allocate_outputs(
        &self,
        spec: &Spec,
        read: &[String],
    ) -> Result<Vec<(usize, Arc<Allocation>)>> {
        let mut outputs = Vec::new();
        for name in read {
            let index = spec.buffer_index(name)?;
            let allocation = self.allocate(spec.buffers[index].bytes)?;
            // The engine will use it on another stream.
            self.stream.synchronize()?;
            outputs.push((index, Arc::new(allocation)));
        }
        Ok(outputs)
    }

    /// When the class is full, it waits for this connection's earlier runs, which may make room.
    fn allocate(&self, bytes: u64) -> Result<Allocation> {
        let allocator = &self.loader.allocator;
        let mut has_slept = false;
        loop {
            // The count includes the request that we are working on.
            let unanswered = self.unanswered.load(Ordering::Relaxed);
            match allocator.allocate(self.owner.class, bytes, &self.stream) {
                Err(_) if unanswered > 1 => self.wait_until_unanswered(unanswered - 1)?,
                Err(_) if !has_slept => {
                    has_slept = true;
                    std::thread::sleep(FREE_DELAY);
                }
                result => return result,
            }
        }
    }
}

fn check_run(spec: &Spec, read: &[String], length: u64) -> Result<()> {
    let inputs = spec
        .buffers
        .iter()
        .filter(|buffer| buffer.is_sent_with_run());
    let expected: u64 = inputs.map(|buffer| buffer.bytes).sum();
    ensure!(
        length == expected,
        "a run's inputs are {expected} bytes, and the payload is {length}"
    );
    ensure!(
        read.len() <= spec.buffers.len(),
        "it reads more buffers than the job has"
    );
    Ok(())
}

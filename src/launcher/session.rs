//! One connection: a thread that reads and prepares requests, and one that writes the answers.

use super::arena::Memory;
use super::cuda::Stream;
use super::engine::Order;
use super::flow::Request;
use super::load::{self, CHUNK, Client, Job, Loader};
use super::protocol::{self, Answer, Ask};
use crate::sched::shared::now;
use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

/// Answers that a connection may be owed. Past it we stop reading, and the client's writes block.
const MAX_OWED: usize = 1024;

#[derive(Clone)]
pub struct Reply(Sender<(Answer, Vec<Arc<Memory>>)>);

impl Reply {
    pub fn send(&self, answer: Answer, outputs: Vec<Arc<Memory>>) {
        _ = self.0.send((answer, outputs));
    }
}

pub struct Session {
    socket: UnixStream,
    loader: Arc<Loader>,
    client: Client,
    reply: Reply,
    answers: Receiver<(Answer, Vec<Arc<Memory>>)>,
}

impl Session {
    pub fn new(socket: UnixStream, loader: Arc<Loader>, client: Client) -> (Self, Reply) {
        let (sender, answers) = channel();
        (
            Self {
                socket,
                loader,
                client,
                reply: Reply(sender.clone()),
                answers,
            },
            Reply(sender),
        )
    }

    /// Returns when the connection has ended, with all that it held let go.
    pub fn serve(self) {
        let Self {
            socket,
            loader,
            client,
            reply,
            answers,
        } = self;
        let owed = AtomicUsize::new(0);
        let stream = || loader.context.enter().and_then(|()| Stream::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                _ = stream().and_then(|stream| write_answers(&socket, &stream, answers, &owed));
                _ = socket.shutdown(Shutdown::Both);
            });
            let read = stream().and_then(|stream| {
                Reader {
                    socket: &socket,
                    loader: &loader,
                    client,
                    reply: &reply,
                    owed: &owed,
                    stream,
                    jobs: HashMap::new(),
                }
                .read()
            });
            reply.send(
                Answer::Closed {
                    message: read.map_or_else(|error| format!("{error:#}"), |()| "goodbye".into()),
                },
                Vec::new(),
            );
        });
    }
}

fn write_answers(
    mut socket: &UnixStream,
    stream: &Stream,
    answers: Receiver<(Answer, Vec<Arc<Memory>>)>,
    owed: &AtomicUsize,
) -> Result<()> {
    for (mut answer, mut outputs) in answers {
        // After a fault the outputs are lost, which must be said before their length is.
        if let (Answer::Done { id, .. }, Err(error)) =
            (&answer, outputs.first().map_or(Ok(()), |_| stream.drain()))
        {
            (answer, outputs) = (
                Answer::Failed {
                    id: *id,
                    message: format!("{error:#}"),
                },
                Vec::new(),
            );
        }
        protocol::send(
            socket,
            &answer,
            outputs.iter().map(|memory| memory.bytes).sum(),
        )?;
        for memory in outputs {
            for offset in (0..memory.bytes).step_by(CHUNK as usize) {
                let mut chunk = vec![0; (memory.bytes - offset).min(CHUNK) as usize];
                stream.download(&mut chunk, memory.address + offset)?;
                socket.write_all(&chunk)?;
            }
        }
        match answer {
            Answer::Closed { .. } => break,
            Answer::Ready { .. } | Answer::Queued { .. } => {}
            _ => _ = owed.fetch_sub(1, Ordering::Relaxed),
        }
    }
    Ok(())
}

/// A job as one connection holds it. Letting go cancels that connection's runs.
struct Held {
    job: Arc<Job>,
    cancelled: Arc<AtomicBool>,
    engine: Sender<Order>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        _ = self.engine.send(Order::Purge(self.job.number));
    }
}

struct Reader<'a> {
    socket: &'a UnixStream,
    loader: &'a Loader,
    client: Client,
    reply: &'a Reply,
    owed: &'a AtomicUsize,
    stream: Stream,
    jobs: HashMap<u64, Held>,
}

impl Reader<'_> {
    fn read(&mut self) -> Result<()> {
        let mut input = BufReader::new(self.socket);
        while let Some((ask, length)) = protocol::receive::<Ask>(&mut input)? {
            self.wait_until_owed(MAX_OWED - 1)?;
            self.owed.fetch_add(1, Ordering::Relaxed);
            let mut payload = input.by_ref().take(length);
            let (id, answer) = match ask {
                Ask::Hello { .. } => bail!("a connection says hello once"),
                Ask::Load { id, job } => (id, self.load(id, job, &mut payload, length).map(Some)),
                Ask::Run { id, job, read } => (
                    id,
                    self.run(id, job, &read, &mut payload, length)
                        .map(|()| None),
                ),
                Ask::Unload { id, job } => (
                    id,
                    self.jobs
                        .remove(&job)
                        .context(NO_JOB)
                        .map(|_| Some(Answer::Unloaded { id })),
                ),
            };
            if let Some(answer) = answer.unwrap_or_else(|error| {
                Some(Answer::Failed {
                    id,
                    message: format!("{error:#}"),
                })
            }) {
                self.reply.send(answer, Vec::new());
            }
            io::copy(&mut payload, &mut io::sink())?;
        }
        // A client that has only finished writing still gets its answers.
        self.wait_until_owed(0)
    }

    fn wait_until_owed(&self, most: usize) -> Result<()> {
        while self.owed.load(Ordering::Relaxed) > most {
            // A hang-up is reported even though nothing is asked for.
            ensure!(
                poll(
                    &mut [PollFd::new(self.socket.as_fd(), PollFlags::empty())],
                    1u8
                ) != Ok(1),
                "the client has gone"
            );
        }
        Ok(())
    }

    fn load(
        &mut self,
        id: u64,
        spec: super::spec::Spec,
        payload: &mut impl Read,
        length: u64,
    ) -> Result<Answer> {
        let job = self
            .loader
            .load(self.client, spec, payload, length, &self.stream)?;
        let number = job.number;
        self.jobs.entry(number).or_insert_with(|| Held {
            job,
            cancelled: Arc::default(),
            engine: self.loader.engine.clone(),
        });
        Ok(Answer::Loaded { id, job: number })
    }

    /// When the class is full, our own earlier runs may yet make room.
    fn allocate(&self, bytes: u64) -> Result<Memory> {
        let mut patient = true;
        loop {
            let owed = self.owed.load(Ordering::Relaxed);
            match self
                .loader
                .arenas
                .allocate(self.client.class, bytes, &self.stream)
            {
                Err(_) if owed > 1 => self.wait_until_owed(owed - 1)?,
                // The last one's memory is let go just after it is answered.
                Err(_) if std::mem::take(&mut patient) => {
                    std::thread::sleep(std::time::Duration::from_millis(20))
                }
                result => return result,
            }
        }
    }

    fn run(
        &self,
        id: u64,
        number: u64,
        read: &[String],
        payload: &mut impl Read,
        length: u64,
    ) -> Result<()> {
        let Held {
            job,
            cancelled,
            engine,
        } = self.jobs.get(&number).context(NO_JOB)?;
        let arrived = now();
        let sent = || {
            job.spec
                .buffers
                .iter()
                .enumerate()
                .filter(|(_, buffer)| buffer.input && buffer.per_request)
        };
        let expected: u64 = sent().map(|(_, buffer)| buffer.bytes).sum();
        ensure!(
            length == expected,
            "a run's inputs are {expected} bytes, and the payload is {length}"
        );
        ensure!(
            read.len() <= job.spec.buffers.len(),
            "it reads more buffers than the job has"
        );
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        for (index, buffer) in sent() {
            let memory = self.allocate(buffer.bytes)?;
            load::upload(&self.stream, memory.address, buffer.bytes, payload, |_| {})?;
            inputs.push((index, memory));
        }
        for name in read {
            let index = job.spec.buffer(name)?;
            let memory = self.allocate(job.spec.buffers[index].bytes)?;
            self.stream.drain()?;
            outputs.push((index, Arc::new(memory)));
        }
        let job = job.clone();
        let cancelled = cancelled.clone();
        let reply = self.reply.clone();
        _ = engine.send(Order::Run(Request {
            id,
            job,
            arrived,
            inputs,
            outputs,
            cancelled,
            reply,
        }));
        self.reply.send(Answer::Queued { id }, Vec::new());
        Ok(())
    }
}

const NO_JOB: &str = "this connection has loaded no such job";

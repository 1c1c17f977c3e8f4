//! The client's end of one connection.

use super::protocol::{self, Answer, Ask, Device};
use super::router::Router;
use super::spec::Spec;
use anyhow::{Context, Result, bail};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Server<'a> {
    At(&'a Path),
    InProcess(&'a Router),
}

pub struct Connection {
    pub class: String,
    pub device: Device,
    pub asks: Asks,
    pub answers: Answers,
}

pub struct Asks(UnixStream);
pub struct Answers(BufReader<UnixStream>);

impl Connection {
    pub fn open(server: Server, class: Option<String>, instance: usize) -> Result<Self> {
        let hello = Ask::Hello {
            version: protocol::VERSION,
            class,
            instance,
        };
        let socket = match server {
            Server::InProcess(router) => router.connect(&hello)?,
            Server::At(path) => {
                let remedy = |error: &io::Error| match error.kind() {
                    io::ErrorKind::PermissionDenied => {
                        "only the server's user and its --group may submit"
                    }
                    _ => "start `gpuwfq launch --serve`, or give its --socket",
                };
                let socket = UnixStream::connect(path);
                let socket = socket.map_err(|error| {
                    anyhow::anyhow!("connect to {}: {error}; {}", path.display(), remedy(&error))
                })?;
                protocol::send(&socket, &hello, 0).map(|()| socket)?
            }
        };
        let mut answers = Answers(BufReader::new(socket.try_clone()?));
        let (Answer::Ready { class, device, .. }, _) = answers.next()? else {
            bail!("the server did not say ready")
        };
        Ok(Self {
            class,
            device,
            asks: Asks(socket),
            answers,
        })
    }

    /// `payload` is the code and then the inputs. Returns the job's number.
    pub fn load(&mut self, job: Spec, payload: &[&[u8]]) -> Result<u64> {
        // If the server has hung up, it has said why.
        _ = self.asks.send(&Ask::Load { id: 0, job }, payload);
        let (Answer::Loaded { job, .. }, _) = self.answers.next()? else {
            bail!("the server did not say loaded")
        };
        Ok(job)
    }
}

impl Asks {
    pub fn send(&self, ask: &Ask, payload: &[&[u8]]) -> io::Result<()> {
        protocol::send(
            &self.0,
            ask,
            payload.iter().map(|part| part.len() as u64).sum(),
        )?;
        payload
            .iter()
            .try_for_each(|part| (&self.0).write_all(part))
    }

    /// Ends the connection for every thread that uses it.
    pub fn hang_up(&self) {
        _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

impl Answers {
    /// A failure of any kind is an error.
    pub fn next(&mut self) -> Result<(Answer, Vec<u8>)> {
        const GONE: &str = "the launcher ended before the job did";
        let (answer, length) = protocol::receive(&mut self.0)
            .context(GONE)?
            .context(GONE)?;
        let mut payload = Vec::new();
        anyhow::ensure!(
            self.0.by_ref().take(length).read_to_end(&mut payload)? as u64 == length,
            GONE
        );
        match answer {
            Answer::Failed { message, .. } | Answer::Closed { message } => bail!(message),
            answer => Ok((answer, payload)),
        }
    }
}

//! The client's end of one connection.
//!
//! It has a writing half and a reading half, so that one thread can send while another receives.
//! The server stops reading from a client that does not read its responses.

use crate::launcher::protocol::{self, Device, Request, Response};
use crate::launcher::router::Router;
use crate::launcher::spec::Spec;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use tracing::info;

#[derive(Clone, Copy)]
pub enum Server<'a> {
    /// A server that listens on this socket.
    At(&'a Path),
    InProcess(&'a Router),
}

pub struct Connection {
    /// The class that the server put it in.
    pub class: String,
    pub device: Device,
    pub requests: RequestWriter,
    pub responses: ResponseReader,
}

pub struct RequestWriter(UnixStream);
pub struct ResponseReader(BufReader<UnixStream>);

impl Connection {
    /// Connects to device number `instance` of a class, or of the default class.
    pub fn open(server: Server, class: Option<String>, instance: usize) -> Result<Self> {
        let hello = Request::Hello {
            version: protocol::VERSION,
            class,
            instance,
        };
        let socket = match server {
            Server::InProcess(router) => router.connect(&hello)?,
            Server::At(path) => {
                let socket = connect(path)?;
                protocol::send(&socket, &hello, 0)?;
                socket
            }
        };
        let mut responses = ResponseReader(BufReader::new(socket.try_clone()?));
        let Response::Ready { class, device, .. } = responses.receive()? else {
            bail!("the server did not say ready")
        };
        info!(class, device = device.name, "connected to the launcher");
        Ok(Self {
            class,
            device,
            requests: RequestWriter(socket),
            responses,
        })
    }

    /// Loads a job and returns its number. `payload` is the code and then the inputs.
    pub fn load(&mut self, job: Spec, payload: &[&[u8]]) -> Result<u64> {
        // If the server has hung up, its last response says why, which is the better error.
        _ = self.requests.send(&Request::Load { id: 0, job }, payload);
        let Response::Loaded { job, .. } = self.responses.receive()? else {
            bail!("the server did not say loaded")
        };
        Ok(job)
    }
}

fn connect(path: &Path) -> Result<UnixStream> {
    UnixStream::connect(path).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "only the server's user and its --group may submit",
            _ => "start `gpuwfq launch --serve`, or give its --socket",
        };
        anyhow!("connect to {}: {error}; {remedy}", path.display())
    })
}

impl RequestWriter {
    pub fn send(&self, request: &Request, payload: &[&[u8]]) -> io::Result<()> {
        let mut socket = &self.0;
        let length = payload.iter().map(|part| part.len() as u64).sum();
        protocol::send(socket, request, length)?;
        for part in payload {
            socket.write_all(part)?;
        }
        Ok(())
    }

    /// Ends the connection for every thread that uses it.
    pub fn hang_up(&self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

impl ResponseReader {
    /// Returns the next response, which may have no payload. `Failed` and `Closed` become errors.
    pub fn receive(&mut self) -> Result<Response> {
        let (response, _) = self.receive_up_to(0)?;
        Ok(response)
    }

    /// The same, with a payload, for a client that has asked for at most `most_bytes`.
    pub fn receive_up_to(&mut self, most_bytes: u64) -> Result<(Response, Vec<u8>)> {
        const GONE: &str = "the launcher ended before the job did";
        let message = protocol::receive(&mut self.0).context(GONE)?;
        let (response, length) = message.context(GONE)?;
        ensure!(
            length <= most_bytes,
            "the launcher sent {length} bytes, over the limit of {most_bytes} that was asked for"
        );
        let mut payload = Vec::new();
        self.0.by_ref().take(length).read_to_end(&mut payload)?;
        ensure!(payload.len() as u64 == length, GONE);
        match response {
            Response::Failed { message, .. } | Response::Closed { message } => bail!(message),
            response => Ok((response, payload)),
        }
    }
}

//! The messages between a client and the server. `docs/protocol.md` is the reference.
//!
//! A message is one line of JSON, followed by as many raw bytes as its `payload` field says. The
//! client chooses each request's `id`, and the responses to that request repeat it.

use super::spec::Spec;
use crate::bounded::{self, KIB, MIB};
use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Read, Write};

pub const VERSION: u32 = 1;
const MAX_LINE: u64 = MIB;
/// The router reads a hello a byte at a time, so its limit is lower.
const MAX_HELLO: u64 = 64 * KIB;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Request {
    /// The first message on a connection, and the only one that the router reads.
    Hello {
        version: u32,
        class: Option<String>,
        #[serde(default)]
        instance: usize,
    },
    /// Its payload is the code, and then the inputs that all runs share.
    Load {
        id: u64,
        job: Spec,
    },
    /// Its payload is this run's own inputs. `read` names the buffers to send back.
    Run {
        id: u64,
        job: u64,
        #[serde(default)]
        read: Vec<String>,
    },
    Unload {
        id: u64,
        job: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Response {
    Ready {
        version: u32,
        class: String,
        device: Device,
    },
    Loaded {
        id: u64,
        job: u64,
    },
    Queued {
        id: u64,
    },
    /// Its payload is the buffers that the run asked to read.
    Done {
        id: u64,
        gpu_us: u64,
        wait_us: u64,
        batch: usize,
    },
    Unloaded {
        id: u64,
    },
    /// One request failed, and the connection goes on.
    Failed {
        id: u64,
        message: String,
    },
    /// The connection is over, and all its jobs are gone.
    Closed {
        message: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
}

#[derive(Serialize, Deserialize)]
struct Frame<T> {
    #[serde(flatten)]
    message: T,
    #[serde(default)]
    payload: u64,
}

/// Writes a message's line. The caller then writes `payload` bytes.
pub fn send(mut to: impl Write, message: &impl Serialize, payload: u64) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Frame { message, payload })?;
    line.push(b'\n');
    to.write_all(&line)
}

/// Tells a client why its connection is closed, if it is still there to hear.
pub fn refuse(client: impl Write, message: &str) {
    tracing::info!(reason = message, "refused a connection");
    let message = message.into();
    _ = send(client, &Response::Closed { message }, 0);
}

/// Returns the next message and the length of its payload, or `None` at the end of the stream.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Result<Option<(T, u64)>> {
    receive_within(from, MAX_LINE)
}

/// The same, for a connection's first message.
pub fn receive_hello(from: &mut impl BufRead) -> Result<Option<(Request, u64)>> {
    receive_within(from, MAX_HELLO)
}

fn receive_within<T: DeserializeOwned>(
    from: &mut impl BufRead,
    limit: u64,
) -> Result<Option<(T, u64)>> {
    let mut line = Vec::new();
    if from.take(limit).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if !line.ends_with(b"\n") {
        ensure!(line.len() as u64 == limit, "a message is cut short");
        bail!(
            "a message is over {}, which is the limit",
            bounded::size(limit)
        );
    }
    let frame: Frame<T> = serde_json::from_slice(&line).context("a message is malformed")?;
    Ok(Some((frame.message, frame.payload)))
}

//! The socket's messages: a line of JSON, then `payload` raw bytes. `docs/protocol.md` is the reference.

use super::spec::Spec;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Read, Write};

pub const VERSION: u32 = 1;
const MAX_LINE: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Ask {
    Hello {
        version: u32,
        class: Option<String>,
        #[serde(default)]
        instance: usize,
    },
    Load {
        id: u64,
        job: Spec,
    },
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
pub enum Answer {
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
    Done {
        id: u64,
        gpu_us: u64,
        wait_us: u64,
        batch: usize,
    },
    Unloaded {
        id: u64,
    },
    /// That request alone.
    Failed {
        id: u64,
        message: String,
    },
    /// The connection, with all its jobs.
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

pub fn send(mut to: impl Write, message: &impl Serialize, payload: u64) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Frame { message, payload })?;
    line.push(b'\n');
    to.write_all(&line)
}

/// The message and the length of its payload, or `None` at the end.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Result<Option<(T, u64)>> {
    let mut line = Vec::new();
    if from.take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    ensure!(
        line.ends_with(b"\n"),
        "a message is cut short, or over {} MiB",
        MAX_LINE >> 20
    );
    let frame: Frame<T> = serde_json::from_slice(&line).context("a message is malformed")?;
    Ok(Some((frame.message, frame.payload)))
}

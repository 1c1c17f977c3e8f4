//! Copies buffers between a socket and the device, a chunk at a time, so that a large buffer never
//! sits in this process's memory.

use super::cuda::Stream;
use super::memory::Allocation;
use anyhow::Result;
use std::io::{Read, Write};

const CHUNK: u64 = 1 << 20;

/// Fills `to`, and shows each chunk to `on_chunk`.
pub fn upload(
    stream: &Stream,
    to: &Allocation,
    from: &mut impl Read,
    mut on_chunk: impl FnMut(&[u8]),
) -> Result<()> {
    let mut buffer = vec![0; to.bytes.min(CHUNK) as usize];
    for (offset, length) in chunks(to.bytes) {
        let chunk = &mut buffer[..length];
        from.read_exact(chunk)?;
        on_chunk(chunk);
        stream.upload(to.address + offset, chunk)?;
    }
    Ok(())
}

pub fn download(stream: &Stream, mut to: impl Write, from: &Allocation) -> Result<()> {
    let mut buffer = vec![0; from.bytes.min(CHUNK) as usize];
    for (offset, length) in chunks(from.bytes) {
        let chunk = &mut buffer[..length];
        stream.download(chunk, from.address + offset)?;
        to.write_all(chunk)?;
    }
    Ok(())
}

/// Gives the offset and the length of each chunk.
fn chunks(bytes: u64) -> impl Iterator<Item = (u64, usize)> {
    let offsets = (0..bytes).step_by(CHUNK as usize);
    offsets.map(move |offset| (offset, (bytes - offset).min(CHUNK) as usize))
}

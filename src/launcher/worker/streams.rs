//! The engine's streams: `SLOTS` of them for each priority that the device has.
//!
//! Streams belong to priorities and not to classes, so a class moves between them as the weights
//! change. Work on different streams is ordered by events, on the device.

use super::cuda::{Context, Event, Stream};
use anyhow::Result;
use std::rc::Rc;

/// Independent branches of a graph spread over this many streams.
pub const SLOTS: usize = 2;

/// Highest priority first.
pub struct Streams(Vec<Stream>);

/// An event, with the index of the stream that it was recorded on.
pub struct StreamEvent {
    pub stream: usize,
    pub event: Event,
}

impl Streams {
    pub fn new(context: &Context) -> Result<Self> {
        let mut streams = Vec::new();
        for &priority in &context.priorities {
            for _ in 0..SLOTS {
                streams.push(Stream::new(priority)?);
            }
        }
        Ok(Self(streams))
    }

    /// Rank 0 has the highest priority. Ranks past the device's priorities share the lowest.
    pub fn index_for(&self, rank: usize, slot: usize) -> usize {
        let lowest = self.0.len() / SLOTS - 1;
        rank.min(lowest) * SLOTS + slot
    }

    pub fn get(&self, stream: usize) -> &Stream {
        &self.0[stream]
    }

    pub fn record(&self, stream: usize) -> Result<Rc<StreamEvent>> {
        let event = self.0[stream].record()?;
        Ok(Rc::new(StreamEvent { stream, event }))
    }

    /// Makes `stream` wait, on the device, for `earlier`. A stream's own work is in order already.
    pub fn wait(&self, stream: usize, earlier: &StreamEvent) -> Result<()> {
        if earlier.stream != stream {
            self.0[stream].wait_for(&earlier.event)?;
        }
        Ok(())
    }
}

//! The pool of streams: a few for each priority. A class moves between them as the weights change.

use super::cuda::{Context, Event, Stream};
use super::load::LANES;
use anyhow::Result;
use std::rc::Rc;

pub struct Streams(Vec<Stream>);

/// A point in one stream's work.
pub struct Mark {
    pub stream: usize,
    pub event: Event,
}

impl Streams {
    pub fn new(context: &Context) -> Result<Self> {
        let priorities = context
            .priorities
            .iter()
            .flat_map(|priority| [*priority; LANES]);
        priorities.map(Stream::new).collect::<Result<_>>().map(Self)
    }

    /// Rank 0 is the most pressing. Ranks past the device's priorities share the lowest.
    pub fn choose(&self, rank: usize, lane: usize) -> usize {
        rank.min(self.0.len() / LANES - 1) * LANES + lane
    }

    pub fn get(&self, stream: usize) -> &Stream {
        &self.0[stream]
    }

    pub fn mark(&self, stream: usize) -> Result<Rc<Mark>> {
        Ok(Rc::new(Mark {
            stream,
            event: self.0[stream].record()?,
        }))
    }

    /// Makes `stream` wait, on the device, for the marks of other streams.
    pub fn follow<'a>(
        &self,
        stream: usize,
        marks: impl IntoIterator<Item = &'a Rc<Mark>>,
    ) -> Result<()> {
        marks
            .into_iter()
            .filter(|mark| mark.stream != stream)
            .try_for_each(|mark| self.0[stream].wait_for(&mark.event))
    }
}

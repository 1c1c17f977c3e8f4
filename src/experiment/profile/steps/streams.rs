//! Numbers the streams, and works out what waits for each.
//!
//! A host call's event does not name its stream. Kineto's optional `cuda_sync` events do. Without
//! them, what something waited for is inferred from which work ended just before it went on.

use crate::experiment::profile::launches::Launch;
use crate::experiment::profile::recording::{Api, HostCall, Time, Wait};
use crate::experiment::trace::MOST_STREAMS;
use std::collections::{BTreeMap, HashMap};

/// Work that nothing holds back starts within this time.
const START_DELAY: Time = 20_000;
/// How far the GPU's clock may be ahead of the host's.
const CLOCK_SKEW: Time = 20_000;

/// A launch of the current step.
#[derive(Clone, Copy)]
struct Issued {
    index: u32,
    stream: u8,
    correlation: u64,
}

#[derive(Clone, Default)]
struct Stream {
    issued: Vec<Issued>,
    /// When its latest work ended, in this step or an earlier one.
    busy_until: Option<Time>,
}

pub struct Streams<'a> {
    numbers: HashMap<u32, u8>,
    streams: Vec<Stream>,
    latest: u8,
    by_end: BTreeMap<Time, Issued>,
    /// The stream that each synchronising call named, by the call's correlation.
    synchronised: HashMap<u64, u32>,
    /// Each stream's waits for events that no launch has passed yet, the latest first.
    event_waits: HashMap<u32, Vec<&'a Wait>>,
}

impl<'a> Streams<'a> {
    pub fn new(waits: &'a [Wait]) -> Self {
        let mut synchronised = HashMap::new();
        let mut event_waits: HashMap<u32, Vec<&Wait>> = HashMap::new();
        for wait in waits.iter().rev() {
            if wait.event.is_some() {
                event_waits.entry(wait.stream).or_default().push(wait);
            } else {
                synchronised.insert(wait.correlation, wait.stream);
            }
        }
        Self {
            numbers: HashMap::new(),
            streams: vec![Stream::default(); MOST_STREAMS],
            latest: 0,
            by_end: BTreeMap::new(),
            synchronised,
            event_waits,
        }
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    pub fn waits_are_recorded(&self) -> bool {
        !self.event_waits.is_empty()
    }

    pub fn begin_step(&mut self) {
        self.by_end.clear();
        for stream in &mut self.streams {
            stream.issued.clear();
        }
    }

    /// Notes the step's call number `index`. Returns its stream, and the call that it waits for.
    pub fn launch(&mut self, launch: &Launch, index: u32) -> (u8, Option<u32>) {
        let next_number = (self.numbers.len() % MOST_STREAMS) as u8;
        let number = *self.numbers.entry(launch.stream).or_insert(next_number);
        let after = if self.waits_are_recorded() {
            self.recorded_dependency(launch, number)
        } else {
            self.inferred_dependency(launch, number)
        };
        let issued = Issued {
            index,
            stream: number,
            correlation: launch.correlation,
        };
        let stream = &mut self.streams[usize::from(number)];
        stream.issued.push(issued);
        stream.busy_until = Some(launch.ran.end);
        self.by_end.insert(launch.ran.end, issued);
        self.latest = number;
        (number, after)
    }

    /// A call can wait for only one other, so of several this takes the latest.
    fn recorded_dependency(&mut self, launch: &Launch, number: u8) -> Option<u32> {
        let waits = self.event_waits.get_mut(&launch.stream)?;
        let mut latest = None;
        // Correlations rise in the order of the host's calls.
        while let Some(wait) = waits.pop_if(|wait| wait.correlation < launch.correlation) {
            if let Some(event) = wait.event
                && let Some(&other) = self.numbers.get(&event.stream)
                && other != number
            {
                let issued = &self.streams[usize::from(other)].issued;
                let before =
                    issued.partition_point(|issued| issued.correlation < event.correlation);
                latest = latest.max(issued[..before].last().map(|issued| issued.index));
            }
        }
        latest
    }

    /// Work that started late, just as another stream's work ended, was waiting for that work.
    fn inferred_dependency(&self, launch: &Launch, number: u8) -> Option<u32> {
        let busy_until = self.streams[usize::from(number)]
            .busy_until
            .unwrap_or(Time::MIN);
        let ready = launch.call.end.max(busy_until);
        if launch.ran.start <= ready + START_DELAY {
            return None;
        }
        let (_, just_ended) = self
            .by_end
            .range(launch.ran.start - START_DELAY..=launch.ran.start)
            .next_back()?;
        (just_ended.stream != number).then_some(just_ended.index)
    }

    /// The stream that was empty once `call` returned. There is none if the host waited for an
    /// event with more work queued behind it, as a loop that runs a step ahead does.
    pub fn drained_by(&self, call: &HostCall) -> Option<u8> {
        match (call.api, self.synchronised.get(&call.correlation)) {
            (Api::SyncStream, Some(named)) => self.numbers.get(named).copied(),
            (Api::SyncStream, None) => self.last_to_finish(call).or(Some(self.latest)),
            (Api::SyncEvent, _) => self.last_to_finish(call),
            _ => None,
        }
    }

    fn last_to_finish(&self, call: &HostCall) -> Option<u8> {
        let ends = (0..)
            .zip(&self.streams)
            .filter_map(|(number, stream)| Some((stream.busy_until?, number)));
        ends.filter(|(end, _)| *end <= call.span.end + CLOCK_SKEW)
            .max()
            .map(|(_, number)| number)
    }
}

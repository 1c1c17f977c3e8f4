//! A model of one GPU that several processes share.
//!
//! Each process has a *context* of streams, and one context at a time is *resident* on the GPU. Its
//! streams overlap freely, since a trace's lengths were measured with that overlap. Copies need no
//! turn. An event is stamped only while its context is resident, and a stream that waits at a door
//! asks for no turn.

use crate::sched::fair::Terms;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos};
use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

const SLICE: Nanos = 2 * MILLISECOND;
/// The GPU time of an event, or of passing a door.
const SMALL_OPERATION: Nanos = MICROSECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Contexts take turns, and the end of a slice interrupts a kernel. Real drivers do this.
    Slices,
    /// Between kernels, the context with the oldest launch goes next.
    InOrder,
    /// Between kernels, the most pressing context goes next.
    Priority,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Compute(Nanos),
    Copy(Nanos),
    /// Stamps the event of this number.
    Event(u64),
    /// Waits until the context's door holds this value.
    Door(u32),
    WaitFor(Position),
}

/// The point in a stream after so many operations.
#[derive(Clone, Copy, Default)]
pub struct Position {
    stream: usize,
    count: u64,
}

struct Queued {
    operation: Operation,
    submitted: Nanos,
    left: Nanos,
    begun: bool,
}

#[derive(Default)]
struct Stream {
    queue: VecDeque<Queued>,
    done: u64,
}

struct Context {
    terms: Terms,
    streams: Vec<Stream>,
    door: u32,
    stamps: HashMap<u64, Nanos>,
    busy: Nanos,
}

pub struct Gpu {
    now: Nanos,
    contexts: Vec<Context>,
    sharing: Sharing,
    context_switch: Nanos,
    resident: Option<usize>,
    switch_ends: Nanos,
    slice_ends: Nanos,
    /// The resident context may finish what it has begun, but start nothing.
    draining: bool,
    /// Contexts and streams whose oldest operation is under way.
    moving: Vec<(usize, usize)>,
}

impl Context {
    fn has_reached(&self, position: Position) -> bool {
        self.streams
            .get(position.stream)
            .is_none_or(|stream| stream.done >= position.count)
    }

    fn wants_gpu(&self, queued: &Queued) -> bool {
        match queued.operation {
            Operation::Compute(_) | Operation::Event(_) => true,
            Operation::Door(value) => queued.begun || self.door.wrapping_sub(value) as i32 >= 0,
            Operation::Copy(_) | Operation::WaitFor(_) => false,
        }
    }

    fn runnable(&self) -> impl Iterator<Item = &Queued> {
        let heads = self
            .streams
            .iter()
            .filter_map(|stream| stream.queue.front());
        heads.filter(|queued| self.wants_gpu(queued))
    }

    fn oldest_runnable(&self) -> Option<Nanos> {
        self.runnable().map(|queued| queued.submitted).min()
    }
}

impl Gpu {
    pub fn new(
        now: Nanos,
        terms: impl Iterator<Item = Terms>,
        sharing: Sharing,
        context_switch: Nanos,
    ) -> Self {
        let context = |terms| Context {
            terms,
            streams: Vec::new(),
            door: 0,
            stamps: HashMap::new(),
            busy: 0,
        };
        Self {
            now,
            contexts: terms.map(context).collect(),
            sharing,
            context_switch,
            resident: None,
            switch_ends: 0,
            slice_ends: 0,
            draining: false,
            moving: Vec::new(),
        }
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    /// How long the context has run kernels.
    pub fn busy(&self, context: usize) -> Nanos {
        self.contexts[context].busy
    }

    /// Returns the position after it.
    pub fn submit(&mut self, context: usize, stream: usize, operation: Operation) -> Position {
        let streams = &mut self.contexts[context].streams;
        if streams.len() <= stream {
            streams.resize_with(stream + 1, Stream::default);
        }
        let left = match operation {
            Operation::Compute(length) | Operation::Copy(length) => length,
            Operation::Event(_) | Operation::Door(_) => SMALL_OPERATION,
            Operation::WaitFor(_) => 0,
        };
        streams[stream].queue.push_back(Queued {
            operation,
            submitted: self.now,
            left,
            begun: false,
        });
        self.end_of(context, stream)
    }

    pub fn end_of(&self, context: usize, stream: usize) -> Position {
        let found = self.contexts[context].streams.get(stream);
        Position {
            stream,
            count: found.map_or(0, |stream| stream.done + stream.queue.len() as u64),
        }
    }

    pub fn ends_of_all(&self, context: usize) -> Vec<Position> {
        (0..self.contexts[context].streams.len())
            .map(|stream| self.end_of(context, stream))
            .collect()
    }

    pub fn has_reached(&self, context: usize, positions: &[Position]) -> bool {
        positions
            .iter()
            .all(|position| self.contexts[context].has_reached(*position))
    }

    pub fn queued(&self, context: usize) -> usize {
        self.contexts[context]
            .streams
            .iter()
            .map(|stream| stream.queue.len())
            .sum()
    }

    pub fn set_door(&mut self, context: usize, value: u32) {
        self.contexts[context].door = value;
    }

    /// When the event happened, if it has. Each is given once.
    pub fn take_stamp(&mut self, context: usize, event: u64) -> Option<Nanos> {
        self.contexts[context].stamps.remove(&event)
    }

    /// Runs until `limit`, or until the next operation, switch or slice ends if that is sooner.
    pub fn advance(&mut self, limit: Nanos) {
        self.choose_resident();
        self.find_moving();
        let mut until = limit;
        for boundary in [self.switch_ends, self.slice_ends] {
            if boundary > self.now {
                until = until.min(boundary);
            }
        }
        for (context, stream) in &self.moving {
            until = until.min(self.now + self.contexts[*context].streams[*stream].queue[0].left);
        }
        let elapsed = until - self.now;
        self.now = until;

        let mut computing = None;
        for (index, stream) in &self.moving {
            let context = &mut self.contexts[*index];
            let stream = &mut context.streams[*stream];
            let head = &mut stream.queue[0];
            head.begun = true;
            head.left -= elapsed;
            match head.operation {
                Operation::Compute(_) => computing = Some(*index),
                Operation::Event(event) if head.left == 0 => {
                    _ = context.stamps.insert(event, until)
                }
                _ => {}
            }
            if head.left == 0 {
                stream.queue.pop_front();
                stream.done += 1;
            }
        }
        if let Some(index) = computing {
            self.contexts[index].busy += elapsed;
        }
    }

    fn choose_resident(&mut self) {
        if self.now < self.switch_ends {
            return;
        }
        let count = self.contexts.len();
        let ready = |index: &usize| self.contexts[*index].oldest_runnable().is_some();
        let oldest = |index: &usize| self.contexts[*index].oldest_runnable();
        let next = match (self.sharing, self.resident) {
            (Sharing::Slices, Some(resident)) if self.now < self.slice_ends && ready(&resident) => {
                return;
            }
            (Sharing::Slices, resident) => {
                let first = resident.map_or(0, |resident| resident + 1);
                (first..first + count)
                    .map(|index| index % count)
                    .find(ready)
            }
            (Sharing::InOrder, _) => (0..count).filter(ready).min_by_key(oldest),
            (Sharing::Priority, _) => (0..count)
                .filter(ready)
                .max_by_key(|index| (self.contexts[*index].terms, Reverse(oldest(index)))),
        };
        self.draining = false;
        let Some(next) = next else { return };
        if let Some(resident) = self.resident
            && resident != next
        {
            let mid_kernel = self.contexts[resident]
                .runnable()
                .any(|queued| queued.begun);
            if mid_kernel && self.sharing != Sharing::Slices {
                self.draining = true;
                return;
            }
            self.switch_ends = self.now + self.context_switch;
        }
        self.resident = Some(next);
        self.slice_ends = self.now.max(self.switch_ends) + SLICE;
    }

    fn find_moving(&mut self) {
        self.moving.clear();
        for (index, context) in self.contexts.iter().enumerate() {
            let has_gpu = self.resident == Some(index) && self.now >= self.switch_ends;
            for (number, stream) in context.streams.iter().enumerate() {
                let Some(head) = stream.queue.front() else {
                    continue;
                };
                let moves = match head.operation {
                    Operation::Copy(_) => true,
                    Operation::WaitFor(position) => context.has_reached(position),
                    _ => has_gpu && context.wants_gpu(head) && (head.begun || !self.draining),
                };
                if moves {
                    self.moving.push((index, number));
                }
            }
        }
    }
}

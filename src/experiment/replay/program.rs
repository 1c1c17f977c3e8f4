//! A modelled program: a thread that makes its trace's calls and, under the gate, the shim's
//! reader.
//!
//! A server takes its requests one at a time, and waits for each. A trainer loops, with its thread
//! up to one step ahead of the GPU.

use super::gpu::{Gpu, Operation, Position};
use super::work::Work;
use crate::experiment::Request;
use crate::experiment::trace::{Action, CALL_COST, Call};
use crate::sched::gate::{Admission, Attempts, Events, Gate, Kind, Launch, Reading, Ticket};
use crate::sched::{MICROSECOND, Nanos};
use std::collections::VecDeque;

/// The host's time to record an event or to put a wait on a stream.
const EVENT_COST: Nanos = 2 * MICROSECOND;
/// A launch blocks while the driver holds this many operations.
const DRIVER_QUEUE: usize = 1024;

/// The numbers of a batch's events.
#[derive(Clone, Copy)]
pub struct Mark {
    start: Option<u64>,
    end: u64,
}

/// A sleep that ends at a time, or soon after the bell rings.
#[derive(Clone, Copy)]
struct Sleep {
    until: Nanos,
    rings: u32,
}

enum Thread {
    /// It starts its next step when there is one, and the GPU has caught up.
    BetweenSteps,
    /// It makes this call at this time.
    Thinking(Call, Nanos),
    AtGate(Call, Attempts, Sleep),
    Synchronizing(Vec<Position>),
    /// It makes this call when the driver has room.
    QueueFull(Call),
}

pub struct Program<'a> {
    context: usize,
    work: Work<'a>,
    /// `None` for a trainer.
    requests: Option<&'a [Request]>,
    gate: Option<Gate<'a, Mark>>,
    origin: Nanos,
    wake_up: Nanos,
    thread: Thread,
    reader: Sleep,
    /// The step under way, and the position after each of its calls so far.
    step: usize,
    positions: Vec<Position>,
    /// Where each step that has been issued will end, and when the earlier ones did.
    unfinished: VecDeque<Vec<Position>>,
    ends: Vec<Nanos>,
    events: u64,
}

impl<'a> Program<'a> {
    pub fn new(
        context: usize,
        work: Work<'a>,
        requests: Option<&'a [Request]>,
        gate: Option<Gate<'a, Mark>>,
        origin: Nanos,
        wake_up: Nanos,
    ) -> Self {
        Self {
            context,
            work,
            requests,
            gate,
            origin,
            wake_up,
            thread: Thread::BetweenSteps,
            reader: Sleep {
                until: origin,
                rings: 0,
            },
            step: 0,
            positions: Vec::new(),
            unfinished: VecDeque::new(),
            ends: Vec::new(),
            events: 0,
        }
    }

    /// When each request or step ended, counted from the origin.
    pub fn into_ends(self) -> Vec<Nanos> {
        self.ends
    }

    /// Does whatever is due at the GPU's present time.
    pub fn act(&mut self, gpu: &mut Gpu) {
        let now = gpu.now();
        self.note_ends(gpu);
        if now >= self.reader.until {
            self.read_marks(gpu);
            if let Some(gate) = &mut self.gate {
                let rings = gate.rings();
                self.reader = Sleep {
                    until: now + gate.tend(now),
                    rings,
                };
                gpu.set_door(self.context, gate.door());
            }
        }
        while self.thread_is_due(gpu) {
            self.thread = match std::mem::replace(&mut self.thread, Thread::BetweenSteps) {
                Thread::BetweenSteps | Thread::Synchronizing(_) => self.next_call(gpu, 0),
                Thread::Thinking(call, _) | Thread::QueueFull(call) => self.call(gpu, call),
                Thread::AtGate(call, attempts, _) => {
                    self.read_marks(gpu);
                    self.launch(gpu, call, attempts)
                }
            };
            self.note_ends(gpu);
        }
    }

    fn note_ends(&mut self, gpu: &Gpu) {
        while self
            .unfinished
            .pop_front_if(|ends| gpu.has_reached(self.context, ends))
            .is_some()
        {
            self.ends.push(gpu.now() - self.origin);
        }
    }

    /// When it next acts, unless the GPU finishes something first.
    pub fn next_action(&mut self, now: Nanos) -> Nanos {
        if let Some(gate) = &self.gate {
            let hear_bell = |sleep: &mut Sleep| {
                if sleep.rings != gate.rings() {
                    sleep.until = sleep.until.min(now + self.wake_up / 2);
                }
            };
            hear_bell(&mut self.reader);
            if let Thread::AtGate(_, _, sleep) = &mut self.thread {
                hear_bell(sleep);
            }
        } else {
            self.reader.until = Nanos::MAX;
        }
        self.thread_wakes()
            .unwrap_or(Nanos::MAX)
            .min(self.reader.until)
    }

    /// `None` while it waits for the GPU, or has no requests left.
    fn thread_wakes(&self) -> Option<Nanos> {
        match (&self.thread, self.requests) {
            (Thread::Thinking(_, until), _) => Some(*until),
            (Thread::AtGate(_, _, sleep), _) => Some(sleep.until),
            (Thread::BetweenSteps, None) if self.unfinished.len() <= 1 => Some(self.origin),
            (Thread::BetweenSteps, Some(requests)) if self.unfinished.is_empty() => {
                Some(self.origin + requests.get(self.step)?.arrival)
            }
            _ => None,
        }
    }

    fn thread_is_due(&self, gpu: &Gpu) -> bool {
        match &self.thread {
            Thread::Synchronizing(positions) => gpu.has_reached(self.context, positions),
            Thread::QueueFull(_) => gpu.queued(self.context) < DRIVER_QUEUE,
            _ => self.thread_wakes().is_some_and(|time| time <= gpu.now()),
        }
    }

    /// `spent` is the host's time in the call just made.
    fn next_call(&mut self, gpu: &Gpu, spent: Nanos) -> Thread {
        let cost = self.requests.map(|requests| requests[self.step].cost);
        if let Some(call) = self.work.call(self.step, self.positions.len(), cost) {
            // Even a sync takes a moment, so time always moves on.
            return Thread::Thinking(call, gpu.now() + (spent + call.gap).max(1));
        }
        self.step += 1;
        self.positions.clear();
        self.unfinished.push_back(gpu.ends_of_all(self.context));
        Thread::BetweenSteps
    }

    fn call(&mut self, gpu: &mut Gpu, call: Call) -> Thread {
        let stream = usize::from(call.stream);
        if gpu.queued(self.context) >= DRIVER_QUEUE {
            return Thread::QueueFull(call);
        }
        if let Some(earlier) = call
            .after
            .and_then(|index| self.positions.get(index as usize))
        {
            gpu.submit(self.context, stream, Operation::WaitFor(*earlier));
        }
        let awaited = match call.action {
            Action::SyncStream => vec![gpu.end_of(self.context, stream)],
            Action::SyncDevice => gpu.ends_of_all(self.context),
            Action::Copy { length } => {
                self.positions
                    .push(gpu.submit(self.context, stream, Operation::Copy(length)));
                return self.next_call(gpu, CALL_COST);
            }
            _ => return self.launch(gpu, call, Attempts::default()),
        };
        self.positions.push(Position::default());
        Thread::Synchronizing(awaited)
    }

    fn launch(&mut self, gpu: &mut Gpu, call: Call, mut attempts: Attempts) -> Thread {
        let now = gpu.now();
        let (kind, length, collective) = match call.action {
            Action::Kernel { kind, length } | Action::Graph { kind, length } => {
                (kind, length, false)
            }
            // A trace does not name them, so those of about one length count as one.
            Action::Collective { length } => (u64::from(length.max(1).ilog2()), length, true),
            Action::Copy { .. } | Action::SyncStream | Action::SyncDevice => {
                unreachable!("`call` makes these")
            }
        };
        let mut ticket = Ticket {
            batch: 0,
            door: false,
            events: Events::None,
        };
        if let Some(gate) = &mut self.gate {
            let launch = Launch {
                stream: call.stream.into(),
                kind: Kind::new(kind, &[]),
                collective,
            };
            let rings = gate.rings();
            let admission = gate.admit(now, &launch, &mut attempts);
            gpu.set_door(self.context, gate.door());
            match admission {
                Admission::Go(given) => ticket = given,
                Admission::Wait(time) => {
                    let late = if time == 0 { MICROSECOND } else { self.wake_up };
                    return Thread::AtGate(
                        call,
                        attempts,
                        Sleep {
                            until: now + time + late,
                            rings,
                        },
                    );
                }
            }
        }
        let spent = self.submit(gpu, usize::from(call.stream), length, ticket);
        self.next_call(gpu, spent)
    }

    /// Puts a launch on its stream with what its ticket asks for, and returns the host's time.
    fn submit(&mut self, gpu: &mut Gpu, stream: usize, length: Nanos, ticket: Ticket) -> Nanos {
        let mut spent = CALL_COST;
        let mut mark = Mark {
            start: None,
            end: self.events + 1,
        };
        if ticket.door {
            gpu.submit(self.context, stream, Operation::Door(ticket.batch as u32));
            spent += EVENT_COST;
        }
        if ticket.events == Events::BeforeAndAfter {
            mark.start = Some(self.events);
            gpu.submit(self.context, stream, Operation::Event(self.events));
            spent += EVENT_COST;
        }
        self.positions
            .push(gpu.submit(self.context, stream, Operation::Compute(length)));
        if ticket.events != Events::None
            && let Some(gate) = &mut self.gate
        {
            gpu.submit(self.context, stream, Operation::Event(mark.end));
            gate.launched(gpu.now(), ticket, Some(mark));
            self.events += 2;
            spent += EVENT_COST;
        }
        spent
    }

    fn read_marks(&mut self, gpu: &mut Gpu) {
        let Some(gate) = &mut self.gate else { return };
        let now = gpu.now();
        let mut any_ended = true;
        while std::mem::take(&mut any_ended) {
            for (batch, mark) in gate.marks(now) {
                let mut reading = Reading::Running;
                if let Some(ended) = gpu.take_stamp(self.context, mark.end) {
                    let began = mark
                        .start
                        .and_then(|start| gpu.take_stamp(self.context, start));
                    reading = Reading::Ended { began, ended };
                    any_ended = true;
                }
                gate.observe(now, batch, reading);
            }
        }
    }
}

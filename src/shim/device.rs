//! Runs one device's gate against the driver: sleeps when told to, and records and reads the
//! events.
//!
//! The program's threads launch. Our *reader* thread reads the marks and keeps the lease. Under the
//! device gate a *doorkeeper* thread also moves the door, and never enters the driver: a program
//! that waits in there for its own work may hold a lock that the reader needs.
//!
//! Invariant: `state` is never held across a call to the driver.

use crate::door::{self, Doors};
use crate::events::{Mark, Pair, Timeline};
use crate::log;
use crate::memory::Accounts;
use crate::real::{self, Handle};
use crate::sched::bell::Bell;
use crate::sched::gate::{Admission, Attempts, Events, Gate, Launch, Reading, Ticket};
use crate::sched::seat::Seat;
use crate::sched::shared::now;
use crate::sched::{MILLISECOND, Nanos, SECOND};
use crate::threads::{lock, start_thread};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Mutex, Once};
use std::time::Duration;

/// How long a context's end waits for whoever is reading our events.
const READER_PATIENCE: Nanos = 2 * SECOND;
/// How long a new server waits for what its neighbours queued before they knew of it.
const BACKLOG_PATIENCE: Nanos = 250 * MILLISECOND;
/// Pools give memory back by themselves, the shared files may be mended or replaced, and the class
/// may change. So all are looked at again this often.
const CHORE_PERIOD: Nanos = 100 * MILLISECOND;

pub struct Device {
    pub ordinal: i32,
    pub total_memory: u64,
    /// Held by whoever is using our events, so that their context is not destroyed meanwhile. A
    /// launch never waits for it.
    reading: AtomicBool,
    /// Used only while `reading` is held.
    timeline: Mutex<Timeline>,
    /// Its events may have ended with their context.
    timeline_is_stale: AtomicBool,
    /// Held from asking a pool's size until it is stored, so that an older answer cannot replace a
    /// newer. Taken before `state`.
    pub counting: Mutex<()>,
    pub state: Mutex<State>,
    has_context: AtomicBool,
    doorkeeper: Once,
}

pub struct State {
    pub gate: Gate<'static, Mark>,
    pub memory: Accounts,
    doors: Doors,
    spare: Vec<Pair>,
    /// The process is exiting, and has left the queue.
    closed: bool,
}

/// A launch that is followed by an event.
pub struct Marking {
    ticket: Ticket,
    stream: Handle,
    pair: Option<Pair>,
}

/// Keeps other threads away from our events until it is dropped.
pub struct Exclusive<'a>(&'a AtomicBool);

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// A sleep, worked out under the lock and taken after it.
struct Sleep {
    bell: Option<&'static Bell>,
    rings: u32,
    time: Nanos,
}

impl Sleep {
    fn take(self) {
        match self.bell {
            _ if self.time == 0 => {}
            Some(bell) => bell.sleep(self.rings, self.time),
            None => std::thread::sleep(Duration::from_nanos(self.time)),
        }
    }
}

impl State {
    fn move_doors(&self) {
        self.doors.set(self.gate.door());
    }

    fn take_spare(&mut self, context: Handle) -> Option<Pair> {
        let index = self
            .spare
            .iter()
            .rposition(|pair| pair.context == context)?;
        Some(self.spare.swap_remove(index))
    }
}

impl Device {
    pub fn new(ordinal: i32, total_memory: u64, seat: Seat<'static>) -> Self {
        let state = State {
            gate: Gate::new(seat, now()),
            memory: Accounts::default(),
            doors: Doors::default(),
            spare: Vec::new(),
            closed: false,
        };
        Self {
            ordinal,
            total_memory,
            reading: AtomicBool::new(false),
            timeline: Mutex::default(),
            timeline_is_stale: AtomicBool::new(false),
            counting: Mutex::default(),
            state: Mutex::new(state),
            has_context: AtomicBool::new(false),
            doorkeeper: Once::new(),
        }
    }

    /// A program that was alone has queued far ahead. A server waits that out while it starts, so
    /// that its first request does not.
    pub fn context_made(&self) {
        if self.has_context.swap(true, Relaxed) {
            return;
        }
        let state = lock(&self.state);
        let backlog = if state.gate.seat.is_urgent() {
            state.gate.seat.company().backlog
        } else {
            0
        };
        drop(state);
        std::thread::sleep(Duration::from_nanos(backlog.min(BACKLOG_PATIENCE)));
    }

    /// Returns when the launch may go. A marking must be handed to `launched` after it.
    pub fn admit(
        &'static self,
        launch: &Launch,
        context: Handle,
        stream: Handle,
    ) -> Option<Marking> {
        if lock(&self.state).gate.join(now(), launch) {
            return None;
        }
        // A capture runs nothing, and would take our events into its graph.
        if real::capture_status(stream) != Some(0) {
            return None;
        }
        let ticket = self.wait_for_ticket(launch)?;
        if ticket.door && real::relaxed(|| self.wait_at_door(ticket, context, stream)).is_none() {
            self.give_up_door("the driver cannot make a stream wait");
        }
        if ticket.events == Events::None {
            return None;
        }
        let spare = lock(&self.state).take_spare(context);
        let pair = real::relaxed(|| {
            let pair = spare.or_else(|| Pair::new(context))?;
            if ticket.events == Events::BeforeAndAfter && !real::record(pair.start, stream) {
                pair.destroy();
                return None;
            }
            Some(pair)
        });
        Some(Marking {
            ticket,
            stream,
            pair,
        })
    }

    pub fn launched(
        &self,
        Marking {
            ticket,
            stream,
            pair,
        }: Marking,
        succeeded: bool,
    ) {
        let recorded_at = now();
        let mut mark = None;
        if let Some(pair) = pair {
            if succeeded && real::relaxed(|| real::record(pair.end, stream)) {
                mark = Some(Mark {
                    pair,
                    has_start: ticket.events == Events::BeforeAndAfter,
                    recorded_at,
                });
            } else {
                pair.destroy();
            }
        }
        let unwanted = lock(&self.state).gate.launched(now(), ticket, mark);
        if let Some(mark) = unwanted {
            mark.pair.destroy();
        }
    }

    fn wait_for_ticket(&self, launch: &Launch) -> Option<Ticket> {
        let mut attempts = Attempts::default();
        loop {
            let mut state = lock(&self.state);
            if state.closed {
                return None;
            }
            let rings = state.gate.rings();
            let admission = state.gate.admit(now(), launch, &mut attempts);
            state.move_doors();
            let sleep = match admission {
                Admission::Go(ticket) => return Some(ticket),
                Admission::Wait(time) => Sleep {
                    bell: state.gate.seat.bell(),
                    rings,
                    time,
                },
            };
            drop(state);
            sleep.take();
            self.read_marks(false);
        }
    }

    /// `None` if the driver refuses.
    fn wait_at_door(&'static self, ticket: Ticket, context: Handle, stream: Handle) -> Option<()> {
        self.doorkeeper.call_once(|| {
            if !start_thread("gpuwfq-door", || self.keep_door()) {
                self.give_up_door("no thread can be started");
            }
        });
        let mut state = lock(&self.state);
        let door = *state.doors.of(context)?;
        state.move_doors();
        drop(state);
        let address = match door.address {
            Some(address) => address,
            None => {
                let address = real::share_with_device(door.word.as_ptr().cast(), door::PAGE)?;
                lock(&self.state).doors.of(context)?.address = Some(address);
                log::note(format_args!("device {} uses the device gate", self.ordinal));
                address
            }
        };
        real::wait_for_value(stream, address, ticket.batch as u32).then_some(())
    }

    fn give_up_door(&self, why: &str) {
        if lock(&self.state).gate.give_up_door() {
            log::warn(&format!("{why}, so this program uses the host gate"));
        }
    }

    /// `None` while someone else is using the events.
    pub fn try_exclusive(&self) -> Option<Exclusive<'_>> {
        (!self.reading.swap(true, Acquire)).then(|| Exclusive(&self.reading))
    }

    /// Whoever has them makes only short calls, unless the driver is stuck.
    fn exclusive(&self) -> Option<Exclusive<'_>> {
        let deadline = now() + READER_PATIENCE;
        loop {
            let exclusive = self.try_exclusive();
            if exclusive.is_some() || now() > deadline {
                return exclusive;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    /// Our own thread has no context, so it enters each event's.
    fn read_marks(&self, own_thread: bool) {
        let Some(_exclusive) = self.try_exclusive() else {
            return;
        };
        let mut marks = lock(&self.state).gate.marks(now());
        if marks.is_empty() {
            return;
        }
        real::relaxed(|| {
            let mut timeline = lock(&self.timeline);
            if self.timeline_is_stale.swap(false, Relaxed) {
                timeline.clear();
            }
            let mut running = Vec::new();
            while let Some((batch, mark)) = marks
                .into_iter()
                .find(|(batch, _)| !running.contains(batch))
            {
                if own_thread {
                    real::enter(mark.pair.context);
                }
                let reading = timeline.read(mark);
                if reading == Reading::Running {
                    running.push(batch);
                }
                let mut state = lock(&self.state);
                if let Some(mark) = state.gate.observe(now(), batch, reading) {
                    state.spare.extend(timeline.retire(mark.pair, reading));
                }
                marks = state.gate.marks(now());
            }
            if own_thread {
                real::enter(0);
            }
        });
    }

    /// `None` once the process is exiting.
    fn tend(&self) -> Option<Sleep> {
        let mut state = lock(&self.state);
        if state.closed {
            return None;
        }
        let now = now();
        let rings = state.gate.rings();
        let time = state.gate.tend(now);
        state.move_doors();
        let held = state.memory.held();
        state.gate.seat.hold_memory(now, held);
        Some(Sleep {
            bell: state.gate.seat.bell(),
            rings,
            time,
        })
    }

    /// The reader thread.
    pub fn keep_reading(&self, follow_node: impl Fn()) {
        let mut chores_done = 0;
        while let Some(sleep) = self.tend() {
            sleep.take();
            if now() > chores_done + CHORE_PERIOD {
                follow_node();
                self.tend_pools();
                chores_done = now();
            }
            self.read_marks(true);
        }
    }

    /// The doorkeeper thread.
    fn keep_door(&self) {
        while let Some(sleep) = self.tend() {
            sleep.take();
        }
    }

    /// Before a context is destroyed, which waits for its work and takes its events with it.
    pub fn give_up_events(&self) -> Option<Exclusive<'_>> {
        // The reader may be stuck behind a thread that waits for work at the door.
        let mut pairs = self.abandon_batches();
        let Some(exclusive) = self.exclusive() else {
            // Better leaked than destroyed under the reader, which must forget them all the same.
            self.timeline_is_stale.store(true, Relaxed);
            return None;
        };
        pairs.extend(self.abandon_batches());
        pairs.extend(lock(&self.timeline).clear());
        pairs.into_iter().for_each(Pair::destroy);
        Some(exclusive)
    }

    fn abandon_batches(&self) -> Vec<Pair> {
        let mut state = lock(&self.state);
        let marks = state.gate.abandon(now());
        state.move_doors();
        state.doors.forget_registrations();
        marks
            .into_iter()
            .map(|mark| mark.pair)
            .chain(state.spare.drain(..))
            .collect()
    }

    /// At exit. Our threads must be out of the driver before it is torn down.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.gate.abandon(now());
        state.move_doors();
        state.gate.seat.leave();
        state.closed = true;
        drop(state);
        std::mem::forget(self.exclusive());
    }
}

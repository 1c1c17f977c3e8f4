//! One device's gate: holds a launch until the fair queue allows it, and later finds out what it cost.

use crate::costs::Kind;
use crate::memory::Accounts;
use crate::process::{is_exiting, lock};
use crate::real::{self, Handle};
use crate::sched::seat::Seat;
use crate::sched::shared::now;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::timer::{Reading, Timer};
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::time::Duration;

/// A program that pauses for less than this is taken to be between two kernels, and keeps its turn.
const LINGER: Nanos = 300 * MICROSECOND;
/// No launch waits longer, unless its class is held.
const DEADLINE: Nanos = 2 * SECOND;
/// Work that is this late may be waiting for a peer that waits for us, so it stops holding anyone back.
const OVERDUE: Nanos = 100 * MILLISECOND;
/// A sleep can overrun a turn, so a short wait is a spin.
const SPIN: Nanos = 10 * MILLISECOND;
/// Alone, one launch in so many is timed. A prime, so that it does not keep step with a loop.
const SAMPLE: u64 = 251;
const MAX_FLIGHTS: usize = 1024;

pub struct Gate {
    pub device: i32,
    pub total_memory: u64,
    /// Nobody else is on the device, so there is nothing to wait for.
    alone: AtomicBool,
    launches: AtomicU64,
    /// The predicted cost of launches that were not timed.
    untimed: AtomicU64,
    /// Held by whoever is using our events, so that their context is not destroyed meanwhile. A launch never waits for it.
    reaping: AtomicBool,
    /// Held from asking a pool's size until it is stored, so that an older answer cannot replace a newer. Taken before `queue`.
    pub counting: Mutex<()>,
    pub queue: Mutex<Queue>,
}

pub struct Queue {
    pub seat: Seat<'static>,
    pub memory: Accounts,
    /// As the seat has them.
    flights: VecDeque<Flight>,
    head_since: Nanos,
    overdue: Vec<Flight>,
    previous: Option<Timer>,
    spare: Vec<Timer>,
    waiting: usize,
    tickets: u64,
}

#[derive(Clone, Copy)]
struct Flight {
    number: u64,
    kind: Kind,
    stream: Handle,
    predicted: Option<Nanos>,
    /// `None` until the launch has returned.
    timer: Option<Option<Timer>>,
    /// Another process had work in flight, whose slices its events will include.
    crowded: bool,
}

pub struct Ticket {
    number: u64,
    stream: Handle,
    timer: Option<Timer>,
    issued: Nanos,
}

impl Gate {
    pub fn new(device: i32, total_memory: u64, mut seat: Seat<'static>) -> Self {
        let (alone, (launches, untimed, reaping, counting, memory, flights, overdue, spare)) =
            (seat.is_alone(now()).into(), Default::default());
        let queue =
            Queue { seat, memory, flights, head_since: 0, overdue, previous: None, spare, waiting: 0, tickets: 0 };
        Self { device, total_memory, alone, launches, untimed, reaping, counting, queue: Mutex::new(queue) }
    }

    /// Returns when the launch may go. A ticket must be handed to `close` after it.
    pub fn admit(&self, kind: Kind, stream: Handle) -> Option<Ticket> {
        let alone = self.alone.load(Relaxed);
        if let Some(cost) =
            kind.known().filter(|_| alone && !self.launches.fetch_add(1, Relaxed).is_multiple_of(SAMPLE))
        {
            self.untimed.fetch_add(cost, Relaxed);
            return None;
        }
        if real::capture_status(stream) != Some(0) || kind.is_exempt() {
            return None;
        }
        let context = real::context()?;
        let (number, spare) = self.wait(kind, alone, context, stream)?;
        let timer = real::relaxed(|| {
            let timer = spare.or_else(|| Timer::new(context))?;
            real::record(timer.start, stream).then_some(timer).or_else(|| (timer.destroy(), None).1)
        });
        Some(Ticket { number, stream, timer, issued: now() })
    }

    fn wait(&self, kind: Kind, alone: bool, context: Handle, stream: Handle) -> Option<(u64, Option<Timer>)> {
        let (asked, mut counted) = (now(), false);
        let mut patience_ends = asked + DEADLINE;
        loop {
            let (mut queue, now, predicted) = (lock(&self.queue), now(), kind.predicted());
            let held = queue.seat.is_held(now);
            if alone && queue.flights.len() >= MAX_FLIGHTS && !counted {
                return None;
            }
            let allowed = queue.seat.ask(now, predicted) && queue.flights.len() < MAX_FLIGHTS;
            if allowed || !held && (alone || now > patience_ends) || is_exiting() {
                queue.waiting -= usize::from(counted);
                queue.seat.report_delay(now, now - asked);
                return queue.launched(now, kind, predicted, context, stream);
            }
            queue.waiting += usize::from(!std::mem::replace(&mut counted, true));
            queue.seat.report_depth(queue.waiting);
            drop(queue);
            self.reap(false);
            patience_ends = if held { now + DEADLINE } else { patience_ends };
            match now - asked {
                _ if held => std::thread::sleep(Duration::from_millis(2)),
                ..SPIN => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }

    pub fn close(&self, Ticket { number, stream, timer, issued }: Ticket, launched: bool) {
        // A slow call was loading or compiling the kernel, which its events would count as GPU time.
        let launched = launched && now() < issued + SPIN;
        let ended = timer.filter(|timer| launched && real::relaxed(|| real::record(timer.end, stream)));
        let mut guard = lock(&self.queue);
        let Queue { flights, overdue, .. } = &mut *guard;
        let flight = flights.iter_mut().rev().chain(overdue).find(|flight| flight.number == number);
        let kept = flight.map(|flight| flight.timer = Some(ended)).and(ended);
        drop(guard);
        timer.filter(|_| kept.is_none()).inspect(|timer| timer.destroy());
    }

    /// Runs `work` unless someone else is using the events.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        (!self.reaping.swap(true, Acquire)).then(|| (real::relaxed(work), self.let_go()).0)
    }

    /// Our own thread has no context, so it enters each event's.
    fn reap(&self, own_thread: bool) {
        let read = |flight: &Flight, previous| match flight.timer {
            None => Reading::Running,
            Some(None) => Reading::Unknown,
            Some(Some(timer)) => (own_thread.then(|| real::enter(timer.context)), timer.read(previous)).1,
        };
        if self.head().is_none() && lock(&self.queue).overdue.is_empty() {
            return;
        }
        self.exclusively(|| {
            let overdue = lock(&self.queue).overdue.clone();
            for flight in overdue {
                let reading = read(&flight, None);
                lock(&self.queue).settle_overdue(flight, reading);
            }
            while let Some((flight, previous)) = self.head() {
                let reading = read(&flight, previous);
                if !lock(&self.queue).settle_head(now(), reading) {
                    break;
                }
            }
            own_thread.then(|| real::enter(0));
        });
    }

    fn head(&self) -> Option<(Flight, Option<Timer>)> {
        let queue = lock(&self.queue);
        Some((*queue.flights.front()?, queue.previous))
    }

    /// One round of our own thread. Returns how soon the next is needed.
    pub fn tend(&self) -> Nanos {
        self.reap(true);
        let (mut guard, now) = (lock(&self.queue), now());
        let queue = &mut *guard;
        let alone = queue.seat.is_alone(now);
        self.alone.store(alone, Relaxed);
        queue.seat.add_use(self.untimed.swap(0, Relaxed));
        queue.seat.hold_memory(now, queue.memory.held());
        queue.linger(now);
        match (alone, queue.flights.is_empty()) {
            (true, _) => 5 * MILLISECOND,
            (false, true) => MILLISECOND,
            (false, false) => 100 * MICROSECOND,
        }
    }

    /// Before a context is destroyed. `let_go` must follow if it returns true.
    pub fn give_up_events(&self) -> bool {
        let seized = self.seize();
        let mut queue = lock(&self.queue);
        let Queue { flights, overdue, spare, previous, seat, .. } = &mut *queue;
        flights.iter().for_each(|flight| seat.finished(now(), flight.predicted.unwrap_or(0)));
        let in_use = flights.drain(..).chain(overdue.drain(..)).filter_map(|flight| flight.timer.flatten());
        let timers: Vec<Timer> = in_use.chain(spare.drain(..)).chain(previous.take()).collect();
        drop(queue);
        // Better leaked than destroyed under a reader.
        timers.into_iter().filter(|_| seized).for_each(Timer::destroy);
        seized
    }

    pub fn let_go(&self) {
        self.reaping.store(false, Release);
    }

    /// Whoever has it makes only short calls, unless the driver is stuck.
    pub fn seize(&self) -> bool {
        let patience_ends = now() + DEADLINE;
        while now() < patience_ends {
            if !self.reaping.swap(true, Acquire) {
                return true;
            }
            std::thread::yield_now();
        }
        false
    }
}

impl Queue {
    fn launched(
        &mut self,
        now: Nanos,
        kind: Kind,
        predicted: Option<Nanos>,
        context: Handle,
        stream: Handle,
    ) -> Option<(u64, Option<Timer>)> {
        // Behind a stalled kernel it would stall too, and fill the window again.
        if self.overdue.iter().any(|flight| flight.stream == stream) {
            self.seat.fine(now, predicted.unwrap_or(0));
            self.linger(now);
            return None;
        }
        self.head_since = if self.flights.is_empty() { now } else { self.head_since };
        self.tickets += 1;
        self.flights.push_back(Flight {
            number: self.tickets,
            kind,
            stream,
            predicted,
            timer: None,
            crowded: self.seat.is_crowded(),
        });
        self.seat.launched(now, predicted);
        self.linger(now);
        let spare = self.spare.iter().rposition(|timer| timer.context == context);
        Some((self.tickets, spare.map(|index| self.spare.swap_remove(index))))
    }

    fn linger(&mut self, now: Nanos) {
        self.seat.report_depth(self.waiting);
        match (self.waiting, self.flights.is_empty()) {
            (0, true) => self.seat.rest(now, LINGER),
            (0, false) => self.seat.expect_more(now, LINGER),
            _ => {}
        }
    }

    /// Returns whether it is gone.
    fn settle_head(&mut self, now: Nanos, reading: Reading) -> bool {
        let Some(flight) = self.flights.front().copied() else { return false };
        let predicted = flight.predicted.unwrap_or(0);
        let charge = match reading {
            Reading::Running if now < self.head_since + (2 * predicted).clamp(OVERDUE, DEADLINE) => return false,
            Reading::Running => {
                self.flights.iter().for_each(|flight| self.seat.finished(now, flight.predicted.unwrap_or(0)));
                self.overdue.extend(self.flights.drain(..));
                return false;
            }
            Reading::Unknown => predicted,
            Reading::Ended { ran, shared, gap } => {
                // Keeping a rival off an idle GPU is paid for too, or a slow launcher could hold it for nothing.
                if let Some(gap) = gap.filter(|gap| *gap <= LINGER && self.seat.has_rival() && !flight.crowded) {
                    self.seat.fine(now, gap);
                }
                self.spare.extend(std::mem::replace(&mut self.previous, flight.timer.flatten()));
                // Another process's slices can only make it look longer.
                let disturbed = flight.crowded || self.seat.was_overtaken();
                let ran = flight.kind.known().filter(|_| disturbed).map_or(ran, |known| ran.min(known + known / 16));
                flight.kind.learn(ran.min(DEADLINE));
                ran.saturating_sub(shared)
            }
        };
        self.flights.pop_front();
        self.head_since = now;
        self.seat.finished(now, charge);
        true
    }

    fn settle_overdue(&mut self, flight: Flight, reading: Reading) {
        if let Reading::Ended { ran, .. } = reading {
            let (now, extra) = (now(), ran.saturating_sub(flight.predicted.unwrap_or(0)));
            // Much of it may have been a wait for a peer.
            flight.kind.learn(ran.min(DEADLINE));
            self.seat.fine(now, extra.min(DEADLINE));
            self.seat.add_use(extra);
            self.seat.note_length(now, ran);
            self.spare.extend(flight.timer.flatten());
        }
        self.overdue.retain(|other| other.number != flight.number || matches!(reading, Reading::Running));
    }
}

//! Decides when an unmodified program's launches may go, on one device.
//!
//! Real models launch thousands of kernels of a few microseconds, so anything done for each launch
//! shows in their speed. The gate therefore works in *batches*: consecutive launches on one stream,
//! of a bounded predicted cost. Only the first launch of a batch asks the queue, and only the last
//! is followed by an event, its *mark*. Now and then one kernel is a batch of its own between two
//! events, a *probe*, from which its cost is learnt.
//!
//! A batch is *released* when the queue lets it run. Under the host gate its thread waits until
//! then. Under the device gate the thread runs on, and the stream waits at the *door*: a word in
//! host memory that holds the number of the last batch released. Lowering the word recalls batches
//! that have not begun, so the device gate can release far ahead.
//!
//! The device's other clients are the gate's *company*. A *server* is a client of an urgent class,
//! and a *trainer* one of a background class. After its work ends, a client keeps its turn for a
//! *grace period*, in case it is only between two kernels.
//!
//! Invariants:
//! - Batches are released in the order launched, so none waits at the door for a later one.
//! - Only this process writes its door. A neighbour that dies cannot leave it shut.
//! - A class is charged a batch's prediction on release, and the difference when it is measured.
//!
//! The gate makes no call to the driver and reads no clock. The shim and the simulator do that.
#![allow(dead_code, reason = "the simulator needs less of it than the shim")]

mod batch;
mod costs;
mod flight;
mod launch;
mod limits;
mod meter;
mod probes;
mod release;
mod settle;
#[cfg(test)]
mod tests;

pub use costs::Kind;
pub use launch::{Admission, Attempts, Events, Launch, Ticket};
pub use meter::Reading;

use super::grace::Grace;
use super::seat::{Activity, Seat};
use super::{MICROSECOND, MILLISECOND, Nanos};
use batch::{Batch, Mark};
use costs::{Costs, Prediction};
use flight::Flight;
use limits::Limits;
use meter::Meter;
use probes::Probes;

/// How often `tend` is needed, with nothing to do and in company with work in flight.
const IDLE_TEND: Nanos = 5 * MILLISECOND;
const BUSY_TEND: Nanos = MILLISECOND;
/// Marks unread for this long mean that the reader is stuck in the driver, perhaps behind a thread
/// that waits for work at the door.
const BLIND: Nanos = 20 * MILLISECOND;
/// No sleep is shorter, and a reading of the marks is fresh for this long.
const SHORTEST_SLEEP: Nanos = 30 * MICROSECOND;

/// `M` is the caller's handle on the events of one batch.
pub struct Gate<'a, M> {
    pub seat: Seat<'a>,
    flight: Flight<M>,
    costs: Costs,
    probes: Probes,
    meter: Meter,
    grace: Grace,
    /// As we last showed it.
    grace_period: Nanos,
    /// The predicted cost of the launch that last asked.
    next_cost: Nanos,
    /// The batch that launches may join without asking.
    open: Option<Open>,
    /// The predicted cost of the launches since the last mark.
    unmarked: Nanos,
    /// When the work released so far ends or ended, as far as we know.
    drains_at: Nanos,
    /// When the marks were last read.
    read_at: Nanos,
    /// Threads that wait in `admit`.
    waiting: usize,
    /// Since when it has been someone else's turn.
    blocked_since: Option<Nanos>,
    /// The cost of our longest batch since we last waited for a turn.
    longest_unpaid: Nanos,
    /// Launches let through behind a kernel that has stalled.
    forced: u64,
    door_works: bool,
}

#[derive(Clone, Copy)]
struct Open {
    stream: u64,
    /// The bell's count when it opened. After a ring, someone else may need the GPU.
    rings: u32,
    expires: Nanos,
    /// The cost at which it is marked and closed.
    size: Nanos,
}

impl<'a, M: Copy> Gate<'a, M> {
    pub fn new(seat: Seat<'a>, now: Nanos) -> Self {
        let mut gate = Self {
            seat,
            flight: Flight::default(),
            costs: Costs::default(),
            probes: Probes::default(),
            meter: Meter::default(),
            grace: Grace::default(),
            grace_period: 0,
            next_cost: 0,
            open: None,
            unmarked: 0,
            drains_at: 0,
            read_at: now,
            waiting: 0,
            blocked_since: None,
            longest_unpaid: 0,
            forced: 0,
            door_works: true,
        };
        gate.look_around(now);
        gate
    }

    /// The quick path, which most launches take: joins the open batch if nothing else is needed.
    pub fn join(&mut self, now: Nanos, launch: &Launch) -> bool {
        let prediction = self.costs.predict(launch.kind);
        let joins = self
            .open_for(now, launch, prediction)
            .is_some_and(|open| self.unmarked + prediction.cost < open.size);
        if joins {
            self.note_pause(now);
            self.add_to_last(now, prediction);
        }
        joins
    }

    /// After `Go`, the caller launches, and calls `launched` if the ticket asks for events.
    pub fn admit(&mut self, now: Nanos, launch: &Launch, attempts: &mut Attempts) -> Admission {
        let prediction = self.costs.predict(launch.kind);
        if attempts.first.is_none() {
            attempts.first = Some(now);
            self.note_pause(now);
            if let Some(open) = self.open_for(now, launch, prediction) {
                self.add_to_last(now, prediction);
                return Admission::Go(self.ticket(open.size, false));
            }
            self.waiting += 1;
        }
        self.open = None;
        self.next_cost = prediction.cost;
        let rings = self.rings();
        self.look_around(now);
        self.release_queued(now);

        if let Some(time) = self.time_to_wait(now, launch) {
            self.seat.report_depth(self.waiting + self.flight.queued());
            return Admission::Wait(time);
        }
        let ticket = self.start_batch(now, launch, prediction, rings);
        self.waiting -= 1;
        self.seat
            .report_delay(now, now.saturating_sub(attempts.first.unwrap_or(now)));
        self.show(now);
        Admission::Go(ticket)
    }

    /// The launch has returned. `events` is `None` if it or they failed, and comes back if its
    /// batch is gone.
    pub fn launched(&mut self, now: Nanos, ticket: Ticket, events: Option<M>) -> Option<M> {
        let Some(batch) = self.flight.find(ticket.batch) else {
            return events;
        };
        batch.recorded(now, events);
        None
    }

    /// Keeps the lease and the door up to date. Returns how soon it is needed again, unless the
    /// bell rings first.
    pub fn tend(&mut self, now: Nanos) -> Nanos {
        if now > self.read_at + BLIND {
            self.flight.stop_waiting_for_marks();
        }
        self.look_around(now);
        let next_release = self.release_queued(now);
        self.show(now);
        self.seat.report_depth(self.waiting + self.flight.queued());

        let mut pause = next_release.unwrap_or(IDLE_TEND);
        let grace_ends = self.drains_at + self.grace_period;
        if self.seat.company().present && (self.flight.any_released() || grace_ends > now) {
            pause = pause.min(BUSY_TEND);
            // Those who wait for us hear of it when the grace period ends.
            if self.seat.is_urgent() || self.seat.company().wants {
                let overdue = self.flight.forecast(now, None).overdue;
                pause = pause.min(grace_ends.saturating_sub(now).max(overdue / 8));
            }
        }
        pause.max(SHORTEST_SLEEP)
    }

    /// What the door must hold. It is compared cyclically, so it may wrap.
    pub fn door(&self) -> u32 {
        self.flight.released_through() as u32
    }

    /// The driver cannot wait at a door, so threads wait from now on. Returns whether that is news.
    pub fn give_up_door(&mut self) -> bool {
        std::mem::replace(&mut self.door_works, false)
    }

    pub fn rings(&self) -> u32 {
        self.seat.bell().map_or(0, |bell| bell.rings())
    }

    fn uses_door(&self) -> bool {
        let wanted = self
            .seat
            .class()
            .is_some_and(|class| class.device_gate && !class.terms.urgent);
        wanted && self.door_works && self.seat.company().present
    }

    fn limits(&self) -> Limits {
        Limits::of(self.seat.is_urgent(), self.seat.company(), self.uses_door())
    }

    /// The open batch, if this launch belongs in it.
    fn open_for(&self, now: Nanos, launch: &Launch, prediction: Prediction) -> Option<Open> {
        let open = self.open?;
        let fits = open.stream == launch.stream
            && now < open.expires
            && prediction.cost < open.size
            && open.rings == self.rings()
            && !self.probes.is_due(now, prediction, open.size)
            && !self.seat.is_held(now);
        fits.then_some(open)
    }

    /// Learns from the time for which we left the GPU idle, and pays for it if that kept a rival
    /// off.
    fn note_pause(&mut self, now: Nanos) {
        if now <= self.drains_at || self.waiting > 0 || self.flight.queued() > 0 {
            return;
        }
        let pause = now - self.drains_at;
        let kept_idle = pause.min(self.grace_period);
        let company = self.seat.company();
        if company.wants && self.seat.is_urgent() {
            self.seat.charge(now, kept_idle as i64);
        } else if company.wants && !company.serving {
            let unpaid = self.grace.spend(kept_idle);
            self.seat.charge(now, unpaid as i64);
        }
        self.grace
            .learn(pause, limits::pause_worth(self.seat.is_urgent()));
        self.drains_at = now;
    }

    fn start_batch(
        &mut self,
        now: Nanos,
        launch: &Launch,
        prediction: Prediction,
        rings: u32,
    ) -> Ticket {
        let limits = self.limits();
        // A collective that starts beside a busy server slows it for as long as it spins.
        let door = self.uses_door() && (!launch.collective || self.seat.company().urgent);
        let probe = self.probes.is_due(now, prediction, limits.batch);
        let nothing_queued = self.flight.queued() == 0;
        self.flight
            .push(Batch::new(now, launch, door, probe.then_some(prediction)));
        self.add_to_last(now, prediction);
        if probe {
            self.probes.taken(now);
        }
        if door {
            self.release_queued(now);
        } else if nothing_queued {
            self.release_next(now);
        }
        // Later launches must not follow a collective past the gate.
        if door || !launch.collective {
            self.open = Some(Open {
                stream: launch.stream,
                rings,
                expires: now + limits.batch_age,
                size: limits.batch,
            });
        }
        self.ticket(limits.batch, door)
    }

    fn add_to_last(&mut self, now: Nanos, prediction: Prediction) {
        self.probes.count(prediction.cost);
        self.unmarked += prediction.cost;
        if self.flight.add_to_last(now, prediction.cost) {
            self.seat.charge(now, prediction.cost as i64);
            self.drains_at = self.drains_at.max(now) + prediction.cost;
            self.seat.extend(self.drains_at);
        }
    }

    /// For the launch just added. Closes its batch if that is due a mark.
    fn ticket(&mut self, size: Nanos, door: bool) -> Ticket {
        let batch = self.flight.last();
        let events = if batch.probe.is_some() {
            Events::BeforeAndAfter
        } else if self.unmarked >= size {
            Events::After
        } else {
            Events::None
        };
        if events != Events::None {
            batch.mark = Mark::Pending;
            self.open = None;
            self.unmarked = 0;
        }
        Ticket {
            batch: batch.number,
            door,
            events,
        }
    }

    /// Shows our activity, and sees what the others are doing.
    fn look_around(&mut self, now: Nanos) {
        self.expire(now);
        self.show(now);
        self.seat.survey(now);
        self.meter.note_company(now, self.seat.company());
    }

    fn show(&mut self, now: Nanos) {
        let drains_at = self.flight.forecast(now, None).drains_at;
        self.drains_at = drains_at.unwrap_or(self.flight.last_end());
        // Work in flight keeps the turn until it is seen to have ended, however late that is.
        let wants = self.waiting > 0 || self.flight.queued() > 0 || drains_at.is_some();
        if wants {
            let rival = self.seat.company().longest_next;
            self.grace_period = if self.seat.is_urgent() {
                self.grace.server_period(rival)
            } else {
                self.grace.trainer_period(rival)
            };
        }
        let wants_until = if wants {
            Nanos::MAX
        } else {
            self.drains_at + self.grace_period
        };
        let next = self
            .flight
            .next_queued()
            .map_or(self.next_cost, |batch| batch.predicted);
        self.seat.show(
            now,
            Activity {
                wants_until,
                drains_at,
                next,
            },
        );
    }
}

//! When a thread may launch, and when a batch at the door is released.
//!
//! Both need the client's *turn*, which the fair queue gives, and *room* in its window. Neither
//! wait is endless, since a kernel in flight may itself be waiting for the launch that we hold
//! back.

use super::launch::Launch;
use super::limits::{self, Limits};
use super::{BUSY_TEND, Gate, IDLE_TEND, SHORTEST_SLEEP};
use crate::sched::fair::{LONGEST, Turn};
use crate::sched::{MICROSECOND, MILLISECOND, Nanos, SECOND};

/// The least that is launched beside a busy server: too little to show in one token.
const PIECE: Nanos = 400 * MICROSECOND;
/// No launch waits longer for its turn, unless its class is held or is paying for long work.
pub(super) const DEADLINE: Nanos = 3 * SECOND;
/// A debt is waited out for this many times the work that made it.
const DEBT_PATIENCE: u64 = 128;
/// How often a held thread looks for its release.
const HELD_SLEEP: Nanos = 5 * MILLISECOND;

impl<M: Copy> Gate<'_, M> {
    /// `None` if the launch may go.
    pub(super) fn time_to_wait(&mut self, now: Nanos, launch: &Launch) -> Option<Nanos> {
        if launch.collective {
            return None;
        }
        if self.seat.is_held(now) {
            self.blocked_since = None;
            return Some(HELD_SLEEP);
        }
        if self.uses_door() {
            return self.wait_for_room(now, launch.stream, self.limits().behind_door());
        }
        if self.flight.queued() > 0 {
            return Some(BUSY_TEND);
        }
        if let Some(time) = self.wait_for_turn(now) {
            return Some(time);
        }
        // A small window is only as good as our knowledge of what has ended.
        let stale = now > self.read_at + SHORTEST_SLEEP && self.flight.any_mark_due(now);
        if stale && self.limits().is_tight() {
            self.read_at = now;
            return Some(0);
        }
        self.wait_for_room(now, launch.stream, self.limits())
    }

    fn wait_for_turn(&mut self, now: Nanos) -> Option<Nanos> {
        if let Turn::Wait(time) = self.seat.turn(PIECE) {
            let patience = (DEADLINE + self.longest_unpaid * DEBT_PATIENCE).min(LONGEST);
            let deadline = *self.blocked_since.get_or_insert(now) + patience;
            // A stalled kernel runs up a debt, and may be waiting for the launch that owes it.
            let overdue = self.flight.forecast(now, None).overdue;
            if now < deadline && limits::launches_past_stall(overdue).is_none() {
                return Some(time.max(SHORTEST_SLEEP));
            }
        }
        if self.blocked_since.take().is_some() {
            self.longest_unpaid = 0;
        }
        None
    }

    fn wait_for_room(&mut self, now: Nanos, stream: u64, limits: Limits) -> Option<Nanos> {
        let forecast = self.flight.forecast(now, Some(stream));
        let Some(allowed) = limits::launches_past_stall(forecast.overdue) else {
            self.forced = 0;
            return limits
                .wait_for_room(&forecast, self.next_cost)
                .map(|time| time.clamp(SHORTEST_SLEEP, IDLE_TEND));
        };
        if self.forced >= allowed {
            return Some(IDLE_TEND);
        }
        self.forced += 1;
        None
    }

    /// Moves the door. Returns when it might move further, if batches still wait there.
    pub(super) fn release_queued(&mut self, now: Nanos) -> Option<Nanos> {
        if self.seat.company().serving && self.flight.any_recallable() {
            let refund = self.flight.recall();
            self.seat.charge(now, -(refund as i64));
            self.open = None;
            self.look_around(now);
        }
        while let Some(next) = self.flight.next_queued() {
            // A hold stops the thread. What it has queued drains, so that it can be checkpointed.
            if next.door && !self.seat.is_held(now) {
                let stream = next.stream;
                if let Some(time) = self.wait_for_turn(now) {
                    return Some(time);
                }
                let forecast = self.flight.forecast(now, Some(stream));
                let stalled = limits::launches_past_stall(forecast.overdue).is_some();
                if !stalled && let Some(time) = self.limits().wait_to_release(&forecast) {
                    return Some(time);
                }
            }
            self.release_next(now);
            self.look_around(now);
        }
        None
    }

    pub(super) fn release_next(&mut self, now: Nanos) {
        let recallable = !self.seat.company().serving;
        let cost = self.flight.release_next(now, self.meter.totals, recallable);
        self.seat.charge(now, cost as i64);
        self.seat.take_device();
    }
}

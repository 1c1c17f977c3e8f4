//! A client that cuts its own work into pieces and times each one, as the launcher does.
//!
//! Launched work cannot be recalled, so it keeps little in flight.

use super::fair::{LONGEST, LOOKAHEAD, Turn};
use super::seat::{Activity, Seat};
use super::{MILLISECOND, Nanos};
use std::collections::VecDeque;

/// An urgent class may queue more of its own, since nobody more urgent can be behind it.
const URGENT_WINDOW: Nanos = 2 * MILLISECOND;
/// Beside a busy server. Jobs have no tokens in which it could show.
const LEAST_OWED: Nanos = 4 * MILLISECOND;
/// Charged for work never seen before. It fills any window, so such work goes one at a time until
/// it is measured.
const FIRST_GUESS: Nanos = URGENT_WINDOW + MILLISECOND;

pub struct Pieces<'a> {
    pub seat: Seat<'a>,
    /// The predictions for the pieces in flight, oldest first, and the sum of their charges.
    flight: VecDeque<Option<Nanos>>,
    charged: Nanos,
    /// When the oldest began.
    head_began: Nanos,
    waiting: bool,
}

pub fn charge_for(predicted: Option<Nanos>) -> Nanos {
    predicted.unwrap_or(FIRST_GUESS).min(LONGEST)
}

impl<'a> Pieces<'a> {
    pub fn new(seat: Seat<'a>) -> Self {
        Self {
            seat,
            flight: VecDeque::new(),
            charged: 0,
            head_began: 0,
            waiting: false,
        }
    }

    /// Says whether a piece waits. Each lane of a process does so before any of them asks.
    pub fn set_waiting(&mut self, now: Nanos, waiting: bool) {
        self.waiting = waiting;
        self.show(now);
    }

    /// Whether the piece that waits may be launched now. If so, call `launched` next.
    pub fn may_launch(&mut self, now: Nanos) -> bool {
        self.set_waiting(now, true);
        if self.seat.is_held(now) {
            return false;
        }
        self.seat.survey(now);
        let window = if self.seat.is_urgent() {
            URGENT_WINDOW
        } else if self.seat.company().serving {
            LEAST_OWED
        } else {
            LOOKAHEAD
        };
        self.seat.turn(LEAST_OWED) == Turn::Go && self.busy(now) <= window
    }

    pub fn launched(&mut self, now: Nanos, predicted: Option<Nanos>) {
        if self.flight.is_empty() {
            self.head_began = now;
        }
        self.flight.push_back(predicted);
        self.charged += charge_for(predicted);
        self.show(now);
        self.seat.charge(now, charge_for(predicted) as i64);
        self.seat.take_device();
    }

    /// The oldest piece in flight has ended. What its guess got wrong is repaid.
    pub fn finished(&mut self, now: Nanos, measured: Nanos) {
        let Some(predicted) = self.flight.pop_front() else {
            return;
        };
        self.charged -= charge_for(predicted);
        // We hear of an end late, and by then the next has been running for a while.
        self.head_began = self
            .head_began
            .saturating_add(measured)
            .clamp(now.saturating_sub(LOOKAHEAD), now);
        self.seat.charge(
            now,
            measured.min(LONGEST) as i64 - charge_for(predicted) as i64,
        );
        self.show(now);
        self.seat.report_use(measured);
        self.seat.report_length(now, measured);
    }

    /// When the oldest piece in flight should end.
    pub fn next_end(&self) -> Option<Nanos> {
        let predicted = self.flight.front()?;
        Some(self.head_began + predicted.unwrap_or(0).min(LONGEST))
    }

    /// What is predicted to be left in flight. A guess does not count down, since nothing says
    /// that its end is near.
    fn busy(&self, now: Nanos) -> Nanos {
        let head = self
            .flight
            .front()
            .copied()
            .flatten()
            .unwrap_or(0)
            .min(LONGEST);
        self.charged - head.min(now.saturating_sub(self.head_began))
    }

    fn show(&mut self, now: Nanos) {
        let activity = Activity {
            wants_until: if self.waiting { Nanos::MAX } else { 0 },
            drains_at: (!self.flight.is_empty()).then(|| now + self.busy(now)),
            next: self.flight.back().copied().flatten().unwrap_or(0),
        };
        self.seat.show(now, activity);
    }
}

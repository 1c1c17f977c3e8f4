//! Takes in what the marks say, and corrects the class's charge for batches that have ended.

use super::Gate;
use super::batch::{Batch, Mark};
use super::meter::Reading;
use crate::sched::{MILLISECOND, Nanos};

/// A batch that takes this much over twice its prediction holds a kernel that has changed.
const SURPRISE: Nanos = 2 * MILLISECOND;

impl<M: Copy> Gate<'_, M> {
    /// The marks to read next, each with its batch's number. Ask again after any has ended.
    pub fn marks(&mut self, now: Nanos) -> Vec<(u64, M)> {
        self.read_at = now;
        self.flight.marks()
    }

    /// Takes the reading of one mark. Returns the events that are free again.
    pub fn observe(&mut self, now: Nanos, number: u64, reading: Reading) -> Option<M> {
        match reading {
            Reading::Running => {
                self.expire(now);
                self.charge_while_running(now, number);
                None
            }
            Reading::Ended { began, ended } => self.settle_measured(now, number, began, ended),
            Reading::Lost => self.settle_assumed(now, number, now),
        }
    }

    /// Opens the door and forgets every batch, whose events it returns. Their context is ending.
    pub fn abandon(&mut self, now: Nanos) -> Vec<M> {
        let mut events = Vec::new();
        while let Some(number) = self.flight.oldest() {
            events.extend(self.settle_assumed(now, number, now));
        }
        self.show(now);
        events
    }

    /// Settles the batches with no mark that should have ended.
    pub(super) fn expire(&mut self, now: Nanos) {
        while let Some((number, ended)) = self.flight.next_expired(now) {
            self.settle_assumed(now, number, ended);
        }
    }

    /// Long work pays as it runs. So `status` sees it, and a kernel that spins for a peer gives up
    /// its turn like any other.
    fn charge_while_running(&mut self, now: Nanos, number: u64) {
        let Some(batch) = self.flight.still_running(now, number, self.meter.totals) else {
            return;
        };
        let used = self.meter.used_so_far(batch, now);
        if used <= batch.reported {
            return;
        }
        self.seat.report_use(used - batch.reported);
        self.meter.totals.own += used - batch.reported;
        batch.reported = used;
        if used > batch.charged {
            self.seat.charge(now, (used - batch.charged) as i64);
            batch.charged = used;
        }
    }

    fn settle_assumed(&mut self, now: Nanos, number: u64, ended: Nanos) -> Option<M> {
        let batch = self.flight.remove(number)?;
        let cost = self.meter.assume(&batch, ended);
        self.settle(now, &batch, cost, ended)
    }

    fn settle_measured(
        &mut self,
        now: Nanos,
        number: u64,
        began: Option<Nanos>,
        ended: Nanos,
    ) -> Option<M> {
        let predicted = self.flight.find(number)?.predicted;
        let latest_start = began.unwrap_or(ended.saturating_sub(predicted));
        while let Some((earlier, due)) = self.flight.oldest_unmarked_before(number) {
            self.settle_assumed(now, earlier, due.min(latest_start));
        }
        let batch = self.flight.remove(number)?;
        // A rival's work since the last survey counts too.
        self.seat.survey(now);
        self.meter.note_company(now, self.seat.company());
        let measurement = self.meter.measure(&batch, began, ended);
        match (batch.probe, measurement.sample) {
            (Some(probe), Some(sample)) => {
                self.costs.learn(probe.kind, sample);
                if !batch.collective {
                    self.seat.report_length(now, sample.length());
                }
            }
            (None, _) if measurement.cost > 2 * predicted + SURPRISE && !batch.collective => {
                self.probes.search()
            }
            _ => {}
        }
        self.settle(now, &batch, measurement.cost, ended)
    }

    fn settle(&mut self, now: Nanos, batch: &Batch<M>, cost: Nanos, ended: Nanos) -> Option<M> {
        self.seat.charge(now, cost as i64 - batch.charged as i64);
        let unreported = cost.saturating_sub(batch.reported);
        self.seat.report_use(unreported);
        self.meter.totals.own += unreported;
        self.grace.earn(cost);
        self.longest_unpaid = self.longest_unpaid.max(cost);
        self.flight
            .stream_freed(batch.stream, ended, self.meter.totals);
        if batch.number == self.flight.last_number() {
            self.open = None;
        }
        match batch.mark {
            Mark::Recorded(events) => Some(events),
            Mark::None | Mark::Pending => None,
        }
    }
}

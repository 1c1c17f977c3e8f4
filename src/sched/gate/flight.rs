//! The batches that have been launched and not seen to end, and when they should end.
//!
//! The released batches come first, and the rest wait at the door. Each stream runs its own in
//! order. A batch with no mark is taken to end when predicted.

use super::batch::{Batch, Mark, Totals};
use crate::sched::{MILLISECOND, Nanos};
use std::collections::VecDeque;

/// Work longer than one of the driver's slices is put back by other processes' work.
const SLICE: Nanos = 2 * MILLISECOND;
/// A stream that is this late stops holding back the program's other streams, for which it may be
/// waiting.
const BLOCKED: Nanos = 20 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct Forecast {
    /// When the released batches should have ended, if there are any.
    pub drains_at: Option<Nanos>,
    /// What is left of them, summed over this many streams.
    pub remaining: Nanos,
    pub streams: u64,
    /// The part of that which is in each stream's oldest batch.
    pub running: Nanos,
    /// The most that is left of one of those, or of a collective.
    pub longest_running: Nanos,
    /// How many are of unknown cost.
    pub unknown: usize,
    /// How late the latest has been seen to be.
    pub overdue: Nanos,
    /// A long kernel or graph is among the late ones.
    pub long_work_is_late: bool,
    /// The cost of the batches at the door, and how many of them are of unknown cost.
    pub queued: Nanos,
    pub queued_unknown: usize,
    pub batches: usize,
}

/// One stream's part in a forecast.
struct StreamForecast {
    stream: u64,
    oldest_ends: Nanos,
    /// The same, with a collective's usual length.
    oldest_usually_ends: Nanos,
    ends: Nanos,
    overdue: Nanos,
    long: bool,
    unknown: usize,
}

pub struct Flight<M> {
    /// In the order launched.
    batches: VecDeque<Batch<M>>,
    /// How many are released.
    released: usize,
    /// Sums over the others, of which there can be too many to add up for each launch.
    queued_cost: Nanos,
    queued_unknown: usize,
    last_number: u64,
    /// No batch with a higher number has ever been released.
    highest_released: u64,
    last_end: Nanos,
}

impl<M> Default for Flight<M> {
    fn default() -> Self {
        Self {
            batches: VecDeque::new(),
            released: 0,
            queued_cost: 0,
            queued_unknown: 0,
            last_number: 0,
            highest_released: 0,
            last_end: 0,
        }
    }
}

impl<M: Copy> Flight<M> {
    /// Adds an empty batch, not yet released.
    pub fn push(&mut self, mut batch: Batch<M>) {
        self.last_number += 1;
        batch.number = self.last_number;
        self.queued_unknown += usize::from(batch.is_unknown());
        self.batches.push_back(batch);
    }

    /// Adds a launch to the last batch. Returns whether that is released, and so must be paid now.
    pub fn add_to_last(&mut self, now: Nanos, cost: Nanos) -> bool {
        let released = self.queued() == 0;
        let batch = self.last();
        batch.predicted += cost;
        batch.last_launch = now;
        if released {
            batch.charged += cost;
            batch.earliest_end = batch.earliest_end.max(now) + cost;
        } else {
            self.queued_cost += cost;
        }
        released
    }

    pub fn last(&mut self) -> &mut Batch<M> {
        self.batches.back_mut().expect("a batch is open")
    }

    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    pub fn find(&mut self, number: u64) -> Option<&mut Batch<M>> {
        let index = self.index_of(number)?;
        self.batches.get_mut(index)
    }

    fn index_of(&self, number: u64) -> Option<usize> {
        self.batches
            .binary_search_by_key(&number, |batch| batch.number)
            .ok()
    }

    pub fn any_released(&self) -> bool {
        self.released > 0
    }

    /// How many batches wait at the door.
    pub fn queued(&self) -> usize {
        self.batches.len() - self.released
    }

    pub fn next_queued(&self) -> Option<&Batch<M>> {
        self.batches.get(self.released)
    }

    pub fn released_through(&self) -> u64 {
        self.next_queued()
            .map_or(self.last_number, |batch| batch.number - 1)
    }

    /// When work last ended.
    pub fn last_end(&self) -> Nanos {
        self.last_end
    }

    /// Returns what the class must pay for it.
    pub fn release_next(&mut self, now: Nanos, totals: Totals, recallable: bool) -> Nanos {
        let batch = &mut self.batches[self.released];
        batch.wait_until(now, totals);
        batch.recallable = recallable && batch.door;
        let cost = batch.expected().saturating_sub(batch.charged);
        batch.charged += cost;
        self.queued_cost -= batch.predicted;
        self.queued_unknown -= usize::from(batch.is_unknown());
        self.highest_released = self.highest_released.max(batch.number);
        self.released += 1;
        cost
    }

    pub fn any_recallable(&self) -> bool {
        self.batches
            .range(..self.released)
            .any(|batch| batch.recallable)
    }

    /// Shuts the door behind the oldest batch, and returns what the rest had been charged. Any of
    /// them that has passed already is found by its mark, and charged then.
    pub fn recall(&mut self) -> Nanos {
        let mut refund = 0;
        while self.released > 1 {
            let batch = &mut self.batches[self.released - 1];
            if !batch.recallable && !batch.collective {
                break;
            }
            refund += batch.charged.saturating_sub(batch.reported);
            batch.charged = batch.charged.min(batch.reported);
            self.queued_cost += batch.predicted;
            self.queued_unknown += usize::from(batch.is_unknown());
            self.released -= 1;
        }
        self.batches
            .iter_mut()
            .for_each(|batch| batch.recallable = false);
        refund
    }

    /// The oldest mark of each stream that can have passed the door.
    pub fn marks(&self) -> Vec<(u64, M)> {
        let mut streams = Vec::new();
        let mut marks = Vec::new();
        for batch in self
            .batches
            .iter()
            .take_while(|batch| batch.number <= self.highest_released)
        {
            if let Mark::Recorded(events) = batch.mark
                && !streams.contains(&batch.stream)
            {
                streams.push(batch.stream);
                marks.push((batch.number, events));
            }
        }
        marks
    }

    /// Lets the released batches end by their predictions, unless a reading says otherwise.
    pub fn stop_waiting_for_marks(&mut self) {
        let mut ends = 0;
        for batch in self.batches.range_mut(..self.released) {
            if !batch.unwatched {
                batch.unwatched = true;
                batch.earliest_end = batch.earliest_end.max(ends + batch.expected());
            }
            ends = ends.max(batch.earliest_end);
        }
    }

    pub fn any_mark_due(&self, now: Nanos) -> bool {
        let is_due =
            |batch: &Batch<M>| matches!(batch.mark, Mark::Recorded(_)) && batch.earliest_end <= now;
        self.batches.range(..self.released).any(is_due)
    }

    /// Notes that a batch has not ended. Returns it if it is released and first in its stream.
    pub fn still_running(
        &mut self,
        now: Nanos,
        number: u64,
        totals: Totals,
    ) -> Option<&mut Batch<M>> {
        let index = self
            .index_of(number)
            .filter(|index| *index < self.released)?;
        if self.earlier_in_stream(number).next().is_some() {
            return None;
        }
        for batch in self.batches.range_mut(..self.released) {
            batch.unwatched = false;
        }
        let batch = &mut self.batches[index];
        if batch.expected() > SLICE && batch.was_due.is_none() {
            let lost = totals.others - batch.totals_when_ready.others;
            batch.earliest_end = batch.earliest_end.max(batch.ready + batch.predicted + lost);
        }
        if now > batch.earliest_end {
            batch.was_due.get_or_insert(batch.earliest_end);
            batch.earliest_end = now;
        }
        Some(batch)
    }

    fn earlier_in_stream(&self, number: u64) -> impl Iterator<Item = &Batch<M>> {
        let index = self.index_of(number).unwrap_or(0);
        self.batches
            .range(..index)
            .filter(move |batch| batch.stream == self.batches[index].stream)
    }

    /// The oldest batch with no mark before this one in its stream, and when that should end.
    pub fn oldest_unmarked_before(&self, number: u64) -> Option<(u64, Nanos)> {
        let oldest = self
            .earlier_in_stream(number)
            .find(|batch| matches!(batch.mark, Mark::None))?;
        Some((oldest.number, oldest.earliest_end))
    }

    /// A batch with no mark that should have ended, and when.
    pub fn next_expired(&self, now: Nanos) -> Option<(u64, Nanos)> {
        let expired = |batch: &&Batch<M>| {
            matches!(batch.mark, Mark::None)
                && batch.earliest_end < now
                && self.earlier_in_stream(batch.number).next().is_none()
        };
        let batch = self.batches.range(..self.released).find(expired)?;
        Some((batch.number, batch.earliest_end))
    }

    pub fn remove(&mut self, number: u64) -> Option<Batch<M>> {
        let index = self.index_of(number)?;
        let batch = self.batches.remove(index)?;
        if index < self.released {
            self.released -= 1;
        } else {
            self.queued_cost -= batch.predicted;
            self.queued_unknown -= usize::from(batch.is_unknown());
        }
        Some(batch)
    }

    /// The stream's next batch could begin at `time`.
    pub fn stream_freed(&mut self, stream: u64, time: Nanos, totals: Totals) {
        self.last_end = self.last_end.max(time);
        if let Some(next) = self.batches.iter_mut().find(|batch| batch.stream == stream) {
            next.wait_until(time, totals);
        }
    }

    pub fn oldest(&self) -> Option<u64> {
        self.batches.front().map(|batch| batch.number)
    }

    /// `launching_on` is the stream of a launch that asks for room.
    pub fn forecast(&self, now: Nanos, launching_on: Option<u64>) -> Forecast {
        let mut forecast = Forecast {
            queued: self.queued_cost,
            queued_unknown: self.queued_unknown,
            batches: self.batches.len(),
            ..Forecast::default()
        };
        for stream in self.streams(now) {
            let blocked = stream.overdue > BLOCKED;
            // What is behind a blocked batch must not keep a rival waiting either.
            let ends = if blocked { now } else { stream.ends };
            forecast.drains_at = forecast.drains_at.max(Some(ends));
            if blocked && launching_on.is_some_and(|own| own != stream.stream) {
                continue;
            }
            forecast.remaining += stream.ends.saturating_sub(now);
            forecast.running += stream.oldest_ends.saturating_sub(now);
            forecast.longest_running = forecast
                .longest_running
                .max(stream.oldest_usually_ends.saturating_sub(now));
            forecast.streams += 1;
            forecast.long_work_is_late |= stream.long && stream.overdue > 0;
            forecast.unknown += stream.unknown;
            forecast.overdue = forecast.overdue.max(stream.overdue);
        }
        forecast
    }

    fn streams(&self, now: Nanos) -> Vec<StreamForecast> {
        let mut streams: Vec<StreamForecast> = Vec::new();
        for batch in self
            .batches
            .range(..self.released)
            .filter(|batch| batch.may_be_running(now))
        {
            let unknown = usize::from(batch.is_unknown() && !batch.collective);
            match streams
                .iter_mut()
                .find(|known| known.stream == batch.stream)
            {
                Some(known) => {
                    known.ends = batch.earliest_end.max(known.ends + batch.expected());
                    known.unknown += unknown;
                }
                None => streams.push(StreamForecast {
                    stream: batch.stream,
                    oldest_ends: batch.earliest_end,
                    oldest_usually_ends: batch.earliest_end.max(batch.ready + batch.predicted),
                    ends: batch.earliest_end,
                    overdue: batch.overdue(),
                    long: batch.expected() > SLICE,
                    unknown,
                }),
            }
        }
        streams
    }
}

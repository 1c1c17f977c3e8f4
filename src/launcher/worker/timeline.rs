//! Divides the device's time among the pieces that end, where several streams had work at once.
//!
//! The time between two ends goes to the piece that ended, from its start on. Any before that start
//! goes to the pieces that had started already. So time spent behind another stream is not counted,
//! and no time is counted twice.

use super::backlog::ClassQueue;
use super::batch::Piece;
use super::streams::StreamEvent;
use crate::sched::Nanos;
use anyhow::Result;
use std::collections::BTreeMap;
use std::rc::Rc;

type Classes = BTreeMap<u64, ClassQueue>;

#[derive(Default)]
pub struct Timeline {
    /// All time up to this event has been given out.
    last_end: Option<Rc<StreamEvent>>,
}

pub struct EndedPiece {
    /// The class that it was launched under.
    pub class: u64,
    pub piece: Piece,
    pub measured: Nanos,
    /// Little else ran beside it, so `measured` is what it costs.
    pub ran_alone: bool,
}

impl Timeline {
    /// Takes the piece that ended first out of flight, and measures it.
    pub fn pop_ended(&mut self, classes: &mut Classes) -> Result<Option<EndedPiece>> {
        let Some((class, piece)) = pop_earliest(classes)? else {
            return Ok(None);
        };
        let duration = piece.end.event.since(&piece.start.event)?;
        let unassigned = match &self.last_end {
            Some(last_end) => piece.end.event.since(&last_end.event)?,
            None => Nanos::MAX,
        };
        assign_time_before(&piece, unassigned.saturating_sub(duration), classes)?;
        if unassigned > 0 {
            self.last_end = Some(piece.end.clone());
        }
        let measured = piece.earlier_time + duration.min(unassigned);
        Ok(Some(EndedPiece {
            class,
            piece,
            measured,
            ran_alone: measured >= duration / 10 * 9,
        }))
    }
}

/// Only each class's oldest piece is looked at, so a class's pieces end in the order launched.
fn pop_earliest(classes: &mut Classes) -> Result<Option<(u64, Piece)>> {
    let mut earliest: Option<(u64, Rc<StreamEvent>)> = None;
    for (&class, queue) in classes.iter() {
        let Some(Piece { end, .. }) = queue.in_flight.front() else {
            continue;
        };
        if !end.event.is_complete()? {
            continue;
        }
        let is_earlier = match &earliest {
            Some((_, other_end)) => other_end.event.since(&end.event)? > 0,
            None => true,
        };
        if is_earlier {
            earliest = Some((class, end.clone()));
        }
    }
    if let Some((class, _)) = earliest
        && let Some(queue) = classes.get_mut(&class)
        && let Some(piece) = queue.in_flight.pop_front()
    {
        return Ok(Some((class, piece)));
    }
    Ok(None)
}

/// Gives the `time` that passed before `ended` started to the pieces that were running by then.
fn assign_time_before(ended: &Piece, mut time: Nanos, classes: &mut Classes) -> Result<()> {
    for queue in classes.values_mut() {
        if time > 0
            && let Some(other) = queue.in_flight.front_mut()
            && other.start.event.is_complete()?
        {
            let head_start = ended.start.event.since(&other.start.event)?;
            let share = head_start.min(time);
            other.earlier_time += share;
            time -= share;
        }
    }
    Ok(())
}

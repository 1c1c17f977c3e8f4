//! Divides the device's time among the pieces that ended, where several streams had work at once.
//!
//! The time between two ends goes to the piece that ended, from its start on. Any before that goes to whichever piece
//! had started already. So time spent behind another stream is not counted, and no time is counted twice.

use super::flow::Piece;
use super::streams::Mark;
use crate::sched::Nanos;
use anyhow::Result;
use std::collections::VecDeque;
use std::rc::Rc;

#[derive(Default)]
pub struct Timeline {
    last_end: Option<Rc<Mark>>,
}

pub struct Ended {
    /// Of its flight.
    pub index: usize,
    pub piece: Piece,
    pub measured: Nanos,
    /// Little else ran beside it, so `measured` is what it costs.
    pub undisturbed: bool,
}

impl Timeline {
    /// Each flight is one class's pieces in the order launched.
    pub fn next(&mut self, flights: &mut [&mut VecDeque<Piece>]) -> Result<Option<Ended>> {
        let mut earliest: Option<(usize, &Piece)> = None;
        for (index, piece) in flights
            .iter()
            .enumerate()
            .filter_map(|(index, flight)| Some((index, flight.front()?)))
        {
            if piece.end.event.happened()?
                && earliest.map_or(Ok(1), |(_, known)| known.end.event.since(&piece.end.event))? > 0
            {
                earliest = Some((index, piece));
            }
        }
        let Some((index, piece)) = earliest
            .map(|(index, _)| index)
            .and_then(|it| Some((it, flights[it].pop_front()?)))
        else {
            return Ok(None);
        };
        let since_last = |mark: &Mark| {
            self.last_end
                .as_ref()
                .map_or(Ok(Nanos::MAX), |last| mark.event.since(&last.event))
        };
        let interval = piece.end.event.since(&piece.start.event)?;
        let unspoken = since_last(&piece.end)?;
        let mut before = unspoken.saturating_sub(interval);
        for other in flights.iter_mut().filter_map(|flight| flight.front_mut()) {
            if before > 0 && other.start.event.happened()? {
                let its = piece.start.event.since(&other.start.event)?.min(before);
                (other.carried, before) = (other.carried + its, before - its);
            }
        }
        if unspoken > 0 {
            self.last_end = Some(piece.end.clone());
        }
        let measured = piece.carried + interval.min(unspoken);
        Ok(Some(Ended {
            index,
            piece,
            measured,
            undisturbed: measured >= interval / 10 * 9,
        }))
    }
}

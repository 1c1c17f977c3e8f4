//! What a caller asks of the gate, and what it is told.

use super::costs::Kind;
use crate::sched::Nanos;

/// One call that launches a kernel or a graph.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub stream: u64,
    pub kind: Kind,
    /// It spins until its peers launch theirs, so its thread is never made to wait.
    pub collective: bool,
}

/// A launch's attempts to be admitted.
#[derive(Debug, Default)]
pub struct Attempts {
    pub(super) first: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Go(Ticket),
    /// Sleep this long or until the bell rings, read the marks, and ask again.
    Wait(Nanos),
}

/// What the caller puts on the stream around its launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    pub batch: u64,
    /// First, a wait until the door holds this batch's number.
    pub door: bool,
    pub events: Events,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Events {
    None,
    After,
    BeforeAndAfter,
}

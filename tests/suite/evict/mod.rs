//! `preempt --evict`, against the fake driver's checkpoint calls.
//!
//! The fake's own files are the witness. A process's state there is a letter: `R`unning, `L`ocked,
//! `C`heckpointed or `F`ailed.

mod faults;
mod holds;
mod job;
mod refusals;

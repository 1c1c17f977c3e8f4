//! `agent --nri`. All but `protocol` run against NRI's own runtime library.

mod answers;
mod containers;
mod faults;
mod protocol;

//! Reads the whole node into one typed report. It takes no lock and writes nothing.
//!
//! The report is [`report::Status`]. Everything that an operator sees is a view of it: the JSON
//! is its serialisation, [`metrics`] renders it for Prometheus, and `cli` draws its tables. A new
//! figure is therefore a field in `report`, filled in by one of the readers here.
//!
//! Rates need two readings, so a report is always measured against an earlier one.

mod classes;
mod gpus;
mod latency;
mod links;
pub mod metrics;
mod mps;
mod pressure;
pub mod rdma;
mod read;
pub mod report;

pub use read::{measure, read};

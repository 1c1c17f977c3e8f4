//! Observe, plan, apply, verify and roll back. Every change to the node goes through [`change`].

pub mod evictions;
mod execute;
mod files;
pub mod gpu_status;
pub mod heartbeat;
pub mod holds;
mod latency;
pub mod long_work;
mod make_do;
pub mod members;
pub mod mps_status;
pub mod neighbours;
pub mod observe;
pub mod pending;
pub mod plan;
mod prepare;
pub mod queue;
pub mod shares;
pub mod status;
pub mod store;
mod target;
mod transaction;
pub mod trial;
pub mod tuned;
mod want;
pub mod weights;

pub use prepare::Outcome;
pub use target::Target;
pub use transaction::{BetweenStates, change, preview};

/// Leave to do what cannot be undone.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Disruption {
    /// Replace someone else's root qdisc
    Qdisc,
    /// Destroy idle MIG instances that gpuwfq did not make, or reset an Ampere GPU
    Mig,
}

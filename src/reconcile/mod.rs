//! Observe, plan, apply, verify and roll back. Every change to the node goes through [`change`].

mod execute;
mod make_do;
pub mod observe;
pub mod pending;
pub mod plan;
pub mod prepare;
pub mod target;
mod transaction;
pub mod trial;
pub mod want;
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

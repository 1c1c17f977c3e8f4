//! GPU partitions: what the driver has, what the policy wants, and the steps between them.
//!
//! MIG divides a GPU into *GPU instances*, or *instances* for short. Each has a *profile*, such as
//! `3g.40gb`, and a *placement*, which is a range of the GPU's memory slices. An instance is
//! divided in turn into *compute instances*, and CUDA sees each of those as a *MIG device*. Most
//! instances have one compute instance that fills them.
//!
//! A change passes through `observe` (the driver's state), `goal` (the policy's wish for each GPU),
//! `plan` (the actions, with placements from `layout`) and `execute`. Only `execute` writes to the
//! driver. The rest of gpuwfq reaches NVML only through `driver`, which gives it a time limit.
//! `visible` answers a separate question: which devices a class's programs should use.

mod action;
mod by_weight;
pub mod driver;
pub mod execute;
pub mod goal;
pub mod host;
mod layout;
pub mod ledger;
pub mod meter;
pub mod models;
pub mod mps;
pub mod numbering;
pub mod nvml;
mod nvml_mig;
pub mod observe;
pub mod partition;
pub mod picture;
pub mod plan;
pub mod preview;
pub mod probe;
pub mod selection;
pub mod settings;
mod solver;
mod state;
pub mod subprocess;
#[cfg(test)]
mod tests;
mod text;
pub mod visible;

pub use state::ComputeInstance;
pub use state::{Gpu, Instance, Mode, Observed, Process};

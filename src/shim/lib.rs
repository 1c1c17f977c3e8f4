//! The library that `run` puts in front of libcuda, under libcuda's own name. `build.rs` builds it.
//!
//! It exports only its hooks, and every other symbol comes from the real driver, which it depends on. It starts nothing
//! until a call shows that CUDA is up, holds no lock across a driver call, and lets the call through on any doubt.
#![allow(
    non_snake_case,
    clippy::missing_safety_doc,
    reason = "the names and the contracts are CUDA's"
)]

mod collectives;
mod device;
mod door;
mod events;
mod hooks;
mod memory;
mod process;
mod real;
#[path = "../sched/mod.rs"]
#[allow(dead_code, reason = "the binary uses the rest")]
mod sched;

/// By which a nested `run` knows that this is not the driver.
#[unsafe(no_mangle)]
pub static GPUWFQ_SHIM: u8 = 1;

//! A stateful `libnvidia-ml.so.1` for tests. `FAKE_NVML` names its state file.
//!
//! Its structs are written from `nvml.h` and not taken from the product's bindings, so that each
//! checks the other.
#![allow(
    non_snake_case,
    clippy::missing_safety_doc,
    reason = "the names and the contracts are NVML's"
)]
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "every function takes C's pointers on trust"
)]

mod abi;
mod devices;
mod handle;
mod meters;
mod mig;
mod session;
#[path = "../cuda/slicer.rs"]
#[allow(dead_code, reason = "the fake CUDA driver uses the rest")]
mod slicer;
mod state;

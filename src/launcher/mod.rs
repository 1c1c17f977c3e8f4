//! The job server and its client.
//!
//! The router takes connections and hands each to the worker process of its class's device. A process can use only one
//! MIG instance, and cannot use CUDA again after a kernel fault, so each device has a process that can be replaced.
//! In a worker, sessions do whatever may block, such as compiling and copying, and one engine launches every kernel.

mod arena;
pub mod client;
mod compile;
mod cuda;
mod data;
mod engine;
mod flow;
pub mod jobfile;
mod load;
pub mod protocol;
pub mod router;
mod session;
pub mod spec;
mod streams;
pub mod submit;
mod timeline;
pub mod worker;

pub use cuda::preemptible;

use serde::{Deserialize, Serialize};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const SOCKET: &str = "launcher.sock";

/// How work reaches the GPU. All but the first are for `bench` to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Fair,
    /// At once, on one stream.
    OneStream,
    /// At once, on streams by priority.
    Priority,
    /// At once, from a process for each class.
    Processes,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

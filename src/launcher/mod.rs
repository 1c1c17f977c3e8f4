//! The job server and its client.
//!
//! A *job* is code, buffers and a graph of kernels, and a *run* is one pass through that graph.
//! A client connects to the *router*, which hands the connection to the *worker* process for its
//! class's device. A process can use only one MIG instance, and cannot use CUDA again after a
//! kernel fault, so each device has a process that can be replaced.
//!
//! `client` and `worker` never import each other. What they share is beside them: `protocol` and
//! `spec` between client and worker, and `handover` between router and worker.

pub mod client;
mod graph;
mod handover;
mod listener;
pub mod protocol;
pub mod router;
pub mod spec;
mod supervisor;
mod sync;
pub mod worker;

pub use handover::Mode;
pub use worker::preemptible;

/// The name of the server's socket in the run folder.
pub const SOCKET: &str = "launcher.sock";

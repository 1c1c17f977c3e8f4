//! What the tests and benchmarks run the binary on.
//!
//! A *node* is a folder with gpuwfq's state and, given root, a network namespace of its own. A
//! *fake* stands in for one of NVIDIA's libraries. A *tool* is something that `tests/run setup`
//! downloads. A *witness* is a program such as `tc` that reports the kernel's view independently.
//!
//! Nothing here changes the machine's own network, and all that a test makes ends with it.
//! `docs/testing.md` says how a test declares what it needs.

pub mod agent;
pub mod cgroup;
pub mod cluster;
pub mod cuda;
pub mod disk;
pub mod gpus;
pub mod iperf;
pub mod machine;
pub mod namespace;
pub mod node;
pub mod nri;
pub mod packets;
pub mod process;
pub mod programs;
pub mod tc_programs;
pub mod text;
pub mod timer;
pub mod tools;
pub mod wait;
pub mod witness;

#[allow(unused_imports, reason = "each benchmark uses only some")]
pub use {
    namespace::Namespace,
    node::{CLIENT, Node},
    process::{BINARY, Ran, Running},
    text::{DSCP_ONLY, EXAMPLE, edit},
    wait::{eventually, until},
};

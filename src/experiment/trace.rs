//! A program's GPU work, as the calls that its host thread makes.
//!
//! A *step* is one request, token or training step. A *call* is one thing that the host asks of the
//! driver. A trace says how long the host thinks and how long the work takes, but not when the work
//! runs, since that depends on who else uses the GPU.

use crate::sched::Nanos;
use serde::Serialize;

/// The host's time in each launch or copy call. A [`Call::gap`] leaves it out.
pub const CALL_COST: Nanos = 4_000;
pub const MOST_STREAMS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub totals: Totals,
    /// One for each profiler step that has GPU work, or the whole file as one. Never empty.
    pub steps: Vec<Step>,
    /// What the operator should know about what was assumed or left out.
    pub notes: Vec<String>,
}

/// Over every kernel event of the whole file, whether or not it is replayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    pub kernels: u64,
    pub kernel_ms: f64,
    pub longest_ms: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// In the host's order. At least one is GPU work.
    pub calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    /// The host's own time since the previous call returned, never time spent blocked on the GPU.
    pub gap: Nanos,
    /// Numbered from 0, and below [`MOST_STREAMS`].
    pub stream: u8,
    pub action: Action,
    /// The index of an earlier call of this step, on another stream, that this one waits for.
    pub after: Option<u32>,
}

/// A `kind` is equal for work with the same name and launch shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Kernel {
        kind: u64,
        length: Nanos,
    },
    /// Everything that one graph launch runs.
    Graph {
        kind: u64,
        length: Nanos,
    },
    /// A kernel that waits for its peers on other GPUs.
    Collective {
        length: Nanos,
    },
    /// A copy or a fill. One that blocks the host is followed by a `SyncStream`.
    Copy {
        length: Nanos,
    },
    SyncStream,
    SyncDevice,
}

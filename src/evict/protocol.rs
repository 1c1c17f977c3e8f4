//! What gpuwfq asks of the worker that calls the driver for it: one line of JSON each way.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Loads the driver. It comes first, and gives the result of `cuInit`.
    Open,
    /// Gives a [`State`].
    State {
        pid: u32,
    },
    Lock {
        pid: u32,
        timeout_ms: u32,
    },
    Checkpoint {
        pid: u32,
    },
    Restore {
        pid: u32,
    },
    Unlock {
        pid: u32,
    },
    /// Gives a [`Tenant`] for each process on each device.
    Tenants,
    /// Gives the free bytes of each device, by UUID.
    FreeMemory,
}

/// A process on one GPU or MIG device, as NVML lists it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tenant {
    pub pid: u32,
    pub device: String,
    pub bytes: Option<u64>,
    pub is_mps_client: bool,
}

/// `CUprocessState`. A process goes from running to locked to checkpointed, and back the same way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Running,
    Locked,
    Checkpointed,
    Failed,
    /// Such as CUDA 13's states for a copy that is under way.
    Other(u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// The driver's own refusal.
    Cuda { code: u32, name: String },
    /// The call could not be made, or its end was not seen.
    Other(String),
}

/// Values of `CUresult`.
pub mod code {
    pub const INVALID_VALUE: u32 = 1;
    pub const OUT_OF_MEMORY: u32 = 2;
    pub const NOT_INITIALIZED: u32 = 3;
    pub const NOT_FOUND: u32 = 500;
    pub const NOT_READY: u32 = 600;
}

impl Failure {
    pub fn code(&self) -> Option<u32> {
        match self {
            Self::Cuda { code, .. } => Some(*code),
            Self::Other(_) => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda { code, name } => write!(f, "{name} ({code})"),
            Self::Other(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Failure {}

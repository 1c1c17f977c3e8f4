//! What a command and its NVML worker say to each other. Both are always the same build.

use crate::gpu::action::Step;
use crate::gpu::state::Gpu;
use serde::{Deserialize, Serialize};

/// The worker's name in `ps`, by which stuck ones are found.
pub const WORKER_NAME: &str = "gpuwfq-nvml";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Open,
    Count,
    Read(u32),
    Measure(Vec<Gpu>),
    Execute(Step),
    Version,
    Settings { gpu: String },
    Memory { gpu: String, mig: Option<String> },
}

/// Any number of log lines come before each answer.
#[derive(Serialize, Deserialize)]
pub enum Message<T> {
    Log(String),
    Answer(Result<T, Failure>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FailureKind {
    NoDriver,
    Denied,
    Other,
}

//! The limits on a trace, and the reasons for which one is refused.

use std::io;

pub const HOW_TO_SAVE: &str =
    "give a file that torch.profiler's export_chrome_trace wrote, gzipped or not";
pub const PROFILE_LESS: &str = "profile fewer steps";

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of text, after decompression.
    pub bytes: u64,
    pub events: u64,
    /// How many pieces of work, and how many host calls, are replayed. Later ones are only counted.
    pub replayed: usize,
}

pub const LIMITS: Limits = Limits {
    bytes: 4 << 30,
    events: 50_000_000,
    replayed: 250_000,
};

/// Why a file cannot be used.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub line: usize,
    pub cause: String,
    pub remedy: &'static str,
}

impl Refusal {
    pub fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            line: 1,
            cause: cause.into(),
            remedy,
        }
    }

    pub fn unreadable(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::truncated(),
            io::ErrorKind::FileTooLarge => Self::new(error.to_string(), PROFILE_LESS),
            _ => Self::new(format!("cannot read it: {error}"), HOW_TO_SAVE),
        }
    }

    pub fn truncated() -> Self {
        Self::new(
            "it is empty or cut short",
            "copy it again, after the profiler has finished writing it",
        )
    }
}

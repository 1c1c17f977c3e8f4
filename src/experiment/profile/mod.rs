//! Reads a PyTorch profiler (Kineto) trace into steps that the simulator can replay.
//!
//! A trace is a list of events in no particular order. *Work* is what ran on a GPU: a kernel, a
//! copy or a fill. A *host call* is a call of CUDA or HIP. The two share a *correlation* number.
//!
//! The data passes through `text` (bytes to valid JSON), `json` (one event at a time), `recording`
//! (the events that matter), `launches` (work joined to its call) and `steps`. Each holds a bounded
//! amount, so memory does not grow with the file.

mod json;
mod launches;
mod recording;
mod steps;
#[cfg(test)]
mod tests;
mod text;

use super::trace::Profile;
use crate::policy::{Invalid, Place};
use recording::Recording;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const HOW_TO_SAVE: &str =
    "give a file that torch.profiler's export_chrome_trace wrote, gzipped or not";
const PROFILE_LESS: &str = "profile fewer steps";

#[derive(Clone, Copy)]
struct Limits {
    /// Of text, after decompression.
    bytes: u64,
    events: u64,
    /// How many pieces of work, and how many host calls, are replayed. Later ones are only counted.
    replayed: usize,
}

const LIMITS: Limits = Limits {
    bytes: 4 << 30,
    events: 50_000_000,
    replayed: 250_000,
};

/// Why a file cannot be used.
#[derive(Clone, Debug)]
struct Refusal {
    line: usize,
    cause: String,
    remedy: &'static str,
}

impl Refusal {
    fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            line: 1,
            cause: cause.into(),
            remedy,
        }
    }

    fn unreadable(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::truncated(),
            io::ErrorKind::FileTooLarge => Self::new(error.to_string(), PROFILE_LESS),
            _ => Self::new(format!("cannot read it: {error}"), HOW_TO_SAVE),
        }
    }

    fn truncated() -> Self {
        Self::new(
            "it is empty or cut short",
            "copy it again, after the profiler has finished writing it",
        )
    }
}

/// Reads the trace at `path`, or on standard input if that is `-`.
pub fn read(path: &Path) -> Result<Profile, Invalid> {
    let profile = if path == Path::new("-") {
        parse(io::stdin().lock(), LIMITS)
    } else {
        File::open(path)
            .map_err(Refusal::unreadable)
            .and_then(|file| parse(file, LIMITS))
    };
    profile.map_err(|refusal| {
        let place = Place {
            file: path.display().to_string().into(),
            line: refusal.line,
            key: String::new(),
        };
        place.invalid(refusal.cause, refusal.remedy)
    })
}

fn parse(input: impl Read, limits: Limits) -> Result<Profile, Refusal> {
    let text = text::open(input, limits.bytes).map_err(Refusal::unreadable)?;
    let mut recording = Recording::new(limits);
    json::for_each_event(text, &mut |event| recording.add(&event))?;

    let totals = recording.totals();
    let mut notes = Vec::new();
    let mut events = recording.finish(&mut notes);
    if events.work.is_empty() {
        let remedy =
            "profile the program on a GPU, with ProfilerActivity.CUDA among the activities";
        return Err(Refusal::new(
            "the trace has no GPU work: no kernel and no copy",
            remedy,
        ));
    }
    let launches = launches::join(&mut events, &mut notes);
    let steps = steps::build(&events, &launches, &mut notes);
    Ok(Profile {
        totals,
        steps,
        notes,
    })
}

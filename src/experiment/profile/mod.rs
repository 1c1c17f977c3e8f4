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
mod refusal;
mod steps;
#[cfg(test)]
mod tests;
mod text;

use super::trace::Profile;
use crate::bounded;
use crate::policy::{Invalid, Place};
use recording::Recording;
pub use refusal::LIMITS;
use refusal::{Limits, Refusal};
use std::io::Read;
use std::path::Path;

/// Reads the trace at `path`, or on standard input if that is `-`.
pub fn read(path: &Path) -> Result<Profile, Invalid> {
    let profile = bounded::open(path, LIMITS.bytes)
        .map_err(Refusal::unreadable)
        .and_then(|input| parse(input, LIMITS));
    profile.map_err(|refusal| {
        let place = Place {
            file: path.display().to_string().into(),
            line: refusal.line,
            key: String::new(),
        };
        place.invalid(refusal.cause, refusal.remedy)
    })
}

pub fn parse(input: impl Read, limits: Limits) -> Result<Profile, Refusal> {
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

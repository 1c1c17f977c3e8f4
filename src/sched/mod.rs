//! The fair queue for GPU time. It uses std alone, and takes the time as an argument.
//!
//! `fair` decides whose turn it is, and a `seat` applies that to the `board` that the processes on
//! one device share. Two kinds of client sit there: a `gate` in front of an unmodified program, and
//! the launcher's `pieces`, whose `jobs` are ordered within each class.

pub mod bell;
pub mod board;
pub mod control;
pub mod cost;
pub mod delays;
pub mod fair;
pub mod files;
pub mod gate;
mod grace;
pub mod jobs;
pub mod owner;
pub mod pieces;
pub mod seat;
pub mod shared;
mod truncation;

/// A length of time, or a time on the monotonic clock.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// By which `run` tells the shim that it has already warned that the program starts ungoverned.
pub const WARNED_VARIABLE: &str = "GPUWFQ_WARNED";

/// FNV-1a, which unlike std's hashers is the same in every build. Never 0, which marks a free
/// place.
pub fn key(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
        })
        .max(1)
}

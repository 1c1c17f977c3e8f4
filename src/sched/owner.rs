//! Ties a slot of the queue to the process that owns it.
//!
//! A process id cannot, since each container numbers its own from 1. So the upper half of a slot's
//! *owner* is a random *tag*, and the process names one of its threads after that. Every user can
//! read a thread's name, from any PID namespace above the process's.

/// The shim's thread has this name in the first release, which has no tags.
#[allow(dead_code, reason = "only `status` looks for it")]
pub const UNTAGGED_THREAD: &str = "gpuwfq";

/// It fills the 15 bytes that the kernel keeps of a name.
pub fn thread_name(owner: u64) -> String {
    format!("gpuwfq-{:08x}", owner >> 32)
}

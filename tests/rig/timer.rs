//! The rollback timer's process, and the deadline that it waits for.

use super::node::Node;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::fs;
use std::time::Duration;

/// Returns the rollback timers in the node's namespace.
pub fn timers(node: &Node) -> Vec<Pid> {
    let ours = fs::read_link(node.ns.path()).unwrap();
    let mut timers = Vec::new();
    for process in glob::glob("/proc/[0-9]*").unwrap().flatten() {
        let arguments = fs::read(process.join("cmdline")).unwrap_or_default();
        let namespace = fs::read_link(process.join("ns/net")).unwrap_or_default();
        if arguments.ends_with(b"--timer\0") && namespace == ours {
            let name = process.file_name().unwrap().to_str().unwrap();
            timers.push(Pid::from_raw(name.parse().unwrap()));
        }
    }
    timers
}

pub fn kill_timers(node: &Node) {
    for timer in timers(node) {
        // A timer with nothing left to wait for may have just ended.
        _ = kill(timer, Signal::SIGKILL);
    }
}

pub fn stored_state(node: &Node) -> Value {
    serde_json::from_slice(&fs::read(node.file("state/state.json")).unwrap()).unwrap()
}

/// Leaves a pending apply only this much time. The deadline is on the monotonic clock.
pub fn move_deadline(node: &Node, left: Duration) {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    let deadline = Duration::new(now.tv_sec as u64, now.tv_nsec as u32) + left;
    let mut state = stored_state(node);
    state["pending"]["deadline"] = (deadline.as_nanos() as u64).into();
    let draft = node.write("state/state.draft", &state.to_string());
    fs::rename(draft, node.file("state/state.json")).unwrap();
}

//! Finds the workers that were killed and cannot die, because they are stuck in the driver.
//!
//! Each keeps its memory until the GPU is reset. A node that is scraped every few seconds would
//! fill up with them, so no more are started once there are a few.

use super::protocol::WORKER_NAME;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// The fields of `/proc/PID/stat` that follow the name, counted from 0.
const STATE_FIELD: usize = 0;
const PENDING_SIGNALS_FIELD: usize = 28;

/// Returns the process ids. Only this user's count, so that no other can shut us out.
pub fn workers() -> Vec<String> {
    let user = nix::unistd::geteuid().as_raw();
    let mut stuck = Vec::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process.file_name().to_string_lossy().into_owned();
        let is_ours =
            pid.parse::<u32>().is_ok() && process.metadata().is_ok_and(|found| found.uid() == user);
        if is_ours
            && let Ok(stat) = fs::read_to_string(process.path().join("stat"))
            && is_stuck_worker(&stat)
        {
            stuck.push(pid);
        }
    }
    stuck
}

fn is_stuck_worker(stat: &str) -> bool {
    let Some((pid_and_name, rest)) = stat.rsplit_once(") ") else {
        return false;
    };
    if pid_and_name.split_once(" (").map(|(_, name)| name) != Some(WORKER_NAME) {
        return false;
    }
    let fields: Vec<&str> = rest.split(' ').collect();
    let pending = fields.get(PENDING_SIGNALS_FIELD);
    let pending: u64 = pending.and_then(|mask| mask.parse().ok()).unwrap_or(0);
    let was_killed = pending & (1 << (libc::SIGKILL - 1)) != 0;
    was_killed && fields[STATE_FIELD] == "D"
}

#[cfg(test)]
mod tests {
    use super::is_stuck_worker;

    fn stat(name: &str, state: &str, pending: u64) -> String {
        format!(
            "812 ({name}) {state} 811 811 790 0 -1 4194304 95 0 0 0 0 0 0 0 20 0 1 0 51234 5763072 \
             224 18446744073709551615 1 2 3 0 0 {pending} 540679 4096 0 1 0 0 17 1 0 0 0 0 0\n"
        )
    }

    #[test]
    fn only_a_killed_worker_that_sleeps_uninterruptibly_is_stuck() {
        assert!(is_stuck_worker(&stat("gpuwfq-nvml", "D", 256)));
        assert!(is_stuck_worker(&stat("gpuwfq-nvml", "D", 256 + 16384)));
        assert!(!is_stuck_worker(&stat("gpuwfq-nvml", "D", 16384)));
        assert!(!is_stuck_worker(&stat("gpuwfq-nvml", "R", 256)));
        assert!(!is_stuck_worker(&stat("python", "D", 256)));
        assert!(!is_stuck_worker(&stat("x (gpuwfq-nvml", "D", 256)));
        assert!(!is_stuck_worker("812 (gpuwfq-nvml) D"));
    }
}

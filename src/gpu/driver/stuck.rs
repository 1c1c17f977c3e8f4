//! Finds the workers that were killed and cannot die, because they are stuck in the driver.
//!
//! Each keeps its memory until the GPU is reset. A node that is scraped every few seconds would
//! fill up with them, so no more are started once there are a few.

use super::protocol::WORKER_NAME;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// The fields of `/proc/PID/stat` that follow the name, counted from 0.
const STATE_FIELD: usize = 0;
const FLAGS_FIELD: usize = 6;
const THREADS_FIELD: usize = 17;
const PENDING_SIGNALS_FIELD: usize = 28;
const PF_EXITING: u64 = 4;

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
    let number = |field: usize| {
        fields
            .get(field)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    };
    let is_kill_pending = number(PENDING_SIGNALS_FIELD) & (1 << (libc::SIGKILL - 1)) != 0;
    // One that has taken the signal can still get stuck as it closes the driver's devices.
    let is_exiting = number(FLAGS_FIELD) & PF_EXITING != 0;
    match fields[STATE_FIELD] {
        "D" => is_kill_pending || is_exiting,
        // Its first thread has ended, and another cannot.
        "Z" => number(THREADS_FIELD) > 1,
        _ => false,
    }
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

    #[test]
    fn so_is_one_that_cannot_finish_exiting() {
        let exiting = |state| stat("gpuwfq-nvml", state, 0).replace("4194304", "4195332");
        assert!(is_stuck_worker(&exiting("D")));
        assert!(!is_stuck_worker(&exiting("Z")));
        assert!(is_stuck_worker(
            &exiting("Z").replace("20 0 1 0", "20 0 2 0")
        ));
    }
}

//! A failure, a hang or a SIGKILL at each call of the driver.

use super::job::{
    EVICT, Job, MEGABYTE, NOT_READY, NOT_SUPPORTED, OUT_OF_MEMORY, RELEASE, field, state,
    wait_for_cuda,
};
use crate::rig::cuda::WEIGHTS;
use crate::rig::gpus::with_mig;
use crate::rig::{Node, until};
use serde_json::json;

#[test]
fn a_failure_at_any_call_of_an_eviction_leaves_the_node_as_it_was() {
    let job = Job::idle();
    for call in ["state", "lock", "checkpoint"] {
        for rank in 0..2 {
            for fault in [NOT_SUPPORTED, "crash", "late-error"] {
                job.inject(call, rank, fault);
                job.run(EVICT)
                    .exits(1)
                    .says(&format!("(pid {})", job.pids[rank]))
                    .says("as it was");
                job.assert_untouched();
            }
        }
    }
    for (call, fault, cause) in [
        ("lock", NOT_READY, "did not finish in time"),
        ("checkpoint", OUT_OF_MEMORY, "too little memory"),
        ("checkpoint", NOT_SUPPORTED, "managed or IPC memory"),
    ] {
        job.inject(call, 1, fault);
        job.run(EVICT).exits(1).says(cause);
    }
    assert_eq!(job.node.status()["classes"]["training"]["preemptions"], 0);
}

#[test]
fn a_failed_eviction_keeps_the_hold_and_the_eviction_that_were_there() {
    let job = Job::idle();
    job.run("preempt training --for 5h --evict").exits(0);
    let newcomer = job.node.start_client("training", "linked hoard");
    wait_for_cuda(&job.node, newcomer.0.id());
    job.node.write("cuda/checkpoint-faults", "checkpoint * 801");
    job.run(EVICT).exits(1);
    assert_eq!(job.states() + &state(&job.node, newcomer.0.id()), "CCR");
    assert!(job.held_seconds() > Some(4.0 * 3600.0));
    assert_eq!(field(&job.node.status()["evicted"], "pid"), json!(job.pids));
}

#[test]
fn a_failure_at_any_call_of_a_release_spares_the_other_rank_and_stays_restorable() {
    let job = Job::idle();
    for (call, stuck) in [("restore", "CR"), ("unlock", "LR")] {
        for fault in ["999", "crash"] {
            job.run(EVICT).exits(0);
            job.inject(call, 0, fault);
            job.run(RELEASE)
                .exits(4)
                .says("stay restorable")
                .says(&format!("(pid {})", job.pids[0]));
            assert_eq!(job.states(), stuck);
            job.kill_timers();
            job.mend();
            job.run(RELEASE).exits(0);
            job.assert_untouched();
        }
    }
    // The driver's state counts for more than a call's result, and a state that cannot be read
    // does not stop a restore.
    for (call, fault) in [
        ("restore", "late-error"),
        ("unlock", "late-error"),
        ("state", "999"),
    ] {
        job.run(EVICT).exits(0);
        job.inject(call, 0, fault);
        job.run(RELEASE).exits(0);
        job.assert_untouched();
        job.mend();
    }
}

#[test]
fn an_undo_that_fails_exits_4_and_is_finished_later() {
    let job = Job::idle();
    let faults = format!(
        "checkpoint {} 801\nrestore {} 999",
        job.pids[1], job.pids[0]
    );
    job.node.write("cuda/checkpoint-faults", &faults);
    job.run(EVICT).exits(4).says(RELEASE);
    assert_eq!(job.states(), "CR");
    job.mend();
    job.comes_to("RR");
}

#[test]
fn a_process_that_the_driver_wrecks_is_named_and_the_rest_run() {
    let mut job = Job::idle();
    job.inject("checkpoint", 1, "wreck");
    job.run(EVICT).exits(4).says("end it and start it again");
    assert_eq!(job.states(), "RF");
    job.run("status")
        .exits(0)
        .says(&format!("(pid {}) of class training is lost", job.pids[1]));
    job.run(EVICT).exits(1).says("end that process");
    job.ranks.pop();
    assert_eq!(job.node.status()["evicted"], json!([]));
    job.run(EVICT).exits(0);
}

#[test]
fn a_call_that_hangs_is_given_up() {
    // Each waits out a time limit, so they go side by side.
    std::thread::scope(|scope| {
        for call in ["state", "lock", "checkpoint"] {
            scope.spawn(move || {
                let job = Job::idle();
                job.inject(call, 1, "late-hang");
                job.run(&format!("{EVICT} --timeout 5s"))
                    .exits(1)
                    .says("no answer in");
                job.assert_untouched();
            });
        }
        for call in ["restore", "unlock"] {
            scope.spawn(move || {
                let job = Job::idle();
                job.run(EVICT).exits(0);
                job.inject(call, 0, "hang");
                job.run(&format!("{RELEASE} --timeout 5s"))
                    .exits(4)
                    .says("no answer in 5s");
                job.kill_timers();
                job.mend();
                job.run(RELEASE).exits(0);
                job.assert_untouched();
            });
        }
    });
}

#[test]
fn a_sigkill_before_or_after_any_call_leaves_all_restorable() {
    let job = Job::idle();
    for call in ["lock", "checkpoint", "restore", "unlock"] {
        for (rank, fault) in [(0, "hang"), (0, "late-hang"), (1, "late-hang")] {
            let evicts = ["lock", "checkpoint"].contains(&call);
            if !evicts {
                job.run(EVICT).exits(0);
            }
            let command = job.hang_in(if evicts { EVICT } else { RELEASE }, call, rank, fault);
            assert_eq!(
                job.held_seconds().is_some(),
                evicts,
                "the hold is made first, and ended first"
            );
            job.kill_timers();
            drop(command);
            job.mend();
            job.run(RELEASE).exits(0);
            job.assert_untouched();
        }
    }
}

#[test]
fn what_a_killed_command_began_is_finished_by_the_next_or_by_its_timer() {
    let job = Job::idle();
    drop(job.hang_in(EVICT, "checkpoint", 0, "late-hang"));
    assert_eq!(job.states(), "CL");
    job.run("status").exits(0).says("part-way evicted");
    job.mend();
    job.run(EVICT).exits(0);
    assert_eq!(job.states(), "CC");

    let release = job.hang_in(RELEASE, "restore", 0, "late-hang");
    job.mend();
    drop(release);
    job.comes_to("RR");
    until(|| job.timers().is_empty());

    let eviction = job.hang_in(
        "preempt training --for 1ms --evict",
        "checkpoint",
        1,
        "hang",
    );
    job.mend();
    drop(eviction);
    job.comes_to("RR");
}

#[test]
fn no_restore_is_tried_on_a_full_gpu_or_mig_device_until_there_is_room() {
    for policy in [WEIGHTS.into(), with_mig("{ shared = ['1g.10gb'] }")] {
        let mut node = Node::with_gpus(&["H100-80GB"]);
        node.apply(&policy);
        node.add_cuda();
        let job = Job::on(node, "linked hoard");
        job.list_in_nvml(&[(job.pids[0], 100 * MEGABYTE), (job.pids[1], MEGABYTE)]);
        job.run(EVICT).exits(0);

        let gpu = job.node.driver().gpus.remove(0);
        let profiles = gpu.profiles.iter().map(|profile| profile.mebibytes);
        let total = gpu
            .instances
            .first()
            .map_or(profiles.max().unwrap(), |instance| {
                instance.profile.mebibytes
            })
            << 20;
        job.list_in_nvml(&[(1, total - 50 * MEGABYTE)]);
        job.run(RELEASE)
            .exits(4)
            .says("needs 100.00 MB, and 50.00 MB is free")
            .says("stay restorable");
        assert_eq!(job.states(), "CR");
        assert!(!job.calls().contains(&format!("restore {}", job.pids[0])));
        assert!(
            job.node.status()["evicted"][0]["problem"]
                .as_str()
                .unwrap()
                .contains("too full")
        );

        job.list_in_nvml(&[]);
        job.comes_to("RR");
    }
}

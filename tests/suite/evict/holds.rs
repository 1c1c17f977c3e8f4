//! Evictions that succeed, and the ways in which they end.

use super::job::{
    EVICT, Job, MEGABYTE, ONLY_INFERENCE, OUT_OF_MEMORY, RELEASE, field, first_line, spawn, state,
    wait_for_cuda,
};
use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::client_path;
use crate::rig::{BINARY, Node, Ran, until};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

#[test]
#[ignore = "needs root"]
fn memory_leaves_and_returns_and_the_job_goes_on() {
    let job = Job::on(Node::with_cuda(WEIGHTS), "linked sync 2000");
    job.list_in_nvml(&[(job.pids[0], MEGABYTE), (job.pids[1], 2 * MEGABYTE)]);
    let report = job.run(&format!("{EVICT} --json")).exits(0).json();
    assert_eq!(job.states(), "CC");
    assert_eq!(field(&report["evicted"], "pid"), json!(job.pids));
    // The fake NVML also lists a rank that has not launched yet, or that the checkpoint has silenced.
    let expected = ["in a PID namespace", "no work passes through it"];
    for warning in report["warnings"].as_array().unwrap() {
        let warning = warning.as_str().unwrap();
        let is_expected = expected.iter().any(|words| warning.contains(words));
        assert!(is_expected, "{warning}");
    }

    let status = job.node.status();
    assert_eq!(status["evicted"], report["evicted"]);
    assert_eq!(
        field(&status["evicted"], "state"),
        json!(["evicted", "evicted"])
    );
    assert_eq!(
        status["evicted"][1]["memory_bytes"][&job.node.driver().gpus[0].uuid],
        2 * MEGABYTE
    );
    assert_eq!(status["classes"]["training"]["preemptions"], 1);
    Ran::from(&mut job.node.as_nobody("status"), "")
        .exits(0)
        .says(&format!("(pid {})", job.pids[1]))
        .says("2.00 MB");
    job.node
        .run_client("inference", "linked sync 10 3")
        .exits(0);

    let launched = job.node.launched(2000);
    assert_eq!(
        job.run(&format!("{RELEASE} --json")).exits(0).json()["restored"],
        json!(job.pids)
    );
    job.assert_untouched();
    assert_eq!(
        job.changes(),
        "lock lock checkpoint checkpoint restore restore unlock unlock"
    );
    until(|| job.node.launched(2000) > launched + 10);
    until(|| job.timers().is_empty());
    job.run(RELEASE).exits(0).says("was not held");
}

#[test]
fn it_covers_the_classs_children_and_nobody_else() {
    let job = Job::idle();
    let node = &job.node;
    let client = client_path("linked").display().to_string();
    let under_run = |class: &str, script: &str| {
        spawn(
            node.command(BINARY)
                .args(["run", "--strict", "--class", class, "bash", "-c", script]),
        )
    };
    let mut shell = under_run(
        "training",
        &format!("{client} linked hoard <&0 >/dev/null & echo $!; wait"),
    );
    let child: u32 = first_line(&mut shell).parse().unwrap();

    let elsewhere = Node::with_cuda(WEIGHTS);
    let strangers = [
        node.start_client("inference", "linked hoard"),
        node.start_client("", "linked hoard"),
        // It keeps the class's name, and drops the shim.
        under_run(
            "training",
            &format!(
                "exec env -u LD_AUDIT LD_LIBRARY_PATH={} {client} linked hoard",
                node.file("lib").display()
            ),
        ),
        // Another instance's class of the same name, on the same driver.
        spawn(
            elsewhere
                .client("training", "linked hoard")
                .env("FAKE_CUDA", node.file("cuda")),
        ),
    ];
    wait_for_cuda(node, child);
    for stranger in &strangers {
        wait_for_cuda(node, stranger.0.id());
    }

    let report = job.run(&format!("{EVICT} --json")).exits(0).json();
    assert_eq!(report["evicted"].as_array().unwrap().len(), 3, "{report}");
    assert_eq!(job.states() + &state(node, child), "CCC");
    for stranger in &strangers {
        assert!(
            job.calls()
                .iter()
                .all(|call| !call.ends_with(&format!(" {}", stranger.0.id())))
        );
    }
    job.run(RELEASE).exits(0).says("3 processes are restored");
}

#[test]
fn a_class_with_no_cuda_process_is_only_held() {
    let job = Job::idle();
    job.run("preempt inference --for 1h --evict")
        .exits(0)
        .says("no memory was freed");
    assert!(job.node.status()["classes"]["inference"]["held_seconds"].is_number());
    job.assert_untouched();
}

#[test]
fn memory_returns_when_the_hold_ends_by_itself() {
    let job = Job::idle();
    job.run("preempt training --for 200ms --evict").exits(0);
    until(|| job.timers().is_empty());
    assert_eq!(
        job.changes(),
        "lock lock checkpoint checkpoint restore restore unlock unlock"
    );
    job.assert_untouched();
}

#[test]
fn the_eviction_follows_a_hold_that_is_extended_made_again_or_cut_short() {
    let job = Job::idle();
    job.run("preempt training --for 1s --evict").exits(0);
    job.run(EVICT).exits(0);
    let calls = job.changes();
    // Past the end of the first hold.
    std::thread::sleep(Duration::from_millis(1500));
    job.run("preempt training --for 2h")
        .exits(0)
        .says("memory comes back");
    job.node.apply(&WEIGHTS.replace("100", "200"));
    assert_eq!(job.changes(), calls);
    assert_eq!(job.states(), "CC");
    until(|| job.timers().len() == 1);

    let newcomer = job.node.start_client("training", "linked hoard");
    wait_for_cuda(&job.node, newcomer.0.id());
    job.run(EVICT).exits(0);
    assert_eq!(job.changes(), calls + " lock checkpoint");
    job.run("preempt training --for 1ms").exits(0);
    job.comes_to("RR");
    wait_for_cuda(&job.node, newcomer.0.id());

    job.run(EVICT).exits(0);
    assert_eq!(job.states(), "CC");
    job.run("preempt training --for 0s").exits(0);
    job.assert_untouched();
}

#[test]
fn two_classes_are_evicted_and_restored_apart() {
    let job = Job::idle();
    let server = job.node.start_client("inference", "linked hoard");
    wait_for_cuda(&job.node, server.0.id());
    job.run(EVICT).exits(0);
    job.run("preempt inference --for 1h --evict").exits(0);
    job.run(RELEASE).exits(0);
    assert_eq!(job.states() + &state(&job.node, server.0.id()), "RRC");
    job.run("preempt inference --for 1ms").exits(0);
    wait_for_cuda(&job.node, server.0.id());
}

#[test]
fn memory_is_back_when_the_command_that_drops_the_class_returns() {
    for (command, input) in [
        ("remove", ""),
        ("apply -", ONLY_INFERENCE),
        ("rollback", ""),
    ] {
        let job = Job::idle();
        job.run(EVICT).exits(0);
        job.kill_timers();
        job.node
            .run(command, input)
            .exits(0)
            .says("evicted processes restored");
        job.assert_untouched();
    }
}

#[test]
fn a_class_that_has_left_the_policy_can_still_be_released() {
    let job = Job::idle();
    job.run(EVICT).exits(0);
    // A timer would race the apply to the restore, and only the winner reports the failure.
    job.kill_timers();
    job.inject("restore", 1, OUT_OF_MEMORY);
    job.node
        .run("apply -", ONLY_INFERENCE)
        .exits(0)
        .says("too full");
    job.run("remove")
        .exits(4)
        .says("preempt training --release");
    assert_eq!(
        field(&job.node.status()["evicted"], "pid"),
        json!([job.pids[1]])
    );
    job.kill_timers();
    job.mend();
    job.run(RELEASE).exits(0);
    job.assert_untouched();
}

#[test]
fn a_killed_timer_shows_in_status_and_the_next_change_replaces_it() {
    let job = Job::idle();
    // With its timer stuck or gone, the hold can end with nobody to restore.
    job.inject("restore", 0, "hang");
    job.run("preempt training --for 1ms --evict").exits(0);
    until(|| job.changes().ends_with("restore"));
    job.kill_timers();
    job.mend();
    job.run("status")
        .exits(0)
        .says("is not restored yet")
        .says(RELEASE);
    job.node.apply(WEIGHTS);
    job.comes_to("RR");
}

#[test]
fn a_process_that_ends_is_forgotten() {
    let mut job = Job::idle();
    job.run(EVICT).exits(0);
    // It is not waited for, so it lingers as a zombie.
    job.ranks[0].0.kill().unwrap();
    until(|| field(&job.node.status()["evicted"], "pid") == json!([job.pids[1]]));
    assert_eq!(
        job.run(&format!("{RELEASE} --json")).exits(0).json()["restored"],
        json!([job.pids[1]])
    );
}

#[test]
fn the_first_record_format_is_read_and_a_reused_id_is_left_alone() {
    let job = Job::idle();
    job.run(EVICT).exits(0);
    job.kill_timers();
    let stat = fs::read_to_string(format!("/proc/{}/stat", job.pids[0])).unwrap();
    let mut record: Value =
        serde_json::from_str(include_str!("../../formats/evictions-1.json")).unwrap();
    record["boot_id"] = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap()
        .trim()
        .into();
    record["processes"][0]["pid"] = job.pids[0].into();
    let own_namespace = fs::metadata("/proc/self/ns/pid").unwrap().ino();
    let own_start = stat.split(' ').nth(21).unwrap();

    for (started, namespace, states) in [
        ("1", own_namespace, "CC"),
        (own_start, 1, "CC"),
        (own_start, own_namespace, "RC"),
    ] {
        record["processes"][0]["started"] = started.into();
        record["processes"][0]["pid_namespace"] = namespace.into();
        job.node.write("run/evictions.json", &record.to_string());
        job.run(RELEASE).exits(0);
        assert_eq!(job.states(), states);
    }

    // The other rank's entry is lost, and evicting again finds it.
    job.run(EVICT).exits(0).says("was checkpointed already");
    job.run(RELEASE).exits(0);
    job.assert_untouched();
}

#[test]
fn setting_the_clock_moves_neither_a_hold_nor_an_eviction() {
    let mut job = Job::idle();
    let library = crate::rig::programs::preload("shifted_clock");
    job.node.env.push(("LD_PRELOAD", library));
    job.node.env.push(("CLOCK_SHIFT", job.node.file("shift")));
    job.node.write("shift", "0");
    job.run(EVICT).exits(0);
    for seconds in ["-86400", "86400"] {
        job.node.write("shift", seconds);
        let held = job.held_seconds().unwrap();
        assert!((1800.0..=3600.0).contains(&held), "{held}");
        assert_eq!(job.states(), "CC");
    }

    job.run("preempt training --for 500ms").exits(0);
    job.node.write("shift", "-86400");
    job.comes_to("RR");
    assert_eq!(job.held_seconds(), None);
}

//! A state folder that is full, read-only or unreadable.

use super::{has_rate, link_at, make_pending};
use crate::faults::traced;
use crate::rig::cuda::WEIGHTS;
use crate::rig::disk::Disk;
use crate::rig::timer::{kill_timers, move_deadline, stored_state, timers};
use crate::rig::{BINARY, Node, Running, until};
use std::fs;
use std::process::Stdio;
use std::time::Duration;

/// Makes the apply overdue with no timer running, so that the disk can fall sick first.
fn make_overdue(node: &Node) {
    make_pending(node, "");
    kill_timers(node);
    until(|| timers(node).is_empty());
    move_deadline(node, Duration::ZERO);
}

fn start_timer(node: &Node) -> Running {
    let mut command = node.command(BINARY);
    command.args(["confirm", "--timer"]);
    Running::start(command.stdin(Stdio::null()).stdout(Stdio::null()))
}

fn run_timer(node: &Node) {
    node.run("confirm --timer", "").exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_rollback_is_stored_though_both_disks_are_full() {
    let node = Node::new();
    let disks = ["state", "run"].map(|folder| Disk::at(node.file(folder)));
    make_overdue(&node);
    disks.iter().for_each(Disk::fill);
    run_timer(&node);
    assert!(has_rate(&node, 100) && stored_state(&node)["pending"].is_null());

    disks.iter().for_each(Disk::fill);
    node.run("status", "")
        .exits(0)
        .says("is full")
        .says("was rolled back");
    node.run("confirm", "").exits(1).says("was rolled back");
    node.run("apply -", &link_at(300))
        .exits(1)
        .says("No space left");
    node.run("remove", "").exits(0).says("No space left");
    assert!(node.ns.sh("tc class show dev eth0").is_empty());
    assert!(stored_state(&node)["current"].is_null());
}

#[test]
#[ignore = "needs root"]
fn the_run_folder_stands_in_for_a_read_only_state_folder_until_that_is_mended() {
    let node = Node::new();
    let bare = node.snapshot();
    let disk = Disk::at(node.file("state"));
    make_overdue(&node);
    disk.make_read_only();
    run_timer(&node);
    assert!(has_rate(&node, 100));
    node.run("status", "")
        .exits(0)
        .says("Read-only")
        .says("a reboot would undo");
    assert_eq!(node.status()["drift"], false);
    node.run("confirm", "").exits(1).says("was rolled back");

    node.run("remove", "").exits(0).says("Read-only");
    node.run("restore", "").exits(0);
    assert_eq!(node.snapshot(), bare);

    disk.mend();
    node.run("restore", "").exits(0);
    assert!(stored_state(&node)["current"].is_null());
    assert!(!node.run("status", "").out.contains("reboot"));
    node.run("rollback", "").exits(0);
    assert!(has_rate(&node, 100));
}

#[test]
#[ignore = "needs root"]
fn with_nowhere_to_store_it_the_network_still_goes_back_and_confirm_knows() {
    let node = Node::new();
    let disks = ["state", "run"].map(|folder| Disk::at(node.file(folder)));
    make_overdue(&node);
    disks.iter().for_each(Disk::make_read_only);
    let timer = start_timer(&node);
    until(|| has_rate(&node, 100));
    node.run("status", "").exits(0).says("past its time");
    drop(timer);

    node.run("remove", "").exits(4).says("on record nowhere");
    assert!(node.ns.sh("tc class show dev eth0").is_empty());
    disks.iter().for_each(Disk::mend);
    node.run("confirm", "").exits(1).says("too late");
}

#[test]
#[ignore = "needs root"]
fn the_timer_outlasts_a_state_file_that_is_unreadable_for_a_while() {
    let sicknesses = [
        ("echo '{' > state.json", "is damaged"),
        ("true", "is missing"),
        ("mkdir state.json", "not a regular file"),
        ("mkfifo state.json", "not a regular file"),
        ("truncate -s 1G state.json", "limit of 128 MiB"),
    ];
    for (sickness, words) in sicknesses {
        let node = Node::new();
        make_pending(&node, "");
        let in_folder = |script: &str| {
            node.ns
                .sh(&format!("cd {}; {script}", node.file("state").display()))
        };
        // The timer may look between the two commands, and find it missing.
        in_folder(&format!("mv state.json kept; {sickness}"));
        let troubles = || fs::read_to_string(node.file("run/timer.json")).unwrap_or_default();
        until(|| troubles().contains(words) || troubles().contains("is missing"));
        in_folder("rm -rf state.json; mv kept state.json");

        move_deadline(&node, Duration::ZERO);
        until(|| timers(&node).is_empty());
        assert!(has_rate(&node, 100), "{sickness}");
        node.run("status", "")
            .exits(0)
            .says("timer met trouble")
            .says("state.json");
        node.apply(&link_at(300));
        assert!(!node.run("status", "").out.contains("trouble"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_state_file_that_stays_damaged_is_replaced_from_the_timers_memory() {
    let node = Node::new();
    make_overdue(&node);
    let state = fs::read_to_string(node.file("state/state.json")).unwrap();
    node.write("state/state.json", "{");
    node.run("confirm --timer", &state).exits(0);
    assert!(has_rate(&node, 100));
    node.run("confirm", "").exits(1).says("was rolled back");
    assert_eq!(
        fs::read(node.file("state/state.json.damaged")).unwrap(),
        b"{"
    );
}

#[test]
#[ignore = "needs root"]
fn no_other_stored_file_keeps_a_rollback_or_a_removal_from_happening() {
    let node = Node::new();
    let bare = node.snapshot();
    make_overdue(&node);
    for file in [
        "state/gpus.json",
        "run/boot.json",
        "run/assigned.json",
        "run/pods.json",
    ] {
        _ = fs::remove_file(node.file(file));
        fs::create_dir(node.file(file)).unwrap();
    }
    run_timer(&node);
    assert!(has_rate(&node, 100) && stored_state(&node)["pending"].is_null());
    node.run("remove", "")
        .exits(0)
        .says("gpus.json")
        .says("pods.json");
    assert_eq!(node.snapshot(), bare);
}

#[test]
#[ignore = "needs root"]
fn a_failed_apply_keeps_the_record_of_a_rollback() {
    let node = Node::new();
    make_overdue(&node);
    run_timer(&node);
    node.ns.sh("tc qdisc del dev eth0 root");
    for policy in [link_at(100), link_at(300)] {
        let mut unprivileged = node.command("setpriv");
        unprivileged.args(["--bounding-set=-net_admin", BINARY, "apply", "-"]);
        crate::rig::Ran::from(&mut unprivileged, &policy).exits(1);
        traced(&node, Some("fsync:error=EIO:when=1"), "apply -", &policy).exits(1);
        node.run("confirm", "").exits(1).says("was rolled back");
    }
    node.apply(&link_at(100));
    node.run("confirm", "").exits(0);
}

#[test]
fn a_stand_in_and_the_timers_troubles_of_format_1_open_whole() {
    let node = Node::new();
    node.apply(WEIGHTS);
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for (name, sample) in [
        (
            "run/unsaved.json",
            include_str!("../../formats/unsaved-1.json"),
        ),
        ("run/timer.json", include_str!("../../formats/timer-1.json")),
    ] {
        node.write(name, &sample.replace("BOOT", boot_id.trim()));
    }
    node.run("status", "")
        .exits(0)
        .says("would undo the last change: write state.json: Read-only file system")
        .says("met trouble: NVML hangs")
        .says("was rolled back at 2026-03-02");
    // The weight's date is long past, so only its deadline in this boot can keep it.
    assert_eq!(node.status()["weights"]["a"]["current"], 7);
}

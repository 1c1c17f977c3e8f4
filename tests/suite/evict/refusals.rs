//! Evictions that are refused before any process is touched.

use super::job::{EVICT, Job, MEGABYTE, RELEASE};
use crate::rig::{Node, Ran};
use std::fs;
use std::process::Command;

#[test]
fn a_driver_that_cannot_checkpoint_is_refused_before_anyone_is_signalled() {
    type Damage = fn(&Node);
    let damages: [(&str, Damage); 4] = [
        ("has CUDA 12.4, and checkpoints need driver 570", |node| {
            _ = node.write("cuda/version", "12040")
        }),
        ("no NVIDIA driver", |node| replace_driver(node, None)),
        ("lacks cuCheckpointProcessGetState", |node| {
            replace_driver(
                node,
                Some("int cuDriverGetVersion(int *to) { *to = 12080; return 0; }"),
            )
        }),
        ("CUDA_ERROR_NO_DEVICE", |node| {
            _ = node.write("cuda/devices", "")
        }),
    ];
    for (words, damage) in damages {
        let mut job = Job::idle();
        damage(&job.node);
        let refusal = job
            .run(&format!("{EVICT} --signal KILL --json"))
            .exits(1)
            .json();
        assert!(
            refusal["error"]["message"]
                .as_str()
                .unwrap()
                .contains(words),
            "{refusal}"
        );
        job.assert_untouched();
        assert!(
            job.ranks
                .iter_mut()
                .all(|rank| rank.0.try_wait().unwrap().is_none())
        );
        job.run("preempt training --for 1h").exits(0);
        job.run(RELEASE).exits(0);
    }
}

/// Puts a library built from `source`, or an empty file, in the driver's place.
fn replace_driver(node: &Node, source: Option<&str>) {
    // The ranks have the old file mapped, so it is unlinked and not overwritten.
    fs::remove_file(node.file("lib/libcuda.so.1")).unwrap();
    let path = node.write("lib/libcuda.so.1", "");
    if let Some(source) = source {
        Ran::from(
            Command::new("cc").args(["-shared", "-fPIC", "-xc", "-", "-o", &path]),
            source,
        )
        .exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn bad_usage_and_other_users_touch_nothing() {
    let job = Job::idle();
    for flags in [
        "--evict",
        "--evict --release",
        "--evict --for 0s",
        "--for 1s --timeout 0s",
        "--for 1s --timeout 2h",
    ] {
        job.run(&format!("preempt training {flags}")).exits(2);
    }
    job.run("preempt trainig --for 1h --evict").exits(2);
    Ran::from(&mut job.node.as_nobody(EVICT), "")
        .exits(1)
        .says("root");
    job.assert_untouched();
    job.run(EVICT).exits(0);
    Ran::from(&mut job.node.as_nobody(RELEASE), "")
        .exits(1)
        .says("root");
    assert_eq!(job.states(), "CC");
}

#[test]
fn what_would_not_fit_or_is_not_ours_to_take_is_refused_before_any_lock() {
    let job = Job::idle();
    let refused = |words: &str| {
        job.run(EVICT).exits(1).says(words);
        assert_eq!(job.changes(), "");
    };
    job.list_in_nvml(&[(job.pids[1], 1 << 50)]);
    refused("of host memory is available");

    job.list_in_nvml(&[(job.pids[1], MEGABYTE)]);
    // The driver says that it has no CUDA, and NVML shows that it has.
    job.inject("state", 1, "3");
    refused("read the state of");
    job.mend();

    job.node
        .edit_driver(|driver| driver.gpus[0].processes[0].kind = 2);
    refused("MPS client");
    job.list_in_nvml(&[]);
    job.assert_untouched();

    let state_file = fs::OpenOptions::new()
        .write(true)
        .open(job.node.file(&format!("cuda/process-{}", job.pids[1])));
    std::os::unix::fs::FileExt::write_all_at(&state_file.unwrap(), b"L", 0).unwrap();
    refused("another tool");
}

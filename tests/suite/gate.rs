//! The two gates in real processes, against the fake driver. Their timing is tested in the
//! simulator, where a result repeats exactly.

use crate::rig::cuda::WEIGHTS;
use crate::rig::eventually;
use crate::rig::programs::client_path;
use crate::rig::{Node, Ran, Running};
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::time::Instant;

fn device_gate() -> String {
    format!("gpu_gate = 'device'\n{WEIGHTS}")
}

fn node(policy: &str) -> Node {
    let node = Node::with_cuda(policy);
    node.launches();
    node
}

fn lines(program: &mut Running) -> Lines<BufReader<ChildStdout>> {
    BufReader::new(program.0.stdout.take().unwrap()).lines()
}

/// A server that is on the device, and launches nothing.
fn idle_server(node: &Node) -> Running {
    let mut server = node.start_client("inference", "linked hoard");
    lines(&mut server).next().unwrap().unwrap();
    server
}

fn keeps_going(node: &Node, micros: u64) {
    let from = node.launched(micros);
    eventually(|| (node.launched(micros) > from + 500).then_some(()));
}

fn training(node: &Node) -> serde_json::Value {
    node.status()["gpu_shares"][0]["classes"]["training"].clone()
}

fn run_logged(node: &Node, arguments: &str) -> Ran {
    Ran::from(
        node.client("training", arguments)
            .env("GPUWFQ_LOG", "shim=debug"),
        "",
    )
    .exits(0)
}

#[test]
fn every_kind_of_launch_and_a_reset_work_behind_the_door() {
    let node = node(&device_gate());
    let _server = idle_server(&node);
    for how in ["linked", "per-thread"] {
        for task in [
            "sync",
            "async",
            "graph",
            "ex",
            "cooperative",
            "capture",
            "family",
        ] {
            run_logged(&node, &format!("{how} {task} 100 30")).says("uses the device gate");
        }
    }
    run_logged(&node, "linked memory").says("reset: 0");
}

#[test]
fn a_trainers_thread_runs_on_and_a_killed_server_leaves_no_door_shut() {
    let node = node(&device_gate().replace("100", "10000"));
    let _stays = idle_server(&node);
    let mut trainer = node.start_client("training", "linked enqueue 100 500");
    let mut said = lines(&mut trainer).map(Result::unwrap);
    assert_eq!(said.next().unwrap(), "warm");
    // At these weights, and behind these kernels, its 50 ms of work would take minutes.
    let server = node.start_client("inference", "linked async 4000000");
    eventually(|| (node.launched(4_000_000) > 0).then_some(()));
    trainer.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    assert_eq!(said.next().unwrap(), "queued");
    drop(server);
    assert_eq!(said.next().unwrap(), "done");
}

#[test]
fn the_door_opens_while_a_waiting_thread_locks_the_driver() {
    let node = node(&device_gate());
    node.write("cuda/greedy", "");
    let _server = idle_server(&node);
    run_logged(&node, "linked async 500 600").says("uses the device gate");
    assert_eq!(node.launched(500), 600);
}

#[test]
fn kernels_that_wait_for_a_peer_meet_behind_the_door() {
    let node = node(&device_gate());
    let _server = idle_server(&node);
    let mut peers = ["training"; 2].map(|class| node.start_client(class, "linked meet 0 40"));
    assert!(
        peers
            .iter_mut()
            .all(|peer| peer.0.wait().unwrap().success())
    );
}

#[test]
fn a_driver_with_no_doors_gets_the_host_gate_and_one_warning() {
    let node = node(&device_gate());
    node.write("cuda/no-doors", "");
    let _server = idle_server(&node);
    let ran = node.run_client("training", "linked async 100 300").exits(0);
    assert_eq!(ran.says("uses the host gate").err.lines().count(), 1);
    assert_eq!(node.launched(100), 300);
}

#[test]
fn running_programs_follow_a_change_of_gate() {
    let node = node(WEIGHTS);
    let _server = idle_server(&node);
    let _trainer = node.start_client("training", "linked async 100");
    for policy in [device_gate(), WEIGHTS.into(), device_gate()] {
        node.run("plan - --exit-code", &policy).exits(3);
        node.apply(&policy);
        keeps_going(&node, 100);
    }
    node.run("remove", "").exits(0);
    keeps_going(&node, 100);
}

#[test]
fn long_kernels_are_measured_held_and_warned_of() {
    for policy in [WEIGHTS.into(), device_gate()] {
        let node = node(&policy);
        let _server = policy.contains("gpu_gate").then(|| idle_server(&node));
        let start = Instant::now();
        let _trainer = node.start_client("training", "linked async 120000");
        eventually(|| {
            let share = training(&node);
            let seen = share["measured"].as_f64() > Some(0.5)
                && share["longest_ms"].as_f64() > Some(119.0);
            seen.then_some(())
        });
        // A trainer that a busy machine keeps waiting drops out of the report meanwhile.
        let status = eventually(|| {
            let status = node.run("status", "").exits(0);
            let warning = "longer than class inference's latency_slo of 80 ms allows";
            format!("{}{}", status.out, status.err)
                .contains(warning)
                .then_some(status)
        });
        status.says("MPS");

        node.run("preempt training --for 1h", "").exits(0);
        let can_have_run = start.elapsed().as_millis() as usize / 120;
        eventually(|| (training(&node)["measured"] == 0.0).then_some(()));
        assert!(node.launched(120_000) <= can_have_run + 5);
    }
}

#[test]
fn the_devices_properties_show_the_memory_limit() {
    let node = node(&format!("{WEIGHTS}gpu_memory = '100MiB'"));
    for (class, total) in [("training", "100\n"), ("inference", "1024\n")] {
        assert_eq!(node.run_client(class, "resolver total").exits(0).out, total);
    }
}

#[test]
fn the_shim_says_what_it_hooked_only_when_asked() {
    let node = node(WEIGHTS);
    run_logged(&node, "resolver sync 10 3")
        .says("class training")
        .says("joined the queue of device 0")
        .says("our cuLaunchKernel")
        .says("hooked cuLaunchKernel");
    assert_eq!(
        node.run_client("training", "resolver sync 10 3")
            .exits(0)
            .err,
        ""
    );
}

/// Builds the first release's shim from the repository's history, in a folder as `run` lays it out.
fn released_shim(node: &Node) -> PathBuf {
    const SCRIPT: &str = r#"
        git -c safe.directory='*' -C "$1" archive 52799fc src/shim src/sched | tar -x
        cc -shared -x c /dev/null -Wl,-soname,libcuda-gpuwfq.so.1 -o empty.so
        GPUWFQ_DRIVER=libcuda-gpuwfq.so.1 rustc --edition=2024 --crate-type=cdylib \
            -Clink-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic,--no-as-needed,-rpath,"$PWD" \
            -Clink-arg=empty.so src/shim/lib.rs -o libcuda.so.1
        ln -s ../lib/libcuda.so.1 libcuda-gpuwfq.so.1"#;
    let folder = node.file("released");
    std::fs::create_dir(&folder).unwrap();
    let mut shell = Command::new("bash");
    shell.current_dir(&folder).args([
        "-eo",
        "pipefail",
        "-c",
        SCRIPT,
        "-",
        env!("CARGO_MANIFEST_DIR"),
    ]);
    Ran::from(&mut shell, "").exits(0);
    folder.join("libcuda.so.1")
}

#[test]
#[ignore = "needs the tools"]
fn a_program_under_the_released_shim_shares_the_queue_with_new_ones() {
    let policy = |old: u64, new: u64| {
        format!(
            "version = 1\ndefault_class = 'old'\nclass.old.weight = {old}\nclass.new.weight = {new}"
        )
    };
    let node = node(&policy(1, 4));
    let mut old = node.command(client_path("linked").to_str().unwrap());
    old.args(["linked", "async", "2000"]).stdout(Stdio::null());
    old.env("LD_PRELOAD", released_shim(&node))
        .env("GPUWFQ_CLASS", "old");
    let _old = Running(old.spawn().unwrap());
    let _new = node.start_client("new", "linked async 2001");

    for (weights, due) in [((1, 4), 0.2), ((4, 1), 0.8)] {
        node.apply(&policy(weights.0, weights.1));
        // Time slicing alone gives halves. What each queued while it was alone must drain first.
        eventually(|| {
            let launches = node.launches();
            let latest = launches.rchunks_exact(400).next()?;
            let old = latest
                .iter()
                .filter(|launch| launch.last_argument == 2_000_000);
            ((old.count() as f64 / 400.0 - due).abs() < 0.05).then_some(())
        });
    }
    node.run("preempt old --for 1h", "").exits(0);
    eventually(|| {
        let old = &node.status()["gpu_shares"][0]["classes"]["old"];
        (old["queue_depth"] == 1 && old["measured"] == 0.0).then_some(())
    });
}

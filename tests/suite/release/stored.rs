//! The files that the release stored open whole, and are acted on.
//!
//! In the sample `busy`, `pending.toml` has an hour left to be confirmed, after `first.toml` and
//! `confirmed.toml`. `tune` took inference's weight to 121, and alice then set 300 for two hours.
//! Her weight of 7 for batch went with the pending policy, and comes back if that is rolled back.

use super::binary::{self, command, record, run, start, start_agent, status};
use super::sample::Sample;
use crate::rig::agent::get;
use crate::rig::eventually;
use crate::rig::{Node, Ran};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const VLLM_POD: &str = "0b1c2d3e-0000-4000-8000-000000000002";
const SWEEP_POD: &str = "0b1c2d3e-0000-4000-8000-000000000003";

fn two_gpus() -> Node {
    Node::with_gpus(&["H100-80GB", "H100-80GB"])
}

/// It has the MIG instance that the release made for `busy`.
fn busy_node() -> Node {
    let mut node = two_gpus();
    node.make_by_hand(1, "3g.40gb", 4, &[3]);
    node.add_cuda();
    node
}

fn current_weights(node: &Node) -> Value {
    let weights = &status(node)["weights"];
    json!(["inference", "training", "batch"].map(|class| &weights[class]["current"]))
}

fn policy_name(node: &Node) -> Value {
    status(node)["policy"]["name"].clone()
}

#[test]
#[ignore = "needs root"]
fn a_pending_apply_can_be_confirmed_and_the_history_rolled_back() {
    let node = busy_node();
    let _cgroup = Sample::named("busy").install(&node);
    let seconds_left = status(&node)["pending"]["seconds_left"].as_f64().unwrap();
    assert!((1800.0..=3600.0).contains(&seconds_left), "{seconds_left}");
    run(&node, "apply first.toml").exits(1);

    assert_eq!(
        run(&node, "confirm --json").exits(0).json()["changed"],
        true
    );
    run(&node, "restore").exits(0);
    let report = status(&node);
    assert_eq!(report["pending"], Value::Null);
    assert_eq!(report["drift"], false);
    assert_eq!(report["policy"]["name"], "pending.toml");
    let inference = &report["links"][0]["classes"]["inference"];
    assert_eq!(inference["rate_bps"], 400_000_000);

    for earlier in [json!("confirmed.toml"), json!("first.toml"), Value::Null] {
        run(&node, "rollback").exits(0);
        assert_eq!(policy_name(&node), earlier);
    }
}

#[test]
#[ignore = "needs root"]
fn the_timer_rolls_an_overdue_apply_back_with_its_weights() {
    let node = busy_node();
    let _cgroup = Sample::named("busy").aged(HOUR + MINUTE).install(&node);
    run(&node, "confirm --timer").exits(0);
    assert_eq!(policy_name(&node), "confirmed.toml");
    assert_eq!(current_weights(&node), json!([300, 10, 7]));
    run(&node, "confirm").exits(1);
}

#[test]
#[ignore = "needs root"]
fn restore_after_a_reboot_builds_the_confirmed_policy_and_forgets_the_old_boot() {
    let node = two_gpus();
    let _cgroup = Sample::named("busy").before_a_reboot().install(&node);
    run(&node, "restore").exits(0);
    assert_eq!(node.layout(1), "3g.40gb@4");
    let report = status(&node);
    assert_eq!(report["policy"]["name"], "confirmed.toml");
    assert_eq!(report["drift"], false);
    let inference = &report["links"][0]["classes"]["inference"];
    assert_eq!(inference["rate_bps"], 300_000_000);
    assert_eq!(report["classes"]["batch"]["assigned"], json!([]));
    assert_eq!(report["classes"]["batch"]["pods"], json!([]));
}

#[test]
#[ignore = "needs root"]
fn a_timed_weight_shows_and_outlasts_an_apply() {
    let node = busy_node();
    let _cgroup = Sample::named("busy").install(&node);
    run(&node, "confirm").exits(0);
    run(&node, "apply pending.toml").exits(0);
    let weight = &status(&node)["weights"]["inference"];
    assert_eq!(weight["policy"], 100);
    assert_eq!(weight["current"], 300);
    assert_eq!(weight["set_by"], "user alice");
    let time = |field: &str| humantime::parse_rfc3339(weight[field].as_str().unwrap()).unwrap();
    assert_eq!(time("until"), time("set_at") + 2 * HOUR);
}

#[test]
#[ignore = "needs root"]
fn a_timed_weight_expires_to_the_weight_before_it() {
    let node = busy_node();
    let _cgroup = Sample::named("busy").aged(2 * HOUR + MINUTE).install(&node);
    // It is too late to confirm the sample's apply by now, and a rollback would take the weight away.
    let mut state: Value =
        serde_json::from_slice(&std::fs::read(node.file("state/state.json")).unwrap()).unwrap();
    state.as_object_mut().unwrap().remove("pending");
    node.write("state/state.json", &state.to_string());
    run(&node, "weight expire").exits(0);
    assert_eq!(current_weights(&node), json!([121, 10, 8]));
    assert_eq!(status(&node)["weights"]["inference"]["set_by"], "tune");
    // Running programs read the weight from the second word of the class's row.
    assert_eq!(word_at(&node, "run/control.1", 8), 121);
}

#[test]
#[ignore = "needs root"]
fn an_assignment_classes_its_cgroup_until_it_is_released() {
    let node = busy_node();
    let cgroup = Sample::named("busy").install(&node).unwrap();
    let assigned = || status(&node)["classes"]["batch"]["assigned"].clone();
    assert_eq!(assigned(), json!([cgroup.name]));

    let mut inside = node.command("sh");
    inside.args([
        "-c",
        r#"echo 0 >"$0" && exec "$1" run printenv GPUWFQ_CLASS"#,
    ]);
    inside.arg(cgroup.make("task")).arg(binary::path());
    assert_eq!(Ran::from(&mut inside, "").exits(0).out, "batch\n");

    run(&node, &format!("assign --release --cgroup {}", cgroup.name)).exits(0);
    assert_eq!(assigned(), json!([]));
}

#[test]
#[ignore = "needs root"]
fn pods_keep_their_classes_and_their_claims() {
    let node = busy_node();
    let _cgroup = Sample::named("busy").install(&node);
    let classes = &status(&node)["classes"];
    let first_pod = |class: &str| {
        let pod = &classes[class]["pods"][0];
        json!([pod["namespace"], pod["name"], pod["by"], pod["addresses"]])
    };
    let vllm = json!(["serving", "vllm", "rule", ["10.42.8.2"]]);
    let sweep = json!(["research", "sweep", "annotation", ["10.42.8.3"]]);
    assert_eq!(first_pod("inference"), vllm);
    assert_eq!(first_pod("batch"), sweep);

    let run_in_pod = |uid: &str, flags: &str| {
        let mut program = command(&node, &format!("run {flags} printenv GPUWFQ_CLASS"));
        Ran::from(program.env("GPUWFQ_POD_UID", uid), "")
    };
    assert_eq!(run_in_pod(VLLM_POD, "").exits(0).out, "inference\n");
    assert_eq!(run_in_pod(SWEEP_POD, "").exits(0).out, "batch\n");
    let claim = run_in_pod(SWEEP_POD, "--class inference").exits(0);
    assert_eq!(claim.says("may not claim").out, "batch\n");
}

#[test]
#[ignore = "needs root"]
fn remove_takes_away_what_the_ledger_and_the_boot_file_say_is_ours() {
    let node = busy_node();
    node.ns.sh("tc qdisc add dev eth0 clsact");
    let _cgroup = Sample::named("busy").install(&node);
    let instance = &status(&node)["gpus"][1]["instances"][0];
    assert_eq!(instance["made_by_gpuwfq"], true);
    assert_eq!(instance["class"], "inference");

    run(&node, "remove").exits(0);
    assert_eq!(node.layout(1), "off");
    assert!(!node.ns.sh("tc qdisc show dev eth0").contains("clsact"));
}

#[test]
#[ignore = "needs root"]
fn the_controller_remembers_its_decisions_and_its_last_errors() {
    let node = busy_node();
    let sample = Sample::named("busy").aged(MINUTE);
    let _cgroup = sample.install(&node);
    let stored: Value = serde_json::from_str(&sample.text("state/tune.json")).unwrap();
    let decisions = &run(&node, "tune --history --json").exits(0).json()["decisions"];
    for (index, decision) in stored["history"].as_array().unwrap().iter().enumerate() {
        for (field, value) in decision.as_object().unwrap() {
            if field != "at" {
                assert_eq!(&decisions[index][field], value, "{field}");
            }
        }
    }
    assert_eq!(status(&node)["classes"]["inference"]["latency_ms"], 75.0);

    // The same latency again is no change of error, and the error before that still counts.
    run(&node, "weight reset").exits(0);
    let mut step = command(&node, "tune --dry-run --json --input -");
    let input = r#"{"inference": {"latency": 0.075}}"#;
    let decision = &Ran::from(&mut step, input).exits(0).json()["decisions"][0];
    assert!(decision["proportional"].as_f64().unwrap().abs() < 1e-9);
    assert!(decision["derivative"].as_f64().unwrap() > 0.01);
}

#[test]
#[ignore = "needs root"]
fn a_hold_lasts_and_preemptions_go_on_counting() {
    let node = busy_node();
    let _cgroup = Sample::named("busy").install(&node);
    let batch = || status(&node)["classes"]["batch"].clone();
    let held = batch()["held_seconds"].as_f64().unwrap();
    assert!((1800.0..=3600.0).contains(&held), "{held}");
    run(&node, "status").exits(0).says("3 preemptions in a day");

    run(&node, "preempt batch --release").exits(0);
    assert_eq!(batch()["held_seconds"], Value::Null);
    run(&node, "preempt batch --for 1m").exits(0);
    assert_eq!(batch()["preemptions"], 4);
}

#[test]
#[ignore = "needs root"]
fn a_running_agent_and_a_running_job_of_the_release_show_in_status() {
    let node = busy_node();
    let sample = Sample::named("busy");
    // A client counts for two seconds after its last beat, so each try starts the clocks again.
    let report = eventually(|| {
        let _cgroup = sample.install(&node);
        let report = status(&node);
        let depth = &report["gpu_shares"][0]["classes"]["training"]["queue_depth"];
        (depth.as_u64() > Some(0)).then_some(report)
    });
    let total = |name: &str| -> u64 {
        let words = sample.words("run/queue.1").into_iter();
        let named = words.filter(|(_, _, field)| field == name);
        named.map(|(_, value, _)| value).sum()
    };
    let share = &report["gpu_shares"][0]["classes"]["training"];
    assert_eq!(share["queue_depth"], total("depth"));
    assert_eq!(share["longest_ms"], total("longest") as f64 / 1e6);
    assert!(share["delay_p99_ms"].as_f64() > Some(0.0), "{share}");

    let heartbeat: Value = serde_json::from_str(&sample.text("run/agent.json")).unwrap();
    assert_eq!(report["agent"]["kubernetes"], true);
    assert_eq!(report["agent"]["problems"], heartbeat["problems"]);
}

#[test]
#[ignore = "needs root"]
fn programs_of_the_release_can_read_what_is_published_today() {
    let node = busy_node();
    for arguments in ["apply pending.toml", "weight set inference=300"] {
        run(&node, &format!("{arguments} --json")).exits(0);
    }
    let sample = Sample::named("busy");
    for (offset, value, field) in sample.words("run/control.1") {
        if field != "held_until" {
            assert_eq!(word_at(&node, "run/control.1", offset), value, "{field}");
        }
    }
    for path in ["run/control.1", "run/queue.1"] {
        assert_eq!(node.file(path).metadata().unwrap().len(), sample.size(path));
    }
    for (path, mode) in sample.files() {
        if let Ok(metadata) = node.file(path).metadata() {
            assert_eq!(metadata.permissions().mode() & 0o777, mode, "{path}");
        }
    }
}

#[test]
fn a_change_waits_for_the_lock_that_a_timer_of_the_release_would_hold() {
    let node = Node::new();
    run(&node, "apply first.toml").exits(0);
    let lock = File::open(node.file("run/lock")).unwrap();
    lock.lock().unwrap();

    let mut change = start(&node, "weight set training=20");
    let descriptors = format!("/proc/{}/fd", change.0.id());
    eventually(|| {
        assert_eq!(change.0.try_wait().unwrap(), None, "it did not wait");
        let mut open = fs::read_dir(&descriptors).unwrap().flatten();
        open.find(|entry| fs::read_link(entry.path()).ok() == Some(node.file("run/lock")))
    });
    assert_eq!(status(&node)["weights"]["training"]["current"], 10);

    lock.unlock().unwrap();
    assert!(change.0.wait().unwrap().success());
    assert_eq!(status(&node)["weights"]["training"]["current"], 20);
}

/// The release was killed after it made a GPU instance, and before it made the compute instance.
fn interrupted_node() -> Node {
    let node = two_gpus();
    node.make_by_hand(1, "3g.40gb", 4, &[]);
    Sample::named("interrupted").install(&node);
    run(&node, "status").exits(0).says("has not finished");
    node
}

#[test]
fn an_interrupted_change_can_be_undone() {
    let node = interrupted_node();
    run(&node, "rollback").exits(0);
    assert_eq!(node.layout(1), "off");
    assert_eq!(policy_name(&node), "first.toml");
}

#[test]
fn an_interrupted_change_can_be_finished() {
    let node = interrupted_node();
    run(&node, "apply interrupted.toml").exits(0);
    assert_eq!(node.layout(1), "3g.40gb@4");
    assert!(
        !run(&node, "status")
            .exits(0)
            .out
            .contains("has not finished")
    );
}

#[test]
#[ignore = "needs root"]
fn an_apply_that_was_rolled_back_is_neither_confirmed_nor_tried_again() {
    let node = Node::new();
    Sample::named("expired").install(&node);
    run(&node, "confirm").exits(1).says("was rolled back");

    let policy = node.write("policy.toml", &record("policies/unconfirmed.toml"));
    let _agent = start_agent(&node, &format!("--policy {policy}"));
    eventually(|| get(&node.ns, "/readyz").filter(|(status, _)| *status == 200));
    assert_eq!(policy_name(&node), "first.toml");
}

fn word_at(node: &Node, path: &str, offset: u64) -> u64 {
    let mut bytes = [0; 8];
    let file = File::open(node.file(path)).unwrap();
    file.read_exact_at(&mut bytes, offset).unwrap();
    u64::from_ne_bytes(bytes)
}

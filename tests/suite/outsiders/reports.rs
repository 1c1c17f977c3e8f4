//! What `status`, `doctor`, `preempt` and `metrics` say of ungoverned processes.

use super::{of_each, start_on_gpu, warnings_with};
use crate::rig::cuda::WEIGHTS;
use crate::rig::gpus::{CLASSES, state};
use crate::rig::{BINARY, Node, Running, until};
use serde_json::{Value, json};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

const HOLD: &str = "preempt training --for 1h";
const HOLD_AS_JSON: &str = "preempt training --for 1h --json";

/// A process with this name, which never had the loader.
fn named(node: &Node, name: &str) -> Running {
    let script = r#"printf %s "$0" >/proc/$$/comm; echo; read -r line"#;
    start_on_gpu(node, node.command("sh").args(["-c", script, name]))
}

#[test]
fn a_forgotten_job_is_named_by_status_doctor_and_preempt() {
    let node = Node::with_cuda(WEIGHTS);
    node.run("doctor", "")
        .says("no GPU process is outside the fair queue");
    node.run(HOLD, "").exits(0).says("launches nothing for 1h");

    let job = start_on_gpu(&node, &mut node.client("", "linked hoard"));
    let pid = job.0.id();
    let who = format!("linked (pid {pid}, GPU 0, class training)");
    let detail = format!("{who} is ungoverned: the loader was never put in the environment");
    let remedy = "restart under `gpuwfq run`";
    for command in ["status", "doctor", HOLD] {
        node.run(command, "").says(&detail).says(remedy);
        let document = node.run(&format!("{command} --json"), "").json();
        assert_eq!(warnings_with(&document, &detail).len(), 1, "{document}");
    }
    node.run("metrics", "").exits(0).says(
        r#"gpuwfq_gpu_ungoverned_processes_by_cause{gpu="0",class="training",cause="no_loader"} 1"#,
    );

    let held = node.run(HOLD, "").exits(0);
    assert!(!held.out.contains("launches nothing"), "{}", held.out);
    assert!(held.out.contains(&format!("not held: {who}")));
    let listed = &node.run(HOLD_AS_JSON, "").json()["ungoverned"][0];
    assert_eq!(
        json!([listed["pid"], listed["gpus"], listed["escape"]["cause"]]),
        json!([pid, [0], "no_loader"])
    );

    node.run("remove", "").exits(0);
    let status = node.status();
    assert_eq!(of_each(&status, "/escape/cause"), json!(["no_policy"]));
    assert!(warnings_with(&status, "ungoverned").is_empty());
}

#[test]
fn preempt_names_those_of_the_class_or_on_its_gpus_and_no_others() {
    let node = Node::with_gpus(&["H100-80GB"; 2]);
    let reserve = |gpu, class| format!("[[gpu]]\ndevices = [{gpu}]\nreserve = '{class}'\n");
    node.apply(&format!(
        "{CLASSES}[class.batch]\nweight = 1\n{}{}",
        reserve(0, "inference"),
        reserve(1, "batch")
    ));
    let job = named(&node, "job");
    for (class, expected) in [
        ("training", json!([job.0.id()])),
        ("inference", json!([job.0.id()])),
        ("batch", json!([])),
    ] {
        let held = node.run(&format!("preempt {class} --for 1h --json"), "");
        let listed = held.exits(0).json()["ungoverned"].take();
        let pids = listed.as_array().unwrap().iter();
        let pids: Value = pids.map(|process| process["pid"].clone()).collect();
        assert_eq!(pids, expected, "{class}");
    }
}

#[test]
fn preempt_holds_with_no_driver_or_a_hung_one_and_claims_only_what_it_saw() {
    let bare = Node::with_gpus(&[]);
    bare.apply(CLASSES);
    std::fs::remove_file(bare.file("nvml.json")).unwrap();
    bare.run(HOLD, "").exits(0);
    assert!(bare.status()["classes"]["training"]["held_seconds"].is_number());

    let mut node = Node::with_gpus(&["H100-80GB"]);
    node.apply(CLASSES);
    node.edit_driver(|driver| driver.failing = [("nvmlInit".into(), state::HANG)].into());
    node.set_time_limit("200ms");
    let held = node.run(HOLD, "").exits(0).says("NVML hangs");
    assert!(!held.out.contains("launches nothing"), "{}", held.out);
    let report = node.run(HOLD_AS_JSON, "").exits(0).json();
    assert_eq!(report.get("ungoverned"), Some(&Value::Null));
    assert!(node.status()["classes"]["training"]["held_seconds"].is_number());
}

#[test]
fn many_processes_share_a_line_and_a_name_stays_text() {
    let node = Node::with_cuda(WEIGHTS);
    let mut jobs = vec![named(&node, "\x1b[2J\nWarning: x")];
    jobs.extend((0..20).map(|_| named(&node, "rank")));
    for command in ["status", "doctor", HOLD] {
        let ran = node.run(command, "").says("and 18 more are ungoverned");
        let text = ran.out + &ran.err;
        assert_eq!(text.matches("are ungoverned").count(), 1, "{text}");
        assert!(text.contains("\u{fffd}[2J\\nWarning: x (pid"), "{text}");
        assert!(!text.contains('\x1b') && !text.contains("\nWarning: x"));
    }
    let report = node.run(HOLD_AS_JSON, "").json();
    assert_eq!(report["ungoverned"].as_array().unwrap().len(), jobs.len());
}

#[test]
fn an_mps_server_and_gpuwfqs_own_workers_are_not_ungoverned() {
    let node = Node::with_cuda(WEIGHTS);
    let _mps_server = named(&node, "nvidia-cuda-mps");
    // It waits for a request on its socket, and has not opened the fake yet.
    let (_ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut worker = std::process::Command::new(BINARY);
    worker.arg0("gpuwfq").arg("nvml-worker");
    let worker = Running::start(worker.stdin(Stdio::from(std::os::fd::OwnedFd::from(theirs))));
    node.occupy(0, None, worker.0.id());

    let server = node.serve("");
    let job = node.burner("job", "training", 1, 100, "runs = 1");
    node.run(&format!("submit {job}"), "").exits(0);
    node.occupy(0, None, server.children()[0]);

    let status = node.status();
    assert_eq!(of_each(&status, "/escape"), json!([null, null]));
    assert!(warnings_with(&status, "ungoverned").is_empty());
    node.run("metrics", "")
        .says("gpuwfq_gpu_ungoverned_processes{gpu=\"0\"} 0");
    assert_eq!(node.run(HOLD_AS_JSON, "").json()["ungoverned"], json!([]));
}

#[test]
fn a_governed_programs_idle_context_on_another_gpu_is_no_alarm() {
    let mut node = Node::with_gpus(&["H100-80GB"; 2]);
    node.add_cuda();
    node.apply(WEIGHTS);
    let rank = start_on_gpu(&node, &mut node.client("inference", "linked hoard"));
    node.occupy(1, None, rank.0.id());
    until(|| {
        let status = node.status();
        let process = &status["gpus"][1]["processes"][0];
        assert_eq!(process["governed"], false);
        process["class"] == "inference" && warnings_with(&status, "ungoverned").is_empty()
    });
}

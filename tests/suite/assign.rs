//! `assign`, and the Slurm prologs that call it.

use crate::marker::{SERVE, TRAIN, policy};
use crate::rig::cgroup::Cgroups;
use crate::rig::cuda::WEIGHTS;
use crate::rig::packets::Tap;
use crate::rig::{BINARY, CLIENT, Node, Ran, edit, until};
use serde_json::json;
use std::fs;

#[test]
#[ignore = "needs root"]
fn an_assigned_cgroup_outranks_the_rules_until_it_disappears() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let root = &cgroups.name;
    let policy = policy(&cgroups);
    node.run(&format!("assign serve --cgroup {root}"), "")
        .exits(1)
        .says("no policy");
    node.apply(&policy);
    node.run(&format!("assign serv --cgroup {root}"), "")
        .exits(2)
        .says("did you mean");
    node.run(&format!("assign serve --cgroup {root}/nothing"), "")
        .exits(1)
        .says("no cgroup");
    for outside in ["/", "..", "a/../.."] {
        node.run(&format!("assign serve --cgroup {outside}"), "")
            .exits(2);
    }

    let tap = Tap::on(&node.client, "eth0");
    let dscp = |cgroup| tap.dscp(&cgroups.socket(cgroup, &node.ns), CLIENT, 9, 0);
    let assign = |words: &str| {
        node.run(&format!("assign {words} --json"), "")
            .exits(0)
            .json()["changed"]
            .clone()
    };
    assert_eq!(
        [0; 2].map(|_| assign(&format!("train --cgroup /{root}/train/"))),
        [true, false]
    );
    assert_eq!(dscp("train/sidecar"), TRAIN);
    assign(&format!("--release --cgroup {root}/train"));
    assert_eq!(dscp("train/sidecar"), SERVE);

    assign(&format!(
        "serve --cgroup {}",
        cgroups.make("job_1").parent().unwrap().display()
    ));
    node.apply(&edit(&policy, "weight = 100", "weight = 99"));
    assert_eq!(
        (
            dscp("job_1/step_0"),
            &node.status()["classes"]["serve"]["assigned"]
        ),
        (SERVE, &json!([format!("{root}/job_1")]))
    );
    let _agent = node.agent("");
    let before = node.map_entries()[0];
    cgroups.remove("job_1");
    until(|| node.map_entries()[0] == before - 1);
    assert_eq!(
        (
            dscp("job_1"),
            &node.status()["classes"]["serve"]["assigned"]
        ),
        (0, &json!([]))
    );
}

#[test]
#[ignore = "needs root"]
fn slurms_prologs_class_a_jobs_packets_and_gpu_time() {
    let classes = edit(WEIGHTS, "[class.inference]", "[class.serving]\ndscp = 'EF'")
        .replace("[class.training]", "[class.training]\ndscp = 'BE'");
    let node = Node::with_cuda(&(classes + "[[link]]\ninterface = 'eth0'\nrate = '1gbit'"));
    let cgroups = Cgroups::new();
    let in_step = |step: &str, script: &str| {
        let text = fs::read_to_string(format!(
            "{}/deploy/slurm/{script}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        let text = edit(
            &text,
            "PATH=",
            &format!("PATH={}:", BINARY.trim_end_matches("/gpuwfq")),
        );
        let script = format!(
            "echo 0 > {}\n{text}",
            cgroups.make(&format!("sEKNKTV3WPV500/{step}")).display()
        );
        Ran::from(
            node.command("sh")
                .args(["-c", &script])
                .env("SLURM_JOB_PARTITION", "serving"),
            "",
        )
        .exits(0)
    };
    in_step("step_extern/slurm", "prolog.sh");
    in_step("step_0/user/task_0", "task-prolog.sh").says("export GPUWFQ_CLASS=serving\n");
    let socket = cgroups.socket("sEKNKTV3WPV500/step_0/user/task_0", &node.ns);
    assert_eq!(
        Tap::on(&node.client, "eth0").dscp(&socket, CLIENT, 9, 0),
        SERVE
    );
}

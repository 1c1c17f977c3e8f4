//! `run`, the launcher and `preempt` on a state folder that a later release has written.

use crate::rig::{Node, Ran, edit};
use serde_json::{Value, json};
use std::fs;

const POLICY: &str = "version = 1
default_class = 'training'
[class.inference]
weight = 100
users = ['daemon']
[class.training]
weight = 10
gpu_memory = '100MiB'
[[gpu]]
devices = [0]
reserve = 'inference'
";

fn node() -> Node {
    let mut node = Node::with_gpus(&["H100-80GB"; 2]);
    node.add_cuda();
    node.apply(POLICY);
    node
}

fn edit_state(node: &Node, edit: impl FnOnce(&mut Value)) {
    let text = fs::read_to_string(node.file("state/state.json")).unwrap();
    let mut state = serde_json::from_str(&text).unwrap();
    edit(&mut state);
    node.write("state/state.json", &state.to_string());
}

fn store_text(node: &Node, text: &str) {
    edit_state(node, |state| state["current"]["text"] = text.into());
}

#[track_caller]
fn assert_clients_follow_the_policy(node: &Node) {
    let printed = node.run("run --strict --print-env", "").exits(0);
    printed.says("CUDA_VISIBLE_DEVICES=1\n");
    node.run_client("training", "linked hoard").says("/100\n");
    let job = node.burner("job", "training", 1, 1, "buffer.big.count = 30_000_000");
    let launch = node.run(&format!("launch {job}"), "");
    launch.exits(1).says("of its 100.00 MiB");
    node.run("preempt training --release", "").exits(0);
}

#[test]
fn unknown_keys_and_values_are_passed_over_with_a_warning() {
    let node = node();
    // The first release does not write this.
    fs::remove_file(node.file("state/clients.json")).unwrap();
    let additions = [
        ("version = 1", "version = 1\nnew = 1", "new"),
        ("version = 1", "version = 1\ngpu_gate = 'new'", "gpu_gate"),
        ("version = 1", "version = 2", "version"),
        (
            "weight = 10\n",
            "weight = 10\nmatch.new = [1]\n",
            "class.training.match.new",
        ),
        ("weight = 100", "weight = 'new'", "class.inference.weight"),
        ("'100MiB'", "'new'", "class.training.gpu_memory"),
        ("devices = [0]", "devices = [0]\nnew = true", "gpu.new"),
        ("devices = [0]", "devices = [0]\nmig = 'new'", "gpu.mig"),
        ("[[gpu]]", "[new]\nkey = 1\n[[gpu]]", "new"),
    ];
    for (old, new, key) in additions {
        let text = edit(POLICY, old, new);
        node.run("validate -", &text).exits(2);
        store_text(&node, &text);
        assert_clients_follow_the_policy(&node);
        let ran = node.run("run --strict true", "").exits(0);
        ran.says(&format!("stored policy ({key})"));
    }
}

#[test]
fn a_later_state_file_gives_way_to_what_was_published_for_clients() {
    let node = node();
    edit_state(&node, |state| *state = json!({ "version": 2, "new": [] }));
    assert_clients_follow_the_policy(&node);

    let published = include_str!("../formats/clients-1.json");
    node.write("state/clients.json", published);
    let class = node.run("run --strict printenv GPUWFQ_CLASS", "").exits(0);
    assert_eq!(class.out, "inference\n");
}

#[test]
fn a_later_state_file_is_read_as_far_as_it_is_known() {
    let node = node();
    fs::remove_file(node.file("state/clients.json")).unwrap();
    edit_state(&node, |state| {
        state["version"] = 2.into();
        state["history"] = "new".into();
    });
    assert_clients_follow_the_policy(&node);
    edit_state(&node, |state| state["current"] = Value::Null);
    let ran = node.run("run --strict true", "").exits(125);
    ran.says("no policy is applied");
}

#[test]
#[ignore = "needs root"]
fn what_is_passed_over_admits_nobody_more() {
    let node = node();
    let job = node.burner("job", "inference", 1, 1, "");
    let _server = node.serve("--group nogroup");
    // What was published for clients is then out of date, and would admit anyone.
    node.apply(&edit(POLICY, "users = ['daemon']", ""));
    for access in [
        "users = ['daemon']\nnew = 1",
        "users = 'nobody'",
        "users = [{ new = 'nobody' }]",
        "groups = ['ldap:nogroup']",
    ] {
        store_text(&node, &edit(POLICY, "users = ['daemon']", access));
        let run = Ran::from(&mut node.as_nobody("run --class inference true"), "");
        run.exits(125).says("may not claim");
        let submit = Ran::from(&mut node.as_nobody(&format!("submit {job}")), "");
        submit.exits(1).says("may not claim");
    }
}

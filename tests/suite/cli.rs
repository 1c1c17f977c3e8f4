//! What scripts rely on: exit codes, JSON and stored formats.

use crate::rig::{BINARY, DSCP_ONLY, EXAMPLE, Node, Ran, edit};
use std::fs;
use std::process::Command;

fn offline(arguments: &str, input: &str) -> Ran {
    Ran::from(Command::new(BINARY).args(arguments.split(' ')), input)
}

#[test]
fn validate_reports_the_division() {
    let report = offline("validate - --json", EXAMPLE).exits(0).json();
    assert_eq!(report["schema"], 1);
    assert_eq!(
        report["links"][0]["classes"]["inference"]["busy_bps"],
        754_545_454
    );
    offline("validate -", EXAMPLE)
        .exits(0)
        .says("755 Mbit/s")
        .says("is valid");
}

#[test]
fn failures_are_json_too() {
    let failure = offline("--json validate -", &edit(EXAMPLE, "ceil", "ciel"))
        .exits(2)
        .json();
    assert_eq!(failure["error"]["problems"][0]["line"], 10);
    assert!(
        failure["error"]["message"]
            .as_str()
            .unwrap()
            .starts_with("<stdin>:10: class.inference.ciel: unknown key")
    );
    for usage in [
        "aply --json",
        "apply --json",
        "apply - --disruptive everything --json",
    ] {
        assert!(offline(usage, "").exits(2).json()["error"]["message"].is_string());
    }
}

#[test]
fn unreadable_policies_exit_2() {
    offline("validate /nonexistent", "")
        .exits(2)
        .says("cannot read it");
    offline("validate /", "").exits(2).says("cannot read it");
    offline("validate /dev/zero", "")
        .exits(2)
        .says("limit of 4 MiB");
    offline("validate /bin/true", "").exits(2).says("not UTF-8");
    offline("validate -", "").exits(2).says("version: missing");
    assert!(
        !offline("validate /no\x1b[2Jfile", "")
            .exits(2)
            .err
            .contains('\x1b')
    );
}

#[test]
#[ignore = "needs root"]
fn an_invalid_policy_touches_nothing() {
    let node = Node::new();
    let before = node.snapshot();
    node.run("apply -", &edit(EXAMPLE, "\"BE\"", "\"EF\""))
        .exits(2);
    assert_eq!(fs::read_dir(&node.dir).unwrap().count(), 0);
    // Only the node knows that 1% of a veth is too little.
    node.run(
        "apply -",
        &edit(EXAMPLE, "rate = \"1gbit\"", "rate = \"1%\""),
    )
    .exits(2)
    .says("exceeds the 100 Mbit/s");
    assert_eq!(node.snapshot(), before);
}

#[test]
#[ignore = "needs root"]
fn state_format_1_opens_whole() {
    let node = Node::new();
    fs::create_dir(node.dir.path().join("state")).unwrap();
    fs::write(
        node.dir.path().join("state/state.json"),
        include_str!("../formats/state-1.json"),
    )
    .unwrap();
    let status = node.status();
    assert_eq!(
        (&status["weights"]["inference"]["policy"], &status["drift"]),
        (&200.into(), &true.into())
    );
    node.run("rollback", "").exits(0);
    let status = node.status();
    assert_eq!(
        (&status["weights"]["inference"]["policy"], &status["drift"]),
        (&100.into(), &false.into())
    );
}

#[test]
#[ignore = "needs root"]
fn newer_state_is_refused_and_damaged_state_is_set_aside() {
    let node = Node::new();
    node.apply(DSCP_ONLY);
    let path = node.dir.path().join("state/state.json");
    fs::write(&path, "{\"version\": 99}").unwrap();
    node.run("apply -", DSCP_ONLY)
        .exits(1)
        .says("upgrade gpuwfq");
    fs::write(&path, "{\"version\": 1, \"gener").unwrap();
    node.run("status", "").exits(1).says("is damaged");
    node.run("apply -", DSCP_ONLY)
        .exits(0)
        .says("stored state is damaged");
    assert!(path.with_extension("json.damaged").exists());
    assert_eq!(node.status()["drift"], false);
    node.run("rollback", "").exits(1).says("no earlier policy");
}

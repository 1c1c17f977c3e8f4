//! `-v`, `GPUWFQ_LOG` and the agent's log.

use crate::rig::agent::{Agent, get};
use crate::rig::{BINARY, DSCP_ONLY, Node, Ran};
use serde_json::Value;
use std::fs;
use std::process::Command;

/// The record that `validate` logs at the level of `-v`.
const READ: &str = "read the policy";

/// Runs gpuwfq with `GPUWFQ_LOG` as given, empty folders, and a policy on standard input.
fn offline(log: Option<&str>, arguments: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(arguments)
        .env("GPUWFQ_STATE_DIR", folder.path())
        .env("GPUWFQ_RUN_DIR", folder.path())
        .env_remove("GPUWFQ_LOG");
    if let Some(log) = log {
        command.env("GPUWFQ_LOG", log);
    }
    Ran::from(&mut command, DSCP_ONLY)
}

/// Returns the `fields` of each record of a JSON log.
fn json_records(log: &str) -> Vec<Value> {
    let mut records = Vec::new();
    for line in log.lines() {
        let record: Value = serde_json::from_str(line).expect(line);
        for key in ["timestamp", "level", "target"] {
            assert!(record[key].is_string(), "no {key} in {line}");
        }
        records.push(record["fields"].clone());
    }
    records
}

#[test]
fn the_flag_works_anywhere_and_writes_only_to_standard_error() {
    let quiet = offline(None, &["validate", "-", "--json"]).exits(0);
    assert_eq!(quiet.err, "");
    for arguments in [
        ["-v", "validate", "-", "--json"],
        ["validate", "-", "--json", "-vv"],
        ["validate", "--verbose", "-", "--json"],
    ] {
        let verbose = offline(None, &arguments).exits(0);
        assert!(verbose.err.contains(READ), "{arguments:?}");
        assert_eq!(verbose.out, quiet.out);
    }
}

#[test]
fn the_variable_chooses_levels_and_modules() {
    for (variable, shown) in [
        ("info", true),
        ("cli=debug", true),
        ("gpuwfq::cli::validate", true),
        ("", false),
        ("warn", false),
        ("net=trace,shim", false),
        ("debug,cli=off", false),
    ] {
        let ran = offline(Some(variable), &["validate", "-"]).exits(0);
        assert_eq!(ran.err.contains(READ), shown, "{variable:?}: {}", ran.err);
        assert!(!ran.err.contains("is ignored"), "{}", ran.err);
    }
}

#[test]
fn a_bad_variable_is_explained_and_stops_nothing() {
    let ran = offline(Some("net=loud"), &["validate", "-", "--json", "-v"])
        .exits(0)
        .says("warning: GPUWFQ_LOG is ignored: \"loud\" is not a level; write off, error")
        .says(READ);
    assert_eq!(ran.json()["valid"], true);
}

#[test]
fn run_hands_on_its_level_and_leaves_the_programs_arguments_alone() {
    let script = "echo \"${GPUWFQ_LOG-unset} $1\"";
    let program = ["sh", "-c", script, "sh", "-v"];
    for (ours, expected) in [
        (&["run", "--"][..], "unset -v\n"),
        (&["run"], "unset -v\n"),
        (&["run", "-vv", "--"], "debug -v\n"),
        (&["-vv", "run", "--"], "debug -v\n"),
    ] {
        let ran = offline(None, &[ours, &program].concat()).exits(0);
        assert_eq!(ran.out, expected, "{ours:?}");
        let logged = ran.err.contains("starting the program");
        assert_eq!(logged, ours.contains(&"-vv"), "{}", ran.err);
        assert!(!ran.err.contains("echo"), "arguments can hold secrets");
    }
}

#[test]
fn bad_usage_of_run_keeps_its_own_exit_code_after_the_flag() {
    offline(None, &["-vv", "run", "--no-such-flag"]).exits(125);
    offline(None, &["-vv", "status", "--no-such-flag"]).exits(2);
}

#[test]
fn a_name_cannot_steer_the_terminal_or_forge_a_record() {
    let name = "no\x1b[2Jsuch\nforged";
    let ran = offline(None, &["run", "-v", "--", name]).exits(127);
    let mut lines = ran.err.lines();
    let record = lines.find(|line| line.contains("starting the program"));
    assert!(record.unwrap().contains("forged"), "{}", ran.err);
    assert!(!ran.err.contains('\x1b'));
}

#[test]
fn the_agents_last_words_are_a_json_line_too() {
    let arguments = ["agent", "--log-format", "json", "--policy", "-"];
    let ran = offline(Some("loud"), &arguments).exits(2);
    let records = json_records(&ran.err);
    assert_eq!(records[0]["event"], "warning");
    assert_eq!(records[1]["event"], "failed");
    assert_eq!(
        records[1]["message"],
        "--policy takes a file, which is read again"
    );
    assert_eq!(ran.out, "");
}

#[test]
#[ignore = "needs root"]
fn the_agent_logs_changes_and_failures_unasked() {
    let node = Node::new();
    let path = node.write("policy.toml", DSCP_ONLY);
    let agent = node.agent(&format!("--policy {path}"));
    agent.says("+ eth0");
    node.write("policy.toml", "version = 1");
    agent.says("warning: ");
    agent.says("the last good policy stays");
    assert!(!agent.log().contains("INFO"), "{}", agent.log());

    fs::write(node.dir.path().join("state/state.json"), "{").unwrap();
    assert_eq!(get(&node.ns, "/metrics").unwrap().0, 500);
    agent.says("/metrics failed");
}

#[test]
#[ignore = "needs root"]
fn the_agent_logs_json_lines_on_request() {
    let node = Node::new();
    let path = node.write("policy.toml", DSCP_ONLY);
    let mut command = node.agent_command(&format!("--policy {path} --log-format json -v"));
    let agent = Agent::start(&node, &mut command);
    node.write("policy.toml", "version = 1");
    agent.says("the last good policy stays");

    let records = json_records(&agent.log());
    let has = |event: &str, key: &str, words: &str| {
        records.iter().any(|record| {
            let text = record[key].as_str().unwrap_or_default();
            record["event"] == event && text.contains(words)
        })
    };
    assert!(has("listening", "address", "127.0.0.1:9746"));
    assert!(has("changed", "object", "eth0"));
    assert!(has("warning", "message", "the last good policy stays"));
    assert!(agent.log().contains("applying the policy file"));
}

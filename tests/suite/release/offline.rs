//! The command line, the policy's keys, the role's variables and the commands that need no node.

use super::binary::{record, run_offline};
use super::interface::Interface;
use serde_json::{Value, json};
use std::fs;

const MIG_PARTED: &str = "version: v1
mig-configs:
  halves:
    - { devices: all, mig-enabled: true, mig-devices: { 3g.40gb: 2 } }
";

#[track_caller]
fn document(arguments: &str, input: &str, code: i32) -> Value {
    let document = run_offline(&format!("{arguments} --json"), input)
        .exits(code)
        .json();
    assert_eq!(document["schema"], 1);
    document
}

#[test]
fn every_command_and_flag_still_parses() {
    // Arguments are read in order, so `--help` at the end is reached only if the rest is accepted.
    run_offline("apply - --no-such-flag --help", "").exits(2);
    run_offline("apply - --disruptive no-such-value --json --help", "").exits(2);
    for line in record("command-lines.txt").lines() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let json = if line == "--json" { "" } else { "--json" };
        let ran = run_offline(&format!("{line} {json} --help"), "");
        assert_eq!(ran.code, Some(0), "gpuwfq {line}: {}", ran.err);
    }
    run_offline("--version", "").exits(0).says("gpuwfq ");
}

#[test]
fn every_policy_key_is_still_accepted() {
    let mut interface = Interface::default();
    for policy in ["every-key.toml", "other-keys.toml", "confirmed.toml"] {
        let report = document(&format!("validate {policy} --gpu-model H100-80GB"), "", 0);
        assert_eq!(report["valid"], true);
        interface.add_json("validate", &report);
    }
    interface.covers("json/validate.txt");
}

#[test]
fn bad_usage_and_bad_policies_keep_their_exit_codes_and_fields() {
    let mut interface = Interface::default();
    let policy = record("policies/first.toml").replace("weight = 100", "weight = 0");
    interface.add_json("invalid-policy", &document("validate -", &policy, 2));
    interface.add_json("bad-usage", &document("validate", "", 2));
    interface.covers("json/refusals.txt");
    run_offline("run --no-such-flag", "").exits(125);
}

#[test]
fn simulate_keeps_its_fields_and_its_default_workload() {
    let report = document("simulate first.toml --duration 200ms --sweep", "", 0);
    let mut interface = Interface::default();
    interface.add_json("simulate", &report);
    interface.covers("json/simulate.txt");

    let flags = "--rate 100 --request 4ms --step 100ms --micro-step 500us --seed 1";
    let spelt_out = document(
        &format!("simulate first.toml --duration 200ms {flags}"),
        "",
        0,
    );
    assert_eq!(report["workload"], spelt_out["workload"]);
}

#[test]
fn import_and_suggest_keep_their_fields() {
    let imported = document("import mig-parted - --config halves", MIG_PARTED, 0);
    run_offline("validate -", imported["policy"].as_str().unwrap()).exits(0);
    let mut interface = Interface::default();
    interface.add_json("import", &imported);

    let figures = [
        "a:penalty-per-ms=9,tokens=1,gpu-memory=1,kernel-ms=1 \
         b:penalty-per-ms=3,tokens=1,gpu-memory=1,kernel-ms=1",
        "a:delay-cost=6,gpu-hours=1 b:cluster-cost-per-hour=4,delay-hours=1,gpus=2",
    ];
    for figures in figures {
        let report = document(&format!("weight suggest {figures}"), "", 0);
        let suggestions = &report["suggestions"];
        let weights = json!([suggestions[0]["weight"], suggestions[1]["weight"]]);
        assert_eq!(weights, json!([30, 10]));
        interface.add_json("weight-suggest", &report);
    }
    interface.covers("json/import-and-suggest.txt");
}

#[test]
fn the_roles_variables_keep_their_defaults_and_are_still_read() {
    let ansible = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/ansible");
    let read = |path: &str| fs::read_to_string(format!("{ansible}/{path}")).unwrap();
    let parse = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    let mut tasks = String::new();
    for path in glob::glob(&format!("{ansible}/roles/gpuwfq/tasks/*.yml")).unwrap() {
        tasks += &fs::read_to_string(path.unwrap()).unwrap();
    }

    let defaults = parse(&read("roles/gpuwfq/defaults/main.yml"));
    for (name, default) in parse(&record("role-defaults.yml")).as_object().unwrap() {
        assert_eq!(&defaults[name], default, "the default of {name}");
        assert!(has_word(&tasks, name), "no task reads {name}");
    }
    for name in record("playbook-variables.txt").lines() {
        assert!(has_word(&read("rollout.yml"), name), "{name} is not read");
    }
}

fn has_word(text: &str, wanted: &str) -> bool {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .any(|word| word == wanted)
}

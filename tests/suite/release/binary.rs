//! The binary under test, and the folder of records that it is held to.

use crate::rig::{BINARY, Node, Ran, Running};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub fn path() -> PathBuf {
    match std::env::var_os("GPUWFQ_TEST_BINARY") {
        Some(other) => other.into(),
        None => BINARY.into(),
    }
}

pub fn record_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/formats/52799fc")
        .join(name)
}

#[track_caller]
pub fn record(name: &str) -> String {
    fs::read_to_string(record_path(name)).unwrap_or_else(|error| panic!("read {name}: {error}"))
}

/// Arguments are split at spaces, and name the recorded policies by their bare names.
fn with_arguments(mut command: Command, arguments: &str) -> Command {
    command.args(arguments.split_whitespace());
    command.current_dir(record_path("policies"));
    command
}

/// Runs a command that reads and changes nothing of the node.
pub fn run_offline(arguments: &str, input: &str) -> Ran {
    let mut command = with_arguments(Command::new(path()), arguments);
    Ran::from(&mut command, input)
}

pub fn command(node: &Node, arguments: &str) -> Command {
    with_arguments(node.command(path()), arguments)
}

pub fn run(node: &Node, arguments: &str) -> Ran {
    Ran::from(&mut command(node, arguments), "")
}

pub fn start(node: &Node, arguments: &str) -> Running {
    let mut command = command(node, arguments);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    Running(command.spawn().unwrap())
}

#[track_caller]
pub fn status(node: &Node) -> Value {
    run(node, "status --json").exits(0).json()
}

/// Starts an agent that has no cluster to watch.
pub fn start_agent(node: &Node, flags: &str) -> Running {
    node.ns.sh("ip link set lo up");
    let mut agent = command(node, &format!("agent {flags}"));
    agent.env_remove("KUBECONFIG");
    agent.env_remove("KUBERNETES_SERVICE_HOST");
    agent.stdout(Stdio::piped()).stderr(Stdio::null());
    Running(agent.spawn().unwrap())
}

//! Ungoverned GPU processes: who names them, why they escape, and whose time is whose.

mod causes;
mod reports;
mod time;

use crate::rig::{Node, Running};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

/// Starts a program that prints a line once it is ready and then waits, and lists it on GPU 0.
fn start_on_gpu(node: &Node, command: &mut Command) -> Running {
    let mut program = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut line = String::new();
    let mut output = BufReader::new(program.0.stdout.take().unwrap());
    output.read_line(&mut line).unwrap();
    assert!(!line.is_empty(), "{command:?} ended");
    node.occupy(0, None, program.0.id());
    program
}

/// Returns a field of each process on GPU 0. `pointer` is like `/escape/cause`.
fn of_each(status: &Value, pointer: &str) -> Value {
    let processes = status["gpus"][0]["processes"].as_array().unwrap();
    let field = |process: &Value| process.pointer(pointer).cloned().unwrap_or_default();
    processes.iter().map(field).collect()
}

/// Returns the warnings of a JSON document that have these words.
fn warnings_with(document: &Value, words: &str) -> Vec<String> {
    let all: Vec<String> = serde_json::from_value(document["warnings"].clone()).unwrap();
    all.into_iter().filter(|one| one.contains(words)).collect()
}

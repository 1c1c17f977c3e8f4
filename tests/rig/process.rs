//! Programs that a test has run to their end, or has left running.

use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpuwfq");

/// What a finished program did. Its checks return `self`, so that they chain.
#[derive(Debug)]
pub struct Ran {
    /// The exit code, or `None` after a signal.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn from(command: &mut Command, input: &str) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("start {command:?}: {error}; `tests/run setup` installs tools"),
        };
        // A program may exit without reading its input.
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code(),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.out, self.err);
        self
    }

    /// Checks that either output has these words.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let found = self.out.contains(words) || self.err.contains(words);
        assert!(found, "no {words:?} in\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.out) {
            Ok(document) => document,
            Err(error) => panic!("{error} in\n{}\n{}", self.out, self.err),
        }
    }
}

/// A child that is killed when dropped.
pub struct Running(pub Child);

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("start {command:?}: {error}"),
        }
    }

    /// Waits for a line of its standard output, which must be a pipe.
    pub fn first_line(&mut self) -> String {
        let output = BufReader::new(self.0.stdout.as_mut().unwrap());
        output.lines().next().unwrap().unwrap()
    }

    /// Returns the ids of its own children.
    pub fn children(&self) -> Vec<u32> {
        let parent = format!("\nPPid:\t{}\n", self.0.id());
        let mut children = Vec::new();
        for entry in std::fs::read_dir("/proc").unwrap().flatten() {
            let status = std::fs::read_to_string(entry.path().join("status"));
            if status.is_ok_and(|status| status.contains(&parent))
                && let Ok(pid) = entry.file_name().to_string_lossy().parse()
            {
                children.push(pid);
            }
        }
        children
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

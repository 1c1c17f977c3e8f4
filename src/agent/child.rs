//! Reading the GPUs is left to a process of its own, so that NVML's memory, leaks and hangs are never the agent's.

use anyhow::{Context, Result, bail, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde_json::Value;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// NVML takes seconds to start on a large node.
pub const PATIENCE: Duration = Duration::from_secs(25);

/// Runs one of our own commands that only reads, and returns its JSON.
pub fn ask(arguments: &[&str]) -> Result<Value> {
    let mut answer = File::from(memfd_create("gpuwfq", MFdFlags::MFD_CLOEXEC)?);
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("gpuwfq")
        .args(arguments)
        .arg("--json")
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let mut child = command
        .stdout(answer.try_clone()?)
        .spawn()
        .context("start a reader")?;
    let began = Instant::now();
    while child.try_wait()?.is_none() {
        if began.elapsed() > PATIENCE {
            _ = child.kill().and(child.wait());
            bail!("reading the node took over {PATIENCE:?}; is the GPU driver stuck?");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    answer.rewind()?;
    let answer: Value =
        serde_json::from_reader(BufReader::new(answer)).context("the reader died")?;
    ensure!(
        answer["error"].is_null(),
        "{}",
        answer["error"]["message"].as_str().unwrap_or_default()
    );
    Ok(answer)
}

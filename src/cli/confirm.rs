//! `confirm`, and the process that rolls back without it.

use super::output::Output;
use crate::reconcile::pending;
use crate::reconcile::plan::Change;
use crate::store::Store;
use anyhow::{Context, Result};
use serde_json::json;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, hide = true)]
    timer: bool,
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let store = Store::from_env();
    if args.timer {
        wait_for_starter()?;
        return pending::keep_watch(&store);
    }
    let changed = pending::confirm(&store)?;
    let changes = changed.then(|| Change {
        action: "change",
        target: "policy".into(),
        detail: "confirmed".into(),
    });
    out.finish(
        &json!({ "changed": changed, "changes": changes.as_slice(), "warnings": [] }),
        || {
            if changed {
                "Confirmed."
            } else {
                "Nothing is waiting to be confirmed."
            }
            .into()
        },
    )
}

/// In a session of its own and with none of our output, so that a dropped connection neither ends it nor waits for it.
pub fn detached(command: &mut Command) -> &mut Command {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // SAFETY: one system call, which is safe after a fork.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) }
}

/// Comes before the change, so that no moment is unguarded. The timer sets to work when the result is dropped.
pub fn start_timer() -> Result<ChildStdin> {
    start_timer_with(&["confirm", "--timer"], "rollback timer")
}

/// A timer's first step. Returns when the command that started it has finished or died.
pub fn wait_for_starter() -> io::Result<()> {
    io::stdout().write_all(b"\n")?;
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

/// Starts one of our own commands, which must begin with [`wait_for_starter`].
pub fn start_timer_with(arguments: &[&str], name: &str) -> Result<ChildStdin> {
    let start = |command: &mut Command| -> Result<ChildStdin> {
        let mut timer = detached(command)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        timer
            .stdout
            .take()
            .context("no pipe")?
            .read_exact(&mut [0])?;
        timer.stdin.take().context("no pipe")
    };
    // systemd can end all that a login or a unit started, unless it is in a scope of its own.
    let in_scope = || {
        let description = format!("--description=gpuwfq {name}");
        let scope = [
            "--scope",
            "--quiet",
            "--collect",
            "--no-ask-password",
            &description,
        ];
        start(
            Command::new("systemd-run")
                .args(scope)
                .arg(std::env::current_exe()?),
        )
    };
    let scoped = Path::new("/run/systemd/system")
        .exists()
        .then(in_scope)
        .and_then(Result::ok);
    scoped
        .map_or_else(|| start(Command::new("/proc/self/exe").arg0("gpuwfq")), Ok)
        .with_context(|| format!("start the {name}"))
}

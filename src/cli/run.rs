//! `run`: replaces this process with a program, in the environment that governs it.
//!
//! The exit code is then the program's, so our own failures use the codes that `env` does.

use super::output::{self, Output};
use super::{exit, stdout};
use crate::gpu::probe;
use crate::printable;
use crate::run::{self, Setting, programs};
use crate::sched::WARNED_VARIABLE;
use crate::store::Store;
use anyhow::{Result, anyhow, bail};
use clap::ValueHint;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use tracing::info;

pub const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Args {
    /// The program's class [default: that of this process's cgroup]
    #[arg(long)]
    class: Option<String>,
    /// Give it only this one of the class's devices, counted from 0
    #[arg(long, value_name = "N")]
    instance: Option<usize>,
    /// Refuse to start it ungoverned
    #[arg(long)]
    strict: bool,
    /// Print the variables as NAME=VALUE lines, and run nothing
    #[arg(long, conflicts_with = "program")]
    print_env: bool,
    /// Put `export` before each, and quote it for a shell
    #[arg(long, conflicts_with = "program")]
    export: bool,
    /// Print the devices that CUDA offers this process, for the gpuwfq that started it
    #[arg(long, hide = true, conflicts_with = "program")]
    probe: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present_any = ["print_env", "probe"])]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

/// Returns an exit code only if there is no program, or it could not be started.
pub fn run(args: &Args, out: Output) -> u8 {
    match try_run(args, out) {
        Ok(code) => code,
        Err(error) => {
            exit::report_failure(out, &error);
            OWN_FAILURE
        }
    }
}

fn try_run(args: &Args, out: Output) -> Result<u8> {
    if args.probe {
        stdout::write_line(&probe::answer()?)?;
        return Ok(exit::DONE);
    }
    let mut setting = run::prepare(&Store::from_env(), args.class.as_deref(), args.instance)?;
    if let Some(why) = &setting.ungoverned {
        if args.strict {
            bail!("{why}, and --strict forbids running ungoverned");
        }
        let warning = format!("{why}, so the program runs ungoverned");
        setting.warnings.push(warning);
    }
    output::warn(&setting.warnings);

    let Some((program, arguments)) = args.program.split_first() else {
        if !out.json {
            check_printable(&setting)?;
        }
        out.finish(&setting, || variable_lines(&setting, args))?;
        return Ok(exit::DONE);
    };
    let error = exec(program, arguments, setting);
    exit::report_failure(out, &anyhow!("run {}: {error}", program.display()));
    match error.kind() {
        io::ErrorKind::NotFound => Ok(NOT_FOUND),
        _ => Ok(CANNOT_RUN),
    }
}

/// Returns only on failure.
fn exec(program: &OsStr, arguments: &[OsString], setting: Setting) -> io::Error {
    // The arguments may hold a secret, so they are not logged.
    info!(program = %program.display(), class = setting.class, "starting the program");
    let mut command = Command::new(program);
    command.args(arguments).envs(setting.environment);
    // `preempt --signal` tells the top-level program from its children by this variable.
    if let Some((_, start_time)) = crate::store::process::parent_and_start_time(std::process::id())
    {
        command.env(programs::STARTED_VARIABLE, start_time);
    }
    if setting.ungoverned.is_some() {
        command.env(WARNED_VARIABLE, "1");
    } else {
        command.env_remove(WARNED_VARIABLE);
    }
    command.exec()
}

/// Whoever reads the lines would take a line break in a value for the start of another variable.
fn check_printable(setting: &Setting) -> Result<()> {
    for (name, value) in &setting.environment {
        if value.contains(printable::steers) {
            bail!("print {name}: {value:?} has a control character; take it out, or use --json");
        }
    }
    Ok(())
}

fn variable_lines(setting: &Setting, args: &Args) -> String {
    let mut lines = Vec::new();
    for (name, value) in &setting.environment {
        if args.export {
            lines.push(format!("export {name}={}", shell_quoted(value)));
        } else {
            lines.push(format!("{name}={value}"));
        }
    }
    lines.join("\n")
}

fn shell_quoted(value: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/:,._+-=".contains(&byte);
    if value.bytes().all(is_plain) {
        value.into()
    } else {
        format!("'{}'", value.replace('\'', r"'\''"))
    }
}

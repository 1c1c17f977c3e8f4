//! `run`.

use super::output::{self, Output};
use crate::gpu::probe;
use crate::run::{self, programs};
use crate::store::Store;
use anyhow::{Result, anyhow};
use clap::ValueHint;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// As `env` has them.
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
    #[arg(trailing_var_arg = true, required_unless_present_any = ["print_env", "probe"], value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

/// Returns only if there is no program, or it could not be started.
pub fn run(args: &Args, out: Output) -> u8 {
    let (code, error) = match start(args, out) {
        Ok(None) => return 0,
        Ok(Some(error)) => {
            let code = if error.kind() == std::io::ErrorKind::NotFound {
                NOT_FOUND
            } else {
                CANNOT_RUN
            };
            (code, anyhow!("run {}: {error}", args.program[0].display()))
        }
        Err(error) => (OWN_FAILURE, error),
    };
    super::fail(out, &error);
    code
}

fn start(args: &Args, out: Output) -> Result<Option<std::io::Error>> {
    if args.probe {
        println!("{}", probe::answer()?);
        return Ok(None);
    }
    let mut setting = run::prepare(&Store::from_env(), args.class.as_deref(), args.instance)?;
    if let Some(why) = &setting.ungoverned {
        anyhow::ensure!(
            !args.strict,
            "{why}, and --strict forbids running ungoverned"
        );
        setting
            .warnings
            .push(format!("{why}, so the program runs ungoverned"));
    }
    output::warn(&setting.warnings);
    let Some((program, arguments)) = args.program.split_first() else {
        let line = |(name, value): (&&str, &String)| match value
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"/:,._+-=".contains(&it))
        {
            _ if !args.export => format!("{name}={value}"),
            true => format!("export {name}={value}"),
            false => format!("export {name}='{}'", value.replace('\'', r"'\''")),
        };
        return out
            .finish(&setting, || {
                setting
                    .environment
                    .iter()
                    .map(line)
                    .collect::<Vec<_>>()
                    .join("\n")
            })
            .map(|()| None);
    };
    let started =
        programs::origin(std::process::id()).map(|(_, start)| (programs::STARTED_VARIABLE, start));
    Ok(Some(
        Command::new(program)
            .args(arguments)
            .envs(setting.environment)
            .envs(started)
            .exec(),
    ))
}

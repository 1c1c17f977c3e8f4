//! Arguments in, a table or JSON out.

mod agent;
mod change;
mod confirm;
mod demo;
mod doctor;
mod eviction;
mod experiment;
#[cfg(test)]
mod generated;
mod gpu_tables;
mod import;
mod launch;
mod metrics;
mod output;
mod preempt;
mod run;
mod slices;
mod status;
mod tune;
mod validate;
mod weight;

use crate::policy::Invalid;
use crate::reconcile::BetweenStates;
use crate::reconcile::Target;
use anyhow::Result;
use clap::{Parser, Subcommand};
use output::Output;
use serde_json::json;
use std::process::ExitCode;

const AFTER_HELP: &str = "\
Exit codes:
  0  Done, whether or not anything changed
  1  Failed; the node is as it was
  2  Bad usage or an invalid policy; nothing was touched
  3  `plan --exit-code` found changes
  4  The node is between states; the message says what to do

Environment:
  GPUWFQ_STATE_DIR  What outlives a reboot [default: /var/lib/gpuwfq]
  GPUWFQ_RUN_DIR    The lock, the GPU queue and the socket [default: /run/gpuwfq]";

/// Make a GPU node that runs both training and inference obey one policy
#[derive(Parser)]
#[command(name = "gpuwfq", version, after_long_help = AFTER_HELP)]
struct Cli {
    /// Print one JSON document on standard output, on failure too
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure the example policy's effect in throwaway namespaces
    Demo,
    /// Check what this node supports, and what would defeat shaping
    Doctor(doctor::Args),
    /// Check a policy offline, without root
    Validate(validate::Args),
    /// Print what `apply` would change, and write nothing
    Plan(change::PlanArgs),
    /// Make the node match a policy
    Apply(change::ApplyArgs),
    /// Keep an apply that was made with --confirm-within
    Confirm(confirm::Args),
    /// Show each class's weight, traffic and GPUs, and any drift
    Status(status::Args),
    /// Go back one policy, or undo an interrupted change
    Rollback(change::Leave),
    /// Take away what gpuwfq put on the node, and nothing else
    Remove(change::Leave),
    /// Apply the last confirmed policy; made for boot
    Restore(change::Leave),
    /// Keep the policy true as pods, cgroups and links come and go
    ///
    /// It watches Kubernetes when it runs in a pod or KUBECONFIG is set. Shaping and marking go on without it.
    Agent(agent::Args),
    /// Put a cgroup in a class until it disappears; made for Slurm prologs
    Assign(agent::AssignArgs),
    /// Change weights with no new policy, or work them out
    #[command(subcommand)]
    Weight(weight::Action),
    /// Take one step of the weight controller; made for cron
    Tune(tune::Args),
    /// Print `status` as Prometheus text
    Metrics(metrics::Args),
    /// Run an unmodified CUDA program under the GPU weights
    ///
    /// Exits as the program does. 125 is gpuwfq's own failure, 126 a program that cannot run, and 127 one not found.
    Run(run::Args),
    /// Hold a class off the GPUs for a time, and optionally free its GPU memory
    Preempt(preempt::Args),
    #[command(subcommand, hide = true)]
    Eviction(eviction::Helper),
    /// Run job files on the GPUs under the weights, or serve others' jobs
    Launch(launch::LaunchArgs),
    /// Send job files to `launch --serve`, and wait for them
    Submit(launch::SubmitArgs),
    /// Compare five GPU schedulers in a model, with no GPU
    Simulate(experiment::SimulateArgs),
    /// Compare five GPU schedulers on a real GPU, which it fills
    Bench(experiment::BenchArgs),
    /// Turn another tool's configuration into a policy
    #[command(subcommand)]
    Import(import::Format),
}

/// Arguments that are wrong only together. It exits 2.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let json = std::env::args_os()
                .take_while(|argument| argument != "--")
                .any(|argument| argument == "--json");
            if json && error.use_stderr() {
                _ = Output { json }
                    .document(&json!({ "error": { "message": error.to_string().trim() } }));
            }
            // Any other code could be taken for the program's.
            if error.use_stderr()
                && std::env::args_os()
                    .skip(1)
                    .find(|it| it != "--json")
                    .is_some_and(|it| it == "run")
            {
                _ = error.print();
                return run::OWN_FAILURE.into();
            }
            error.exit()
        }
    };
    let out = Output { json: cli.json };
    ExitCode::from(run(cli.command, out).unwrap_or_else(|error| fail(out, &error)))
}

fn run(command: Command, out: Output) -> Result<u8> {
    match command {
        Command::Plan(args) => return change::plan(&args, out),
        Command::Launch(args) => return launch::launch(&args, out),
        Command::Submit(args) => return launch::submit(&args, out),
        Command::Simulate(args) => experiment::simulate(&args, out),
        Command::Bench(args) => experiment::bench(&args, out),
        Command::Run(args) => return Ok(run::run(&args, out)),
        Command::Preempt(args) => preempt::run(&args, out),
        Command::Eviction(helper) => eviction::run(&helper),
        Command::Weight(action) => weight::run(&action, out),
        Command::Tune(args) => tune::run(&args, out),
        Command::Metrics(args) => metrics::run(&args, out),
        Command::Doctor(args) => return doctor::run(&args, out),
        Command::Agent(args) => agent::run(args, out),
        Command::Assign(args) => agent::assign(&args, out),
        Command::Confirm(args) => confirm::run(&args, out),
        Command::Restore(leave) => change::restore(&leave.disruptive, out),
        Command::Demo => demo::run(out),
        Command::Validate(args) => validate::run(&args, out),
        Command::Apply(args) => change::apply(&args, out),
        Command::Status(args) => status::run(&args, out),
        Command::Rollback(leave) => change::go_to(Target::Previous, &leave.disruptive, out),
        Command::Remove(leave) => change::go_to(Target::Nothing, &leave.disruptive, out),
        Command::Import(format) => import::run(&format, out),
    }?;
    Ok(0)
}

fn fail(out: Output, error: &anyhow::Error) -> u8 {
    let message = format!("{error:#}");
    let invalid = error.downcast_ref::<Invalid>();
    if out.json {
        let problems = invalid.map_or(&[][..], |invalid| &invalid.0);
        _ = out.document(&json!({ "error": { "message": message, "problems": problems } }));
    }
    if invalid.is_some() {
        message
            .lines()
            .for_each(|line| output::note(&format!("error: {line}")));
        return 2;
    }
    output::note(&format!("error: {message}"));
    if error.is::<BetweenStates>() {
        4
    } else {
        1 + u8::from(error.is::<Usage>())
    }
}

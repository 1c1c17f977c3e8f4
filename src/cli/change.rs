//! `plan`, `apply`, `rollback`, `restore` and `remove`.

use super::output::{self, Output};
use super::{confirm, eviction, slices, weight};
use crate::policy::Source;
use crate::reconcile;
use crate::reconcile::BetweenStates;
use crate::reconcile::Disruption;
use crate::reconcile::Outcome;
use crate::reconcile::Target;
use crate::reconcile::plan::Change;
use crate::store::Store;
use anyhow::Result;
use clap::ValueHint;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Leave {
    /// Allow changes that cannot be undone
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub disruptive: Vec<Disruption>,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The policy file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    policy: PathBuf,
    /// What messages and `status` call the policy [default: its path]
    #[arg(long)]
    name: Option<String>,
    /// Roll back after this long unless `confirm` follows, and refuse what cannot be undone
    #[arg(long, value_name = "TIME", value_parser = weight::time)]
    confirm_within: Option<Duration>,
    #[command(flatten)]
    leave: Leave,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    #[command(flatten)]
    apply: ApplyArgs,
    /// Exit 3 if there are changes
    #[arg(long)]
    exit_code: bool,
}

impl ApplyArgs {
    fn target(&self) -> Result<Target> {
        let source = Source::read(&self.policy)?;
        let source = Source {
            name: self.name.clone().unwrap_or(source.name),
            ..source
        };
        let policy = source.parse()?;
        Ok(Target::Policy(source, policy, self.confirm_within))
    }
}

pub fn plan(args: &PlanArgs, out: Output) -> Result<u8> {
    let outcome = reconcile::preview(
        &Store::from_env(),
        args.apply.target()?,
        &args.apply.leave.disruptive,
    )?;
    show(
        &outcome,
        &slices::draw(&outcome.layouts, false),
        "to make",
        out,
    )?;
    Ok(if args.exit_code && outcome.changed {
        3
    } else {
        0
    })
}

pub fn apply(args: &ApplyArgs, out: Output) -> Result<()> {
    let target = args.target()?;
    let timer = args
        .confirm_within
        .map(|_| confirm::start_timer())
        .transpose()?;
    let mut outcome = make(target, &args.leave.disruptive)?;
    // Printing to a connection that the change has cut can block for good.
    if timer.map(drop).is_some() && outcome.changed && outcome.pending.is_none() {
        outcome
            .warnings
            .push("this only mended the stored policy, so there is nothing to confirm".into());
    }
    tell(&outcome, out);
    Ok(())
}

pub fn restore(allowed: &[Disruption], out: Output) -> Result<()> {
    let outcome = make(Target::Restore, allowed)?;
    if !outcome.obstacles.is_empty() {
        let obstacles = outcome.obstacles.join("\n  ");
        let remedy = "The agent does the rest once it can, as does `restore`";
        return Err(BetweenStates(format!(
            "the policy is restored but for this:\n  {obstacles}\n{remedy}"
        ))
        .into());
    }
    tell(&outcome, out);
    Ok(())
}

pub fn go_to(target: Target, allowed: &[Disruption], out: Output) -> Result<()> {
    make(target, allowed).map(|outcome| tell(&outcome, out))
}

fn make(target: Target, allowed: &[Disruption]) -> Result<Outcome> {
    let store = Store::from_env();
    let removes = matches!(target, Target::Nothing);
    let mut outcome = reconcile::change(&store, target, allowed)?;
    // After any change, since a reboot ends the timer and not the weight.
    let timer = weight::start_timer(&store);
    outcome.warnings.extend(
        timer
            .err()
            .map(|error| format!("timed weights will last until the next change: {error}")),
    );
    eviction::follow_change(&store, removes, &mut outcome)?;
    Ok(outcome)
}

fn tell(outcome: &Outcome, out: Output) {
    // Exit 1 would say that the node is as it was.
    if let Err(error) = show(outcome, "", "made", out) {
        output::note(&format!(
            "warning: the change was made, but printing it failed: {error}"
        ));
    }
}

fn show(outcome: &Outcome, drawing: &str, tense: &str, out: Output) -> Result<()> {
    output::warn(&outcome.warnings);
    let pending = outcome
        .pending
        .as_ref()
        .map(|pending| format!("\nPending: {pending}."))
        .unwrap_or_default();
    out.finish(outcome, || match outcome.changes.len() {
        0 => format!("{drawing}No changes.{pending}"),
        1 => format!(
            "{drawing}{}1 change {tense}.{pending}",
            list(&outcome.changes)
        ),
        count => format!(
            "{drawing}{}{count} changes {tense}.{pending}",
            list(&outcome.changes)
        ),
    })
}

/// One line for each change, in the order that they are made.
pub fn list(changes: &[Change]) -> String {
    let width = changes
        .iter()
        .map(|change| change.target.chars().count())
        .max()
        .unwrap_or(0);
    let line = |Change {
                    action,
                    target,
                    detail,
                }: &Change| {
        let sign = match *action {
            "add" => '+',
            "remove" => '-',
            _ => '~',
        };
        format!("{sign} {target:width$}  {detail}\n")
    };
    changes.iter().map(line).collect()
}

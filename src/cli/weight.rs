//! `weight`.

use super::output::{self, Output};
use super::{Usage, change, confirm};
use crate::policy::units::{self, Weight};
use crate::reconcile;
use crate::reconcile::Target;
use crate::reconcile::weights::{self, Edit};
use crate::store::Store;
use crate::tune::suggest;
use anyhow::{Context, Result};
use serde_json::json;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Give classes other weights than the policy's, at once
    Set {
        #[arg(value_name = "CLASS=N", required = true, value_parser = pair)]
        weights: Vec<(String, u64)>,
        /// Go back after this long, and keep `tune` off those classes meanwhile
        #[arg(long = "for", value_name = "TIME", value_parser = time)]
        lasts: Option<Duration>,
    },
    /// Go back to the policy's weights
    Reset {
        /// Only for these classes
        #[arg(value_name = "CLASS")]
        classes: Vec<String>,
    },
    /// Work out starting weights from business figures
    Suggest {
        /// For each class, one of:
        /// CLASS:penalty-per-ms=N,tokens=N,gpu-memory=N,kernel-ms=N
        /// or CLASS:delay-cost=N,gpu-hours=N
        /// or CLASS:cluster-cost-per-hour=N,delay-hours=N,gpus=N
        #[arg(value_name = "FIGURES", required = true, verbatim_doc_comment)]
        classes: Vec<String>,
    },
    #[command(hide = true)]
    Expire,
}

fn pair(text: &str) -> Result<(String, u64), String> {
    let (class, weight) = text
        .split_once('=')
        .ok_or("write a class and a weight, as in inference=200")?;
    let weight = Weight::new(
        weight
            .trim()
            .parse()
            .map_err(|_| "write a whole number from 1 to 10000")?,
    );
    Ok((
        class.trim().into(),
        weight.map_err(|fault| fault.remedy)?.get(),
    ))
}

pub fn time(text: &str) -> Result<Duration, String> {
    let time = units::duration(text).map_err(|fault| fault.remedy)?;
    if time > Duration::from_secs(366 * 24 * 3600) {
        Err("write at most a year".into())
    } else {
        Ok(time)
    }
}

pub fn run(action: &Action, out: Output) -> Result<()> {
    let store = Store::from_env();
    let policy = || store.state()?.policy()?.context("no policy is applied");
    let (changes, lasts): (Vec<(String, Option<u64>)>, _) = match action {
        Action::Suggest { classes } => return show_suggestions(classes, out),
        Action::Expire => return expire(&store),
        Action::Set { weights, lasts } => (
            weights
                .iter()
                .map(|(class, it)| (class.clone(), Some(*it)))
                .collect(),
            *lasts,
        ),
        Action::Reset { classes } if classes.is_empty() => (
            policy()?
                .classes
                .into_iter()
                .map(|it| (it.name, None))
                .collect(),
            None,
        ),
        Action::Reset { classes } => (
            classes.iter().map(|class| (class.clone(), None)).collect(),
            None,
        ),
    };
    let policy = policy()?;
    changes
        .iter()
        .try_for_each(|(class, _)| policy.class_named(class).map(drop))
        .map_err(|error| Usage(error.to_string()))?;
    let uid = nix::unistd::getuid();
    let by = std::env::var("SUDO_USER")
        .ok()
        .or_else(|| Some(nix::unistd::User::from_uid(uid).ok()??.name));
    let by = format!("user {}", by.unwrap_or(uid.to_string()));
    let edits = changes.into_iter().map(|(class, weight)| Edit {
        class,
        weight,
        by: by.clone(),
        lasts,
    });
    change::go_to(Target::Weights(edits.collect()), &[], out)
}

fn show_suggestions(classes: &[String], out: Output) -> Result<()> {
    let all = suggest::suggest(classes).map_err(|error| Usage(format!("{error:#}")))?;
    out.finish(&json!({ "changed": false, "changes": [], "warnings": [], "suggestions": all }), || {
        let rows = all
            .iter()
            .map(|it| vec![it.class.clone(), it.working.clone(), format!("{:.4}", it.score), it.weight.to_string()]);
        output::table(&["Class", "Working", "Score", "Weight"], 2, rows)
            + "\nThe weights are the scores, scaled so that the lowest is 10 and none passes 10000."
    })
}

fn next_expiry(store: &Store) -> Option<u64> {
    store
        .state()
        .ok()?
        .overrides
        .values()
        .filter_map(|it| it.until)
        .min()
}

/// Leaves a process behind that lasts until no timed weight is left. If it dies, the next change does its work.
pub fn start_timer(store: &Store) -> std::io::Result<()> {
    if next_expiry(store).is_none() {
        return Ok(());
    }
    confirm::detached(Command::new("/proc/self/exe").arg0("gpuwfq"))
        .args(["weight", "expire"])
        .spawn()
        .map(drop)
}

fn expire(store: &Store) -> Result<()> {
    // One is enough. It waits for a moment in case the other is just leaving.
    let _only = store.lock_within("timer.lock", Duration::from_secs(2))?;
    while let Some(until) = next_expiry(store) {
        let pause = until.saturating_sub(weights::unix_millis()).min(500);
        if pause == 0 && reconcile::change(store, Target::Weights(Vec::new()), &[]).is_err() {
            std::thread::sleep(Duration::from_secs(10));
        }
        std::thread::sleep(Duration::from_millis(pause));
    }
    Ok(())
}

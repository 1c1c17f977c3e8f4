//! `preempt`.

use super::output::{self, Output};
use super::{Usage, eviction};
use crate::evict::{self, Driver, Evictor};
use crate::policy::units;
use crate::queue;
use crate::queue::holds;
use crate::run::programs::{self, Program};
use crate::sched::control;
use crate::store::Store;
use crate::store::evictions::{self, Evicted};
use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::Signal;
use serde::Serialize;
use std::time::{Duration, Instant};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    class: String,
    /// How long to hold it, from the end of the grace period and of any eviction
    #[arg(long = "for", value_name = "TIME", value_parser = time, required_unless_present = "release")]
    time: Option<Duration>,
    /// First send this, such as USR1, to the class's top-level programs
    #[arg(long, value_parser = signal)]
    signal: Option<Signal>,
    /// Then give them this long to checkpoint, unless they all exit sooner [default: 30s with --signal]
    #[arg(long, value_name = "TIME", value_parser = time, requires = "signal")]
    grace: Option<Duration>,
    /// Also move its GPU memory to the host until the hold ends; needs driver 570
    #[arg(long)]
    evict: bool,
    /// The time that the driver gets for each step of evicting or restoring one process
    /// [default: 15s, and for a copy 30s and 5s a GB]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// End the hold now, and restore what was evicted
    #[arg(long, conflicts_with_all = ["time", "signal", "evict"])]
    release: bool,
}

fn time(text: &str) -> Result<Duration, String> {
    let time = units::duration_or_zero(text).map_err(|fault| fault.remedy)?;
    if time > Duration::from_secs(7 * 24 * 3600) {
        Err("write at most 7 days".into())
    } else {
        Ok(time)
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time = units::duration(text).map_err(|fault| fault.remedy)?;
    if time > Duration::from_secs(3600) {
        Err("write at most an hour".into())
    } else {
        Ok(time)
    }
}

fn signal(text: &str) -> Result<Signal, String> {
    let named = || format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG")).parse();
    text.parse::<i32>()
        .map_or_else(|_| named(), Signal::try_from)
        .map_err(|_| "write a name such as USR1 or TERM".into())
}

/// Its fields are the JSON document's.
#[derive(Default, Serialize)]
struct Report {
    changed: bool,
    class: String,
    held_seconds: Option<f64>,
    signalled: Vec<u32>,
    /// All of the class that is evicted now.
    evicted: Vec<Evicted>,
    restored: Vec<u32>,
    warnings: Vec<String>,
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let store = Store::from_env();
    let time = args.time.filter(|time| !time.is_zero());
    if args.evict && time.is_none() {
        bail!(Usage(
            "--evict lasts as long as the hold, so --for must be more than 0s".into()
        ));
    }
    let mut report = Report {
        class: args.class.clone(),
        ..Report::default()
    };
    match time {
        Some(time) => hold(&store, args, time, &mut report)?,
        None => release(&store, args, &mut report)?,
    }
    output::warn(&report.warnings);
    out.finish(&report, || render(&report, time))
}

/// Nobody is signalled for a hold that cannot be made.
fn check_holdable(store: &Store, class: &str) -> Result<()> {
    let policy = store.state()?.policy()?.context("no policy is applied")?;
    policy
        .class_named(class)
        .map_err(|error| Usage(error.to_string()))?;
    let _lock = store.lock()?;
    queue::check_usable(store, class)
}

fn hold(store: &Store, args: &Args, time: Duration, report: &mut Report) -> Result<()> {
    let class = &args.class;
    check_holdable(store, class)?;
    let was_held = if args.evict {
        hold_and_evict(store, args, time, report)?
    } else {
        report.evicted = evictions::of_class(store, class)?;
        signal_and_wait(store, args, report);
        let earlier = holds::set(store, class, Some(time))?;
        if !report.evicted.is_empty() {
            eviction::revive_timer(&mut report.warnings);
        }
        earlier.is_some()
    };
    if !was_held && let Err(error) = holds::count(store, class) {
        report
            .warnings
            .push(format!("it is held, but not counted: {error:#}"));
    }
    report.changed = true;
    report.held_seconds = Some(time.as_secs_f64());
    Ok(())
}

/// Returns whether the class was held before.
fn hold_and_evict(store: &Store, args: &Args, time: Duration, report: &mut Report) -> Result<bool> {
    let class = &args.class;
    let mut driver = Driver::new(args.timeout);
    driver.check().map_err(|failure| {
        anyhow!("evict class {class}: {failure}; without --evict it can still be held")
    })?;
    // It comes first, so that memory returns whenever we die.
    let _timer = eviction::start_timer()?;
    signal_and_wait(store, args, report);

    let eviction =
        match Evictor::new(store, driver).and_then(|mut evictor| evictor.evict(class, time)) {
            Ok(eviction) => eviction,
            Err(error) if report.signalled.is_empty() => return Err(error),
            Err(error) => return Err(error.context("the signal was sent, and then came a failure")),
        };
    report.warnings.extend(eviction.warnings);
    if eviction.processes.is_empty() {
        report.warnings.push(format!(
            "no governed process of class {class} uses CUDA, so no memory was freed"
        ));
    }
    report.evicted = eviction.processes;
    Ok(eviction.was_held)
}

fn release(store: &Store, args: &Args, report: &mut Report) -> Result<()> {
    let class = &args.class;
    if evictions::of_class(store, class)?.is_empty() {
        check_holdable(store, class)?;
        signal_and_wait(store, args, report);
        report.changed = holds::set(store, class, None)?.is_some();
        return Ok(());
    }

    // The class may have left the policy, and its processes still need their memory.
    let mut evictor = Evictor::new(store, Driver::new(args.timeout))?;
    let _timer =
        eviction::start_timer().inspect_err(|error| report.warnings.push(format!("{error:#}")));
    signal_and_wait(store, args, report);
    // The hold ends first, so that the timer finishes the work if we die.
    if holds::time_left(store, class).is_some() {
        holds::set(store, class, None)?;
    }
    let restoration = evictor.restore(class)?;
    if !restoration.left.is_empty() {
        return Err(evict::still_evicted(
            "the hold is over",
            class,
            &restoration.left,
        ));
    }
    report.changed = true;
    report.restored = restoration
        .restored
        .iter()
        .map(|process| process.pid)
        .collect();
    Ok(())
}

fn signal_and_wait(store: &Store, args: &Args, report: &mut Report) {
    let Some(signal) = args.signal else { return };
    let mut signalled = programs::top_level(&args.class, &store.run_dir.join(control::FILE));
    signalled.retain(|program| program.signal(signal));
    if signalled.is_empty() {
        report.warnings.push(format!(
            "no top-level program of class {} was found to signal",
            args.class
        ));
    }
    let deadline = Instant::now() + args.grace.unwrap_or(DEFAULT_GRACE);
    while Instant::now() < deadline && !signalled.iter().all(Program::has_ended) {
        std::thread::sleep(Duration::from_millis(10));
    }
    report.signalled = signalled.iter().map(|program| program.pid).collect();
}

fn render(report: &Report, time: Option<Duration>) -> String {
    let class = &report.class;
    let Some(time) = time else {
        return match report.restored.len() {
            0 if report.changed => format!("Class {class} is released."),
            0 => format!("Class {class} was not held."),
            1 => format!("Class {class} is released, and 1 process is restored."),
            count => format!("Class {class} is released, and {count} processes are restored."),
        };
    };
    let held = format!(
        "Signalled {} programs. Class {class} launches nothing for {}.",
        report.signalled.len(),
        humantime::format_duration(time)
    );
    match evicted_table(&report.evicted) {
        Some(table) => format!(
            "{table}\n{held} Its memory comes back then. Its ranks on other nodes will stall."
        ),
        None => format!("{held} It keeps its memory, and its ranks on other nodes will stall."),
    }
}

/// `None` if nobody is evicted.
pub fn evicted_table(processes: &[Evicted]) -> Option<String> {
    if processes.is_empty() {
        return None;
    }
    let rows = processes.iter().map(|process| {
        vec![
            process.to_string(),
            process.class.clone(),
            format!("{:?}", process.state).to_lowercase(),
            output::or_dash(process.total_bytes().map(output::bytes)),
        ]
    });
    Some(output::table(
        &["Evicted process", "Class", "State", "GPU memory"],
        3,
        rows,
    ))
}

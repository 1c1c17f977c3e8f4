//! `simulate`.

use super::options::{Common, Demand, USUAL_RATE, check_steps, pause, spell};
use super::results::table;
use crate::cli::exit::Usage;
use crate::cli::output::{self, Output};
use crate::experiment::replay::Replay;
use crate::experiment::replay::work::Work;
use crate::experiment::simulate::{self, Model};
use crate::experiment::trace::{Profile, Totals};
use crate::experiment::{
    self, KERNELS_IN_A_REQUEST, Point, Results, Scheduler, Workload, chart, profile, verdict,
};
use crate::policy::{GpuGate, Policy};
use crate::sched::{Nanos, SECOND};
use anyhow::{Context, Result};
use clap::ValueHint;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::json;
use std::path::PathBuf;

/// Without --rate, traced requests keep their servers busy for at most this part of the time.
const USUAL_LOAD: f64 = 0.3;
const SWEEP_LABEL: &str =
    "Simulated: wfq at each ratio of the latency-sensitive weights to the others";

#[derive(clap::Args)]
pub struct SimulateArgs {
    #[command(flatten)]
    common: Common,
    /// Take a class's work from a PyTorch profiler trace, gzipped or not
    #[arg(long, value_name = "CLASS=FILE", num_args = 1.., value_parser = traced_class)]
    kernels: Vec<(String, PathBuf)>,
    /// Replay a CSV with the columns time (in seconds), class and cost_ms; the last two are
    /// optional
    #[arg(long, value_name = "CSV", conflicts_with_all = ["backlogged", "rate"])]
    #[arg(value_hint = ValueHint::FilePath)]
    arrivals: Option<PathBuf>,
    /// The GPU time lost at each turn from one class to another
    #[arg(long, default_value = "50us", value_parser = pause)]
    context_switch: Nanos,
    /// Also chart latency against training's throughput, over ratios of weights
    #[arg(long, conflicts_with = "backlogged")]
    sweep: bool,
    /// Sweep, and draw it in this file too
    #[arg(long, value_name = "FILE", conflicts_with = "backlogged")]
    #[arg(value_hint = ValueHint::FilePath)]
    svg: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report<'a> {
    simulated: bool,
    workload: String,
    model: serde_json::Value,
    traces: IndexMap<&'a str, Totals>,
    results: IndexMap<Scheduler, Results>,
    meets_slo: bool,
    warnings: Vec<String>,
    sweep: Option<Vec<Point>>,
}

/// By class name.
type Profiles = IndexMap<String, Profile>;

fn traced_class(text: &str) -> Result<(String, PathBuf), String> {
    match text.split_once('=') {
        Some((class, file)) if !class.is_empty() && !file.is_empty() => {
            Ok((class.into(), file.into()))
        }
        _ => Err("write CLASS=FILE, such as training=trace.json.gz, after the policy".into()),
    }
}

pub fn simulate(args: &SimulateArgs, out: Output) -> Result<()> {
    let policy = args.common.policy()?;
    let profiles = read_profiles(&policy, &args.kernels)?;
    let demand = match &args.arrivals {
        Some(path) => Demand::Replayed(path),
        None => args.common.demand(&policy, usual_rate(&policy, &profiles)),
    };
    let (workload, mut warnings) = args.common.workload(&policy, demand, 60 * SECOND)?;
    check_workload(args, &workload)?;

    let model = Model {
        context_switch: args.context_switch,
        ..Model::USUAL
    };
    let replay = Replay {
        work: work_of_each_class(&workload, &profiles, args.common.request),
        model,
        device_gate: policy.gpu_gate == GpuGate::Device,
    };
    for (class, work) in workload.classes.iter().zip(&replay.work) {
        if class.requests.is_none() {
            check_steps(workload.duration, work.least_time())?;
        }
    }
    let run = |workload: &Workload, scheduler| {
        if profiles.is_empty() {
            simulate::run(workload, scheduler, model)
        } else {
            replay.run(workload, scheduler)
        }
    };
    let results = args.common.each(|scheduler| run(&workload, scheduler))?;
    // The verdict needs these two, whichever were asked for.
    let result_of = |scheduler| match results.get(&scheduler) {
        Some(known) => Ok(known.clone()),
        None => run(&workload, scheduler),
    };
    let longest: Vec<Nanos> = replay.work.iter().map(|work| work.longest()).collect();
    let verdict = verdict::judge(
        &policy,
        &longest,
        &result_of(Scheduler::Alone)?,
        &result_of(Scheduler::Wfq)?,
    );

    let mut sweep = None;
    if args.sweep || args.svg.is_some() {
        let points = experiment::sweep(&workload, |workload| run(workload, Scheduler::Wfq))?;
        if let Some(path) = &args.svg {
            std::fs::write(path, chart::svg(&points, SWEEP_LABEL))
                .with_context(|| format!("write {}", path.display()))?;
        }
        sweep = Some(points);
    }

    for (class, profile) in &profiles {
        warnings.extend(
            profile
                .notes
                .iter()
                .map(|note| format!("class {class}'s trace: {note}")),
        );
    }
    warnings.extend(verdict.warnings);
    output::warn(&warnings);
    let words = if profiles.is_empty() {
        args.common.describe(&workload, demand)
    } else {
        describe_replay(&workload, demand, &replay)
    };
    let report = Report {
        simulated: true,
        workload: words,
        model: json!({
            "context_switch_us": model.context_switch as f64 / 1e3,
            "wake_up_us": model.wake_up as f64 / 1e3,
        }),
        traces: profiles
            .iter()
            .map(|(class, profile)| (class.as_str(), profile.totals))
            .collect(),
        results,
        meets_slo: !verdict.missed,
        warnings,
        sweep,
    };
    out.finish(&report, || render(&report, model, &verdict.findings))
}

/// Checks every name before it reads any file, since that can take a while.
fn read_profiles(policy: &Policy, traced: &[(String, PathBuf)]) -> Result<Profiles> {
    for (index, (class, _)) in traced.iter().enumerate() {
        policy
            .class_named(class)
            .map_err(|error| Usage(format!("--kernels: {error}")))?;
        if traced[..index].iter().any(|(earlier, _)| earlier == class) {
            let message = format!("--kernels names class {class} twice; give it one trace");
            return Err(Usage(message).into());
        }
    }
    let mut profiles = Profiles::new();
    for (class, path) in traced {
        profiles.insert(class.clone(), profile::read(path)?);
    }
    Ok(profiles)
}

/// A traced request can take far longer than the reference's, so that rate would overload it.
fn usual_rate(policy: &Policy, profiles: &Profiles) -> f64 {
    let mut rate = USUAL_RATE;
    for class in policy
        .classes
        .iter()
        .filter(|class| class.latency_slo.is_some())
    {
        if let Some(profile) = profiles.get(&class.name) {
            let seconds = Work::Traced(&profile.steps).least_time() as f64 / SECOND as f64;
            rate = rate.min(USUAL_LOAD / seconds);
        }
    }
    // Two figures, so that it reads well and can be typed again.
    format!("{rate:.1e}").parse().unwrap_or(rate)
}

fn check_workload(args: &SimulateArgs, workload: &Workload) -> Result<(), Usage> {
    let classes = &workload.classes;
    let can_sweep = classes.iter().any(|class| class.urgent)
        && classes.iter().any(|class| class.requests.is_none());
    if (args.sweep || args.svg.is_some()) && !can_sweep {
        return Err(Usage(
            "a sweep needs a class with a latency_slo, and one without".into(),
        ));
    }
    let unserved = classes
        .iter()
        .find(|class| class.requests.as_ref().is_some_and(Vec::is_empty));
    if let Some(class) = unserved
        && !args.kernels.is_empty()
    {
        let name = &class.name;
        return Err(Usage(format!(
            "class {name} gets no request in that time; raise --rate or --duration"
        )));
    }
    Ok(())
}

/// A class with no trace keeps the reference workload.
fn work_of_each_class<'a>(
    workload: &Workload,
    profiles: &'a Profiles,
    request: Nanos,
) -> Vec<Work<'a>> {
    let work = |class: &experiment::Class| match (profiles.get(&class.name), &class.requests) {
        (Some(profile), _) => Work::Traced(&profile.steps),
        (None, Some(_)) => Work::Even {
            total: request,
            kernels: KERNELS_IN_A_REQUEST,
        },
        (None, None) => Work::Even {
            total: workload.step,
            kernels: workload.step.div_ceil(workload.micro_step),
        },
    };
    workload.classes.iter().map(work).collect()
}

fn describe_replay(workload: &Workload, demand: Demand, replay: &Replay) -> String {
    let mut parts = vec![match demand {
        Demand::None => "no requests".into(),
        Demand::Poisson(rate) => format!("{rate} requests a second"),
        Demand::Replayed(_) => "replayed requests".into(),
    }];
    for (class, work) in workload.classes.iter().zip(&replay.work) {
        let role = if class.requests.is_some() {
            "serves"
        } else {
            "trains"
        };
        let source = match work {
            Work::Traced(_) => "its trace",
            Work::Even { .. } => "the reference workload",
        };
        parts.push(format!("{} {role} {source}", class.name));
    }
    let gate = if replay.device_gate { "device" } else { "host" };
    format!(
        "{} under the {gate} gate, with {}",
        spell(workload.duration),
        parts.join("; ")
    )
}

fn render(report: &Report, model: Model, findings: &[String]) -> String {
    let mut parts = vec![format!(
        "Simulated, not measured: {}.",
        output::line(&report.workload)
    )];
    for (class, totals) in &report.traces {
        let Totals {
            kernels,
            kernel_ms,
            longest_ms,
        } = totals;
        parts.push(format!(
            "The trace of {class} has {kernels} kernels, {kernel_ms:.1} ms in all and \
             {longest_ms:.2} ms at the longest."
        ));
    }
    let switch = spell(model.context_switch);
    let wake_up = spell(model.wake_up);
    parts.push(format!(
        "A context switch costs {switch}, and a wake-up {wake_up}."
    ));
    parts.push(table(&report.results));
    parts.extend_from_slice(findings);
    if let Some(points) = &report.sweep {
        parts.push(chart::terminal(points, SWEEP_LABEL));
    }
    parts.join("\n")
}

//! `simulate` and `bench`.

use super::output::{self, Output, or_dash};
use crate::experiment::bench::Bench;
use crate::experiment::simulate::{self, Model};
use crate::experiment::{self, Class, Results, Scheduler, Workload, arrivals, chart};
use crate::policy::{Policy, Source, units};
use crate::sched::{MICROSECOND, Nanos, SECOND};
use anyhow::{Context, Result};
use clap::{ValueEnum, ValueHint};
use indexmap::IndexMap;
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Common {
    /// The policy file, or - for standard input. Classes with a latency_slo get requests, and the others train
    #[arg(value_hint = ValueHint::FilePath)]
    policy: PathBuf,
    /// Poisson requests a second
    #[arg(long, default_value = "100", value_parser = rate)]
    rate: f64,
    /// The GPU time of one request, in 20 kernels
    #[arg(long, default_value = "4ms", value_parser = length)]
    request: Nanos,
    /// The GPU time of one training step
    #[arg(long, default_value = "100ms", value_parser = length)]
    step: Nanos,
    /// A step's smallest piece
    #[arg(long, default_value = "500us", value_parser = length)]
    micro_step: Nanos,
    /// How long each scheduler runs [default: 60s simulated, 10s on a GPU]
    #[arg(long, value_parser = length)]
    duration: Option<Nanos>,
    /// For the arrivals
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Have every class train without end, to show the weights' shares
    #[arg(long)]
    backlogged: bool,
    /// Run only these schedulers
    #[arg(long, value_name = "SCHEDULER", value_delimiter = ',')]
    only: Vec<Scheduler>,
}

#[derive(clap::Args)]
pub struct SimulateArgs {
    #[command(flatten)]
    common: Common,
    /// Replay a CSV with the columns time (in seconds), class and cost_ms; the last two are optional
    #[arg(long, value_name = "CSV", conflicts_with_all = ["backlogged", "rate"], value_hint = ValueHint::FilePath)]
    arrivals: Option<PathBuf>,
    /// The GPU time lost at each turn from one class to another
    #[arg(long, default_value = "50us", value_parser = pause)]
    context_switch: Nanos,
    /// Also chart latency against training's throughput, over ratios of weights
    #[arg(long, conflicts_with = "backlogged")]
    sweep: bool,
    /// Sweep, and draw it in this file too
    #[arg(long, value_name = "FILE", conflicts_with = "backlogged", value_hint = ValueHint::FilePath)]
    svg: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct BenchArgs {
    #[command(flatten)]
    common: Common,
    /// Which CUDA device to fill. Choose one that nothing else needs
    #[arg(long, default_value = "0")]
    device: usize,
}

fn rate(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|rate| (0.001..=100_000.0).contains(rate))
        .ok_or("write 0.001 to 100000".into())
}

fn pause(text: &str) -> Result<Nanos, String> {
    let time = units::duration_or_zero(text)
        .map_err(|fault| fault.remedy)?
        .as_nanos();
    Nanos::try_from(time)
        .ok()
        .filter(|time| *time <= arrivals::LONGEST)
        .ok_or("write at most an hour".into())
}

fn length(text: &str) -> Result<Nanos, String> {
    pause(text).and_then(|time| {
        if time < 20 * MICROSECOND {
            Err("write at least 20us".into())
        } else {
            Ok(time)
        }
    })
}

fn spell(time: Nanos) -> String {
    format!("{:?}", Duration::from_nanos(time))
}

impl Common {
    /// The policy, the workload, and that in words.
    fn workload(
        &self,
        usual: Nanos,
        replay: Option<&PathBuf>,
    ) -> Result<(Policy, Workload, String)> {
        let policy = Source::read(&self.policy)?.parse()?;
        let mut classes = Class::all_of(&policy);
        let mut duration = self.duration.unwrap_or(usual);
        let mut requests = format!(
            "{} requests a second of {}, beside ",
            self.rate,
            spell(self.request)
        );
        if let Some(path) = replay {
            let last = arrivals::replay(&mut classes, path, self.request)?;
            duration = self.duration.unwrap_or(last + SECOND);
            classes
                .iter_mut()
                .flat_map(|class| &mut class.requests)
                .for_each(|all| all.retain(|it| it.arrival < duration));
            requests = "replayed requests beside ".into();
        } else if self.backlogged || classes.iter().all(|class| !class.urgent) {
            requests = "no requests, only ".into();
        } else if self.rate * (duration / SECOND) as f64 > arrivals::MOST as f64 {
            return Err(super::Usage(format!(
                "that is over {} requests; lower --rate or --duration",
                arrivals::MOST
            ))
            .into());
        } else {
            arrivals::poisson(&mut classes, self.rate, self.request, duration, self.seed);
        }
        let step = self.step;
        let micro_step = self.micro_step.min(self.step);
        let words = format!(
            "{} of {requests}training steps of {} in pieces of {}",
            spell(duration),
            spell(step),
            spell(micro_step)
        );
        Ok((
            policy,
            Workload {
                classes,
                step,
                micro_step,
                duration,
            },
            words,
        ))
    }

    fn each(
        &self,
        mut run: impl FnMut(Scheduler) -> Result<Results>,
    ) -> Result<IndexMap<Scheduler, Results>> {
        let chosen = Scheduler::value_variants()
            .iter()
            .filter(|it| self.only.is_empty() || self.only.contains(it));
        chosen
            .map(|scheduler| Ok((*scheduler, run(*scheduler)?)))
            .collect()
    }
}

fn name(scheduler: Scheduler) -> String {
    scheduler
        .to_possible_value()
        .map(|value| value.get_name().into())
        .unwrap_or_default()
}

pub fn table(results: &IndexMap<Scheduler, Results>) -> String {
    let rows = results.iter().flat_map(|(scheduler, classes)| {
        classes.iter().enumerate().map(|(index, (class, figures))| {
            let time = |ms: Option<f64>| or_dash(ms.map(|ms| format!("{ms:.1} ms")));
            let alone = results
                .get(&Scheduler::Alone)
                .and_then(|alone| alone[class].p99_ms);
            vec![
                if index == 0 {
                    name(*scheduler)
                } else {
                    String::new()
                },
                class.clone(),
                format!("{:.1}%", 100.0 * figures.gpu_share),
                format!("{:.2}", figures.per_second),
                time(figures.p50_ms),
                time(figures.p99_ms),
                or_dash(
                    figures
                        .p99_ms
                        .zip(alone)
                        .map(|(p99, alone)| format!("{:.2}", p99 / alone)),
                ),
            ]
        })
    });
    output::table(
        &[
            "Scheduler",
            "Class",
            "GPU share",
            "A second",
            "p50",
            "p99",
            "× alone",
        ],
        2,
        rows,
    )
}

pub fn simulate(args: &SimulateArgs, out: Output) -> Result<()> {
    let (_, workload, words) = args.common.workload(60 * SECOND, args.arrivals.as_ref())?;
    let model = Model {
        context_switch: args.context_switch,
        ..Model::USUAL
    };
    let sweeps = args.sweep || args.svg.is_some();
    if sweeps
        && !(workload.classes.iter().any(|it| it.urgent)
            && workload.classes.iter().any(|it| it.requests.is_none()))
    {
        return Err(super::Usage(
            "a sweep needs a class with a latency_slo, and one without".into(),
        )
        .into());
    }
    let results = args
        .common
        .each(|scheduler| simulate::run(&workload, scheduler, model))?;
    let sweep = sweeps
        .then(|| experiment::sweep(&workload, |it| simulate::run(it, Scheduler::Wfq, model)))
        .transpose()?;
    let label = "Simulated: wfq at each ratio of the latency-sensitive weights to the others";
    if let Some((path, points)) = args.svg.as_ref().zip(sweep.as_ref()) {
        std::fs::write(path, chart::svg(points, label))
            .with_context(|| format!("write {}", path.display()))?;
    }
    let switch = model.context_switch;
    let wake_up = model.wake_up;
    let model =
        json!({ "context_switch_us": switch as f64 / 1e3, "wake_up_us": wake_up as f64 / 1e3 });
    out.finish(
        &json!({ "simulated": true, "workload": words, "model": model, "results": results, "sweep": sweep }),
        || {
            let costs = format!("A context switch costs {}, and a wake-up {}.", spell(switch), spell(wake_up));
            let chart = sweep.iter().map(|points| format!("\n{}", chart::terminal(points, label))).collect::<String>();
            format!("Simulated, not measured: {words}.\n{costs}\n{}{chart}", table(&results))
        },
    )
}

pub fn bench(args: &BenchArgs, out: Output) -> Result<()> {
    let (policy, workload, words) = args.common.workload(10 * SECOND, None)?;
    let bench = Bench::calibrate(&policy, args.device, args.common.request, &workload)?;
    let results = args.common.each(|scheduler| {
        output::note(&format!("{}...", name(scheduler)));
        bench.run(&workload, scheduler)
    })?;
    let device = &bench.device.name;
    out.finish(
        &json!({ "simulated": false, "workload": words, "device": device, "results": results }),
        || format!("Measured on {device}: {words}.\n{}", table(&results)),
    )
}

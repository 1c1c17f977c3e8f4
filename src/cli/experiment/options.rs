//! The flags that `simulate` and `bench` share, and the workload that they describe.

use crate::cli::exit::Usage;
use crate::experiment::{Class, Results, Scheduler, Workload, arrivals};
use crate::policy::{Policy, Source, units};
use crate::sched::{MICROSECOND, Nanos, SECOND};
use anyhow::Result;
use clap::{ValueEnum, ValueHint};
use indexmap::IndexMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const USUAL_RATE: f64 = 100.0;
const MAX_STEPS: u64 = 10_000_000;

#[derive(clap::Args)]
pub struct Common {
    /// The policy file, or - for standard input. Classes with a latency_slo get requests, and the
    /// others train
    #[arg(value_hint = ValueHint::FilePath)]
    policy: PathBuf,
    /// Poisson requests a second [default: 100, or fewer for long traced requests]
    #[arg(long, value_parser = rate)]
    pub rate: Option<f64>,
    /// The GPU time of one request, in 20 kernels
    #[arg(long, default_value = "4ms", value_parser = length)]
    pub request: Nanos,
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

fn rate(text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(rate) if (0.001..=100_000.0).contains(&rate) => Ok(rate),
        _ => Err("write 0.001 to 100000".into()),
    }
}

pub fn pause(text: &str) -> Result<Nanos, String> {
    let time = units::duration_or_zero(text).map_err(|fault| fault.remedy)?;
    if time > Duration::from_nanos(arrivals::MAX_DURATION) {
        return Err("write at most an hour".into());
    }
    Ok(time.as_nanos() as Nanos)
}

fn length(text: &str) -> Result<Nanos, String> {
    let time = pause(text)?;
    if time < 20 * MICROSECOND {
        return Err("write at least 20us".into());
    }
    Ok(time)
}

/// Each step's end is kept in memory.
pub fn check_steps(duration: Nanos, step: Nanos) -> Result<(), Usage> {
    if duration / step.max(1) > MAX_STEPS {
        return Err(Usage(format!(
            "steps of {} for {} are more than the limit of {MAX_STEPS}; lower --duration",
            spell(step),
            spell(duration)
        )));
    }
    Ok(())
}

pub fn spell(time: Nanos) -> String {
    format!("{:?}", Duration::from_nanos(time))
}

/// Where the requests come from.
#[derive(Clone, Copy)]
pub enum Demand<'a> {
    None,
    /// So many a second, over all the classes with an SLO.
    Poisson(f64),
    Replayed(&'a Path),
}

impl Common {
    pub fn policy(&self) -> Result<Policy> {
        Ok(Source::read(&self.policy)?.parse()?)
    }

    pub fn demand(&self, policy: &Policy, usual_rate: f64) -> Demand<'static> {
        let has_slo = policy
            .classes
            .iter()
            .any(|class| class.latency_slo.is_some());
        if has_slo && !self.backlogged {
            Demand::Poisson(self.rate.unwrap_or(usual_rate))
        } else {
            Demand::None
        }
    }

    /// Returns the workload, and what was left out of a replayed file.
    pub fn workload(
        &self,
        policy: &Policy,
        demand: Demand,
        usual_duration: Nanos,
    ) -> Result<(Workload, Vec<String>)> {
        let mut classes = Class::all_of(policy);
        let mut duration = self.duration.unwrap_or(usual_duration);
        let mut notes = Vec::new();
        match demand {
            Demand::None => {}
            Demand::Poisson(rate) => {
                if rate * (duration / SECOND) as f64 > arrivals::MAX_ARRIVALS as f64 {
                    let most = arrivals::MAX_ARRIVALS;
                    let message = format!(
                        "that is over the limit of {most} requests; lower --rate or --duration"
                    );
                    return Err(Usage(message).into());
                }
                arrivals::poisson(&mut classes, rate, self.request, duration, self.seed);
            }
            Demand::Replayed(path) => {
                let replayed = arrivals::replay(&mut classes, path, self.request)?;
                duration = self.duration.unwrap_or(replayed.last + SECOND);
                notes = replayed.notes;
                for requests in classes.iter_mut().flat_map(|class| &mut class.requests) {
                    requests.retain(|request| request.arrival < duration);
                }
            }
        }
        if classes.iter().any(|class| class.requests.is_none()) {
            check_steps(duration, self.step)?;
        }
        let workload = Workload {
            classes,
            step: self.step,
            micro_step: self.micro_step.min(self.step),
            duration,
        };
        Ok((workload, notes))
    }

    /// The reference workload in words.
    pub fn describe(&self, workload: &Workload, demand: Demand) -> String {
        let requests = match demand {
            Demand::None => "no requests, only".into(),
            Demand::Poisson(rate) => format!(
                "{rate} requests a second of {}, beside",
                spell(self.request)
            ),
            Demand::Replayed(_) => "replayed requests beside".into(),
        };
        format!(
            "{} of {requests} training steps of {} in pieces of {}",
            spell(workload.duration),
            spell(workload.step),
            spell(workload.micro_step)
        )
    }

    /// Runs the schedulers that were asked for.
    pub fn each(
        &self,
        mut run: impl FnMut(Scheduler) -> Result<Results>,
    ) -> Result<IndexMap<Scheduler, Results>> {
        let mut results = IndexMap::new();
        for scheduler in Scheduler::value_variants() {
            if self.only.is_empty() || self.only.contains(scheduler) {
                results.insert(*scheduler, run(*scheduler)?);
            }
        }
        Ok(results)
    }
}

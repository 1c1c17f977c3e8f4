//! A self-contained tour: the example policy, applied by the normal code to a node made of namespaces.

mod load;
mod sandbox;

use crate::experiment::simulate::{self, Model};
use crate::experiment::{Class, Results, Scheduler, Workload, arrivals};
use crate::policy::{Rules, Source};
use crate::reconcile;
use crate::reconcile::Target;
use crate::reconcile::observe::may_use_ebpf;
use crate::sched::{MICROSECOND, MILLISECOND, SECOND};
use anyhow::Result;
use indexmap::IndexMap;
use load::{Bulk, Ends};
use sandbox::Sandbox;
use serde::Serialize;
use std::time::{Duration, Instant};

const EXAMPLE: &str = include_str!("../../policies/example.toml");
/// A veth has no speed of its own, so this stands in for the wire and its one queue.
const ONE_FIFO: &str = "version = 1\ndefault_class = 'all'\nclass.all = { weight = 1, dscp = 0 }\n\
    link = [{ interface = 'eth0', rate = '1gbit', leaf = 'fifo' }]";
const WARM_UP: Duration = Duration::from_millis(700);
const MEASURE: Duration = Duration::from_millis(2300);
pub const LENGTH: Duration = WARM_UP.saturating_add(MEASURE).saturating_mul(4);

#[derive(Serialize)]
pub struct Report {
    pub kernel: String,
    pub phases: IndexMap<&'static str, Phase>,
    /// The GPU's side, which is not measured.
    pub simulated: IndexMap<Scheduler, Results>,
    /// What this kernel or user could not show.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Phase {
    pub title: &'static str,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub inference_bps: Option<u64>,
    pub training_bps: Option<u64>,
}

/// `progress` hears what is being done, and the time since the start.
pub fn run(progress: &mut dyn FnMut(&str, Duration)) -> Result<Report> {
    let start = Instant::now();
    let sandbox = Sandbox::enter()?;
    let marker = may_use_ebpf();
    let apply = |name: &str, text: &str| {
        let source = Source {
            name: name.into(),
            text: text.into(),
        };
        let mut policy = source.parse()?;
        for class in &mut policy.classes {
            // The example's cgroups are this machine's, and none of our business.
            class.rules = if marker {
                Rules {
                    cgroups: Vec::new(),
                    ..class.rules.clone()
                }
            } else {
                Rules::default()
            };
        }
        reconcile::change(&sandbox.store, Target::Policy(source, policy, None), &[])
    };
    let inference = Ends {
        pod: &sandbox.inference,
        client: &sandbox.client,
        port: 8443,
        dscp: if marker { 0 } else { 46 },
    };
    let training = Ends {
        pod: &sandbox.training,
        client: &sandbox.client,
        port: 5001,
        dscp: 0,
    };
    let mut measure = |title, inference_busy: bool, training_busy: bool| -> Result<Phase> {
        let bulk = |busy: bool, ends| busy.then(|| Bulk::start(ends)).transpose();
        let flows = [
            bulk(inference_busy, &inference)?,
            bulk(training_busy, &training)?,
        ];
        let mut tick = || progress(title, start.elapsed());
        // A class that fills its own queue measures that queue, which says nothing of its neighbour.
        let mut wait =
            |time| load::round_trips((!inference_busy).then_some(&inference), time, &mut tick);
        wait(WARM_UP)?;
        flows.iter().flatten().for_each(Bulk::reset);
        let times = wait(MEASURE)?;
        let percentile = |share: usize| {
            times
                .get(times.len() * share / 100)
                .map(|time| time.as_secs_f64() * 1e3)
        };
        let [inference_bps, training_bps] = flows
            .each_ref()
            .map(|flow| flow.as_ref().map(Bulk::bits_per_second));
        Ok(Phase {
            title,
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            inference_bps,
            training_bps,
        })
    };

    let mut phases = IndexMap::new();
    apply("one FIFO", ONE_FIFO)?;
    phases.insert("alone", measure("Inference alone", false, false)?);
    phases.insert(
        "before",
        measure("Before: beside training, one FIFO", false, true)?,
    );
    let mut notes = apply("example.toml", EXAMPLE)?.warnings;
    phases.insert(
        "after",
        measure("After: beside training, gpuwfq", false, true)?,
    );
    phases.insert(
        "both_busy",
        measure("After: both send all they can", true, true)?,
    );

    if !marker {
        notes.retain(|note| !note.contains("tcx"));
        notes.push(
            "without root the eBPF marker was left out, so the pods set their own DSCP".into(),
        );
    }
    Ok(Report {
        kernel: nix::sys::utsname::uname()?
            .release()
            .to_string_lossy()
            .into_owned(),
        phases,
        simulated: simulated()?,
        notes,
    })
}

fn simulated() -> Result<IndexMap<Scheduler, Results>> {
    let mut classes = Class::all_of(
        &Source {
            name: "example.toml".into(),
            text: EXAMPLE.into(),
        }
        .parse()?,
    );
    arrivals::poisson(&mut classes, 100.0, 4 * MILLISECOND, 20 * SECOND, 1);
    let workload = Workload {
        classes,
        step: 100 * MILLISECOND,
        micro_step: 500 * MICROSECOND,
        duration: 20 * SECOND,
    };
    let run = |scheduler| {
        Ok((
            scheduler,
            simulate::run(&workload, scheduler, Model::USUAL)?,
        ))
    };
    [
        Scheduler::Alone,
        Scheduler::Fifo,
        Scheduler::TimeSlice,
        Scheduler::Wfq,
    ]
    .into_iter()
    .map(run)
    .collect()
}

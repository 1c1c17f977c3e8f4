//! A self-contained tour: the normal code applies the example policy to a node made of namespaces.
//!
//! An inference pod and a training pod send to one client, through one shaped link. Each *phase*
//! measures that link under one policy and one load. The GPU's side is simulated.

mod load;
mod sandbox;

use crate::experiment::simulate::{self, Model};
use crate::experiment::{Class, Results, Scheduler, Workload, arrivals};
use crate::policy::{Rules, Source};
use crate::reconcile;
use crate::reconcile::Request;
use crate::reconcile::may_use_ebpf;
use crate::sched::{MICROSECOND, MILLISECOND, SECOND};
use anyhow::Result;
use indexmap::IndexMap;
use load::{Bulk, Pinger, Service};
use sandbox::Sandbox;
use serde::Serialize;
use std::time::{Duration, Instant};
use tracing::info;

const EXAMPLE: &str = include_str!("../../policies/example.toml");
/// A veth has no speed of its own, so this stands in for the wire and its one queue.
const ONE_FIFO: &str = "version = 1\ndefault_class = 'all'\nclass.all = { weight = 1, dscp = 0 }\n\
    link = [{ interface = 'eth0', rate = '1gbit', leaf = 'fifo' }]";
/// The example policy matches these ports, and gives inference this DSCP.
const INFERENCE_PORT: u16 = 8443;
const TRAINING_PORT: u16 = 5001;
const DSCP_EF: i32 = 46;

const WARM_UP: Duration = Duration::from_millis(700);
const MEASURE: Duration = Duration::from_millis(2300);
const PHASES: u32 = 4;
pub const LENGTH: Duration = WARM_UP.saturating_add(MEASURE).saturating_mul(PHASES);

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

/// Which pods send all that they can.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Busy {
    Neither,
    Training,
    Both,
}

struct Tour<'a> {
    sandbox: Sandbox,
    /// Loading the eBPF marker needs root. Without it, the pods set their own DSCP.
    has_marker: bool,
    start: Instant,
    progress: &'a mut dyn FnMut(&str, Duration),
}

/// `progress` hears what is being done, and the time since the start.
pub fn run(progress: &mut dyn FnMut(&str, Duration)) -> Result<Report> {
    let start = Instant::now();
    let sandbox = Sandbox::enter()?;
    let mut tour = Tour {
        sandbox,
        has_marker: may_use_ebpf(),
        start,
        progress,
    };

    tour.apply(Source {
        name: "one FIFO".into(),
        text: ONE_FIFO.into(),
    })?;
    let alone = tour.measure("Inference alone", Busy::Neither)?;
    let before = tour.measure("Before: beside training, one FIFO", Busy::Training)?;
    let mut notes = tour.apply(example())?;
    let after = tour.measure("After: beside training, gpuwfq", Busy::Training)?;
    let both_busy = tour.measure("After: both send all they can", Busy::Both)?;

    if !tour.has_marker {
        notes.retain(|note| !note.contains("tcx"));
        let note = "without root the eBPF marker was left out, so the pods set their own DSCP";
        notes.push(note.into());
    }
    let system = nix::sys::utsname::uname()?;
    Ok(Report {
        kernel: system.release().to_string_lossy().into_owned(),
        phases: IndexMap::from([
            ("alone", alone),
            ("before", before),
            ("after", after),
            ("both_busy", both_busy),
        ]),
        simulated: simulate_gpu()?,
        notes,
    })
}

impl Tour<'_> {
    /// Returns the warnings.
    fn apply(&self, source: Source) -> Result<Vec<String>> {
        info!(
            policy = source.name,
            marker = self.has_marker,
            "applying a policy in the sandbox"
        );
        let mut policy = source.parse()?;
        for class in &mut policy.classes {
            if self.has_marker {
                // The example's cgroups would be this machine's, which the demo leaves alone.
                class.rules.cgroups.clear();
            } else {
                class.rules = Rules::default();
            }
        }
        let request = Request::Apply(source, policy, None);
        Ok(reconcile::change(&self.sandbox.store, request, &[])?.warnings)
    }

    fn measure(&mut self, title: &'static str, busy: Busy) -> Result<Phase> {
        info!(title, ?busy, "starting a phase");
        let inference = Service {
            pod: &self.sandbox.inference,
            client: &self.sandbox.client,
            port: INFERENCE_PORT,
            dscp: if self.has_marker { 0 } else { DSCP_EF },
        };
        let training = Service {
            pod: &self.sandbox.training,
            client: &self.sandbox.client,
            port: TRAINING_PORT,
            dscp: 0,
        };
        let mut inference_bulk = None;
        let mut training_bulk = None;
        if busy == Busy::Both {
            inference_bulk = Some(Bulk::start(&inference)?);
        }
        if busy != Busy::Neither {
            training_bulk = Some(Bulk::start(&training)?);
        }
        // A class that fills its own queue would time that queue, which says nothing of the other.
        let timed = match busy {
            Busy::Neither | Busy::Training => Some(&inference),
            Busy::Both => None,
        };

        let mut tick = || (self.progress)(title, self.start.elapsed());
        time_requests(timed, WARM_UP, &mut tick)?;
        for bulk in inference_bulk.iter_mut().chain(&mut training_bulk) {
            bulk.reset();
        }
        let round_trips = time_requests(timed, MEASURE, &mut tick)?;
        Ok(Phase {
            title,
            p50_ms: percentile_ms(&round_trips, 50),
            p99_ms: percentile_ms(&round_trips, 99),
            inference_bps: inference_bulk.as_ref().map(Bulk::bits_per_second),
            training_bps: training_bulk.as_ref().map(Bulk::bits_per_second),
        })
    }
}

/// Sends requests for `time` and returns their round trips, sorted. With no service it only waits.
fn time_requests(
    service: Option<&Service>,
    time: Duration,
    tick: &mut dyn FnMut(),
) -> Result<Vec<Duration>> {
    const PAUSE: Duration = Duration::from_millis(1);
    let pinger = service.map(Pinger::connect).transpose()?;
    let start = Instant::now();
    let mut round_trips = Vec::new();
    while start.elapsed() < time {
        if let Some(pinger) = &pinger {
            round_trips.push(pinger.round_trip()?);
        }
        tick();
        std::thread::sleep(PAUSE);
    }
    round_trips.sort();
    Ok(round_trips)
}

fn percentile_ms(sorted: &[Duration], percent: usize) -> Option<f64> {
    let time = sorted.get(sorted.len() * percent / 100)?;
    Some(time.as_secs_f64() * 1e3)
}

fn example() -> Source {
    Source {
        name: "example.toml".into(),
        text: EXAMPLE.into(),
    }
}

/// Runs the reference workload under the example's weights.
fn simulate_gpu() -> Result<IndexMap<Scheduler, Results>> {
    let requests_per_second = 100.0;
    let request_cost = 4 * MILLISECOND;
    let duration = 20 * SECOND;
    let seed = 1;
    let mut classes = Class::all_of(&example().parse()?);
    arrivals::poisson(
        &mut classes,
        requests_per_second,
        request_cost,
        duration,
        seed,
    );
    let workload = Workload {
        classes,
        step: 100 * MILLISECOND,
        micro_step: 500 * MICROSECOND,
        duration,
    };
    let mut results = IndexMap::new();
    for scheduler in [
        Scheduler::Alone,
        Scheduler::Fifo,
        Scheduler::TimeSlice,
        Scheduler::Wfq,
    ] {
        results.insert(
            scheduler,
            simulate::run(&workload, scheduler, Model::USUAL)?,
        );
    }
    Ok(results)
}

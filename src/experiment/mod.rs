//! The contention experiment: requests beside endless training steps, under five schedulers.
//!
//! A `Workload` says who asks for what and when. `simulate` runs the reference workload through the
//! launcher's queue in a model, `replay` runs profiled programs through the gate in a model, and
//! `bench` uses a GPU. Each gives a `Tally` for every class, and so the same `Figures`.

mod arrival_file;
pub mod arrivals;
pub mod bench;
pub mod chart;
mod peers;
pub mod profile;
pub mod replay;
pub mod simulate;
#[cfg(test)]
mod tests;
pub mod trace;
pub mod verdict;

use crate::policy::Policy;
use crate::sched::{Nanos, SECOND};
use indexmap::IndexMap;
use serde::Serialize;

pub const KERNELS_IN_A_REQUEST: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Scheduler {
    /// Each class with the GPU to itself
    Alone,
    /// One queue, in order of submission
    Fifo,
    /// Equal slices for each class, as the driver gives to processes
    TimeSlice,
    /// The most pressing class first, between kernels
    Priority,
    Wfq,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub classes: Vec<Class>,
    pub step: Nanos,
    pub micro_step: Nanos,
    pub duration: Nanos,
}

#[derive(Clone, Debug)]
pub struct Class {
    pub name: String,
    pub weight: u64,
    pub urgent: bool,
    /// In order of arrival. With `None` it trains without end.
    pub requests: Option<Vec<Request>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub arrival: Nanos,
    pub cost: Nanos,
}

impl Class {
    pub fn all_of(policy: &Policy) -> Vec<Self> {
        let class = |class: &crate::policy::Class| Self {
            name: class.name.clone(),
            weight: class.weight.get(),
            urgent: class.latency_slo.is_some(),
            requests: None,
        };
        policy.classes.iter().map(class).collect()
    }
}

impl Workload {
    /// One workload for each class, with the others left out.
    pub fn apart(&self) -> impl Iterator<Item = Self> {
        self.classes.iter().map(|class| Self {
            classes: vec![class.clone()],
            ..*self
        })
    }

    /// The GPU time of one request or step, and the number of kernels in it.
    fn unit(&self, class: &Class, number: usize) -> Option<(Request, u64)> {
        match &class.requests {
            Some(requests) => Some((*requests.get(number)?, KERNELS_IN_A_REQUEST)),
            None => Some((
                Request {
                    arrival: 0,
                    cost: self.step,
                },
                self.step.div_ceil(self.micro_step),
            )),
        }
    }
}

/// The cost of kernel `index` of `count`, such that they sum to `total` exactly.
fn kernel_cost(total: Nanos, count: u64, index: u64) -> Nanos {
    total / count + u64::from(index < total % count)
}

#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    pub gpu_share: f64,
    pub per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99_ms: Option<f64>,
}

pub type Results = IndexMap<String, Figures>;

/// What one class got in one run.
#[derive(Clone, Debug, Default)]
struct Tally {
    used: Nanos,
    /// When each request or step ended.
    ends: Vec<Nanos>,
}

impl Tally {
    fn figures(&self, workload: &Workload, class: &Class) -> (String, Figures) {
        let duration = workload.duration as f64;
        let done = match (&class.requests, self.ends.last()) {
            (Some(_), _) => self.ends.len() as f64,
            // The step that was cut off counts at the rate of those before it.
            (None, Some(last)) => self.ends.len() as f64 * duration / *last as f64,
            (None, None) => self.used as f64 / workload.step as f64,
        };
        let latencies = self.sorted_latencies(class, workload.duration);
        let figures = Figures {
            gpu_share: self.used as f64 / duration,
            per_second: done / (duration / SECOND as f64),
            p50_ms: percentile_ms(&latencies, 50),
            p99_ms: percentile_ms(&latencies, 99),
        };
        (class.name.clone(), figures)
    }

    /// A request that never ended counts with the time that it had waited, or overload would look
    /// good.
    fn sorted_latencies(&self, class: &Class, duration: Nanos) -> Vec<Nanos> {
        let mut latencies = Vec::new();
        for (index, request) in class.requests.iter().flatten().enumerate() {
            let end = self.ends.get(index).copied().unwrap_or(duration);
            latencies.push(end.saturating_sub(request.arrival));
        }
        latencies.sort_unstable();
        latencies
    }
}

fn percentile_ms(sorted: &[Nanos], percent: usize) -> Option<f64> {
    let rank = (sorted.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(sorted[rank] as f64 / 1e6)
}

/// One ratio of a sweep.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    pub ratio: String,
    /// The worst among the classes with requests.
    pub p99_ms: f64,
    pub training_per_second: f64,
    pub results: Results,
}

/// Runs with the urgent classes' weights at each ratio to the others'.
pub fn sweep(
    workload: &Workload,
    mut run: impl FnMut(&Workload) -> anyhow::Result<Results>,
) -> anyhow::Result<Vec<Point>> {
    let point = |(urgent, other): (u64, u64)| {
        let mut workload = workload.clone();
        workload
            .classes
            .iter_mut()
            .for_each(|class| class.weight = if class.urgent { urgent } else { other });
        let results = run(&workload)?;
        let training = workload
            .classes
            .iter()
            .filter(|class| class.requests.is_none());
        Ok(Point {
            ratio: format!("{urgent}:{other}"),
            p99_ms: results
                .values()
                .filter_map(|figures| figures.p99_ms)
                .fold(0.0, f64::max),
            training_per_second: training.map(|class| results[&class.name].per_second).sum(),
            results,
        })
    };
    [
        (1, 4),
        (1, 2),
        (2, 3),
        (1, 1),
        (2, 1),
        (4, 1),
        (10, 1),
        (100, 1),
    ]
    .into_iter()
    .map(point)
    .collect()
}

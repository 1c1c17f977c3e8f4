//! The contention experiment: Poisson requests beside endless training steps, under each of five schedulers.

pub mod arrivals;
pub mod bench;
pub mod chart;
mod peers;
#[allow(dead_code)]
pub mod profile;
pub mod simulate;
#[cfg(test)]
mod tests;
#[allow(dead_code)]
pub mod trace;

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
        let seconds = workload.duration as f64 / SECOND as f64;
        // A request that never ended counts with the time that it had waited, or overload would look good.
        let ends = self
            .ends
            .iter()
            .copied()
            .chain(std::iter::repeat(workload.duration));
        let requests = class.requests.iter().flatten().zip(ends);
        let mut times: Vec<Nanos> = requests
            .map(|(request, end)| end.saturating_sub(request.arrival))
            .collect();
        times.sort_unstable();
        let percentile = |percent: usize| {
            Some(*times.get((times.len() * percent).div_ceil(100).checked_sub(1)?)? as f64 / 1e6)
        };
        let whole_steps =
            |last: &Nanos| self.ends.len() as f64 * workload.duration as f64 / *last as f64;
        let steps = self
            .ends
            .last()
            .map_or(self.used as f64 / workload.step as f64, whole_steps);
        let done = if class.requests.is_some() {
            self.ends.len() as f64
        } else {
            steps
        };
        let gpu_share = self.used as f64 / workload.duration as f64;
        (
            class.name.clone(),
            Figures {
                gpu_share,
                per_second: done / seconds,
                p50_ms: percentile(50),
                p99_ms: percentile(99),
            },
        )
    }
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

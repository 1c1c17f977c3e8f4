//! What one class does for each request or training step.

use crate::experiment::kernel_cost;
use crate::experiment::trace::{Action, CALL_COST, Call, Step};
use crate::sched::Nanos;

#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// A trace's steps, in a cycle.
    Traced(&'a [Step]),
    /// Equal kernels with no pauses, as in the reference workload.
    Even { total: Nanos, kernels: u64 },
}

/// The time for which a call occupies the GPU's cores.
fn gpu_time(call: &Call) -> Nanos {
    match call.action {
        Action::Kernel { length, .. }
        | Action::Graph { length, .. }
        | Action::Collective { length } => length,
        Action::Copy { .. } | Action::SyncStream | Action::SyncDevice => 0,
    }
}

impl Work<'_> {
    /// `None` past the step's last call. A request's own `cost` replaces an even total.
    pub fn call(self, step: usize, index: usize, cost: Option<Nanos>) -> Option<Call> {
        match self {
            Self::Traced(steps) => steps[step % steps.len()].calls.get(index).copied(),
            Self::Even { kernels, .. } if index as u64 >= kernels => None,
            Self::Even { total, kernels } => {
                let total = cost.unwrap_or(total);
                let length = kernel_cost(total, kernels, index as u64);
                Some(Call {
                    gap: 0,
                    stream: 0,
                    action: Action::Kernel {
                        kind: total,
                        length,
                    },
                    after: None,
                })
            }
        }
    }

    pub fn mean_gpu_time(self) -> Nanos {
        match self {
            Self::Traced(steps) => {
                let total: Nanos = steps
                    .iter()
                    .flat_map(|step| &step.calls)
                    .map(gpu_time)
                    .sum();
                total / steps.len() as u64
            }
            Self::Even { total, .. } => total,
        }
    }

    /// The least that a request can take on average: its host's time or its GPU's.
    pub fn least_time(self) -> Nanos {
        let Self::Traced(steps) = self else {
            return self.mean_gpu_time();
        };
        let calls = steps.iter().flat_map(|step| &step.calls);
        let host: Nanos = calls.map(|call| call.gap + CALL_COST).sum();
        self.mean_gpu_time().max(host / steps.len() as u64)
    }

    /// Its longest kernel or graph.
    pub fn longest(self) -> Nanos {
        match self {
            Self::Traced(steps) => steps
                .iter()
                .flat_map(|step| &step.calls)
                .map(gpu_time)
                .max()
                .unwrap_or(0),
            Self::Even { total, kernels } => total.div_ceil(kernels),
        }
    }
}

//! Models of the schedulers that need no gpuwfq, to compare the fair queue with.
//!
//! Each class is one client, which submits whole *units*: requests, or training steps. The GPU
//! chooses among the clients' oldest units. It runs one to its end under FIFO, for a slice under
//! time-slicing, and for a kernel under priority.

use super::{Scheduler, Tally, Workload, kernel_cost};
use crate::sched::{MILLISECOND, Nanos};
use std::cmp::Reverse;

const SLICE: Nanos = 2 * MILLISECOND;

#[derive(Clone, Default)]
struct Client {
    tally: Tally,
    /// How much of its oldest unit has run.
    time_done: Nanos,
    kernels_done: u64,
}

/// A client's oldest unit that has not ended. It may not have arrived yet.
struct Unit {
    client: usize,
    arrival: Nanos,
    cost: Nanos,
    kernels: u64,
}

struct Gpu<'a> {
    workload: &'a Workload,
    scheduler: Scheduler,
    context_switch: Nanos,
    clients: Vec<Client>,
    now: Nanos,
    last_client: Option<usize>,
    slice_left: Nanos,
}

/// Returns what each class got, in the workload's order.
pub(super) fn run(workload: &Workload, scheduler: Scheduler, context_switch: Nanos) -> Vec<Tally> {
    let mut gpu = Gpu {
        workload,
        scheduler,
        context_switch,
        clients: vec![Client::default(); workload.classes.len()],
        now: 0,
        last_client: None,
        slice_left: 0,
    };
    while gpu.now < workload.duration {
        if let Some(unit) = gpu.choose() {
            gpu.switch_to(unit.client);
            gpu.execute(&unit);
        } else {
            let next_arrival = gpu.oldest_units().map(|unit| unit.arrival).min();
            gpu.now = next_arrival.unwrap_or(workload.duration);
        }
    }
    gpu.clients.into_iter().map(|client| client.tally).collect()
}

impl Gpu<'_> {
    fn oldest_units(&self) -> impl Iterator<Item = Unit> {
        (0..self.clients.len()).filter_map(|client| self.oldest_unit(client))
    }

    fn oldest_unit(&self, client: usize) -> Option<Unit> {
        let class = &self.workload.classes[client];
        let ends = &self.clients[client].tally.ends;
        let (request, kernels) = self.workload.unit(class, ends.len())?;
        let arrival = match class.requests {
            Some(_) => request.arrival,
            // A trainer submits each step when the last has ended.
            None => ends.last().copied().unwrap_or(0),
        };
        Some(Unit {
            client,
            arrival,
            cost: request.cost,
            kernels,
        })
    }

    fn choose(&self) -> Option<Unit> {
        let arrived = self.oldest_units().filter(|unit| unit.arrival <= self.now);
        match self.scheduler {
            Scheduler::TimeSlice => arrived.min_by_key(|unit| self.turns_until(unit.client)),
            Scheduler::Priority => arrived.max_by_key(|unit| {
                let class = &self.workload.classes[unit.client];
                (class.urgent, class.weight, Reverse(unit.arrival))
            }),
            _ => arrived.min_by_key(|unit| unit.arrival),
        }
    }

    /// A client's place in the round robin. The last to run is still first until its slice ends.
    fn turns_until(&self, client: usize) -> usize {
        let count = self.clients.len();
        let first = match self.last_client {
            None => 0,
            Some(last) if self.slice_left > 0 => last,
            Some(last) => (last + 1) % count,
        };
        (client + count - first) % count
    }

    fn switch_to(&mut self, client: usize) {
        if self.last_client.is_some_and(|last| last != client) {
            self.now += self.context_switch;
        }
        if self.last_client != Some(client) || self.slice_left == 0 {
            self.slice_left = SLICE;
        }
        self.last_client = Some(client);
    }

    /// Runs a unit until the GPU would choose again.
    fn execute(&mut self, unit: &Unit) {
        let client = &mut self.clients[unit.client];
        let length = match self.scheduler {
            Scheduler::TimeSlice => self.slice_left.min(unit.cost - client.time_done),
            Scheduler::Priority => kernel_cost(unit.cost, unit.kernels, client.kernels_done),
            _ => unit.cost,
        };
        let length = length.min(self.workload.duration.saturating_sub(self.now));
        self.now += length;
        self.slice_left = self.slice_left.saturating_sub(length);
        client.time_done += length;
        client.kernels_done += 1;
        client.tally.used += length;
        if client.time_done == unit.cost {
            client.time_done = 0;
            client.kernels_done = 0;
            client.tally.ends.push(self.now);
        }
    }
}

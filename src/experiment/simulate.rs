//! The reference workload, through the launcher's side of the real fair queue, on a modelled GPU
//! that runs one kernel at a time in the order launched.

use super::{Results, Scheduler, Tally, Workload, kernel_cost, peers};
use crate::sched::board::Table;
use crate::sched::control::{self, Control};
use crate::sched::cost::Cost;
use crate::sched::pieces::Pieces;
use crate::sched::seat::Seat;
use crate::sched::shared::Mapped;
use crate::sched::{MICROSECOND, Nanos, SECOND};
use anyhow::Result;
use std::collections::VecDeque;

/// When an experiment begins, since a time of 0 means "never" on a board.
pub const ORIGIN: Nanos = SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// Lost each time the GPU turns from one class to another.
    pub context_switch: Nanos,
    /// How often the fair queue's clients look for arrivals and ends.
    pub wake_up: Nanos,
}

impl Model {
    pub const USUAL: Self = Self {
        context_switch: 50 * MICROSECOND,
        wake_up: 50 * MICROSECOND,
    };
}

pub fn run(workload: &Workload, scheduler: Scheduler, model: Model) -> Result<Results> {
    let tallies = match scheduler {
        Scheduler::Alone => workload
            .apart()
            .flat_map(|alone| peers::run(&alone, scheduler, 0))
            .collect(),
        Scheduler::Wfq => fair(workload, model)?,
        _ => peers::run(workload, scheduler, model.context_switch),
    };
    Ok(tallies
        .iter()
        .zip(&workload.classes)
        .map(|(tally, class)| tally.figures(workload, class))
        .collect())
}

struct Client<'a> {
    pieces: Pieces<'a>,
    cost: Cost,
    /// The request or step, and the kernel in it, that it would launch next.
    unit: usize,
    kernel: u64,
    tally: Tally,
}

/// A kernel that has been launched.
struct Kernel {
    client: usize,
    cost: Nanos,
    end: Nanos,
    /// It completes a request or a step.
    last: bool,
}

#[derive(Default)]
struct Gpu {
    queue: VecDeque<Kernel>,
    free_at: Nanos,
    last_client: Option<usize>,
}

impl Client<'_> {
    fn finished(&mut self, now: Nanos, kernel: &Kernel) {
        self.pieces.finished(ORIGIN + now, kernel.cost);
        self.cost.learn(kernel.cost);
        self.tally.used += kernel.cost;
        if kernel.last {
            self.tally.ends.push(kernel.end);
        }
    }

    /// Launches as much as has arrived and the queue allows.
    fn launch(
        &mut self,
        now: Nanos,
        index: usize,
        workload: &Workload,
        gpu: &mut Gpu,
        model: Model,
    ) {
        while let Some((unit, kernels)) = workload.unit(&workload.classes[index], self.unit)
            && unit.arrival <= now
        {
            if !self.pieces.may_launch(ORIGIN + now) {
                return;
            }
            self.pieces.launched(ORIGIN + now, self.cost.predicted());
            let cost = kernel_cost(unit.cost, kernels, self.kernel);
            gpu.free_at = gpu.free_at.max(now) + cost;
            if gpu
                .last_client
                .replace(index)
                .is_some_and(|last| last != index)
            {
                gpu.free_at += model.context_switch;
            }
            self.kernel += 1;
            let last = self.kernel == kernels;
            if last {
                self.kernel = 0;
                self.unit += 1;
            }
            gpu.queue.push_back(Kernel {
                client: index,
                cost,
                end: gpu.free_at,
                last,
            });
        }
        self.pieces.set_waiting(ORIGIN + now, false);
    }
}

fn fair(workload: &Workload, model: Model) -> Result<Vec<Tally>> {
    let control = Mapped::<Control>::private()?;
    let table = Mapped::<Table>::private()?;
    let row = |class: &super::Class| control::Class::new(&class.name, class.weight, class.urgent);
    let rows: Vec<_> = workload.classes.iter().map(row).collect();
    control.publish(&rows);
    let mut clients = Vec::new();
    for (owner, row) in (1..).zip(&rows) {
        clients.push(Client {
            pieces: Pieces::new(Seat::new(&control, &table, [1; 16], row.key, owner)),
            cost: Cost::default(),
            unit: 0,
            kernel: 0,
            tally: Tally::default(),
        });
    }

    let mut gpu = Gpu::default();
    for now in (0..=workload.duration).step_by(model.wake_up as usize) {
        while let Some(kernel) = gpu.queue.pop_front_if(|kernel| kernel.end <= now) {
            clients[kernel.client].finished(now, &kernel);
        }
        for (index, client) in clients.iter_mut().enumerate() {
            client.launch(now, index, workload, &mut gpu, model);
        }
    }
    if let Some(running) = gpu.queue.front() {
        let began = running.end - running.cost;
        clients[running.client].tally.used += workload.duration.saturating_sub(began);
    }
    Ok(clients.into_iter().map(|client| client.tally).collect())
}

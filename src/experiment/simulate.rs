//! The real fair queue on a modelled GPU, which runs one kernel at a time in the order launched.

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

struct Kernel {
    client: usize,
    cost: Nanos,
    end: Nanos,
    last: bool,
}

fn fair(workload: &Workload, model: Model) -> Result<Vec<Tally>> {
    // A time of 0 means "never" on a board.
    const ORIGIN: Nanos = SECOND;
    let control = Mapped::<Control>::private()?;
    let table = Mapped::<Table>::private()?;
    let classes: Vec<_> = workload
        .classes
        .iter()
        .map(|it| control::Class::new(&it.name, it.weight, it.urgent))
        .collect();
    control.publish(&classes);
    let seats = (1..)
        .zip(&classes)
        .map(|(owner, class)| Seat::new(&control, &table, [1; 16], class.key, owner));
    let client = |seat| Client {
        pieces: Pieces::new(seat),
        cost: Cost::default(),
        unit: 0,
        kernel: 0,
        tally: Tally::default(),
    };
    let mut clients: Vec<Client> = seats.map(client).collect();
    let mut gpu = VecDeque::<Kernel>::new();
    let mut free_at = 0;
    let mut last = None;

    for now in (0..=workload.duration).step_by(model.wake_up as usize) {
        while let Some(kernel) = gpu.pop_front_if(|kernel| kernel.end <= now) {
            let client = &mut clients[kernel.client];
            client.pieces.finished(ORIGIN + now, kernel.cost);
            client.cost.learn(kernel.cost);
            client.tally.used += kernel.cost;
            client.tally.ends.extend(kernel.last.then_some(kernel.end));
        }
        for (index, (client, class)) in clients.iter_mut().zip(&workload.classes).enumerate() {
            loop {
                let Some((unit, kernels)) = workload
                    .unit(class, client.unit)
                    .filter(|(unit, _)| unit.arrival <= now)
                else {
                    break client.pieces.set_waiting(ORIGIN + now, false);
                };
                if !client.pieces.may_launch(ORIGIN + now) {
                    break;
                }
                client
                    .pieces
                    .launched(ORIGIN + now, client.cost.predicted());
                let switch = if last.replace(index).is_some_and(|last| last != index) {
                    model.context_switch
                } else {
                    0
                };
                let cost = kernel_cost(unit.cost, kernels, client.kernel);
                free_at = free_at.max(now) + switch + cost;
                client.kernel = (client.kernel + 1) % kernels;
                client.unit += usize::from(client.kernel == 0);
                gpu.push_back(Kernel {
                    client: index,
                    cost,
                    end: free_at,
                    last: client.kernel == 0,
                });
            }
        }
    }
    if let Some(running) = gpu.front() {
        clients[running.client].tally.used +=
            workload.duration.saturating_sub(running.end - running.cost);
    }
    Ok(clients.into_iter().map(|client| client.tally).collect())
}

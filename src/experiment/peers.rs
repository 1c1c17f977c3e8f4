//! Models of the schedulers that need no gpuwfq. Clients submit whole requests and steps, and the GPU chooses.

use super::{Scheduler, Tally, Workload, kernel_cost};
use crate::sched::{MILLISECOND, Nanos};

const SLICE: Nanos = 2 * MILLISECOND;

#[derive(Clone, Default)]
struct Client {
    tally: Tally,
    /// How much of its oldest request or step has run.
    done: Nanos,
    kernels_done: u64,
}

pub(super) fn run(workload: &Workload, scheduler: Scheduler, switch: Nanos) -> Vec<Tally> {
    let mut clients = vec![Client::default(); workload.classes.len()];
    let count = workload.classes.len();
    let mut now = 0;
    let mut last = None::<usize>;
    let mut slice_left = 0;
    while now < workload.duration {
        let head = |index: usize| {
            let class = &workload.classes[index];
            let ends = &clients[index].tally.ends;
            let (mut unit, kernels) = workload.unit(class, ends.len())?;
            // A trainer submits each step when the last has ended.
            unit.arrival = if class.requests.is_none() {
                ends.last().copied().unwrap_or(0)
            } else {
                unit.arrival
            };
            Some((index, unit, kernels))
        };
        let ready = || {
            (0..count)
                .filter_map(head)
                .filter(|(_, unit, _)| unit.arrival <= now)
        };
        let first = last.map_or(0, |last| last + usize::from(slice_left == 0));
        let chosen = match scheduler {
            Scheduler::TimeSlice => {
                ready().min_by_key(|(index, ..)| (index + count - first % count) % count)
            }
            Scheduler::Priority => ready().max_by_key(|(index, unit, _)| {
                (
                    workload.classes[*index].urgent,
                    workload.classes[*index].weight,
                    !unit.arrival,
                )
            }),
            _ => ready().min_by_key(|(_, unit, _)| unit.arrival),
        };
        let Some((index, unit, kernels)) = chosen else {
            now = (0..count)
                .filter_map(head)
                .map(|(_, unit, _)| unit.arrival)
                .min()
                .unwrap_or(workload.duration);
            continue;
        };
        if last != Some(index) || slice_left == 0 {
            now += if last.is_some_and(|last| last != index) {
                switch
            } else {
                0
            };
            (last, slice_left) = (Some(index), SLICE);
        }
        let client = &mut clients[index];
        let length = match scheduler {
            Scheduler::TimeSlice => slice_left.min(unit.cost - client.done),
            Scheduler::Priority => kernel_cost(unit.cost, kernels, client.kernels_done),
            _ => unit.cost,
        };
        let length = length.min(workload.duration.saturating_sub(now));
        (now, slice_left) = (now + length, slice_left.saturating_sub(length));
        (client.done, client.kernels_done) = (client.done + length, client.kernels_done + 1);
        client.tally.used += length;
        if client.done == unit.cost {
            (client.done, client.kernels_done) = (0, 0);
            client.tally.ends.push(now);
        }
    }
    clients.into_iter().map(|client| client.tally).collect()
}

//! Replays programs' traces on a model of the driver, each as a process of its own.
//!
//! A `program` makes its trace's calls, through the real gate under `wfq`, and the modelled `gpu`
//! runs them. Time jumps from one event to the next, so a run repeats exactly.

mod gpu;
mod program;
#[cfg(test)]
mod tests;
pub mod work;

use super::simulate::{Model, ORIGIN};
use super::{Results, Scheduler, Tally, Workload};
use crate::sched::board::Table;
use crate::sched::control::{self, Control};
use crate::sched::gate::Gate;
use crate::sched::seat::Seat;
use crate::sched::shared::Mapped;
use anyhow::Result;
use gpu::{Gpu, Sharing};
use program::Program;
use work::Work;

pub struct Replay<'a> {
    /// One for each class of the workload.
    pub work: Vec<Work<'a>>,
    pub model: Model,
    pub device_gate: bool,
}

impl Replay<'_> {
    pub fn run(&self, workload: &Workload, scheduler: Scheduler) -> Result<Results> {
        let everyone: Vec<usize> = (0..workload.classes.len()).collect();
        let mut tallies = Vec::new();
        if scheduler == Scheduler::Alone {
            for class in everyone {
                tallies.extend(self.together(workload, &[class], scheduler)?);
            }
        } else {
            tallies = self.together(workload, &everyone, scheduler)?;
        }
        let mut results = Results::new();
        for ((class, work), tally) in workload.classes.iter().zip(&self.work).zip(tallies) {
            let own = Workload {
                classes: Vec::new(),
                step: work.mean_gpu_time().max(1),
                ..*workload
            };
            let (name, figures) = tally.figures(&own, class);
            results.insert(name, figures);
        }
        Ok(results)
    }

    fn together(
        &self,
        workload: &Workload,
        members: &[usize],
        scheduler: Scheduler,
    ) -> Result<Vec<Tally>> {
        let control = Mapped::<Control>::private()?;
        let table = Mapped::<Table>::private()?;
        let mut rows = Vec::new();
        for class in members.iter().map(|member| &workload.classes[*member]) {
            let row = control::Class::new(&class.name, class.weight, class.urgent);
            rows.push(control::Class {
                device_gate: self.device_gate,
                ..row
            });
        }
        control.publish(&rows);

        let sharing = match scheduler {
            Scheduler::Fifo => Sharing::InOrder,
            Scheduler::Priority => Sharing::Priority,
            Scheduler::Alone | Scheduler::TimeSlice | Scheduler::Wfq => Sharing::Slices,
        };
        let terms = rows.iter().map(|row| row.terms);
        let mut gpu = Gpu::new(ORIGIN, terms, sharing, self.model.context_switch);
        let mut programs = Vec::new();
        for (context, (member, row)) in members.iter().zip(&rows).enumerate() {
            let mut gate = None;
            if scheduler == Scheduler::Wfq {
                let seat = Seat::new(&control, &table, [1; 16], row.key, 1 + context as u64);
                gate = Some(Gate::new(seat, ORIGIN));
            }
            let requests = workload.classes[*member].requests.as_deref();
            programs.push(Program::new(
                context,
                self.work[*member],
                requests,
                gate,
                ORIGIN,
                self.model.wake_up,
            ));
        }

        let end = ORIGIN + workload.duration;
        while gpu.now() < end {
            for program in &mut programs {
                program.act(&mut gpu);
            }
            let next = programs
                .iter_mut()
                .map(|program| program.next_action(gpu.now()))
                .min();
            gpu.advance(next.unwrap_or(end).min(end));
        }
        let tally = |(context, program): (usize, Program)| Tally {
            used: gpu.busy(context),
            ends: program.into_ends(),
        };
        Ok(programs.into_iter().enumerate().map(tally).collect())
    }
}

//! Hands each step of a plan to the layer that can do it.

use crate::gpu::{self, execute::Done};
use crate::marker::diff::Step as MarkerStep;
use crate::marker::program::Program;
use crate::marker::{self, Slot, tcx};
use crate::net::execute::{attach_program, detach_program};
use crate::net::{self, step::Action};
use crate::reconcile::observe::Node;
use crate::reconcile::plan::{Plan, Step};
use anyhow::{Context, Error, Result};
use std::os::fd::AsFd;

pub struct Executor<'a> {
    node: &'a mut Node,
    plan: &'a Plan,
    program: Option<Program>,
    /// The steps at which GPUs stopped to wait for a reset.
    pub waiting: Vec<gpu::plan::Step>,
}

impl<'a> Executor<'a> {
    pub fn new(node: &'a mut Node, plan: &'a Plan) -> Self {
        Self {
            node,
            plan,
            program: None,
            waiting: Vec::new(),
        }
    }

    /// Runs the steps as it is iterated, and yields their failures.
    pub fn failures(&mut self) -> impl Iterator<Item = Error> {
        self.plan.steps.iter().filter_map(move |(step, change)| {
            let result = match step {
                Step::Net(step) => net::execute::execute(&mut self.node.netlink, step),
                Step::Marker(step) => self.marker(step),
                Step::Gpu(step) => self.gpu(step),
            };
            result
                .err()
                .filter(|error| !pod_left(step, error))
                .map(|error| error.context(change.to_string()))
        })
    }

    fn gpu(&mut self, step: &gpu::plan::Step) -> Result<()> {
        let nvml = self
            .node
            .nvml
            .iter()
            .flatten()
            .next()
            .context("NVML is not loaded")?;
        if self.waiting.iter().all(|it| it.uuid != step.uuid)
            && gpu::execute::execute(nvml, step)? == Done::UntilReset
        {
            self.waiting.push(step.clone());
        }
        Ok(())
    }

    fn marker(&mut self, step: &MarkerStep) -> Result<()> {
        if let (None, Some(id)) = (&self.program, self.plan.program) {
            self.program = Some(Program::open(id)?);
        }
        let netlink = &mut self.node.netlink;
        let program = self.program.as_mut().context("no program is loaded");
        match step {
            MarkerStep::Load { replaces } => {
                let mut loaded = Program::load()?;
                if let Some(old) = replaces {
                    loaded.carry_over(&mut Program::open(*old)?)?;
                }
                self.program = Some(loaded);
                Ok(())
            }
            // Maps that were left half filled must not be attached.
            MarkerStep::Write(patch) => program?.write(patch).inspect_err(|_| self.program = None),
            MarkerStep::Attach {
                hook,
                slot: Slot::Tcx,
            } => Ok(tcx::attach_first(*hook, program?.fd())?),
            MarkerStep::Attach {
                hook,
                slot: Slot::Classic { handle },
            } => attach_program(netlink, *hook, *handle, program?.fd(), marker::NAME),
            MarkerStep::Detach { hook, attached } => match attached.slot {
                Slot::Tcx => Ok(tcx::detach(*hook, tcx::open(attached.id)?.as_fd())?),
                Slot::Classic { handle } => detach_program(netlink, *hook, handle),
            },
        }
    }
}

/// Pods come and go during an apply. Reading back still catches an interface that is there and was missed.
fn pod_left(step: &Step, error: &Error) -> bool {
    let errno = net::netlink::errno(error)
        .or_else(|| error.downcast_ref::<std::io::Error>()?.raw_os_error());
    errno == Some(libc::ENODEV)
        && match step {
            Step::Net(step) => matches!(step.action, Action::AddClsact | Action::DeleteClsact),
            Step::Marker(_) => true,
            Step::Gpu(_) => false,
        }
}

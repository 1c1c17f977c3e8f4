//! A change from start to end: locked, journalled, read back, and undone if it fails.

use crate::gpu::ledger::Ledger;
use crate::gpu::plan::{Action, Step as GpuStep};
use crate::net::observe::Root;
use crate::queue;
use crate::reconcile::Disruption;
use crate::reconcile::execute::Executor;
use crate::reconcile::observe::Observed;
use crate::reconcile::pending::Pending;
use crate::reconcile::plan::{Change, Plan};
use crate::reconcile::prepare::{Outcome, Prepared};
use crate::reconcile::target::Target;
use crate::reconcile::want::Wanted;
use crate::reconcile::weights;
use crate::store::{Boot, Journal, State, Store};
use crate::workload as members;
use anyhow::{Context, Error, Result, anyhow, bail};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use std::fmt;

/// The error that exits 4.
#[derive(Debug)]
pub struct BetweenStates(pub String);

impl fmt::Display for BetweenStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BetweenStates {}

impl Prepared {
    /// Returns the GPUs that wait for a reset. Changes that could not be foreseen are added to `changes`.
    fn carry_out(&mut self, store: &Store, changes: &mut Vec<Change>) -> Result<Vec<GpuStep>> {
        let plan = std::mem::take(&mut self.plan);
        let waiting = self.execute(store, &plan);
        self.plan = plan;
        let waiting = waiting?;
        self.wanted
            .gpu
            .goals
            .retain(|uuid, _| waiting.iter().all(|step| step.uuid != *uuid));
        if self
            .plan
            .gpu
            .courses
            .iter()
            .any(|course| course.actions.contains(&Action::PlanAgain))
        {
            let rest = self.plan_afresh()?.0;
            self.execute(store, &rest)?;
            changes.extend(rest.changes());
        }
        let mut seen = self.seen.gpu.clone();
        if !self.plan.steps.is_empty() {
            let (mut left, mut now) = self.plan_afresh().context("read back")?;
            // A veth that goes while we read looks as if it were there and unmarked.
            for _ in 0..2 {
                if !left.steps.is_empty() {
                    (left, now) = self.plan_afresh().context("read back")?;
                }
            }
            if let Some((_, change)) = left.steps.first() {
                bail!(
                    "read back: a change did not take ({change}); is something else managing this node?"
                );
            }
            seen = now.gpu;
        }
        queue::publish(store, self.policy.as_ref())?;
        if self.damaged {
            store.keep_damaged_state()?;
        }
        self.assigned
            .as_ref()
            .map_or(Ok(()), |assigned| store.save_assigned(assigned))?;
        if let Some(((next, _), time)) = self.next.as_mut().zip(self.confirm_within) {
            // From now, since slicing GPUs may have taken a while.
            next.pending = Some(Pending::new(&self.boot, time, self.state.overrides.clone()));
        }
        self.next
            .as_ref()
            .map_or(Ok(()), |(state, _)| store.save_state(state))?;
        // The change is made and stored. A record that keeps too much is harmless.
        _ = self.amend_ledger(store, |ledger| ledger.settle(&seen));
        Ok(waiting)
    }

    fn execute(&mut self, store: &Store, plan: &Plan) -> Result<Vec<GpuStep>> {
        let generation = self.state.generation;
        self.amend_ledger(store, |ledger| ledger.expect(&plan.gpu, generation))?;
        let mut executor = Executor::new(&mut self.node, plan);
        let failure = executor.failures().next();
        failure.map_or(Ok(executor.waiting), Err)
    }

    fn amend_ledger(&mut self, store: &Store, amend: impl FnOnce(&mut Ledger)) -> Result<()> {
        let before = self.node.ledger.clone();
        amend(&mut self.node.ledger);
        if self.node.ledger == before {
            Ok(())
        } else {
            store.save_ledger(&self.node.ledger)
        }
    }

    fn plan_afresh(&mut self) -> Result<(Plan, Observed)> {
        let seen = self.node.observe()?;
        let mut plan = Plan::new(&self.wanted, &seen, &self.boot.clsacts);
        if let Some(gpu) = plan.gpu.unseen.first() {
            bail!(
                "{gpu} can no longer be read{}",
                seen.gpu
                    .warnings()
                    .map(|why| format!("; {why}"))
                    .collect::<String>()
            );
        }
        plan.gpu.refusals.pop().map_or(Ok((plan, seen)), Err)
    }

    /// Plans toward the node as it was seen, drift included. Returns what could not be put back.
    fn undo(&mut self, store: &Store, ledger: Ledger) -> Result<Vec<String>> {
        let before = Wanted::as_seen(&self.seen, &self.plan.gpu);
        let written = std::mem::replace(&mut self.node.ledger, ledger);
        let toward_before = |seen: &Observed| Plan::new(&before, seen, &self.boot.clsacts);
        let hand_edits = toward_before(&self.seen).changes();
        let mut seen = self.node.observe()?;
        let mut left = Vec::new();
        let plan = toward_before(&seen);
        if plan.changes() != hand_edits || !plan.gpu.unseen.is_empty() {
            let failures: Vec<_> = Executor::new(&mut self.node, &plan).failures().collect();
            seen = self.node.observe()?;
            let rest = toward_before(&seen);
            left.extend(
                rest.changes()
                    .iter()
                    .map(|change| format!("still to do: {change}")),
            );
            left.extend(
                rest.gpu
                    .unseen
                    .iter()
                    .map(|gpu| format!("{gpu} cannot be read, so its state is unknown")),
            );
            if !left.is_empty() {
                left.extend(failures.iter().map(|failure| format!("{failure:#}")));
            }
        }
        for (path, root) in &self.seen.net.roots {
            if let (Root::Foreign { name, .. }, None | Some(Root::Ours(_))) =
                (root, seen.net.roots.get(path))
            {
                left.push(format!(
                    "{}: the root qdisc {name} is gone; have its owner add it again",
                    seen.net.name(path.0)
                ));
            }
        }
        if self.next.is_some() {
            let before = self
                .state
                .policy()
                .unwrap_or_default()
                .map(|it| weights::impose(&self.state.overrides, it));
            let restored = queue::publish(store, before.as_ref());
            left.extend(restored.err().map(|error| format!("{error:#}")));
        }
        self.node.ledger.settle(&seen.gpu);
        if left.is_empty() && self.node.ledger != written {
            _ = store.save_ledger(&self.node.ledger);
        }
        Ok(left)
    }
}

/// What [`change`] would do. Writes nothing.
pub fn preview(store: &Store, target: Target, allowed: &[Disruption]) -> Result<Outcome> {
    let mut prepared = Prepared::new(store, target, allowed)?;
    let mut outcome = prepared.outcome()?;
    let left_out =
        |what| format!("without root {what} cannot be read, so its changes are left out");
    outcome
        .warnings
        .extend(prepared.unseen().into_iter().map(left_out));
    Ok(outcome)
}

pub fn change(store: &Store, target: Target, allowed: &[Disruption]) -> Result<Outcome> {
    let _lock = store.lock()?;
    let applies = matches!(target, Target::Policy(..));
    let unattended = target.unattended();
    let mut prepared = Prepared::new(store, target, allowed)?;
    if let Some(pending) = prepared.state.pending.as_ref().filter(|_| applies) {
        bail!(
            "{}; until then, or `gpuwfq restore`, another is refused",
            pending.report(&prepared.boot)
        );
    }
    let mut outcome = prepared.outcome()?;
    if applies && prepared.next.is_none() && prepared.state.lapse.is_some() {
        // The next `confirm` is for this apply.
        store.save_state(&State {
            lapse: None,
            ..prepared.state.clone()
        })?;
    }
    if prepared.marker_unknown {
        bail!(
            "the marker, which match rules and `trust_dscp = false` need, takes CAP_SYS_ADMIN; run as root"
        );
    }
    if let Some(gpu) = prepared.plan.gpu.unseen.first() {
        bail!(
            "{gpu}: the driver will not list its instances or processes; run as root, with the MIG capabilities if in a container, on driver 535.104 or later"
        );
    }

    let _signals = SignalsHeld::new()?;
    let earlier = (prepared.boot.clone(), prepared.node.ledger.clone());
    if outcome.changed {
        let steps = outcome.changes.iter().map(Change::to_string).collect();
        let mends = unattended
            && prepared
                .boot
                .unfinished(&prepared.state)
                .is_none_or(|earlier| earlier.mends);
        let pid = std::process::id();
        let generation = prepared.state.generation;
        prepared.boot.journal = Some(Journal {
            pid,
            generation,
            steps,
            mends,
        });
        prepared.boot.clsacts.extend(prepared.plan.new_clsacts());
        store.save_boot(&prepared.boot)?;
    }
    let waiting = match prepared.carry_out(store, &mut outcome.changes) {
        Ok(waiting) => waiting,
        Err(failure) => return Err(recover(store, &mut prepared, earlier, failure)),
    };
    let state = prepared
        .next
        .as_ref()
        .map_or(&prepared.state, |(next, _)| next);
    outcome.pending = state
        .pending
        .as_ref()
        .map(|pending| pending.report(&prepared.boot));
    let published = members::publish(store, prepared.policy.as_ref(), &prepared.workloads);
    outcome.warnings.extend(
        published
            .err()
            .map(|error| format!("`run` cannot learn its pod's class: {error:#}")),
    );
    let mut boot = prepared.boot.clone();
    let net = &prepared.wanted.net;
    boot.journal = None;
    boot.clsacts
        .retain(|index| net.hooked.contains(index) || net.redirects.contains(index));
    if boot != prepared.boot {
        // The change is made and stored. A journal that stays behind costs a warning at most.
        _ = store.save_boot(&boot);
    }
    if waiting.is_empty() {
        Ok(outcome)
    } else {
        Err(needs_reset(&waiting))
    }
}

fn needs_reset(waiting: &[GpuStep]) -> Error {
    let each = |step: &GpuStep| {
        format!(
            "GPU {} ({}) needs a reset before its MIG mode changes. ",
            step.index, step.uuid
        )
    };
    let indices: Vec<String> = waiting.iter().map(|step| step.index.to_string()).collect();
    BetweenStates(format!(
        "{}All else is done. Stop what holds the GPU open, such as DCGM, and run `nvidia-smi --gpu-reset -i {}`, or \
         reboot. Then run this command again",
        waiting.iter().map(each).collect::<String>(),
        indices.join(",")
    ))
    .into()
}

fn recover(
    store: &Store,
    prepared: &mut Prepared,
    (boot, ledger): (Boot, Ledger),
    failure: Error,
) -> Error {
    let left = prepared
        .undo(store, ledger)
        .unwrap_or_else(|error| vec![format!("{error:#}")]);
    if left.is_empty() {
        _ = store.save_boot(&boot);
        return anyhow!("{failure:#}. The node is as it was");
    }
    let remedy = "Run `gpuwfq apply` again to finish, or `gpuwfq restore` to go back";
    BetweenStates(format!(
        "{failure:#}. Undoing was incomplete:\n  {}\n{remedy}",
        left.join("\n  ")
    ))
    .into()
}

/// Ctrl-C and a dropped SSH connection wait until the node is in one state or the other.
struct SignalsHeld(SigSet);

impl SignalsHeld {
    fn new() -> Result<Self> {
        let held = SigSet::from_iter([
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
        ]);
        Ok(Self(held.thread_swap_mask(SigmaskHow::SIG_BLOCK)?))
    }
}

impl Drop for SignalsHeld {
    fn drop(&mut self) {
        _ = self.0.thread_set_mask();
    }
}

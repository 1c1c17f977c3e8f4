//! A change from start to end: locked, journalled, executed, read back and stored.
//!
//! The order of the writes is what makes a crash at any moment safe:
//!
//! 1. `boot.json` gets the journal, and `gpus.json` the instances that are about to be made.
//! 2. The kernel and the GPU driver are changed, and read back.
//! 3. The GPU queue gets the weights, and `assigned.json` the assignments.
//! 4. `state.json` is written. This is the commit point, and a failure up to here is undone on the
//!    node and in the queue. `assigned.json` is not put back.
//! 5. The ledger, the pods' classes and the journal are tidied. A failure there undoes nothing.

use super::node::{Node, Observed};
use super::outcome::{BetweenStates, Change, Outcome};
use super::plan::Plan;
use super::preparation::Preparation;
use super::request::{Disruption, Request};
use super::{execute, transition, undo};
use crate::gpu;
use crate::gpu::ledger::Ledger;
use crate::gpu::plan::{Action as GpuAction, Step as GpuStep};
use crate::queue;
use crate::store::clock::Now;
use crate::store::{Boot, Journal, State, Store};
use crate::workload::{members, reasons};
use anyhow::{Context, Error, Result, bail};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use tracing::{debug, info};

/// A veth that goes while we read looks as if it were there and unmarked, so one look is too few.
const READ_BACK_RETRIES: usize = 2;

pub fn change(store: &Store, request: Request, allowed: &[Disruption]) -> Result<Outcome> {
    let _lock = store.lock()?;
    let mut preparation = Preparation::new(store, &request, allowed)?;
    transition::check_not_pending(&preparation.stored, &request, Now::read())?;
    preparation.check_refusals()?;
    let mut outcome = preparation.outcome();
    forget_auto_rollback(store, &request, &preparation)?;
    check_privileges(&preparation)?;

    let _signals = BlockedSignals::new()?;
    let mut commit = Commit {
        store,
        boot: preparation.stored.boot.clone(),
        preparation,
    };
    if outcome.changed {
        commit.write_journal(&request, &outcome)?;
    }
    let awaiting_reset = match commit.make_and_store(&mut outcome) {
        Ok(awaiting_reset) => awaiting_reset,
        Err(failure) => {
            let clsacts = &commit.boot.clsacts;
            return Err(undo::after_failure(
                store,
                &mut commit.preparation,
                clsacts,
                failure,
            ));
        }
    };
    commit.publish_classes(&mut outcome);
    commit.clear_journal();
    if !awaiting_reset.is_empty() {
        return Err(needs_reset(&awaiting_reset));
    }
    Ok(outcome)
}

/// An apply that stores nothing else must still clear this record, so that the next `confirm` is
/// taken to be for that apply.
fn forget_auto_rollback(store: &Store, request: &Request, preparation: &Preparation) -> Result<()> {
    let state = &preparation.stored.state;
    if request.is_apply() && preparation.transition.next.is_none() && state.auto_rollback.is_some()
    {
        store.save_state(&State {
            auto_rollback: None,
            ..state.clone()
        })?;
    }
    Ok(())
}

/// A preview leaves out what it cannot see. A change must not.
fn check_privileges(preparation: &Preparation) -> Result<()> {
    if preparation.marker_is_unknown() {
        bail!(
            "the marker, which match rules and `trust_dscp = false` need, takes CAP_SYS_ADMIN; \
             run as root"
        );
    }
    if let Some(gpu) = preparation.proposal.plan.gpu.unseen.first() {
        bail!(
            "{gpu}: the driver will not list its instances or processes; run as root, with the \
             MIG capabilities if in a container, on driver 535.104 or later"
        );
    }
    Ok(())
}

/// A change that is under way.
struct Commit<'a> {
    store: &'a Store,
    preparation: Preparation,
    /// `boot.json` as it is now, with this change's journal.
    boot: Boot,
}

impl Commit<'_> {
    fn write_journal(&mut self, request: &Request, outcome: &Outcome) -> Result<()> {
        let stored = &self.preparation.stored;
        info!(
            request = request.name(),
            movement = ?self.preparation.transition.movement,
            generation = stored.state.generation,
            changes = outcome.changes.len(),
            "starting a change"
        );
        for obstacle in &outcome.obstacles {
            info!(obstacle, "leaving out a part that cannot be had");
        }
        self.boot.journal = Some(Journal {
            pid: std::process::id(),
            generation: stored.state.generation,
            steps: outcome.changes.iter().map(Change::to_string).collect(),
            // A repair that replaces an interrupted change's journal must not hide that change.
            only_repairs: request.is_unattended() && !stored.has_interrupted_change(),
        });
        self.boot
            .clsacts
            .extend(self.preparation.proposal.plan.new_clsacts());
        self.store.save_boot(&self.boot)
    }

    /// Does all that a failure undoes. Returns the steps at which GPUs wait for a reset.
    fn make_and_store(&mut self, outcome: &mut Outcome) -> Result<Vec<GpuStep>> {
        let awaiting_reset = self.change_node(&mut outcome.changes)?;
        let gpus = self.read_back()?;
        queue::publish(self.store, self.preparation.transition.policy.as_ref())?;
        if let Some(state) = self.store_files()? {
            outcome.pending = state.pending.map(|pending| pending.report(&self.boot));
        }
        // The change is made and stored. A ledger that keeps too much is harmless.
        _ = amend_ledger(self.store, &mut self.preparation.node, |ledger| {
            ledger.settle(&gpus)
        });
        Ok(awaiting_reset)
    }

    /// Executes the plan. Steps that could not be foreseen are added to `changes`.
    fn change_node(&mut self, changes: &mut Vec<Change>) -> Result<Vec<GpuStep>> {
        let generation = self.preparation.stored.state.generation;
        let proposal = &mut self.preparation.proposal;
        let node = &mut self.preparation.node;
        let awaiting_reset = record_and_execute(self.store, node, &proposal.plan, generation)?;
        // Those GPUs cannot reach their goals yet, so reading back must not expect them to.
        for step in &awaiting_reset {
            proposal.wanted.gpu.goals.remove(&step.uuid);
        }

        // The instances of a board that we do not know can be planned only once MIG is on.
        let mut gpus = proposal.plan.gpu.layout_changes.iter();
        if gpus.any(|gpu| gpu.actions.contains(&GpuAction::PlanAgain)) {
            let (rest, _) = self.plan_again()?;
            record_and_execute(self.store, &mut self.preparation.node, &rest, generation)?;
            changes.extend(rest.changes());
        }
        Ok(awaiting_reset)
    }

    /// Fails unless planning again gives nothing. Returns the GPUs as they are now.
    fn read_back(&mut self) -> Result<gpu::Observed> {
        if self.preparation.proposal.plan.steps.is_empty() {
            return Ok(self.preparation.snapshot.seen.gpu.clone());
        }
        let mut retries = 0;
        loop {
            let (remaining, seen) = self.plan_again().context("read back")?;
            let Some((_, change)) = remaining.steps.first() else {
                info!("read the node back, and it is as planned");
                return Ok(seen.gpu);
            };
            if retries == READ_BACK_RETRIES {
                bail!(
                    "read back: a change did not take ({change}); \
                     is something else managing this node?"
                );
            }
            debug!(missing = %change, "reading the node back again");
            retries += 1;
        }
    }

    /// Plans toward the same wanted state, from a new reading of the node.
    fn plan_again(&mut self) -> Result<(Plan, Observed)> {
        let seen = self.preparation.node.observe()?;
        let mut plan = Plan::new(&self.preparation.proposal.wanted, &seen, &self.boot.clsacts);
        if let Some(gpu) = plan.gpu.unseen.first() {
            let causes: String = seen
                .gpu
                .warnings()
                .map(|cause| format!("; {cause}"))
                .collect();
            bail!("{gpu} can no longer be read{causes}");
        }
        if let Some(refusal) = plan.gpu.refusals.pop() {
            return Err(refusal);
        }
        Ok((plan, seen))
    }

    /// Returns the state that was stored, unless the stored one stays.
    fn store_files(&self) -> Result<Option<State>> {
        let stored = &self.preparation.stored;
        let transition = &self.preparation.transition;
        if stored.state_is_damaged {
            self.store.back_up_damaged_state()?;
        }
        if transition.assigned != stored.assigned {
            self.store.save_assigned(&transition.assigned)?;
        }
        if let Some(change) = &transition.assignment_change {
            info!(%change, "stored an assignment");
        }

        let obstacles = &self.preparation.proposal.obstacles;
        let Some(state) = transition.state_to_store(stored, obstacles, Now::read()) else {
            return Ok(None);
        };
        self.store.save_state(&state)?;
        info!(
            change = transition.next.as_ref().map(|next| next.change.to_string()),
            generation = state.generation,
            pending = state.pending.is_some(),
            "stored the next state"
        );
        Ok(Some(state))
    }

    fn publish_classes(&self, outcome: &mut Outcome) {
        self.log_marked_cgroups();
        let policy = self.preparation.transition.policy.as_ref();
        self.store.publish_client_policy();
        if policy.is_some() {
            outcome.warnings.extend(queue::trouble(self.store));
        }
        let workloads = &self.preparation.snapshot.workloads;
        if let Err(error) = members::publish(self.store, policy, workloads) {
            outcome
                .warnings
                .push(format!("`run` cannot learn its pod's class: {error:#}"));
        }
    }

    /// Logs the reason for each cgroup whose entry in the marker this change wrote.
    fn log_marked_cgroups(&self) {
        let Preparation {
            transition,
            snapshot,
            proposal,
            ..
        } = &self.preparation;
        let (Some(policy), Some(marker)) = (&transition.policy, &proposal.wanted.marker) else {
            return;
        };
        let running = snapshot.seen.marker.running.as_ref();
        for (id, entry) in &marker.tables.cgroups {
            let before = running.and_then(|running| running.tables.cgroups.get(id));
            if before != Some(entry) {
                reasons::log_marked(*id, policy, &snapshot.workloads, &transition.assigned);
            }
        }
    }

    /// Also forgets the clsact qdiscs that we no longer use.
    fn clear_journal(&self) {
        let net = &self.preparation.proposal.wanted.net;
        let mut boot = self.boot.clone();
        boot.journal = None;
        boot.clsacts
            .retain(|index| net.hooked.contains(index) || net.redirects.contains(index));
        if boot != self.boot {
            // The change is made and stored. A journal that stays behind costs a warning at most.
            _ = self.store.save_boot(&boot);
        }
    }
}

/// The ledger is written first, so that an instance is known to be ours whenever we die.
fn record_and_execute(
    store: &Store,
    node: &mut Node,
    plan: &Plan,
    generation: u64,
) -> Result<Vec<GpuStep>> {
    amend_ledger(store, node, |ledger| ledger.expect(&plan.gpu, generation))?;
    execute::until_failure(node, plan)
}

fn amend_ledger(store: &Store, node: &mut Node, amend: impl FnOnce(&mut Ledger)) -> Result<()> {
    let before = node.ledger.clone();
    amend(&mut node.ledger);
    if node.ledger != before {
        store.save_ledger(&node.ledger)?;
    }
    Ok(())
}

fn needs_reset(awaiting_reset: &[GpuStep]) -> Error {
    let mut message = String::new();
    let mut indices = Vec::new();
    for GpuStep { index, uuid, .. } in awaiting_reset {
        message += &format!("GPU {index} ({uuid}) needs a reset before its MIG mode changes. ");
        indices.push(index.to_string());
    }
    message += &format!(
        "All else is done. Stop what holds the GPU open, such as DCGM, and run \
         `nvidia-smi --gpu-reset -i {}`, or reboot. Then run this command again",
        indices.join(",")
    );
    BetweenStates(message).into()
}

/// While this lives, Ctrl-C and a dropped SSH connection wait for the change to end.
struct BlockedSignals {
    earlier_mask: SigSet,
}

impl BlockedSignals {
    fn new() -> Result<Self> {
        let signals = [
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
        ];
        let earlier_mask = SigSet::from_iter(signals).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { earlier_mask })
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        _ = self.earlier_mask.thread_set_mask();
    }
}

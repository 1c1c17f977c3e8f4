//! The actions that take each GPU from its observed state to its goal, or why they are refused.
//!
//! A GPU's actions come in the order that the driver needs: destroy, set the MIG mode, create. A
//! plan is refused if it touches anything that a process uses. An action that resets the GPU or
//! destroys someone else's instance is *disruptive*: it cannot be undone, and it needs
//! `--disruptive mig`. Planning reads nothing and writes nothing.

use super::action::Placement;
pub use super::action::{Action, Step};
use super::by_weight;
use super::goal::{Goal, Wanted};
use super::layout::{self, ForeignInstances, PlannedDevice, PlannedInstance};
use super::state::{Gpu, Instance, Observed, Process};
use super::text::listed;
use crate::policy::gpus::Request;
use crate::policy::{Fault, Place};
use anyhow::{Error, Result, bail, ensure};
use tracing::info;

/// One GPU's part of a plan.
#[derive(Clone, Debug)]
pub struct LayoutChange {
    /// The GPU as it was observed.
    pub gpu: Gpu,
    /// The MIG mode afterwards.
    pub mig_on: bool,
    /// The instances afterwards.
    pub layout: Vec<PlannedInstance>,
    pub actions: Vec<Action>,
    /// Some action is disruptive.
    pub irreversible: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub layout_changes: Vec<LayoutChange>,
    pub warnings: Vec<String>,
    pub refusals: Vec<Error>,
    /// GPUs that have a goal, and that we could not read well enough to plan for.
    pub unseen: Vec<String>,
}

impl Plan {
    pub fn new(wanted: &Wanted, seen: &Observed) -> Self {
        let mut plan = Self::default();
        for uuid in wanted.goals.keys() {
            if seen.gpu_with_uuid(uuid).is_none() {
                plan.unseen.push(uuid.clone());
            }
        }
        for gpu in &seen.gpus {
            let Some(goal) = wanted.goals.get(&gpu.id.uuid) else {
                continue;
            };
            if gpu.hidden {
                plan.unseen.push(gpu.to_string());
                continue;
            }
            match LayoutChange::new(gpu, goal, wanted.disruptive, &mut plan.warnings) {
                Ok(change) => {
                    if let Err(refusal) = change.check(wanted.disruptive) {
                        plan.refusals.push(refusal);
                    }
                    plan.layout_changes.push(change);
                }
                Err(refusal) => plan.refusals.push(refusal),
            }
        }
        plan
    }

    /// The steps for the GPUs whose change is irreversible, or for all the others.
    pub fn steps(&self, irreversible: bool) -> impl Iterator<Item = Step> {
        let mut steps = Vec::new();
        for change in &self.layout_changes {
            if change.irreversible != irreversible {
                continue;
            }
            steps.extend(change.actions.iter().map(|action| Step {
                index: change.gpu.id.index,
                uuid: change.gpu.id.uuid.clone(),
                action: action.clone(),
            }));
        }
        steps.into_iter()
    }
}

/// What a goal comes to on one GPU.
enum Target {
    Known {
        mig_on: bool,
        layout: Vec<PlannedInstance>,
    },
    /// MIG must be on before the driver will list this board's profiles.
    AwaitsProfiles,
}

impl LayoutChange {
    fn new(gpu: &Gpu, goal: &Goal, disruptive: bool, warnings: &mut Vec<String>) -> Result<Self> {
        let target = target(gpu, goal, disruptive, warnings)?;
        let awaits_profiles = matches!(target, Target::AwaitsProfiles);
        let (mig_on, layout) = match target {
            Target::Known { mig_on, layout } => (mig_on, layout),
            Target::AwaitsProfiles => (true, Vec::new()),
        };

        let mut actions = destructions(gpu, &layout);
        actions.extend(mode_action(gpu, goal, mig_on, disruptive));
        if awaits_profiles {
            actions.push(Action::PlanAgain);
        }
        for instance in &layout {
            actions.extend(creations(gpu, instance));
            if layout::mixes_classes(&instance.devices) {
                let placement = Placement::from(instance);
                warnings.push(format!(
                    "{gpu}: several classes share the memory of {placement}"
                ));
            }
        }
        // A GPU that already matches is planned at every reconcile, and is not worth a line.
        if !actions.is_empty() {
            log_placements(gpu, goal, &layout);
        }
        Ok(Self {
            gpu: gpu.clone(),
            irreversible: actions
                .iter()
                .any(|action| disruption(gpu, action).is_some()),
            mig_on,
            layout,
            actions,
        })
    }

    /// Refuses a change that would disturb a process, or that is disruptive without permission.
    fn check(&self, disruptive: bool) -> Result<()> {
        let gpu = &self.gpu;
        let mut blocked = Vec::new();
        for action in &self.actions {
            let users = disturbed_processes(gpu, action);
            if !users.is_empty() {
                let verb = action.verb();
                let users = listed(users);
                blocked.push(format!(
                    "cannot {verb} {action}, which is in use by {users}"
                ));
            }
        }
        ensure!(
            blocked.is_empty(),
            "{gpu}: {}; stop or move those processes first",
            blocked.join("; ")
        );
        if disruptive {
            return Ok(());
        }
        for action in &self.actions {
            if let Some(why) = disruption(gpu, action) {
                bail!(
                    "{gpu}: this would {} {action}, and {why}; allow it with `--disruptive mig`",
                    action.verb()
                );
            }
        }
        Ok(())
    }
}

fn target(gpu: &Gpu, goal: &Goal, disruptive: bool, warnings: &mut Vec<String>) -> Result<Target> {
    match goal {
        Goal::Off => Ok(Target::Known {
            mig_on: false,
            layout: Vec::new(),
        }),
        Goal::AsSeen { on, instances, .. } => Ok(Target::Known {
            mig_on: *on,
            layout: instances
                .iter()
                .map(|instance| pin(gpu, instance))
                .collect(),
        }),
        Goal::Released => Ok(released(gpu, disruptive, warnings)),
        Goal::Instances(requests, place) => solve(gpu, Ok(requests.clone()), place, disruptive),
        Goal::ByWeight(classes, place) => {
            solve(gpu, by_weight::requests(gpu, classes), place, disruptive)
        }
    }
}

/// Keeps other people's instances. MIG goes off only if we switched it on and nobody needs it.
fn released(gpu: &Gpu, disruptive: bool, warnings: &mut Vec<String>) -> Target {
    let foreign = gpu.instances.iter().filter(|instance| !instance.ours);
    let layout: Vec<_> = foreign.map(|instance| pin(gpu, instance)).collect();
    let mut mig_on = gpu.mig_on();
    if gpu.enabled_by_us && layout.is_empty() {
        if gpu.resets && !disruptive {
            warnings.push(format!(
                "{gpu}: MIG stays on, since switching it off may reset the GPU; CUDA can use it \
                 again after `gpuwfq remove --disruptive mig`"
            ));
        } else {
            mig_on = false;
        }
    }
    Target::Known { mig_on, layout }
}

/// Places the requests. A fault in making them counts only on a GPU whose profiles are known.
fn solve(
    gpu: &Gpu,
    requests: Result<Vec<Request>, Fault>,
    place: &Place,
    disruptive: bool,
) -> Result<Target> {
    let named = format!("{gpu} ({})", gpu.id.name);
    if gpu.mode.is_none() {
        let Place { file, line, key } = place;
        bail!(
            "{file}:{line}: {key}: {named} has no MIG; select other GPUs with `devices` or \
             `model`, or set `optional = true`"
        );
    }
    let wants_no_instances = requests.as_ref().is_ok_and(Vec::is_empty);
    if gpu.profiles.is_empty() && !wants_no_instances {
        return Ok(Target::AwaitsProfiles);
    }

    let foreign = if disruptive {
        ForeignInstances::Expendable
    } else {
        ForeignInstances::Protected
    };
    match requests.and_then(|requests| layout::solve(gpu, &requests, foreign)) {
        Ok(layout) => Ok(Target::Known {
            mig_on: true,
            layout,
        }),
        Err(Fault { cause, mut remedy }) => {
            if gpu.from_table {
                remedy += " (by gpuwfq's table; apply `mig = {}` first to have the driver asked)";
            }
            Err(place.invalid(format!("{named} {cause}"), remedy).into())
        }
    }
}

/// Plans an instance exactly where and as it once was.
fn pin(gpu: &Gpu, instance: &Instance) -> PlannedInstance {
    let mut devices = Vec::new();
    for compute in &instance.parts {
        devices.push(PlannedDevice {
            slices: compute.slices,
            class: compute.class.clone(),
            kept: None,
        });
    }
    match gpu.profile(&instance.profile) {
        Some(profile) => layout::place_at(gpu, profile, instance.start, devices),
        None => PlannedInstance {
            profile: instance.profile.clone(),
            start: instance.start,
            size: instance.size,
            kept: None,
            devices,
        },
    }
}

/// The action that makes both the current and the pending MIG mode `on`, if one is needed.
fn mode_action(gpu: &Gpu, goal: &Goal, on: bool, disruptive: bool) -> Option<Action> {
    let mode = gpu.mode?;
    let may_set = disruptive || !gpu.resets;
    let keeps_pending_mode = match goal {
        Goal::AsSeen { pending, .. } => mode.pending == *pending,
        Goal::Released => !(gpu.enabled_by_us && may_set),
        _ => false,
    };
    if mode.on == on && (mode.pending == on || keeps_pending_mode) {
        return None;
    }
    if mode.pending == on && !may_set {
        return Some(Action::AwaitReset { on });
    }
    Some(Action::SetMode {
        on,
        resets: gpu.resets,
    })
}

/// The actions that destroy whatever the layout does not keep.
fn destructions(gpu: &Gpu, layout: &[PlannedInstance]) -> Vec<Action> {
    let mut actions = Vec::new();
    for instance in &gpu.instances {
        let placement = Placement::from(instance);
        let Some(planned) = layout
            .iter()
            .find(|planned| planned.kept == Some(instance.id))
        else {
            let class = instance
                .parts
                .iter()
                .find_map(|compute| compute.class.clone());
            actions.push(Action::Destroy { placement, class });
            continue;
        };
        for compute in &instance.parts {
            let is_kept = planned
                .devices
                .iter()
                .any(|device| device.kept == Some(compute.id));
            if !is_kept {
                actions.push(Action::DestroyComputeInstance {
                    placement: placement.clone(),
                    id: compute.id,
                    slices: compute.slices,
                });
            }
        }
    }
    actions
}

/// The actions that make one planned instance, or that complete the one that it keeps.
fn creations(gpu: &Gpu, planned: &PlannedInstance) -> Vec<Action> {
    let placement = Placement::from(planned);
    let mut devices = planned.devices.clone();
    devices.retain(|device| device.kept.is_none());
    let Some(instance) = planned.existing(gpu) else {
        return vec![Action::Create { placement, devices }];
    };

    let mut actions = Vec::new();
    for device in &planned.devices {
        if let Some(existing) = device.existing(instance)
            && let Some(from) = &existing.class
            && let Some(to) = &device.class
            && from != to
        {
            actions.push(Action::Assign {
                placement: placement.clone(),
                slices: device.slices,
                from: from.clone(),
                to: to.clone(),
            });
        }
    }
    if !devices.is_empty() {
        actions.push(Action::CreateComputeInstances { placement, devices });
    }
    actions
}

/// The instance that an action destroys, wholly or in part.
fn destroyed_instance<'a>(gpu: &'a Gpu, action: &Action) -> Option<&'a Instance> {
    match action {
        Action::Destroy { placement, .. } | Action::DestroyComputeInstance { placement, .. } => {
            gpu.instance_at(&placement.profile, placement.start)
        }
        _ => None,
    }
}

/// Why an action is disruptive, if it is.
fn disruption(gpu: &Gpu, action: &Action) -> Option<&'static str> {
    if matches!(action, Action::SetMode { resets: true, .. }) {
        Some("that may reset this GPU")
    } else if destroyed_instance(gpu, action).is_some_and(|instance| !instance.ours) {
        Some("gpuwfq did not make that instance")
    } else {
        None
    }
}

fn disturbed_processes<'a>(gpu: &'a Gpu, action: &Action) -> Vec<&'a Process> {
    if matches!(action, Action::SetMode { .. }) {
        return gpu.processes.iter().collect();
    }
    let Some(instance) = destroyed_instance(gpu, action) else {
        return Vec::new();
    };
    let compute_instance = match action {
        Action::DestroyComputeInstance { id, .. } => Some(*id),
        _ => None,
    };
    gpu.processes_on(instance.id, compute_instance).collect()
}

fn log_placements(gpu: &Gpu, goal: &Goal, layout: &[PlannedInstance]) {
    for planned in layout {
        let reason = match (planned.existing(gpu), goal) {
            (Some(kept), _) if gpu.is_busy(kept.id, None) => "it is there and in use",
            (Some(kept), _) if !kept.ours => "it is there and gpuwfq did not make it",
            (Some(_), _) => "it is there already",
            (None, Goal::AsSeen { .. }) => "it was there before the change",
            (None, Goal::ByWeight(..)) => "it comes closest to the weights, and destroys least",
            (None, _) => "it destroys least, and ties go to the highest slices",
        };
        info!(
            gpu = gpu.id.index,
            placement = %Placement::from(planned),
            reason,
            "chose a MIG placement"
        );
    }
}

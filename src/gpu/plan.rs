//! The steps from each GPU as it is to its goal, or why there are none.

use super::goal::{Goal, Wanted};
use super::layout::{self, Placed, Share};
use super::{Gpu, Instance, Observed, Process, by_weight, listed, span};
use crate::policy::gpus::device_name;
use crate::policy::{Invalid, fault};
use anyhow::{Error, Result, anyhow, bail, ensure};
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub index: u32,
    pub uuid: String,
    pub action: Action,
}

/// An instance by what it is, since its id is not known until it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Spot {
    pub profile: String,
    pub start: u32,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    SetMode {
        on: bool,
        resets: bool,
    },
    /// The mode is asked for already. Writes nothing.
    AwaitReset {
        on: bool,
    },
    /// The instances of a board that we do not know are planned once MIG is on. Writes nothing.
    PlanAgain,
    Destroy {
        spot: Spot,
        class: Option<String>,
    },
    DestroyPart {
        spot: Spot,
        id: u32,
        slices: u32,
    },
    Create {
        spot: Spot,
        parts: Vec<Share>,
    },
    CreateParts {
        spot: Spot,
        parts: Vec<Share>,
    },
    /// Only our record changes.
    Assign {
        spot: Spot,
        slices: u32,
        from: String,
        to: String,
    },
}

/// One GPU's part of a plan.
#[derive(Clone, Debug)]
pub struct Course {
    pub gpu: Gpu,
    pub on: bool,
    pub layout: Vec<Placed>,
    pub actions: Vec<Action>,
    /// It resets the GPU or destroys what is someone else's.
    pub irreversible: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub courses: Vec<Course>,
    pub warnings: Vec<String>,
    pub refusals: Vec<Error>,
    /// GPUs that have a goal, and that we could not read well enough to plan for.
    pub unseen: Vec<String>,
}

impl Plan {
    pub fn new(wanted: &Wanted, seen: &Observed) -> Self {
        let mut plan = Self::default();
        let lost = wanted
            .goals
            .keys()
            .filter(|uuid| seen.gpus.iter().all(|gpu| gpu.id.uuid != **uuid));
        plan.unseen.extend(lost.cloned());
        for (gpu, goal) in seen
            .gpus
            .iter()
            .filter_map(|gpu| Some((gpu, wanted.goals.get(&gpu.id.uuid)?)))
        {
            if gpu.hidden {
                plan.unseen.push(gpu.to_string());
                continue;
            }
            match course(gpu, goal, wanted.disruptive, &mut plan.warnings) {
                Ok(course) => {
                    plan.refusals.extend(course.check(wanted.disruptive).err());
                    plan.courses.push(course);
                }
                Err(refusal) => plan.refusals.push(refusal),
            }
        }
        plan
    }

    pub fn steps(&self, irreversible: bool) -> impl Iterator<Item = Step> {
        self.courses
            .iter()
            .filter(move |course| course.irreversible == irreversible)
            .flat_map(|Course { gpu, actions, .. }| {
                actions.iter().map(|action| Step {
                    index: gpu.id.index,
                    uuid: gpu.id.uuid.clone(),
                    action: action.clone(),
                })
            })
    }
}

fn course(gpu: &Gpu, goal: &Goal, disruptive: bool, warnings: &mut Vec<String>) -> Result<Course> {
    let (on, layout) = match goal {
        Goal::Off => (false, Some(Vec::new())),
        Goal::AsSeen { on, instances, .. } => (*on, Some(pinned(gpu, instances.iter()))),
        Goal::Released => {
            let theirs = pinned(gpu, gpu.instances.iter().filter(|instance| !instance.ours));
            let ours_to_switch = gpu.enabled_by_us && theirs.is_empty();
            let needs_leave = ours_to_switch && gpu.resets && !disruptive;
            if needs_leave {
                let why = "since switching it off may reset the GPU; CUDA can use it again after";
                warnings.push(format!(
                    "{gpu}: MIG stays on, {why} `gpuwfq remove --disruptive mig`"
                ));
            }
            (
                gpu.mig_on() && (needs_leave || !ours_to_switch),
                Some(theirs),
            )
        }
        Goal::Instances(..) | Goal::ByWeight(..) => (true, lay_out(gpu, goal, disruptive)?),
    };

    let mut actions = destructions(gpu, layout.as_deref().unwrap_or_default());
    let set = Action::SetMode {
        on,
        resets: gpu.resets,
    };
    match (gpu.mode, goal) {
        (Some(mode), Goal::AsSeen { pending, .. }) if (mode.on, mode.pending) == (on, *pending) => {
        }
        (Some(mode), Goal::Released)
            if mode.on == on && !(gpu.enabled_by_us && (disruptive || !gpu.resets)) => {}
        (Some(mode), _) if mode.on != on && mode.pending == on && gpu.resets && !disruptive => {
            actions.push(Action::AwaitReset { on });
        }
        (Some(mode), _) if mode.on != on || mode.pending != on => actions.push(set),
        _ => {}
    }
    actions.extend(layout.is_none().then_some(Action::PlanAgain));
    let layout = layout.unwrap_or_default();
    for placed in &layout {
        actions.extend(creations(gpu, placed));
        if layout::mixes_classes(&placed.parts) {
            warnings.push(format!(
                "{gpu}: several classes share the memory of {}",
                Spot::of(placed)
            ));
        }
    }
    let mut course = Course {
        gpu: gpu.clone(),
        on,
        layout,
        actions,
        irreversible: false,
    };
    course.irreversible = course
        .actions
        .iter()
        .any(|action| course.disruption(action).is_some());
    Ok(course)
}

/// `None` if the GPU's profiles cannot be known until MIG is on.
fn lay_out(gpu: &Gpu, goal: &Goal, disruptive: bool) -> Result<Option<Vec<Placed>>> {
    let named = format!("{gpu} ({})", gpu.id.name);
    let (requests, place) = match goal {
        Goal::Instances(requests, place) => (Ok(requests.clone()), place),
        Goal::ByWeight(classes, place) => (by_weight::requests(gpu, classes), place),
        _ => return Ok(None),
    };
    if gpu.mode.is_none() {
        bail!(
            "{}:{}: {}: {named} has no MIG; select other GPUs with `devices` or `model`",
            place.file,
            place.line,
            place.key
        );
    }
    if gpu.profiles.is_empty()
        && requests
            .as_ref()
            .map_or(true, |requests| !requests.is_empty())
    {
        return Ok(None);
    }
    requests
        .and_then(|requests| layout::solve(gpu, &requests, !disruptive))
        .map(Some)
        .map_err(|why| {
            let ask = if gpu.from_table {
                " (by gpuwfq's table; apply `mig = {}` first to have the driver asked)"
            } else {
                ""
            };
            Invalid(vec![place.problem(fault(
                format!("{named} {}", why.cause),
                why.remedy + ask,
            ))])
            .into()
        })
}

fn pinned<'a>(gpu: &Gpu, instances: impl Iterator<Item = &'a Instance>) -> Vec<Placed> {
    let place = |instance: &Instance| {
        let parts = instance.parts.iter().map(|part| Share {
            slices: part.slices,
            class: part.class.clone(),
            kept: None,
        });
        let profile = instance.profile.clone();
        let start = instance.start;
        let size = instance.size;
        match gpu.profile(&profile) {
            Some(profile) => layout::at(gpu, profile, start, parts.collect()),
            None => Placed {
                profile,
                start,
                size,
                kept: None,
                parts: parts.collect(),
            },
        }
    };
    instances.map(place).collect()
}

fn destructions(gpu: &Gpu, layout: &[Placed]) -> Vec<Action> {
    let mut actions = Vec::new();
    for instance in &gpu.instances {
        let spot = Spot {
            profile: instance.profile.clone(),
            start: instance.start,
            size: instance.size,
        };
        let Some(placed) = layout
            .iter()
            .find(|placed| placed.kept == Some(instance.id))
        else {
            actions.push(Action::Destroy {
                spot,
                class: instance.parts.iter().find_map(|part| part.class.clone()),
            });
            continue;
        };
        let gone = instance
            .parts
            .iter()
            .filter(|part| placed.parts.iter().all(|share| share.kept != Some(part.id)));
        actions.extend(gone.map(|part| Action::DestroyPart {
            spot: spot.clone(),
            id: part.id,
            slices: part.slices,
        }));
    }
    actions
}

fn creations(gpu: &Gpu, placed: &Placed) -> Vec<Action> {
    let spot = Spot::of(placed);
    let parts: Vec<Share> = placed
        .parts
        .iter()
        .filter(|share| share.kept.is_none())
        .cloned()
        .collect();
    let Some(there) = gpu
        .instances
        .iter()
        .find(|instance| placed.kept == Some(instance.id))
    else {
        return vec![Action::Create { spot, parts }];
    };
    let reassigned = placed.parts.iter().filter_map(|share| {
        let from = there
            .parts
            .iter()
            .find(|part| share.kept == Some(part.id))?
            .class
            .clone()?;
        let to = share.class.clone().filter(|to| *to != from)?;
        Some(Action::Assign {
            spot: spot.clone(),
            slices: share.slices,
            from,
            to,
        })
    });
    reassigned
        .chain((!parts.is_empty()).then(|| Action::CreateParts {
            spot: spot.clone(),
            parts,
        }))
        .collect()
}

impl Course {
    fn instance(&self, action: &Action) -> Option<&Instance> {
        let (Action::Destroy { spot, .. } | Action::DestroyPart { spot, .. }) = action else {
            return None;
        };
        self.gpu
            .instances
            .iter()
            .find(|instance| (&instance.profile, instance.start) == (&spot.profile, spot.start))
    }

    /// Why an action needs `--disruptive mig`.
    fn disruption(&self, action: &Action) -> Option<&'static str> {
        match action {
            Action::SetMode { resets: true, .. } => Some("that may reset this GPU"),
            _ => self
                .instance(action)
                .filter(|instance| !instance.ours)
                .map(|_| "gpuwfq did not make that instance"),
        }
    }

    fn check(&self, disruptive: bool) -> Result<()> {
        let gpu = &self.gpu;
        let blocked = self.actions.iter().filter_map(|action| {
            let users: Vec<&Process> = match (action, self.instance(action)) {
                (Action::SetMode { .. }, _) => gpu.processes.iter().collect(),
                (Action::DestroyPart { id, .. }, Some(instance)) => {
                    gpu.processes_on(instance.id, Some(*id)).collect()
                }
                (_, Some(instance)) => gpu.processes_on(instance.id, None).collect(),
                _ => Vec::new(),
            };
            (!users.is_empty()).then(|| {
                format!(
                    "cannot {} {action}, which is in use by {}",
                    action.verb(),
                    listed(users)
                )
            })
        });
        let blocked: Vec<String> = blocked.collect();
        ensure!(
            blocked.is_empty(),
            "{gpu}: {}; stop or move those processes first",
            blocked.join("; ")
        );
        match self
            .actions
            .iter()
            .find_map(|action| Some((action, self.disruption(action)?)))
            .filter(|_| !disruptive)
        {
            Some((action, why)) => Err(anyhow!(
                "{gpu}: this would {} {action}, and {why}; allow it with `--disruptive mig`",
                action.verb()
            )),
            None => Ok(()),
        }
    }
}

impl Spot {
    fn of(placed: &Placed) -> Self {
        Self {
            profile: placed.profile.clone(),
            start: placed.start,
            size: placed.size,
        }
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.profile, span(self.start, self.size))
    }
}

impl Action {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create { .. } | Self::CreateParts { .. } | Self::PlanAgain => "add",
            Self::Destroy { .. } | Self::DestroyPart { .. } => "remove",
            Self::SetMode { .. } | Self::AwaitReset { .. } | Self::Assign { .. } => "change",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = |on: &bool| if *on { "on" } else { "off" };
        let owner = |class: &Option<String>| {
            class
                .as_ref()
                .map_or(String::new(), |class| format!(" for {class}"))
        };
        let shares = |spot: &Spot, parts: &[Share]| {
            listed(
                parts
                    .iter()
                    .map(|part| device_name(&spot.profile, part.slices) + &owner(&part.class)),
            )
        };
        match self {
            Self::SetMode { on, .. } => write!(f, "MIG mode to {}", mode(on)),
            Self::AwaitReset { on } => {
                write!(f, "MIG mode to {}, which waits for a reset", mode(on))
            }
            Self::PlanAgain => {
                f.write_str("instances, placed once the driver lists this board's profiles")
            }
            Self::Destroy { spot, class } => write!(f, "instance {spot}{}", owner(class)),
            Self::DestroyPart { spot, slices, .. } => {
                write!(f, "a {slices}c compute instance of {spot}")
            }
            Self::Create { spot, parts } => match &parts[..] {
                [] => write!(f, "instance {spot}"),
                [only] if device_name(&spot.profile, only.slices) == spot.profile => {
                    write!(f, "instance {spot}{}", owner(&only.class))
                }
                _ => write!(f, "instance {spot}, with {}", shares(spot, parts)),
            },
            Self::CreateParts { spot, parts } => {
                write!(f, "compute instance {} in {spot}", shares(spot, parts))
            }
            Self::Assign {
                spot,
                slices,
                from,
                to,
            } => {
                write!(
                    f,
                    "class of {} at {}: {from} -> {to}",
                    device_name(&spot.profile, *slices),
                    span(spot.start, spot.size)
                )
            }
        }
    }
}

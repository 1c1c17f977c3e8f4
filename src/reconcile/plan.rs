//! A plan is data: `plan` prints the value that `apply` executes.

use crate::marker::diff::Step as MarkerStep;
use crate::net::step::Action;
use crate::policy::Policy;
use crate::reconcile::observe::{Observed, is_our_program};
use crate::reconcile::want::Wanted;
use crate::{gpu, marker, net};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Debug)]
pub enum Step {
    Net(net::step::Step),
    Marker(MarkerStep),
    Gpu(gpu::plan::Step),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<(Step, Change)>,
    /// The running marker, if the steps build on it.
    pub program: Option<u32>,
    pub gpu: gpu::plan::Plan,
    /// How many of the steps can be undone. The others come last.
    reversible: usize,
}

/// A step in words.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// `add`, `change` or `remove`.
    pub action: &'static str,
    pub target: String,
    pub detail: String,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}", self.target, self.action, self.detail)
    }
}

impl Plan {
    pub fn new(wanted: &Wanted, seen: &Observed, our_clsacts: &BTreeSet<u32>) -> Self {
        let net = net::diff::diff(&wanted.net, &seen.net, our_clsacts, is_our_program);
        // A pod may have gone since the wanted state was worked out.
        let mut wanted_marker = wanted.marker.clone();
        if let Some(marker) = &mut wanted_marker {
            marker
                .hooks
                .retain(|(index, _)| seen.net.interfaces.contains_key(index));
        }
        let (marker, program) = if seen.marker_hidden {
            Default::default()
        } else {
            marker::diff::diff(wanted_marker.as_ref(), &seen.marker)
        };

        let net_steps = |steps: Vec<_>| steps.into_iter().map(Step::Net);
        let steps = net_steps(net.build).chain(marker.into_iter().map(Step::Marker));
        let gpu = gpu::plan::Plan::new(&wanted.gpu, &seen.gpu);
        let steps = steps
            .chain(net_steps(net.clear))
            .chain(gpu.steps(false).map(Step::Gpu));
        let mut steps: Vec<Step> = steps.collect();
        let reversible = steps.len();
        steps.extend(net_steps(net.last).chain(gpu.steps(true).map(Step::Gpu)));
        let steps = steps
            .into_iter()
            .map(|step| (step.clone(), describe(&step, seen)))
            .collect();
        Self {
            steps,
            program,
            gpu,
            reversible,
        }
    }

    /// The first step after which there is no way back.
    pub fn irreversible(&self) -> Option<&Change> {
        self.steps.get(self.reversible).map(|(_, change)| change)
    }

    pub fn changes(&self) -> Vec<Change> {
        self.steps
            .iter()
            .map(|(_, change)| change.clone())
            .collect()
    }

    pub fn new_clsacts(&self) -> impl Iterator<Item = u32> {
        self.steps.iter().filter_map(|(step, _)| match step {
            Step::Net(net::step::Step {
                path,
                action: Action::AddClsact,
            }) => Some(path.0),
            _ => None,
        })
    }
}

fn describe(step: &Step, seen: &Observed) -> Change {
    let on = |(index, direction): net::Path| format!("{} {direction}", seen.net.name(index));
    let (action, target, detail) = match step {
        Step::Net(step) if matches!(step.action, Action::AddClsact | Action::DeleteClsact) => (
            step.action.verb(),
            seen.net.name(step.path.0),
            step.to_string(),
        ),
        Step::Net(step) => (step.action.verb(), on(step.path), step.to_string()),
        Step::Gpu(step) => (
            step.action.verb(),
            format!("GPU {}", step.index),
            step.action.to_string(),
        ),
        Step::Marker(MarkerStep::Load { .. }) => ("add", "marker".into(), "eBPF program".into()),
        Step::Marker(MarkerStep::Write(patch)) => ("change", "marker".into(), patch.to_string()),
        Step::Marker(MarkerStep::Attach { hook, .. }) => ("add", on(*hook), "marker".into()),
        Step::Marker(MarkerStep::Detach { hook, attached }) => (
            "remove",
            on(*hook),
            format!("marker (program {})", attached.id),
        ),
    };
    Change {
        action,
        target,
        detail,
    }
}

/// Storing the policy is a change of its own, since the GPU side reads the weights from it.
pub fn policy_change(old: Option<&Policy>, new: Option<&Policy>) -> Change {
    let target = "policy".into();
    let Some(new) = new else {
        return Change {
            action: "remove",
            target,
            detail: "stored policy".into(),
        };
    };
    let weights = new.classes.iter().map(|class| {
        let before =
            old.and_then(|old| old.classes.iter().find(|before| before.name == class.name));
        match before.filter(|before| before.weight != class.weight) {
            Some(before) => format!("{} {} -> {}", class.name, before.weight, class.weight),
            None => format!("{} {}", class.name, class.weight),
        }
    });
    let detail = format!(
        "stored policy, with weights {}",
        weights.collect::<Vec<_>>().join(", ")
    );
    Change {
        action: if old.is_some() { "change" } else { "add" },
        target,
        detail,
    }
}

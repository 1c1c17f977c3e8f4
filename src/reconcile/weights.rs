//! How runtime weights are set, reset and expire. Everything here is a function of values.
//!
//! An *override* stands in for a class's written weight. A *timed* one expires, and then the
//! untimed one that it replaced comes back.
//!
//! - An override lasts only while its class has the written weight that it was set against.
//! - `tune` never touches a class whose override is timed.
//! - Setting the weight that a class has already changes nothing, unless a timer is involved.

use crate::policy::units::Weight;
use crate::policy::{Class, Policy};
use crate::store::clock::{Now, format_time};
use crate::store::overrides::{Override, Overrides};
use std::ops::RangeInclusive;
use std::time::Duration;

/// The author of the controller's edits.
pub const TUNE: &str = "tune";
const VALID_WEIGHTS: RangeInclusive<u64> = 1..=10_000;

#[derive(Clone, Debug)]
pub struct Edit {
    pub class: String,
    /// `None` goes back to the written weight.
    pub weight: Option<u64>,
    pub by: String,
    pub lasts: Option<Duration>,
}

/// The overrides that hold under `policy` after the edits.
pub fn update(
    stored: &Overrides,
    policy: Option<&Policy>,
    edits: &[Edit],
    boot_id: &str,
    now: Now,
) -> Overrides {
    let mut overrides = Overrides::new();
    for class in policy.iter().flat_map(|policy| &policy.classes) {
        let mut current = in_force(stored, class, boot_id, now);
        let is_timed = current.as_ref().is_some_and(|old| old.until.is_some());
        let applies = |edit: &&Edit| edit.class == class.name && !(is_timed && edit.by == TUNE);
        if let Some(last_edit) = edits.iter().rfind(applies) {
            current = after_edit(current, last_edit, class.written_weight.get(), boot_id, now);
        }
        if let Some(current) = current {
            overrides.insert(class.name.clone(), current);
        }
    }
    overrides
}

/// The class's stored override, or its fallback once it has expired, if that is still valid.
fn in_force(stored: &Overrides, class: &Class, boot_id: &str, now: Now) -> Option<Override> {
    let mut current = stored.get(&class.name)?.clone();
    if current.time_left(boot_id, now) == Some(Duration::ZERO) {
        current = *current.fallback?;
    }
    let is_valid = current.written_weight == class.written_weight.get()
        && VALID_WEIGHTS.contains(&current.weight);
    is_valid.then_some(current)
}

fn after_edit(
    old: Option<Override>,
    edit: &Edit,
    written_weight: u64,
    boot_id: &str,
    now: Now,
) -> Option<Override> {
    let weight = edit.weight?;
    let mut new = Override {
        weight,
        written_weight,
        by: edit.by.clone(),
        at: now.unix_millis,
        until: None,
        deadline: None,
        fallback: None,
    };
    if let Some(time) = edit.lasts {
        new.expire_after(time, boot_id, now);
        new.fallback = match old {
            Some(old) if old.until.is_some() => old.fallback,
            untimed => untimed.map(Box::new),
        };
        return Some(new);
    }
    if weight == written_weight {
        return None;
    }
    match old {
        Some(old) if old.until.is_none() && old.weight == weight => Some(old),
        _ => Some(new),
    }
}

/// Gives each class its override's weight, or else its written one.
pub fn impose(overrides: &Overrides, mut policy: Policy) -> Policy {
    for class in &mut policy.classes {
        class.weight = class.written_weight;
        if let Some(runtime) = overrides.get(&class.name)
            && let Ok(weight) = Weight::new(runtime.weight as i64)
        {
            class.weight = weight;
        }
    }
    policy
}

/// Lists the classes whose overrides differ, as in `training 10 -> 30`.
pub fn describe(before: &Overrides, after: &Overrides, policy: Option<&Policy>) -> String {
    let mut parts = Vec::new();
    for class in policy.iter().flat_map(|policy| &policy.classes) {
        let old = before.get(&class.name);
        let new = after.get(&class.name);
        if old == new {
            continue;
        }
        let written = class.written_weight.get();
        let from = old.map_or(written, |old| old.weight);
        let to = new.map_or(written, |new| new.weight);
        let mut part = format!("{} {from} -> {to}", class.name);
        if let Some(until) = new.and_then(|new| new.until) {
            part += &format!(" until {}", format_time(until));
        }
        parts.push(part);
    }
    parts.join(", ")
}

//! Runtime weights, which stand in for the policy's.

use crate::policy::Policy;
use crate::policy::units::Weight;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

pub const TUNE: &str = "tune";

/// By class.
pub type Overrides = BTreeMap<String, Override>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub weight: u64,
    /// The policy's weight when it was set. A policy with another drops it.
    base: u64,
    pub by: String,
    /// Times are Unix milliseconds, so that they outlive a reboot.
    pub at: u64,
    pub until: Option<u64>,
    /// What comes back then.
    earlier: Option<Box<Override>>,
}

/// `None` goes back to the policy's weight.
#[derive(Clone, Debug)]
pub struct Edit {
    pub class: String,
    pub weight: Option<u64>,
    pub by: String,
    pub lasts: Option<Duration>,
}

pub fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}

pub fn spell(millis: u64) -> String {
    const LAST_YEAR: u64 = 250_000_000_000_000;
    humantime::format_rfc3339_seconds(
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis.min(LAST_YEAR)),
    )
    .to_string()
}

/// Those that still apply under `policy`, after the edits.
pub fn settle(stored: &Overrides, policy: Option<&Policy>, edits: &[Edit], now: u64) -> Overrides {
    let settle = |class: &crate::policy::Class| {
        let base = class.written_weight.get();
        let live = |it: Override| {
            if it.until.is_some_and(|until| until <= now) {
                it.earlier.map(|it| *it)
            } else {
                Some(it)
            }
        };
        let valid = |it: &Override| it.base == base && (1..=10_000).contains(&it.weight);
        let old = stored
            .get(&class.name)
            .cloned()
            .and_then(live)
            .filter(valid);
        let timed = old.as_ref().is_some_and(|old| old.until.is_some());
        let Some(edit) = edits
            .iter()
            .rfind(|edit| edit.class == class.name && !(timed && edit.by == TUNE))
        else {
            return old;
        };
        let weight = edit.weight?;
        let until = edit.lasts.map(|time| now + time.as_millis() as u64);
        if until.is_none()
            && (weight == base || !timed && old.as_ref().is_some_and(|old| old.weight == weight))
        {
            return old.filter(|_| weight != base);
        }
        let earlier = until
            .and(old)
            .and_then(|old| if timed { old.earlier } else { Some(old.into()) });
        Some(Override {
            weight,
            base,
            by: edit.by.clone(),
            at: now,
            until,
            earlier,
        })
    };
    policy
        .iter()
        .flat_map(|policy| &policy.classes)
        .filter_map(|class| Some((class.name.clone(), settle(class)?)))
        .collect()
}

pub fn impose(overrides: &Overrides, mut policy: Policy) -> Policy {
    for class in &mut policy.classes {
        let weight = overrides
            .get(&class.name)
            .and_then(|it| Weight::new(it.weight as i64).ok());
        class.weight = weight.unwrap_or(class.written_weight);
    }
    policy
}

pub fn describe(before: &Overrides, after: &Overrides, policy: Option<&Policy>) -> String {
    let changed = policy
        .iter()
        .flat_map(|policy| &policy.classes)
        .filter(|it| before.get(&it.name) != after.get(&it.name));
    let each = changed.map(|class| {
        let [from, to] = [before, after].map(|all| {
            all.get(&class.name)
                .map_or(class.written_weight.get(), |it| it.weight)
        });
        let until = after
            .get(&class.name)
            .and_then(|it| it.until)
            .map(|until| format!(" until {}", spell(until)));
        format!("{} {from} -> {to}{}", class.name, until.unwrap_or_default())
    });
    each.collect::<Vec<_>>().join(", ")
}

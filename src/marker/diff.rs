//! The steps from the running marker to the wanted one. Between any two, every hook has a working marker.

use super::abi::{Address, Block, BlockKey, Config, Ports};
use super::tables::Tables;
use super::{Attached, Hook, Observed, Slot, Wanted};
use std::collections::BTreeMap;
use std::fmt;

const FIRST_HANDLE: u32 = 0x6770;

#[derive(Clone, Debug)]
pub enum Step {
    /// A new program with empty maps, which later steps fill and attach.
    Load {
        replaces: Option<u32>,
    },
    Write(Box<Patch>),
    /// Ahead of everything else on the hook.
    Attach {
        hook: Hook,
        slot: Slot,
    },
    Detach {
        hook: Hook,
        attached: Attached,
    },
}

/// Additions are written before removals, each one atomically.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    /// One that covers both old and new entries, for meanwhile; then the new one.
    pub config: Option<[Config; 2]>,
    pub ports: Option<(usize, Box<Ports>)>,
    pub blocks: Edits<BlockKey, Block>,
    pub cgroups: Edits<u64, u8>,
    pub pod_addresses: Edits<Address, u8>,
    pub roles: Edits<u32, u8>,
}

#[derive(Clone, Debug)]
pub struct Edits<K, V> {
    pub set: Vec<(K, V)>,
    pub remove: Vec<K>,
}

impl<K, V> Default for Edits<K, V> {
    fn default() -> Self {
        Self {
            set: Vec::new(),
            remove: Vec::new(),
        }
    }
}

impl<K: Ord + Copy, V: PartialEq + Copy> Edits<K, V> {
    fn between(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Self {
        Self {
            set: new
                .iter()
                .filter(|(key, value)| old.get(key) != Some(value))
                .map(|(k, v)| (*k, *v))
                .collect(),
            remove: old
                .keys()
                .filter(|key| !new.contains_key(key))
                .copied()
                .collect(),
        }
    }

    pub fn count(&self) -> usize {
        self.set.len() + self.remove.len()
    }
}

impl Patch {
    pub fn between(old: &Tables, new: &Tables) -> Self {
        let a = old.config;
        let b = new.config;
        let depths = [a.depths[0] | b.depths[0], a.depths[1] | b.depths[1]];
        let has_cgroups = a.has_cgroups | b.has_cgroups;
        let has_pod_addresses = a.has_pod_addresses | b.has_pod_addresses;
        let meanwhile = Config {
            depths,
            has_cgroups,
            has_pod_addresses,
            ..a
        };
        let changed_ports = || {
            old.ports
                .iter()
                .zip(new.ports.iter())
                .filter(|(old, new)| old != new)
                .count()
        };
        Self {
            config: (a != b).then_some([meanwhile, b]),
            ports: (old.ports != new.ports).then(|| (changed_ports(), new.ports.clone())),
            blocks: Edits::between(&old.blocks, &new.blocks),
            cgroups: Edits::between(&old.cgroups, &new.cgroups),
            pod_addresses: Edits::between(&old.pod_addresses, &new.pod_addresses),
            roles: Edits::between(&old.roles, &new.roles),
        }
    }

    fn counts(&self) -> impl Iterator<Item = (usize, &'static str)> {
        let counts = [
            (self.cgroups.count(), "cgroup"),
            (self.pod_addresses.count(), "pod IP"),
            (self.blocks.count(), "address block"),
            (self.ports.as_ref().map_or(0, |(count, _)| *count), "port"),
            (self.roles.count(), "interface"),
        ];
        counts.into_iter().filter(|(count, _)| *count > 0)
    }
}

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self
            .counts()
            .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        let trust = self.config.is_some_and(|[old, new]| {
            (old.untrusted, old.default_dscp) != (new.untrusted, new.default_dscp)
        });
        let parts: Vec<String> = parts
            .chain(trust.then(|| "untrusted DSCPs".into()))
            .collect();
        if parts.is_empty() {
            f.write_str("settings")
        } else {
            write!(f, "rules for {}", parts.join(", "))
        }
    }
}

/// The steps, and the program that they act on unless they load one.
pub fn diff(wanted: Option<&Wanted>, seen: &Observed) -> (Vec<Step>, Option<u32>) {
    let detach = |(hook, attached): (Hook, &Attached)| Step::Detach {
        hook,
        attached: attached.clone(),
    };
    let Some(wanted) = wanted.filter(|wanted| !wanted.hooks.is_empty()) else {
        return (seen.ours().map(detach).collect(), None);
    };
    let chain = |hook: &Hook| seen.chains.get(hook).map_or(&[][..], Vec::as_slice);
    // tcx takes a program once per hook, so only a second copy can overtake a newcomer without a gap.
    let overtaken = |id| {
        seen.tcx
            && wanted
                .hooks
                .iter()
                .any(|hook| chain(hook).iter().skip(1).any(|later| later.id == id))
    };
    let kept = seen
        .running
        .as_ref()
        .filter(|running| running.same_build && !overtaken(running.id));

    let mut steps = Vec::new();
    if kept.is_none() {
        steps.push(Step::Load {
            replaces: seen.running.as_ref().map(|running| running.id),
        });
    }
    let patch = Patch::between(
        kept.map_or(&Tables::default(), |kept| &kept.tables),
        &wanted.tables,
    );
    if patch.config.is_some() || patch.counts().next().is_some() {
        steps.push(Step::Write(Box::new(patch)));
    }
    for hook in &wanted.hooks {
        let chain = chain(hook);
        let leads = chain
            .first()
            .is_some_and(|first| Some(first.id) == kept.map(|kept| kept.id));
        if !leads {
            let mut classic = (FIRST_HANDLE..).map(|handle| Slot::Classic { handle });
            let free = classic.find(|slot| chain.iter().all(|attached| attached.slot != *slot));
            steps.push(Step::Attach {
                hook: *hook,
                slot: free.filter(|_| !seen.tcx).unwrap_or(Slot::Tcx),
            });
        }
        let stale = chain
            .iter()
            .skip(leads.into())
            .filter(|attached| attached.is_ours());
        steps.extend(stale.map(|attached| detach((*hook, attached))));
    }
    steps.extend(
        seen.ours()
            .filter(|(hook, _)| !wanted.hooks.contains(hook))
            .map(detach),
    );
    (steps, kept.map(|kept| kept.id))
}

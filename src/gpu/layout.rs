//! From the MIG devices that a policy asks for to instances with places, keeping what is there.

use super::solver::{self, Item};
use super::{Gpu, Instance, Part, Profile, listed};
use crate::policy::gpus::Request;
use crate::policy::{Fault, fault};

// What keeping something is worth. Each outweighs any number of those below it.
const BUSY: u64 = 1 << 48;
const PROTECTED: u64 = 1 << 40;
const INSTANCE: u64 = 1 << 32;
const PART: u64 = 1 << 24;
const FOREIGN: u64 = 1 << 16;
const BUSY_IN_SAME_CLASS: u64 = 1 << 8;
const SAME_CLASS: u64 = 1;

/// An instance of the wanted layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    pub profile: String,
    pub start: u32,
    pub size: u32,
    /// The id of the instance that is already there.
    pub kept: Option<u32>,
    pub parts: Vec<Share>,
}

/// A part of the wanted layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub slices: u32,
    pub class: Option<String>,
    pub kept: Option<u32>,
}

/// An instance that has its parts but no place yet.
#[derive(Clone)]
struct Bin<'a> {
    profile: &'a Profile,
    parts: Vec<Share>,
}

/// With `protect`, other people's instances count for more than any number of ours.
pub fn solve(gpu: &Gpu, requests: &[Request], protect: bool) -> Result<Vec<Placed>, Fault> {
    let mut parts = Vec::new();
    for Request {
        profile,
        slices,
        class,
    } in requests
    {
        let offered = || {
            format!(
                "use one of {}",
                listed(gpu.profiles.iter().map(|profile| &profile.name))
            )
        };
        let profile = gpu
            .profile(profile)
            .ok_or_else(|| fault(format!("has no profile {profile}"), offered()))?;
        parts.push((
            profile,
            Share {
                slices: *slices,
                class: Some(class.clone()),
                kept: None,
            },
        ));
    }
    parts.sort_by_key(|(profile, part)| (profile.name.clone(), !part.slices, part.class.clone()));

    let mut packings = Vec::new();
    pack(&parts, &mut Vec::new(), &mut packings);
    let mixed = |bins: &[Bin]| bins.iter().filter(|bin| mixes_classes(&bin.parts)).count();
    let solved = packings
        .iter()
        .filter(|bins| exceeded_limit(gpu, bins).is_none())
        .filter_map(|bins| {
            let (worth, starts) = solver::place(
                &bins
                    .iter()
                    .map(|bin| item(gpu, bin, protect))
                    .collect::<Vec<_>>(),
            )?;
            Some(((worth, !mixed(bins), !bins.len()), bins, starts))
        });
    let Some((_, bins, starts)) = solved.max_by_key(|(rank, ..)| *rank) else {
        let tightest = packings
            .iter()
            .min_by_key(|bins| bins.len())
            .map_or(&[][..], |bins| bins);
        let why = exceeded_limit(gpu, tightest).unwrap_or_else(|| clash(tightest));
        return Err(fault(
            format!("cannot fit this layout: {why}"),
            "ask for fewer or smaller instances",
        ));
    };
    let mut layout: Vec<Placed> = bins
        .iter()
        .zip(starts)
        .map(|(bin, start)| at(gpu, bin.profile, start, bin.parts.clone()))
        .collect();
    layout.sort_by_key(|placed| placed.start);
    Ok(layout)
}

/// One instance at a known place, matched against what is there.
pub fn at(gpu: &Gpu, profile: &Profile, start: u32, mut parts: Vec<Share>) -> Placed {
    let there = existing(gpu, profile, start);
    let kept = there.map_or_else(
        || vec![None; parts.len()],
        |there| keep_parts(gpu, there, profile, &parts).1,
    );
    parts
        .iter_mut()
        .zip(kept)
        .for_each(|(part, kept)| part.kept = kept);
    Placed {
        profile: profile.name.clone(),
        start,
        size: profile.size,
        kept: there.map(|there| there.id),
        parts,
    }
}

pub fn mixes_classes(parts: &[Share]) -> bool {
    parts.iter().any(|part| part.class != parts[0].class)
}

/// Whether whole instances of these profiles fit an empty GPU.
pub fn fits(gpu: &Gpu, profiles: &[&Profile]) -> bool {
    let bins: Vec<Bin> = profiles
        .iter()
        .map(|profile| Bin {
            profile,
            parts: Vec::new(),
        })
        .collect();
    let items: Vec<Item> = profiles
        .iter()
        .map(|profile| worthless(profile.size, &profile.starts))
        .collect();
    exceeded_limit(gpu, &bins).is_none() && solver::place(&items).is_some()
}

/// Starts for new parts, each given as its size and possible starts, around the runs that are `taken`.
pub fn place_around(taken: &[(u32, u32)], new: &[(u32, Vec<u32>)]) -> Option<Vec<u32>> {
    let fixed = taken
        .iter()
        .map(|(start, size)| worthless(*size, &[*start]));
    let items: Vec<Item> = new
        .iter()
        .map(|(size, starts)| worthless(*size, starts))
        .chain(fixed)
        .collect();
    solver::place(&items).map(|(_, starts)| starts[..new.len()].to_vec())
}

fn worthless(size: u32, starts: &[u32]) -> Item {
    Item {
        size,
        starts: starts.iter().map(|start| (*start, 0)).collect(),
    }
}

/// Every way to gather the parts into instances.
fn pack<'a>(
    parts: &[(&'a Profile, Share)],
    bins: &mut Vec<Bin<'a>>,
    found: &mut Vec<Vec<Bin<'a>>>,
) {
    let Some(((profile, part), rest)) = parts.split_first() else {
        return found.push(bins.clone());
    };
    for index in 0..bins.len() {
        bins[index].parts.push(part.clone());
        let items = bins[index]
            .parts
            .iter()
            .map(|part| worthless(part.slices, &part_starts(profile, part.slices)));
        if bins[index].profile == *profile && solver::place(&items.collect::<Vec<_>>()).is_some() {
            pack(rest, bins, found);
        }
        bins[index].parts.pop();
    }
    bins.push(Bin {
        profile,
        parts: vec![part.clone()],
    });
    pack(rest, bins, found);
    bins.pop();
}

/// Parts align as instances do. The driver has the last word once the instance exists.
fn part_starts(profile: &Profile, slices: u32) -> Vec<u32> {
    (0..=profile.slices.saturating_sub(slices))
        .step_by(slices.next_power_of_two() as usize)
        .collect()
}

fn existing<'a>(gpu: &'a Gpu, profile: &Profile, start: u32) -> Option<&'a Instance> {
    gpu.instances
        .iter()
        .find(|instance| instance.profile == profile.name && instance.start == start)
}

fn item(gpu: &Gpu, bin: &Bin, protect: bool) -> Item {
    let worth = |there: &Instance| {
        let busy = gpu.processes_on(there.id, None).next().is_some();
        let foreign = FOREIGN + if protect { PROTECTED } else { 0 };
        INSTANCE
            + u64::from(busy) * BUSY
            + u64::from(!there.ours) * foreign
            + keep_parts(gpu, there, bin.profile, &bin.parts).0
    };
    let starts = bin
        .profile
        .starts
        .iter()
        .map(|start| (*start, existing(gpu, bin.profile, *start).map_or(0, worth)));
    Item {
        size: bin.profile.size,
        starts: starts.collect(),
    }
}

/// The worth of the parts that can stay, and for each wanted part the id of the one that serves it.
fn keep_parts(
    gpu: &Gpu,
    there: &Instance,
    profile: &Profile,
    wanted: &[Share],
) -> (u64, Vec<Option<u32>>) {
    let worth = |part: &Part, share: &Share| {
        let busy = gpu.processes_on(there.id, Some(part.id)).next().is_some();
        let same = part.class == share.class;
        PART + u64::from(busy) * BUSY
            + u64::from(same) * if busy { BUSY_IN_SAME_CLASS } else { SAME_CLASS }
    };
    // If all stay, it does not matter where they are, so they are only matched.
    let matching = wanted.iter().map(|share| {
        let alike = (0..)
            .zip(&there.parts)
            .filter(|(_, part)| part.slices == share.slices);
        Item {
            size: 1,
            starts: alike
                .map(|(index, part)| (index, worth(part, share)))
                .collect(),
        }
    });
    if let Some((worth, indices)) = solver::place(&matching.collect::<Vec<_>>()) {
        return (
            worth,
            indices
                .iter()
                .map(|index| Some(there.parts[*index as usize].id))
                .collect(),
        );
    }
    let serving = |share: &Share, start| {
        there
            .parts
            .iter()
            .find(|part| (part.slices, part.start) == (share.slices, start))
    };
    let items = wanted.iter().map(|share| {
        // Hopper has places that our rule does not foresee.
        let taken = there
            .parts
            .iter()
            .filter(|part| part.slices == share.slices)
            .map(|part| (part.start, worth(part, share)));
        let free = part_starts(profile, share.slices)
            .into_iter()
            .map(|start| (start, 0));
        Item {
            size: share.slices,
            starts: free.chain(taken).collect(),
        }
    });
    match solver::place(&items.collect::<Vec<_>>()) {
        Some((worth, starts)) => (
            worth,
            wanted
                .iter()
                .zip(starts)
                .map(|(share, start)| serving(share, start).map(|part| part.id))
                .collect(),
        ),
        None => (0, vec![None; wanted.len()]),
    }
}

fn exceeded_limit(gpu: &Gpu, bins: &[Bin]) -> Option<String> {
    let sum = |of: fn(&Profile) -> u32| bins.iter().map(|bin| of(bin.profile)).sum::<u32>();
    let totals = [
        ("compute", sum(|it| it.slices), gpu.compute_slices()),
        ("memory", sum(|it| it.size), gpu.memory_slices()),
    ];
    if let Some((kind, needed, had)) = totals.into_iter().find(|(_, needed, had)| needed > had) {
        return Some(format!(
            "it needs {needed} {kind} slices, and the GPU has {had}"
        ));
    }
    bins.iter().find_map(|Bin { profile, .. }| {
        let count = bins.iter().filter(|bin| bin.profile == *profile).count();
        (count > profile.max as usize).then(|| {
            format!(
                "it has {count} of {}, and the GPU allows {}",
                profile.name, profile.max
            )
        })
    })
}

fn clash(bins: &[Bin]) -> String {
    let describe = |Bin { profile, .. }: &Bin| {
        format!(
            "{} takes {} from {}",
            profile.name,
            profile.size,
            listed(&profile.starts)
        )
    };
    let mut rules: Vec<String> = bins.iter().map(describe).collect();
    rules.dedup();
    format!(
        "the instances' memory slices would overlap wherever they start ({})",
        rules.join("; ")
    )
}

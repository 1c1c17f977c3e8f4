//! `mig = "by-weight"`: the instances that come closest to the classes' weights.
//!
//! The search tries every way to give each class at least one instance, and takes the best by
//! [`Rank`] that fits the GPU. Only plain profiles are used, not those with a suffix such as `+me`.

use super::layout::fits;
use super::state::{Gpu, Profile};
use crate::policy::gpus::Request;
use crate::policy::{Fault, fault};
use std::cmp::Reverse;

/// `classes` holds each class's name and weight, in the policy's order.
pub fn requests(gpu: &Gpu, classes: &[(String, u64)]) -> Result<Vec<Request>, Fault> {
    let mut classes = classes.to_vec();
    classes.sort_by_key(|(_, weight)| Reverse(*weight));
    let mut search = Search {
        gpu,
        profiles: gpu
            .profiles
            .iter()
            .filter(|profile| profile.name.ends_with("gb"))
            .collect(),
        weights: classes.iter().map(|(_, weight)| *weight).collect(),
        chosen: Vec::new(),
        best: None,
    };
    search.extend(0, 0, gpu.compute_slices());

    let Some((_, chosen)) = search.best else {
        let cause = format!(
            "has {} compute slices, too few for {} classes",
            gpu.compute_slices(),
            classes.len()
        );
        let remedy = "`reserve` it for fewer classes, or write the instances out";
        return Err(fault(cause, remedy));
    };
    let mut requests = Vec::new();
    for (class, profile) in chosen {
        let (name, _) = &classes[class];
        requests.push(Request {
            profile: profile.name.clone(),
            slices: profile.slices,
            class: name.clone(),
        });
    }
    Ok(requests)
}

/// Instances, each with the position of its class in `Search::weights`.
type Choice<'a> = Vec<(usize, &'a Profile)>;

/// The least rank is the best. Each field only settles ties in those above it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    unused_slices: u32,
    /// The squared distance of the classes' compute slices from their weights' shares.
    distance: u64,
    /// Fewer is better, since a CUDA process can use only one.
    instances: usize,
    memory: Reverse<u32>,
    /// These two list the heaviest class first, so that it gets the most.
    slices_by_class: Reverse<Vec<u32>>,
    memory_by_class: Reverse<Vec<u32>>,
    largest_instance: Reverse<u32>,
}

struct Search<'a> {
    gpu: &'a Gpu,
    profiles: Vec<&'a Profile>,
    /// The classes' weights, heaviest first.
    weights: Vec<u64>,
    chosen: Choice<'a>,
    best: Option<(Rank, Choice<'a>)>,
}

impl Search<'_> {
    /// Gives `class` one more instance. Profiles before `first_profile` are skipped, so that each
    /// multiset comes up once.
    fn extend(&mut self, class: usize, first_profile: usize, free_slices: u32) {
        if class == self.weights.len() {
            self.keep_if_best(free_slices);
            return;
        }
        for index in first_profile..self.profiles.len() {
            let profile = self.profiles[index];
            let Some(free_slices) = free_slices.checked_sub(profile.slices) else {
                continue;
            };
            self.chosen.push((class, profile));
            self.extend(class + 1, 0, free_slices);
            self.extend(class, index, free_slices);
            self.chosen.pop();
        }
    }

    fn keep_if_best(&mut self, unused_slices: u32) {
        let rank = self.rank(unused_slices);
        let is_better = self.best.as_ref().is_none_or(|(best, _)| rank < *best);
        let profiles: Vec<&Profile> = self.chosen.iter().map(|(_, profile)| *profile).collect();
        if is_better && fits(self.gpu, &profiles) {
            self.best = Some((rank, self.chosen.clone()));
        }
    }

    fn rank(&self, unused_slices: u32) -> Rank {
        let mut slices = vec![0; self.weights.len()];
        let mut memory = vec![0; self.weights.len()];
        let mut largest_instance = 0;
        for (class, profile) in &self.chosen {
            slices[*class] += profile.slices;
            memory[*class] += profile.size;
            largest_instance = profile.slices.max(largest_instance);
        }

        // The two shares are cross-multiplied, which keeps the arithmetic in integers.
        let total_weight: u64 = self.weights.iter().sum();
        let total_slices = u64::from(self.gpu.compute_slices());
        let mut distance = 0;
        for (weight, slices) in self.weights.iter().zip(&slices) {
            let given = u64::from(*slices) * total_weight;
            let due = weight * total_slices;
            distance += given.abs_diff(due).pow(2);
        }
        Rank {
            unused_slices,
            distance,
            instances: self.chosen.len(),
            memory: Reverse(memory.iter().sum()),
            slices_by_class: Reverse(slices),
            memory_by_class: Reverse(memory),
            largest_instance: Reverse(largest_instance),
        }
    }
}

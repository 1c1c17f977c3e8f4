//! `mig = "by-weight"`: the layout closest to the weights.
//!
//! Of the layouts that give every class an instance we take, in this order, the most compute slices in use, the least
//! squared distance from the weights' shares, the fewest instances (a CUDA process can use only one), the most memory,
//! and the most for the heavier class.

use super::layout::fits;
use super::{Gpu, Profile};
use crate::policy::gpus::Request;
use crate::policy::{Fault, fault};
use std::cmp::Reverse;

/// `classes` are names and weights, in the policy's order.
pub fn requests(gpu: &Gpu, classes: &[(String, u64)]) -> Result<Vec<Request>, Fault> {
    let mut classes = classes.to_vec();
    classes.sort_by_key(|(_, weight)| Reverse(*weight));
    let plain: Vec<&Profile> = gpu
        .profiles
        .iter()
        .filter(|profile| profile.name.ends_with("gb"))
        .collect();
    let mut search = Search {
        gpu,
        plain,
        classes: &classes,
        chosen: Vec::new(),
        best: None,
    };
    search.extend(0, 0, gpu.compute_slices());
    let (_, chosen) = search.best.ok_or_else(|| {
        let cause = format!(
            "has {} compute slices, too few for {} classes",
            gpu.compute_slices(),
            classes.len()
        );
        fault(
            cause,
            "`reserve` it for fewer classes, or write the instances out",
        )
    })?;
    let request = |(class, profile): (usize, &Profile)| Request {
        profile: profile.name.clone(),
        slices: profile.slices,
        class: classes[class].0.clone(),
    };
    Ok(chosen.into_iter().map(request).collect())
}

type Choice<'a> = Vec<(usize, &'a Profile)>;
/// Less is better.
type Rank = (u32, u64, usize, Reverse<(u32, Vec<u32>, Vec<u32>, u32)>);

struct Search<'a> {
    gpu: &'a Gpu,
    plain: Vec<&'a Profile>,
    classes: &'a [(String, u64)],
    chosen: Choice<'a>,
    best: Option<(Rank, Choice<'a>)>,
}

impl Search<'_> {
    /// Gives `class` one more instance, of profile `from` or later, so that each multiset comes up once.
    fn extend(&mut self, class: usize, from: usize, free: u32) {
        if class == self.classes.len() {
            let rank = self.rank(free);
            let profiles: Vec<&Profile> = self.chosen.iter().map(|(_, profile)| *profile).collect();
            if self.best.as_ref().is_none_or(|(best, _)| rank < *best) && fits(self.gpu, &profiles)
            {
                self.best = Some((rank, self.chosen.clone()));
            }
            return;
        }
        for index in from..self.plain.len() {
            let Some(free) = free.checked_sub(self.plain[index].slices) else {
                continue;
            };
            self.chosen.push((class, self.plain[index]));
            self.extend(class + 1, 0, free);
            self.extend(class, index, free);
            self.chosen.pop();
        }
    }

    fn rank(&self, free: u32) -> Rank {
        let by_class = |of: fn(&Profile) -> u32| {
            let mut sums = vec![0; self.classes.len()];
            self.chosen
                .iter()
                .for_each(|(class, profile)| sums[*class] += of(profile));
            sums
        };
        let slices = by_class(|profile| profile.slices);
        let memory = by_class(|profile| profile.size);
        let total = self.classes.iter().map(|(_, weight)| weight).sum::<u64>();
        let whole = self.gpu.compute_slices();
        let distance = self
            .classes
            .iter()
            .zip(&slices)
            .map(|((_, weight), slices)| {
                (u64::from(*slices) * total)
                    .abs_diff(weight * u64::from(whole))
                    .pow(2)
            });
        let largest = self
            .chosen
            .iter()
            .map(|(_, profile)| profile.slices)
            .max()
            .unwrap_or(0);
        (
            free,
            distance.sum(),
            self.chosen.len(),
            Reverse((memory.iter().sum(), slices, memory, largest)),
        )
    }
}

//! Puts a job's kernels in an order to launch in, by a topological sort.
//!
//! Every kernel comes after those that it waits for. Among kernels that are free to go, the one
//! written first goes first, so the order is the same every time.

use anyhow::{Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};

/// How many kernels the message about a cycle names.
const MAX_NAMED: usize = 8;

/// A kernel, as the graph sees it.
pub struct Vertex<'a> {
    pub label: &'a str,
    /// The labels of the kernels that it waits for. `None` means the one written before it.
    pub after: Option<&'a [String]>,
}

/// One place in the launch order. Both fields count kernels in the order written.
pub struct Step {
    pub kernel: usize,
    pub dependencies: BTreeSet<usize>,
}

pub fn launch_order(kernels: &[Vertex]) -> Result<Vec<Step>> {
    let dependencies = dependencies(kernels)?;
    let mut dependents = vec![Vec::new(); kernels.len()];
    let mut ready = BTreeSet::new();
    for (kernel, its_dependencies) in dependencies.iter().enumerate() {
        for &dependency in its_dependencies {
            dependents[dependency].push(kernel);
        }
        if its_dependencies.is_empty() {
            ready.insert(kernel);
        }
    }

    let mut unmet: Vec<usize> = dependencies.iter().map(BTreeSet::len).collect();
    let mut order = Vec::new();
    while let Some(kernel) = ready.pop_first() {
        order.push(Step {
            kernel,
            dependencies: dependencies[kernel].clone(),
        });
        for &dependent in &dependents[kernel] {
            unmet[dependent] -= 1;
            if unmet[dependent] == 0 {
                ready.insert(dependent);
            }
        }
    }

    let mut stuck = Vec::new();
    for (kernel, unmet) in kernels.iter().zip(unmet) {
        if unmet > 0 && stuck.len() < MAX_NAMED {
            stuck.push(kernel.label);
        }
    }
    ensure!(
        stuck.is_empty(),
        "a cycle keeps these kernels waiting: {}",
        stuck.join(", ")
    );
    Ok(order)
}

/// Turns each kernel's `after` into indices.
fn dependencies(kernels: &[Vertex]) -> Result<Vec<BTreeSet<usize>>> {
    let mut by_label = BTreeMap::<&str, Vec<usize>>::new();
    for (index, kernel) in kernels.iter().enumerate() {
        by_label.entry(kernel.label).or_default().push(index);
    }
    let mut all = Vec::new();
    for (index, Vertex { label, after }) in kernels.iter().enumerate() {
        let mut dependencies = BTreeSet::new();
        if after.is_none() && index > 0 {
            dependencies.insert(index - 1);
        }
        for name in after.unwrap_or_default() {
            let Some(found) = by_label.get(name.as_str()) else {
                bail!("kernel {label:?}: there is no kernel {name:?} to wait for");
            };
            ensure!(
                found.len() == 1,
                "kernel {label:?}: several kernels are called {name:?}; give each a `name`"
            );
            dependencies.insert(found[0]);
        }
        all.push(dependencies);
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const KERNELS: usize = 8;

    /// A path of as many steps as there are kernels has met one of them twice.
    fn has_cycle(needs: &[Vec<usize>]) -> bool {
        let mut ends: BTreeSet<usize> = (0..KERNELS).collect();
        for _ in 0..KERNELS {
            ends = ends.iter().flat_map(|&end| needs[end].clone()).collect();
        }
        !ends.is_empty()
    }

    fn order_of(needs: &[Vec<usize>]) -> Result<Vec<usize>> {
        let labels: Vec<String> = (0..KERNELS).map(|index| index.to_string()).collect();
        let mut afters: Vec<Vec<String>> = Vec::new();
        for needed in needs {
            afters.push(needed.iter().map(usize::to_string).collect());
        }
        let mut kernels = Vec::new();
        for (label, after) in labels.iter().zip(&afters) {
            let after = Some(after.as_slice());
            kernels.push(Vertex { label, after });
        }
        let steps = launch_order(&kernels)?;
        Ok(steps.iter().map(|step| step.kernel).collect())
    }

    proptest! {
        #[test]
        fn every_kernel_follows_what_it_needs_or_there_is_a_cycle(
            needs in prop::collection::vec(prop::collection::vec(0..KERNELS, 0..2), KERNELS),
        ) {
            let order = order_of(&needs);
            prop_assert_eq!(order.is_err(), has_cycle(&needs));
            if let Ok(order) = order {
                prop_assert_eq!(order.len(), KERNELS);
                for (position, &kernel) in order.iter().enumerate() {
                    let earlier = &order[..position];
                    prop_assert!(needs[kernel].iter().all(|needed| earlier.contains(needed)));
                }
            }
        }
    }
}

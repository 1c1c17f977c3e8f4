//! Places ranges of slices so that none overlap and their total score is greatest.
//!
//! What can follow a partial placement depends only on which slices it fills. So the solver takes
//! the items one at a time and remembers the best way to fill each set of slices. Eight slices make
//! 256 sets, so the search is exact and instant, and the order of the items cannot change whether
//! they fit.

use std::collections::BTreeMap;

/// Something that needs `size` adjacent slices.
pub struct Item {
    pub size: u32,
    /// Each start that it may take, and the score for taking it.
    pub starts: Vec<(u32, u64)>,
}

impl Item {
    /// An item for which every start is as good as any other.
    pub fn unscored(size: u32, starts: &[u32]) -> Self {
        let starts = starts.iter().map(|start| (*start, 0)).collect();
        Self { size, starts }
    }
}

#[derive(Default)]
pub struct Solution {
    pub score: u64,
    /// The start of each item, in the items' order.
    pub starts: Vec<u32>,
}

/// A set of slices, with one bit for each.
type SliceSet = u64;

/// Returns the best placement, or `None` if the items cannot all fit.
pub fn place(items: &[Item]) -> Option<Solution> {
    let mut best = BTreeMap::from([(0, Solution::default())]);
    for item in items {
        best = add_item(&best, item);
    }
    // Ties go to the highest slices, since the largest profiles can only start at the lowest.
    best.into_values().max_by_key(|solution| solution.score)
}

fn add_item(best: &BTreeMap<SliceSet, Solution>, item: &Item) -> BTreeMap<SliceSet, Solution> {
    let mut next = BTreeMap::<SliceSet, Solution>::new();
    for (filled, solution) in best {
        for &(start, gain) in &item.starts {
            if start.saturating_add(item.size) >= SliceSet::BITS {
                continue;
            }
            let slices: SliceSet = ((1 << item.size) - 1) << start;
            if filled & slices != 0 {
                continue;
            }
            let now_filled = filled | slices;
            let score = solution.score + gain;
            if next
                .get(&now_filled)
                .is_none_or(|known| score > known.score)
            {
                let starts = [&solution.starts[..], &[start]].concat();
                next.insert(now_filled, Solution { score, starts });
            }
        }
    }
    next
}

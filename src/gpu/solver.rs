//! Places runs of slices so that none overlap and their worth is greatest.
//!
//! What can follow a partial placement depends only on which slices it fills. So we take the items one at a time and
//! remember the best way to fill each set of slices. Eight slices make 256 sets, so the search is exact and instant,
//! and the order of the items cannot change whether they fit.

use std::collections::BTreeMap;

pub struct Item {
    pub size: u32,
    /// Each start that it may take, and what that is worth.
    pub starts: Vec<(u32, u64)>,
}

/// The total worth, and a start for each item.
pub fn place(items: &[Item]) -> Option<(u64, Vec<u32>)> {
    let mut best = BTreeMap::from([(0u64, (0, Vec::new()))]);
    for item in items {
        let mut next = BTreeMap::<u64, (u64, Vec<u32>)>::new();
        for (filled, (worth, starts)) in &best {
            for (start, gain) in item
                .starts
                .iter()
                .filter(|(start, _)| start.saturating_add(item.size) < u64::BITS)
            {
                let run = ((1 << item.size) - 1) << start;
                if filled & run == 0
                    && next
                        .get(&(filled | run))
                        .is_none_or(|(known, _)| worth + gain > *known)
                {
                    next.insert(
                        filled | run,
                        (worth + gain, [starts, &[*start][..]].concat()),
                    );
                }
            }
        }
        best = next;
    }
    // Ties go to the highest slices, since the largest profiles can only start at the lowest.
    best.into_values().max_by_key(|(worth, _)| *worth)
}

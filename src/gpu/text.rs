//! Wording that the messages about GPUs share.

/// Joins the items with commas.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// Names a range of memory slices, as in `slice 4` or `slices 4-7`.
pub fn span(start: u32, size: u32) -> String {
    if size <= 1 {
        format!("slice {start}")
    } else {
        format!("slices {start}-{}", start + size - 1)
    }
}

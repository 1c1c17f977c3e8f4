//! The policies that tests start from, and a way to vary them.

pub const EXAMPLE: &str = include_str!("policies/example.toml");
pub const DSCP_ONLY: &str = include_str!("../../policies/dscp-only.toml");

/// Returns `text` with `from` replaced once. A test must not pass because its edit missed.
#[track_caller]
pub fn edit(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from:?} is not in the text");
    text.replacen(from, to, 1)
}

//! The names of MIG devices, as `nvidia-smi` writes them.
//!
//! A *profile* such as `3g.20gb` is a GPU instance with 3 compute slices and 20 GB. A *device* has
//! its profile's name if it fills the instance, and a prefix as in `1c.3g.20gb` if it takes only
//! some of the slices. Only the form is checked here. Which profiles exist is for each GPU to say.

use super::problem::{Fault, fault, quoted};

/// The compute slices of the widest profile that NVML can name.
pub const MAX_SLICES: u32 = 8;
const MAX_SUFFIX_LENGTH: usize = 31;

/// One MIG device that a policy asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// The GPU instance's profile.
    pub profile: String,
    /// How many of its compute slices this device takes.
    pub slices: u32,
    /// The name of its class, or `shared`.
    pub class: String,
}

impl Request {
    pub fn parse(text: &str, class: &str) -> Result<Self, Fault> {
        let lower = text
            .split_whitespace()
            .collect::<String>()
            .to_ascii_lowercase();
        let name = lower.strip_prefix("mig").unwrap_or(&lower);
        let (device_slices, profile) = split_device_prefix(name);
        let Some(whole) = checked_slices(profile) else {
            return Err(fault(
                format!("{} is not a MIG profile", quoted(text)),
                "write one such as \"2g.20gb\", \"1g.10gb+me\" or \"1c.3g.40gb\"",
            ));
        };
        let slices = device_slices.unwrap_or(whole);
        let sizes = compute_instance_sizes(whole);
        if !sizes.contains(&slices) {
            let sizes: Vec<String> = sizes.iter().map(|size| format!("{size}c")).collect();
            return Err(fault(
                format!("{profile} has no {slices}c part"),
                format!("use one of {}", sizes.join(", ")),
            ));
        }
        Ok(Self {
            profile: profile.into(),
            slices,
            class: class.into(),
        })
    }
}

/// Splits `1c.3g.20gb` into 1 and `3g.20gb`.
fn split_device_prefix(name: &str) -> (Option<u32>, &str) {
    if let Some((slices, profile)) = name.split_once("c.")
        && let Ok(slices) = slices.parse()
    {
        return (Some(slices), profile);
    }
    (None, name)
}

/// The compute slices that a profile's name starts with.
fn slices_of(profile: &str) -> Option<u32> {
    let (slices, _) = profile.split_once("g.")?;
    slices.parse().ok()
}

/// A profile's compute slices, if its whole name is well formed.
fn checked_slices(profile: &str) -> Option<u32> {
    let slices = slices_of(profile)?;
    let (_, memory) = profile.split_once("g.")?;
    let (gigabytes, suffix) = memory.split_once("gb")?;
    let is_well_formed = (1..=MAX_SLICES).contains(&slices)
        && gigabytes.parse::<u16>().is_ok()
        && (suffix.is_empty() || is_suffix(suffix));
    is_well_formed.then_some(slices)
}

/// A suffix adds engines or takes them away, as `+me` and `-me` do.
fn is_suffix(text: &str) -> bool {
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"+-.,".contains(&byte));
    is_plain && text.starts_with(['+', '-']) && text.len() <= MAX_SUFFIX_LENGTH
}

/// NVML cannot list a GPU instance's divisions before it exists. They are any size up to half,
/// rounded up, and the whole.
fn compute_instance_sizes(whole: u32) -> Vec<u32> {
    (1..=whole)
        .filter(|size| *size <= whole.div_ceil(2) || *size == whole)
        .collect()
}

pub fn device_name(profile: &str, slices: u32) -> String {
    if slices_of(profile) == Some(slices) {
        profile.into()
    } else {
        format!("{slices}c.{profile}")
    }
}

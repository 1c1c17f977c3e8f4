//! Runtime weights in `state.json`. An *override* stands in for a class's written weight.
//!
//! Their times are Unix milliseconds, so that an expiry outlives a reboot.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The keys are class names.
pub type Overrides = BTreeMap<String, Override>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub weight: u64,
    /// The policy's weight when this was set. A policy that writes another weight drops it.
    #[serde(rename = "base")]
    pub written_weight: u64,
    /// Who set it: `tune`, or a user.
    pub by: String,
    pub at: u64,
    /// When it expires, if it is timed.
    pub until: Option<u64>,
    /// The untimed override that comes back when this one expires.
    #[serde(rename = "earlier")]
    pub fallback: Option<Box<Override>>,
}

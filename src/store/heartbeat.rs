//! `agent.json`, by which `status` knows of the agent from any PID namespace.

use crate::sched::shared::now;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The agent looks at the node at least this often.
pub const PERIOD: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heartbeat {
    /// On the monotonic clock.
    pub at: u64,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Whether its list of pods is current. `None` without Kubernetes.
    pub kubernetes: Option<bool>,
    /// Why the node may not be as the policy, or the policy file, says.
    pub problems: Vec<String>,
}

impl Heartbeat {
    pub fn age(&self) -> Duration {
        Duration::from_nanos(now().saturating_sub(self.at))
    }
}

//! `agent.json`: the agent's heartbeat and its problems.
//!
//! A process id would mean nothing in another PID namespace, so `status` takes a recent heartbeat
//! as the sign that an agent is running.

use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use crate::sched::shared::now;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The agent looks at the node at least this often.
pub const PERIOD: Duration = Duration::from_secs(15);

const FORMAT: Format = Format {
    name: "agent.json",
    version: 1,
    folder: Folder::Run,
    mode: WORLD_READABLE,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heartbeat {
    /// When it was written, in nanoseconds on the monotonic clock.
    pub at: u64,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Whether the agent's list of pods is current. It is `None` without Kubernetes.
    pub kubernetes: Option<bool>,
    /// Why the node may not be as the policy, or the policy file, says.
    pub problems: Vec<String>,
}

impl Heartbeat {
    pub fn age(&self) -> Duration {
        Duration::from_nanos(now().saturating_sub(self.at))
    }

    /// An agent that stops in good order leaves a heartbeat at time zero.
    pub fn is_alive(&self) -> bool {
        const MISSED_HEARTBEATS: u32 = 3;
        self.at > 0 && self.age() < MISSED_HEARTBEATS * PERIOD
    }
}

impl Store {
    pub fn heartbeat(&self) -> Result<Heartbeat> {
        self.read_stamped(&FORMAT)
    }

    pub fn save_heartbeat(&self, heartbeat: &Heartbeat) -> Result<()> {
        self.write_stamped(&FORMAT, heartbeat)
    }
}

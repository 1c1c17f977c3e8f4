//! `agent.json`: the agent's heartbeat and its problems.
//!
//! A process id would mean nothing in another PID namespace, so `status` takes a recent heartbeat
//! as the sign that an agent is running.

use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use crate::policy::pods::Pod;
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
    /// It is `None` without `--nri`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nri: Option<Nri>,
}

/// How the NRI plugin stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nri {
    /// The container runtime's name and version. It is `None` with no connection.
    pub runtime: Option<String>,
    /// How many GPU containers have the queue.
    pub governed: usize,
    pub ungoverned: Vec<UngovernedContainer>,
}

/// Every user reads this file, so it has the pod's UID and not its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UngovernedContainer {
    pub pod_uid: String,
    pub container: String,
    pub reason: String,
}

impl UngovernedContainer {
    /// Names the pod if it is among `pods`.
    pub fn warning(&self, pods: &[Pod]) -> String {
        let Self {
            pod_uid,
            container,
            reason,
        } = self;
        let has_uid = |pod: &&Pod| pod.uid == *pod_uid;
        let is_mirror = |pod: &&Pod| pod.config_hash.as_ref() == Some(pod_uid);
        let pod = match pods.iter().find(has_uid).or(pods.iter().find(is_mirror)) {
            Some(pod) => format!("{}/{}", pod.namespace, pod.name),
            None => pod_uid.clone(),
        };
        format!(
            "GPU container {container} of pod {pod} is ungoverned until it is created again: \
             {reason}"
        )
    }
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

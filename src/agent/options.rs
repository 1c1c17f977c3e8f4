//! What the agent is given, and the events that it gives back.

use crate::reconcile::Change;
use crate::reconcile::Disruption;
use crate::store::Store;
use anyhow::Result;
use serde::Serialize;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9746";

/// The process that guards one apply. It is started before that, and called after it.
pub type RollbackTimer = Box<dyn FnOnce(&Store)>;

pub struct Options {
    pub policy: Option<PathBuf>,
    /// What applying `policy` may disrupt. Repairing drift never may.
    pub allowed: Vec<Disruption>,
    /// A changed `policy` is rolled back unless it is confirmed within this time.
    pub confirm_within: Option<Duration>,
    pub start_timer: fn() -> Result<RollbackTimer>,
    pub node_name: Option<String>,
    pub listen: Option<SocketAddr>,
    /// The container runtime's NRI socket.
    pub nri: Option<PathBuf>,
    pub tune_every: Option<Duration>,
    /// Any of the agent's threads may call this.
    pub on_event: Box<dyn Fn(&Event) + Send + Sync>,
}

/// The variants and fields are those of the documents that `agent --json` prints.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event<'a> {
    Listening {
        address: SocketAddr,
    },
    Changed {
        changes: &'a [Change],
    },
    Warning {
        message: &'a str,
    },
    /// The warning with this message no longer holds.
    Cleared {
        message: &'a str,
    },
}

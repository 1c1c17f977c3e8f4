//! The applied policy as *clients* read it: `run`, the launcher and `preempt`.
//!
//! Clients outlive upgrades, as in a container's image, so a later release may have written what
//! they read. They pass over the keys and values that they do not know. Their weights and memory
//! limits come from the control file, and not from here.
//!
//! `clients.json` is for what that cannot bridge. Its version never rises, and it always holds a
//! policy that a client of this release can act on. So a release that changes `state.json`, or what
//! a key means, goes on writing this file in today's terms.

use super::files::{self, Folder, Format, WORLD_READABLE};
use super::folders::Store;
use super::state::hash;
use super::state_file::STATE_FILE;
use crate::policy::{Policy, Source};
use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fs;
use tracing::info;

const FORMAT: Format = Format {
    name: "clients.json",
    version: 1,
    folder: Folder::State,
    mode: WORLD_READABLE,
};

#[derive(PartialEq, Serialize, Deserialize)]
struct Published {
    /// The hash of the stored text that this stands for. The first release does not write this
    /// file, so it may have stored another policy since.
    stands_for: String,
    policy: Source,
}

pub struct ClientPolicy {
    pub policy: Policy,
    /// Says what was passed over, if anything was.
    pub warning: Option<String>,
}

impl Store {
    /// Returns `None` if no policy is applied.
    pub fn client_policy(&self) -> Result<Option<ClientPolicy>> {
        let Some(source) = self.source_for_clients()? else {
            return Ok(None);
        };
        let (policy, passed_over) = source.parse_known().map_err(|invalid| {
            anyhow!("this gpuwfq cannot read the stored policy ({invalid}); upgrade it")
        })?;
        let mut warning = None;
        if !passed_over.is_empty() {
            warning = Some(format!(
                "this gpuwfq passes over what it does not know in the stored policy ({}); \
                 upgrade it",
                passed_over.join(", ")
            ));
        }
        Ok(Some(ClientPolicy { policy, warning }))
    }

    fn source_for_clients(&self) -> Result<Option<Source>> {
        let published: Option<Published> = self.read(&FORMAT).unwrap_or_default();
        let stored = match self.state() {
            Ok(state) => state.current.map(|applied| applied.source),
            Err(refusal) => {
                let Some(state) = self.state_of_any_version() else {
                    return Err(refusal);
                };
                match state.get("current").map(Option::<Source>::deserialize) {
                    Some(Ok(current)) => current,
                    _ => return Ok(Some(published.ok_or(refusal)?.policy)),
                }
            }
        };
        let Some(stored) = stored else {
            return Ok(None);
        };
        match published {
            Some(published) if published.stands_for == hash(&stored) => Ok(Some(published.policy)),
            _ => Ok(Some(stored)),
        }
    }

    /// Returns `None` for a file that no release would have written.
    fn state_of_any_version(&self) -> Option<Value> {
        let bytes = files::read_bytes(&self.state_dir.join(STATE_FILE)).ok()?;
        let state: Value = serde_json::from_slice(&bytes).ok()?;
        state["version"].is_u64().then_some(state)
    }

    /// Brings `clients.json` up to the stored state. A failure is only logged, since clients know a
    /// file that is out of date by its hash.
    pub fn publish_client_policy(&self) {
        if let Err(error) = self.try_publish_client_policy() {
            info!(
                error = format!("{error:#}"),
                "could not publish the policy for clients"
            );
        }
    }

    fn try_publish_client_policy(&self) -> Result<()> {
        let Some(applied) = self.state()?.current else {
            _ = fs::remove_file(self.path(&FORMAT));
            return Ok(());
        };
        let wanted = Published {
            stands_for: hash(&applied.source),
            policy: applied.source,
        };
        let published: Option<Published> = self.read(&FORMAT).unwrap_or_default();
        if published.as_ref() == Some(&wanted) {
            return Ok(());
        }
        self.write(&FORMAT, &wanted)
    }
}

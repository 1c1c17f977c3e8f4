//! `pods.json`: the node's pods, as the agent last saw them.
//!
//! It names every tenant's pods, so only the agent's user can read it.

use super::files::{Folder, Format, OWNER_ONLY};
use super::folders::Store;
use crate::policy::pods::Pod;
use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind};

const FORMAT: Format = Format {
    name: "pods.json",
    version: 1,
    folder: Folder::Run,
    mode: OWNER_ONLY,
};

#[derive(Default, Serialize, Deserialize)]
struct Pods<List> {
    /// The pod that has had its address longest comes first.
    pods: List,
}

impl Store {
    /// Returns `None` if this user may not read the file.
    pub fn pods(&self) -> Result<Option<Vec<Pod>>> {
        match self.read_stamped::<Pods<Vec<Pod>>>(&FORMAT) {
            Ok(file) => Ok(Some(file.pods)),
            Err(error) if is_permission_denied(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn save_pods(&self, pods: &[Pod]) -> Result<()> {
        self.write_stamped(&FORMAT, &Pods { pods })
    }
}

fn is_permission_denied(error: &Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::PermissionDenied)
}

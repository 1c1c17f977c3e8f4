//! `pods/members.json`: each pod's class, for `run` to look up from inside the pod.
//!
//! Pods mount the file's folder. So the folder holds only this and the table of classes, and
//! neither says anything of a pod but its classes.

use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const FORMAT: Format = Format {
    name: "pods/members.json",
    version: 1,
    folder: Folder::Run,
    mode: WORLD_READABLE,
};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Members {
    /// The keys are pod UIDs without their punctuation.
    pub pods: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub class: String,
    /// The class comes from the pod's annotation or a `pods` rule, so it outranks any cgroup's.
    #[serde(rename = "own")]
    pub explicit: bool,
    /// The classes that the pod's annotation may name.
    pub claims: Vec<String>,
}

impl Store {
    pub fn members(&self) -> Result<Members> {
        self.read_stamped(&FORMAT)
    }

    pub fn save_members(&self, members: &Members) -> Result<()> {
        self.write_stamped(&FORMAT, members)
    }
}

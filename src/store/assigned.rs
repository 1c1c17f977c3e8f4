//! `assigned.json`: the cgroups that `assign` has put in a class.
//!
//! An entry may outlast its cgroup, until the next change writes the file.

use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use crate::policy::workloads::Assignment;
use anyhow::Result;
use serde::{Deserialize, Serialize};

pub const ASSIGNED_FILE: &str = "assigned.json";

const FORMAT: Format = Format {
    name: ASSIGNED_FILE,
    version: 1,
    folder: Folder::Run,
    mode: WORLD_READABLE,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assigned {
    pub cgroups: Vec<Assignment>,
}

impl Store {
    pub fn assigned(&self) -> Result<Assigned> {
        self.read_stamped(&FORMAT)
    }

    pub fn save_assigned(&self, assigned: &Assigned) -> Result<()> {
        self.write_stamped(&FORMAT, assigned)
    }
}

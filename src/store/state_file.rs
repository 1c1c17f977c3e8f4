//! Reading and writing the [`State`], on a sick disk too.
//!
//! A rollback or a removal must hold even if `state.json` cannot be written, or else the agent would
//! bring the old state back. On a full disk it takes the file's spare. Failing that, it goes to
//! `unsaved.json` in the run folder, which stands in until a write succeeds or the node reboots.
//!
//! - The stand-in counts only while `state.json` is unreadable or of an earlier generation.
//! - It never hides a `state.json` that another release wrote.

use super::files::{self, Folder, Format, OtherVersion, WORLD_READABLE, write_error};
use super::folders::Store;
use super::state::State;
use anyhow::{Context, Result};
use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use tracing::info;

pub const STATE_FILE: &str = "state.json";

const FORMAT: Format = Format {
    name: STATE_FILE,
    version: 1,
    folder: Folder::State,
    mode: WORLD_READABLE,
};

const STAND_IN_FORMAT: Format = Format {
    name: "unsaved.json",
    version: 1,
    folder: Folder::Run,
    mode: WORLD_READABLE,
};

#[derive(Default, Serialize, Deserialize)]
struct StandIn {
    state: State,
    /// Why `state.json` does not hold it.
    cause: String,
}

impl Store {
    pub fn state(&self) -> Result<State> {
        match self.read_state_files() {
            (Some(stand_in), _) => Ok(stand_in.state),
            (None, stored) => stored,
        }
    }

    /// The files that [`Self::state`] reads. It changes only if one of them does.
    pub fn state_paths(&self) -> [PathBuf; 2] {
        [self.path(&FORMAT), self.path(&STAND_IN_FORMAT)]
    }

    /// Returns the stand-in if it counts, and what `state.json` holds.
    fn read_state_files(&self) -> (Option<StandIn>, Result<State>) {
        // This is read first, since it is deleted only after `state.json` has caught up.
        let stand_in: StandIn = self.read_stamped(&STAND_IN_FORMAT).unwrap_or_default();
        let stored = self.read::<State>(&FORMAT).map(Option::unwrap_or_default);
        let stored_generation = match &stored {
            Ok(stored) => stored.generation,
            Err(error) if error.is::<OtherVersion>() => u64::MAX,
            Err(_) => 0,
        };
        let counts = stand_in.state.generation > stored_generation;
        (counts.then_some(stand_in), stored)
    }

    pub fn save_state(&self, state: &State) -> Result<()> {
        self.write(&FORMAT, state)?;
        self.tidy_after_saving();
        Ok(())
    }

    /// Stores the state in any way that works. Returns a warning unless that was the usual one.
    pub fn save_state_somewhere(&self, state: &State) -> Result<Option<String>> {
        let Err(error) = self.save_state(state) else {
            return Ok(None);
        };
        let cause = format!("{error:#}");
        if files::write_over_spare(&self.path(&FORMAT), &FORMAT, state).is_ok() {
            self.tidy_after_saving();
            return Ok(Some(format!(
                "the state was saved in the space kept for it: {cause}"
            )));
        }
        self.save_stand_in(state, &cause).context(cause.clone())?;
        Ok(Some(format!(
            "the state was saved in the run folder, which ends with this boot: {cause}"
        )))
    }

    pub fn save_stand_in(&self, state: &State, cause: &str) -> Result<()> {
        let stand_in = StandIn {
            state: state.clone(),
            cause: cause.into(),
        };
        self.write_stamped(&STAND_IN_FORMAT, &stand_in)?;
        info!(cause, "kept the state in the run folder");
        Ok(())
    }

    fn stand_in(&self) -> Option<StandIn> {
        // There is rarely one, and looking is quicker than reading `state.json` too.
        if !self.path(&STAND_IN_FORMAT).exists() {
            return None;
        }
        self.read_state_files().0
    }

    /// Moves a stand-in to `state.json`, if the disk allows that now.
    pub fn retire_stand_in(&self) {
        if let Some(stand_in) = self.stand_in() {
            _ = self.save_state(&stand_in.state);
        }
    }

    fn tidy_after_saving(&self) {
        _ = std::fs::remove_file(self.path(&STAND_IN_FORMAT));
        // Without a spare, a stand-in still works.
        _ = files::keep_spare(&self.path(&FORMAT), &FORMAT);
    }

    /// Says what is wrong with the state folder, if anything.
    pub fn state_folder_warning(&self) -> Option<String> {
        if let Some(stand_in) = self.stand_in() {
            return Some(format!(
                "the state is kept only in the run folder, so a reboot would undo the last \
                 change: {}",
                stand_in.cause
            ));
        }
        let disk = statvfs(&self.state_dir).ok()?;
        // A file system that has no limit reports a total of 0.
        let lacks_space = disk.blocks() > 0 && disk.blocks_available() == 0;
        let lacks_inodes = disk.files() > 0 && disk.files_available() == 0;
        if !lacks_space && !lacks_inodes {
            return None;
        }
        Some(format!(
            "the disk of {} is full, so `apply`, `confirm` and `weight` may fail; \
             free some space there",
            self.state_dir.display()
        ))
    }

    /// Copies a damaged file aside before it is replaced, since it may hold a policy's only copy.
    pub fn back_up_damaged_state(&self) -> Result<()> {
        let path = self.path(&FORMAT);
        let backup = path.with_extension("json.damaged");
        files::copy(&path, &backup).map_err(|error| write_error(&backup, error))?;
        info!(backup = %backup.display(), "set the damaged state aside");
        Ok(())
    }
}

//! `timer.json`: what got in the rollback timer's way.
//!
//! The timer has no output, so `status` speaks for it. The next apply deletes the file.

use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use anyhow::Result;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format {
    name: "timer.json",
    version: 1,
    folder: Folder::Run,
    mode: WORLD_READABLE,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TimerTroubles {
    /// The oldest comes first.
    pub troubles: Vec<String>,
}

impl Store {
    pub fn timer_troubles(&self) -> Result<TimerTroubles> {
        self.read_stamped(&FORMAT)
    }

    pub fn save_timer_troubles(&self, troubles: &TimerTroubles) -> Result<()> {
        self.write_stamped(&FORMAT, troubles)
    }

    pub fn forget_timer_troubles(&self) {
        _ = std::fs::remove_file(self.path(&FORMAT));
    }
}

//! `gpus.json`: the MIG instances that gpuwfq made, and the GPUs on which it switched MIG on.
//!
//! The type is [`Ledger`], which the GPU layer keeps up to date. Like the journal, the file is
//! written before the changes that it describes, so it may name too much but never too little.

use super::boot::Boot;
use super::files::{Folder, Format, WORLD_READABLE};
use super::folders::Store;
use crate::gpu::ledger::Ledger;
use anyhow::Result;

const FORMAT: Format = Format {
    name: "gpus.json",
    version: 1,
    folder: Folder::State,
    mode: WORLD_READABLE,
};

impl Store {
    /// The ledger, without whatever ended with an earlier boot.
    pub fn ledger(&self, boot: &Boot) -> Result<Ledger> {
        let ledger: Ledger = self.read(&FORMAT)?.unwrap_or_default();
        Ok(ledger.in_boot(boot.id()))
    }

    /// The ledger, or an empty one if it cannot be read. This is for callers that change nothing.
    pub fn readable_ledger(&self) -> Ledger {
        let ledger = self.boot().and_then(|boot| self.ledger(&boot));
        ledger.unwrap_or_default()
    }

    pub fn save_ledger(&self, ledger: &Ledger) -> Result<()> {
        self.write(&FORMAT, ledger)
    }
}

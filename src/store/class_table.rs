//! `pods/classes.1`: the table by which a process finds its own class. `placement` has its format.

use super::files::{self, WORLD_READABLE};
use super::folders::Store;
use crate::placement::Table;
use crate::placement::table::FILE;
use anyhow::Result;
use std::fs;

impl Store {
    pub fn class_table(&self) -> Table {
        Table::read(&self.run_dir)
    }

    /// Running programs read it again whenever it is replaced, so it is written only if it changes.
    pub fn save_class_table(&self, table: &Table) -> Result<()> {
        let path = self.run_dir.join(FILE);
        let text = table.to_string();
        if files::read_bytes(&path).unwrap_or_default() == text.as_bytes() {
            return Ok(());
        }
        if text.is_empty() {
            return fs::remove_file(&path).map_err(|error| files::write_error(&path, error));
        }
        files::replace(&path, WORLD_READABLE, text.as_bytes(), files::Folder::Run)
    }
}

//! The locks in the run folder.
//!
//! A lock is held until its file is dropped or the process dies. Only the file's owner can open it,
//! so no other user can block a change.

use super::files::{OWNER_ONLY, make_dir, write_error};
use super::folders::Store;
use anyhow::{Context, Result, bail};
use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};
use tracing::debug;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

impl Store {
    /// Takes the lock that covers every change to the node and to the stored state.
    pub fn lock(&self) -> Result<File> {
        self.lock_named("lock")
    }

    pub fn lock_named(&self, name: &str) -> Result<File> {
        self.lock_within(name, DEFAULT_TIMEOUT)
    }

    pub fn lock_within(&self, name: &str, timeout: Duration) -> Result<File> {
        let path = self.run_dir.join(name);
        let file = self
            .open_lock(&path)
            .map_err(|error| write_error(&path, error))?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(format!("lock {}", path.display()));
                }
            }
            if start.elapsed() >= timeout {
                bail!(
                    "lock {}: another gpuwfq has held it for {timeout:?}; see `lslocks`",
                    path.display()
                );
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        debug!(path = %path.display(), waited = ?start.elapsed(), "took a lock");
        Ok(file)
    }

    fn open_lock(&self, path: &Path) -> io::Result<File> {
        make_dir(&self.run_dir)?;
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(OWNER_ONLY)
            .open(path)
    }
}

//! The locks in the run folder.
//!
//! A lock is held until its file is dropped or the process dies. Only the file's owner can open it,
//! so no other user can block a change. A change touches the main lock's file at each step, which
//! tells a slow holder from one that hangs.

use super::files::{OWNER_ONLY, make_dir, write_error};
use super::folders::Store;
use anyhow::{Context, Result, bail};
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use tracing::debug;

const MAIN_LOCK: &str = "lock";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The main lock's sign of life.
pub struct Progress(PathBuf);

impl Progress {
    pub fn note(&self) {
        _ = File::open(&self.0).and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// The clock can be set, so all that this shows is whether it has changed.
    pub fn last_noted(&self) -> Option<SystemTime> {
        self.0.metadata().ok()?.modified().ok()
    }
}

impl Store {
    /// Takes the lock that covers every change to the node and to the stored state.
    pub fn lock(&self) -> Result<File> {
        self.lock_named(MAIN_LOCK)
    }

    /// As [`Self::lock`], but returns `None` if another still holds it after `timeout`.
    pub fn try_lock(&self, timeout: Duration) -> Result<Option<File>> {
        self.try_lock_named(MAIN_LOCK, timeout)
    }

    pub fn progress(&self) -> Progress {
        Progress(self.run_dir.join(MAIN_LOCK))
    }

    pub fn lock_named(&self, name: &str) -> Result<File> {
        self.lock_within(name, DEFAULT_TIMEOUT)
    }

    pub fn lock_within(&self, name: &str, timeout: Duration) -> Result<File> {
        let Some(file) = self.try_lock_named(name, timeout)? else {
            bail!(
                "lock {}: another gpuwfq has held it for {timeout:?}; see `lslocks`",
                self.run_dir.join(name).display()
            );
        };
        Ok(file)
    }

    fn try_lock_named(&self, name: &str, timeout: Duration) -> Result<Option<File>> {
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
                return Ok(None);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        debug!(path = %path.display(), waited = ?start.elapsed(), "took a lock");
        Ok(Some(file))
    }

    fn open_lock(&self, path: &Path) -> io::Result<File> {
        make_dir(&self.run_dir)?;
        let opened = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(OWNER_ONLY)
            .open(path);
        match opened {
            // Locking takes no write, and `remove` must work on a disk that has gone read-only.
            Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem && path.exists() => {
                File::open(path)
            }
            opened => opened,
        }
    }
}

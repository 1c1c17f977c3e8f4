//! JSON files that carry their format's version and are replaced atomically.
//!
//! A write goes to a draft beside the file, which is then renamed over it. So a reader sees the old
//! contents or the new, and never a part of either.

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use tracing::debug;

/// Most files have this mode, so that `status` and `run` work without root.
pub const WORLD_READABLE: u32 = 0o644;
pub const OWNER_ONLY: u32 = 0o600;

/// Where and how one file is stored.
pub struct Format {
    /// The path within `folder`.
    pub name: &'static str,
    /// This rises when an older gpuwfq would misread the file. Adding a field does not raise it.
    pub version: u32,
    pub folder: Folder,
    pub mode: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Folder {
    /// Its files outlive a reboot, so each write is synced to the disk.
    State,
    /// Its files describe one boot, so a power cut may lose them.
    Run,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

/// The error for a file that does not parse. Some callers can start afresh without the file.
#[derive(Debug)]
pub struct Damaged(String);

impl fmt::Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Damaged {}

/// Returns `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path, format: &Format) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error).context(format!("read {}", path.display())),
    };
    let damaged = |error| {
        let path = path.display();
        Damaged(format!(
            "{path} is damaged ({error}); `apply` or `remove` starts afresh"
        ))
    };
    // The version is read alone first, since the rest of a newer file may not parse.
    let header: Versioned<()> = serde_json::from_slice(&bytes).map_err(damaged)?;
    if header.version != format.version {
        bail!(
            "{} has format {} and this gpuwfq reads {}; upgrade gpuwfq",
            path.display(),
            header.version,
            format.version
        );
    }
    let body = serde_json::from_slice(&bytes).map_err(damaged)?;
    Ok(Some(body))
}

pub fn write(path: &Path, format: &Format, body: &impl Serialize) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let draft = path.with_extension("new");
    let written = make_dir(dir)
        .and_then(|()| write_draft(&draft, format, body))
        .and_then(|()| fs::rename(&draft, path));
    if let Err(error) = written {
        _ = fs::remove_file(&draft);
        return Err(write_error(path, error));
    }
    if format.folder == Folder::State {
        // The rename has happened, so failing here would undo a change that is on record.
        _ = File::open(dir).and_then(|dir| dir.sync_all());
    }
    debug!(path = %path.display(), version = format.version, "wrote a file");
    Ok(())
}

fn write_draft(draft: &Path, format: &Format, body: &impl Serialize) -> io::Result<()> {
    // The draft is made afresh, so that a link left in its place is not followed.
    _ = fs::remove_file(draft);
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(format.mode)
        .open(draft)?;
    file.set_permissions(Permissions::from_mode(format.mode))?;
    let document = Versioned {
        version: format.version,
        body,
    };
    file.write_all(&serde_json::to_vec_pretty(&document)?)?;
    if format.folder == Folder::State {
        file.sync_all()?;
    }
    Ok(())
}

/// Makes a folder that all can read, whatever the umask, so that `status` works without root.
pub fn make_dir(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(0o755))
}

pub fn write_error(path: &Path, error: io::Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "; run as root, or set GPUWFQ_STATE_DIR and GPUWFQ_RUN_DIR",
        _ => "",
    };
    anyhow!("write {}: {error}{remedy}", path.display())
}

//! JSON files that carry their format's version, and are replaced at one stroke.

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

#[derive(Debug)]
pub struct Damaged(String);

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Damaged {}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("read {}", path.display()))?,
    };
    let damaged = |error| {
        Damaged(format!(
            "{} is damaged ({error}); `apply` or `remove` starts afresh",
            path.display()
        ))
    };
    match serde_json::from_slice::<Versioned<()>>(&bytes)
        .map_err(damaged)?
        .version
    {
        VERSION => Ok(Some(serde_json::from_slice(&bytes).map_err(damaged)?)),
        version => bail!(
            "{} has format {version} and this gpuwfq reads {VERSION}; upgrade gpuwfq",
            path.display()
        ),
    }
}

/// Readable by all whatever the umask, so that `status` works without root.
pub fn make_dir(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(0o755))
}

pub fn write(path: &Path, body: &impl Serialize) -> Result<()> {
    write_as(path, body, true, 0o644)
}

pub fn write_as(path: &Path, body: &impl Serialize, durable: bool, mode: u32) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let draft = path.with_extension("new");
    let attempt = || -> io::Result<()> {
        make_dir(dir)?;
        // Made afresh, so that a link left there is not followed.
        _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&draft)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(&serde_json::to_vec_pretty(&Versioned {
            version: VERSION,
            body,
        })?)?;
        if durable {
            file.sync_all()?;
        }
        fs::rename(&draft, path)
    };
    attempt()
        .inspect_err(|_| _ = fs::remove_file(&draft))
        .map_err(|error| write_error(path, error))?;
    if durable {
        // The rename has happened, so failing here would undo a change that is on record.
        _ = File::open(dir).and_then(|dir| dir.sync_all());
    }
    Ok(())
}

pub fn write_error(path: &Path, error: io::Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "; run as root, or set GPUWFQ_STATE_DIR and GPUWFQ_RUN_DIR",
        _ => "",
    };
    anyhow!("write {}: {error}{remedy}", path.display())
}

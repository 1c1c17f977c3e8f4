//! JSON files that carry their format's version and are replaced atomically.
//!
//! A write goes to a draft beside the file, which is then renamed over it. So a reader sees the old
//! contents or the new, and never a part of either. A *spare* is a draft whose disk space was taken
//! beforehand, for a write that must succeed on a full disk.

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use tracing::debug;

/// Most files have this mode, so that `status` and `run` work without root.
pub const WORLD_READABLE: u32 = 0o644;
pub const OWNER_ONLY: u32 = 0o600;

/// This holds eleven policies of the largest size, with room for their escapes.
const MAX_BYTES: u64 = 128 << 20;
/// A spare is this much larger than its file, which a rollback's record never comes near.
const SPARE_MARGIN: u64 = 32 << 10;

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

/// The error for a file that another release wrote, which must be left alone.
#[derive(Debug)]
pub struct OtherVersion(String);

impl fmt::Display for OtherVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for OtherVersion {}

/// Returns `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path, format: &Format) -> Result<Option<T>> {
    let bytes = match read_bytes(path) {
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
        bail!(OtherVersion(format!(
            "{} has format {} and this gpuwfq reads {}; upgrade gpuwfq",
            path.display(),
            header.version,
            format.version
        )));
    }
    let body = serde_json::from_slice(&bytes).map_err(damaged)?;
    Ok(Some(body))
}

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Without the flag, opening a named pipe would wait for a writer.
    let mut options = OpenOptions::new();
    let mut file = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(io::Error::other(format!(
            "it is larger than the limit of {limit} MiB"
        )));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::write(to, read_bytes(from)?)
}

pub fn write(path: &Path, format: &Format, body: &impl Serialize) -> Result<()> {
    replace(path, format.mode, &encode(format, body)?, format.folder)
}

/// Replaces a file of any kind atomically. `folder` says whether that must reach the disk.
pub fn replace(path: &Path, mode: u32, bytes: &[u8], folder: Folder) -> Result<()> {
    let draft = path.with_extension("new");
    let written = make_dir(path.parent().unwrap_or(path))
        .and_then(|()| create_draft(&draft, mode))
        .and_then(|file| fill_and_rename(file, &draft, path, bytes, folder));
    if let Err(error) = written {
        _ = fs::remove_file(&draft);
        return Err(write_error(path, error));
    }
    Ok(())
}

fn encode(format: &Format, body: &impl Serialize) -> Result<Vec<u8>> {
    let version = format.version;
    Ok(serde_json::to_vec_pretty(&Versioned { version, body })?)
}

/// Uses up the spare. It takes no new space, unless the file system copies on write.
pub fn write_over_spare(path: &Path, format: &Format, body: &impl Serialize) -> Result<()> {
    let bytes = encode(format, body)?;
    let spare = path.with_extension("spare");
    let mut options = OpenOptions::new();
    options
        .write(true)
        .custom_flags(libc::O_NOFOLLOW)
        .open(&spare)
        .and_then(|file| fill_and_rename(file, &spare, path, &bytes, format.folder))
        .map_err(|error| write_error(path, error))
}

/// Makes sure that the file has a spare that is large enough.
pub fn keep_spare(path: &Path, format: &Format) -> io::Result<()> {
    let spare = path.with_extension("spare");
    let size = fs::metadata(path)?.len();
    if fs::metadata(&spare).is_ok_and(|found| found.len() >= size + SPARE_MARGIN / 2) {
        return Ok(());
    }
    let file = create_draft(&spare, format.mode)?;
    // A disk that is nearly full may still have room for less.
    let allocate = |bytes: u64| nix::fcntl::posix_fallocate(&file, 0, bytes as libc::off_t);
    allocate(size + SPARE_MARGIN).or_else(|_| allocate(size))?;
    Ok(())
}

fn create_draft(draft: &Path, mode: u32) -> io::Result<File> {
    // The draft is made afresh, so that a link left in its place is not followed.
    _ = fs::remove_file(draft);
    let file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(draft)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}

fn fill_and_rename(
    mut file: File,
    draft: &Path,
    path: &Path,
    bytes: &[u8],
    folder: Folder,
) -> io::Result<()> {
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    if folder == Folder::State {
        file.sync_all()?;
    }
    fs::rename(draft, path)?;
    if folder == Folder::State {
        // The rename has happened, so failing here would undo a change that is on record.
        _ = File::open(path.parent().unwrap_or(path)).and_then(|dir| dir.sync_all());
    }
    debug!(path = %path.display(), "wrote a file");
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
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; free some space there",
        _ => "",
    };
    anyhow!("write {}: {error}{remedy}", path.display())
}

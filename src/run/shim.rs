//! Writes the embedded shim and loader out, for `run`.
//!
//! The folder is named by a hash of what is in it, appears whole or not at all, and never changes
//! afterwards. So running programs keep their shim across an upgrade. Programs will load what is in
//! it, so nobody but root and this user may be able to change it.

use super::driver::{self, NAME};
use crate::sched::key;
use anyhow::{Result, bail, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use tracing::{debug, info};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
const LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader.so"));
pub const LOADER_NAME: &str = env!("GPUWFQ_LOADER");
/// Each library's name and contents. The loader is last, since it leads programs to the shim.
pub const LIBRARIES: [(&str, &[u8]); 2] = [(NAME, SHIM), (LOADER_NAME, LOADER)];
pub const LIBRARY_MODE: u32 = 0o755;
/// The name under which the shim needs the real driver.
const DRIVER_LINK: &str = env!("GPUWFQ_DRIVER");
pub const FOLDER_PREFIX: &str = env!("GPUWFQ_FOLDER_PREFIX");
/// The dynamic linker splits or expands its lists of paths at these.
const LINKER_SYNTAX: [char; 5] = [':', ' ', ';', '$', '\n'];

/// Installs the libraries in the first place that will do, and returns their folder. With a
/// `driver`, the folder also links to that, so that the shim works without the loader too.
pub fn install(state_dir: &Path, driver: Option<&Path>) -> Result<String> {
    let drivers_path = driver.map_or(&[][..], |path| path.as_os_str().as_bytes());
    let hash = key(&[SHIM, LOADER, drivers_path].concat());
    let name = format!("{FOLDER_PREFIX}{hash:016x}");
    let mut failures = Vec::new();
    for parent in candidate_parents(state_dir) {
        match install_in(&parent, &name, driver) {
            Ok(folder) => {
                let reason = if failures.is_empty() {
                    "the state folder is the first choice".into()
                } else {
                    format!("the earlier choices failed ({})", failures.join("; "))
                };
                info!(folder, reason, "chose the shim's folder");
                return Ok(folder);
            }
            Err(why) => failures.push(format!("{}: {why:#}", parent.display())),
        }
    }
    bail!("the shim has nowhere to live ({})", failures.join("; "))
}

/// The run folder is not among them, since it is often mounted `noexec`.
fn candidate_parents(state_dir: &Path) -> Vec<PathBuf> {
    let mut parents = vec![state_dir.to_owned()];
    if let Some(cache) = std::env::var_os("XDG_CACHE_HOME") {
        parents.push(Path::new(&cache).join("gpuwfq"));
    } else if let Some(home) = std::env::home_dir() {
        parents.push(home.join(".cache/gpuwfq"));
    }
    parents.push(std::env::temp_dir().join(format!("gpuwfq-{}", geteuid())));
    parents
}

fn install_in(parent: &Path, name: &str, driver: Option<&Path>) -> Result<String> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(parent)?;
    let parent = fs::canonicalize(parent)?;
    check_home(&parent)?;

    let folder = parent.join(name);
    if !folder.exists() {
        // Containers that share the folder may all have one process id.
        let draft = parent.join(format!("{name}.{:016x}", fastrand::u64(..)));
        if let Err(error) = write_folder(&draft, &folder, driver) {
            _ = fs::remove_dir_all(&draft);
            // If it exists now, another `run` was quicker.
            if !folder.exists() {
                return Err(error.into());
            }
        }
    }

    check_protected(&folder)?;
    for (library, contents) in LIBRARIES {
        let path = folder.join(library);
        check_protected(&path)?;
        ensure!(fs::read(path)? == contents, "{name} is damaged; delete it");
    }
    if let Some(driver) = driver {
        let link = fs::read_link(folder.join(DRIVER_LINK))?;
        ensure!(link == driver, "{name} is damaged; delete it");
        // A preload that does not load would kill every program that inherits it.
        driver::load(folder.join(NAME).as_os_str())?;
    }
    for_linker(&folder)
}

/// Fills `draft`, and then renames it to `folder`.
fn write_folder(draft: &Path, folder: &Path, driver: Option<&Path>) -> io::Result<()> {
    debug!(folder = %folder.display(), "writing the shim");
    DirBuilder::new().mode(0o700).create(draft)?;
    for (library, contents) in LIBRARIES {
        fs::write(draft.join(library), contents)?;
        fs::set_permissions(draft.join(library), Permissions::from_mode(LIBRARY_MODE))?;
    }
    if let Some(driver) = driver {
        symlink(NAME, draft.join("libcuda.so"))?;
        symlink(driver, draft.join(DRIVER_LINK))?;
    }
    fs::set_permissions(draft, Permissions::from_mode(0o755))?;
    fs::rename(draft, folder)
}

/// Fails unless libraries can be kept safely in this folder, and loaded from it. Its path has no
/// symbolic link.
pub fn check_home(folder: &Path) -> Result<()> {
    for ancestor in folder.ancestors() {
        check_protected(ancestor)?;
    }
    ensure!(
        !statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC),
        "{} is mounted noexec",
        folder.display()
    );
    Ok(())
}

/// A path as it goes in one of the dynamic linker's variables.
pub fn for_linker(path: &Path) -> Result<String> {
    match path.to_str() {
        Some(path) if !path.contains(LINKER_SYNTAX) => Ok(path.into()),
        _ => bail!("the dynamic linker cannot take a path like {path:?}"),
    }
}

/// Puts `first` in front of one of the linker's lists, and takes out any other folder of ours.
pub fn in_front_of(first: Option<&str>, list: &str, separators: &[char]) -> String {
    let mut entries = Vec::from_iter(first);
    // An empty list would split into one empty entry, which means the current folder.
    if !list.is_empty() {
        entries.extend(
            list.split(separators)
                .filter(|entry| !entry.contains(FOLDER_PREFIX)),
        );
    }
    entries.join(":")
}

/// Fails unless only root and this user can change what is at `path`.
fn check_protected(path: &Path) -> Result<()> {
    let found = fs::symlink_metadata(path)?;
    let owner_is_trusted = found.uid() == 0 || found.uid() == geteuid().as_raw();
    let others_can_write = found.mode() & (libc::S_IWGRP | libc::S_IWOTH) != 0;
    // In a sticky folder, others cannot replace what is ours.
    let is_sticky_folder = found.is_dir() && found.mode() & libc::S_ISVTX != 0;
    ensure!(
        owner_is_trusted && (!others_can_write || is_sticky_folder),
        "others can change {}",
        path.display()
    );
    Ok(())
}

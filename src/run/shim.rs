//! Writes the embedded shim out, beside a link to the driver that this process would get.
//!
//! The folder is named by a hash of the shim and the driver's path, appears whole or not at all,
//! and never changes afterwards. So running programs keep their shim across an upgrade. Programs
//! will load what is in it, so nobody but root and this user may be able to change it.

use crate::sched::key;
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use std::ffi::{CStr, CString, OsStr, c_void};
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use tracing::{debug, info};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
/// The name under which the shim needs the real driver.
const DRIVER_LINK: &str = env!("GPUWFQ_DRIVER");
/// The shim takes the driver's own name.
pub const NAME: &str = "libcuda.so.1";
pub const FOLDER_PREFIX: &str = "gpuwfq-shim-";
/// The dynamic loader splits or expands its lists of paths at these.
const LOADER_SYNTAX: [char; 5] = [':', ' ', ';', '$', '\n'];

/// Without any one of these, the shim would let every launch through.
const NEEDED_SYMBOLS: [&CStr; 5] = [
    c"cuCtxGetCurrent",
    c"cuCtxGetDevice",
    c"cuDeviceGetUuid_v2",
    c"cuDeviceTotalMem_v2",
    c"cuStreamIsCapturing",
];

/// Installs the shim in the first place that will do, and returns its folder.
pub fn install(state_dir: &Path) -> Result<String> {
    let driver = find_driver()?;
    let hash = key(&[SHIM, driver.as_os_str().as_bytes()].concat());
    let name = format!("{FOLDER_PREFIX}{hash:016x}");
    let mut failures = Vec::new();
    for parent in candidate_parents(state_dir) {
        match install_in(&parent, &name, &driver) {
            Ok(folder) => {
                let reason = if failures.is_empty() {
                    "the state folder is the first choice".into()
                } else {
                    format!("the earlier choices failed ({})", failures.join("; "))
                };
                info!(folder, driver = %driver.display(), reason, "chose the shim's folder");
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

fn install_in(parent: &Path, name: &str, driver: &Path) -> Result<String> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(parent)?;
    let parent = fs::canonicalize(parent)?;
    for ancestor in parent.ancestors() {
        check_protected(ancestor)?;
    }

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

    let library = folder.join(NAME);
    check_protected(&folder)?;
    check_protected(&library)?;
    ensure!(
        fs::read(&library)? == SHIM && fs::read_link(folder.join(DRIVER_LINK))? == driver,
        "{name} is damaged; delete it"
    );
    // A preload that does not load would kill every program that inherits it.
    load(library.as_os_str())?;
    match folder.to_str() {
        Some(folder) if !folder.contains(LOADER_SYNTAX) => Ok(folder.into()),
        _ => bail!("the loader cannot take a path like that"),
    }
}

/// Fills `draft`, and then renames it to `folder`.
fn write_folder(draft: &Path, folder: &Path, driver: &Path) -> io::Result<()> {
    debug!(folder = %folder.display(), "writing the shim");
    DirBuilder::new().mode(0o700).create(draft)?;
    fs::write(draft.join(NAME), SHIM)?;
    symlink(NAME, draft.join("libcuda.so"))?;
    symlink(driver, draft.join(DRIVER_LINK))?;
    fs::set_permissions(draft.join(NAME), Permissions::from_mode(0o755))?;
    fs::set_permissions(draft, Permissions::from_mode(0o755))?;
    fs::rename(draft, folder)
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

/// Loads a library, which then stays loaded.
fn load(name: &OsStr) -> Result<*mut c_void> {
    let name = CString::new(name.as_bytes())?;
    // SAFETY: the name ends in a NUL.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
    if library.is_null() {
        // SAFETY: a failed `dlopen` always leaves a message.
        let message = unsafe { CStr::from_ptr(libc::dlerror()) };
        bail!("{}", message.to_string_lossy());
    }
    Ok(library)
}

fn find_driver() -> Result<PathBuf> {
    let library = load(NAME.as_ref()).context("there is no NVIDIA driver")?;
    // The shim does not hook `cuInit`, so this finds the real driver even under another `run`.
    let Some(path) = file_that_defines(library, c"cuInit") else {
        bail!("{NAME} is not NVIDIA's driver");
    };
    for symbol in NEEDED_SYMBOLS {
        ensure!(
            file_that_defines(library, symbol).is_some(),
            "the driver lacks {}, which the shim needs; upgrade it",
            symbol.to_string_lossy()
        );
    }
    // An upgrade removes the versioned file, and a preload whose dependency has gone kills every
    // program. So the link beside the file is better, where there is one.
    let file = fs::canonicalize(path)?;
    let link = file.with_file_name(NAME);
    if fs::canonicalize(&link).is_ok_and(|target| target == file) {
        Ok(link)
    } else {
        Ok(file)
    }
}

/// `library` comes from `load`.
fn file_that_defines(library: *mut c_void, symbol: &CStr) -> Option<PathBuf> {
    // SAFETY: the library is loaded, the struct is plain data, and a successful `dladdr` gives a
    // file's name.
    let name = unsafe {
        let address = libc::dlsym(library, symbol.as_ptr());
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        if address.is_null() || libc::dladdr(address, &mut info) == 0 {
            return None;
        }
        CStr::from_ptr(info.dli_fname)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

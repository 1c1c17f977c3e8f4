//! Writes the embedded shim out, beside a link to the driver that this process would get.

use crate::sched::key;
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::{CStr, CString, OsStr, c_void};
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
const DRIVER: &str = env!("GPUWFQ_DRIVER");
pub const NAME: &str = "libcuda.so.1";
pub const FOLDER_PREFIX: &str = "gpuwfq-shim-";

/// Returns its folder. Not in the run folder, which is often mounted `noexec`.
pub fn install(state_dir: &Path) -> Result<String> {
    let driver = find_driver()?;
    let name = format!(
        "{FOLDER_PREFIX}{:016x}",
        key(&[SHIM, driver.as_os_str().as_bytes()].concat())
    );
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let private = std::env::temp_dir().join(format!("gpuwfq-{}", nix::unistd::geteuid()));
    let mut failures = Vec::new();
    for parent in [state_dir.to_owned()]
        .into_iter()
        .chain(cache.map(|cache| cache.join("gpuwfq")))
        .chain([private])
    {
        match install_in(&parent, &name, &driver) {
            Ok(folder) => return Ok(folder),
            Err(why) => failures.push(format!("{}: {why:#}", parent.display())),
        }
    }
    Err(anyhow!(
        "the shim has nowhere to live ({})",
        failures.join("; ")
    ))
}

fn install_in(parent: &Path, name: &str, driver: &Path) -> Result<String> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(parent)?;
    let parent = fs::canonicalize(parent)?;
    let folder = parent.join(name);
    let draft = parent.join(format!("{name}.{}", std::process::id()));
    parent.ancestors().try_for_each(guarded)?;
    if !folder.exists() {
        let write = || {
            DirBuilder::new().mode(0o700).create(&draft)?;
            fs::write(draft.join(NAME), SHIM)?;
            symlink(NAME, draft.join("libcuda.so")).and(symlink(driver, draft.join(DRIVER)))?;
            [draft.join(NAME), draft.clone()]
                .iter()
                .try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))?;
            fs::rename(&draft, &folder)
        };
        // Another `run` may have been quicker.
        write()
            .inspect_err(|_| _ = fs::remove_dir_all(&draft))
            .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    guarded(&folder).and(guarded(&folder.join(NAME)))?;
    ensure!(
        fs::read(folder.join(NAME))? == SHIM && fs::read_link(folder.join(DRIVER))? == driver,
        "{name} is damaged; delete it"
    );
    // A preload that does not load would kill every program that inherits it.
    load(folder.join(NAME).as_os_str())?;
    let folder = folder
        .into_os_string()
        .into_string()
        .ok()
        .filter(|folder| !folder.contains([':', ' ', ';', '$', '\n']));
    folder.context("the loader cannot take a path like that")
}

/// Only root and we may change it. In a sticky folder others cannot replace what is ours.
fn guarded(path: &Path) -> Result<()> {
    let found = fs::symlink_metadata(path)?;
    let closed = found.mode() & 0o022 == 0 || found.is_dir() && found.mode() & 0o1000 != 0;
    ensure!(
        closed && [0, nix::unistd::geteuid().as_raw()].contains(&found.uid()),
        "others can change {}",
        path.display()
    );
    Ok(())
}

fn load(name: &OsStr) -> Result<*mut c_void> {
    let name = CString::new(name.as_bytes())?;
    // SAFETY: the name ends in a NUL, and a failure always leaves a message.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW);
        ensure!(
            !library.is_null(),
            "{}",
            CStr::from_ptr(libc::dlerror()).to_string_lossy()
        );
        Ok(library)
    }
}

/// The shim does not hook `cuInit`, so this finds the real driver even under another `run`.
fn find_driver() -> Result<PathBuf> {
    let library = load(NAME.as_ref()).context("there is no NVIDIA driver")?;
    // SAFETY: the library is loaded, the struct is plain data, and a successful call gives a file's name.
    let path = unsafe {
        let symbol = libc::dlsym(library, c"cuInit".as_ptr());
        let mut place = std::mem::zeroed::<libc::Dl_info>();
        ensure!(
            !symbol.is_null() && libc::dladdr(symbol, &mut place) != 0,
            "{NAME} is not NVIDIA's driver"
        );
        PathBuf::from(OsStr::from_bytes(
            CStr::from_ptr(place.dli_fname).to_bytes(),
        ))
    };
    // An upgrade removes the versioned file, and a preload whose dependency has gone kills every program.
    let file = fs::canonicalize(path)?;
    Ok(Some(file.with_file_name(NAME))
        .filter(|link| fs::canonicalize(link).is_ok_and(|it| it == file))
        .unwrap_or(file))
}

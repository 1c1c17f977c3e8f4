//! The node's own copy of the loader, and what a service, a login or a container needs to use it.
//!
//! Drop-ins and CDI specs name its folder, so that keeps its path through upgrades, and each library
//! in it is replaced atomically. `remove` leaves it, so that whatever names it still starts.

use super::programs::NODES_FOLDER;
use super::shim::{self, LIBRARIES, LIBRARY_MODE, LOADER_NAME};
use crate::placement::{DEFAULT_RUN_DIR, RUN_DIR_VARIABLE, table};
use crate::queue;
use crate::sched::{board, control};
use crate::store::{self, Folder, Store};
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use tracing::info;

pub const AUDIT_VARIABLE: &str = "LD_AUDIT";
/// Without it, setproctitle would overwrite the variables by which `preempt` knows a program.
pub const KEEP_ENVIRONMENT: (&str, &str) = ("SPT_NOENV", "1");
/// It is at the top, where none of a container's own volumes can hide it or be in its way.
const IN_CONTAINER: &str = "/.gpuwfq";

pub struct Mount {
    pub source: PathBuf,
    pub destination: PathBuf,
    pub writable: bool,
    pub has_code: bool,
}

impl Mount {
    /// As a container runtime takes them.
    pub fn options(&self) -> Vec<&'static str> {
        let access = if self.writable { "rw" } else { "ro" };
        let mut options = vec!["bind", access, "nosuid", "nodev"];
        // The run folder is often mounted so, and a user namespace cannot drop that.
        if !self.has_code {
            options.push("noexec");
        }
        options
    }
}

/// The folder of the run folder that has the table of classes.
fn tables_folder() -> &'static Path {
    Path::new(table::FILE).parent().unwrap_or(Path::new(""))
}

/// Writes this build's libraries, and makes what containers mount. It needs no driver and no policy.
pub fn install(store: &Store) -> Result<()> {
    let folder = store.state_dir.join(NODES_FOLDER);
    if !is_up_to_date(store) {
        let _lock = store.lock()?;
        write_all(store, &folder)
            .with_context(|| format!("install the loader in {}", folder.display()))?;
        info!(folder = %folder.display(), "installed the loader");
    }
    Ok(())
}

/// Brings the copy up to this build, if the node has one. A reboot empties the run folder too.
pub fn refresh(store: &Store) -> Result<()> {
    if store.state_dir.join(NODES_FOLDER).exists() {
        install(store)?;
    }
    Ok(())
}

/// A full disk can leave the folder without them.
pub fn libraries(store: &Store) -> impl Iterator<Item = PathBuf> {
    let folder = store.state_dir.join(NODES_FOLDER);
    LIBRARIES.iter().map(move |(name, _)| folder.join(name))
}

fn has_contents(path: &Path, contents: &[u8]) -> bool {
    fs::read(path).is_ok_and(|found| found == contents)
}

fn is_up_to_date(store: &Store) -> bool {
    let folder = store.state_dir.join(NODES_FOLDER);
    let is_there = |mount: &Mount| mount.source.exists();
    container_mounts(store).is_ok_and(|mounts| mounts.iter().all(is_there))
        && LIBRARIES
            .iter()
            .all(|(name, contents)| has_contents(&folder.join(name), contents))
}

/// The run folder comes first, since containers need it even if the disk has no room for an upgrade.
fn write_all(store: &Store, folder: &Path) -> Result<()> {
    store::make_dir(&store.run_dir.join(tables_folder()))?;
    queue::ensure_files(store)?;
    store::make_dir(&store.state_dir)?;
    shim::check_home(&fs::canonicalize(&store.state_dir)?)?;
    for (name, contents) in LIBRARIES {
        let path = folder.join(name);
        if !has_contents(&path, contents) {
            store::replace(&path, LIBRARY_MODE, contents, Folder::State)?;
        }
    }
    Ok(())
}

/// All that a process on the host needs.
pub fn host_variables(store: &Store) -> Result<Vec<(&'static str, String)>> {
    let loader = std::path::absolute(store.state_dir.join(NODES_FOLDER).join(LOADER_NAME))?;
    let mut variables = vec![(AUDIT_VARIABLE, shim::for_linker(&loader)?)];
    let run_dir = run_dir(store)?;
    if run_dir != DEFAULT_RUN_DIR {
        variables.push((RUN_DIR_VARIABLE, run_dir));
    }
    Ok(variables)
}

pub fn run_dir(store: &Store) -> Result<String> {
    let folder = std::path::absolute(&store.run_dir)?;
    let name = folder
        .to_str()
        .context("the run folder's name is not UTF-8")?;
    Ok(name.into())
}

/// Not the whole run folder, where root in a container could take the lock or change the weights.
/// A source may be missing, until [`install`] has run.
pub fn container_mounts(store: &Store) -> Result<Vec<Mount>> {
    let mut mounts = vec![Mount {
        source: std::path::absolute(store.state_dir.join(NODES_FOLDER))?,
        destination: Path::new(IN_CONTAINER).join(NODES_FOLDER),
        writable: false,
        has_code: true,
    }];
    for name in [
        tables_folder(),
        control::FILE.as_ref(),
        board::FILE.as_ref(),
    ] {
        mounts.push(Mount {
            source: std::path::absolute(store.run_dir.join(name))?,
            destination: Path::new(IN_CONTAINER).join("run").join(name),
            writable: name == Path::new(board::FILE),
            has_code: false,
        });
    }
    Ok(mounts)
}

/// The variables that go with [`container_mounts`]. `own_audit_list` is the container's `LD_AUDIT`.
pub fn container_variables(own_audit_list: Option<&str>) -> Vec<(&'static str, String)> {
    let loader = format!("{IN_CONTAINER}/{NODES_FOLDER}/{LOADER_NAME}");
    let auditors = shim::in_front_of(Some(&loader), own_audit_list.unwrap_or_default(), &[':']);
    vec![
        (AUDIT_VARIABLE, auditors),
        (RUN_DIR_VARIABLE, format!("{IN_CONTAINER}/run")),
        (KEEP_ENVIRONMENT.0, KEEP_ENVIRONMENT.1.into()),
    ]
}

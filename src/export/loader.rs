//! Where the exported files find the loader, and putting it there.
//!
//! The *environment file* holds the variables that a host's process needs. It is written after the
//! loader and in its folder, so whatever reads it never names a loader that is missing. systemd and
//! pam_env both read it, and a path that either would misread is refused.

use crate::printable;
use crate::run::delivery::{self, AUDIT_VARIABLE};
use crate::sched::board;
use crate::store::{self, Folder, Store};
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

const ENVIRONMENT_FILE: &str = "environment";
/// PAM refuses every login once a line of its configuration passes 1,023 bytes.
const MAX_PATH_BYTES: usize = 400;
/// pam_env has no escapes, and starts a comment even inside quotes.
const UNQUOTABLE: [char; 2] = ['\'', '#'];

/// Its paths are absolute, and have no control character and nothing of `UNQUOTABLE`.
pub struct Loader {
    pub variables: Vec<(&'static str, String)>,
    pub environment_file: String,
    pub queue_file: String,
}

pub struct Installation {
    pub is_complete: bool,
    pub changed: bool,
    pub warnings: Vec<String>,
}

impl Loader {
    /// Reads nothing, so it works for another node with the same folders.
    pub fn of(store: &Store) -> Result<Self> {
        let run_dir = checked(&store.run_dir, "GPUWFQ_RUN_DIR")?;
        checked(&store.state_dir, "GPUWFQ_STATE_DIR")?;
        let variables = delivery::host_variables(store)?;
        let library = variables.iter().find(|(name, _)| *name == AUDIT_VARIABLE);
        let (_, library) = library.context("the loader has no path")?;
        let environment_file = Path::new(library).with_file_name(ENVIRONMENT_FILE);
        Ok(Self {
            environment_file: environment_file.display().to_string(),
            queue_file: format!("{run_dir}/{}", board::FILE),
            variables,
        })
    }

    /// Never fails, since the text may be meant for another node.
    pub fn install(&self, store: &Store) -> Installation {
        let was_complete = self.is_complete(store);
        let attempt = delivery::install(store).and_then(|()| self.write_environment(store));
        let is_complete = self.is_complete(store);

        let mut warnings = Vec::new();
        if let Err(error) = attempt
            && !is_complete
        {
            warnings.push(format!(
                "the loader is not installed here ({error:#}); run this command once as root on \
                 each node, or else its drop-ins do nothing and a container that names a device \
                 cannot start"
            ));
        }
        if let Ok(found) = fs::metadata(&self.environment_file)
            && found.uid() != 0
        {
            warnings.push(format!(
                "user {} owns this loader, and could run code in any program that is given it; \
                 export as root for other users' programs",
                found.uid()
            ));
        }
        Installation {
            is_complete,
            changed: is_complete && !was_complete,
            warnings,
        }
    }

    fn is_complete(&self, store: &Store) -> bool {
        let mounts = delivery::container_mounts(store);
        self.has_environment()
            && mounts.is_ok_and(|mounts| mounts.iter().all(|mount| mount.source.exists()))
    }

    fn environment(&self) -> String {
        let line = |(name, value): &(&str, String)| format!("{name}='{value}'\n");
        self.variables.iter().map(line).collect()
    }

    fn has_environment(&self) -> bool {
        fs::read_to_string(&self.environment_file).is_ok_and(|text| text == self.environment())
    }

    fn write_environment(&self, store: &Store) -> Result<()> {
        if self.has_environment() {
            return Ok(());
        }
        let path = Path::new(&self.environment_file);
        let _lock = store.lock()?;
        store::replace(path, 0o644, self.environment().as_bytes(), Folder::State)
    }
}

/// Returns the folder's absolute path, if every format can hold it. `variable` is what names it.
fn checked(folder: &Path, variable: &str) -> Result<String> {
    let absolute = path::absolute(folder).with_context(|| format!("find {variable}"))?;
    let Some(text) = absolute.to_str() else {
        bail!("export the folder {absolute:?}: its name is not UTF-8; change {variable}");
    };
    ensure!(
        text.len() <= MAX_PATH_BYTES,
        "export {variable}: its path is over the limit of {MAX_PATH_BYTES} bytes; shorten it"
    );
    let is_unfit =
        |character: &char| UNQUOTABLE.contains(character) || printable::steers(*character);
    if let Some(character) = text.chars().find(is_unfit) {
        bail!("export the folder {text:?}: a drop-in cannot hold {character:?}; change {variable}");
    }
    Ok(text.into())
}

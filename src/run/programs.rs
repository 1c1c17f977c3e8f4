//! The processes of a class, as the kernel shows them.
//!
//! Root acts on these, so they are not taken from the queue, which anyone can write. A process's
//! class is worked out as its own shim would, and counts if it uses this instance's run folder. A
//! *governed* process has the shim loaded. A *top-level* program is one that `run` started or, where
//! the node's loader governs, the highest of a family that has the shim. So a signal never reaches a
//! login's shell or a container's init.

use super::driver;
use super::shim::FOLDER_PREFIX;
use crate::placement::{
    CLAIM_VARIABLE, DEFAULT_RUN_DIR, Hints, RUN_DIR_VARIABLE, Table, Whereabouts,
};
use crate::sched::control;
use crate::store::Store;
use crate::store::process::{Program, parent_and_start_time, read_proc};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// `run` sets it to its own start time, which an exec keeps and a child does not.
pub const STARTED_VARIABLE: &str = "GPUWFQ_STARTED";
/// The folder of the node's own loader, as opposed to one of `run`'s.
pub const NODES_FOLDER: &str = concat!(env!("GPUWFQ_FOLDER_PREFIX"), "current");

/// What we look at of a process's environment.
#[derive(PartialEq)]
struct Variables {
    hints: Hints,
    run_dir: Option<String>,
    started: Option<String>,
    under_run: bool,
    /// The first release's `run` set them, and its shim stays in the class that they name.
    has_fixed_class: bool,
}

impl Variables {
    fn of(pid: u32) -> Self {
        let environment = read_proc(pid, "environ");
        let pairs = environment
            .split('\0')
            .filter_map(|pair| pair.split_once('='));
        let pairs: BTreeMap<&str, &str> = pairs.collect();
        let value = |name: &str| pairs.get(name).map(|value| value.to_string());
        let holds = |name: &str, word| pairs.get(name).is_some_and(|list| list.contains(word));
        let hints = Hints::read(value);
        let is_preloaded = holds("LD_PRELOAD", FOLDER_PREFIX);
        let under_run = hints.class.is_some() && (is_preloaded || !holds("LD_AUDIT", NODES_FOLDER));
        Self {
            hints,
            run_dir: value(RUN_DIR_VARIABLE).filter(|folder| !folder.is_empty()),
            started: value(STARTED_VARIABLE),
            under_run,
            has_fixed_class: under_run && !pairs.contains_key(CLAIM_VARIABLE),
        }
    }
}

/// One class of one instance of gpuwfq.
struct Class<'a> {
    name: &'a str,
    table: Table,
    control: PathBuf,
}

impl<'a> Class<'a> {
    fn new(store: &Store, name: &'a str) -> Self {
        Self {
            name,
            table: store.class_table(),
            control: store.run_dir.join(control::FILE),
        }
    }

    fn has(&self, pid: u32, variables: &Variables) -> bool {
        // We look through the process's own root, since a container may mount the folder anywhere.
        let run_dir = variables.run_dir.as_deref().unwrap_or(DEFAULT_RUN_DIR);
        let its_control = format!("/proc/{pid}/root{run_dir}/{}", control::FILE);
        if !is_same_file(its_control.as_ref(), &self.control) {
            return false;
        }
        if variables.has_fixed_class {
            return variables.hints.class.as_deref() == Some(self.name);
        }
        let cgroup = Whereabouts::seen_path(&pid.to_string()).unwrap_or_default();
        let place = Whereabouts::of(&cgroup, self.table.root);
        let verdict = self.table.class_of(&place, &variables.hints);
        verdict.is_some_and(|verdict| verdict.class == self.name)
    }

    fn has_governed(&self, pid: u32) -> bool {
        has_shim(pid) && self.has(pid, &Variables::of(pid))
    }

    fn has_top_level(&self, pid: u32) -> bool {
        let variables = Variables::of(pid);
        let Some((parent, started)) = parent_and_start_time(pid) else {
            return false;
        };
        if !variables.under_run {
            let parent_of = |pid: &u32| Some(parent_and_start_time(*pid)?.0);
            let mut ancestors = std::iter::successors(Some(parent), parent_of);
            return self.has_governed(pid) && !ancestors.any(|above| self.has_governed(above));
        }
        if variables
            .started
            .as_ref()
            .is_some_and(|set| *set != started)
        {
            return false;
        }
        // `--print-env` sets no start time, so there a child is known by having its parent's variables.
        self.has(pid, &variables) && Variables::of(parent) != variables
    }
}

/// The loader is in the same folder, and every process may have that.
fn has_shim(pid: u32) -> bool {
    let is_shim = |line: &str| {
        let file = line.split_once(FOLDER_PREFIX).map(|(_, rest)| rest);
        file.is_some_and(|file| file.contains(driver::NAME))
    };
    read_proc(pid, "maps").lines().any(is_shim)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    match (fs::metadata(one), fs::metadata(other)) {
        (Ok(one), Ok(other)) => one.dev() == other.dev() && one.ino() == other.ino(),
        _ => false,
    }
}

pub fn top_level(store: &Store, class: &str) -> Vec<Program> {
    let class = Class::new(store, class);
    find(|pid| class.has_top_level(pid)).collect()
}

/// This includes children and ranks. Each is opened as it is reached, since a class may have more
/// processes than we may have descriptors.
pub fn governed<'a>(store: &Store, class: &'a str) -> impl Iterator<Item = Program> + use<'a> {
    let class = Class::new(store, class);
    find(move |pid| class.has_governed(pid))
}

fn find(is_wanted: impl Fn(u32) -> bool) -> impl Iterator<Item = Program> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries.filter_map(move |entry| {
        let pid = entry.ok()?.file_name().to_str()?.parse().ok()?;
        if pid == std::process::id() || !is_wanted(pid) {
            return None;
        }
        let program = Program::open(pid)?;
        // The id may have passed to another process before it was opened.
        if is_wanted(pid) { Some(program) } else { None }
    })
}

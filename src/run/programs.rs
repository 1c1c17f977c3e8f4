//! The processes of a class, as the kernel shows them.
//!
//! Root acts on these, so they are not taken from the queue, which anyone can write. A process
//! belongs to a class if its own environment names the class and this instance's run folder. A
//! *top-level* program is one that `run` started, and a *governed* process is any that has the shim
//! loaded. `control` is the path of this instance's control file.

use super::shim::FOLDER_PREFIX;
use crate::sched::CLASS_VARIABLE;
use crate::store::process::{Program, parent_and_start_time, read_proc};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// `run` sets it to its own start time, which an exec keeps and a child does not.
pub const STARTED_VARIABLE: &str = "GPUWFQ_STARTED";
pub const RUN_DIR_VARIABLE: &str = "GPUWFQ_RUN_DIR";
/// Where the shim looks when no variable says.
const DEFAULT_RUN_DIR: &str = "/run/gpuwfq";

/// What `run` left in a process's environment.
#[derive(PartialEq)]
struct RunVariables {
    class: Option<String>,
    run_dir: Option<String>,
    started: Option<String>,
}

impl RunVariables {
    fn of(pid: u32) -> Self {
        let environment = read_proc(pid, "environ");
        let value = |wanted: &str| {
            let mut pairs = environment
                .split('\0')
                .filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(name, _)| *name == wanted)?;
            Some(value.to_owned())
        };
        Self {
            class: value(CLASS_VARIABLE),
            run_dir: value(RUN_DIR_VARIABLE),
            started: value(STARTED_VARIABLE),
        }
    }

    /// Whether they put process `pid` in this instance's `class`.
    fn name_class(&self, pid: u32, class: &str, control: &Path) -> bool {
        if self.class.as_deref() != Some(class) {
            return false;
        }
        // We look through the process's own root, since a container may mount the folder anywhere.
        let run_dir = self.run_dir.as_deref().unwrap_or(DEFAULT_RUN_DIR);
        let folder = format!("/proc/{pid}/root{run_dir}");
        let its_control = Path::new(&folder).join(control.file_name().unwrap_or_default());
        is_same_file(&its_control, control)
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    match (fs::metadata(one), fs::metadata(other)) {
        (Ok(one), Ok(other)) => one.dev() == other.dev() && one.ino() == other.ino(),
        _ => false,
    }
}

fn is_top_level(pid: u32, class: &str, control: &Path) -> bool {
    let variables = RunVariables::of(pid);
    let Some((parent, started)) = parent_and_start_time(pid) else {
        return false;
    };
    if !variables.name_class(pid, class, control) {
        return false;
    }
    if variables
        .started
        .as_ref()
        .is_some_and(|set| *set != started)
    {
        return false;
    }
    // `--print-env` sets no start time, so there a child is known by having its parent's variables.
    RunVariables::of(parent) != variables
}

fn is_governed(pid: u32, class: &str, control: &Path) -> bool {
    RunVariables::of(pid).name_class(pid, class, control)
        && read_proc(pid, "maps").contains(FOLDER_PREFIX)
}

pub fn top_level(class: &str, control: &Path) -> Vec<Program> {
    find(|pid| is_top_level(pid, class, control)).collect()
}

/// This includes children and ranks, whether or not they use CUDA. Each is opened as it is reached,
/// since a class may have more processes than we may have descriptors.
pub fn governed(class: &str, control: &Path) -> impl Iterator<Item = Program> {
    find(move |pid| is_governed(pid, class, control))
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

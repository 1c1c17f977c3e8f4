//! Why a GPU process is outside the fair queue, as far as `/proc` tells.
//!
//! To be governed, a process needs the *loader* in its environment, a C library that heeds it, the
//! *shim* that the loader then puts in front of the driver, and the queue's files. The inquiry
//! names the link that is missing. What no variable or mount could mend is named first, so that
//! nobody restarts a job for nothing.

mod cause;
mod suspect;

pub use cause::{Cause, Escape};

use crate::placement::{CLAIM_VARIABLE, DEFAULT_RUN_DIR, RUN_DIR_VARIABLE, pod_uid};
use crate::policy::cgroups;
use crate::queue;
use crate::sched::{board, control};
use crate::store::Store;
use crate::store::process::{parent_and_start_time, read_proc};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use suspect::{Environment, Mapping, Suspect};

/// The loader and the shim of every release lie in a folder whose name starts with this.
const FOLDER_PREFIX: &str = env!("GPUWFQ_FOLDER_PREFIX");
const OLDEST_GLIBC: (u32, u32) = (2, 35);
/// How many of a process's ancestors are asked for the loader.
const MAX_ANCESTORS: usize = 64;

const LAUNCHER_WORKER: &str = "gpuwfq\0launch\0--worker\0";
/// These ask the driver questions, and launch nothing.
const PROBES: [&str; 3] = [
    "gpuwfq\0run\0--probe\0",
    "gpuwfq\0eviction\0worker\0",
    "gpuwfq\0nvml-worker\0",
];

pub struct Inquiry {
    /// The device and inode of this instance's queue file.
    queue: Option<(u64, u64)>,
    queue_is_damaged: bool,
    /// Reading a C library takes milliseconds, and a node's processes share a few.
    is_old_glibc: HashMap<Mapping, bool>,
}

impl Inquiry {
    pub fn new(store: &Store) -> Self {
        let queue = fs::metadata(store.run_dir.join(board::FILE)).ok();
        Self {
            queue: queue.map(|file| (file.dev(), file.ino())),
            queue_is_damaged: queue::trouble(store).is_some(),
            is_old_glibc: HashMap::new(),
        }
    }

    /// Returns `None` for a process of gpuwfq's own.
    pub fn cause(&mut self, pid: u32) -> Option<Cause> {
        let command = read_proc(pid, "cmdline");
        if command.starts_with(LAUNCHER_WORKER) {
            // A worker has a place in the queue only while it has jobs.
            return self.queue_is_damaged.then_some(Cause::QueueDamaged);
        }
        if PROBES.iter().any(|probe| command.starts_with(probe)) {
            return None;
        }
        Some(match Suspect::read(pid) {
            Some(suspect) => self.missing_link(&suspect),
            None => Cause::Unreadable,
        })
    }

    fn missing_link(&mut self, suspect: &Suspect) -> Cause {
        if suspect.mapping(is_shim).is_some() {
            return self.queue_fault(suspect).unwrap_or(Cause::NoLaunches);
        }
        if let Some(cause) = self.deafness(suspect) {
            return cause;
        }
        // The mapping is asked first, since a program that sets its title overwrites its variables.
        if suspect.mapping(is_ours).is_some() {
            Cause::NoShim
        } else if offers_loader(&suspect.environment) {
            Cause::LoaderMissing
        } else {
            why_no_loader(suspect.pid)
        }
    }

    /// Why the program would ignore the loader, if it would.
    fn deafness(&mut self, suspect: &Suspect) -> Option<Cause> {
        let is_musl =
            |file: &Mapping| file.name().starts_with("ld-musl-") || file.path.ends_with("libc.so");
        if suspect.is_secure() {
            Some(Cause::Setuid)
        } else if suspect.mapping(is_musl).is_some() {
            Some(Cause::Musl)
        } else if suspect.is_static() {
            Some(Cause::Static)
        } else {
            self.has_old_glibc(suspect).then_some(Cause::OldGlibc)
        }
    }

    fn has_old_glibc(&mut self, suspect: &Suspect) -> bool {
        let is_glibc =
            |file: &Mapping| file.name() == "libc.so.6" || file.name().starts_with("libc-2.");
        let Some(glibc) = suspect.mapping(is_glibc) else {
            return false;
        };
        *self.is_old_glibc.entry(glibc.clone()).or_insert_with(|| {
            let library = suspect.contents(&glibc.path).unwrap_or_default();
            glibc_version(&library).is_some_and(|version| version < OLDEST_GLIBC)
        })
    }

    /// What keeps the process from the queue's files, in its own mount namespace.
    fn queue_fault(&self, suspect: &Suspect) -> Option<Cause> {
        if self.queue_is_damaged {
            return Some(Cause::QueueDamaged);
        }
        let folder = suspect.environment.get(RUN_DIR_VARIABLE);
        let folder = folder.map_or(Path::new(DEFAULT_RUN_DIR), Path::new);
        let found = suspect
            .locate(&folder.join(control::FILE))
            .and_then(|_| suspect.locate(&folder.join(board::FILE)));
        let queue = match found {
            Ok(queue) => queue,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Some(Cause::QueueMissing);
            }
            Err(_) => return Some(Cause::Unreadable),
        };
        let file = queue.metadata().ok()?;
        if self.queue != Some((file.dev(), file.ino())) {
            Some(Cause::OtherQueue)
        } else if fstatvfs(&queue).ok()?.flags().contains(FsFlags::ST_RDONLY) {
            Some(Cause::QueueReadOnly)
        } else {
            (!suspect.may_write(&file)).then_some(Cause::QueueForbidden)
        }
    }
}

/// Whether a governed process takes its class from where it is. One that claims a class does not,
/// nor one under the first release's shim. If its environment cannot be read, it may do either.
pub fn follows_its_cgroup(pid: u32) -> bool {
    Environment::of(pid).is_some_and(|environment| {
        loader_in(&environment).is_some()
            && environment.get(CLAIM_VARIABLE).is_none()
            && preloaded_shim_in(&environment).is_none()
            && !read_proc(pid, "cmdline").starts_with(LAUNCHER_WORKER)
    })
}

fn is_ours(file: &Mapping) -> bool {
    file.path.to_string_lossy().contains(FOLDER_PREFIX)
}

fn is_shim(file: &Mapping) -> bool {
    is_ours(file) && file.name().starts_with("libcuda")
}

fn loader_in(environment: &Environment) -> Option<PathBuf> {
    environment.path_with("LD_AUDIT", FOLDER_PREFIX)
}

fn preloaded_shim_in(environment: &Environment) -> Option<PathBuf> {
    environment.path_with("LD_PRELOAD", FOLDER_PREFIX)
}

fn offers_loader(environment: &Environment) -> bool {
    loader_in(environment).is_some() || preloaded_shim_in(environment).is_some()
}

fn why_no_loader(pid: u32) -> Cause {
    let cgroup = cgroups::of_process(pid);
    let parent_of = |pid: &u32| Some(parent_and_start_time(*pid)?.0);
    // A runtime or a service manager may have the loader, and gives each child a fresh environment.
    let was_cleared = std::iter::successors(parent_of(&pid), parent_of)
        .take(MAX_ANCESTORS)
        .take_while(|ancestor| cgroups::of_process(*ancestor) == cgroup)
        .filter_map(Environment::of)
        .any(|environment| offers_loader(&environment));
    if was_cleared {
        Cause::ClearedEnvironment
    } else if cgroup == cgroups::of_process(std::process::id()) {
        // If this is a container, it is the node that we govern.
        Cause::NoLoader
    } else {
        who_should_give_it(&cgroup.unwrap_or_default())
    }
}

fn who_should_give_it(cgroup: &str) -> Cause {
    let is_pod = |name| pod_uid::in_name(name).is_some();
    let is_container =
        |name: &str| name == "docker" || name.starts_with("docker-") || name.starts_with("libpod-");
    if cgroup.contains("kubepods") && cgroup.split('/').any(is_pod) {
        Cause::NoPlugin
    } else if cgroup.split('/').any(is_container) {
        Cause::NoCdiDevice
    } else {
        Cause::NoLoader
    }
}

/// Reads the banner that glibc prints when it is run. Its symbol versions cannot tell, since
/// distributions add later ones to an older release.
fn glibc_version(library: &[u8]) -> Option<(u32, u32)> {
    const BANNER: &[u8] = b" release version ";
    let start = library
        .windows(BANNER.len())
        .position(|window| window == BANNER)?;
    let mut numbers = library[start + BANNER.len()..]
        .split(|byte| !byte.is_ascii_digit())
        .map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_banner_gives_glibcs_version() {
        let old = b"\0GNU C Library (GNU libc) stable release version 2.17, by Roland McGrath";
        let new = b"GLIBC_2.35\0GNU C Library (GNU libc) stable release version 2.34.\nCopyright";
        assert_eq!(glibc_version(old), Some((2, 17)));
        assert_eq!(glibc_version(new), Some((2, 34)));
        assert_eq!(glibc_version(b"stable release version "), None);
    }

    #[test]
    fn a_cgroup_tells_a_pod_from_another_container_and_from_the_runtime_itself() {
        for (cgroup, cause) in [
            ("kubepods/burstable/pod12-ab/5e", Cause::NoPlugin),
            (
                "kubepods.slice/kubepods-pod12_ab.slice/docker-5e.scope",
                Cause::NoPlugin,
            ),
            ("system.slice/docker-5e.scope", Cause::NoCdiDevice),
            ("docker/5e", Cause::NoCdiDevice),
            (
                "machine.slice/libpod-5e.scope/container",
                Cause::NoCdiDevice,
            ),
            ("system.slice/docker.service", Cause::NoLoader),
            ("user.slice/podman-812.scope", Cause::NoLoader),
        ] {
            assert_eq!(who_should_give_it(cgroup), cause, "{cgroup}");
        }
    }
}

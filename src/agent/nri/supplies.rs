//! What an answer is made from: the applied policy, and the files that containers mount.
//!
//! Both are checked for each GPU container, which costs a few `stat` calls. The policy is parsed
//! again only when its file has changed, and the main thread usually gets to that first.

use crate::policy::Policy;
use crate::run::delivery::{self, Mount};
use crate::store::Store;
use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// For each file that may hold the state: its inode, size and time of change.
type Stamp = [Option<(u64, u64, i64, i64)>; 2];
/// A failure is kept too, so that a damaged file is not parsed for every container.
type Parsed = Result<Arc<Policy>, String>;

#[derive(Default)]
pub struct PolicyCache(Mutex<Option<(Stamp, Parsed)>>);

impl PolicyCache {
    pub fn get(&self, store: &Store) -> Result<Arc<Policy>> {
        // This comes before the reading, so a change in between is read again next time.
        let stamp = store.state_paths().map(|path| {
            let file = fs::metadata(path).ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        });
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|(earlier, _)| *earlier != stamp);
        let (_, policy) = cached.get_or_insert_with(|| {
            let policy = read_policy(store).map_err(|error| format!("{error:#}"));
            (stamp, policy)
        });
        policy.clone().map_err(|why| anyhow!(why))
    }

    /// A failure may pass with no change to the file, as when descriptors run out.
    pub fn forget_failure(&self) {
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|(_, policy)| policy.is_err());
    }
}

fn read_policy(store: &Store) -> Result<Arc<Policy>> {
    let policy = store.state()?.policy()?;
    Ok(Arc::new(policy.context("no policy is applied")?))
}

/// Returns the mounts only if the runtime would find every source. `runtime` is its process id.
pub fn mounts(store: &Store, runtime: Option<i32>) -> Result<Vec<Mount>> {
    let mounts = delivery::container_mounts(store)?;
    // Only an agent that may trace the runtime can look at its files.
    let its_root = runtime.and_then(|pid| File::open(format!("/proc/{pid}/root")).ok());
    let sources = mounts.iter().map(|mount| mount.source.clone());
    for source in sources.chain(delivery::libraries(store)) {
        let source = &std::path::absolute(source)?;
        fs::metadata(source).with_context(|| format!("find {}", source.display()))?;
        if its_root.as_ref().is_some_and(|root| lacks(root, source)) {
            bail!(
                "the runtime has no {}; mount gpuwfq's folders in the agent at the node's paths",
                source.display()
            );
        }
    }
    Ok(mounts)
}

fn lacks(root: &File, path: &Path) -> bool {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT);
    matches!(
        openat2(root, path, how),
        Err(Errno::ENOENT | Errno::ENOTDIR)
    )
}

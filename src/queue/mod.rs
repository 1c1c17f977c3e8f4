//! The files of the GPU queue: the control file, which carries the policy's weights, and the queue that clients share.

pub mod holds;
pub mod long_work;
pub mod shares;

use crate::policy::units::Memory;
use crate::policy::{GpuGate, Policy};
use crate::sched::board::{self, Table};
use crate::sched::control::{self, Class, Control, Limit};
use crate::sched::key;
use crate::sched::shared::Mapped;
use crate::store::Store;
use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const SIZES: [usize; 2] = [size_of::<Control>(), size_of::<Table>()];

fn classes(policy: Option<&Policy>) -> Vec<Class> {
    let device_gate = policy.is_some_and(|policy| policy.gpu_gate == GpuGate::Device);
    let class = |class: &crate::policy::Class| Class {
        memory: class.gpu_memory.map(|memory| match memory {
            Memory::Bytes(bytes) => Limit::Bytes(bytes),
            Memory::Share(share) => Limit::Millionths(share.0),
        }),
        device_gate,
        ..Class::new(&class.name, class.weight.get(), class.latency_slo.is_some())
    };
    policy
        .iter()
        .flat_map(|policy| &policy.classes)
        .map(class)
        .collect()
}

fn paths(store: &Store) -> [PathBuf; 2] {
    [control::FILE, board::FILE].map(|name| store.run_dir.join(name))
}

fn is_whole(path: &Path, size: usize) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.len() == size as u64)
}

pub fn is_stale(store: &Store, policy: Option<&Policy>) -> bool {
    let [control, queue] = paths(store);
    let published: BTreeSet<Class> = Mapped::<Control>::open(&control, false)
        .map(|it| it.classes().collect())
        .unwrap_or_default();
    published != classes(policy).into_iter().collect()
        || policy.is_some() && !is_whole(&queue, SIZES[1])
}

/// Whether a client of that class, run by this user, could take part.
pub fn check_usable(store: &Store, class: &str) -> Result<()> {
    let [control, queue] = paths(store);
    let mend = |path: &Path| format!("{} needs `gpuwfq apply`", path.display());
    let row = Mapped::<Control>::open(&control, false)
        .with_context(|| mend(&control))?
        .row_of(key(class.as_bytes()));
    row.with_context(|| mend(&control))?;
    Mapped::<Table>::open(&queue, true)
        .map(drop)
        .with_context(|| mend(&queue))
}

/// The files outlast `remove`, emptied of classes, so that programs still running see the next policy.
pub fn publish(store: &Store, policy: Option<&Policy>) -> Result<()> {
    if !is_stale(store, policy) {
        return Ok(());
    }
    let paths = paths(store);
    // Every user's programs take part, so all may write the queue. Only root may write the weights.
    for ((path, size), mode) in paths
        .iter()
        .zip(SIZES)
        .zip([0o644, 0o666])
        .filter(|((path, size), _)| !is_whole(path, *size))
    {
        let draft = path.with_extension("new");
        _ = fs::remove_file(&draft);
        let made = File::create_new(&draft).and_then(|file| {
            file.set_len(size as u64)
                .and(file.set_permissions(Permissions::from_mode(mode)))
        });
        made.and_then(|()| fs::rename(&draft, path))
            .with_context(|| format!("write {}", path.display()))?;
    }
    Mapped::<Control>::open(&paths[0], true)
        .with_context(|| format!("write {}", paths[0].display()))?
        .publish(&classes(policy));
    Ok(())
}

/// A control file and a queue that end with this process.
pub fn private(policy: &Policy) -> Result<[File; 2]> {
    let make = |size: usize| -> Result<File> {
        let file = File::from(memfd_create("gpuwfq", MFdFlags::MFD_CLOEXEC)?);
        Ok(file.set_len(size as u64).map(|()| file)?)
    };
    let files = [make(SIZES[0])?, make(SIZES[1])?];
    Mapped::<Control>::open(&path_of(&files[0]), true)?.publish(&classes(Some(policy)));
    Ok(files)
}

/// By which a child can open it.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

//! Makes the control file and the queue file, and publishes a policy's classes in them.
//!
//! Running programs have both files mapped. So a file of the right size is never replaced, and both
//! outlast `remove`, emptied of classes, so that those programs see the next policy.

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
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tracing::{debug, info};

const CONTROL_SIZE: u64 = size_of::<Control>() as u64;
const QUEUE_SIZE: u64 = size_of::<Table>() as u64;
/// Only root may write the weights.
const CONTROL_MODE: u32 = 0o644;
/// Every user's programs take part, so all may write the queue.
const QUEUE_MODE: u32 = 0o666;

pub(super) fn control_path(store: &Store) -> PathBuf {
    store.run_dir.join(control::FILE)
}

pub(super) fn queue_path(store: &Store) -> PathBuf {
    store.run_dir.join(board::FILE)
}

/// The policy's classes, as the control file holds them.
fn control_rows(policy: Option<&Policy>) -> Vec<Class> {
    let Some(policy) = policy else {
        return Vec::new();
    };
    let mut rows = Vec::new();
    for class in &policy.classes {
        let memory = class.gpu_memory.map(|memory| match memory {
            Memory::Bytes(bytes) => Limit::Bytes(bytes),
            Memory::Share(share) => Limit::Millionths(share.0),
        });
        rows.push(Class {
            memory,
            device_gate: policy.gpu_gate == GpuGate::Device,
            ..Class::new(&class.name, class.weight.get(), class.latency_slo.is_some())
        });
    }
    rows
}

fn is_file_of_size(path: &Path, size: u64) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.len() == size)
}

/// Whether [`publish`] has anything to do.
pub fn is_stale(store: &Store, policy: Option<&Policy>) -> bool {
    let published: BTreeSet<Class> = match Mapped::<Control>::open(&control_path(store), false) {
        Ok(control) => control.classes().collect(),
        Err(_) => BTreeSet::new(),
    };
    if published != control_rows(policy).into_iter().collect() {
        return true;
    }
    policy.is_some() && !is_file_of_size(&queue_path(store), QUEUE_SIZE)
}

/// Fails unless a client of that class, run by this user, could take part.
pub fn check_usable(store: &Store, class: &str) -> Result<()> {
    let needs_apply = |path: &Path| format!("{} needs `gpuwfq apply`", path.display());
    let path = control_path(store);
    let control = Mapped::<Control>::open(&path, false).with_context(|| needs_apply(&path))?;
    control
        .row_of(key(class.as_bytes()))
        .with_context(|| needs_apply(&path))?;
    let path = queue_path(store);
    Mapped::<Table>::open(&path, true).with_context(|| needs_apply(&path))?;
    Ok(())
}

pub fn publish(store: &Store, policy: Option<&Policy>) -> Result<()> {
    if !is_stale(store, policy) {
        return Ok(());
    }
    let writing = |path: &Path| format!("write {}", path.display());
    let control = control_path(store);
    let queue = queue_path(store);
    ensure_file(&control, CONTROL_SIZE, CONTROL_MODE).with_context(|| writing(&control))?;
    ensure_file(&queue, QUEUE_SIZE, QUEUE_MODE).with_context(|| writing(&queue))?;

    let mapped = Mapped::<Control>::open(&control, true).with_context(|| writing(&control))?;
    let rows = control_rows(policy);
    mapped.publish(&rows);
    info!(
        classes = rows.len(),
        "published the weights to the GPU queue"
    );
    for class in policy.iter().flat_map(|policy| &policy.classes) {
        debug!(
            class = class.name,
            weight = class.weight.get(),
            "published a weight"
        );
    }
    Ok(())
}

/// Puts a file of zeroes at `path`, unless a file of that size is there.
fn ensure_file(path: &Path, size: u64, mode: u32) -> io::Result<()> {
    if is_file_of_size(path, size) {
        return Ok(());
    }
    let draft = path.with_extension("new");
    _ = fs::remove_file(&draft);
    let file = File::create_new(&draft)?;
    file.set_len(size)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    fs::rename(&draft, path)?;
    debug!(path = %path.display(), size, "made a file of the GPU queue");
    Ok(())
}

/// Makes a control file and a queue file, in that order, that end with this process.
pub fn private(policy: &Policy) -> Result<[File; 2]> {
    let control = anonymous_file(CONTROL_SIZE)?;
    let queue = anonymous_file(QUEUE_SIZE)?;
    Mapped::<Control>::open(&path_of(&control), true)?.publish(&control_rows(Some(policy)));
    Ok([control, queue])
}

fn anonymous_file(size: u64) -> Result<File> {
    let file = File::from(memfd_create("gpuwfq", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(size)?;
    Ok(file)
}

/// The path by which a child process can open one of the [`private`] files.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

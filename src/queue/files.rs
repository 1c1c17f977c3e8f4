//! Makes the control file and the queue file, and publishes a policy's classes in them.
//!
//! Running programs have both files mapped, and containers have them mounted one by one. So a file
//! is mended in place and never replaced. Both outlast `remove`, emptied of classes, so that those
//! programs see the next policy.

use super::room;
use crate::policy::units::Memory;
use crate::policy::{GpuGate, Policy};
use crate::sched::board::{self, Table};
use crate::sched::control::{self, Class, Control, Limit};
use crate::sched::key;
use crate::sched::shared::{self, Mapped};
use crate::store::Store;
use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions};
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

/// Whether the file has the right size, and lets in more than its owner.
fn is_sound(path: &Path, size: u64, mode: u32) -> bool {
    let Ok(found) = fs::symlink_metadata(path) else {
        return false;
    };
    found.is_file() && found.len() == size && admits_group(&found, mode)
}

/// An operator may keep a file to one group, so what others may do is not looked at.
fn admits_group(found: &Metadata, mode: u32) -> bool {
    let wanted = mode & libc::S_IRWXG;
    found.permissions().mode() & wanted == wanted
}

/// Whether [`publish`] has anything to write.
pub fn is_stale(store: &Store, policy: Option<&Policy>) -> bool {
    let published: BTreeSet<Class> = match Mapped::<Control>::open(&control_path(store), false) {
        Ok(control) => control.classes().collect(),
        Err(_) => BTreeSet::new(),
    };
    if published != control_rows(policy).into_iter().collect() {
        return true;
    }
    let are_sound = is_sound(&control_path(store), CONTROL_SIZE, CONTROL_MODE)
        && is_sound(&queue_path(store), QUEUE_SIZE, QUEUE_MODE);
    policy.is_some() && !are_sound
}

fn needs_apply(path: &Path) -> String {
    format!("{} needs `gpuwfq apply`", path.display())
}

/// Fails unless the class is in the control file, which is all that a hold or a limit needs.
pub fn check_published(store: &Store, class: &str) -> Result<()> {
    let path = control_path(store);
    let control = Mapped::<Control>::open(&path, false).with_context(|| needs_apply(&path))?;
    control
        .row_of(key(class.as_bytes()))
        .with_context(|| needs_apply(&path))?;
    Ok(())
}

/// Fails unless this user's clients could join the queue, and stay there if its folder fills.
pub fn check_queue(store: &Store) -> Result<()> {
    let (queue, rows) = open_queue(store, true)?;
    room::reserve(&queue, rows).with_context(|| no_room(store))
}

/// Says why clients cannot share the queue, if they cannot. It writes nothing.
pub fn trouble(store: &Store) -> Option<String> {
    let checked = open_queue(store, false)
        .and_then(|(queue, rows)| room::check(&queue, rows).with_context(|| no_room(store)));
    let error = checked.err()?;
    Some(format!("GPU programs may run ungoverned: {error:#}"))
}

fn no_room(store: &Store) -> String {
    format!("{} has no room", queue_path(store).display())
}

/// Returns the queue file, and how many rows of the control file are in use.
fn open_queue(store: &Store, writable: bool) -> Result<(File, usize)> {
    let path = control_path(store);
    let control = Mapped::<Control>::open(&path, false).with_context(|| needs_apply(&path))?;
    let path = queue_path(store);
    let queue = shared::open_for::<Table>(&path, writable).with_context(|| needs_apply(&path))?;
    Ok((queue, control.rows_in_use()))
}

/// A queue file that finds no room is no failure here, since the rest of a policy works without it.
/// [`trouble`] tells of that.
pub fn publish(store: &Store, policy: Option<&Policy>) -> Result<()> {
    if is_stale(store, policy) {
        write_files(store, policy)?;
    }
    if policy.is_some()
        && let Ok((queue, rows)) = open_queue(store, true)
        && room::shortfall(&queue, rows).is_ok_and(|bytes| bytes > 0)
        && let Err(error) = room::reserve(&queue, rows)
    {
        debug!(%error, "found no room for the GPU queue");
    }
    Ok(())
}

fn write_files(store: &Store, policy: Option<&Policy>) -> Result<()> {
    let writing = |path: &Path| format!("write {}", path.display());
    let control = control_path(store);
    ensure_file(&control, CONTROL_SIZE, CONTROL_MODE)
        .and_then(|file| room::allocate(&file, 0..size_of::<Control>()))
        .with_context(|| writing(&control))?;
    if policy.is_some() {
        let queue = queue_path(store);
        ensure_file(&queue, QUEUE_SIZE, QUEUE_MODE).with_context(|| writing(&queue))?;
    }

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

/// Makes whichever file is missing, with no classes in it. A container does not start without the
/// files that it mounts.
pub fn ensure_files(store: &Store) -> Result<()> {
    let files = [
        (control_path(store), CONTROL_SIZE, CONTROL_MODE),
        (queue_path(store), QUEUE_SIZE, QUEUE_MODE),
    ];
    for (path, size, mode) in files {
        if !path.exists() {
            make_file(&path, size, mode).with_context(|| format!("write {}", path.display()))?;
        }
    }
    Ok(())
}

/// Mends the file at `path` in place, or puts a file of zeroes there if there is none.
fn ensure_file(path: &Path, size: u64, mode: u32) -> io::Result<File> {
    let found = match fs::symlink_metadata(path) {
        Ok(found) if found.is_file() => found,
        _ => return make_file(path, size, mode),
    };
    let file = File::options().write(true).open(path)?;
    if found.len() != size {
        file.set_len(size)?;
        info!(path = %path.display(), found = found.len(), size, "mended a file's size");
    }
    if !admits_group(&found, mode) {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(file)
}

fn make_file(path: &Path, size: u64, mode: u32) -> io::Result<File> {
    let draft = path.with_extension("new");
    _ = fs::remove_file(&draft);
    let file = File::create_new(&draft)?;
    file.set_len(size)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    fs::rename(&draft, path)?;
    debug!(path = %path.display(), size, "made a file of the GPU queue");
    Ok(file)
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

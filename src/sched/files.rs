//! A client's view of the control file and the queue file, which lasts whatever happens to them.
//!
//! Any user can truncate the queue file, and root can delete or replace either. Each file is
//! therefore mapped at an address that never changes. While the file cannot be had, that address
//! holds memory of the process's own, and work goes on. Once the file is back, it is mapped there
//! again, and each seat finds that its slot has gone and takes another.

use super::board::Table;
use super::control::Control;
use super::shared::{Mapped, Plain};
use std::fs::{self, Metadata};
use std::io;
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;

pub struct Files {
    pub control: &'static Control,
    pub table: &'static Table,
    state: Mutex<State>,
}

struct State {
    control: Followed<Control>,
    queue: Followed<Table>,
    /// The last call of `follow` found trouble.
    in_trouble: bool,
}

struct Followed<T: Plain> {
    path: PathBuf,
    writable: bool,
    memory: ManuallyDrop<Mapped<T>>,
    /// The device and inode of the file that is mapped, if one is.
    mapped: Option<(u64, u64)>,
}

impl Files {
    /// Both are zeroes until the first call of [`Self::follow`].
    pub fn new(control: PathBuf, queue: PathBuf) -> io::Result<Self> {
        let (control_memory, control) = Followed::new(control, false)?;
        let (table, queue) = Followed::new(queue, true)?;
        let state = State {
            control,
            queue,
            in_trouble: false,
        };
        Ok(Self {
            control: control_memory,
            table,
            state: Mutex::new(state),
        })
    }

    /// Maps whichever file is new or has come back. Returns why one cannot be had, once for each
    /// spell of trouble. It makes system calls, so it is not for a thread that launches.
    pub fn follow(&self) -> Option<String> {
        // Another thread is doing the same.
        let mut state = self.state.try_lock().ok()?;
        let control = state.control.follow();
        let queue = state.queue.follow();
        let trouble = control.and(queue).err();
        let was_in_trouble = std::mem::replace(&mut state.in_trouble, trouble.is_some());
        if was_in_trouble { None } else { trouble }
    }
}

impl<T: Plain> Followed<T> {
    fn new(path: PathBuf, writable: bool) -> io::Result<(&'static T, Self)> {
        let memory = ManuallyDrop::new(Mapped::<T>::guarded()?);
        // SAFETY: it is never unmapped, and moving a `Mapped` does not move its memory.
        let value = unsafe { &*std::ptr::from_ref::<T>(&memory) };
        let followed = Self {
            path,
            writable,
            memory,
            mapped: None,
        };
        Ok((value, followed))
    }

    /// A file that was deleted is no trouble while we have it, since our neighbours have it too.
    fn follow(&mut self) -> Result<(), String> {
        let was_lost = self.memory.take_loss();
        if was_lost {
            self.mapped = None;
        }
        let result = self.map_if_new();
        let path = self.path.display();
        match result {
            Err(error) if self.mapped.is_none() => Err(format!("{path}: {error}")),
            _ if was_lost => Err(format!("{path}: it was truncated, or its folder is full")),
            _ => Ok(()),
        }
    }

    fn map_if_new(&mut self) -> io::Result<()> {
        if self.mapped != Some(identity(&fs::metadata(&self.path)?)) {
            let file = self.memory.replace_with(&self.path, self.writable)?;
            self.mapped = Some(identity(&file));
        }
        Ok(())
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

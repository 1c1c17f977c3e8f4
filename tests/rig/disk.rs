//! A small disk under one of a node's folders, which a test can fill or make read-only.
//!
//! It is mounted in a mount namespace of the test's thread, so nothing else sees it.

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

const NONE: Option<&str> = None;

pub struct Disk(PathBuf);

impl Disk {
    pub fn at(folder: PathBuf) -> Self {
        unshare(CloneFlags::CLONE_NEWNS).expect("this test needs root");
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        fs::create_dir_all(&folder).unwrap();
        let options = Some("size=8m,mode=755");
        mount(NONE, &folder, Some("tmpfs"), MsFlags::empty(), options).unwrap();
        Self(folder)
    }

    /// Takes all the space that is free now.
    pub fn fill(&self) {
        let mut options = File::options();
        let mut filler = options
            .create(true)
            .append(true)
            .open(self.0.join("filler"))
            .unwrap();
        let error = io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub fn make_read_only(&self) {
        self.remount(MsFlags::MS_RDONLY);
    }

    /// Undoes both.
    pub fn mend(&self) {
        self.remount(MsFlags::empty());
        _ = fs::remove_file(self.0.join("filler"));
    }

    fn remount(&self, flags: MsFlags) {
        mount(NONE, &self.0, NONE, MsFlags::MS_REMOUNT | flags, NONE).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

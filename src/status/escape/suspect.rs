//! What `/proc` shows of a process that is not in the fair queue.
//!
//! The process chose all of it, and may be another user's or a container's. So each read has a
//! limit, a path is resolved inside the process's own root, and only a regular file is opened.

use crate::bounded::{self, MIB};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const FILE_LIMIT: u64 = 32 * MIB;
/// The kernel adds this to the path of a mapped file that has been replaced.
const DELETED: &str = " (deleted)";

/// The variables that a process started with.
pub struct Environment(Vec<u8>);

pub struct Suspect {
    pub pid: u32,
    pub environment: Environment,
    /// The files that it has mapped.
    mapped: Vec<Mapping>,
    /// What the kernel told the program at its start, as pairs of a key and a value.
    auxiliary: Vec<[u64; 2]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Mapping {
    /// The device and the inode, as `maps` spells them.
    identity: String,
    pub path: PathBuf,
}

fn read(pid: u32, file: &str) -> Option<Vec<u8>> {
    let path = format!("/proc/{pid}/{file}");
    bounded::read_file(Path::new(&path), FILE_LIMIT).ok()
}

impl Environment {
    /// Only root and the process's own user can read it.
    pub fn of(pid: u32) -> Option<Self> {
        read(pid, "environ").map(Self)
    }

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        let mut entries = self.0.split(|byte| *byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        (!value.is_empty()).then(|| OsStr::from_bytes(value))
    }

    /// The first path in a list that has `word` in it.
    pub fn path_with(&self, list: &str, word: &str) -> Option<PathBuf> {
        std::env::split_paths(self.get(list)?).find(|path| path.to_string_lossy().contains(word))
    }
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.splitn(6, ' ').collect();
        let [_range, _mode, _offset, device, inode, path] = fields[..] else {
            return None;
        };
        let path = path.trim_start();
        path.starts_with('/').then(|| Self {
            identity: format!("{device} {inode}"),
            path: path.strip_suffix(DELETED).unwrap_or(path).into(),
        })
    }

    pub fn name(&self) -> &str {
        let name = self.path.file_name().and_then(OsStr::to_str);
        name.unwrap_or_default()
    }
}

impl Suspect {
    /// Returns `None` if the process has gone, or is closed to this user.
    pub fn read(pid: u32) -> Option<Self> {
        let maps = read(pid, "maps").filter(|maps| !maps.is_empty())?;
        let maps = String::from_utf8_lossy(&maps);
        let mut mapped: Vec<Mapping> = maps.lines().filter_map(Mapping::parse).collect();
        mapped.dedup();
        let vector = read(pid, "auxv")?;
        let words = vector.as_chunks().0.iter().copied();
        let words: Vec<u64> = words.map(u64::from_ne_bytes).collect();
        Some(Self {
            pid,
            environment: Environment::of(pid)?,
            mapped,
            auxiliary: words.as_chunks().0.to_vec(),
        })
    }

    pub fn mapping(&self, is_wanted: impl Fn(&Mapping) -> bool) -> Option<&Mapping> {
        self.mapped.iter().find(|mapping| is_wanted(mapping))
    }

    fn auxiliary(&self, key: u64) -> Option<u64> {
        let [_, value] = self.auxiliary.iter().find(|[found, _]| *found == key)?;
        Some(*value)
    }

    /// Whether it gained privilege at its start, which makes glibc distrust its environment.
    pub fn is_secure(&self) -> bool {
        self.auxiliary(libc::AT_SECURE) == Some(1)
    }

    /// Its mappings cannot tell, since a static program that opens the driver maps a glibc too.
    pub fn is_static(&self) -> bool {
        // `ld.so PROGRAM` has no interpreter either.
        let program = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        let name = program.file_name().unwrap_or_default();
        self.auxiliary(libc::AT_BASE) == Some(0) && !name.as_bytes().starts_with(b"ld-")
    }

    /// Returns a handle on what the process finds at `path`. It is good for `stat`, and opens no
    /// device or pipe.
    pub fn locate(&self, path: &Path) -> io::Result<File> {
        let root = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(format!("/proc/{}/root", self.pid))?;
        let mut path = path.to_owned();
        if path.is_relative() {
            path = fs::read_link(format!("/proc/{}/cwd", self.pid))?.join(path);
        }
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        Ok(openat2(&root, &path, how)?.into())
    }

    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        let found = self.locate(path).ok()?;
        if !found.metadata().ok()?.is_file() {
            return None;
        }
        let again = format!("/proc/self/fd/{}", found.as_raw_fd());
        bounded::read_file(Path::new(&again), FILE_LIMIT).ok()
    }

    /// Goes by the file's mode alone, so an access list is not seen.
    pub fn may_write(&self, file: &fs::Metadata) -> bool {
        let status = read(self.pid, "status").unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let ids = |field: &str| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            let words = line.unwrap_or_default().split_whitespace();
            words.filter_map(|id| id.parse().ok()).collect()
        };
        // The last of the four ids is the one for files.
        let (Some(user), Some(group)) = (ids("Uid:").pop(), ids("Gid:").pop()) else {
            return true;
        };
        let bit = if user == file.uid() {
            libc::S_IWUSR
        } else if group == file.gid() || ids("Groups:").contains(&file.gid()) {
            libc::S_IWGRP
        } else {
            libc::S_IWOTH
        };
        user == 0 || file.mode() & bit != 0
    }
}

#[test]
fn a_mapping_keeps_the_spaces_in_its_path_and_drops_the_mark_of_deletion() {
    let line = "7f2c4000-7f2c5000 r-xp 00001000 fe:00 1311      /opt/my libs/libc.so.6 (deleted)";
    let mapping = Mapping::parse(line).unwrap();
    assert_eq!(mapping.path, Path::new("/opt/my libs/libc.so.6"));
    assert!(Mapping::parse("7ffd1000-7ffd2000 rw-p 00000000 00:00 0      [stack]").is_none());
}

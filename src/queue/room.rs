//! Sets aside the pages of the queue's files that clients touch.
//!
//! The queue file is mostly holes. A client that touches a hole in a full file system gets no page,
//! and drops out of the queue. So the pages are allocated beforehand, where a failure can be told.

use crate::sched::board::Table;
use anyhow::{Result, bail};
use indicatif::DecimalBytes;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::fstatvfs;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

const PAGE: usize = 4096;
/// The unit of `st_blocks`.
const BLOCK: u64 = 512;

/// Whole pages that do not overlap, for classes in the control file's first `rows`.
fn pages_in_use(rows: usize) -> Vec<Range<usize>> {
    let mut pages = Vec::new();
    let mut covered = 0;
    for part in Table::parts_in_use(rows) {
        let start = (part.start / PAGE * PAGE).max(covered);
        covered = part.end.next_multiple_of(PAGE);
        pages.push(start..covered);
    }
    pages
}

/// How many more bytes the queue file needs.
pub fn shortfall(queue: &File, rows: usize) -> io::Result<u64> {
    let needed: usize = pages_in_use(rows).iter().map(Range::len).sum();
    let allocated = queue.metadata()?.blocks() * BLOCK;
    Ok((needed as u64).saturating_sub(allocated))
}

/// Fails if the queue file lacks pages that its file system cannot give. It writes nothing.
pub fn check(queue: &File, rows: usize) -> Result<()> {
    let shortfall = shortfall(queue, rows)?;
    let space = fstatvfs(queue)?;
    let free = space.blocks_available() * space.fragment_size();
    // A tmpfs with no limit reports no blocks at all.
    if space.blocks() > 0 && shortfall > free {
        bail!(
            "its file system is full; free {} there",
            DecimalBytes(shortfall - free)
        );
    }
    Ok(())
}

/// Allocates the pages. It checks first, so that a try that must fail does not take what is left.
pub fn reserve(queue: &File, rows: usize) -> Result<()> {
    check(queue, rows)?;
    for pages in pages_in_use(rows) {
        allocate(queue, pages)?;
    }
    Ok(())
}

/// Leaves the contents and the length as they are. Only a lack of space is an error, since a file
/// system that cannot allocate ahead may still give the pages later.
pub fn allocate(file: &File, bytes: Range<usize>) -> io::Result<()> {
    let flags = FallocateFlags::FALLOC_FL_KEEP_SIZE;
    match fallocate(file, flags, bytes.start as i64, bytes.len() as i64) {
        Err(error @ (Errno::ENOSPC | Errno::EDQUOT | Errno::ENOMEM)) => Err(error.into()),
        _ => Ok(()),
    }
}

//! The `bpf` calls that aya does not offer. A program attached with `BPF_PROG_ATTACH` outlives us with no pin.

use super::Hook;
use crate::policy::Direction;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const PROG_ATTACH: i32 = 8;
const PROG_DETACH: i32 = 9;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const PROG_QUERY: i32 = 16;
/// With nothing to be before, before everything.
const F_BEFORE: u32 = 1 << 3;
const MAX_PROGRAMS: usize = 64;

/// # Safety
/// `attributes` must be the start of `bpf_attr` for `command`, and its pointers valid for their stated lengths.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    match unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            std::ptr::from_mut(attributes),
            size_of::<T>(),
        )
    } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

fn attach_type(direction: Direction) -> u32 {
    if direction == Direction::Ingress {
        46
    } else {
        47
    }
}

/// The ids of a hook's programs, in order. Before Linux 6.6 this fails with EINVAL.
pub fn query((index, direction): Hook) -> io::Result<Vec<u32>> {
    #[repr(C)]
    struct Query {
        target: [u32; 4],
        ids: u64,
        count: u32,
        /// The kernel writes the revision here whatever size we give.
        rest: [u32; 9],
    }
    let mut ids = vec![0u32; MAX_PROGRAMS];
    let target = [index, attach_type(direction), 0, 0];
    let mut query = Query {
        target,
        ids: ids.as_mut_ptr() as u64,
        count: MAX_PROGRAMS as u32,
        rest: [0; 9],
    };
    // SAFETY: `ids` holds `count` entries.
    match unsafe { bpf(PROG_QUERY, &mut query) } {
        Ok(_) => ids.truncate(query.count as usize),
        // Linux 6.6 says ENOENT for an empty hook, and the interface may just have gone.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) => {
            ids.clear()
        }
        Err(error) => return Err(error),
    }
    Ok(ids)
}

pub fn attach_first((index, direction): Hook, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: target, program, type and flags; no pointers.
    unsafe {
        bpf(
            PROG_ATTACH,
            &mut [
                index,
                program.as_raw_fd() as u32,
                attach_type(direction),
                F_BEFORE,
            ],
        )
    }
    .map(drop)
}

pub fn detach((index, direction): Hook, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: target, program and type; no pointers.
    unsafe {
        bpf(
            PROG_DETACH,
            &mut [index, program.as_raw_fd() as u32, attach_type(direction)],
        )
    }
    .map(drop)
}

pub fn open(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: only an id goes in, and the descriptor that comes out is new and ours.
    unsafe { bpf(PROG_GET_FD_BY_ID, &mut [id]).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// A program's name and the ids of its maps.
pub fn describe(program: BorrowedFd<'_>) -> io::Result<(String, Vec<u32>)> {
    /// The start of `bpf_prog_info`.
    #[repr(C)]
    #[derive(Default)]
    struct Info {
        skipped: [u32; 13],
        map_count: u32,
        map_ids: u64,
        name: [u8; 16],
    }
    #[repr(C)]
    struct Request([u32; 2], u64);
    let mut maps = vec![0u32; 64];
    let mut info = Info {
        map_count: maps.len() as u32,
        map_ids: maps.as_mut_ptr() as u64,
        ..Info::default()
    };
    let mut request = Request(
        [program.as_raw_fd() as u32, size_of::<Info>() as u32],
        (&raw mut info) as u64,
    );
    // SAFETY: both pointers are valid for the lengths given beside them.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }?;
    maps.truncate(info.map_count as usize);
    Ok((
        String::from_utf8_lossy(&info.name)
            .trim_end_matches('\0')
            .to_owned(),
        maps,
    ))
}

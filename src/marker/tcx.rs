//! The `bpf` system calls that aya does not offer.
//!
//! aya attaches to tcx through a link, which ends with its process unless it is pinned. A program
//! attached with `BPF_PROG_ATTACH` stays with no pin. Each struct here is the start of the kernel's
//! `bpf_attr` for one command, and the kernel takes the rest as zeroes.

use crate::policy::Direction;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use tracing::debug;

const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_ATTACH: i32 = 8;
const BPF_PROG_DETACH: i32 = 9;
const BPF_PROG_GET_FD_BY_ID: i32 = 13;
const BPF_OBJ_GET_INFO_BY_FD: i32 = 15;
const BPF_PROG_QUERY: i32 = 16;
const BPF_PROG_TYPE_SCHED_CLS: u32 = 3;
const BPF_TCX_INGRESS: u32 = 46;
const BPF_TCX_EGRESS: u32 = 47;
/// With no other program named, this flag attaches before all of them.
const BPF_F_BEFORE: u32 = 1 << 3;
/// These are the kernel's own limits, for one hook and for one program.
const MAX_PROGRAMS: usize = 64;
const MAX_MAPS: usize = 64;

/// A device's own index, and one of its two tc hooks.
type Hook = (u32, Direction);

#[repr(C)]
#[derive(Default)]
struct LoadRequest {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    skipped: [u32; 6],
    name: [u8; 16],
}

#[repr(C)]
struct AttachRequest {
    ifindex: u32,
    program_fd: u32,
    attach_type: u32,
    flags: u32,
}

#[repr(C)]
#[derive(Default)]
struct QueryRequest {
    ifindex: u32,
    attach_type: u32,
    query_flags: u32,
    attach_flags: u32,
    ids: u64,
    count: u32,
    /// The kernel writes the hook's revision in here, whatever size we give.
    rest: [u32; 9],
}

#[repr(C)]
struct InfoRequest {
    fd: u32,
    info_size: u32,
    info: u64,
}

/// The start of `bpf_prog_info`.
#[repr(C)]
#[derive(Default)]
struct ProgramInfo {
    skipped: [u32; 13],
    map_count: u32,
    map_ids: u64,
    name: [u8; 16],
}

/// # Safety
/// `request` must be the start of `bpf_attr` for `command`, and its pointers must be valid for the
/// lengths that it states.
unsafe fn bpf<T>(command: i32, request: &mut T) -> io::Result<i32> {
    let request = std::ptr::from_mut(request);
    // SAFETY: the caller vouches for the request.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, request, size_of::<T>()) };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result as i32)
}

fn attach_type(direction: Direction) -> u32 {
    match direction {
        Direction::Ingress => BPF_TCX_INGRESS,
        Direction::Egress => BPF_TCX_EGRESS,
    }
}

/// The ids of a hook's programs, in order. Before Linux 6.6 this fails with EINVAL.
pub fn query((ifindex, direction): Hook) -> io::Result<Vec<u32>> {
    let mut ids = vec![0u32; MAX_PROGRAMS];
    let mut request = QueryRequest {
        ifindex,
        attach_type: attach_type(direction),
        ids: ids.as_mut_ptr() as u64,
        count: MAX_PROGRAMS as u32,
        ..QueryRequest::default()
    };
    // SAFETY: `ids` holds `count` entries.
    if let Err(error) = unsafe { bpf(BPF_PROG_QUERY, &mut request) } {
        return match error.raw_os_error() {
            // Linux 6.6 says ENOENT for an empty hook, and the interface may just have gone.
            Some(libc::ENOENT | libc::ENODEV) => Ok(Vec::new()),
            _ => Err(error),
        };
    }
    ids.truncate(request.count as usize);
    Ok(ids)
}

pub fn attach_first((ifindex, direction): Hook, program: BorrowedFd<'_>) -> io::Result<()> {
    debug!(ifindex, %direction, "attach the marker with tcx");
    let mut request = AttachRequest {
        ifindex,
        program_fd: program.as_raw_fd() as u32,
        attach_type: attach_type(direction),
        flags: BPF_F_BEFORE,
    };
    // SAFETY: the request holds no pointers.
    unsafe { bpf(BPF_PROG_ATTACH, &mut request) }?;
    Ok(())
}

pub fn detach((ifindex, direction): Hook, program: BorrowedFd<'_>) -> io::Result<()> {
    debug!(ifindex, %direction, "detach the marker from tcx");
    let mut request = AttachRequest {
        ifindex,
        program_fd: program.as_raw_fd() as u32,
        attach_type: attach_type(direction),
        flags: 0,
    };
    // SAFETY: the request holds no pointers.
    unsafe { bpf(BPF_PROG_DETACH, &mut request) }?;
    Ok(())
}

/// Loads a tc program that has no maps.
pub fn load(name: &str, instructions: &[[u8; 8]]) -> io::Result<OwnedFd> {
    let mut request = LoadRequest {
        program_type: BPF_PROG_TYPE_SCHED_CLS,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"Dual MIT/GPL".as_ptr() as u64,
        ..LoadRequest::default()
    };
    request.name[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: the instructions are as many as stated, and the licence ends in a NUL.
    let fd = unsafe { bpf(BPF_PROG_LOAD, &mut request) }?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Opens a loaded program by its id.
pub fn open(mut id: u32) -> io::Result<OwnedFd> {
    // SAFETY: this command's request is only the id.
    let fd = unsafe { bpf(BPF_PROG_GET_FD_BY_ID, &mut id) }?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A program's name and the ids of its maps.
pub fn describe(program: BorrowedFd<'_>) -> io::Result<(String, Vec<u32>)> {
    let mut map_ids = vec![0u32; MAX_MAPS];
    let mut info = ProgramInfo {
        map_count: MAX_MAPS as u32,
        map_ids: map_ids.as_mut_ptr() as u64,
        ..ProgramInfo::default()
    };
    let mut request = InfoRequest {
        fd: program.as_raw_fd() as u32,
        info_size: size_of::<ProgramInfo>() as u32,
        info: (&raw mut info) as u64,
    };
    // SAFETY: both pointers are valid for the lengths given beside them.
    unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, &mut request) }?;
    map_ids.truncate(info.map_count as usize);
    let name = String::from_utf8_lossy(&info.name);
    Ok((name.trim_end_matches('\0').to_owned(), map_ids))
}

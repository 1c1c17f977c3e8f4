//! Tiny eBPF programs that set or show a field of a packet's metadata, as a CNI's would.
//!
//! They attach as classic filters at priority 2, which on every kernel is behind the marker.

use super::namespace::Namespace;
use super::packets::{Tap, send};
use aya::programs::tc::{NlOptions, TcAttachOptions};
use aya::programs::{SchedClassifier, TcAttachType, loaded_programs};
use std::net::UdpSocket;
use std::os::fd::{FromRawFd, OwnedFd};

// These are offsets in `struct __sk_buff`.
pub const PRIORITY: u64 = 32;
pub const TC_INDEX: u64 = 44;

/// `r0 = TC_ACT_UNSPEC; exit`
const GO_ON: [u64; 2] = [0xffff_ffff_0000_00b7, 0x95];

pub fn set(field: u64, value: u64) -> Vec<u64> {
    let code = [
        0x02b7 | value << 32, // r2 = value
        0x2163 | field << 16, // skb.field = r2
    ];
    [code, GO_ON].concat()
}

/// Writes the field over the end of the frame's source address, where [`revealed`] finds it.
pub fn reveal(field: u64) -> Vec<u64> {
    let code = [
        0x1561 | field << 16, // r5 = skb.field
        0x1261 | 76 << 16,    // r2 = skb.data
        0x1361 | 80 << 16,    // r3 = skb.data_end
        0x24bf,               // r4 = r2
        0x0407 | 12 << 32,    // r4 += 12
        0x342d | 1 << 16,     // if r4 > r3, skip one
        0x5263 | 8 << 16,     // r2[8..12] = r5
    ];
    [&code[..], &GO_ON].concat()
}

/// Sends a datagram to port 9, and returns the field that it had under [`reveal`].
pub fn revealed(tap: &Tap, from: &UdpSocket, to: &str) -> u32 {
    let frame = tap.find(&send(from, to, 9, 0));
    u32::from_ne_bytes(frame[8..12].try_into().unwrap())
}

pub fn attach(namespace: &Namespace, interface: &str, direction: TcAttachType, code: &[u64]) {
    let program_type = 3;
    let mut request = [
        program_type | (code.len() as u64) << 32,
        code.as_ptr() as u64,
        c"GPL".as_ptr() as u64,
    ];
    // SAFETY: this is BPF_PROG_LOAD, with its attributes and their size.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, 5, &raw mut request, size_of_val(&request)) };
    assert!(fd >= 0, "{}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new, so nothing else owns it.
    let _loaded = unsafe { OwnedFd::from_raw_fd(fd as i32) };

    let details = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap();
    let id = details
        .lines()
        .find_map(|line| line.strip_prefix("prog_id:"));
    let id: u32 = id.unwrap().trim().parse().unwrap();
    let info = loaded_programs().flatten().find(|info| info.id() == id);
    let mut program = SchedClassifier::from_program_info(info.unwrap(), "witness".into()).unwrap();

    namespace.sh(&format!("tc qdisc replace dev {interface} clsact"));
    let options = TcAttachOptions::Netlink(NlOptions {
        priority: 2,
        ..NlOptions::default()
    });
    let link = namespace.within(|| program.attach_with_options(interface, direction, options));
    // Dropping the link would detach by index, in whatever namespace this thread is in.
    std::mem::forget(program.take_link(link.unwrap()).unwrap());
}

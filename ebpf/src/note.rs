//! The *note* in which a pod's veth tells the link its verdict.
//!
//! It is the high byte of the packet's `tc_index`, which survives forwarding and encapsulation. The
//! low byte is never written, since Cilium keeps its flags there.

use crate::abi::MATCHED;

/// A note is this bit and a verdict.
const NOTED: u8 = 0x80;
/// The first release wrote this high byte, and its verdict in the low one. During an upgrade, its
/// marker is still on the veths when this one is on the links.
const FIRST_RELEASE: u8 = 0x67;

#[inline(always)]
pub fn write(tc_index: u32, verdict: u8) -> u32 {
    u32::from(NOTED | verdict) << 8 | tc_index & 0xff
}

/// Gives the verdict, if a veth has left one.
#[inline(always)]
pub fn read(tc_index: u32) -> Option<u8> {
    let high = (tc_index >> 8) as u8;
    if high == NOTED || high >= NOTED | MATCHED {
        Some(high & !NOTED)
    } else if high == FIRST_RELEASE {
        Some(tc_index as u8)
    } else {
        None
    }
}

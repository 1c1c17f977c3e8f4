//! An HTB tree as a value, in the kernel's own units so that reading back compares exactly.

use crate::policy::units::BitRate;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// "gp" in ASCII. An HTB root with this handle is ours.
pub const MAJOR: u16 = 0x6770;
/// The class that holds the link's rate.
pub const LINK_CLASS: u16 = 1;
/// A root's default cannot be changed in place, so whichever class is the default takes this id.
pub const DEFAULT_CLASS: u16 = 2;
pub const NANOS_PER_TICK: u64 = 64;

/// Other ids follow the DSCP, so adding or removing a class moves no other.
pub fn class_for(dscp: u8) -> u16 {
    0x10 + u16::from(dscp)
}

pub fn classid(minor: u16) -> String {
    format!("{MAJOR:x}:{minor:x}")
}

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub classes: BTreeMap<u16, Class>,
    pub filters: BTreeSet<Filter>,
}

#[derive(Clone, Debug)]
pub struct Class {
    /// For messages. The kernel knows only the id.
    pub label: String,
    /// 0 at the top.
    pub parent: u16,
    pub shape: Shape,
    pub leaf: Leaf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shape {
    pub rate: BitRate,
    pub ceil: BitRate,
    pub burst_ticks: u32,
    pub cburst_ticks: u32,
    pub quantum: u32,
    pub priority: u32,
    /// Size adjustments that only a hand edit sets: overhead, mpu or ATM framing.
    pub adjusted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leaf {
    FqCodel(FqCodel),
    Fifo {
        bytes: u32,
    },
    /// Someone else's, the kernel's default, or none at all.
    Other(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FqCodel {
    pub target_us: u32,
    pub interval_us: u32,
    pub packets: u32,
    pub memory: u32,
    pub quantum: u32,
    pub flows: u32,
    pub ecn: bool,
    pub ce_threshold: bool,
}

/// Sends one DSCP to its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Filter {
    pub list: u8,
    pub ipv6: bool,
    pub dscp: u8,
}

/// The ethertype of each filter list, whose priority is its position plus one. A tagged packet shows the tag's type.
pub const LISTS: [u16; 4] = [0x0800, 0x86dd, 0x8100, 0x88a8];

impl Filter {
    pub fn all_for(dscp: u8) -> impl Iterator<Item = Self> {
        let variants = [
            (0, false),
            (1, true),
            (2, false),
            (2, true),
            (3, false),
            (3, true),
        ];
        variants
            .into_iter()
            .map(move |(list, ipv6)| Self { list, ipv6, dscp })
    }

    pub fn priority(self) -> u16 {
        u16::from(self.list) + 1
    }

    pub fn node(self) -> u32 {
        1 + u32::from(self.dscp) + if self.ipv6 { 64 } else { 0 }
    }

    /// Value and mask for the header's first word. The mask leaves out ECN, and under a tag adds the IP version.
    pub fn key(self) -> (u32, u32) {
        let (version, shift) = if self.ipv6 {
            (6 << 28, 22)
        } else {
            (4 << 28, 18)
        };
        let mask = 0x3f << shift | if self.list >= 2 { 0xf << 28 } else { 0 };
        ((version | u32::from(self.dscp) << shift) & mask, mask)
    }
}

impl Leaf {
    pub fn name(&self) -> &str {
        match self {
            Self::FqCodel(_) => "fq_codel",
            Self::Fifo { .. } => "fifo",
            Self::Other(kind) => kind,
        }
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FqCodel(leaf) => {
                write!(
                    f,
                    "fq_codel (target {} ms, {} packets)",
                    f64::from(leaf.target_us) / 1e3,
                    leaf.packets
                )
            }
            Self::Fifo { bytes } => write!(f, "FIFO of {} kB", bytes / 1000),
            Self::Other(kind) => f.write_str(kind),
        }
    }
}

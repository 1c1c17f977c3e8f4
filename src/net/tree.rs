//! An HTB tree as a value, in the kernel's own units so that reading back compares exactly.
//!
//! A class id is `MAJOR:minor`, and a class is named here by its minor. Every id and filter handle
//! follows from the policy alone, so the kernel's state can be recognised with no record of ours.

use crate::policy::units::BitRate;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// "gp" in ASCII. An HTB root with this handle is ours.
pub const MAJOR: u16 = 0x6770;
/// The class that holds the link's rate.
pub const LINK_CLASS: u16 = 1;
/// A root's default cannot be changed in place, so whichever class is the default takes this id.
pub const DEFAULT_CLASS: u16 = 2;
/// The parent of a class that hangs directly from the root qdisc.
pub const NO_PARENT: u16 = 0;
/// HTB measures a burst as a time, in ticks of the packet scheduler's clock.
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

impl Tree {
    pub fn has_link_class_at_top(&self) -> bool {
        self.classes
            .get(&LINK_CLASS)
            .is_some_and(|class| class.parent == NO_PARENT)
    }
}

#[derive(Clone, Debug)]
pub struct Class {
    /// Names the class in messages. The kernel knows only the id.
    pub label: String,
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
    /// A hand edit has set a size adjustment: overhead, mpu or ATM framing.
    pub adjusted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leaf {
    FqCodel(FqCodel),
    Fifo {
        bytes: u32,
    },
    /// The leaf is someone else's or the kernel's default, or there is none.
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

/// A u32 filter that sends one DSCP to its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Filter {
    /// An index into [`ETHERTYPES`].
    pub list: u8,
    pub ipv6: bool,
    pub dscp: u8,
}

/// The ethertype of each filter list: IPv4, IPv6, 802.1Q and 802.1ad. A tagged packet shows its
/// tag's type, so the last two lists have filters for both IP versions.
pub const ETHERTYPES: [u16; 4] = [0x0800, 0x86dd, 0x8100, 0x88a8];
const DSCP_COUNT: u32 = 64;
/// The bits of a u32 handle that number a node within its hash table.
const NODE_MASK: u32 = 0xfff;

impl Filter {
    /// The filters that catch one DSCP, in both IP versions, with and without a VLAN tag.
    pub fn all_for(dscp: u8) -> impl Iterator<Item = Self> {
        let ipv4 = |list| Self {
            list,
            ipv6: false,
            dscp,
        };
        let ipv6 = |list| Self {
            list,
            ipv6: true,
            dscp,
        };
        [ipv4(0), ipv6(1), ipv4(2), ipv6(2), ipv4(3), ipv6(3)].into_iter()
    }

    /// The filter that we would put at this priority and handle.
    pub fn at(priority: u16, handle: u32) -> Option<Self> {
        let node = handle & NODE_MASK;
        let dscp = node.wrapping_sub(1) % DSCP_COUNT;
        Self::all_for(dscp as u8)
            .find(|filter| filter.priority() == priority && filter.node() == node)
    }

    pub fn priority(self) -> u16 {
        u16::from(self.list) + 1
    }

    /// Its number in its list. IPv4's filters come first, and 0 is not allowed.
    pub fn node(self) -> u32 {
        let first = if self.ipv6 { 1 + DSCP_COUNT } else { 1 };
        first + u32::from(self.dscp)
    }

    /// The value and the mask for the IP header's first word. The mask leaves out ECN.
    pub fn key(self) -> (u32, u32) {
        const VERSION_SHIFT: u32 = 28;
        let version: u32 = if self.ipv6 { 6 } else { 4 };
        let dscp_shift = if self.ipv6 { 22 } else { 18 };
        let mut value = u32::from(self.dscp) << dscp_shift;
        let mut mask = 0x3f << dscp_shift;
        // Under a tag, only the header itself says which IP version it is.
        let is_tagged = self.list >= 2;
        if is_tagged {
            value |= version << VERSION_SHIFT;
            mask |= 0xf << VERSION_SHIFT;
        }
        (value, mask)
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

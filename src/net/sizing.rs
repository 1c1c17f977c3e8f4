//! From rates and weights to the parameters of HTB's classes and their leaves.
//!
//! With tc's defaults the weights are ignored and a fast link is left partly idle. A class's
//! *quantum* is the bytes that it may borrow in one turn. Borrowed bandwidth follows the quanta,
//! but only while each holds a whole GSO packet. A class's *burst* must hold what it earns while
//! the kernel's timer is late.

use super::interface::Interface;
use super::tree::{
    self, Class, DEFAULT_CLASS, Filter, FqCodel, LINK_CLASS, Leaf, NANOS_PER_TICK, NO_PARENT,
    Shape, Tree,
};
use crate::policy::Policy;
use crate::policy::bandwidth::Share;
use crate::policy::units::{BitRate, Dscp};
use std::time::Duration;
use tracing::{debug, info};

const BURST: Duration = Duration::from_millis(1);
/// This caps the quantum, since a class waits for its neighbour's whole turn.
const LONGEST_TURN: Duration = Duration::from_millis(50);
const LONGEST_TURN_PACKETS: u64 = 16;
const FIFO_DEPTH: Duration = Duration::from_millis(5);
/// This is well above CoDel's target, so that CoDel acts before the limit does.
const CODEL_DEPTH: Duration = Duration::from_millis(50);
const ETHERNET_HEADER: u64 = 14;
/// HTB ignores the quantum of a class with children, but warns when it is 0.
pub const UNUSED_QUANTUM: u32 = 60_000;

/// The sizes of what a queue holds.
#[derive(Clone, Copy, Debug)]
pub struct PacketSizes {
    frame: u64,
    /// A GSO packet is charged for the headers of all its segments.
    gso: u64,
}

impl PacketSizes {
    pub fn on(interface: &Interface) -> Self {
        let frame = u64::from(interface.mtu) + ETHERNET_HEADER;
        let gso = u64::from(interface.gso_max).max(1 << 16);
        Self {
            frame,
            gso: (gso + gso / 12).next_multiple_of(1000).max(frame),
        }
    }
}

/// The minor of the HTB class that serves one of the policy's classes.
pub fn minor(policy: &Policy, class: usize, dscp: Dscp) -> u16 {
    if class == policy.default_class {
        DEFAULT_CLASS
    } else {
        tree::class_for(dscp.value())
    }
}

/// Builds one link's tree. `fq_codel` says that the kernel has it and the link's `leaf` allows it.
pub fn tree(
    policy: &Policy,
    shares: &[Share],
    link: BitRate,
    packets: PacketSizes,
    fq_codel: bool,
) -> Tree {
    let (leaf, reason) = if fq_codel {
        ("fq_codel", "the kernel has it and the link allows it")
    } else {
        ("fifo", "the link asks for it, or the kernel lacks fq_codel")
    };
    info!(leaf, link_rate = %link, reason, "chose a leaf qdisc");

    let mut tree = Tree::default();
    let whole = BitRate::from_bytes(link.bytes());
    let link_class = Class {
        label: "the link's class".into(),
        parent: NO_PARENT,
        shape: shape(whole, whole, UNUSED_QUANTUM, packets),
        leaf: Leaf::Other(String::new()),
    };
    tree.classes.insert(LINK_CLASS, link_class);

    let quanta = quanta(policy, link, packets);
    for (index, (class, dscp)) in policy.marked_classes().enumerate() {
        let share = &shares[index];
        let quantum = quanta[index];
        let leaf = if fq_codel {
            codel(share, packets)
        } else {
            fifo(share, packets)
        };
        debug!(
            class = class.name,
            rate = %share.rate,
            ceil = %share.ceil,
            quantum,
            %leaf,
            "sized an HTB class"
        );
        let class = Class {
            label: format!("class {}", class.name),
            parent: LINK_CLASS,
            shape: shape(share.rate, share.ceil, quantum, packets),
            leaf,
        };
        tree.classes.insert(minor(policy, index, dscp), class);
        if index != policy.default_class {
            tree.filters.extend(Filter::all_for(dscp.value()));
        }
    }
    tree
}

fn shape(rate: BitRate, ceil: BitRate, quantum: u32, packets: PacketSizes) -> Shape {
    Shape {
        rate,
        ceil,
        burst_ticks: burst_ticks(rate, packets),
        cburst_ticks: burst_ticks(ceil, packets),
        quantum,
        ..Shape::default()
    }
}

fn burst_ticks(rate: BitRate, packets: PacketSizes) -> u32 {
    let time = time_for(2 * packets.frame, rate).clamp(BURST, Duration::from_secs(1));
    (time.as_nanos() as u64).div_ceil(NANOS_PER_TICK) as u32
}

fn time_for(bytes: u64, rate: BitRate) -> Duration {
    Duration::from_nanos(bytes * 1_000_000_000 / rate.bytes().max(1))
}

/// Returns each class's quantum, in proportion to its weight. Where the heaviest would pass the
/// cap, the lightest get more than their due.
pub fn quanta(policy: &Policy, link: BitRate, packets: PacketSizes) -> Vec<u32> {
    let (lightest, heaviest) = weight_range(policy);
    let cap = link
        .bytes_in(LONGEST_TURN)
        .max(LONGEST_TURN_PACKETS * packets.gso)
        .min(1 << 30);
    let largest = (packets.gso * heaviest / lightest).min(cap);
    policy
        .classes
        .iter()
        .map(|class| (largest * class.weight.get() / heaviest).max(packets.gso) as u32)
        .collect()
}

fn weight_range(policy: &Policy) -> (u64, u64) {
    let weights = policy.classes.iter().map(|class| class.weight.get());
    (
        weights.clone().min().unwrap_or(1),
        weights.max().unwrap_or(1),
    )
}

/// The written and the effective ratio of heaviest to lightest, when the cap makes them differ.
pub fn narrowed_ratio(policy: &Policy, link: BitRate, packets: PacketSizes) -> Option<(f64, f64)> {
    let (lightest, heaviest) = weight_range(policy);
    let largest = quanta(policy, link, packets).into_iter().max()?;
    let written = heaviest as f64 / lightest as f64;
    let effective = f64::from(largest) / packets.gso as f64;
    (effective < written * 0.99).then_some((written, effective))
}

/// The limit is in bytes, since one GSO packet can be 45 frames, and it always holds two of those.
fn fifo(share: &Share, packets: PacketSizes) -> Leaf {
    Leaf::Fifo {
        bytes: share
            .ceil
            .bytes_in(FIFO_DEPTH)
            .clamp(2 * packets.gso, 1 << 30) as u32,
    }
}

fn codel(share: &Share, packets: PacketSizes) -> Leaf {
    // A target under the time of one frame would punish a queue of one.
    let target_ms =
        (time_for(packets.frame * 3 / 2, share.busy).as_millis() as u32 + 1).clamp(5, 100);
    let depth = share.ceil.bytes_in(CODEL_DEPTH);
    Leaf::FqCodel(FqCodel {
        target_us: target_ms * 1000,
        interval_us: (95 + target_ms) * 1000,
        packets: (depth / packets.frame).clamp(1024, 1 << 20) as u32,
        // The kernel counts whole buffers, about twice the bytes in them.
        memory: (2 * depth).clamp(4 << 20, 1 << 30) as u32,
        quantum: packets.frame.max(256) as u32,
        flows: 1024,
        ecn: true,
        ce_threshold: false,
    })
}

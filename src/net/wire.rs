//! Qdiscs, classes and filters to and from netlink attributes. netlink-packet-route has no types for HTB.

use super::netlink::{attribute, u32_at, u64_of};
use super::tree::{self, DEFAULT_CLASS, Filter, FqCodel, Leaf, MAJOR, Shape};
use crate::policy::units::BitRate;
use netlink_packet_core::{DefaultNla, Emitable};
use netlink_packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirrorOption, TcActionOption, TcActionType, TcAttribute,
    TcBpfFlags, TcFilterBpfOption, TcFilterU32Option, TcHandle, TcMirror, TcMirrorActionType,
    TcOption, TcQdiscFqCodelOption, TcU32Key, TcU32Selector, TcU32SelectorFlags,
};

pub const TCA_KIND: u16 = 1;
pub const TCA_OPTIONS: u16 = 2;
const TCA_HTB_PARMS: u16 = 1;
const TCA_HTB_INIT: u16 = 2;
const TCA_HTB_RATE64: u16 = 6;
const TCA_HTB_CEIL64: u16 = 7;
/// The first two words of a `tc_ratespec`: Ethernet framing, which spares us a rate table, and no adjustments.
const PLAIN_RATESPEC: [u32; 2] = [u32::from_ne_bytes([0, 1, 0, 0]), 0];

pub const ALL_PROTOCOLS: u16 = 3;
pub const REDIRECT_PRIORITY: u16 = MAJOR;

pub fn ours(minor: u16) -> TcHandle {
    TcHandle {
        major: MAJOR,
        minor,
    }
}

pub fn filter_info(priority: u16, protocol: u16) -> u32 {
    u32::from(priority) << 16 | u32::from(protocol.to_be())
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn raw(kind: &str, options: Vec<u8>) -> Vec<TcAttribute> {
    vec![
        TcAttribute::Kind(kind.into()),
        TcAttribute::Other(DefaultNla::new(TCA_OPTIONS, options)),
    ]
}

fn typed(kind: &str, options: impl IntoIterator<Item = TcOption>) -> Vec<TcAttribute> {
    vec![
        TcAttribute::Kind(kind.into()),
        TcAttribute::Options(options.into_iter().collect()),
    ]
}

fn htb(attributes: &[DefaultNla]) -> Vec<TcAttribute> {
    let mut options = vec![0; attributes.buffer_len()];
    attributes.emit(&mut options);
    raw("htb", options)
}

pub fn root() -> Vec<TcAttribute> {
    // tc_htb_glob: version, rate2quantum, defcls, debug, direct_pkts.
    htb(&[DefaultNla::new(
        TCA_HTB_INIT,
        words(&[3, 10, DEFAULT_CLASS.into(), 0, 0]),
    )])
}

/// The default class, and the packets that left without a class.
pub fn read_root(options: &[u8]) -> Option<(u32, u32)> {
    let init = attribute(options, TCA_HTB_INIT)?;
    Some((u32_at(init, 2)?, u32_at(init, 4)?))
}

pub fn class(shape: &Shape) -> Vec<TcAttribute> {
    let narrow = |rate: BitRate| u32::try_from(rate.bytes()).unwrap_or(u32::MAX);
    let [a, b] = PLAIN_RATESPEC;
    // tc_htb_opt: two ratespecs, buffer, cbuffer, quantum, level, prio.
    let rates = [a, b, narrow(shape.rate), a, b, narrow(shape.ceil)];
    let rest = [
        shape.burst_ticks,
        shape.cburst_ticks,
        shape.quantum,
        0,
        shape.priority,
    ];
    htb(&[
        DefaultNla::new(TCA_HTB_PARMS, [words(&rates), words(&rest)].concat()),
        // Needed from 34.36 Gbit/s. The kernel takes the larger of each pair.
        DefaultNla::new(TCA_HTB_RATE64, shape.rate.bytes().to_ne_bytes().into()),
        DefaultNla::new(TCA_HTB_CEIL64, shape.ceil.bytes().to_ne_bytes().into()),
    ])
}

pub fn read_class(options: &[u8]) -> Option<Shape> {
    let parameters = attribute(options, TCA_HTB_PARMS)?;
    let word = |index| u32_at(parameters, index);
    let rate = |wide, index| {
        attribute(options, wide)
            .and_then(u64_of)
            .or(word(index).map(u64::from))
    };
    Some(Shape {
        rate: BitRate::from_bytes(rate(TCA_HTB_RATE64, 2)?),
        ceil: BitRate::from_bytes(rate(TCA_HTB_CEIL64, 5)?),
        burst_ticks: word(6)?,
        cburst_ticks: word(7)?,
        quantum: word(8)?,
        priority: word(10)?,
        adjusted: [[word(0)?, word(1)?], [word(3)?, word(4)?]] != [PLAIN_RATESPEC; 2],
    })
}

/// The number of flows is fixed at creation, and the kernel refuses to hear it again.
pub fn leaf(leaf: &Leaf, creating: bool) -> Vec<TcAttribute> {
    use TcQdiscFqCodelOption::{Ecn, Flows, Interval, Limit, MemoryLimit, Quantum, Target};
    match leaf {
        Leaf::Fifo { bytes } => raw("bfifo", words(&[*bytes])),
        Leaf::FqCodel(leaf) => {
            let times = [
                Target(leaf.target_us),
                Interval(leaf.interval_us),
                Ecn(leaf.ecn.into()),
            ];
            let sizes = [
                Limit(leaf.packets),
                MemoryLimit(leaf.memory),
                Quantum(leaf.quantum),
            ];
            let options = times
                .into_iter()
                .chain(sizes)
                .chain(creating.then_some(Flows(leaf.flows)));
            typed("fq_codel", options.map(TcOption::FqCodel))
        }
        Leaf::Other(kind) => vec![TcAttribute::Kind(kind.clone())],
    }
}

pub fn read_fq_codel(options: &[TcOption]) -> FqCodel {
    use TcQdiscFqCodelOption as Option;
    // CoDel counts in 1024 ns, so 5 ms comes back as 4999 µs.
    let round = |micros: &u32| micros.saturating_add(5) / 10 * 10;
    let mut leaf = FqCodel::default();
    for option in options {
        match option {
            TcOption::FqCodel(Option::Target(micros)) => leaf.target_us = round(micros),
            TcOption::FqCodel(Option::Interval(micros)) => leaf.interval_us = round(micros),
            TcOption::FqCodel(Option::Limit(packets)) => leaf.packets = *packets,
            TcOption::FqCodel(Option::MemoryLimit(bytes)) => leaf.memory = *bytes,
            TcOption::FqCodel(Option::Quantum(bytes)) => leaf.quantum = *bytes,
            TcOption::FqCodel(Option::Flows(flows)) => leaf.flows = *flows,
            TcOption::FqCodel(Option::Ecn(ecn)) => leaf.ecn = *ecn != 0,
            TcOption::FqCodel(Option::CeThreshold(_)) => leaf.ce_threshold = true,
            _ => {}
        }
    }
    leaf
}

fn selector((value, mask): (u32, u32)) -> TcFilterU32Option {
    let mut key = TcU32Key::default();
    let mut selector = TcU32Selector::default();
    (key.val, key.mask) = (value, mask);
    (selector.flags, selector.nkeys, selector.keys) = (TcU32SelectorFlags::Terminal, 1, vec![key]);
    TcFilterU32Option::Selector(selector)
}

fn filter_options(filter: Filter) -> [TcOption; 2] {
    [
        selector(filter.key()),
        TcFilterU32Option::ClassId(ours(tree::class_for(filter.dscp))),
    ]
    .map(TcOption::U32)
}

pub fn filter(filter: Filter) -> Vec<TcAttribute> {
    typed("u32", filter_options(filter))
}

/// Whether a dumped u32 node does what `filter` does and nothing else.
pub fn is_filter(options: &[TcOption], filter: Filter) -> bool {
    use TcFilterU32Option::{Action, Indev, Link, Mark, Police};
    let extra = |option: &TcOption| {
        matches!(
            option,
            TcOption::U32(Action(_) | Indev(_) | Link(_) | Mark(_) | Police(_))
        )
    };
    filter_options(filter)
        .iter()
        .all(|wanted| options.contains(wanted))
        && !options.iter().any(extra)
}

pub fn redirect(to: u32) -> Vec<TcAttribute> {
    let mut mirror = TcMirror::default();
    let mut action = TcAction::default();
    (mirror.generic.action, mirror.eaction, mirror.ifindex) =
        (TcActionType::Stolen, TcMirrorActionType::EgressRedir, to);
    action.attributes = vec![
        TcActionAttribute::Kind("mirred".into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Parms(
            mirror,
        ))]),
    ];
    typed(
        "u32",
        [selector((0, 0)), TcFilterU32Option::Action(vec![action])].map(TcOption::U32),
    )
}

/// Where a filter redirects every packet to. 0 if that device is gone.
pub fn read_redirect(options: &[TcOption]) -> Option<u32> {
    let action = options.iter().find_map(|option| match option {
        TcOption::U32(TcFilterU32Option::Action(actions)) => actions.first(),
        _ => None,
    })?;
    let settings = action
        .attributes
        .iter()
        .find_map(|attribute| match attribute {
            TcActionAttribute::Options(settings) => Some(settings),
            _ => None,
        })?;
    settings.iter().find_map(|setting| match setting {
        TcActionOption::Mirror(TcActionMirrorOption::Parms(mirror)) => Some(mirror.ifindex),
        _ => None,
    })
}

pub fn program(fd: u32, name: &str) -> Vec<TcAttribute> {
    use TcFilterBpfOption::{Flags, ProgFd, ProgName};
    typed(
        "bpf",
        [
            ProgFd(fd),
            ProgName(name.into()),
            Flags(TcBpfFlags::DirectAction),
        ]
        .map(TcOption::Bpf),
    )
}

pub fn read_program(options: &[TcOption]) -> Option<(u32, String)> {
    let mut id = None;
    let mut name = String::new();
    for option in options {
        match option {
            TcOption::Bpf(TcFilterBpfOption::ProgId(found)) => id = Some(*found),
            TcOption::Bpf(TcFilterBpfOption::ProgName(found)) => name.clone_from(found),
            _ => {}
        }
    }
    Some((id?, name))
}

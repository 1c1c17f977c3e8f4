//! What the kernel has now.

use super::interface::{self, Interfaces};
use super::netlink::{Netlink, attribute, text, u32_at, u64_of};
use super::sizing::UNUSED_QUANTUM;
use super::tree::{self, Class, DEFAULT_CLASS, Filter, LINK_CLASS, LISTS, Leaf, MAJOR, Tree};
use super::wire::{self, REDIRECT_PRIORITY, TCA_KIND, TCA_OPTIONS};
use super::{Path, Wanted};
use crate::policy::Direction;
use anyhow::{Context, Result, anyhow};
use netlink_packet_core::Parseable;
use netlink_packet_route::RouteNetlinkMessage::{
    self, GetQueueDiscipline, GetTrafficClass, GetTrafficFilter,
};
use netlink_packet_route::tc::{
    TcAttribute, TcFilterU32Option, TcHandle, TcHeader, TcMessage, TcOption,
};
use std::collections::{BTreeMap, BTreeSet};

const TCA_STATS2: u16 = 7;
const TCA_CHAIN: u16 = 11;
const TCA_STATS_BASIC: u16 = 1;
const TCA_STATS_QUEUE: u16 = 3;
const TCA_STATS_APP: u16 = 4;
const TCA_STATS_PKT64: u16 = 8;

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub interfaces: Interfaces,
    /// Our ifbs, by the index of the interface that each serves.
    pub ifbs: BTreeMap<u32, u32>,
    /// A path that has the kernel's default is absent.
    pub roots: BTreeMap<Path, Root>,
    pub hooks: BTreeMap<u32, Hooks>,
    pub any_fq_codel: bool,
}

#[derive(Clone, Debug)]
pub enum Root {
    Ours(Found),
    /// Our handle, remade by hand with another default class.
    Remade,
    Foreign {
        name: String,
        has_our_handle: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Found {
    pub tree: Tree,
    /// Where each of the tree's filters is.
    pub places: BTreeMap<Filter, FilterId>,
    /// Filters that we would never make.
    pub strays: BTreeSet<FilterId>,
    pub counters: BTreeMap<u16, Counters>,
    pub unshaped_packets: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub bytes: u64,
    pub packets: u64,
    pub drops: u64,
    pub backlog_bytes: u64,
    pub ecn_marks: Option<u64>,
}

/// With handle 0, every filter of that priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilterId {
    pub chain: u32,
    pub priority: u16,
    pub protocol: u16,
    pub handle: u32,
}

/// A clsact or ingress qdisc and its filters, in the order that they run.
#[derive(Clone, Debug, Default)]
pub struct Hooks {
    pub has_egress: bool,
    pub filters: Vec<HookFilter>,
}

#[derive(Clone, Debug)]
pub struct HookFilter {
    pub direction: Direction,
    pub id: FilterId,
    pub kind: String,
    pub job: Job,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// The head of a list, or a hash table. It matches nothing itself.
    Scaffold,
    OurRedirect {
        to: u32,
    },
    Program {
        id: u32,
        name: String,
    },
    Other,
}

/// A dumped qdisc, class or filter.
struct Object {
    header: TcHeader,
    kind: String,
    bytes: Vec<u8>,
}

impl Object {
    fn get(&self, kind: u16) -> Option<&[u8]> {
        attribute(&self.bytes[20..], kind)
    }

    /// Empty when they do not decode, which makes the object someone else's rather than absent.
    fn options(&self) -> Vec<TcOption> {
        let attributes = TcMessage::parse(&self.bytes)
            .map(|message| message.attributes)
            .unwrap_or_default();
        let options = attributes
            .into_iter()
            .find_map(|attribute| match attribute {
                TcAttribute::Options(options) => Some(options),
                _ => None,
            });
        options.unwrap_or_default()
    }

    fn statistic(&self, kind: u16) -> &[u8] {
        self.get(TCA_STATS2)
            .and_then(|all| attribute(all, kind))
            .unwrap_or_default()
    }

    fn counter(&self, kind: u16, word: usize) -> u64 {
        u32_at(self.statistic(kind), word).unwrap_or(0).into()
    }

    fn filter_id(&self) -> FilterId {
        FilterId {
            chain: self
                .get(TCA_CHAIN)
                .and_then(|chain| u32_at(chain, 0))
                .unwrap_or(0),
            priority: (self.header.info >> 16) as u16,
            protocol: u16::from_be(self.header.info as u16),
            handle: self.header.handle.into(),
        }
    }

    fn is_scaffold(&self, options: &[TcOption]) -> bool {
        self.header.handle == TcHandle::UNSPEC
            || options
                .iter()
                .any(|option| matches!(option, TcOption::U32(TcFilterU32Option::Divisor(_))))
    }
}

type Request = fn(TcMessage) -> RouteNetlinkMessage;

fn dump(
    netlink: &mut Netlink,
    request: Request,
    index: u32,
    parent: TcHandle,
) -> Result<Vec<Object>> {
    let mut message = TcMessage::with_index(index as i32);
    message.header.parent = parent;
    let decode = |bytes: Vec<u8>| {
        let header = TcHeader::parse(&bytes)
            .map_err(|error| anyhow!("decode the kernel's reply: {error}"))?;
        Ok(Object {
            header,
            kind: attribute(&bytes[20..], TCA_KIND)
                .map(text)
                .unwrap_or_default(),
            bytes,
        })
    };
    netlink
        .dump(request(message))
        .context("read the traffic control settings")?
        .into_iter()
        .map(decode)
        .collect()
}

pub fn hook_parent(direction: Direction) -> TcHandle {
    let minor = if direction == Direction::Ingress {
        TcHandle::MIN_INGRESS
    } else {
        TcHandle::MIN_EGRESS
    };
    TcHandle {
        major: u16::MAX,
        minor,
    }
}

pub fn observe(netlink: &mut Netlink) -> Result<Observed> {
    let mut seen = Observed {
        interfaces: interface::list(netlink)?,
        ..Observed::default()
    };
    seen.ifbs = seen
        .interfaces
        .values()
        .filter_map(|ifb| Some((ifb.ifb_of()?, ifb.index)))
        .collect();
    let qdiscs = dump(netlink, GetQueueDiscipline, 0, TcHandle::UNSPEC)?;
    seen.any_fq_codel = qdiscs.iter().any(|qdisc| qdisc.kind == "fq_codel");
    let leaves = qdiscs
        .iter()
        .filter(|qdisc| qdisc.header.parent.major == MAJOR);
    let leaves = leaves
        .map(|leaf| ((leaf.header.index as u32, leaf.header.parent.minor), leaf))
        .collect();

    for qdisc in &qdiscs {
        let index = qdisc.header.index as u32;
        let Some(interface) = seen.interfaces.get(&index) else {
            continue;
        };
        let handle = qdisc.header.handle.major;
        if qdisc.header.parent == TcHandle::INGRESS {
            seen.hooks
                .insert(index, hooks(netlink, index, qdisc.kind == "clsact")?);
        } else if qdisc.header.parent == TcHandle::ROOT && handle != 0 {
            let ours = qdisc
                .get(TCA_OPTIONS)
                .filter(|_| handle == MAJOR && qdisc.kind == "htb");
            let root = match ours.and_then(wire::read_root) {
                Some((default, unshaped_packets)) if default == u32::from(DEFAULT_CLASS) => {
                    let mut found = Found {
                        unshaped_packets,
                        ..Found::default()
                    };
                    read_classes(netlink, index, &leaves, &mut found)?;
                    read_filters(netlink, index, &mut found)?;
                    Root::Ours(found)
                }
                Some(_) => Root::Remade,
                None => Root::Foreign {
                    name: format!("{} {handle:x}:", qdisc.kind),
                    has_our_handle: handle == MAJOR,
                },
            };
            let path = interface
                .ifb_of()
                .map_or((index, Direction::Egress), |uplink| {
                    (uplink, Direction::Ingress)
                });
            seen.roots.insert(path, root);
        }
    }
    Ok(seen)
}

type Leaves<'a> = BTreeMap<(u32, u16), &'a Object>;

fn read_classes(
    netlink: &mut Netlink,
    index: u32,
    leaves: &Leaves<'_>,
    found: &mut Found,
) -> Result<()> {
    for class in dump(netlink, GetTrafficClass, index, wire::ours(0))? {
        let TcHandle {
            major: MAJOR,
            minor,
        } = class.header.handle
        else {
            continue;
        };
        let label = format!("class {}", tree::classid(minor));
        let mut shape = class
            .get(TCA_OPTIONS)
            .and_then(wire::read_class)
            .with_context(|| format!("decode {label}"))?;
        if minor == LINK_CLASS {
            // The kernel neither uses nor updates these in a class that has children.
            (shape.quantum, shape.priority) = (UNUSED_QUANTUM, 0);
        }
        let queue = leaves.get(&(index, minor)).copied();
        let leaf = match queue.map(|queue| (queue.kind.as_str(), queue)) {
            Some(("fq_codel", queue)) => Leaf::FqCodel(wire::read_fq_codel(&queue.options())),
            Some(("bfifo", queue)) => Leaf::Fifo {
                bytes: queue
                    .get(TCA_OPTIONS)
                    .and_then(|o| u32_at(o, 0))
                    .unwrap_or(0),
            },
            Some((kind, _)) => Leaf::Other(kind.into()),
            None => Leaf::Other("pfifo".into()),
        };
        let queue = queue.unwrap_or(&class);
        let counters = Counters {
            bytes: u64_of(class.statistic(TCA_STATS_BASIC)).unwrap_or(0),
            packets: u64_of(class.statistic(TCA_STATS_PKT64))
                .unwrap_or(class.counter(TCA_STATS_BASIC, 2)),
            // CoDel drops on the way out, which only the leaf counts.
            drops: class
                .counter(TCA_STATS_QUEUE, 2)
                .max(queue.counter(TCA_STATS_QUEUE, 2)),
            backlog_bytes: queue.counter(TCA_STATS_QUEUE, 1),
            ecn_marks: matches!(leaf, Leaf::FqCodel(_)).then(|| queue.counter(TCA_STATS_APP, 3)),
        };
        let parent = if class.header.parent == TcHandle::ROOT {
            0
        } else {
            class.header.parent.minor
        };
        found.counters.insert(minor, counters);
        found.tree.classes.insert(
            minor,
            Class {
                label,
                parent,
                shape,
                leaf,
            },
        );
    }
    Ok(())
}

fn read_filters(netlink: &mut Netlink, index: u32, found: &mut Found) -> Result<()> {
    for object in dump(netlink, GetTrafficFilter, index, wire::ours(0))? {
        let id = object.filter_id();
        let options = object.options();
        let protocol = usize::from(id.priority)
            .checked_sub(1)
            .and_then(|list| LISTS.get(list));
        if id.chain != 0 || object.kind != "u32" || protocol != Some(&id.protocol) {
            found.strays.insert(FilterId { handle: 0, ..id });
        } else if !object.is_scaffold(&options) {
            let node = id.handle & 0xfff;
            let mut candidates = Filter::all_for((node.wrapping_sub(1) % 64) as u8);
            match candidates
                .find(|filter| (filter.priority(), filter.node()) == (id.priority, node))
            {
                Some(filter)
                    if wire::is_filter(&options, filter) && found.tree.filters.insert(filter) =>
                {
                    found.places.insert(filter, id);
                }
                _ => _ = found.strays.insert(id),
            }
        }
    }
    Ok(())
}

fn hooks(netlink: &mut Netlink, index: u32, has_egress: bool) -> Result<Hooks> {
    let mut filters = Vec::new();
    for direction in [Direction::Ingress]
        .into_iter()
        .chain(has_egress.then_some(Direction::Egress))
    {
        for object in dump(netlink, GetTrafficFilter, index, hook_parent(direction))? {
            let id = object.filter_id();
            let options = object.options();
            let in_our_place = direction == Direction::Ingress && id.priority == REDIRECT_PRIORITY;
            let job = if object.is_scaffold(&options) {
                Job::Scaffold
            } else if let Some(to) = wire::read_redirect(&options).filter(|_| in_our_place) {
                Job::OurRedirect { to }
            } else {
                wire::read_program(&options)
                    .map_or(Job::Other, |(id, name)| Job::Program { id, name })
            };
            filters.push(HookFilter {
                direction,
                id,
                kind: object.kind,
                job,
            });
        }
    }
    Ok(Hooks {
        has_egress,
        filters,
    })
}

impl Observed {
    pub fn name(&self, index: u32) -> String {
        self.interfaces
            .get(&index)
            .map_or_else(|| format!("interface {index}"), |found| found.name.clone())
    }

    pub fn found(&self, path: Path) -> Option<&Found> {
        if let Root::Ours(found) = self.roots.get(&path)? {
            Some(found)
        } else {
            None
        }
    }

    pub fn filters(&self, index: u32) -> &[HookFilter] {
        self.hooks.get(&index).map_or(&[], |hooks| &hooks.filters)
    }

    pub fn redirect(&self, index: u32) -> Option<u32> {
        self.filters(index).iter().find_map(|filter| {
            if let Job::OurRedirect { to } = filter.job {
                Some(to)
            } else {
                None
            }
        })
    }

    /// This state as a goal, for undoing a failed change. Hand edits that we could not make again are left out.
    pub fn as_wanted(&self) -> Wanted {
        let mut wanted = Wanted {
            hooked: self.hooks.keys().copied().collect(),
            ..Wanted::default()
        };
        for path in self.roots.keys() {
            let Some(mut tree) = self.found(*path).map(|found| found.tree.clone()) else {
                continue;
            };
            let rooted = tree
                .classes
                .get(&LINK_CLASS)
                .is_some_and(|class| class.parent == 0);
            tree.classes.retain(|minor, class| {
                rooted && (*minor == LINK_CLASS || class.parent == LINK_CLASS)
            });
            tree.classes
                .values_mut()
                .for_each(|class| class.shape.adjusted = false);
            if path.1 == Direction::Ingress
                && self.redirect(path.0) == self.ifbs.get(&path.0).copied()
            {
                wanted.redirects.insert(path.0);
            }
            wanted.trees.insert(*path, tree);
        }
        wanted
    }
}

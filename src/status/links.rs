//! The links' part of the report: each HTB class's settings and counters.
//!
//! The figures are the kernel's, not the policy's, so they show what drift has done. A class or a
//! tree that the kernel lacks is left out.

use super::report::{Link, LinkClass, Status};
use crate::net::interface::ifb_name;
use crate::net::observe::InstalledTree;
use crate::net::tree::{LINK_CLASS, classid};
use crate::net::{Path, sizing};
use crate::policy::{Direction, Policy};
use crate::reconcile::Inspection;
use indexmap::IndexMap;

pub fn read(policy: &Policy, inspection: &Inspection) -> Vec<Link> {
    let observed = &inspection.seen.net;
    let mut links = Vec::new();
    for &path in inspection.wanted.net.trees.keys() {
        let (index, _) = path;
        if let Some(found) = observed.found(path) {
            links.push(link(policy, path, observed.name(index), found));
        }
    }
    links
}

/// Warns of each redirect that is in place although it would now be refused.
pub fn open_holes(inspection: &Inspection) -> Vec<String> {
    let observed = &inspection.seen.net;
    let mut warnings = Vec::new();
    for &(index, direction) in &inspection.wanted.foreign_paths {
        if direction == Direction::Ingress && observed.redirect(index).is_some() {
            warnings.push(format!(
                "{}: arriving packets bypass a firewall or program now; run `gpuwfq restore` to \
                 stop shaping them",
                observed.name(index)
            ));
        }
    }
    warnings
}

fn link(policy: &Policy, path: Path, interface: String, found: &InstalledTree) -> Link {
    let mut classes = IndexMap::new();
    let mut leaves = Vec::new();
    for (position, (class, dscp)) in policy.marked_classes().enumerate() {
        let minor = sizing::minor(policy, position, dscp);
        let Some(live) = found.tree.classes.get(&minor) else {
            continue;
        };
        let Some(counters) = found.counters.get(&minor) else {
            continue;
        };
        if !leaves.contains(&live.leaf.name()) {
            leaves.push(live.leaf.name());
        }
        let figures = LinkClass {
            classid: classid(minor),
            rate_bps: live.shape.rate.0,
            ceil_bps: live.shape.ceil.0,
            quantum: live.shape.quantum,
            throughput_bps: None,
            bytes: counters.bytes,
            packets: counters.packets,
            drops: counters.drops,
            ecn_marks: counters.ecn_marks,
            backlog_bytes: counters.backlog_bytes,
        };
        classes.insert(class.name.clone(), figures);
    }

    let (index, direction) = path;
    let device = match direction {
        Direction::Egress => interface.clone(),
        Direction::Ingress => ifb_name(index),
    };
    let whole_link = found.tree.classes.get(&LINK_CLASS);
    Link {
        interface,
        direction,
        device,
        leaf: leaves.join(", "),
        rate_bps: whole_link.map_or(0, |class| class.shape.rate.0),
        unshaped_packets: found.unshaped_packets,
        classes,
    }
}

/// A class that is new, or whose counter has started again, gets no throughput.
pub fn add_throughput(status: &mut Status, earlier: &Status) {
    let seconds = (status.observed_at - earlier.observed_at).as_secs_f64();
    for link in &mut status.links {
        let Some(earlier_link) = earlier.links.iter().find(|old| old.device == link.device) else {
            continue;
        };
        for (name, class) in &mut link.classes {
            if let Some(earlier_class) = earlier_link.classes.get(name)
                && let Some(bytes) = class.bytes.checked_sub(earlier_class.bytes)
            {
                class.throughput_bps = Some((bytes as f64 * 8.0 / seconds) as u64);
            }
        }
    }
}

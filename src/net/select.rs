//! Which interfaces each `[[link]]` takes.
//!
//! The first entry that matches an interface takes it. Our own ifbs are never taken. An entry that
//! matches nothing is an error unless it is optional.

use super::interface::{Interface, Interfaces};
use crate::policy::units::Rate;
use crate::policy::{Link, Place};
use anyhow::{Error, anyhow};
use tracing::{debug, info};

/// An error lists at most this many of the node's interfaces.
const MAX_LISTED: usize = 12;

/// Returns each interface to shape with its entry, and an error for each entry that lacks one.
pub fn assign<'a>(
    links: &'a [Link],
    interfaces: &'a Interfaces,
) -> (Vec<(&'a Link, &'a Interface)>, Vec<Error>) {
    let mut taken = Vec::new();
    for interface in interfaces.values() {
        if let Some(link) = link_for(links, interface) {
            taken.push((link, interface));
        }
    }
    let mut missing = Vec::new();
    for link in links {
        if !link.optional
            && !interfaces
                .values()
                .any(|interface| matches(link, interface))
        {
            missing.push(not_found(link, interfaces));
        }
    }
    (taken, missing)
}

fn link_for<'a>(links: &'a [Link], interface: &Interface) -> Option<&'a Link> {
    let name = &interface.name;
    for link in links {
        if !link.interface.matches(name) {
            continue;
        }
        let pattern = link.interface.as_str();
        let line = link.place.line;
        if let Some(reason) = why_skipped(link, interface) {
            debug!(
                interface = name,
                pattern, line, reason, "skipped an interface"
            );
            continue;
        }
        if is_unplugged(link, interface) {
            let reason = "it has no carrier and no speed to take a share of";
            info!(
                interface = name,
                pattern, line, reason, "skipped an interface"
            );
            return None;
        }
        let reason = "this is the first [[link]] that matches it";
        info!(
            interface = name,
            pattern, line, reason, "chose an interface"
        );
        return Some(link);
    }
    None
}

fn matches(link: &Link, interface: &Interface) -> bool {
    link.interface.matches(&interface.name) && why_skipped(link, interface).is_none()
}

/// Why an entry passes over an interface whose name it matches.
fn why_skipped(link: &Link, interface: &Interface) -> Option<&'static str> {
    if interface.ifb_of().is_some() {
        Some("it is one of gpuwfq's ifb devices")
    } else if link.is_glob() && interface.loopback {
        Some("a glob skips the loopback")
    } else if link.is_glob() && interface.member_of.is_some() {
        // Shaping both a bond and its members would queue each packet twice.
        Some("a glob skips the members of a bond or bridge")
    } else if link
        .exclude
        .iter()
        .any(|pattern| pattern.matches(&interface.name))
    {
        Some("the entry excludes it")
    } else {
        None
    }
}

/// A server's spare ports fit a fleet's globs, and have no speed to take a share of.
fn is_unplugged(link: &Link, interface: &Interface) -> bool {
    let needs_speed = matches!(link.rate, Rate::Share(_));
    link.optional
        && link.is_glob()
        && needs_speed
        && !interface.carrier
        && interface.speed().is_none()
}

fn not_found(link: &Link, interfaces: &Interfaces) -> Error {
    let mut present: Vec<&Interface> = interfaces.values().collect();
    present.retain(|interface| interface.ifb_of().is_none());
    // A node may have hundreds of pods' veths, so they go last.
    present.sort_by_key(|interface| interface.kind == "veth");
    let shown = present.iter().take(MAX_LISTED);
    let mut names = Vec::from_iter(shown.map(|interface| interface.name.as_str())).join(", ");
    if present.len() > MAX_LISTED {
        names += " and more";
    }
    let Place { file, line, .. } = &link.place;
    anyhow!(
        "{file}:{line}: link.interface: no interface matches {} (this node has {names}); correct \
         it, or add `optional = true`",
        link.interface
    )
}

//! Which interface each `[[link]]` takes.

use super::interface::{Interface, Interfaces};
use crate::policy::Link;
use crate::policy::units::Rate;
use anyhow::{Error, anyhow};

/// The first entry that matches an interface takes it.
pub fn assign<'a>(
    links: &'a [Link],
    interfaces: &'a Interfaces,
) -> (Vec<(&'a Link, &'a Interface)>, Vec<Error>) {
    let taken = interfaces.values().filter_map(|interface| {
        let link = links.iter().find(|link| matches(link, interface))?;
        (!is_unplugged(link, interface)).then_some((link, interface))
    });
    let missing = links
        .iter()
        .filter(|link| !link.optional && !interfaces.values().any(|found| matches(link, found)));
    (
        taken.collect(),
        missing.map(|link| not_found(link, interfaces)).collect(),
    )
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

/// A glob skips members, since shaping a bond and its members queues twice.
fn matches(link: &Link, interface: &Interface) -> bool {
    link.interface.matches(&interface.name)
        && interface.ifb_of().is_none()
        && !(link.is_glob() && (interface.loopback || interface.member_of.is_some()))
        && !link
            .exclude
            .iter()
            .any(|pattern| pattern.matches(&interface.name))
}

fn not_found(link: &Link, interfaces: &Interfaces) -> Error {
    const SHOWN: usize = 12;
    let mut present: Vec<&Interface> = interfaces
        .values()
        .filter(|found| found.ifb_of().is_none())
        .collect();
    present.sort_by_key(|found| found.kind == "veth");
    let names: Vec<&str> = present
        .iter()
        .take(SHOWN)
        .map(|found| found.name.as_str())
        .collect();
    anyhow!(
        "{}:{}: link.interface: no interface matches {} (this node has {}{}); correct it, or add `optional = true`",
        link.place.file,
        link.place.line,
        link.interface,
        names.join(", "),
        if present.len() > SHOWN {
            " and more"
        } else {
            ""
        },
    )
}

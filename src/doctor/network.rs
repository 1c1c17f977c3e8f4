//! What defeats shaping.

use super::Status::{Fail, Warn};
use super::{Checks, severity};
use crate::net::interface::Interface;
use crate::net::netlink::Netlink;
use crate::net::observe::{Observed, Root, observe};
use crate::net::select;
use crate::policy::Direction::Egress;
use crate::policy::Policy;
use crate::policy::units::{BitRate, Rate};
use crate::status::neighbours;
use anyhow::Result;

/// From about here, small packets from many cores queue for the lock and not for the link.
const FAST: BitRate = BitRate(25_000_000_000);
/// RoCE's data and its congestion notices, by convention.
const ROCE_DSCPS: [u8; 3] = [24, 26, 48];
const SHAPERS: [&str; 4] = ["htb", "tbf", "hfsc", "cake"];

pub(super) fn examine(checks: &mut Checks, policy: Option<&Policy>) -> Result<()> {
    let seen = observe(&mut Netlink::open()?)?;
    // With no policy, any interface might be a link.
    let mut links: Vec<(&Interface, Option<BitRate>)> = Vec::new();
    if let Some(policy) = policy {
        let (taken, missing) = select::assign(&policy.links, &seen.interfaces);
        missing.iter().for_each(|error| {
            checks.add(
                Fail,
                "links",
                error.to_string(),
                "correct the policy's [[link]]",
            )
        });
        for (link, interface) in taken {
            let rate = if let Rate::Fixed(rate) = link.rate {
                Some(rate)
            } else {
                interface.speed().map(|it| link.rate.of(it))
            };
            if rate.is_none() {
                checks.add(
                    Fail,
                    "links",
                    format!("the speed of {} is unknown", interface.name),
                    "write its `rate`",
                );
            }
            links.push((interface, rate));
        }
        let names: Vec<&str> = links.iter().map(|(it, _)| it.name.as_str()).collect();
        checks.otherwise_ok(
            "links",
            if names.is_empty() {
                "the policy shapes none".into()
            } else {
                names.join(", ")
            },
        );
    } else {
        links.extend(
            seen.interfaces
                .values()
                .filter(|it| !it.loopback && it.kind != "ifb")
                .map(|it| (it, it.speed())),
        );
    }

    for (Interface { index, name, .. }, rate) in &links {
        if let Some(Root::Foreign { name: qdisc, .. }) = seen.roots.get(&(*index, Egress)) {
            let remedy = "if a CNI owns it, as Cilium's bandwidth manager does, turn that off or it will take it back; \
                          otherwise use `--disruptive qdisc`";
            checks.add(
                severity(policy, |_| true),
                "root-qdisc",
                format!("{name} has someone else's, {qdisc}"),
                remedy,
            );
        }
        if let Some(rate) = rate.filter(|rate| *rate >= FAST) {
            let detail =
                format!("{name} runs at {rate}, and every core sends through HTB's one lock");
            checks.add(
                Warn,
                "htb-lock",
                detail,
                "measure one node first; keep GSO on, and collectives on their own NIC",
            );
        }
    }
    checks.otherwise_ok("root-qdisc", "no link has someone else's");
    checks.otherwise_ok("htb-lock", format!("no link reaches {FAST}"));
    stacked(checks, &seen, |index| {
        policy.is_some() && links.iter().any(|(it, _)| it.index == index)
    });
    overlays(checks, &seen);
    rdma(checks, policy);
    Ok(())
}

fn stacked(checks: &mut Checks, seen: &Observed, chosen: impl Fn(u32) -> bool) {
    let shaped = |index: &u32| match seen.roots.get(&(*index, Egress)) {
        _ if chosen(*index) => true,
        Some(Root::Foreign { name, .. }) => SHAPERS.iter().any(|kind| name.starts_with(kind)),
        root => root.is_some(),
    };
    // A packet goes from a VLAN to its lower device, and from a bond or a bridge to a member.
    let below = |upper: &u32| {
        let members = seen
            .interfaces
            .values()
            .filter(|it| it.member_of.is_some() && it.master == Some(*upper));
        let members =
            members.filter(|it| it.member_of.as_deref() != Some("bridge") || it.kind != "veth");
        members
            .map(|it| it.index)
            .chain(seen.interfaces.get(upper).and_then(|it| it.lower))
            .collect::<Vec<u32>>()
    };
    for upper in seen.interfaces.keys().filter(|it| shaped(it)) {
        let levels = std::iter::successors(Some(below(upper)), |level| {
            Some(level.iter().flat_map(below).collect())
        });
        for lower in levels
            .take(3)
            .flatten()
            .filter(|it| it != upper && shaped(it))
        {
            let detail = format!(
                "{} and {} below it are both shaped, so packets queue twice",
                seen.name(*upper),
                seen.name(lower)
            );
            checks.add(
                Warn,
                "shaped-twice",
                detail,
                "shape only the bond or the lowest device; a glob skips members",
            );
        }
    }
    checks.otherwise_ok("shaped-twice", "no shaped link sends through another");
}

fn overlays(checks: &mut Checks, seen: &Observed) {
    for Interface { name, kind, .. } in seen.interfaces.values().filter(|it| it.hides_dscp && it.up)
    {
        let remedy = if kind == "wireguard" {
            "shape this device, and not its link"
        } else {
            "give it `tos inherit`"
        };
        let detail = format!(
            "{name} ({kind}) drops the DSCP from its outer header, so its traffic can lose its class"
        );
        checks.add(Warn, "overlay", detail, remedy);
    }
    checks.otherwise_ok("overlay", "no tunnel drops the DSCP");
}

fn rdma(checks: &mut Checks, policy: Option<&Policy>) {
    let ports: Vec<String> = neighbours::ports()
        .iter()
        .map(|it| format!("{}/{}", it.device, it.port))
        .collect();
    if ports.is_empty() {
        return checks.ok("rdma", "there is no RDMA port");
    }
    let remedy =
        "give RDMA its share in the NIC and the switches, or keep it on a fabric of its own";
    checks.add(
        Warn,
        "rdma",
        format!(
            "RDMA on {} bypasses qdiscs and the marker",
            ports.join(", ")
        ),
        remedy,
    );
    for (class, dscp) in policy
        .iter()
        .flat_map(|it| it.marked_classes())
        .filter(|(_, it)| ROCE_DSCPS.contains(&it.value()))
    {
        let detail = format!(
            "class {} has {dscp}, which switches often keep for RoCE",
            class.name
        );
        checks.add(Warn, "rdma", detail, "give it another DSCP");
    }
}

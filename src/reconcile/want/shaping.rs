//! The HTB trees that one link should have, and the reasons why it cannot have them.

use super::wanted::Wanted;
use crate::marker::Slot;
use crate::net::interface::Interface;
use crate::net::observe::Root;
use crate::net::sizing::{self, PacketSizes};
use crate::policy::Direction::{Egress, Ingress};
use crate::policy::units::{BitRate, Rate};
use crate::policy::{LeafChoice, Link, Policy, bandwidth};
use crate::reconcile::node::Observed;
use crate::reconcile::request::Disruption;
use crate::reconcile::snapshot::Snapshot;
use anyhow::{Result, bail};

/// A percentage of a slow NIC is rounded up to this.
const MIN_LINK_RATE: BitRate = BitRate(1000);

/// Every check is made, so that a best-effort change knows all that it must leave out. Only the
/// first failure becomes a refusal.
pub fn add_link(
    wanted: &mut Wanted,
    policy: &Policy,
    link: &Link,
    interface: &Interface,
    snapshot: &Snapshot,
    allowed: &[Disruption],
) {
    let mut failures = Vec::new();
    if let Err(error) = add_trees(wanted, policy, link, interface, snapshot) {
        wanted.unsized_links.insert(interface.index);
        failures.push(error);
    }
    if let Err(error) = check_root(interface, &snapshot.seen, allowed) {
        wanted.foreign_paths.insert((interface.index, Egress));
        failures.push(error);
    }
    if link.ingress
        && let Err(error) = check_ingress(wanted, interface, &snapshot.seen)
    {
        wanted.foreign_paths.insert((interface.index, Ingress));
        failures.push(error);
    }
    wanted.refusals.extend(failures.into_iter().next());
}

fn add_trees(
    wanted: &mut Wanted,
    policy: &Policy,
    link: &Link,
    interface: &Interface,
    snapshot: &Snapshot,
) -> Result<()> {
    let name = &interface.name;
    if link.leaf == LeafChoice::FqCodel && !snapshot.fq_codel {
        bail!(
            "{name}: this kernel lacks fq_codel; \
             install the sch_fq_codel module, or set `leaf = \"auto\"`"
        );
    }
    let rate = link_rate(link, interface)?;
    let packets = PacketSizes::on(interface);
    let shares = bandwidth::divide(&policy.classes, rate, name)?;
    wanted
        .warnings
        .extend(bandwidth::warnings(&policy.classes, &shares, rate, name));
    if let Some((written, effective)) = sizing::narrowed_ratio(policy, rate, packets) {
        wanted.warn(format!(
            "{name}: at {rate}, spare bandwidth is shared at most {effective:.0}:1, \
             not the weights' {written:.0}:1"
        ));
    }

    let fq_codel = snapshot.fq_codel && link.leaf != LeafChoice::Fifo;
    let tree = sizing::tree(policy, &shares, rate, packets, fq_codel);
    if link.ingress {
        wanted
            .net
            .trees
            .insert((interface.index, Ingress), tree.clone());
        wanted.net.redirects.insert(interface.index);
    }
    wanted.net.trees.insert((interface.index, Egress), tree);
    Ok(())
}

fn link_rate(link: &Link, interface: &Interface) -> Result<BitRate> {
    if let Rate::Fixed(rate) = link.rate {
        return Ok(rate);
    }
    let Some(speed) = interface.speed() else {
        bail!(
            "{}:{}: link.rate: the speed of {} is unknown; write a rate such as \"10gbit\"",
            link.place.file,
            link.place.line,
            interface.name
        );
    };
    Ok(link.rate.of(speed).max(MIN_LINK_RATE))
}

fn check_root(interface: &Interface, seen: &Observed, allowed: &[Disruption]) -> Result<()> {
    if let Some(Root::Foreign { name, .. }) = seen.net.roots.get(&(interface.index, Egress))
        && !allowed.contains(&Disruption::Qdisc)
    {
        bail!(
            "{}: its root qdisc, {name}, is someone else's; \
             remove it, or replace it with `--disruptive qdisc`",
            interface.name
        );
    }
    Ok(())
}

/// Packets that come back from an ifb skip every ingress program, so ingress shaping cannot share
/// an interface with someone else's.
fn check_ingress(wanted: &mut Wanted, interface: &Interface, seen: &Observed) -> Result<()> {
    let name = &interface.name;
    // A redirect that is there already was checked by someone who could see the programs.
    let was_checked = seen.net.redirect(interface.index).is_some();
    if seen.tcx_hidden && !was_checked {
        wanted.warn(format!(
            "{name}: without root, tcx programs that ingress shaping would bypass go unseen"
        ));
    }
    let chain = seen.marker.chains.get(&(interface.index, Ingress));
    for attached in chain.into_iter().flatten() {
        let is_presumed_ours = seen.marker_hidden && was_checked && attached.slot == Slot::Tcx;
        if !attached.is_ours() && !is_presumed_ours {
            bail!(
                "{name}: shaping arriving traffic would bypass someone else's ingress program \
                 ({}); set `ingress = false`",
                attached.name
            );
        }
    }
    Ok(())
}

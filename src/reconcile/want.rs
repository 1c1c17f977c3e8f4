//! From a policy and the node as it is to the wanted state.

use crate::gpu::goal::{self, Goal};
use crate::marker::{self, Hook, abi};
use crate::net::execute::{PROGRAM_PLACE, has_fq_codel};
use crate::net::interface::{Framing, Interface};
use crate::net::observe::Root;
use crate::net::sizing::{self, Packets};
use crate::net::{self, select};
use crate::policy::Direction::{Egress, Ingress};
use crate::policy::units::{BitRate, Rate};
use crate::policy::workloads::Workloads;
use crate::policy::{LeafChoice, Link, Policy, bandwidth};
use crate::reconcile::Disruption;
use crate::reconcile::observe::{Node, Observed};
use anyhow::{Context, Error, Result, anyhow, bail};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct Wanted {
    pub net: net::Wanted,
    pub marker: Option<marker::Wanted>,
    pub gpu: goal::Wanted,
    pub warnings: Vec<String>,
    /// Why the policy cannot be applied as it stands. `status` reports these, and `apply` stops at them.
    pub refusals: Vec<Error>,
    /// Behind some refusals: the paths that are someone else's, and the links whose trees could not be worked out.
    pub taken: BTreeSet<net::Path>,
    pub unsized_links: BTreeSet<u32>,
}

impl Wanted {
    /// The node as it was seen, for undoing a failed change.
    pub fn as_seen(seen: &Observed, touched: &crate::gpu::plan::Plan) -> Self {
        let touched = touched
            .courses
            .iter()
            .filter(|course| !course.actions.is_empty());
        let goals = touched
            .map(|course| (course.gpu.id.uuid.clone(), Goal::as_seen(&course.gpu)))
            .collect();
        let gpu = goal::Wanted {
            goals,
            disruptive: true,
        };
        Self {
            net: seen.net.as_wanted(),
            marker: seen.marker.as_wanted(),
            gpu,
            ..Self::default()
        }
    }
}

pub fn want(
    policy: Option<&Policy>,
    workloads: &Workloads,
    node: &mut Node,
    seen: &Observed,
    allowed: &[Disruption],
) -> Result<Wanted> {
    let mut wanted = Wanted::default();
    wanted.gpu.disruptive = allowed.contains(&Disruption::Mig);
    wanted.warnings.extend(
        seen.gpu
            .warnings()
            .chain(workloads.warnings.iter().cloned()),
    );
    if let Some(policy) = policy.filter(|_| node.nvml.is_some()) {
        (wanted.gpu.goals, wanted.refusals) = goal::goals(policy, &seen.gpu);
    }
    let Some(policy) = policy.filter(|policy| !policy.links.is_empty()) else {
        return Ok(wanted);
    };
    let (links, missing) = select::assign(&policy.links, &seen.net.interfaces);
    if links.is_empty() && missing.is_empty() {
        wanted
            .warnings
            .push("no link matches an interface of this node, so nothing is shaped".into());
    }
    wanted.refusals.extend(missing);

    let asks_fq_codel = links.iter().any(|(link, _)| link.leaf != LeafChoice::Fifo);
    let fq_codel = asks_fq_codel && (seen.net.any_fq_codel || has_fq_codel(&mut node.netlink)?);
    if !fq_codel && links.iter().any(|(link, _)| link.leaf == LeafChoice::Auto) {
        wanted
            .warnings
            .push("this kernel lacks fq_codel, so each class queues in a short FIFO".into());
    }
    for (link, interface) in &links {
        let shaped = shape(&mut wanted, policy, link, interface, fq_codel);
        let root = check_root(interface, seen, allowed);
        let ingress = check_ingress(&mut wanted, link, interface, seen);
        wanted
            .unsized_links
            .extend(shaped.is_err().then_some(interface.index));
        wanted
            .taken
            .extend(root.is_err().then_some((interface.index, Egress)));
        wanted
            .taken
            .extend(ingress.is_err().then_some((interface.index, Ingress)));
        wanted.refusals.extend(shaped.and(root).and(ingress).err());
    }
    if (policy.needs_marker() || !workloads.cgroups.is_empty()) && !links.is_empty() {
        mark(&mut wanted, policy, workloads, &links, seen);
    }
    Ok(wanted)
}

fn link_rate(link: &Link, interface: &Interface) -> Result<BitRate> {
    if let Rate::Fixed(rate) = link.rate {
        return Ok(rate);
    }
    let file = &link.place.file;
    let line = link.place.line;
    let name = &interface.name;
    let unknown = || {
        format!(
            "{file}:{line}: link.rate: the speed of {name} is unknown; write a rate such as \"10gbit\""
        )
    };
    Ok(link
        .rate
        .of(interface.speed().with_context(unknown)?)
        .max(BitRate(1000)))
}

fn shape(
    wanted: &mut Wanted,
    policy: &Policy,
    link: &Link,
    interface: &Interface,
    fq_codel: bool,
) -> Result<()> {
    let name = &interface.name;
    if link.leaf == LeafChoice::FqCodel && !fq_codel {
        bail!(
            "{name}: this kernel lacks fq_codel; install the sch_fq_codel module, or set `leaf = \"auto\"`"
        );
    }
    let rate = link_rate(link, interface)?;
    let packets = Packets::on(interface);
    let shares = bandwidth::divide(&policy.classes, rate, name)?;
    wanted
        .warnings
        .extend(bandwidth::warnings(&policy.classes, &shares, rate, name));
    if let Some((written, effective)) = sizing::narrowed_ratio(policy, rate, packets) {
        let ratios = format!("at most {effective:.0}:1, not the weights' {written:.0}:1");
        wanted.warnings.push(format!(
            "{name}: at {rate}, spare bandwidth is shared {ratios}"
        ));
    }
    let tree = sizing::tree(
        policy,
        &shares,
        rate,
        packets,
        fq_codel && link.leaf != LeafChoice::Fifo,
    );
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

fn check_root(interface: &Interface, seen: &Observed, allowed: &[Disruption]) -> Result<()> {
    match seen.net.roots.get(&(interface.index, Egress)) {
        Some(Root::Foreign { name, .. }) if !allowed.contains(&Disruption::Qdisc) => bail!(
            "{}: its root qdisc, {name}, is someone else's; remove it, or replace it with `--disruptive qdisc`",
            interface.name
        ),
        _ => Ok(()),
    }
}

/// Packets that come back from an ifb skip every ingress program, so the two cannot share an interface.
fn check_ingress(
    wanted: &mut Wanted,
    link: &Link,
    interface: &Interface,
    seen: &Observed,
) -> Result<()> {
    if !link.ingress {
        return Ok(());
    }
    let name = &interface.name;
    // A redirect that is already ours was checked by someone who could see.
    let established = seen.net.redirect(interface.index).is_some();
    if seen.tcx_hidden && !established {
        wanted.warnings.push(format!(
            "{name}: without root, tcx programs that ingress shaping would bypass go unseen"
        ));
    }
    let chain = seen
        .marker
        .chains
        .get(&(interface.index, Ingress))
        .into_iter()
        .flatten();
    let unnamed = |attached: &marker::Attached| {
        seen.marker_hidden && established && attached.slot == marker::Slot::Tcx
    };
    match chain
        .into_iter()
        .find(|attached| !attached.is_ours() && !unnamed(attached))
    {
        Some(other) => bail!(
            "{name}: shaping arriving traffic would bypass someone else's ingress program ({}); set `ingress = false`",
            other.name
        ),
        None => Ok(()),
    }
}

fn mark(
    wanted: &mut Wanted,
    policy: &Policy,
    workloads: &Workloads,
    links: &[(&Link, &Interface)],
    seen: &Observed,
) {
    let mut roles = BTreeMap::new();
    let mut hooks = BTreeSet::new();
    for (
        link,
        Interface {
            index,
            name,
            framing,
            ..
        },
    ) in links
    {
        let framing = match framing {
            Framing::Ethernet => 0,
            Framing::BareIp => abi::NO_ETHERNET,
            Framing::Other => {
                wanted.warnings.push(format!(
                    "{name}: the marker cannot read this kind of link, so only DSCPs count"
                ));
                continue;
            }
        };
        roles.insert(
            *index,
            framing | abi::LEAVING | if link.ingress { abi::ARRIVING } else { 0 },
        );
        for hook in [(*index, Egress)]
            .into_iter()
            .chain(link.ingress.then_some((*index, Ingress)))
        {
            match check_hook(hook, seen) {
                Ok(()) => _ = hooks.insert(hook),
                Err(error) => wanted
                    .refusals
                    .push(error.context(format!("{name}: attach the marker"))),
            }
        }
    }
    // That plugin fails if we are first with a clsact, and nothing says which new veth is its pod's.
    let hold_back = !seen.marker.tcx && workloads.pods.iter().any(|placed| placed.pod.awaits_qdisc);
    for pod in seen
        .net
        .interfaces
        .values()
        .filter(|found| found.kind == "veth" && found.peer_in_other_namespace)
    {
        if roles.contains_key(&pod.index)
            || !policy
                .pod_interfaces
                .iter()
                .any(|glob| glob.matches(&pod.name))
        {
            continue;
        }
        if hold_back && !seen.net.hooks.contains_key(&pod.index) {
            continue;
        }
        if roles.len() >= abi::MAX_INTERFACES as usize / 2 {
            wanted.warnings.push(format!(
                "the marker's map of interfaces is full from {} on",
                pod.name
            ));
            break;
        }
        // One pod's odd veth should not keep the policy from the rest of the node.
        if let Err(error) = check_hook((pod.index, Ingress), seen) {
            wanted.warnings.push(format!(
                "{}: this pod's cgroup cannot class its packets: {error}",
                pod.name
            ));
            continue;
        }
        roles.insert(pod.index, abi::POD);
        hooks.insert((pod.index, Ingress));
    }

    wanted
        .refusals
        .extend(workloads.failure.clone().map(Error::msg));
    wanted.warnings.extend(workloads.unused.iter().cloned());
    if let Some(deep) = workloads
        .cgroups
        .values()
        .find(|found| found.path.iter().count() > abi::MAX_CGROUP_DEPTH)
    {
        let path = deep.path.display();
        let limit = abi::MAX_CGROUP_DEPTH;
        wanted.warnings.push(format!(
            "cgroup {path} is over {limit} levels deep, which the marker ignores; match a parent"
        ));
    }
    if !seen.marker.tcx && !seen.marker_hidden {
        wanted.net.hooked = hooks.iter().map(|(index, _)| *index).collect();
    }
    let tables = marker::tables::build(policy, workloads, roles, &mut wanted.warnings);
    wanted.marker = Some(marker::Wanted { tables, hooks });
}

/// Without tcx, the marker needs a clsact qdisc and a place at its first priority.
fn check_hook((index, direction): Hook, seen: &Observed) -> Result<()> {
    let Some(hooks) = seen
        .net
        .hooks
        .get(&index)
        .filter(|_| !seen.marker.tcx && !seen.tcx_hidden)
    else {
        return Ok(());
    };
    if direction == Egress && !hooks.has_egress {
        bail!(
            "it has an `ingress` qdisc, which excludes clsact; remove that qdisc, or use Linux 6.6 or later"
        );
    }
    let mut first = hooks
        .filters
        .iter()
        .filter(|filter| filter.direction == direction && filter.id.priority == 1);
    match first.find(|filter| {
        filter.id.chain == 0
            && (filter.kind != "bpf" || filter.id.protocol != PROGRAM_PLACE.protocol)
    }) {
        Some(filter) => Err(anyhow!(
            "a {} filter holds priority 1; move it, or use Linux 6.6 or later",
            filter.kind
        )),
        None => Ok(()),
    }
}

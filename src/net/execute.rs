//! Carries out steps through netlink.

use super::Path;
use super::interface::ifb_name;
use super::netlink::{Netlink, errno};
use super::observe::{FilterId, hook_parent};
use super::step::{Action, Step};
use super::tree::{Filter, FqCodel, LISTS, Leaf};
use super::wire::{self, ALL_PROTOCOLS, REDIRECT_PRIORITY, filter_info, ours};
use crate::policy::Direction;
use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{
    DelLink, DelQueueDiscipline, DelTrafficClass, DelTrafficFilter, NewLink, NewQueueDiscipline,
    NewTrafficClass, NewTrafficFilter, SetLink,
};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use rtnetlink::{LinkIfb, LinkUnspec};
use std::os::fd::{AsRawFd, BorrowedFd};

const CREATE: u16 = NLM_F_CREATE | NLM_F_EXCL;
const REPLACE: u16 = NLM_F_CREATE | NLM_F_REPLACE;
const CLSACT: TcHandle = TcHandle {
    major: u16::MAX,
    minor: 0,
};
const LOOPBACK: u32 = 1;
/// The earliest place among classic filters. Within it, the newest program runs first.
pub const PROGRAM_PLACE: FilterId = FilterId {
    chain: 0,
    priority: 1,
    protocol: ALL_PROTOCOLS,
    handle: 0,
};

fn message(
    device: u32,
    parent: TcHandle,
    handle: TcHandle,
    attributes: Vec<TcAttribute>,
) -> TcMessage {
    let mut message = TcMessage::with_index(device as i32);
    (
        message.header.parent,
        message.header.handle,
        message.attributes,
    ) = (parent, handle, attributes);
    message
}

fn filter_message(
    device: u32,
    parent: TcHandle,
    id: FilterId,
    mut attributes: Vec<TcAttribute>,
) -> TcMessage {
    attributes.push(TcAttribute::Chain(id.chain));
    let mut message = message(device, parent, id.handle.into(), attributes);
    message.header.info = filter_info(id.priority, id.protocol);
    message
}

/// The device that holds a path's tree.
fn device((index, direction): Path) -> Result<u32> {
    if direction == Direction::Egress {
        return Ok(index);
    }
    nix::net::if_::if_nametoindex(ifb_name(index).as_str()).context("find the ifb device")
}

pub fn execute(netlink: &mut Netlink, step: &Step) -> Result<()> {
    let Err(error) = attempt(netlink, step) else {
        return Ok(());
    };
    let feature = match step.action {
        Action::AddIfb => "ifb",
        Action::AddClsact => "sch_ingress",
        Action::AddRedirect => "cls_u32 or act_mirred",
        Action::AddRoot { .. } => "sch_htb",
        Action::AddFilters(_) => "cls_u32",
        Action::AddClass { .. } | Action::SetLeaf { .. } => "the leaf's qdisc",
        _ => return Err(error),
    };
    match errno(&error) {
        Some(libc::ENOENT | libc::EOPNOTSUPP) => Err(anyhow::anyhow!(
            "{error}; this kernel seems to lack {feature}, so install or load that module"
        )),
        _ => Err(error),
    }
}

fn attempt(netlink: &mut Netlink, Step { path, action }: &Step) -> Result<()> {
    let uplink = path.0;
    let ingress = hook_parent(Direction::Ingress);
    let redirect = FilterId {
        priority: REDIRECT_PRIORITY,
        protocol: ALL_PROTOCOLS,
        ..FilterId::default()
    };
    let clsact = || {
        message(
            uplink,
            TcHandle::CLSACT,
            CLSACT,
            vec![TcAttribute::Kind("clsact".into())],
        )
    };
    let ifb = || device(*path).map(LinkUnspec::new_with_index);
    let tc = |parent, handle, attributes| {
        device(*path).map(|device| message(device, parent, handle, attributes))
    };
    let (request, flags) = match action {
        Action::AddIfb => (
            NewLink(LinkIfb::new(&ifb_name(uplink)).up().build()),
            CREATE,
        ),
        Action::RaiseIfb => (SetLink(ifb()?.up().build()), 0),
        Action::DeleteIfb => (DelLink(ifb()?.build()), 0),
        Action::AddClsact => (NewQueueDiscipline(clsact()), CREATE),
        Action::DeleteClsact => (DelQueueDiscipline(clsact()), 0),
        Action::AddRedirect => (
            NewTrafficFilter(filter_message(
                uplink,
                ingress,
                redirect,
                wire::redirect(device(*path)?),
            )),
            CREATE,
        ),
        Action::DeleteRedirect => (
            DelTrafficFilter(filter_message(uplink, ingress, redirect, Vec::new())),
            0,
        ),
        Action::AddRoot { replacing } => {
            // Without leave to replace, a root that appeared since the plan makes this fail.
            let flags = if replacing.is_some() { REPLACE } else { CREATE };
            (
                NewQueueDiscipline(tc(TcHandle::ROOT, ours(0), wire::root())?),
                flags,
            )
        }
        Action::DeleteRoot => (
            DelQueueDiscipline(tc(TcHandle::ROOT, ours(0), Vec::new())?),
            0,
        ),
        Action::AddClass { minor, class } => {
            netlink.request(
                NewTrafficClass(tc(
                    ours(class.parent),
                    ours(*minor),
                    wire::class(&class.shape),
                )?),
                CREATE,
            )?;
            if matches!(class.leaf, Leaf::Other(_)) {
                return Ok(());
            }
            (
                NewQueueDiscipline(tc(
                    ours(*minor),
                    TcHandle::UNSPEC,
                    wire::leaf(&class.leaf, true),
                )?),
                REPLACE,
            )
        }
        Action::ChangeClass { minor, to, .. } => (
            NewTrafficClass(tc(TcHandle::UNSPEC, ours(*minor), wire::class(to))?),
            0,
        ),
        Action::DeleteClass { minor } => (
            DelTrafficClass(tc(TcHandle::UNSPEC, ours(*minor), Vec::new())?),
            0,
        ),
        Action::SetLeaf {
            minor, from, to, ..
        } => {
            let mut creating = from.name() != to.name();
            // Neither of these can be changed in place.
            if let (Leaf::FqCodel(old), Leaf::FqCodel(new)) = (from, to)
                && (old.flows, old.ce_threshold) != (new.flows, new.ce_threshold)
            {
                netlink.request(
                    DelQueueDiscipline(tc(ours(*minor), TcHandle::UNSPEC, Vec::new())?),
                    0,
                )?;
                creating = true;
            }
            (
                NewQueueDiscipline(tc(
                    ours(*minor),
                    TcHandle::UNSPEC,
                    wire::leaf(to, creating),
                )?),
                REPLACE,
            )
        }
        Action::AddFilters(filters) => {
            let device = device(*path)?;
            return filters.iter().try_for_each(|filter| {
                netlink.request(NewTrafficFilter(add(device, *filter)), CREATE)
            });
        }
        Action::DeleteFilters { ids, .. } => {
            let device = device(*path)?;
            let delete =
                |id: &FilterId| DelTrafficFilter(filter_message(device, ours(0), *id, Vec::new()));
            return ids.iter().try_for_each(|id| netlink.request(delete(id), 0));
        }
    };
    netlink.request(request, flags)
}

fn add(device: u32, filter: Filter) -> TcMessage {
    let protocol = LISTS[usize::from(filter.list)];
    let id = FilterId {
        chain: 0,
        priority: filter.priority(),
        protocol,
        handle: filter.node(),
    };
    filter_message(device, ours(0), id, wire::filter(filter))
}

pub fn attach_program(
    netlink: &mut Netlink,
    hook: Path,
    handle: u32,
    fd: BorrowedFd<'_>,
    name: &str,
) -> Result<()> {
    let id = FilterId {
        handle,
        ..PROGRAM_PLACE
    };
    let program = wire::program(fd.as_raw_fd() as u32, name);
    netlink.request(
        NewTrafficFilter(filter_message(hook.0, hook_parent(hook.1), id, program)),
        CREATE,
    )
}

pub fn detach_program(netlink: &mut Netlink, hook: Path, handle: u32) -> Result<()> {
    let id = FilterId {
        handle,
        ..PROGRAM_PLACE
    };
    let kind = vec![TcAttribute::Kind("bpf".into())];
    netlink.request(
        DelTrafficFilter(filter_message(hook.0, hook_parent(hook.1), id, kind)),
        0,
    )
}

/// Asks for an fq_codel with no flows. Every kernel refuses, but only one that lacks the qdisc says ENOENT.
pub fn has_fq_codel(netlink: &mut Netlink) -> Result<bool> {
    let impossible = wire::leaf(&Leaf::FqCodel(FqCodel::default()), true);
    let probe = message(
        LOOPBACK,
        TcHandle::ROOT,
        TcHandle {
            major: 0x6771,
            minor: 0,
        },
        impossible,
    );
    let refusal = netlink
        .request(NewQueueDiscipline(probe), REPLACE)
        .err()
        .context("the fq_codel probe was accepted")?;
    match errno(&refusal) {
        Some(libc::ENOENT) => Ok(false),
        Some(libc::EPERM) => Ok(fq_codel_is_installed()),
        Some(_) => Ok(true),
        None => Err(refusal.context("ask the kernel for fq_codel")),
    }
}

/// The best that an ordinary user can learn.
fn fq_codel_is_installed() -> bool {
    let release =
        nix::sys::utsname::uname().map(|name| name.release().to_string_lossy().into_owned());
    let read = |list| {
        std::fs::read_to_string(format!(
            "/lib/modules/{}/{list}",
            release.as_deref().unwrap_or("")
        ))
    };
    std::path::Path::new("/sys/module/sch_fq_codel").exists()
        || ["modules.builtin", "modules.dep"]
            .iter()
            .any(|list| read(list).is_ok_and(|text| text.contains("/sch_fq_codel.ko")))
}

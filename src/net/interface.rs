//! The node's interfaces.

use super::netlink::{Netlink, attribute, text, u32_at};
use crate::policy::units::BitRate;
use anyhow::{Context, Result, anyhow};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{
    LinkAttribute, LinkExtentMask, LinkFlags, LinkHeader, LinkLayerType, LinkMessage,
};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use std::collections::BTreeMap;
use std::os::fd::AsRawFd;

const IFB_PREFIX: &str = "gwfq-";

pub type Interfaces = BTreeMap<u32, Interface>;

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    /// Empty for a physical NIC.
    pub kind: String,
    pub up: bool,
    pub carrier: bool,
    pub loopback: bool,
    pub mtu: u32,
    pub gso_max: u32,
    pub framing: Framing,
    /// The kind of device that this one is a port of.
    pub member_of: Option<String>,
    pub master: Option<u32>,
    /// What a VLAN or the like sends through.
    pub lower: Option<u32>,
    pub peer_in_other_namespace: bool,
    /// A tunnel whose outer header does not take the inner one's DSCP.
    pub hides_dscp: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    #[default]
    Ethernet,
    BareIp,
    Other,
}

pub fn ifb_name(uplink: u32) -> String {
    format!("{IFB_PREFIX}{uplink}")
}

impl Interface {
    /// For one of our ifbs, the interface that it serves.
    pub fn ifb_of(&self) -> Option<u32> {
        self.name
            .strip_prefix(IFB_PREFIX)?
            .parse()
            .ok()
            .filter(|index| self.kind == "ifb" && self.name == ifb_name(*index))
    }

    /// Asks the driver, because sysfs may belong to another network namespace.
    pub fn speed(&self) -> Option<BitRate> {
        const ETHTOOL_GSET: u16 = 1;
        const SPEED: usize = 6;
        const SPEED_HIGH: usize = 14;
        let socket = socket(
            AddressFamily::Inet,
            SockType::Datagram,
            SockFlag::SOCK_CLOEXEC,
            None,
        )
        .ok()?;
        // struct ethtool_cmd, in 16-bit words.
        let mut command = [0u16; 22];
        command[usize::from(cfg!(target_endian = "big"))] = ETHTOOL_GSET;
        // SAFETY: all zeroes is a valid ifreq.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1]
            .iter_mut()
            .zip(self.name.bytes())
        {
            *slot = byte as libc::c_char;
        }
        request.ifr_ifru.ifru_data = command.as_mut_ptr().cast();
        // SAFETY: the request points at a buffer of the size that ETHTOOL_GSET fills.
        let status =
            unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
        let megabits = u32::from(command[SPEED_HIGH]) << 16 | u32::from(command[SPEED]);
        (status == 0 && !matches!(megabits, 0 | 0xffff | u32::MAX))
            .then(|| BitRate(u64::from(megabits) * 1_000_000))
    }
}

pub fn list(netlink: &mut Netlink) -> Result<Interfaces> {
    let mut request = LinkMessage::default();
    request
        .attributes
        .push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
    let replies = netlink
        .dump(RouteNetlinkMessage::GetLink(request))
        .context("list the interfaces")?;
    replies
        .iter()
        .map(|reply| decode(reply).map(|interface| (interface.index, interface)))
        .collect()
}

/// Picks out a few attributes, so that a driver's unfamiliar ones cannot hide its interface.
fn decode(reply: &[u8]) -> Result<Interface> {
    let header =
        LinkHeader::parse(reply).map_err(|error| anyhow!("decode an interface: {error}"))?;
    let get = |kind| attribute(&reply[16..], kind);
    let number = |kind| get(kind).and_then(|value| u32_at(value, 0));
    let info = |kind| {
        get(libc::IFLA_LINKINFO)
            .and_then(|info| attribute(info, kind))
            .map(text)
    };
    let kind = info(libc::IFLA_INFO_KIND).unwrap_or_default();
    let settings = get(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_DATA));
    // IFLA_VXLAN_TOS and its like. The value 1 means "inherit".
    let tos = match kind.as_str() {
        "vxlan" => Some(6),
        "geneve" => Some(4),
        "ipip" | "sit" => Some(5),
        "gre" | "gretap" => Some(9),
        _ => None,
    };
    let inherits = |tos| settings.and_then(|it| attribute(it, tos)) == Some(&[1]);
    Ok(Interface {
        hides_dscp: kind == "wireguard" || tos.is_some_and(|tos| !inherits(tos)),
        master: number(libc::IFLA_MASTER),
        lower: number(libc::IFLA_LINK)
            .filter(|_| kind != "veth" && get(libc::IFLA_LINK_NETNSID).is_none()),
        index: header.index,
        name: get(libc::IFLA_IFNAME)
            .map(text)
            .context("decode an interface: it has no name")?,
        kind,
        up: header.flags.contains(LinkFlags::Up),
        carrier: header.flags.contains(LinkFlags::LowerUp),
        loopback: header.flags.contains(LinkFlags::Loopback),
        mtu: number(libc::IFLA_MTU).unwrap_or(1500),
        gso_max: number(libc::IFLA_GSO_MAX_SIZE).unwrap_or(1 << 16),
        framing: match header.link_layer_type {
            LinkLayerType::Ether | LinkLayerType::Loopback => Framing::Ethernet,
            LinkLayerType::None | LinkLayerType::Rawip => Framing::BareIp,
            _ => Framing::Other,
        },
        member_of: info(libc::IFLA_INFO_SLAVE_KIND).filter(|kind| kind != "vrf"),
        peer_in_other_namespace: get(libc::IFLA_LINK_NETNSID).is_some(),
    })
}

//! Two pods, a node and a client. Nothing here has a name outside the process, so it all ends when the process does.

use crate::net::netlink::Netlink;
use crate::store::Store;
use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage::{NewAddress, NewLink, NewRoute, SetLink};
use nix::mount::{MsFlags, mount};
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{getegid, geteuid};
use rtnetlink::{AddressMessageBuilder, LinkUnspec, LinkVeth, RouteMessageBuilder};
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

const CREATE: u16 = NLM_F_CREATE | NLM_F_EXCL;

pub struct Sandbox {
    pub store: Store,
    pub client: Host,
    pub inference: Host,
    pub training: Host,
}

pub struct Host {
    namespace: File,
    pub address: Ipv4Addr,
}

impl Sandbox {
    /// Moves this process into the node's namespaces for good. It must have one thread.
    pub fn enter() -> Result<Self> {
        let private = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS;
        if unshare(private).is_err() {
            enter_as_user(private).context(
                "make namespaces without root (they may be disabled); use `sudo gpuwfq demo`",
            )?;
        }
        let nothing = None::<&str>;
        mount(
            nothing,
            "/",
            nothing,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            nothing,
        )
        .and_then(|()| {
            mount(
                Some("tmpfs"),
                "/tmp",
                Some("tmpfs"),
                MsFlags::empty(),
                nothing,
            )
        })
        .context("mount a private /tmp; use `sudo gpuwfq demo`")?;
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")
            .context("turn on forwarding in the demo's namespace")?;
        Ok(Self {
            store: Store {
                state_dir: "/tmp/state".into(),
                run_dir: "/tmp/run".into(),
            },
            client: Host::behind("eth0", [10, 42, 0])?,
            inference: Host::behind("inference", [10, 42, 8])?,
            training: Host::behind("training", [10, 42, 7])?,
        })
    }
}

fn enter_as_user(private: CloneFlags) -> Result<()> {
    let user = geteuid();
    let group = getegid();
    unshare(private | CloneFlags::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    Ok(fs::write("/proc/self/gid_map", format!("0 {group} 1"))?)
}

impl Host {
    /// A new namespace at .2 of a /24, whose gateway is our end of a veth.
    fn behind(veth: &str, [a, b, c]: [u8; 3]) -> Result<Self> {
        let gateway = Ipv4Addr::new(a, b, c, 1);
        let address = Ipv4Addr::new(a, b, c, 2);
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let host = Self { namespace, address };
        let mut netlink = Netlink::open()?;
        netlink
            .request(NewLink(LinkVeth::new(veth, "peer").build()), CREATE)
            .context("make a veth")?;
        let peer = LinkUnspec::new_with_index(if_nametoindex("peer")?)
            .setns_by_fd(host.namespace.as_raw_fd());
        netlink.request(SetLink(peer.build()), 0)?;
        configure(&mut netlink, veth, gateway)?;
        host.within(|| {
            let mut netlink = Netlink::open()?;
            configure(&mut netlink, "peer", address)?;
            netlink.request(
                NewRoute(
                    RouteMessageBuilder::<Ipv4Addr>::new()
                        .gateway(gateway)
                        .build(),
                ),
                CREATE,
            )
        })?;
        Ok(host)
    }

    /// Sockets that `work` opens stay in this host.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn configure(netlink: &mut Netlink, name: &str, address: Ipv4Addr) -> Result<()> {
    let index = if_nametoindex(name)?;
    let address = AddressMessageBuilder::<Ipv4Addr>::new()
        .index(index)
        .address(address, 24);
    netlink.request(NewAddress(address.build()), CREATE)?;
    netlink.request(SetLink(LinkUnspec::new_with_index(index).up().build()), 0)
}

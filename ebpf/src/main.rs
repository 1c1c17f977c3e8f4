//! The marker: gives each packet its class's DSCP, then lets the next tc program run.
//!
//! A *verdict* is 0 for "no rule", or else a DSCP with the `MATCHED` bit. The local workload's
//! verdict comes first, then the addresses', then the ports'. A pod's packet is classified once, on
//! its veth, where its cgroup is still known. An arriving packet is classified on its link's ifb.
//! The program never drops a packet.
//!
//! Every function is inlined. With even one call, Linux 6.1's verifier does several times the work.
#![no_std]
#![no_main]

#[path = "../../src/marker/abi.rs"]
#[allow(dead_code, reason = "the loader uses the rest")]
mod abi;
mod note;
mod packet;
mod rules;

use abi::{
    ARRIVING, ARRIVING_COUNTERS, Config, DSCP_MASK, HTB_MAJOR, MATCHED, MAX_INTERFACES,
    NO_ETHERNET, POD, UNREADABLE,
};
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::{classifier, map};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::programs::TcContext;
use packet::Packet;

#[map(name = "gpuwfq_config")]
static CONFIG: Array<Config> = Array::with_max_entries(1, 0);
#[map(name = "gpuwfq_roles")]
static ROLES: HashMap<u32, u8> = HashMap::with_max_entries(MAX_INTERFACES, BPF_F_NO_PREALLOC);
#[map(name = "gpuwfq_marked")]
static MARKED: PerCpuArray<u64> = PerCpuArray::with_max_entries(2 * ARRIVING_COUNTERS, 0);

/// This is both TC_ACT_UNSPEC and TCX_NEXT.
const NEXT: i32 = -1;

#[classifier]
pub fn gpuwfq_mark(ctx: TcContext) -> i32 {
    mark(&ctx);
    NEXT
}

/// The result means nothing. It is an `Option` so that `?` can end the work early.
fn mark(ctx: &TcContext) -> Option<()> {
    // SAFETY: the kernel passes a valid context, which nothing else touches while we run.
    let skb = unsafe { &mut *ctx.skb.skb };
    // HTB would take this priority for a class id, and ask no filter.
    if skb.priority >> 16 == u32::from(HTB_MAJOR) {
        skb.priority = 0;
    }
    let config = CONFIG.get(0)?;
    let ingress_ifindex = skb.ingress_ifindex;
    let mut role = role_of(skb.ifindex);
    // An ifb has no role, and its packets name the link that they arrived on.
    let arriving = role == 0;
    if arriving {
        role = role_of(ingress_ifindex);
    }
    if role & UNREADABLE != 0 || (arriving && role & ARRIVING == 0) {
        return None;
    }
    let mut packet = Packet::default();
    packet.parse(ctx, role & NO_ETHERNET != 0)?;

    let workload;
    if arriving {
        workload = rules::by_pod_address(config, &packet.destination);
    } else if role & POD != 0 {
        workload = rules::by_pod_cgroup(ctx, config, &packet);
    } else if let Some(verdict) = note::read(skb.tc_index) {
        // Classifying again, with the cgroup now lost, would let a pod pick its class by port.
        // Writing the verdict again reaches the outer header if an overlay has added one.
        packet.write_dscp(ctx, verdict);
        return None;
    } else if ingress_ifindex == 0 {
        workload = rules::by_cgroup(ctx, config, &packet);
    } else if role_of(ingress_ifindex) & POD != 0 {
        // This was classified too, but a CNI's program that accepts it overwrites `tc_index`.
        return None;
    } else {
        // A bridge hides the veth, so a pod behind one is known by its address.
        workload = rules::by_pod_address(config, &packet.source);
    }

    let mut verdict = if workload != 0 {
        workload
    } else {
        rules::by_header(config, &packet, arriving)
    };
    if verdict != 0 {
        let index = u32::from(verdict & DSCP_MASK) + if arriving { ARRIVING_COUNTERS } else { 0 };
        if let Some(count) = MARKED.get_ptr_mut(index) {
            // SAFETY: the slot belongs to this CPU.
            unsafe { *count += u64::from(skb.gso_segs.max(1)) };
        }
    } else if config.untrusted >> packet.dscp() & 1 != 0 {
        verdict = MATCHED | config.default_dscp;
    }
    if role & POD != 0 {
        skb.tc_index = note::write(skb.tc_index, verdict);
    }
    packet.write_dscp(ctx, verdict);
    None
}

/// An interface that has no role gives 0.
fn role_of(ifindex: u32) -> u8 {
    // SAFETY: RCU keeps the entry alive while the program runs.
    unsafe { ROLES.get(ifindex) }.copied().unwrap_or(0)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

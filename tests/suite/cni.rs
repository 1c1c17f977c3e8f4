//! Sharing hooks with a CNI's programs.

use crate::marker::{SERVE, TRAIN, policy};
use crate::rig::cgroup::Cgroups;
use crate::rig::packets::{Tap, send, udp};
use crate::rig::tc_programs::{self, TC_INDEX};
use crate::rig::{CLIENT, EXAMPLE, Node};
use aya::programs::TcAttachType::{Egress, Ingress};

const ACCEPT: u32 = 0;
const DROP: u32 = 2;

/// Puts a program that only returns `verdict` first on an ingress hook, in the way that this
/// kernel's CNIs do.
fn add_cni(node: &Node, interface: &str, verdict: u32) {
    if !node.has_tcx() {
        return add_classic(node, interface, verdict);
    }
    let code = [0xb7 | u64::from(verdict) << 32, 0x95];
    let mut load = [
        3 | 2 << 32,
        code.as_ptr() as u64,
        c"GPL".as_ptr() as u64,
        0,
        0,
        0,
        u64::from_le_bytes(*b"some_cni"),
        0,
    ];
    node.ns.within(|| {
        let index = nix::net::if_::if_nametoindex(interface).unwrap();
        // SAFETY: BPF_PROG_LOAD and BPF_PROG_ATTACH, each with its attributes and their size.
        unsafe {
            let program = libc::syscall(libc::SYS_bpf, 5, load.as_mut_ptr(), size_of_val(&load));
            assert_eq!(
                libc::syscall(
                    libc::SYS_bpf,
                    8,
                    [index, program as u32, 46, 8].as_mut_ptr(),
                    16
                ),
                0
            );
            libc::close(program as i32);
        }
    });
}

fn add_classic(node: &Node, interface: &str, verdict: u32) {
    node.ns.sh(&format!(
        "tc qdisc replace dev {interface} clsact
         tc filter add dev {interface} ingress prio 1 handle 1 bpf da bytecode '1,6 0 0 {verdict}'"
    ));
}

#[test]
#[ignore = "needs root"]
fn the_marker_runs_first_and_then_lets_the_cni_run() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let allowed = node.ns.attach("allowed", 8);
    let denied = node.ns.attach("denied", 9);
    add_cni(&node, "allowed", ACCEPT);
    add_cni(&node, "denied", DROP);
    node.apply(&policy(&cgroups));
    let tap = Tap::on(&node.client, "eth0");
    // Accepting wipes the verdict that the marker left in the packet.
    assert_eq!(
        tap.dscp(&cgroups.socket("train", &allowed), CLIENT, 8443, 0),
        TRAIN
    );
    send(&udp(&denied, 0), CLIENT, 8443, 0);
    assert_eq!(node.status()["classes"]["serve"]["marked"]["egress"], 1);
    assert_eq!(node.packets("eth0", "3e"), 0);
    node.run("remove", "").exits(0);
    node.run("apply -", &EXAMPLE.replace("\"eth0\"", "\"denied\""))
        .exits(1)
        .says("would bypass");
}

#[test]
#[ignore = "needs root"]
fn a_bridged_pod_cannot_promote_itself() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let pod = node.ns.attach("pod", 8);
    node.ns.sh(
        "ip address flush dev pod; ip link add cni0 up type bridge; ip link set pod master cni0
                ip address add 10.42.8.1/24 dev cni0",
    );
    node.apply(&policy(&cgroups));
    let tap = Tap::on(&node.client, "eth0");
    let socket = cgroups.socket("train", &pod);
    assert_eq!(tap.dscp(&socket, CLIENT, 8443, 0), TRAIN);
    add_cni(&node, "pod", ACCEPT);
    node.apply(&policy(&cgroups));
    assert_eq!(tap.dscp(&socket, CLIENT, 8443, 0), TRAIN);
}

#[test]
#[ignore = "needs root"]
fn a_cni_that_gets_ahead_is_overtaken_with_counts_kept() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let pod = node.ns.attach("pod", 8);
    node.apply(&policy(&cgroups));
    let tap = Tap::on(&node.client, "eth0");
    let socket = cgroups.socket("serve-1", &pod);
    assert_eq!(tap.dscp(&socket, CLIENT, 9, 0), SERVE);
    add_cni(&node, "pod", ACCEPT);
    assert_eq!(
        (&node.status()["drift"], tap.dscp(&socket, CLIENT, 9, 0)),
        (&true.into(), 0)
    );
    node.apply(&policy(&cgroups));
    assert_eq!(tap.dscp(&socket, CLIENT, 9, 0), SERVE);
    let status = node.status();
    assert_eq!(
        (
            &status["classes"]["serve"]["marked"]["egress"],
            &status["marker"]["hooks"]
        ),
        (&2.into(), &2.into())
    );
    assert_eq!(
        status["marker"]["attach"],
        if node.has_tcx() { "tcx" } else { "clsact" }
    );
}

#[test]
#[ignore = "needs root"]
fn ingress_shaping_is_refused_beside_someone_elses_program() {
    for add in [add_cni, add_classic] {
        let node = Node::new();
        add(&node, "eth0", DROP);
        let before = node.snapshot();
        node.run("apply - --disruptive qdisc", EXAMPLE)
            .exits(1)
            .says("would bypass")
            .says("ingress = false");
        assert_eq!(node.snapshot(), before);
        node.apply(&EXAMPLE.replace("ingress = true", ""));
        node.run("remove", "").exits(0);
        assert_eq!(node.snapshot(), before);
    }
}

#[test]
#[ignore = "needs root"]
fn a_clsact_stays_unless_it_is_ours_and_unused() {
    let clsacts = |node: &Node| {
        node.qdiscs("eth0")
            .iter()
            .filter(|qdisc| qdisc["kind"] == "clsact")
            .count()
    };
    let node = Node::new();
    node.ns.sh("tc qdisc add dev eth0 clsact");
    node.apply(EXAMPLE);
    node.run("remove", "").exits(0);
    assert_eq!(clsacts(&node), 1);

    let node = Node::new();
    node.apply(EXAMPLE);
    add_classic(&node, "eth0", ACCEPT);
    node.run("status", "").exits(0).says("would bypass");
    node.run("remove", "").exits(0);
    assert!(
        node.ns
            .sh("tc filter show dev eth0 ingress")
            .contains("bytecode")
    );
}

#[test]
#[ignore = "needs root"]
fn an_old_ingress_qdisc_is_used_where_it_can_be() {
    let node = Node::new();
    node.ns.sh("tc qdisc add dev eth0 ingress");
    let before = node.snapshot();
    let applied = node.run("apply -", EXAMPLE);
    if node.has_tcx() {
        applied.exits(0)
    } else {
        applied.exits(1).says("excludes clsact")
    };
    node.run("remove", "").exits(0);
    assert_eq!(node.snapshot(), before);
}

#[test]
#[ignore = "needs root"]
fn the_low_byte_of_tc_index_stays_as_it_was() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let plain = node.ns.attach("plain", 8);
    let flagged = node.ns.attach("flagged", 9);
    tc_programs::attach(&flagged, "eth0", Egress, &tc_programs::set(TC_INDEX, 0x15));
    tc_programs::attach(&node.ns, "eth0", Egress, &tc_programs::reveal(TC_INDEX));
    node.apply(&policy(&cgroups));
    let tap = Tap::on(&node.client, "eth0");
    for (pod, flags) in [(&plain, 0), (&flagged, 0x15)] {
        for cgroup in ["serve-1", "train", "other"] {
            let tc_index = tc_programs::revealed(&tap, &cgroups.socket(cgroup, pod), CLIENT);
            assert_eq!(tc_index & 0xff, flags, "{cgroup}");
        }
    }
}

/// The link cannot tell that a packet in a tunnel came from a pod, except by the veth's note.
#[test]
#[ignore = "needs root"]
fn a_link_reads_the_verdict_that_the_first_release_leaves_on_a_veth() {
    let node = Node::new();
    let pod = node.ns.attach("pod", 8);
    node.ns.sh(
        "ip link add vx up type vxlan id 1 remote 10.42.0.2 dstport 4789
                ip address add 10.43.0.1/24 dev vx
                ip neigh add 10.43.0.2 lladdr 02:00:00:00:00:99 dev vx",
    );
    let released = 0x6740 | u64::from(SERVE);
    tc_programs::attach(
        &node.ns,
        "pod",
        Ingress,
        &tc_programs::set(TC_INDEX, released),
    );
    node.apply(EXAMPLE);
    let tap = Tap::on(&node.client, "eth0");
    assert_eq!(tap.dscp(&udp(&pod, 0), "10.43.0.2", 9, 0), SERVE);
}

//! Unusual and broken packets. Each must arrive, changed in its DSCP and checksum or not at all.

use crate::rig::packets::{Tap, checksum, ipv4, ipv6, ports, tos_of};
use crate::rig::{EXAMPLE, Node};

const TO: [u8; 4] = [10, 42, 0, 2];
const SOURCE_MAC: [u8; 6] = [2, 0xf7, 0x1e, 0x5d, 0x3c, 0x9b];
const UDP: u8 = 17;

struct Wire {
    node: Node,
    near: Tap,
    far: Tap,
}

impl Wire {
    fn new() -> Self {
        let node = Node::new();
        node.apply(EXAMPLE);
        Self {
            near: Tap::on(&node.ns, "eth0"),
            far: Tap::on(&node.client, "eth0"),
            node,
        }
    }

    /// Sends `packet` behind these ethertypes and tags, and returns it as it arrives.
    #[track_caller]
    fn carry(&self, types: &[u16], packet: &[u8]) -> Vec<u8> {
        let types: Vec<u8> = types.iter().flat_map(|word| word.to_be_bytes()).collect();
        self.near
            .send(&[&[2; 6], &SOURCE_MAC, &types[..], packet].concat());
        let frame = self.far.find(&SOURCE_MAC);
        frame[frame.len() - packet.len()..].to_vec()
    }

    /// Checks that a packet that `make` builds with ECN set arrives as if built with EF too, or
    /// else unchanged.
    #[track_caller]
    fn expect(&self, marked: bool, tags: &[u16], make: impl Fn(u8) -> Vec<u8>) {
        let sent = make(1);
        let types = [tags, &[if sent[0] >> 4 == 4 { 0x0800 } else { 0x86dd }]].concat();
        assert_eq!(
            self.carry(&types, &sent),
            make(if marked { 46 << 2 | 1 } else { 1 })
        );
    }
}

/// An IPv6 extension header whose length field is `units`, filled out to `bytes`.
fn extension(next: u8, units: u8, bytes: usize) -> Vec<u8> {
    [vec![next, units], vec![0; bytes - 2]].concat()
}

#[test]
#[ignore = "needs root"]
fn ports_are_found_behind_options_extensions_and_tags() {
    let wire = Wire::new();
    let header = ports(8443, 9);
    let chain = [
        extension(43, 0, 8),
        extension(60, 2, 24),
        extension(51, 1, 16),
        extension(6, 4, 24),
        header.clone(),
    ]
    .concat();
    let tags: [&[u16]; 3] = [&[], &[0x8100, 5], &[0x88a8, 5, 0x8100, 6]];
    for tags in tags {
        wire.expect(true, tags, |tos| ipv4(tos, TO, UDP, 0, &[], &header));
        wire.expect(true, tags, |tos| {
            ipv4(tos, TO, 6, 0x4000, &[1; 40], &header)
        });
        wire.expect(true, tags, |tos| ipv6(tos, UDP, &header));
        wire.expect(true, tags, |tos| ipv6(tos, 0, &chain));
        wire.expect(false, tags, |tos| {
            ipv4(tos, TO, UDP, 0, &header, &ports(9, 9))
        });
        wire.expect(false, tags, |tos| ipv4(tos, TO, 1, 0, &[], &header));
        wire.expect(false, tags, |tos| ipv6(tos, 50, &header));
    }
    assert!(
        wire.node.packets("eth0", "3e") >= 8,
        "the filters missed tagged packets"
    );
}

#[test]
#[ignore = "needs root"]
fn later_fragments_follow_the_first() {
    let wire = Wire::new();
    let header = ports(8443, 9);
    let data = ports(9, 9);
    let fragment = |offset: u8, body: &[u8]| [&[UDP, 0, 0, offset, 1, 2, 3, 4], body].concat();
    // What looks like a port in a later fragment is not one.
    wire.expect(false, &[], |tos| ipv4(tos, TO, UDP, 1, &[], &header));
    wire.expect(false, &[], |tos| ipv6(tos, 44, &fragment(8, &header)));
    wire.expect(true, &[], |tos| ipv4(tos, TO, UDP, 0x2000, &[], &header));
    wire.expect(true, &[], |tos| ipv4(tos, TO, UDP, 1, &[], &data));
    wire.expect(false, &[], |tos| {
        ipv4(tos, [10, 42, 0, 3], UDP, 1, &[], &data)
    });
    wire.expect(true, &[], |tos| ipv6(tos, 44, &fragment(1, &header)));
    wire.expect(true, &[], |tos| ipv6(tos, 44, &fragment(8, &data)));
}

#[test]
#[ignore = "needs root"]
fn the_checksum_is_right_whatever_it_was() {
    let wire = Wire::new();
    for (tos, low) in (0..=255).flat_map(|low| [(0, low), (255, low)]) {
        // With these bytes the sum passes through both of its zeroes.
        for high in [0xba, 0xbb] {
            let arrived = wire.carry(
                &[0x0800],
                &ipv4(tos, [0, 0, high, low], UDP, 0, &[], &ports(8443, 9)),
            );
            assert_eq!(
                (checksum(&arrived[..20]), tos_of(&arrived)),
                (0, 46 << 2 | tos & 3)
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn cut_and_damaged_packets_are_never_dropped() {
    let wire = Wire::new();
    let header = ports(8443, 9);
    let endless = [extension(60, 0, 8).repeat(12), header.clone()].concat();
    let samples = [
        (0x0800, ipv4(1, TO, UDP, 0, &[1; 8], &header)),
        (0x86dd, ipv6(1, 60, &endless)),
        (0x86dd, ipv6(1, UDP, &header)),
    ];
    for (ethertype, packet) in samples {
        let cut = (0..packet.len()).map(|length| packet[..length].to_vec());
        let damaged = (0..packet.len()).flat_map(|at| {
            [0, 0x4f, 0xff].map(|byte| [&packet[..at], &[byte], &packet[at + 1..]].concat())
        });
        for sent in cut.chain(damaged) {
            let arrived = wire.carry(&[ethertype], &sent);
            let may_change = |at| match (ethertype, at) {
                (0x0800, 1) => 0xfc,
                (0x0800, 10 | 11) => 0xff,
                (0x86dd, 0) => 0x0f,
                (0x86dd, 1) => 0xc0,
                _ => 0,
            };
            assert!(
                (0..sent.len()).all(|at| (sent[at] ^ arrived[at]) & !may_change(at) == 0),
                "{sent:x?} became {arrived:x?}"
            );
        }
        assert_eq!(wire.carry(&[0x88b5], &packet), packet);
    }
}

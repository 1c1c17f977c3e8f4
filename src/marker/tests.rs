use super::abi::{BlockKey, DSCP_MASK};
use super::diff::{Step, diff};
use super::tables::{self, Tables};
use super::*;
use crate::policy::tests::with_classes;
use ipnet::Ipv4Net;
use proptest::prelude::*;

/// The lookup that `ebpf/src/rules.rs` does.
fn look_up(tables: &Tables, address: [u8; 4]) -> Option<u8> {
    (0..4)
        .rev()
        .filter(|depth| tables.config.depths[0] >> depth & 1 != 0)
        .find_map(|depth| {
            let mut key = BlockKey {
                depth: depth as u8,
                ..BlockKey::default()
            };
            key.prefix[..depth].copy_from_slice(&address[..depth]);
            Some(tables.blocks.get(&key)?[usize::from(address[depth])])
                .filter(|verdict| *verdict != 0)
        })
}

fn crowded_address() -> impl Strategy<Value = [u8; 4]> {
    prop::array::uniform4(prop::sample::select(vec![0, 1, 128, 255]))
}

proptest! {
    #[test]
    fn blocks_agree_with_a_plain_longest_prefix_search(
        classes in prop::collection::vec(prop::collection::vec((crowded_address(), 0..=32u8), 0..8), 1..4),
        address in crowded_address(),
    ) {
        let net = |(bytes, length): &([u8; 4], u8)| Ipv4Net::new((*bytes).into(), *length).unwrap();
        let line = |nets: &Vec<_>| format!("match.addresses = {:?}", nets.iter().map(|it| net(it).to_string()).collect::<Vec<_>>());
        let policy = with_classes(&classes.iter().map(|nets| (1, line(nets))).collect::<Vec<_>>()).unwrap();
        let rules = classes.iter().enumerate().flat_map(|(class, nets)| nets.iter().map(move |it| (class as u8, net(it))));
        let hits = rules.filter(|(_, net)| net.contains(&std::net::Ipv4Addr::from(address)));
        let expected = hits.min_by_key(|(class, net)| (32 - net.prefix_len(), *class)).map(|(class, _)| class);
        let tables = tables::build(&policy, &Default::default(), BTreeMap::new(), &mut Vec::new());
        prop_assert_eq!(look_up(&tables, address).map(|verdict| verdict & DSCP_MASK), expected);
    }
}

#[test]
fn a_port_in_two_classes_goes_to_the_first() {
    let policy = with_classes(&[
        (1, "match.ports = ['10-20']".into()),
        (1, "match.ports = ['20-65535']".into()),
    ])
    .unwrap();
    let ports = tables::build(
        &policy,
        &Default::default(),
        BTreeMap::new(),
        &mut Vec::new(),
    )
    .ports;
    assert_eq!(
        [9, 10, 20, 21, 65535].map(|port| ports[port]),
        [0, 0x40, 0x40, 0x41, 0x41]
    );
}

#[test]
fn an_older_release_is_replaced_without_a_gap() {
    let hook = (2, Direction::Egress);
    let old = Attached {
        id: 7,
        name: NAME.into(),
        slot: Slot::Classic { handle: 0x6770 },
    };
    let running = Some(Running {
        id: 7,
        same_build: false,
        tables: Tables::default(),
    });
    let seen = Observed {
        tcx: false,
        chains: [(hook, vec![old])].into(),
        running,
    };
    let (steps, kept) = diff(
        Some(&Wanted {
            tables: Tables::default(),
            hooks: [hook].into(),
        }),
        &seen,
    );
    assert_eq!(kept, None);
    let attached_then_detached = matches!(
        steps[..],
        [
            Step::Load { replaces: Some(7) },
            Step::Attach {
                slot: Slot::Classic { handle: 0x6771 },
                ..
            },
            Step::Detach { .. }
        ]
    );
    assert!(attached_then_detached, "{steps:?}");
}

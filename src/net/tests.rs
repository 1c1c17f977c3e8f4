use super::diff::mend;
use super::interface::Interface;
use super::observe::{FilterId, Found};
use super::sizing::{self, Packets};
use super::step::Action;
use super::tree::{Class, DEFAULT_CLASS, Filter, LINK_CLASS, Leaf, Tree, class_for};
use super::wire;
use crate::policy::tests::with_classes;
use crate::policy::units::BitRate;
use crate::policy::{Policy, bandwidth};
use netlink_packet_core::Nla;
use proptest::prelude::*;

fn packets(mtu: u32) -> Packets {
    Packets::on(&Interface {
        mtu,
        ..Interface::default()
    })
}

fn weighted(weights: &[u32]) -> Policy {
    with_classes(
        &weights
            .iter()
            .map(|weight| (*weight, String::new()))
            .collect::<Vec<_>>(),
    )
    .unwrap()
}

fn any_tree() -> impl Strategy<Value = Tree> {
    let weights = prop::collection::vec(1..=10_000u32, 1..6);
    (
        weights,
        any::<prop::sample::Index>(),
        1_000_000..=800_000_000_000u64,
        any::<bool>(),
        68..=9000u32,
    )
        .prop_map(|(weights, default, link, fq_codel, mtu)| {
            let policy = Policy {
                default_class: default.index(weights.len()),
                ..weighted(&weights)
            };
            let shares = bandwidth::divide(&policy.classes, BitRate(link), "eth0").unwrap();
            sizing::tree(&policy, &shares, BitRate(link), packets(mtu), fq_codel)
        })
}

fn id_of(filter: Filter) -> FilterId {
    FilterId {
        priority: filter.priority(),
        handle: filter.node(),
        ..FilterId::default()
    }
}

fn found(tree: &Tree) -> Found {
    Found {
        tree: tree.clone(),
        places: tree.filters.iter().map(|it| (*it, id_of(*it))).collect(),
        ..Found::default()
    }
}

/// Acts as HTB does, and panics where it would refuse.
fn perform(tree: &mut Tree, action: &Action) {
    match action {
        Action::AddClass { minor, class } => {
            assert!(class.parent == 0 || tree.classes.contains_key(&class.parent));
            assert!(tree.classes.insert(*minor, class.clone()).is_none());
        }
        Action::ChangeClass { minor, to, .. } => tree.classes.get_mut(minor).unwrap().shape = *to,
        Action::SetLeaf { minor, to, .. } => {
            assert!(tree.classes.values().all(|class| class.parent != *minor));
            tree.classes.get_mut(minor).unwrap().leaf = to.clone();
        }
        Action::DeleteClass { minor } => {
            assert!(tree.classes.values().all(|class| class.parent != *minor));
            assert!(
                tree.filters
                    .iter()
                    .all(|filter| class_for(filter.dscp) != *minor)
            );
            tree.classes.remove(minor).unwrap();
        }
        Action::AddFilters(filters) => {
            assert!(filters.iter().all(
                |it| tree.classes.contains_key(&class_for(it.dscp)) && tree.filters.insert(*it)
            ));
        }
        Action::DeleteFilters { ids, .. } => {
            tree.filters.retain(|filter| !ids.contains(&id_of(*filter)))
        }
        other => panic!("{other:?} is not in place"),
    }
}

fn actions(wanted: &Tree, now: &Tree) -> Vec<Action> {
    let (first, then) = mend(wanted, &found(now));
    [first, then].concat()
}

#[test]
fn filters_match_the_dscp_and_not_the_ecn_bits() {
    let keys: Vec<_> = Filter::all_for(46).take(4).map(Filter::key).collect();
    assert_eq!(
        keys,
        [
            (0x00b80000, 0x00fc0000),
            (0x0b800000, 0x0fc00000),
            (0x40b80000, 0xf0fc0000),
            (0x6b800000, 0xffc00000)
        ]
    );
}

#[test]
fn a_capped_quantum_is_reported() {
    let ratio =
        |weights, link| sizing::narrowed_ratio(&weighted(weights), BitRate(link), packets(1500));
    assert_eq!(ratio(&[100, 10], 1_000_000), None);
    assert_eq!(
        ratio(&[10_000, 10_000, 1], 10_000_000),
        Some((10_000.0, 16.0))
    );
}

proptest! {
    #[test]
    fn quanta_hold_a_packet_and_follow_the_weights(
        weights in prop::collection::vec(1..=10_000u32, 1..8),
        link in 1_000_000..=800_000_000_000u64,
    ) {
        let policy = weighted(&weights);
        let quanta = sizing::quanta(&policy, BitRate(link), packets(1500));
        prop_assert!(quanta.iter().all(|quantum| (45 * 1514..=i32::MAX as u32).contains(quantum)));
        if sizing::narrowed_ratio(&policy, BitRate(link), packets(1500)).is_none() {
            for (weight, quantum) in weights.iter().zip(&quanta) {
                let ratio = f64::from(*quantum) / f64::from(quanta[0]) * f64::from(weights[0]) / f64::from(*weight);
                prop_assert!((ratio - 1.0).abs() < 0.011);
            }
        }
    }

    #[test]
    fn shapes_survive_the_wire(tree in any_tree()) {
        for class in tree.classes.values() {
            let options = &wire::class(&class.shape)[1];
            let mut bytes = vec![0; options.value_len()];
            options.emit_value(&mut bytes);
            prop_assert_eq!(wire::read_class(&bytes), Some(class.shape));
        }
    }

    #[test]
    fn any_tree_becomes_any_other_in_place(mut now in any_tree(), wanted in any_tree()) {
        let same_classes = now.classes.keys().eq(wanted.classes.keys());
        for action in actions(&wanted, &now) {
            perform(&mut now, &action);
            prop_assert!(now.classes.contains_key(&DEFAULT_CLASS));
            if same_classes {
                let promised: u64 = now.classes.values().filter(|it| it.parent != 0).map(|it| it.shape.rate.0).sum();
                prop_assert!(promised <= now.classes[&LINK_CLASS].shape.rate.0 + 64);
                prop_assert!(matches!(action, Action::ChangeClass { .. } | Action::SetLeaf { .. }), "{:?}", action);
            }
        }
        prop_assert!(actions(&wanted, &now).is_empty());
    }

    #[test]
    fn hand_edits_are_mended(wanted in any_tree(), edits in prop::collection::vec((1..0x18u16, 0..0x18u16), 1..6)) {
        let mut now = wanted.clone();
        for (minor, parent) in edits {
            // Takes a childless class from where it is, if anywhere, and hangs it under another.
            if minor != parent && now.classes.values().all(|class| class.parent != minor) {
                let parent = if now.classes.contains_key(&parent) { parent } else { 0 };
                let class = Class { parent, leaf: Leaf::Other("pfifo".into()), ..wanted.classes[&DEFAULT_CLASS].clone() };
                now.classes.insert(minor, class);
            }
        }
        for action in actions(&wanted, &now) {
            perform(&mut now, &action);
        }
        let outline = |tree: &Tree| tree.classes.iter().map(|(id, it)| (*id, it.parent, it.shape, (it.parent != 0).then(|| it.leaf.clone()))).collect::<Vec<_>>();
        prop_assert_eq!((outline(&now), &now.filters), (outline(&wanted), &wanted.filters));
    }
}

//! Sizing, encoding and the diff, against a model of HTB that refuses what the kernel would.

use super::diff::update_in_place;
use super::interface::Interface;
use super::sizing::{self, PacketSizes};
use super::state::{FilterId, InstalledTree};
use super::step::Action;
use super::tree::{
    Class, DEFAULT_CLASS, Filter, LINK_CLASS, Leaf, NO_PARENT, Shape, Tree, class_for,
};
use super::wire;
use crate::policy::tests::{fixed_seed, with_classes};
use crate::policy::units::BitRate;
use crate::policy::{Policy, bandwidth};
use netlink_packet_core::Nla;
use proptest::prelude::*;

fn packets(mtu: u32) -> PacketSizes {
    PacketSizes::on(&Interface {
        mtu,
        ..Interface::default()
    })
}

fn weighted(weights: &[u32]) -> Policy {
    let classes: Vec<_> = weights
        .iter()
        .map(|weight| (*weight, String::new()))
        .collect();
    with_classes(&classes).unwrap()
}

fn any_link_rate() -> impl Strategy<Value = BitRate> {
    (1_000_000..=800_000_000_000u64).prop_map(BitRate)
}

prop_compose! {
    fn any_tree()(
        weights in prop::collection::vec(1..=10_000u32, 1..6),
        default_class in any::<prop::sample::Index>(),
        link in any_link_rate(),
        fq_codel in any::<bool>(),
        mtu in 68..=9000u32,
    ) -> Tree {
        let mut policy = weighted(&weights);
        policy.default_class = default_class.index(weights.len());
        let shares = bandwidth::divide(&policy.classes, link, "eth0").unwrap();
        sizing::tree(&policy, &shares, link, packets(mtu), fq_codel)
    }
}

fn id_of(filter: Filter) -> FilterId {
    FilterId {
        priority: filter.priority(),
        handle: filter.node(),
        ..FilterId::default()
    }
}

fn has_children(tree: &Tree, minor: u16) -> bool {
    tree.classes.values().any(|class| class.parent == minor)
}

/// Acts as HTB does, and panics where it would refuse.
fn perform(tree: &mut Tree, action: &Action) {
    match action {
        Action::AddClass { minor, class } => {
            assert!(class.parent == NO_PARENT || tree.classes.contains_key(&class.parent));
            assert!(tree.classes.insert(*minor, class.clone()).is_none());
        }
        Action::ChangeClass { minor, to, .. } => tree.classes.get_mut(minor).unwrap().shape = *to,
        Action::SetLeaf { minor, to, .. } => {
            assert!(!has_children(tree, *minor));
            tree.classes.get_mut(minor).unwrap().leaf = to.clone();
        }
        Action::DeleteClass { minor } => {
            assert!(!has_children(tree, *minor));
            for filter in &tree.filters {
                assert_ne!(class_for(filter.dscp), *minor);
            }
            tree.classes.remove(minor).unwrap();
        }
        Action::AddFilters(filters) => {
            for filter in filters {
                assert!(tree.classes.contains_key(&class_for(filter.dscp)));
                assert!(tree.filters.insert(*filter));
            }
        }
        Action::DeleteFilters { ids, .. } => {
            tree.filters.retain(|filter| !ids.contains(&id_of(*filter)));
        }
        other => panic!("{other:?} is not in place"),
    }
}

fn actions(wanted: &Tree, current: &Tree) -> Vec<Action> {
    let mut installed = InstalledTree {
        tree: current.clone(),
        ..InstalledTree::default()
    };
    for filter in &current.filters {
        installed.filter_ids.insert(*filter, id_of(*filter));
    }
    let actions = update_in_place(wanted, &installed);
    [actions.build, actions.clear].concat()
}

/// The sum of the rates that the classes under the link's class are guaranteed.
fn guaranteed(tree: &Tree) -> u64 {
    let children = tree
        .classes
        .values()
        .filter(|class| class.parent != NO_PARENT);
    children.map(|class| class.shape.rate.0).sum()
}

/// Takes a childless class from where it is, if anywhere, and hangs it under `parent`.
fn edit_by_hand(tree: &mut Tree, minor: u16, parent: u16, model: &Class) {
    if minor == parent || has_children(tree, minor) {
        return;
    }
    let mut class = model.clone();
    class.leaf = Leaf::Other("pfifo".into());
    class.parent = if tree.classes.contains_key(&parent) {
        parent
    } else {
        NO_PARENT
    };
    tree.classes.insert(minor, class);
}

/// What the kernel knows of each class. It keeps no labels, and the link's class has no leaf.
fn outline(tree: &Tree) -> Vec<(u16, u16, Shape, Option<Leaf>)> {
    let mut outline = Vec::new();
    for (&minor, class) in &tree.classes {
        let leaf = (class.parent != NO_PARENT).then(|| class.leaf.clone());
        outline.push((minor, class.parent, class.shape, leaf));
    }
    outline
}

#[test]
fn filters_match_the_dscp_and_not_the_ecn_bits() {
    let keys: Vec<_> = Filter::all_for(46).take(4).map(Filter::key).collect();
    let expected = [
        (0x00b80000, 0x00fc0000),
        (0x0b800000, 0x0fc00000),
        (0x40b80000, 0xf0fc0000),
        (0x6b800000, 0xffc00000),
    ];
    assert_eq!(keys, expected);
}

#[test]
fn every_filter_is_recognised_by_its_priority_and_handle() {
    let hash_table = 0x8000_0000;
    for filter in (0..64).flat_map(Filter::all_for) {
        let handle = hash_table | filter.node();
        assert_eq!(Filter::at(filter.priority(), handle), Some(filter));
    }
    assert_eq!(Filter::at(1, hash_table | 0x800), None);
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
    #![proptest_config(fixed_seed())]

    #[test]
    fn quanta_hold_a_packet_and_follow_the_weights(
        weights in prop::collection::vec(1..=10_000u32, 1..8),
        link in any_link_rate(),
    ) {
        let policy = weighted(&weights);
        let quanta = sizing::quanta(&policy, link, packets(1500));
        for quantum in &quanta {
            prop_assert!((45 * 1514..=i32::MAX as u32).contains(quantum));
        }
        if sizing::narrowed_ratio(&policy, link, packets(1500)).is_none() {
            let per_weight = |class: usize| f64::from(quanta[class]) / f64::from(weights[class]);
            for class in 0..weights.len() {
                prop_assert!((per_weight(class) / per_weight(0) - 1.0).abs() < 0.011);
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
    fn any_tree_becomes_any_other_in_place(mut current in any_tree(), wanted in any_tree()) {
        let same_classes = current.classes.keys().eq(wanted.classes.keys());
        for action in actions(&wanted, &current) {
            perform(&mut current, &action);
            prop_assert!(current.classes.contains_key(&DEFAULT_CLASS));
            if same_classes {
                let link = current.classes[&LINK_CLASS].shape.rate;
                prop_assert!(guaranteed(&current) <= link.0 + 64);
                let changes = matches!(action, Action::ChangeClass { .. } | Action::SetLeaf { .. });
                prop_assert!(changes, "{:?}", action);
            }
        }
        prop_assert!(actions(&wanted, &current).is_empty());
    }

    #[test]
    fn hand_edits_are_undone(
        wanted in any_tree(),
        edits in prop::collection::vec((1..0x18u16, 0..0x18u16), 1..6),
    ) {
        let mut current = wanted.clone();
        for (minor, parent) in edits {
            edit_by_hand(&mut current, minor, parent, &wanted.classes[&DEFAULT_CLASS]);
        }
        for action in actions(&wanted, &current) {
            perform(&mut current, &action);
        }
        prop_assert_eq!(outline(&current), outline(&wanted));
        prop_assert_eq!(current.filters, wanted.filters);
    }
}

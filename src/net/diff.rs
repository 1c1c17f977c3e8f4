//! The steps from an observed state to a wanted one. Traffic stays shaped, and within the link's rate, between any two.

use super::observe::{FilterId, Found, HookFilter, Job, Observed, Root};
use super::step::{Action, Step};
use super::tree::{Class, Filter, LINK_CLASS, Leaf, Tree};
use super::{Path, Wanted};
use crate::policy::Direction::{Egress, Ingress};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The marker changes between `build` and `clear`, when both the old and the new DSCPs have a class.
#[derive(Debug, Default)]
pub struct Phases {
    pub build: Vec<Step>,
    pub clear: Vec<Step>,
    /// What cannot be undone.
    pub last: Vec<Step>,
}

/// `our_clsacts` are the ones that we added, and `is_ours` knows our programs. A clsact goes only when nobody uses it.
pub fn diff(
    wanted: &Wanted,
    seen: &Observed,
    our_clsacts: &BTreeSet<u32>,
    is_ours: impl Fn(&HookFilter) -> bool,
) -> Phases {
    let mut build = Vec::new();
    let mut clear = Vec::new();
    let mut last = Vec::new();
    let on = |path: Path| move |action| Step { path, action };
    let exists = |index: &u32| seen.interfaces.contains_key(index);

    for index in wanted
        .hooked
        .union(&wanted.redirects)
        .filter(|index| exists(index))
    {
        if !seen.hooks.contains_key(index) {
            build.push(on((*index, Ingress))(Action::AddClsact));
        }
    }
    let redirected = |index: &u32| {
        seen.redirect(*index)
            .is_some_and(|to| seen.ifbs.get(index) == Some(&to))
    };
    for index in seen
        .hooks
        .keys()
        .filter(|index| seen.redirect(**index).is_some())
    {
        // First, because a redirect to a missing ifb drops every packet.
        if !wanted.redirects.contains(index) || !redirected(index) {
            build.push(on((*index, Ingress))(Action::DeleteRedirect));
        }
    }

    for (path, tree) in wanted.trees.iter().filter(|(path, _)| exists(&path.0)) {
        let index = path.0;
        let root = seen.roots.get(path);
        let mut actions = match seen.ifbs.get(&index).map(|ifb| seen.interfaces[ifb].up) {
            None if path.1 == Ingress => vec![Action::AddIfb],
            Some(false) if path.1 == Ingress => vec![Action::RaiseIfb],
            _ => Vec::new(),
        };
        let (first, then) = tree_actions(tree, root);
        actions.extend(first);
        if path.1 == Ingress && wanted.redirects.contains(&index) && !redirected(&index) {
            actions.push(Action::AddRedirect);
        }
        // Our own ifb is ours to mend, whatever was put on it.
        let phase = if path.1 == Egress && matches!(root, Some(Root::Foreign { .. })) {
            &mut last
        } else {
            &mut build
        };
        phase.extend(actions.into_iter().map(on(*path)));
        clear.extend(then.into_iter().map(on(*path)));
    }

    for (path, root) in &seen.roots {
        if path.1 == Egress
            && !wanted.trees.contains_key(path)
            && !matches!(root, Root::Foreign { .. })
        {
            clear.push(on(*path)(Action::DeleteRoot));
        }
    }
    for index in seen
        .ifbs
        .keys()
        .filter(|index| !wanted.trees.contains_key(&(**index, Ingress)) || !exists(index))
    {
        clear.push(on((*index, Ingress))(Action::DeleteIfb));
    }
    for (index, hooks) in seen
        .hooks
        .iter()
        .filter(|(index, _)| our_clsacts.contains(index))
    {
        let ours = |filter: &HookFilter| {
            matches!(filter.job, Job::Scaffold | Job::OurRedirect { .. }) || is_ours(filter)
        };
        if !wanted.hooked.contains(index)
            && !wanted.redirects.contains(index)
            && hooks.filters.iter().all(ours)
        {
            clear.push(on((*index, Ingress))(Action::DeleteClsact));
        }
    }
    Phases { build, clear, last }
}

fn tree_actions(wanted: &Tree, root: Option<&Root>) -> (Vec<Action>, Vec<Action>) {
    let add = |replacing| Action::AddRoot { replacing };
    let mut first = match root {
        Some(Root::Ours(found)) => return mend(wanted, found),
        None => vec![add(None)],
        Some(Root::Remade) => vec![Action::DeleteRoot, add(None)],
        Some(Root::Foreign {
            has_our_handle: true,
            name,
        }) => vec![Action::DeleteRoot, add(Some(name.clone()))],
        Some(Root::Foreign { name, .. }) => vec![add(Some(name.clone()))],
    };
    first.extend(mend(wanted, &Found::default()).0);
    (first, Vec::new())
}

/// Changes our own tree in place, so that its counters and queued packets stay.
pub(super) fn mend(wanted: &Tree, found: &Found) -> (Vec<Action>, Vec<Action>) {
    let mut first = Vec::new();
    let mut then = Vec::new();
    let mut now = found.tree.clone();
    first.extend(found.strays.iter().map(|id| Action::DeleteFilters {
        dscp: None,
        ids: vec![*id],
    }));

    // HTB cannot move a class, and will not delete one that has children or that a filter names.
    let misplaced = misplaced(wanted, &now);
    let naming = now.filters.extract_if(.., |filter| {
        misplaced.contains(&super::tree::class_for(filter.dscp))
    });
    first.extend(delete_filters(naming, found));
    for minor in misplaced {
        now.classes.remove(&minor);
        first.push(Action::DeleteClass { minor });
    }

    // Rates fall before others rise, so that the guarantees never add up to more than the link.
    let mut raises = Vec::new();
    for (minor, Class { label, shape, .. }) in &wanted.classes {
        let Some(old) = now.classes.get(minor).filter(|old| old.shape != *shape) else {
            continue;
        };
        let change = Action::ChangeClass {
            minor: *minor,
            label: label.clone(),
            from: old.shape,
            to: *shape,
        };
        let can_go_first = (shape.rate <= old.shape.rate) != (*minor == LINK_CLASS);
        if can_go_first {
            first.push(change)
        } else {
            raises.push(change)
        }
    }
    for (minor, class) in &wanted.classes {
        match now.classes.get(minor) {
            None => first.push(Action::AddClass {
                minor: *minor,
                class: class.clone(),
            }),
            Some(old) if old.leaf != class.leaf && !matches!(class.leaf, Leaf::Other(_)) => {
                let label = class.label.clone();
                let from = old.leaf.clone();
                let to = class.leaf.clone();
                first.push(Action::SetLeaf {
                    minor: *minor,
                    label,
                    from,
                    to,
                });
            }
            Some(_) => {}
        }
    }
    first.extend(
        by_dscp(wanted.filters.difference(&now.filters).copied())
            .into_values()
            .map(Action::AddFilters),
    );

    then.extend(delete_filters(
        now.filters.difference(&wanted.filters).copied(),
        found,
    ));
    let unwanted = now
        .classes
        .keys()
        .rev()
        .filter(|minor| !wanted.classes.contains_key(minor));
    then.extend(unwanted.map(|minor| Action::DeleteClass { minor: *minor }));
    // The link's class is first in the map, and must fall last.
    then.extend(raises.into_iter().rev());
    (first, then)
}

/// Classes that hang anywhere but where ours do, deepest first.
fn misplaced(wanted: &Tree, now: &Tree) -> Vec<u16> {
    let depth = |minor: &u16| {
        std::iter::successors(now.classes.get(minor), |class| {
            now.classes.get(&class.parent)
        })
        .count()
    };
    let rooted = now
        .classes
        .get(&LINK_CLASS)
        .is_some_and(|link| link.parent == 0 && !wanted.classes.is_empty());
    let in_place =
        |minor: &u16| rooted && (*minor == LINK_CLASS || now.classes[minor].parent == LINK_CLASS);
    let mut minors: Vec<u16> = now
        .classes
        .keys()
        .copied()
        .filter(|minor| !in_place(minor))
        .collect();
    minors.sort_by_key(|minor| Reverse(depth(minor)));
    minors
}

fn by_dscp(filters: impl Iterator<Item = Filter>) -> BTreeMap<u8, Vec<Filter>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    filters.for_each(|filter| groups.entry(filter.dscp).or_default().push(filter));
    groups
}

fn delete_filters(filters: impl Iterator<Item = Filter>, found: &Found) -> Vec<Action> {
    let ids = |filters: Vec<Filter>| {
        filters
            .iter()
            .map(|filter| found.places[filter])
            .collect::<Vec<FilterId>>()
    };
    by_dscp(filters)
        .into_iter()
        .map(|(dscp, group)| Action::DeleteFilters {
            dscp: Some(dscp),
            ids: ids(group),
        })
        .collect()
}

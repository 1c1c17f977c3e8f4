//! Stored state and a request give the next state: the tables of cases.

use super::fixtures::*;
use crate::policy::workloads::Assignment;
use crate::reconcile::request::{Part, Request};
use crate::reconcile::transition::{self, Cause, Move, Release};
use crate::store::State;
use std::time::Duration;

const REPAIR: Request = Request::Repair { gpus: false };
const REQUESTED: Move = Move::RollBack(Cause::Requested);
const UNCONFIRMED: Move = Move::RollBack(Cause::Unconfirmed);
const INSTANT: Duration = Duration::from_nanos(1);

fn empty() -> World {
    World::new()
}

fn one() -> World {
    empty().then(apply(100, ""))
}

fn two() -> World {
    one().then(apply(200, ""))
}

fn pending() -> World {
    one().then(apply_pending(200, ""))
}

fn overdue() -> World {
    pending().after(MINUTE)
}

fn damaged() -> World {
    let mut world = empty();
    world.stored.state_is_damaged = true;
    world
}

/// The stored policy is one that this version cannot parse.
fn unreadable() -> World {
    let mut world = two();
    world.stored.state.current.as_mut().unwrap().source.text = "version = 99".into();
    world
}

fn next_state(world: &World, request: Request) -> State {
    world.clone().then(request).stored.state
}

#[test]
fn each_request_moves_along_the_history_and_says_so() {
    let added = "policy: add stored policy, with weights a 100, b 10";
    let raised = "policy: change stored policy, with weights a 100 -> 200, b 10";
    let lowered = "policy: change stored policy, with weights a 200 -> 100, b 10";
    let removed = "policy: remove stored policy";
    let timed = || one().then(set_weight("a", 7, Some(MINUTE)));
    #[rustfmt::skip]
    let cases: Vec<(World, Request, Move, &[u64], &str)> = vec![
        (empty(), apply(100, ""), Move::Advance, &[100, 10], added),
        (one(), apply(200, ""), Move::Advance, &[200, 10], raised),
        (one(), apply(100, ""), Move::Stay, &[100, 10], ""),
        (one(), apply(100, "# Only a comment differs."), Move::Stay, &[100, 10], ""),
        (damaged(), apply(100, ""), Move::Advance, &[100, 10], added),
        (unreadable(), apply(100, ""), Move::Advance, &[100, 10], added),

        (empty(), Request::Remove, Move::Stay, &[], ""),
        (one(), Request::Remove, Move::Advance, &[], removed),
        (damaged(), Request::Remove, Move::Advance, &[], removed),
        (unreadable(), Request::Remove, Move::Advance, &[], removed),

        (one(), Request::Rollback, REQUESTED, &[], removed),
        (two(), Request::Rollback, REQUESTED, &[100, 10], lowered),
        (overdue(), Request::Rollback, REQUESTED, &[100, 10], lowered),
        (unreadable(), Request::Rollback, REQUESTED, &[100, 10], added),
        (two().with_interrupted_change(), Request::Rollback, Move::Stay, &[200, 10], ""),
        (two().with_interrupted_repair(), Request::Rollback, REQUESTED, &[100, 10], lowered),

        (two(), Request::Restore, Move::Stay, &[200, 10], ""),
        (pending(), Request::Restore, UNCONFIRMED, &[100, 10], lowered),
        (two().after(MINUTE), REPAIR, Move::Stay, &[200, 10], ""),
        (pending().after(MINUTE - INSTANT), REPAIR, Move::Stay, &[200, 10], ""),
        (pending().rebooted(), REPAIR, UNCONFIRMED, &[100, 10], lowered),
        (overdue(), REPAIR, UNCONFIRMED, &[100, 10], lowered),
        (overdue(), Request::Inspect { gpus: false }, Move::Stay, &[200, 10], ""),
        (overdue(), Request::Weights(Vec::new()), Move::Stay, &[200, 10], ""),

        (one(), set_weight("a", 7, None), Move::Stay, &[7, 10], "weights: change a 100 -> 7"),
        (timed(), REPAIR, Move::Stay, &[7, 10], ""),
        (timed(), apply(100, ""), Move::Stay, &[7, 10], ""),
        (timed(), apply(200, ""), Move::Advance, &[200, 10], raised),
        (timed().after(MINUTE), REPAIR, Move::Stay, &[100, 10], "weights: change a 7 -> 100"),
    ];
    for (row, (world, request, movement, weights, words)) in cases.into_iter().enumerate() {
        let transition = world.decide(&request).unwrap();
        let said = transition.next.as_ref().map(|next| next.change.to_string());
        assert_eq!(transition.movement, movement, "row {row}");
        assert_eq!(weights_of(&transition), weights, "row {row}");
        assert_eq!(said.unwrap_or_default(), words, "row {row}");
    }
}

#[test]
fn a_journal_left_behind_by_a_committed_change_does_not_count() {
    let mut world = two();
    world.stored.boot = one().with_interrupted_change().stored.boot;
    assert_eq!(
        world.decide(&Request::Rollback).unwrap().movement,
        REQUESTED
    );
}

#[test]
fn some_requests_are_refused() {
    let only_history_is_unreadable = unreadable().then(apply(100, ""));
    let cases = [
        (empty(), Request::Rollback, "no earlier policy is on record"),
        (
            damaged().then(apply(100, "")),
            Request::Rollback,
            "no earlier policy is on record",
        ),
        (unreadable(), REPAIR, "cannot read the stored policy"),
        (
            only_history_is_unreadable,
            Request::Rollback,
            "cannot read the stored policy",
        ),
        (pending(), apply(300, ""), "rolls back in 60 s"),
        (overdue(), apply(200, ""), "is past its time"),
    ];
    for (mut world, request, expected) in cases {
        let refusal = world.commit(&request).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn the_network_is_looked_at_when_something_of_ours_may_be_on_it() {
    let shaped = || empty().then(apply(100, LINK));
    let cases = [
        (one(), apply(200, ""), false),
        (one(), REPAIR, false),
        (one(), apply(100, LINK), true),
        (shaped(), apply(100, ""), true),
        (shaped(), set_weight("a", 7, None), true),
        (empty(), Request::Remove, true),
        (one().with_interrupted_repair(), REPAIR, true),
        (damaged(), apply(100, ""), true),
        (unreadable(), apply(100, ""), true),
    ];
    for (row, (world, request, expected)) in cases.into_iter().enumerate() {
        assert_eq!(
            world.decide(&request).unwrap().scope.network,
            expected,
            "row {row}"
        );
    }
}

#[test]
fn gpus_are_released_and_looked_at_only_when_they_must_be() {
    let plain = || one().with_a_gpu_in_the_ledger();
    let laid_out = || plain().then(apply(100, GPU));
    let unconfirmed = || plain().then(apply_pending(100, GPU)).after(MINUTE);
    let interrupted = || plain().with_interrupted_change();
    let by_policy = || Release::LaidOutBy(policy(100, GPU));
    let unassign = Request::Assign("role".into(), None);
    #[rustfmt::skip]
    let cases = [
        (plain(), apply(200, ""), Release::None, false),
        (one(), apply(100, GPU), Release::None, true),
        (laid_out(), apply(100, ""), Release::None, false),
        (one(), Request::Remove, Release::All, false),
        (plain(), Request::Remove, Release::All, true),
        (plain(), Request::Rollback, Release::All, true),
        (laid_out(), Request::Rollback, by_policy(), true),
        (unreadable().with_a_gpu_in_the_ledger(), Request::Rollback, Release::None, false),
        (unconfirmed(), REPAIR, by_policy(), true),
        (interrupted(), Request::Rollback, Release::FirstTouchedAt(1), true),
        (interrupted(), Request::Restore, Release::FirstTouchedAt(1), true),
        (interrupted(), REPAIR, Release::FirstTouchedAt(1), true),
        (interrupted(), apply(200, ""), Release::None, false),
        (laid_out().with_interrupted_repair(), REPAIR, Release::None, false),
        (laid_out(), REPAIR, Release::None, false),
        (laid_out(), Request::Repair { gpus: true }, Release::None, true),
        (plain(), Request::Repair { gpus: true }, Release::None, false),
        (laid_out(), Request::Restore, Release::None, true),
        (laid_out(), set_weight("a", 7, None), Release::None, false),
        (laid_out(), unassign, Release::None, false),
        (laid_out(), Request::Inspect { gpus: false }, Release::None, false),
        (plain(), Request::Inspect { gpus: true }, Release::None, true),
    ];
    for (row, (world, request, release, looks)) in cases.into_iter().enumerate() {
        let transition = world.decide(&request).unwrap();
        assert_eq!(transition.release, release, "row {row}");
        assert_eq!(transition.scope.gpus, looks, "row {row}");
    }
}

#[test]
fn a_part_that_is_left_out_is_neither_looked_at_nor_released() {
    let both = format!("{LINK}{GPU}");
    let world = one()
        .then(apply(100, &both))
        .then(apply_pending(200, &both));
    let world = world.with_a_gpu_in_the_ledger().after(MINUTE);
    let mut transition = world.decide(&REPAIR).unwrap();
    assert_ne!(transition.release, Release::None);

    assert!(transition.leave_out(Part::Gpus));
    assert!(transition.scope.network && !transition.scope.gpus);
    assert_eq!(transition.release, Release::None);
    assert!(!transition.leave_out(Part::Gpus));
    assert!(transition.leave_out(Part::Network) && !transition.scope.network);
}

#[test]
fn a_timed_weight_lasts_as_long_whatever_the_date_does() {
    const DAY: i64 = 86_400_000;
    // Each row has the minutes that pass, the jump of the date, whether the node then reboots and
    // runs for how many minutes, and whether a weight that was set for ten minutes still holds.
    let cases = [
        (9, -DAY, None, true),
        (10, -DAY, None, false),
        (9, DAY, None, true),
        (10, DAY, None, false),
        (5, 0, Some(4), true),
        (5, 0, Some(5), false),
        (5, -DAY, Some(9), true),
        (5, -DAY, Some(10), false),
    ];
    for (row, (minutes, jump, uptime, holds)) in cases.into_iter().enumerate() {
        let mut world = one().then(set_weight("a", 7, Some(10 * MINUTE)));
        world = world.after(minutes * MINUTE);
        world.now.unix_millis = world.now.unix_millis.saturating_add_signed(jump);
        if let Some(minutes) = uptime {
            world = world.rebooted().after(minutes * MINUTE);
        }
        let weight = weights_of(&world.decide(&REPAIR).unwrap())[0];
        assert_eq!(weight == 7, holds, "row {row}");
    }
}

#[test]
fn a_deadline_runs_from_the_commit_and_only_for_another_policy() {
    let world = one();
    let transition = world.decide(&apply_pending(200, "")).unwrap();
    let later = world.clone().after(10 * MINUTE);
    let state = transition
        .state_to_store(&world.stored, &[], later.now)
        .unwrap();
    let countdown = state
        .pending
        .unwrap()
        .countdown_at(world.stored.boot.id(), later.now);
    assert_eq!(countdown.seconds_left, 60.0);
    assert_eq!(countdown.until, "2001-09-09T01:57:40Z");

    let expired_weight = one().then(set_weight("a", 7, Some(MINUTE))).after(MINUTE);
    assert_eq!(
        next_state(&expired_weight, apply_pending(100, "")).pending,
        None
    );
}

#[test]
fn confirming_ends_the_wait_and_changes_nothing_else() {
    assert_eq!(transition::confirm(&two().stored.state).unwrap(), None);
    let confirmed = transition::confirm(&overdue().stored.state).unwrap();
    assert_eq!(confirmed, Some(two().stored.state));

    let too_late = transition::confirm(&next_state(&overdue(), REPAIR)).unwrap_err();
    assert_eq!(
        too_late.to_string(),
        "too late: the last apply was not confirmed, and was rolled back at 2001-09-09T01:47:40Z"
    );
}

#[test]
fn an_automatic_rollback_records_what_it_left_out() {
    let problems = |world: &World, request| {
        let transition = world.decide(&request).unwrap();
        let state = transition.state_to_store(&world.stored, &["no eth0".into()], world.now);
        state
            .unwrap()
            .auto_rollback
            .map(|rollback| rollback.problems.join("; "))
    };
    assert_eq!(problems(&overdue(), REPAIR).unwrap(), "no eth0");
    assert_eq!(problems(&overdue(), Request::Rollback), None);

    // The record outlasts a change of weights, and gains nothing from it. An apply ends it.
    let rolled_back = overdue().then(REPAIR);
    assert_eq!(
        problems(&rolled_back, set_weight("a", 7, None)).unwrap(),
        ""
    );
    let expired_weight = rolled_back
        .then(set_weight("a", 7, Some(MINUTE)))
        .after(MINUTE);
    assert_eq!(problems(&expired_weight, apply(100, "")), None);
}

#[test]
fn weights_from_before_a_pending_apply_come_back_and_later_ones_win() {
    let mut world = one()
        .then(set_weight("a", 7, None))
        .then(set_weight("b", 8, None))
        .then(apply_pending(200, ""))
        .then(Request::Weights(vec![edit("b", None, None)]));
    assert_eq!(weights_of(&world.decide(&REPAIR).unwrap()), [200, 10]);
    assert_eq!(
        weights_of(&world.decide(&Request::Restore).unwrap()),
        [7, 8]
    );
    world = world.then(set_weight("b", 9, None));
    assert_eq!(
        weights_of(&world.decide(&Request::Restore).unwrap()),
        [7, 9]
    );
}

#[test]
fn the_history_keeps_ten_policies_and_the_text_that_was_rolled_back() {
    let mut world = empty();
    for weight in 1..=12 {
        world = world.then(apply(weight, ""));
    }
    for weight in (2..12).rev() {
        assert_eq!(
            weights_of(&world.commit(&Request::Rollback).unwrap()),
            [weight, 10]
        );
        assert!(world.stored.state.has_rejected(&source(weight + 1, "")));
        assert!(!world.stored.state.has_rejected(&source(weight, "")));
    }
    assert!(world.decide(&Request::Rollback).is_err());
}

#[test]
fn an_assignment_replaces_only_its_own_cgroups() {
    let assign = |cgroup: &str, class: Option<&str>| {
        let assignment = class.map(|class| Assignment {
            cgroup: cgroup.into(),
            id: 1,
            class: class.into(),
        });
        Request::Assign(cgroup.into(), assignment)
    };
    let world = one()
        .then(assign("x", Some("a")))
        .then(assign("y", Some("a")));
    let cases = [
        (assign("z", Some("b")), "x=a y=a z=b", "z: add class b"),
        (assign("x", Some("b")), "y=a x=b", "x: change class a -> b"),
        (assign("y", Some("a")), "x=a y=a", ""),
        (assign("y", None), "x=a", "y: remove class a"),
        (assign("z", None), "x=a y=a", ""),
        (REPAIR, "x=a y=a", ""),
    ];
    for (request, expected, words) in cases {
        let transition = world.decide(&request).unwrap();
        let mut listed = Vec::new();
        for assignment in &transition.assigned.cgroups {
            listed.push(format!(
                "{}={}",
                assignment.cgroup.display(),
                assignment.class
            ));
        }
        assert_eq!(listed.join(" "), expected);
        let said = transition
            .assignment_change
            .map(|change| change.to_string());
        assert_eq!(said.unwrap_or_default(), words);
        assert!(transition.next.is_none());
    }
}

//! What holds of the next state after any sequence of requests, waits, crashes and reboots.

use super::fixtures::*;
use crate::reconcile::request::Request;
use crate::reconcile::transition::{self, Move};
use proptest::prelude::*;
use proptest::sample::select;
use std::time::Duration;

#[derive(Clone, Debug)]
enum Event {
    Request(Box<Request>),
    Confirm,
    Wait(Duration),
    Crash,
    Reboot,
}

fn any_request() -> impl Strategy<Value = Request> {
    select(vec![
        apply(100, ""),
        apply(200, LINK),
        apply(100, GPU),
        apply_pending(100, ""),
        apply_pending(300, GPU),
        Request::Remove,
        Request::Rollback,
        Request::Restore,
        Request::Repair { gpus: false },
        Request::Repair { gpus: true },
        Request::Inspect { gpus: true },
        set_weight("a", 7, None),
        set_weight("a", 8, Some(MINUTE)),
        set_weight("b", 9, Some(2 * MINUTE)),
        Request::Weights(vec![edit("a", None, None)]),
    ])
}

fn any_world() -> impl Strategy<Value = World> {
    let event = prop_oneof![
        10 => any_request().prop_map(|request| Event::Request(Box::new(request))),
        1 => Just(Event::Confirm),
        2 => select(vec![MINUTE / 2, MINUTE]).prop_map(Event::Wait),
        1 => Just(Event::Crash),
        1 => Just(Event::Reboot),
    ];
    prop::collection::vec(event, 0..10)
        .prop_map(|events| events.into_iter().fold(World::new(), play))
}

fn play(mut world: World, event: Event) -> World {
    match event {
        // A refused request leaves the world as it was.
        Event::Request(request) => _ = world.commit(&request),
        Event::Confirm => {
            if let Ok(Some(state)) = transition::confirm(&world.stored.state) {
                world.stored.state = state;
            }
        }
        Event::Wait(time) => return world.after(time),
        Event::Crash => return world.with_interrupted_change(),
        Event::Reboot => return world.rebooted(),
    }
    world
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn the_next_state_is_one_generation_on_and_holds_what_the_node_obeys(
        before in any_world(),
        request in any_request(),
    ) {
        let mut after = before.clone();
        let Ok(transition) = after.commit(&request) else { return Ok(()) };
        let old = &before.stored.state;
        let new = &after.stored.state;
        if transition.next.is_some() {
            prop_assert_eq!(new.generation, old.generation + 1);
        } else {
            prop_assert_eq!(new, old);
        }
        let in_force = after.decide(&Request::Inspect { gpus: false }).unwrap();
        prop_assert_eq!(in_force.policy, transition.policy);
        prop_assert_eq!(&new.overrides, &transition.overrides);

        match transition.movement {
            Move::Stay => {
                prop_assert_eq!(&new.current, &old.current);
                prop_assert_eq!(&new.history, &old.history);
                prop_assert_eq!(&new.pending, &old.pending);
            }
            Move::Advance => {
                prop_assert_eq!(new.history.last(), Some(&old.current));
                prop_assert_eq!(new.pending.is_some(), request.confirm_within().is_some());
            }
            Move::RollBack(_) => {
                prop_assert_eq!(old.history.split_last(), Some((&new.current, &new.history[..])));
                prop_assert_eq!(&new.pending, &None);
            }
        }
    }

    #[test]
    fn repeating_any_request_but_rollback_stores_nothing(
        mut world in any_world(),
        request in any_request(),
    ) {
        if !matches!(request, Request::Rollback) && world.commit(&request).is_ok() {
            prop_assert!(world.decide(&request).unwrap().next.is_none());
        }
    }

    #[test]
    fn an_unconfirmed_apply_leaves_the_policy_and_weights_that_it_found(
        world in any_world(),
        ending in select(vec![Request::Restore, Request::Repair { gpus: false }]),
    ) {
        let world = world.then(Request::Restore);
        let untouched = world.clone().after(MINUTE).then(Request::Restore).stored.state;
        let ended = world.then(apply_pending(999, LINK)).after(MINUTE).then(ending).stored.state;
        prop_assert_eq!(&ended.current, &untouched.current);
        prop_assert_eq!(&ended.overrides, &untouched.overrides);
        prop_assert!(ended.has_rejected(&source(999, LINK)));
        prop_assert!(transition::confirm(&ended).is_err());
    }

    #[test]
    fn nothing_is_pending_after_a_reboot_and_a_repair(world in any_world()) {
        let repaired = world.rebooted().then(Request::Repair { gpus: false });
        prop_assert_eq!(repaired.stored.state.pending, None);
    }
}

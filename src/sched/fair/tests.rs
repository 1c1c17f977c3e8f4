use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MS: i64 = MILLISECOND as i64;
const PIECE: Nanos = 400 * MICROSECOND;
const SERVER: Terms = Terms {
    urgent: true,
    weight: 100,
};
const TRAINER: Terms = Terms {
    urgent: false,
    weight: 10,
};

/// A client that wants the GPU, and whose class is `ahead` of the clock by that much GPU time.
fn claim(class: usize, terms: Terms, ahead: i64) -> Claim {
    let lead = span(ahead, terms.weight);
    Claim {
        class,
        terms,
        lead,
        progress: lead,
        lead_on_waking: lead.min(0),
        served: 0,
        wants: true,
        busy: 0,
        incumbent: false,
    }
}

fn server(ahead: i64) -> Claim {
    claim(0, SERVER, ahead)
}

fn trainer(ahead: i64) -> Claim {
    claim(1, TRAINER, ahead)
}

fn other_trainer(ahead: i64) -> Claim {
    claim(2, TRAINER, ahead)
}

fn incumbent(claim: Claim) -> Claim {
    Claim {
        incumbent: true,
        ..claim
    }
}

/// With so much of its lead still in flight.
fn busy(claim: Claim, time: i64) -> Claim {
    Claim {
        busy: time as Nanos,
        progress: claim.lead - span(time, claim.terms.weight),
        ..claim
    }
}

fn leaving(claim: Claim) -> Claim {
    Claim {
        wants: false,
        ..claim
    }
}

fn served(claim: Claim, served: i64) -> Claim {
    Claim { served, ..claim }
}

fn who_goes(claims: &[Claim], piece: Nanos) -> Vec<usize> {
    let goes = |me: &usize| claims[*me].wants && turn(claims, *me, piece) == Turn::Go;
    (0..claims.len()).filter(goes).collect()
}

#[test]
fn whose_turn_it_is() {
    let full = -(URGENT_CREDIT as i64);
    let second_server = |ahead| claim(3, SERVER, ahead);
    let cases: [(&str, &[Claim], &[usize]); 26] = [
        (
            "two trainers' pieces",
            &[server(99 * MS), trainer(7 * MS), other_trainer(0)],
            &[1, 2],
        ),
        (
            "one is owed far more",
            &[server(99 * MS), trainer(9 * MS), other_trainer(0)],
            &[2],
        ),
        ("a lone trainer", &[trainer(500 * MS)], &[0]),
        ("a server with credit", &[server(-MS), trainer(0)], &[0]),
        (
            "credit beats any claim",
            &[server(-MS), trainer(-40 * MS)],
            &[0],
        ),
        (
            "less than a piece is owed",
            &[server(3 * MS), trainer(0)],
            &[0],
        ),
        ("a piece is owed", &[server(5 * MS), trainer(0)], &[0, 1]),
        (
            "work in flight is not owed for yet",
            &[busy(server(12 * MS), 10 * MS), trainer(0)],
            &[0],
        ),
        (
            "pieces nearly fall short",
            &[server(75 * MS), trainer(0)],
            &[0, 1],
        ),
        ("pieces fall short", &[server(85 * MS), trainer(0)], &[1]),
        (
            "the trainer has had most of it",
            &[server(85 * MS), trainer(MS)],
            &[0, 1],
        ),
        (
            "a server's short queue",
            &[busy(server(100 * MS), 40 * MS), trainer(0)],
            &[0, 1],
        ),
        (
            "a server's deep queue",
            &[busy(server(150 * MS), 140 * MS), trainer(0)],
            &[1],
        ),
        (
            "a trainer that has gone",
            &[server(85 * MS), leaving(trainer(0))],
            &[0],
        ),
        (
            "a server's last work",
            &[leaving(busy(server(-MS), MS)), trainer(0)],
            &[],
        ),
        (
            "a server's last moment",
            &[leaving(busy(server(-MS), MS / 4)), trainer(0)],
            &[1],
        ),
        (
            "two servers with credit",
            &[server(-MS), second_server(full)],
            &[0, 1],
        ),
        (
            "a rested server and a spent one",
            &[server(MS), second_server(full)],
            &[0, 1],
        ),
        (
            "the rested one falls behind",
            &[server(9 * MS), second_server(full)],
            &[1],
        ),
        (
            "one class's servers",
            &[server(90 * MS), server(90 * MS)],
            &[0, 1],
        ),
        (
            "the trainer that is behind",
            &[trainer(MS), other_trainer(0)],
            &[1],
        ),
        (
            "a turn lasts",
            &[incumbent(trainer(9 * MS)), other_trainer(0)],
            &[0],
        ),
        (
            "a turn ends",
            &[incumbent(trainer(11 * MS)), other_trainer(0)],
            &[1],
        ),
        (
            "the last turn drains",
            &[busy(trainer(11 * MS), MS), other_trainer(0)],
            &[],
        ),
        (
            "a classmate's turn lasts",
            &[trainer(0), incumbent(served(trainer(0), 9 * MS))],
            &[1],
        ),
        (
            "classmates share pieces",
            &[server(5 * MS), served(trainer(0), MS), trainer(0)],
            &[0, 2],
        ),
    ];
    for (name, claims, expected) in cases {
        assert_eq!(who_goes(claims, PIECE), expected, "{name}");
    }
    assert_eq!(
        who_goes(&[server(MS), trainer(0)], 0),
        [0, 1],
        "a piece runs until it is paid"
    );
}

#[test]
fn a_waiter_sleeps_until_its_turn_could_come() {
    let wait = |claims: &[Claim]| match turn(claims, 1, PIECE) {
        Turn::Wait(time) => (time + 500) / MICROSECOND,
        Turn::Go => 0,
    };
    assert_eq!(wait(&[server(-20 * MS), trainer(0)]), 24_000);
    assert_eq!(wait(&[server(0), trainer(MS)]), 14_000);
    assert_eq!(
        wait(&[leaving(busy(server(-20 * MS), MS)), trainer(0)]),
        750
    );
    assert_eq!(
        wait(&[busy(trainer(20 * MS), 3 * MS), other_trainer(0)]),
        2750
    );
}

#[test]
fn what_a_class_keeps_when_it_wakes() {
    let cases = [
        ("a debt stays", TRAINER, 70, 1000, true, 70),
        (
            "a trainer saves nothing beside a server",
            TRAINER,
            -70,
            0,
            true,
            0,
        ),
        ("and a little among trainers", TRAINER, -70, 0, false, -50),
        (
            "a server's credit has a limit",
            SERVER,
            -9000,
            0,
            false,
            -2600,
        ),
        ("an idle GPU pays a debt", SERVER, 70, 30, false, 40),
        ("and earns a little", SERVER, 0, 1000, false, -50),
        ("and takes nothing", SERVER, -700, 1000, false, -700),
    ];
    for (name, terms, ahead, idle, urgent_present, expected) in cases {
        let lead = span(ahead * MS, terms.weight);
        let rest = Rest {
            length: LONGEST_PAUSE,
            device_idle: idle * MILLISECOND,
            urgent_present,
        };
        let woken = lead_on_waking(lead, terms, rest);
        assert_eq!(woken, span(expected * MS, terms.weight), "{name}");
    }
    let pause = Rest {
        length: MILLISECOND,
        device_idle: 0,
        urgent_present: false,
    };
    assert_eq!(
        lead_on_waking(trainer(-3000 * MS).lead, TRAINER, pause),
        trainer(-1000 * MS).lead
    );
}

#[test]
fn the_clock_follows_the_class_furthest_behind() {
    let trainer_time = |ms| span(ms * MS, TRAINER.weight);
    assert_eq!(clock_advance(&[]), 0);
    assert_eq!(
        clock_advance(&[server(-MS)]),
        0,
        "credit is spent even alone"
    );
    assert_eq!(clock_advance(&[server(0), trainer(3 * MS)]), 0);
    assert_eq!(
        clock_advance(&[trainer(5 * MS), other_trainer(3 * MS)]),
        trainer_time(3)
    );
    assert_eq!(
        clock_advance(&[busy(trainer(5 * MS), 4 * MS)]),
        trainer_time(1)
    );
    assert_eq!(clock_advance(&[trainer(-MS)]), 0);
    let spending = Claim {
        lead_on_waking: server(-600 * MS).lead,
        ..server(-100 * MS)
    };
    assert_eq!(
        clock_advance(&[spending, trainer(900 * MS)]),
        trainer_time(50)
    );
}

#[test]
fn a_loan_is_repaid_slowly_and_never_overpaid() {
    let cases = [
        (0, 600, 0),
        (0, -600, 0),
        (5000, 600, 100),
        (40, 600, 40),
        (5000, -600, -100),
    ];
    for (borrowed, cost, expected) in cases {
        assert_eq!(repayment(borrowed, cost), expected, "{borrowed} {cost}");
    }
}

/// Up to eight waiting clients of up to four classes, with nothing in flight.
fn waiting_clients() -> impl Strategy<Value = Vec<Claim>> {
    let weight = prop_oneof![1..20u64, 1..=10_000u64];
    let ahead = prop_oneof![-3000 * MS..3000 * MS, -20 * MS..20 * MS, Just(0)];
    let classes = prop::collection::vec((any::<bool>(), weight, ahead), 4);
    let clients = prop::collection::vec((0..4usize, -20 * MS..20 * MS), 1..8);
    (classes, clients, 0..9usize).prop_map(|(classes, clients, last)| {
        let mut claims = Vec::new();
        for (index, (class, served)) in clients.into_iter().enumerate() {
            let (urgent, weight, ahead) = classes[class];
            // A background class is behind the clock only where no urgent one is present.
            let claim = claim(
                class,
                Terms { urgent, weight },
                if urgent { ahead } else { ahead.abs() },
            );
            claims.push(Claim {
                served,
                incumbent: index == last,
                ..claim
            });
        }
        claims
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_idle_gpu_is_always_somebodys(claims in waiting_clients(), piece in 0..4 * MILLISECOND) {
        prop_assert!(!who_goes(&claims, piece).is_empty());
    }

    #[test]
    fn a_server_within_its_share_never_waits(claims in waiting_clients()) {
        let going = who_goes(&claims, PIECE);
        for (index, claim) in claims.iter().enumerate() {
            prop_assert!(!claim.has_credit() || going.contains(&index));
        }
    }

    #[test]
    fn trainers_go_one_at_a_time(claims in waiting_clients()) {
        let trainers: Vec<Claim> = claims.into_iter().filter(|claim| !claim.terms.urgent).collect();
        prop_assert!(who_goes(&trainers, PIECE).len() <= 1);
    }
}

#[test]
fn a_server_that_wants_nothing_more_is_serving_until_its_work_has_nearly_drained() {
    let draining = |left| busy(leaving(server(-MS)), left).is_serving();
    let lookahead = LOOKAHEAD as i64;
    assert_eq!(
        [0, lookahead, lookahead + 1].map(draining),
        [false, false, true]
    );
    assert_eq!(
        [-1, 0].map(|ahead| server(ahead).has_credit()),
        [true, false]
    );
}

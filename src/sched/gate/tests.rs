//! The gate's decisions, one at a time, with the clock and the GPU's answers in the test's hands.

use super::costs::{Confidence, Sample};
use super::release::DEADLINE;
use super::*;
use crate::sched::SECOND;
use crate::sched::board::{LEASE, Table};
use crate::sched::control::{Class, Control};
use crate::sched::fair::SHORT_CREDIT;
use crate::sched::shared::Mapped;
use std::sync::atomic::Ordering::Relaxed;

const US: Nanos = MICROSECOND;
const MS: Nanos = MILLISECOND;
const START: Nanos = 100 * SECOND;
const SERVER: usize = 0;
const TRAINER: usize = 1;

struct Node {
    control: &'static Control,
    table: &'static Table,
    classes: [Class; 2],
}

impl Node {
    fn new(device_gate: bool) -> Self {
        let classes = [
            Class::new("server", 100, true),
            Class::new("trainer", 10, false),
        ];
        let classes = classes.map(|class| Class {
            device_gate,
            ..class
        });
        let control = Mapped::<Control>::private().unwrap().leak();
        control.publish(&classes);
        Self {
            control,
            table: Mapped::<Table>::private().unwrap().leak(),
            classes,
        }
    }

    fn join(&self, class: usize) -> Gate<'static, ()> {
        let seat = Seat::new(
            self.control,
            self.table,
            [1; 16],
            self.classes[class].key,
            1 + class as u64,
        );
        let mut gate = Gate::new(seat, START);
        // Kernels are named by their lengths, and these are known.
        for length in [20 * US, 100 * US, MS, 120 * MS] {
            for _ in 0..3 {
                gate.costs.learn(kernel(length).kind, Sample::Exact(length));
            }
        }
        gate.probes.taken(START);
        gate
    }

    /// The trainer's GPU time as it has been charged, and as `status` sees it.
    fn accounts(&self) -> (Nanos, Nanos) {
        let board = &self.table.boards[0];
        let slot = board
            .slots
            .iter()
            .find(|slot| slot.owner.load(Relaxed) == 1 + TRAINER as u64);
        (
            slot.unwrap().served.load(Relaxed),
            board.accounts[TRAINER].used.load(Relaxed),
        )
    }
}

fn kernel(length: Nanos) -> Launch {
    Launch {
        stream: 1,
        kind: Kind::new(length, &[1, 1, 1]),
        collective: false,
    }
}

fn try_launch(
    gate: &mut Gate<()>,
    now: Nanos,
    launch: Launch,
    attempts: &mut Attempts,
) -> Option<Ticket> {
    // A wait of no time asks only for a fresh reading.
    let admission = match gate.admit(now, &launch, attempts) {
        Admission::Wait(0) => gate.admit(now, &launch, attempts),
        admission => admission,
    };
    let Admission::Go(ticket) = admission else {
        return None;
    };
    if ticket.events != Events::None {
        gate.launched(now, ticket, Some(()));
    }
    Some(ticket)
}

fn launch(gate: &mut Gate<()>, now: Nanos, launch: Launch) -> Option<Ticket> {
    try_launch(gate, now, launch, &mut Attempts::default())
}

/// How many go at once before one has to wait.
fn fill(gate: &mut Gate<()>, now: Nanos, same: Launch) -> usize {
    (0..100_000)
        .take_while(|_| launch(gate, now, same).is_some())
        .count()
}

fn ended(began: Option<Nanos>, ended: Nanos) -> Reading {
    Reading::Ended { began, ended }
}

#[test]
fn how_much_a_program_may_queue_depends_on_its_company() {
    let cases = [
        ("alone", false, false, 20 * US, 200 * MS..=205 * MS),
        ("beside a server", false, true, 20 * US, 480 * US..=700 * US),
        (
            "beside a server, with long kernels",
            false,
            true,
            MS,
            MS..=MS,
        ),
        ("behind a door", true, true, 20 * US, 200 * MS..=201 * MS),
        (
            "alone, with very long kernels",
            false,
            false,
            120 * MS,
            240 * MS..=240 * MS,
        ),
    ];
    for (name, device_gate, with_server, length, expected) in cases {
        let node = Node::new(device_gate);
        let _server = with_server.then(|| node.join(SERVER));
        let queued = fill(&mut node.join(TRAINER), START, kernel(length)) as u64 * length;
        assert!(expected.contains(&queued), "{name}: {queued}");
    }
}

#[test]
fn work_never_seen_before_goes_a_little_at_a_time() {
    let node = Node::new(false);
    assert_eq!(fill(&mut node.join(TRAINER), START, kernel(7)), 4);
    let mut server = node.join(SERVER);
    assert_eq!(fill(&mut node.join(TRAINER), START, kernel(7)), 1);
    assert_eq!(fill(&mut server, START, kernel(7)), 64);
}

#[test]
fn few_launches_need_an_event_or_the_queue() {
    let node = Node::new(false);
    let _trainer = node.join(TRAINER);
    let mut server = node.join(SERVER);
    let mut joined = 0;
    let mut events = 0;
    for number in 0..1000 {
        if server.join(START + number * US, &kernel(20 * US)) {
            joined += 1;
            continue;
        }
        events += match launch(&mut server, START + number * US, kernel(20 * US))
            .unwrap()
            .events
        {
            Events::None => 0,
            Events::After => 1,
            Events::BeforeAndAfter => 2,
        };
    }
    assert!(
        joined > 900 && (38..=55).contains(&events),
        "{joined} {events}"
    );
}

#[test]
fn a_trainer_waits_for_a_server_until_its_grace_period_ends() {
    let node = Node::new(false);
    let mut server = node.join(SERVER);
    let mut trainer = node.join(TRAINER);
    launch(&mut trainer, START, kernel(20 * US)).unwrap();
    server.seat.charge(START, -50 * MS as i64);
    let request = launch(&mut server, START, kernel(MS)).unwrap();
    assert!(
        !trainer.join(START, &kernel(20 * US)),
        "the bell closes the open batch"
    );

    let mut attempts = Attempts::default();
    let mut trainer_goes =
        |now| try_launch(&mut trainer, now, kernel(20 * US), &mut attempts).is_some();
    assert!(!trainer_goes(START + 2 * MS), "late work still counts");
    server.observe(START + 2 * MS, request.batch, ended(None, START + 2 * MS));
    assert_eq!(server.tend(START + 2 * MS), 550 * US);
    assert!(!trainer_goes(START + 2500 * US));
    let rings = server.rings();
    server.tend(START + 2550 * US);
    assert!(server.rings() != rings && trainer_goes(START + 2550 * US));
}

#[test]
fn a_server_shuts_the_door_and_its_silence_opens_it() {
    let node = Node::new(true);
    let mut server = node.join(SERVER);
    let mut trainer = node.join(TRAINER);
    for _ in 0..20 {
        assert!(launch(&mut trainer, START, kernel(MS)).unwrap().door);
    }
    assert_eq!((trainer.door(), node.accounts().0), (9, 9 * MS));

    assert!(!launch(&mut server, START, kernel(MS)).unwrap().door);
    server.seat.charge(START, -50 * MS as i64);
    trainer.tend(START);
    assert_eq!(
        (trainer.door(), node.accounts().0),
        (1, MS),
        "all but the oldest are recalled"
    );
    assert!(
        launch(&mut trainer, START, kernel(MS)).is_some(),
        "the thread runs on"
    );

    // The second had passed already.
    trainer.observe(START + MS, 1, ended(None, START + MS));
    trainer.observe(START + 2 * MS, 2, ended(None, START + 2 * MS));
    trainer.marks(START + LEASE);
    trainer.tend(START + LEASE);
    assert_eq!((trainer.door(), node.accounts()), (2, (2 * MS, 2 * MS)));
    // The server has been killed or stopped.
    trainer.tend(START + LEASE + 1);
    assert_eq!(trainer.door(), 11);
    assert_eq!(
        (trainer.abandon(START + LEASE + 1).len(), trainer.door()),
        (19, 21)
    );
}

/// Loading a kernel can wait for the GPU to drain, and keep the reader out of the driver meanwhile.
#[test]
fn the_door_opens_and_the_turn_ends_with_no_mark_ever_read() {
    let node = Node::new(true);
    let mut server = node.join(SERVER);
    let mut trainer = node.join(TRAINER);
    launch(&mut server, START, kernel(120 * MS)).unwrap();
    for length in [7, 8, 9] {
        launch(&mut trainer, START, kernel(length)).unwrap();
    }
    for now in (START..START + 100 * MS).step_by(MS as usize) {
        server.marks(now);
        server.tend(now);
        trainer.tend(now);
    }
    assert_eq!(trainer.door(), 3);
    assert!(!server.seat.company().wants);
}

#[test]
fn a_hold_stops_the_thread_drains_the_door_and_spares_collectives() {
    let node = Node::new(true);
    let _server = node.join(SERVER);
    let mut trainer = node.join(TRAINER);
    for _ in 0..20 {
        launch(&mut trainer, START, kernel(MS)).unwrap();
    }
    launch(&mut trainer, START, kernel(20 * US)).unwrap();
    node.control.hold(TRAINER, START + 10 * SECOND);
    assert!(!trainer.join(START, &kernel(20 * US)));
    assert!(
        launch(
            &mut trainer,
            START,
            Launch {
                collective: true,
                ..kernel(MS)
            }
        )
        .is_some()
    );
    assert_eq!(trainer.door(), 22);
    let mut attempts = Attempts::default();
    for now in [START, START + 9 * SECOND] {
        assert!(try_launch(&mut trainer, now, kernel(MS), &mut attempts).is_none());
    }
}

#[test]
fn long_work_pays_as_it_runs_and_settles_at_its_end() {
    let node = Node::new(false);
    let mut trainer = node.join(TRAINER);
    let ticket = launch(&mut trainer, START, kernel(7)).unwrap();
    trainer.observe(START + 25 * MS, ticket.batch, Reading::Running);
    assert_eq!(node.accounts(), (20 * MS, 20 * MS));
    trainer.observe(
        START + 29 * MS,
        ticket.batch,
        ended(Some(START), START + 28 * MS),
    );
    assert_eq!(node.accounts(), (28 * MS, 28 * MS));
    assert_eq!(trainer.costs.predict(kernel(7).kind).cost, 28 * MS);
    assert_eq!(
        node.table.boards[0].accounts[TRAINER].longest_lately(START + SECOND),
        Some(28 * MS)
    );
}

#[test]
fn a_class_pays_for_neither_overlap_nor_a_neighbours_slices() {
    let node = Node::new(false);
    let mut trainer = node.join(TRAINER);
    let tickets = [1, 2].map(|stream| {
        launch(
            &mut trainer,
            START,
            Launch {
                stream,
                ..kernel(7)
            },
        )
        .unwrap()
    });
    for (ticket, end) in tickets.iter().zip([3 * MS, 4 * MS]) {
        trainer.observe(START + end, ticket.batch, ended(Some(START), START + end));
    }
    assert_eq!(node.accounts(), (4 * MS, 4 * MS));

    // Known work keeps its prediction, and new work gets about half of the time that it shared.
    for (length, expected) in [(MS, MS), (9, 5500 * US)] {
        let node = Node::new(false);
        let mut server = node.join(SERVER);
        let mut trainer = node.join(TRAINER);
        let ticket = launch(&mut trainer, START, kernel(length)).unwrap();
        launch(&mut server, START, kernel(120 * MS)).unwrap();
        trainer.tend(START);
        let began = trainer.flight.last().probe.map(|_| START);
        trainer.observe(START + 10 * MS, ticket.batch, ended(began, START + 10 * MS));
        assert_eq!(node.accounts(), (expected, expected));
    }
}

#[test]
fn time_in_a_slow_launch_call_is_not_the_kernels() {
    let node = Node::new(false);
    let mut trainer = node.join(TRAINER);
    let Admission::Go(ticket) = trainer.admit(START, &kernel(7), &mut Attempts::default()) else {
        panic!()
    };
    trainer.launched(START + 20 * MS, ticket, Some(()));
    trainer.observe(
        START + 21 * MS,
        ticket.batch,
        ended(Some(START), START + 20 * MS + 30 * US),
    );
    assert_eq!(node.accounts(), (30 * US, 30 * US));
    assert_eq!(
        trainer.costs.predict(kernel(7).kind).confidence,
        Confidence::Unknown
    );
}

#[test]
fn a_kernel_that_waits_for_a_later_launch_gets_it() {
    let node = Node::new(false);
    let mut trainer = node.join(TRAINER);
    fill(&mut trainer, START, kernel(7));
    let mut passed_at = |now, stream| {
        trainer.observe(now, 1, Reading::Running);
        let same = Launch {
            stream,
            ..kernel(7)
        };
        fill(&mut trainer, now, same)
    };
    assert_eq!(passed_at(START + 10 * MS, 2), 0);
    assert_eq!(
        passed_at(START + 30 * MS, 2),
        4,
        "another stream need not wait long"
    );
    assert_eq!(passed_at(START + SECOND, 1), 0);
    assert_eq!(passed_at(START + 2100 * MS, 1), 1);
    assert_eq!(passed_at(START + 3100 * MS, 1), 15);
}

#[test]
fn a_stalled_kernels_debt_does_not_hold_back_the_launch_that_it_waits_for() {
    let node = Node::new(false);
    let mut server = node.join(SERVER);
    let mut trainer = node.join(TRAINER);
    launch(&mut trainer, START, kernel(7)).unwrap();
    launch(&mut server, START, kernel(7)).unwrap();
    let mut attempts = Attempts::default();
    let mut times = (START..START + 10 * SECOND).step_by(10 * MS as usize);
    let went = times.find(|now| {
        for gate in [&mut server, &mut trainer] {
            gate.marks(*now);
            gate.observe(*now, 1, Reading::Running);
            gate.tend(*now);
        }
        try_launch(&mut trainer, *now, kernel(7), &mut attempts).is_some()
    });
    assert_eq!(went, Some(START + 2010 * MS));
}

#[test]
fn no_launch_waits_for_ever_behind_a_rival_but_long_work_is_waited_out() {
    for (longest_unpaid, patience) in [(0, DEADLINE), (10 * MS, DEADLINE + 1280 * MS)] {
        let node = Node::new(false);
        let mut server = node.join(SERVER);
        let mut trainer = node.join(TRAINER);
        trainer.longest_unpaid = longest_unpaid;
        launch(&mut server, START, kernel(MS)).unwrap();
        server.seat.charge(START, -50 * MS as i64);
        let mut attempts = Attempts::default();
        let mut times = (START..START + 10 * SECOND).step_by(10 * MS as usize);
        let went = times.find(|now| {
            server.marks(*now);
            server.tend(*now);
            try_launch(&mut trainer, *now, kernel(MS), &mut attempts).is_some()
        });
        assert_eq!(went, Some(START + patience));
    }
}

#[test]
fn costs_are_learnt_by_shape_and_guessed_for_a_new_one() {
    let mut costs = Costs::default();
    let shape = |blocks| Kind::new(9, &[blocks, 1, 1, 128, 1, 1]);
    let predict = |costs: &Costs, blocks| {
        let prediction = costs.predict(shape(blocks));
        (prediction.cost / US, prediction.confidence)
    };
    assert_eq!(predict(&costs, 10), (100, Confidence::Unknown));
    costs.learn(shape(10), Sample::Exact(30 * US));
    costs.learn(shape(10), Sample::Exact(50 * US));
    assert_eq!(predict(&costs, 10), (40, Confidence::Rough));
    costs.learn(shape(10), Sample::Exact(70 * US));
    assert_eq!(predict(&costs, 10), (50, Confidence::Known));
    for (blocks, expected) in [(5, 50), (40, 200), (4000, 1000)] {
        assert_eq!(predict(&costs, blocks), (expected, Confidence::Rough));
    }
    costs.learn(shape(10), Sample::Exact(9950 * US));
    assert_eq!(
        predict(&costs, 10),
        (5000, Confidence::Rough),
        "a great change is believed quickly"
    );
}

#[test]
fn an_exact_sample_replaces_those_from_a_crowd() {
    let mut costs = Costs::default();
    let kind = kernel(7).kind;
    let mut learn = |sample| {
        costs.learn(kind, sample);
        (costs.predict(kind).cost / US, costs.predict(kind).exact)
    };
    assert_eq!(learn(Sample::Shared(2 * MS)), (2000, false));
    assert_eq!(learn(Sample::Shared(4 * MS)), (3000, false));
    assert_eq!(learn(Sample::Exact(2500 * US)), (2500, true));
    assert_eq!(learn(Sample::Shared(3500 * US)), (3000, true));
}

/// Whatever the order of launches, readings and a neighbour's requests, the books balance, and the
/// door never stands beyond the last batch.
#[test]
fn what_is_charged_is_what_is_reported_once_everything_has_ended() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let node = Node::new(random.bool());
        let mut server = node.join(SERVER);
        let mut trainer = node.join(TRAINER);
        let mut attempts = Attempts::default();
        let mut now = START;
        let mut last_batch = 0;
        // A client that never rests is never brought up to its classmates, which would count too.
        trainer.waiting = 1;
        for _ in 0..300 {
            now += random.u64(..100) * US;
            let length = [7, 20 * US, 100 * US, MS][random.usize(..4)];
            match random.u8(..10) {
                0 => server.seat.show(
                    now,
                    Activity {
                        wants_until: now + MS,
                        ..Activity::default()
                    },
                ),
                1 => _ = trainer.tend(now),
                2..5 => {
                    for (batch, ()) in trainer.marks(now) {
                        let reading = if random.bool() {
                            Reading::Running
                        } else {
                            ended(None, now)
                        };
                        trainer.observe(now, batch, reading);
                    }
                }
                _ => {
                    let next = Launch {
                        stream: random.u64(..3),
                        collective: random.u8(..20) == 0,
                        ..kernel(length)
                    };
                    if let Some(ticket) = try_launch(&mut trainer, now, next, &mut attempts) {
                        last_batch = ticket.batch;
                        attempts = Attempts::default();
                    }
                }
            }
            assert!(u64::from(trainer.door()) <= last_batch, "seed {seed}");
        }
        trainer.abandon(now);
        let (charged, used) = node.accounts();
        assert_eq!(u64::from(trainer.door()), last_batch, "seed {seed}");
        assert!(used > 0 && used <= now - START, "seed {seed}: {used}");
        assert_eq!(charged, used, "seed {seed}");
    }
}

#[test]
fn a_tight_window_is_not_filled_on_an_old_reading() {
    let asks = |with_server: bool, age| {
        let node = Node::new(false);
        let _server = with_server.then(|| node.join(SERVER));
        let mut trainer = node.join(TRAINER);
        launch(&mut trainer, START, kernel(MS)).unwrap();
        let now = START + 2 * MS;
        trainer.marks(now - age);
        let admission = trainer.admit(now, &kernel(20 * US), &mut Attempts::default());
        matches!(admission, Admission::Wait(0))
    };
    assert!(asks(true, SHORTEST_SLEEP + 1));
    assert!(!asks(true, SHORTEST_SLEEP));
    assert!(!asks(false, MS));
}

#[test]
fn a_thread_does_not_overtake_batches_at_a_door_that_was_given_up() {
    let node = Node::new(true);
    let _server = node.join(SERVER);
    let mut trainer = node.join(TRAINER);
    for _ in 0..20 {
        launch(&mut trainer, START, kernel(MS)).unwrap();
    }
    trainer.give_up_door();
    let admission = trainer.admit(START, &kernel(20 * US), &mut Attempts::default());
    assert!(matches!(admission, Admission::Wait(BUSY_TEND)));
}

#[test]
fn a_held_thread_sleeps() {
    let node = Node::new(false);
    let mut trainer = node.join(TRAINER);
    node.control.hold(TRAINER, START + SECOND);
    let admission = trainer.admit(START, &kernel(MS), &mut Attempts::default());
    assert!(matches!(admission, Admission::Wait(time) if time == 5 * MS));
}

#[test]
fn beside_a_busy_server_a_trainer_waits_until_it_is_owed_a_whole_piece() {
    // At weights of 10 to 1, a piece of 400 µs is owed once the server has used 4 ms past its credit.
    for (served, goes) in [(3900 * US, false), (4100 * US, true)] {
        let node = Node::new(false);
        let mut server = node.join(SERVER);
        let mut trainer = node.join(TRAINER);
        launch(&mut server, START, kernel(MS)).unwrap();
        let mut attempts = Attempts::default();
        assert!(try_launch(&mut trainer, START, kernel(20 * US), &mut attempts).is_none());
        server.seat.charge(START, (SHORT_CREDIT + served) as i64);
        let ticket = try_launch(&mut trainer, START, kernel(20 * US), &mut attempts);
        assert_eq!(ticket.is_some(), goes, "{served}");
    }
}

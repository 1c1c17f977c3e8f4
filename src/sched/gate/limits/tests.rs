use super::*;

const US: Nanos = MICROSECOND;
const MS: Nanos = MILLISECOND;

/// `words` are the fields that are true of the neighbours.
fn company(words: &str) -> Company {
    Company {
        present: !words.is_empty(),
        urgent: words.contains("urgent"),
        serving: words.contains("serving"),
        wanted_lately: words.contains("lately"),
        ..Company::default()
    }
}

/// One stream, with this much left, of which its running kernel has `running`.
fn in_flight(remaining: Nanos, running: Nanos) -> Forecast {
    Forecast {
        remaining,
        streams: 1,
        running,
        longest_running: running,
        ..Forecast::default()
    }
}

/// These are the manual's figures.
#[test]
fn the_window_and_the_batch_depend_on_the_company() {
    #[rustfmt::skip]
    let cases = [
        // urgent, door, company            window,   batch,    its age, unknown
        (true,  false, "",                  200 * MS, 4 * MS,   4 * MS,  64),
        (true,  false, "idle",              200 * MS, 500 * US, 2 * MS,  64),
        (false, false, "",                  200 * MS, 4 * MS,   4 * MS,  4),
        (false, false, "urgent serving",    2 * MS,   200 * US, 2 * MS,  1),
        (false, true,  "urgent",            8 * MS,   200 * US, 2 * MS,  4),
        (false, false, "urgent",            500 * US, 200 * US, 2 * MS,  1),
        (false, true,  "lately",            4 * MS,   MS,       2 * MS,  1),
        (false, false, "idle",              20 * MS,  MS,       2 * MS,  1),
    ];
    for (urgent, door, words, window, batch, age, unknown) in cases {
        let limits = Limits::of(urgent, company(words), door);
        assert_eq!(
            (
                limits.window,
                limits.batch,
                limits.batch_age,
                limits.unknown
            ),
            (window, batch, age, unknown),
            "{words}"
        );
        assert_eq!(limits.is_tight(), window == 500 * US, "{words}");
    }
}

#[test]
fn beside_an_idle_server_a_launch_waits_until_little_would_be_left_behind_a_request() {
    let limits = Limits::of(false, company("urgent"), false);
    let late = |forecast| Forecast {
        long_work_is_late: true,
        overdue: 64 * MS,
        ..forecast
    };
    let two_streams = Forecast {
        streams: 2,
        ..in_flight(880 * US, 20 * US)
    };
    #[rustfmt::skip]
    let cases = [
        ("a short kernel fits",        in_flight(480 * US, 20 * US),    20 * US,   None),
        ("the window is full",         in_flight(580 * US, 20 * US),    20 * US,   Some(100 * US)),
        ("streams drain together",     two_streams,                     20 * US,   Some(200 * US)),
        ("a long one goes just in time", in_flight(330 * US, 20 * US),  MS,        Some(200 * US)),
        ("an eighth may follow",       in_flight(8500 * US, 8 * MS),    500 * US,  None),
        ("but no more",                in_flight(8600 * US, 8 * MS),    500 * US,  Some(8470 * US)),
        ("and at most three windows",  in_flight(81 * MS, 80 * MS),     500 * US,  None),
        ("however long the kernel",    in_flight(81100 * US, 80 * MS),  500 * US,  Some(80970 * US)),
        ("long work waits for late",   late(in_flight(0, 0)),           2001 * US, Some(MS)),
        ("short work does not",        late(in_flight(0, 0)),           2 * MS,    None),
        ("nor long work otherwise",    in_flight(0, 0),                 3 * MS,    None),
        ("late work is polled slowly", late(in_flight(580 * US, 0)),    20 * US,   Some(MS)),
    ];
    for (name, forecast, next, wait) in cases {
        assert_eq!(limits.wait_for_room(&forecast, next), wait, "{name}");
    }
    let roomy = Limits::of(false, company("idle"), false);
    assert_eq!(roomy.wait_for_room(&late(in_flight(0, 0)), SECOND), None);
}

#[test]
fn behind_the_door_queued_work_counts_and_a_shut_door_is_polled_slowly() {
    let limits = Limits::of(false, company("urgent"), true).behind_door();
    let queued = |released: Forecast, queued, queued_unknown| Forecast {
        queued,
        queued_unknown,
        ..released
    };
    let nothing = Forecast::default();
    let crowded = Forecast {
        batches: MOST_BATCHES,
        ..nothing
    };
    for (forecast, wait) in [
        (queued(in_flight(8 * MS, 0), 192 * MS, 3), None),
        (queued(in_flight(8 * MS, 0), 195 * MS, 0), Some(3 * MS)),
        (queued(in_flight(8 * MS, 0), MS, 4), Some(0)),
        (queued(nothing, MS, 4), Some(MS)),
        (crowded, Some(0)),
    ] {
        assert_eq!(limits.wait_for_room(&forecast, MS), wait, "{forecast:?}");
    }
}

#[test]
fn the_door_tops_the_window_up_when_a_quarter_has_drained() {
    let limits = Limits::of(false, company("urgent"), true);
    let unknown = |unknown| Forecast {
        unknown,
        overdue: 128 * US,
        ..in_flight(MS, 0)
    };
    for (forecast, wait) in [
        (in_flight(8 * MS, 0), None),
        (in_flight(9 * MS, 0), Some(3 * MS)),
        (
            Forecast {
                streams: 2,
                ..in_flight(9 * MS, 0)
            },
            Some(1500 * US),
        ),
        (unknown(3), None),
        (unknown(4), Some(2 * US)),
    ] {
        assert_eq!(limits.wait_to_release(&forecast), wait, "{forecast:?}");
    }
}

#[test]
fn a_servers_pauses_are_worth_more_idle_time_than_a_trainers() {
    assert_eq!([true, false].map(pause_worth), [5 * MS, 300 * US]);
}

use super::*;
use crate::experiment::trace::{Action, MOST_STREAMS, Totals};
use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::io::Write;

fn kernel(name: &str, correlation: u64, stream: u64, ts: u64, dur: u64) -> Value {
    let args = json!({"device": 0, "stream": stream, "correlation": correlation, "grid": [8, 1, 1], "block": [64, 1, 1]});
    json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": ts, "dur": dur, "args": args})
}

fn copy(name: &str, correlation: u64, ts: u64, dur: u64) -> Value {
    with(
        kernel(name, correlation, 7, ts, dur),
        "/cat",
        json!("gpu_memcpy"),
    )
}

fn call(name: &str, correlation: u64, ts: u64, dur: u64) -> Value {
    let args = json!({"correlation": correlation});
    json!({"ph": "X", "cat": "cuda_runtime", "name": name, "pid": 9, "tid": 9, "ts": ts, "dur": dur, "args": args})
}

fn launch(correlation: u64, ts: u64) -> Value {
    call("cudaLaunchKernel", correlation, ts, 4)
}

fn step(ts: u64, dur: u64) -> Value {
    json!({"ph": "X", "cat": "user_annotation", "name": format!("ProfilerStep#{ts}"), "ts": ts, "dur": dur})
}

fn with(mut event: Value, pointer: &str, value: Value) -> Value {
    *event.pointer_mut(pointer).unwrap() = value;
    event
}

fn saved(events: &[Value]) -> String {
    serde_json::to_string_pretty(
        &json!({"schemaVersion": 1, "traceEvents": events, "traceName": "t"}),
    )
    .unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn profile(events: &[Value]) -> Profile {
    parse(saved(events).as_bytes(), LIMITS).unwrap()
}

/// Each step as `+GAP ACTION LENGTH @STREAM <AFTER`, in microseconds.
fn outline(profile: &Profile) -> Vec<String> {
    let describe = |call: &crate::experiment::trace::Call| {
        let action = match call.action {
            Action::Kernel { length, .. } => format!("kernel {}", length / 1000),
            Action::Graph { length, .. } => format!("graph {}", length / 1000),
            Action::Collective { length } => format!("collective {}", length / 1000),
            Action::Copy { length } => format!("copy {}", length / 1000),
            Action::SyncStream => "sync".into(),
            Action::SyncDevice => "sync-all".into(),
        };
        let stream = if call.stream == 0 {
            String::new()
        } else {
            format!(" @{}", call.stream)
        };
        let after = call
            .after
            .map_or(String::new(), |after| format!(" <{after}"));
        format!("+{} {action}{stream}{after}", call.gap / 1000)
    };
    profile
        .steps
        .iter()
        .map(|step| {
            step.calls
                .iter()
                .map(describe)
                .collect::<Vec<_>>()
                .join(", ")
        })
        .collect()
}

fn has_note(profile: &Profile, words: &str) -> bool {
    profile.notes.iter().any(|note| note.contains(words))
}

fn two_steps() -> Vec<Value> {
    vec![
        step(1000, 1000),
        launch(1, 1010),
        kernel("gemm", 1, 7, 1020, 500),
        launch(2, 1030),
        kernel("RCCL_AllReduce", 2, 7, 1520, 300),
        call("cudaStreamSynchronize", 3, 1040, 790),
        step(2000, 1000),
        with(step(2020, 100), "/cat", json!("gpu_user_annotation")),
        call("cudaMemcpyAsync", 4, 2010, 4),
        copy("Memcpy HtoD (Pinned -> Device)", 4, 2020, 30),
        call("cudaDeviceSynchronize", 5, 2020, 40),
        step(3000, 1000),
    ]
}

#[test]
fn steps_hold_the_hosts_own_time_and_no_waiting() {
    let profile = profile(&two_steps());
    assert_eq!(
        outline(&profile),
        [
            "+10 kernel 500, +16 collective 300, +6 sync",
            "+180 copy 30, +6 sync-all"
        ]
    );
    assert_eq!(
        profile.totals,
        Totals {
            kernels: 2,
            kernel_ms: 0.8,
            longest_ms: 0.5
        }
    );
    assert_eq!(profile.notes, [""; 0]);
}

#[test]
fn every_way_to_save_a_trace_reads_the_same() {
    let text = saved(&two_steps());
    let old_kineto = text
        .replace("\"kernel\"", "\"Kernel\"")
        .replace("cuda_runtime", "Runtime")
        .replace("gpu_memcpy", "Memcpy")
        .replace("\"user_annotation", "\"Operator")
        .replace("\"stream\": 7,", "")
        .replace("\"tid\": 7", "\"tid\": \"stream 7\"");
    let quote_numbers = |line: &str| match line.trim_end_matches(',').rsplit_once(' ') {
        Some((key, number)) if number.parse::<u64>().is_ok() => {
            format!(
                "{key} \"{number}\"{}",
                &line[key.len() + 1 + number.len()..]
            )
        }
        _ => line.to_owned(),
    };
    let (head, tail) = text.as_bytes().split_at(300);
    let reversed: Vec<_> = two_steps().into_iter().rev().collect();
    let forms: [(&str, Vec<u8>); 11] = [
        ("gzip", gzip(text.as_bytes())),
        ("gzip in two members", [gzip(head), gzip(tail)].concat()),
        (
            "byte order mark",
            gzip(format!("\u{feff}{text}").as_bytes()),
        ),
        (
            "UTF-16",
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        ("bare list", json!(two_steps()).to_string().into()),
        ("reversed", saved(&reversed).into()),
        ("old Kineto", old_kineto.into()),
        (
            "HIP",
            text.replace("\"name\": \"cuda", "\"name\": \"hip").into(),
        ),
        (
            "driver",
            text.replace("cuda_runtime", "cuda_driver")
                .replace("cudaDevice", "cuCtx")
                .into(),
        ),
        (
            "quoted numbers",
            text.lines().map(quote_numbers).collect::<String>().into(),
        ),
        (
            "not numbers",
            text.replace(
                "\"device\"",
                "\"a\": inf, \"b\": N/A, \"c\": -nan, \"d\": \"\t\\\"\", \"device\"",
            )
            .into(),
        ),
    ];
    for (form, bytes) in forms {
        assert_eq!(
            parse(&bytes[..], LIMITS).expect(form),
            profile(&two_steps()),
            "{form}"
        );
    }
}

#[test]
fn a_kind_follows_the_name_and_the_shape() {
    let wider = with(kernel("a", 3, 7, 200, 5), "/args/grid", json!([9, 1, 1]));
    let profile = profile(&[
        kernel("a", 1, 7, 0, 5),
        kernel("a", 2, 7, 100, 5),
        wider,
        kernel("b", 4, 7, 300, 5),
    ]);
    let same: Vec<_> = profile.steps[0]
        .calls
        .iter()
        .map(|call| call.action == profile.steps[0].calls[0].action)
        .collect();
    assert_eq!(same, [true, true, false, false]);
}

#[test]
fn a_graph_launch_is_one_call_as_long_as_the_gpu_was_busy() {
    let mut events = vec![
        kernel("a", 1, 7, 100, 50),
        kernel("b", 1, 8, 120, 50),
        kernel("nccl", 1, 7, 200, 10),
    ];
    assert_eq!(outline(&profile(&events)), ["+0 graph 80"]);
    events.extend([
        call("hipGraphLaunch", 1, 0, 300),
        launch(2, 310),
        kernel("c", 2, 7, 320, 5),
    ]);
    assert_eq!(outline(&profile(&events)), ["+0 graph 80, +306 kernel 5"]);
    assert_eq!(profile(&events).totals.kernels, 4);
}

#[test]
fn only_a_copy_that_blocks_is_followed_by_a_sync() {
    for (api, name, expected) in [
        (
            "cudaMemcpy",
            "Memcpy HtoD (Pinned -> Device)",
            "+0 copy 9, +0 sync",
        ),
        (
            "cudaMemcpyAsync",
            "Memcpy DtoH (Device -> Pageable)",
            "+0 copy 9, +0 sync",
        ),
        (
            "cudaMemcpyAsync",
            "Memcpy DtoH (Device -> Pinned)",
            "+0 copy 9",
        ),
        ("cudaMemcpy", "Memcpy DtoD (Device -> Device)", "+0 copy 9"),
    ] {
        assert_eq!(
            outline(&profile(&[call(api, 1, 0, 20), copy(name, 1, 5, 9)])),
            [expected],
            "{api} {name}"
        );
    }
}

#[test]
fn a_launch_that_met_a_full_queue_adds_no_gap() {
    let mut events = vec![
        launch(1, 0),
        call("cudaLaunchKernel", 2, 10, 5000),
        call("cudaEventRecord", 3, 5010, 900),
        launch(4, 5920),
    ];
    events.extend([
        kernel("a", 1, 7, 5, 6000),
        kernel("a", 2, 7, 6005, 10),
        kernel("a", 4, 7, 6015, 10),
    ]);
    assert_eq!(
        outline(&profile(&events)),
        ["+0 kernel 6000, +6 kernel 10, +14 kernel 10"]
    );
}

#[test]
fn threads_merge_and_a_wait_that_held_nothing_up_is_dropped() {
    let elsewhere = |event| with(event, "/tid", json!(10));
    let mut events = vec![
        launch(1, 0),
        elsewhere(call("cudaDeviceSynchronize", 2, 5, 500)),
        launch(3, 100),
        elsewhere(launch(4, 600)),
    ];
    events.extend([
        kernel("a", 1, 7, 5, 490),
        kernel("a", 3, 7, 495, 5),
        kernel("a", 4, 7, 610, 5),
    ]);
    assert_eq!(
        outline(&profile(&events)),
        ["+0 kernel 490, +96 kernel 5, +496 kernel 5"]
    );
}

#[test]
fn an_event_with_work_queued_behind_it_drains_no_stream() {
    let work = [
        launch(1, 0),
        kernel("a", 1, 7, 5, 500),
        launch(2, 10),
        kernel("a", 2, 7, 505, 500),
    ];
    let waiting = |dur| {
        outline(&profile(
            &[&work[..], &[call("cudaEventSynchronize", 3, 20, dur)]].concat(),
        ))
    };
    assert_eq!(waiting(490), ["+0 kernel 500, +6 kernel 500"]);
    assert_eq!(waiting(990), ["+0 kernel 500, +6 kernel 500, +6 sync"]);
}

#[test]
fn waits_between_streams_are_read_or_else_inferred() {
    let mut events = vec![
        launch(1, 0),
        launch(3, 10),
        launch(5, 20),
        call("cudaStreamSynchronize", 6, 30, 700),
    ];
    events.extend([
        kernel("a", 1, 7, 5, 300),
        kernel("a", 3, 7, 305, 300),
        kernel("b", 5, 20, 610, 50),
    ]);
    let inferred = profile(&events);
    assert_eq!(
        outline(&inferred),
        ["+0 kernel 300, +6 kernel 300, +6 kernel 50 @1 <1, +6 sync @1"]
    );
    assert!(has_note(&inferred, "inferred"));

    let wait = json!({"stream": 20, "correlation": 4, "wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 2});
    events.push(
        json!({"ph": "X", "cat": "cuda_sync", "name": "Stream Wait Event", "ts": 16, "args": wait}),
    );
    events.push(json!({"ph": "X", "cat": "cuda_sync", "name": "Stream Sync", "ts": 31, "args": {"stream": 7, "correlation": 6}}));
    let recorded = profile(&events);
    assert_eq!(
        outline(&recorded),
        ["+0 kernel 300, +6 kernel 300, +6 kernel 50 @1 <0, +6 sync"]
    );
    assert!(!has_note(&recorded, "inferred"));
}

#[test]
fn kernels_with_no_launch_keep_their_order_their_idle_time_and_their_steps() {
    let mut events = vec![
        kernel("a", 1, 7, 0, 100),
        kernel("a", 2, 7, 101, 99),
        kernel("a", 3, 7, 500, 50),
        kernel("a", 4, 7, 550, 9),
    ];
    assert_eq!(
        outline(&profile(&events)),
        ["+0 kernel 100, +0 kernel 99, +496 kernel 50, +0 kernel 9"]
    );
    assert!(has_note(&profile(&events), "4 of 4"));
    events.extend([step(0, 540), step(540, 100)]);
    assert_eq!(
        outline(&profile(&events)),
        [
            "+0 kernel 100, +0 kernel 99, +496 kernel 50",
            "+46 kernel 9"
        ]
    );
}

#[test]
fn the_busiest_gpu_is_replayed_and_all_are_counted() {
    let second = with(kernel("a", 2, 7, 30, 900), "/args/device", json!(3));
    let profile = profile(&[
        launch(1, 0),
        kernel("a", 1, 7, 5, 100),
        launch(2, 20),
        second,
    ]);
    assert_eq!(outline(&profile), ["+0 kernel 900"]);
    assert_eq!(
        profile.totals,
        Totals {
            kernels: 2,
            kernel_ms: 1.0,
            longest_ms: 0.9
        }
    );
    assert!(has_note(&profile, "GPU 3"));
}

#[test]
fn a_long_trace_is_counted_whole_and_replayed_from_its_start() {
    let mut events: Vec<_> = (0..50).map(|n| step(n * 400, 400)).collect();
    for n in (0..200).rev() {
        events.extend([
            launch(n + 1, n * 100),
            kernel("a", n + 1, 7, n * 100 + 5, 10),
        ]);
    }
    let profile = parse(
        saved(&events).as_bytes(),
        Limits {
            replayed: 10,
            ..LIMITS
        },
    )
    .unwrap();
    assert_eq!(profile.totals.kernels, 200);
    assert_eq!(profile.steps, self::profile(&events).steps[..2]);
    assert!(has_note(&profile, "only the start"));
}

#[test]
fn what_is_no_usable_trace_is_refused_with_its_cause() {
    let text = saved(&two_steps());
    let zipped = gzip(text.as_bytes());
    let lasting = |dur| saved(&[with(kernel("a", 1, 7, 0, 1), "/dur", dur)]).into_bytes();
    let mut corrupt = zipped.clone();
    corrupt[zipped.len() - 6] ^= 1;
    let cases: [(Vec<u8>, &str); 15] = [
        (saved(&[step(0, 10), launch(1, 0)]).into(), "no GPU work"),
        (Vec::new(), "empty"),
        (text[..text.len() / 2].into(), "cut short"),
        (zipped[..zipped.len() / 2].into(), "cut short"),
        (corrupt, "checksum"),
        ("time,class\n0,a\n".into(), "not JSON"),
        (text.repeat(2).into(), "not JSON"),
        ("{\"nodes\": []}".into(), "no traceEvents"),
        ("[1, 2]".into(), "not a profiler trace"),
        (lasting(json!(-1)), "`dur`"),
        (lasting(json!("soon")), "`dur`"),
        (lasting(json!(1e12)), "`dur`"),
        (format!("{{\"a\": {}", "[".repeat(200)).into(), "nested"),
        (vec![b' '; 17 << 20], "longer than the limit of 16 MiB"),
        (
            [
                gzip(b"[{\"name\": \""),
                gzip(&vec![b','; 1 << 20]).repeat(5000),
            ]
            .concat(),
            "limit of 200 times",
        ),
    ];
    for (bytes, cause) in cases {
        let refusal = parse(&bytes[..], LIMITS).unwrap_err();
        assert!(refusal.cause.contains(cause), "{refusal:?} lacks {cause}");
    }
    let cause = |limits| parse(text.as_bytes(), limits).unwrap_err().cause;
    assert!(
        cause(Limits {
            bytes: 100,
            ..LIMITS
        })
        .contains("larger than the limit of")
    );
    assert!(
        cause(Limits {
            events: 3,
            ..LIMITS
        })
        .contains("more than 3 events")
    );
    assert!(
        read(Path::new("/no/such.json"))
            .unwrap_err()
            .to_string()
            .starts_with("/no/such.json:1: cannot read it")
    );
}

fn any_event() -> impl Strategy<Value = Value> {
    let time = prop_oneof![9 => 0..3000u64, 1 => Just(3_999_999_000_000_000)];
    (0..9, 0..40u64, 0..200u64, time, 0..300u64).prop_map(|(sort, correlation, stream, ts, dur)| {
        match sort {
            0 => step(ts, dur * 5),
            1 => launch(correlation, ts),
            2 => call("cudaGraphLaunch", correlation, ts, dur),
            3 => call("cudaMemcpy", correlation, ts, dur),
            4 => call("cudaStreamSynchronize", correlation, ts, dur),
            _ => kernel("a", correlation, stream, ts, dur),
        }
    })
}

proptest! {
    #[test]
    fn any_events_in_any_order_give_steps_that_can_be_replayed(mut events in prop::collection::vec(any_event(), 0..250)) {
        events.push(kernel("a", 1, 7, 50, 5));
        let forwards = profile(&events);
        prop_assert!(!forwards.steps.is_empty());
        for step in &forwards.steps {
            prop_assert!(step.calls.iter().any(|call| !matches!(call.action, Action::SyncStream | Action::SyncDevice)));
            for (index, call) in step.calls.iter().enumerate() {
                prop_assert!(usize::from(call.stream) < MOST_STREAMS);
                if let Some(after) = call.after {
                    prop_assert_ne!(step.calls[..index][after as usize].stream, call.stream);
                }
            }
        }
        events.reverse();
        prop_assert_eq!(profile(&events), forwards);
    }
}

//! `simulate`, and `bench` against the fake driver.

use crate::rig::Node;
use crate::rig::cuda::WEIGHTS;
use serde_json::json;

const SCHEDULERS: [&str; 5] = ["alone", "fifo", "time-slice", "priority", "wfq"];

#[test]
fn both_report_five_schedulers_and_say_which_they_are() {
    let node = Node::with_cuda(WEIGHTS);
    for (command, simulated) in [("simulate", true), ("bench", false)] {
        let report = node
            .run(
                &format!("{command} - --json --duration 1s --rate 50 --step 20ms"),
                WEIGHTS,
            )
            .exits(0)
            .json();
        assert_eq!(report["simulated"], simulated);
        assert_eq!(
            report["results"]
                .as_object()
                .unwrap()
                .keys()
                .collect::<Vec<_>>(),
            SCHEDULERS
        );
        for classes in SCHEDULERS.map(|scheduler| &report["results"][scheduler]) {
            assert!(
                classes["inference"]["p99_ms"].as_f64() >= Some(3.9)
                    && classes["training"]["p99_ms"].is_null(),
                "{classes}"
            );
        }
        // A stall can take the whole of one scheduler's real second.
        for class in ["inference", "training"] {
            let done = |scheduler: &str| {
                report["results"][scheduler][class]["per_second"]
                    .as_f64()
                    .unwrap()
            };
            assert!(SCHEDULERS.map(done).iter().sum::<f64>() > 0.0, "{report}");
        }
    }
}

#[test]
fn a_seed_repeats_and_a_sweep_draws() {
    let node = Node::new();
    let run = |more: &str| {
        node.run(&format!("simulate - --duration 2s {more}"), WEIGHTS)
            .exits(0)
            .says("Simulated")
            .out
    };
    assert!(run("--seed 5") == run("--seed 5") && run("--seed 5") != run("--seed 6"));
    assert!(run(&format!("--svg {}", node.file("sweep.svg").display())).contains("100:1  █"));
    let svg = std::fs::read_to_string(node.file("sweep.svg")).unwrap();
    assert!(
        svg.contains("Simulated") && svg.matches("<circle").count() == 8 && !svg.contains("NaN")
    );
}

#[test]
fn arrivals_are_replayed_however_the_csv_is_written() {
    let node = Node::new();
    let replay = |csv: &str| {
        node.run(
            &format!("simulate - --json --arrivals {}", node.write("a.csv", csv)),
            WEIGHTS,
        )
    };
    let plain = replay("0\n0.001\n1\n").exits(0).json();
    assert_eq!(plain["results"]["alone"]["inference"]["p99_ms"], 7.0);
    let saved =
        "\u{feff}Class,Time,Cost Ms\r\ninference,101,4\r\n\r\n\"inference\", 100 ,\r\n,100.001,4";
    assert_eq!(replay(saved).exits(0).json(), plain);
    let wider = replay("# log\ntime;x\n0;a\n0,001;b\n1;c").exits(0);
    let wider = wider.says("a.csv: columns left out: \"x\"");
    assert_eq!(wider.json()["results"], plain["results"]);
    for (csv, words) in [
        ("0\nsoon", "a.csv:2: the time"),
        ("0\n#DIV/0!", "a.csv:2: the time"),
        ("0,nobody", "no such class"),
        ("0,,-1", "cost"),
        ("", "no arrivals"),
        ("0\n1e300", "over an hour"),
    ] {
        replay(csv).exits(2).says(words);
    }
}

#[test]
fn nonsense_is_bad_usage() {
    for flags in [
        "--rate 0",
        "--rate nan",
        "--step 0s",
        "--duration 2h",
        "--rate 100000 --duration 1h",
        "--sweep --backlogged",
    ] {
        Node::new()
            .run(&format!("simulate - {flags}"), WEIGHTS)
            .exits(2);
    }
}

/// A profiler trace of one step, in which each kernel is launched 10 us after the last.
fn trace(lengths_us: &[u64]) -> String {
    let mut events = Vec::new();
    let mut gpu_time = 0;
    for (index, length) in lengths_us.iter().enumerate() {
        let launched = 10 * index as u64;
        gpu_time = gpu_time.max(launched + 5);
        events.push(json!({
            "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1,
            "ts": launched, "dur": 4, "args": { "correlation": index + 1 },
        }));
        events.push(json!({
            "ph": "X", "cat": "kernel", "name": format!("kernel{length}"), "pid": 0, "tid": 7,
            "ts": gpu_time, "dur": length,
            "args": { "correlation": index + 1, "device": 0, "stream": 7 },
        }));
        gpu_time += length;
    }
    events.push(json!({
        "ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": 1, "tid": 1,
        "ts": 0, "dur": gpu_time,
    }));
    json!({ "traceEvents": events }).to_string()
}

#[test]
fn traces_say_whether_two_models_can_share_a_gpu() {
    let node = Node::new();
    let server = node.write("server.json", &trace(&[20, 80, 400].repeat(24)));
    let simulate = |trainer: &[u64], policy: &str, more: &str| {
        let trainer = node.write("trainer.json", &trace(trainer));
        let kernels = format!("--kernels inference={server} training={trainer}");
        node.run(
            &format!("simulate - {kernels} --duration 5s {more}"),
            policy,
        )
        .exits(0)
    };
    let short_kernels = [30, 300].repeat(100);
    for gate in ["host", "device"] {
        let policy = format!("gpu_gate = '{gate}'\n{WEIGHTS}");
        let report = simulate(&short_kernels, &policy, "--json")
            .says(gate)
            .json();
        assert_eq!(report["meets_slo"], true);
        assert_eq!(report["warnings"], json!([]));
        let totals = json!({ "kernels": 72, "kernel_ms": 12.0, "longest_ms": 0.4 });
        assert_eq!(report["traces"]["inference"], totals);
        let p50 = |scheduler: &str| {
            report["results"][scheduler]["inference"]["p50_ms"]
                .as_f64()
                .unwrap()
        };
        assert!(
            p50("wfq") < 1.1 * p50("alone") && p50("time-slice") > 1.8 * p50("alone"),
            "{report}"
        );
    }
    simulate(&short_kernels, WEIGHTS, "--seed 1")
        .says("25 requests a second")
        .says("inference meets its latency_slo");

    let strict = WEIGHTS.replace("80ms", "45ms");
    let long = simulate(&[190_000], &strict, "--json --only fifo")
        .says("for 190.0 ms")
        .says("smaller graphs");
    assert_eq!(long.json()["meets_slo"], false);
    simulate(&short_kernels, WEIGHTS, "--rate 200").says("misses its latency_slo even alone");
}

#[test]
fn the_reference_workload_gets_a_verdict_too() {
    let node = Node::new();
    let simulate = |more: &str| {
        node.run(&format!("simulate - --json --duration 5s {more}"), WEIGHTS)
            .exits(0)
    };
    assert_eq!(simulate("--seed 1").json()["meets_slo"], true);
    assert_eq!(
        simulate("--step 200ms --micro-step 200ms")
            .says("MIG")
            .json()["meets_slo"],
        false
    );
}

#[test]
fn a_trace_that_cannot_be_replayed_is_refused_with_the_reason() {
    let node = Node::new();
    let good = node.write("good.json", &trace(&[100]));
    let no_gpu = node.write("cpu.json", &trace(&[]));
    for (kernels, words) in [
        (format!("training={no_gpu}"), "no GPU"),
        (format!("trainig={good}"), "did you mean `training`?"),
        (format!("training={good} training={good}"), "twice"),
        (good.clone(), "CLASS=FILE"),
        ("training=/nonexistent".into(), "cannot read it"),
        (
            format!("inference={good} --rate 0.001 --duration 1s"),
            "gets no request",
        ),
    ] {
        node.run(&format!("simulate - --kernels {kernels}"), WEIGHTS)
            .exits(2)
            .says(words);
    }
}

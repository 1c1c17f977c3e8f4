//! `simulate`, and `bench` against the fake driver.

use crate::rig::Node;
use crate::rig::cuda::WEIGHTS;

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
            assert!(
                classes["training"]["per_second"].as_f64() > Some(0.0)
                    && classes["inference"]["gpu_share"].as_f64() > Some(0.0)
            );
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
    for csv in [
        "\u{feff}Class,Time,cost_ms\r\ninference,101,4\r\n\r\n\"inference\", 100 ,\r\n,100.001,4",
        "# log\ntime;x\n0;a\n0,001;b\n1;c",
    ] {
        assert_eq!(replay(csv).exits(0).json(), plain);
    }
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

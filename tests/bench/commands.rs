//! How long commands take, from exec to exit.

use crate::rig::{BINARY, DSCP_ONLY, EXAMPLE, Node, Ran};
use crate::traffic::{BY_HAND, leaf};
use crate::{median, rounds, target};
use std::process::Command;
use std::time::{Duration, Instant};

fn milliseconds(command: &mut Command, input: &str) -> f64 {
    // The kernel tears down the last round's namespaces in the background, holding the lock that
    // both contenders need.
    std::thread::sleep(Duration::from_millis(200));
    let start = Instant::now();
    Ran::from(command, input).exits(0);
    start.elapsed().as_secs_f64() * 1e3
}

fn apply(node: &Node, policy: &str) -> f64 {
    milliseconds(node.command(BINARY).args(["apply", "-"]), policy)
}

pub fn beside_tc() {
    let leaf = leaf(&Node::new());
    let [script, first, with_rules, unchanged] = rounds(21, |case| {
        let node = Node::new();
        match case {
            0 => milliseconds(node.command(BY_HAND).args(["1", leaf]), ""),
            1 => apply(&node, DSCP_ONLY),
            2 => apply(&node, EXAMPLE),
            _ => [apply(&node, EXAMPLE), apply(&node, EXAMPLE)][1],
        }
    })
    .map(median);
    println!(
        "tc script {script:.1} ms; first apply of the example, which loads the marker, {with_rules:.1} ms"
    );
    for (name, time) in [
        ("first apply without rules", first),
        ("unchanged apply of the example", unchanged),
    ] {
        target(
            &format!(
                "{name}: {time:.1} ms, {:.2} of the script's; at most 1",
                time / script
            ),
            time <= script,
        );
    }
    let ran = Ran::from(
        Node::new()
            .command("time")
            .args(["--format=%M", BINARY, "apply", "-"]),
        EXAMPLE,
    )
    .exits(0);
    let megabytes = ran.err.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6;
    target(
        &format!("peak resident size {megabytes:.1} MB; under 30"),
        megabytes < 30.0,
    );
}

/// Half ports and half scattered addresses, which is the dearest kind: each needs a block of its
/// own.
pub fn with_rules(count: u32) -> String {
    let address = |n: u32| {
        format!(
            "'{}',",
            std::net::Ipv4Addr::from(n.wrapping_mul(2_654_435_761) | 1 << 31)
        )
    };
    let (addresses, ports): (String, String) = (0..count / 2)
        .map(|n| (address(n), format!("{},", 10_000 + n)))
        .unzip();
    EXAMPLE.replace(
        "[8443]",
        &format!("[8443,{ports}]\nmatch.addresses = [{addresses}]"),
    )
}

fn scaled(what: &str, count: u32) -> (Node, String) {
    let node = Node::new();
    let policy = match what {
        "links" => {
            let lines: String = (0..count)
                .map(|n| format!("link add up{n} up type veth peer p{n}\nlink set p{n} up\n"))
                .collect();
            Ran::from(node.command("ip").args(["-batch", "-"]), &lines).exits(0);
            EXAMPLE.replace("\"eth0\"", "\"up*\"")
        }
        "classes" => {
            let class = |n| {
                format!(
                    "[class.c{n}]\nweight = 10\ndscp = {}\n",
                    if n < 46 { n } else { n + 1 }
                )
            };
            DSCP_ONLY.to_owned() + &(1..count - 1).map(class).collect::<String>()
        }
        _ => with_rules(count),
    };
    (node, policy)
}

pub fn scaling() {
    for (what, few) in [("links", 10), ("classes", 6), ("rules", 1000)] {
        let runs = rounds::<_, 2>(5, |case| {
            let (node, policy) = scaled(what, [few, few * 10][case]);
            let times = [apply(&node, &policy), apply(&node, &policy)];
            node.run("remove", "").exits(0);
            times
        });
        for (index, name) in ["first", "unchanged"].iter().enumerate() {
            let [small, large] = runs
                .each_ref()
                .map(|runs| median(runs.iter().map(|run| run[index])));
            let figures = format!("{small:.1} to {large:.1} ms, {:.1} times", large / small);
            target(
                &format!(
                    "{few} to {} {what}, {name} apply: {figures}; at most 12",
                    few * 10
                ),
                large <= 12.0 * small,
            );
        }
    }
}

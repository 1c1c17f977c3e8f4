//! A CUDA library that lacks a symbol gives a message, and never a panic.

use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::preload;
use crate::rig::{BINARY, Node, Ran};
use std::collections::BTreeSet;
use std::fs;

#[test]
fn each_symbol_that_a_command_looks_up_can_be_missing() {
    let mut node = Node::with_cuda(WEIGHTS);
    node.env.push(("LD_PRELOAD", preload("hidden_symbol")));
    let run = |arguments: &str, variable: &str, value: &str| {
        let mut command = node.command(BINARY);
        Ran::from(command.args(arguments.split(' ')).env(variable, value), "")
    };
    let commands = [
        "launch policies/jobs/infer.toml",
        "run --probe",
        "run --strict true",
        "preempt training --for 1ms --evict",
    ];
    for arguments in commands {
        let log = node.write("symbols", "");
        run(arguments, "SYMBOL_LOG", &log).exits(0);
        let log = fs::read_to_string(log).unwrap();
        let symbols: BTreeSet<&str> = log.lines().filter(|name| name.starts_with("cu")).collect();
        assert!(!symbols.is_empty(), "{arguments}");
        for symbol in symbols {
            let ran = run(arguments, "HIDDEN_SYMBOL", symbol);
            let ended_well = matches!(ran.code, Some(0 | 1 | 125));
            assert!(
                ended_well && !ran.err.contains("panicked"),
                "{symbol}: {ran:?}"
            );
        }
    }
    run("run --strict true", "HIDDEN_SYMBOL", "cuDeviceGetUuid_v2")
        .exits(125)
        .says("lacks cuDeviceGetUuid_v2");
}

#[test]
fn a_compiler_that_lacks_a_symbol_fails_only_its_job() {
    let node = Node::with_cuda(WEIGHTS);
    // Any library will do, as long as it is not NVRTC.
    std::os::unix::fs::symlink("libcuda.so.1", node.file("lib/libnvrtc.so")).unwrap();
    node.write("idle.cu", "extern \"C\" __global__ void idle() {}");
    let job = node.write(
        "idle.toml",
        "version = 1\ncode = 'idle.cu'\nkernel = [{ function = 'idle', grid = 1, block = 1 }]",
    );
    node.run(&format!("launch {job} policies/jobs/infer.toml"), "")
        .exits(1)
        .says("libnvrtc.so lacks nvrtc")
        .says("y as expected");
}

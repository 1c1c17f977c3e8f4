//! Job files through `launch`, against the fake driver.

use crate::rig::cuda::WEIGHTS;
use crate::rig::tools::tool;
use crate::rig::{BINARY, Node, Ran, edit};
use std::fs;

const EXAMPLES: &str =
    "policies/jobs/evaluate.toml policies/jobs/infer.toml policies/jobs/train.toml";
const INFER: &str = include_str!("../../policies/jobs/infer.toml");

/// A copy of an example that can be edited.
fn variant(node: &Node, name: &str, text: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/policies/jobs");
    node.write(
        name,
        &text
            .replace("\"mlp.", &format!("\"{folder}/mlp."))
            .replace("\"expected/", &format!("\"{folder}/expected/")),
    )
}

#[test]
fn the_examples_match_the_cpu() {
    let node = Node::with_cuda(WEIGHTS);
    let jobs = &node
        .run(&format!("launch {EXAMPLES} --json"), "")
        .exits(0)
        .json()["jobs"];
    let checked = [0, 1, 2].map(|job| jobs[job]["checked"].to_string());
    assert_eq!(checked, ["[\"y\"]", "[\"y\"]", "[\"w1\",\"w2\"]"]);
    let wrong = variant(
        &node,
        "wrong.toml",
        &edit(INFER, "random = 4", "random = 9"),
    );
    node.run(&format!("launch {wrong}"), "")
        .exits(1)
        .says("buffer \"y\": number 0 is");
}

#[test]
#[ignore = "needs root"]
fn a_user_with_no_root_and_no_applied_policy_can_bring_one() {
    let mut node = Node::with_gpus(&["L4"]);
    node.add_cuda();
    let policy = node.write("policy.toml", WEIGHTS);
    let job = node.write("burn.ptx", include_str!("../../src/experiment/burn.ptx"));
    let job = node.write(
        "job.toml",
        &fs::read_to_string(node.burner("job", "training", 1, 1, ""))
            .unwrap()
            .replace(crate::rig::cuda::BURN, &job),
    );
    Ran::from(&mut node.as_nobody(&format!("launch {job}")), "")
        .exits(1)
        .says("--policy");
    Ran::from(
        &mut node.as_nobody(&format!("launch {job} --policy {policy}")),
        "",
    )
    .exits(0)
    .says("done");
}

#[test]
#[ignore = "needs the tools"]
fn cuda_source_is_compiled_by_the_real_nvrtc() {
    let node = Node::with_cuda(WEIGHTS);
    let job = variant(&node, "source.toml", &edit(INFER, "mlp.ptx", "mlp.cu"));
    let nvrtc = glob::glob(&format!(
        "{}/lib/*/site-packages/nvidia/cuda_nvrtc/lib/lib*",
        tool("python").display()
    ))
    .unwrap();
    for library in nvrtc.flatten() {
        std::os::unix::fs::symlink(
            &library,
            node.file("lib").join(library.file_name().unwrap()),
        )
        .unwrap();
    }
    node.run(&format!("launch {job}"), "")
        .exits(0)
        .says("y as expected");
    node.write("bad.cu", "__global__ void dense() { oops; }");
    let job = variant(&node, "bad.toml", &edit(INFER, "\"mlp.ptx", "\"bad.cu"));
    node.run(&format!("launch {job}"), "")
        .exits(1)
        .says("\"oops\" is undefined");
}

#[test]
fn a_bad_job_fails_alone_with_its_cause() {
    let node = Node::with_cuda(WEIGHTS);
    node.write("junk.ptx", "not PTX");
    node.write("other.cubin", "\x7fELF");
    node.write("short.txt", "1 2 3");
    for (from, to, words) in [
        (
            "grid = 1\nblock = 32",
            "name = 'a'\nafter = ['dense']\ngrid = 1\nblock = 32",
            "a cycle keeps these kernels waiting: a, dense",
        ),
        (
            "runs = 16",
            "after = ['bad']\nruns = 16",
            "waits for itself",
        ),
        (
            "runs = 16",
            "after = ['ghost']\nruns = 16",
            "needs job \"ghost\"",
        ),
        ("\"dense\"", "'dence'", "no kernel \"dence\""),
        ("[\"x\",", "['z',", "no buffer \"z\""),
        (
            ", \"$first_block\"]",
            "]",
            "takes 7 arguments, and is given 6",
        ),
        (
            "{ u32 = 16 }",
            "{ f64 = 16 }",
            "argument 5 must be 4 bytes, and is 8",
        ),
        ("{ u32 = 16 }", "16", "typed number"),
        ("{ u32 = 16 }", "{ f32 = -1e39 }", "comes to -inf"),
        ("block = 32", "block = [64, 64]", "1 to 1024 threads"),
        (
            "block = 32",
            "block = 32\nshared_bytes = 999999",
            "shared memory",
        ),
        (
            "hidden = { count = 32",
            "hidden = { count = 32_000_000",
            "is too much: the class holds",
        ),
        (
            "random = 4",
            "input = 'short.txt'",
            "should hold 4 numbers, and holds 3",
        ),
        ("\"inference\"", "'inferense'", "did you mean `inference`?"),
        ("\"mlp.ptx\"", "'junk.ptx'", "missing .version"),
        ("\"mlp.ptx\"", "'other.cubin'", "NO_BINARY_FOR_GPU"),
        ("runs =", "rusn =", "bad.toml:5: unknown field `rusn`"),
    ] {
        let bad = variant(&node, "bad.toml", &edit(INFER, from, to));
        let jobs = &node
            .run(&format!("launch {bad} policies/jobs/infer.toml --json"), "")
            .exits(1)
            .says(words)
            .json()["jobs"];
        assert!(
            jobs[0]["error"].is_string() && jobs[1]["checked"][0] == "y",
            "{jobs}"
        );
    }
    node.run("launch /nonexistent.toml", "").exits(2);
}

#[test]
fn files_go_in_and_come_out_and_new_buffers_are_zero() {
    let node = Node::with_cuda(WEIGHTS);
    node.write("in.csv", "\u{feff}1, -2\r\n3,4\r\n");
    let buffers = "runs = 2\nbuffer.rows = { type = 'i32', count = 2, per_request = true, input = 'in.csv', output = 'out.txt' }\n\
        buffer.fresh = { type = 'u8', count = 3, output = 'fresh.bin' }";
    node.run(
        &format!("launch {}", node.burner("job", "training", 1, 1, buffers)),
        "",
    )
    .exits(0);
    assert_eq!(
        fs::read_to_string(node.file("out.txt")).unwrap(),
        "1 -2\n3 4\n"
    );
    assert_eq!(fs::read(node.file("fresh.bin")).unwrap(), [0; 3]);
}

#[test]
fn divisible_work_is_cut_to_micro_steps_and_none_is_lost() {
    let node = Node::with_cuda(WEIGHTS);
    node.launches();
    node.run(
        &format!("launch {}", node.burner("long", "training", 1001, 120, "")),
        "",
    )
    .exits(0);
    let blocks: Vec<u64> = node
        .launches()
        .iter()
        .map(|launch| launch.grid[0])
        .collect();
    assert_eq!((blocks[0], blocks.iter().sum::<u64>()), (8, 8008));
    // Four waves fill a micro-step. A slow host adds to their measured time, and so fewer are taken.
    let largest = blocks.iter().max().unwrap();
    assert!((16..=32).contains(largest), "{largest}");
}

#[test]
fn what_inference_waits_for_runs_at_its_priority() {
    let node = Node::with_cuda(WEIGHTS);
    node.launches();
    let jobs = [
        node.burner("rival", "training", 4000, 400, ""),
        node.burner("first", "training", 1500, 401, ""),
        node.burner("second", "training", 10, 402, "after = ['first']"),
        node.burner("request", "inference", 1, 403, "after = ['second']"),
    ];
    node.run(&format!("launch {}", jobs.join(" ")), "").exits(0);
    let launches = node.launches();
    let last = |micros: u64| {
        launches
            .iter()
            .rposition(|it| it.last_argument == micros * 1000)
            .unwrap()
    };
    assert!(last(401) < last(402) && last(402) < last(403) && last(403) < last(400));
    assert_eq!(
        [400, 401, 402, 403].map(|micros| launches[last(micros)].priority),
        [-4, -5, -5, -5]
    );
}

#[test]
fn each_class_runs_on_its_partition() {
    let mut node = Node::with_gpus(&["H100-80GB", "H100-80GB"]);
    node.apply(&format!(
        "{WEIGHTS}[[gpu]]\ndevices = [0]\nmig = {{ inference = ['3g.40gb'] }}"
    ));
    node.add_cuda();
    let jobs = &node
        .run(
            "launch policies/jobs/infer.toml policies/jobs/train.toml --json",
            "",
        )
        .exits(0)
        .json()["jobs"];
    assert_eq!(
        [&jobs[0]["device"], &jobs[1]["device"]],
        ["Fake driver MIG-00000001", "Fake driver GPU-00000001"]
    );
    node.run(&format!("launch {EXAMPLES}"), "")
        .exits(1)
        .says("on another device");
    let mut confined = node.command(BINARY);
    confined
        .args(["launch", "policies/jobs/train.toml"])
        .env("CUDA_VISIBLE_DEVICES", "0");
    Ran::from(&mut confined, "")
        .exits(0)
        .says("only other classes' devices")
        .says("MIG-00000001");
}

#[test]
fn a_missing_or_old_driver_is_a_message() {
    let node = Node::with_cuda(WEIGHTS);
    let fails = |words| {
        node.run("launch policies/jobs/infer.toml", "")
            .exits(1)
            .says(words);
        assert!(
            !node
                .run("bench -", WEIGHTS)
                .exits(1)
                .says(words)
                .says("gpuwfq simulate")
                .err
                .contains("panic")
        );
    };
    node.write("cuda/devices", "");
    fails("CUDA_ERROR_NO_DEVICE");
    node.write("cuda/version", "12020");
    fails("has CUDA 12.2");
    fs::copy(
        node.file("lib/libnvidia-ml.so.1"),
        node.file("lib/libcuda.so.1"),
    )
    .unwrap();
    fails("needs 12.4");
}

/// Each kernel adds two earlier results, so one that runs too soon reads a zero. Slow kernels
/// beside them shuffle the streams' timing.
#[test]
fn random_graphs_give_the_result_of_running_in_order() {
    let node = Node::with_cuda(WEIGHTS);
    let mut random = fastrand::Rng::with_seed(7);
    let add = ".entry add(.param .u64 a, .param .u64 b, .param .u64 sum) { ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; \
        ld.param.u64 %s, [sum]; ld.global.u32 %x, [%a]; ld.global.u32 %y, [%b]; ld.global.u32 %z, [%s]; \
        add.u32 %x, %x, %y; add.u32 %x, %x, %z; st.global.u32 [%s], %x; }";
    node.write(
        "sums.ptx",
        &(include_str!("../../src/experiment/burn.ptx").to_owned() + add),
    );
    node.write("one.txt", "1");
    let jobs = (0..30).map(|job| {
        let class = ["inference", "training"][job % 2];
        let mut text = format!("version = 1\nclass = '{class}'\ncode = 'sums.ptx'\nruns = 2\nbuffer.b0 = {{ type = 'u32', count = 1, input = 'one.txt' }}\n");
        let mut kernels = vec!["{ name = 'k0', function = 'burn', grid = 1, block = 1, after = [], args = ['b0', '$batch', '$batch'] }".to_owned()];
        let mut sums = vec![[1, 1]];
        for at in 1..10 {
            let a = random.usize(..at);
            let b = random.usize(..at);
            let slow = random.u32(1..300_000);
            let first = sums[a][0] + sums[b][0];
            sums.push([first, first + sums[a][1] + sums[b][1]]);
            node.write(&format!("{job}-{at}.txt"), &sums[at][1].to_string());
            text += &format!("buffer.b{at} = {{ type = 'u32', count = 1, expect = '{job}-{at}.txt' }}\n");
            kernels.push(format!("{{ name = 's{at}', function = 'burn', grid = 1, block = 1, after = ['k{a}'], args = ['b0', '$batch', {{ u32 = {slow} }}] }}"));
            kernels.push(format!("{{ name = 'k{at}', function = 'add', grid = 1, block = 1, after = ['s{at}', 'k{b}'], args = ['b{a}', 'b{b}', 'b{at}'] }}"));
        }
        random.shuffle(&mut kernels);
        node.write(&format!("{job}.toml"), &format!("{text}kernel = [{}]", kernels.join(",\n")))
    });
    let report = node
        .run(
            &format!("launch {} --json", jobs.collect::<Vec<_>>().join(" ")),
            "",
        )
        .exits(0)
        .json();
    assert!(
        report["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .all(|job| job["checked"].as_array().unwrap().len() == 9)
    );
}

#[test]
fn one_kernels_shared_memory_does_not_limit_anothers() {
    let node = Node::with_cuda(WEIGHTS);
    let text = edit(
        &edit(INFER, "block = 32", "block = 32\nshared_bytes = 100000"),
        "block = 4",
        "block = 4\nshared_bytes = 60000",
    );
    node.run(
        &format!("launch {}", variant(&node, "shared.toml", &text)),
        "",
    )
    .exits(0);
}

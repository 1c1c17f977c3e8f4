//! Each input has a limit, and a refusal names it. `tune`'s own are in `tune.rs`.

use crate::rig::Node;
use crate::rig::agent::Agent;
use crate::rig::cuda::WEIGHTS;
use std::fs::File;
use std::os::unix::fs::symlink;

/// Returns the path of a file that takes no room on the disk.
fn sparse(node: &Node, name: &str, bytes: u64) -> String {
    let file = File::create(node.file(name)).unwrap();
    file.set_len(bytes).unwrap();
    node.file(name).display().to_string()
}

#[test]
fn endless_and_huge_files_are_refused() {
    let node = Node::new();
    let huge = sparse(&node, "huge", 5 << 30);
    let tokens = node.write("tokens", &format!("a = [{}]", "1,".repeat(250_000)));
    for (command, limit) in [
        ("validate /dev/zero".to_owned(), "4 MiB"),
        (format!("validate {tokens}"), "500000 TOML tokens"),
        ("import mig-parted /dev/zero".into(), "4 MiB; give only"),
        ("submit /dev/zero".into(), "4 MiB; split it"),
        ("simulate - --arrivals /dev/zero".into(), "128 MiB"),
        (format!("simulate - --arrivals {huge}"), "128 MiB"),
        (format!("simulate - --kernels training={huge}"), "4 GiB"),
        ("simulate - --step 20us --duration 1h".into(), "10000000"),
    ] {
        let words = format!("limit of {limit}");
        node.run(&command, WEIGHTS).exits(2).says(&words);
    }
}

#[test]
fn yaml_cannot_expand_without_end() {
    let aliases = |first: &str, levels: usize| {
        let mut text = format!("k0: &k0 {first}\n");
        for level in 1..=levels {
            let items = format!("*k{},", level - 1).repeat(10);
            text += &format!("k{level}: &k{level} [{items}]\n");
        }
        text
    };
    let in_a_string = format!("- {:?}\n", aliases("{mig-enabled: true}", 3));
    for (text, limit) in [
        (aliases("x", 12), "100000 values"),
        (in_a_string.repeat(100), "100000 values"),
        (aliases(&"x".repeat(100_000), 3), "16 MiB of text"),
        ("[".repeat(1000), "64 levels"),
        ("[".repeat(100) + &"]".repeat(100), "64 levels"),
    ] {
        let ran = Node::new().run("import mig-parted -", &text);
        ran.exits(2).says(&format!("limit of {limit}"));
    }
}

#[test]
fn a_jobs_files_are_refused_before_they_fill_memory() {
    let node = Node::new();
    node.write("k.ptx", "code");
    symlink("/dev/zero", node.file("zero.ptx")).unwrap();
    sparse(&node, "huge.bin", 5 << 30);
    sparse(&node, "huge.txt", 5 << 30);
    node.write("blank.txt", &format!("1{}2", " ".repeat(5000)));
    #[rustfmt::skip]
    let cases = [
        ("zero.ptx", "count = 1", "limit of 64 MiB"),
        ("k.ptx", "count = 4_000_000_000, input = '/dev/zero'", "limit of 128 MiB"),
        ("k.ptx", "count = 4_000_000_000, input = 'huge.bin'", "and holds 1342177280"),
        ("k.ptx", "count = 4_000_000_000, input = 'huge.txt'", "limit of 1024 bytes"),
        ("k.ptx", "count = 1, input = 'blank.txt'", "limit of 4352 bytes"),
        ("k.ptx", "count = 1_000_000, per_request = true, output = 'o'", "limit of 256 GiB"),
    ];
    for (code, buffer, words) in cases {
        let job = format!(
            "version = 1\ncode = '{code}'\nruns = 1_000_000\nbuffer.x = {{ {buffer} }}\n\
             kernel = [{{ function = 'f', grid = 1, block = 1 }}]"
        );
        let command = format!("submit {}", node.write("job.toml", &job));
        node.run(&command, "").exits(2).says(words);
    }
}

#[test]
#[ignore = "needs root"]
fn the_agent_names_the_limit_of_a_kubeconfig_and_of_its_files() {
    let node = Node::new();
    let endless_token = "users: [{name: u, user: {tokenFile: /dev/zero}}]";
    for path in ["/dev/zero".into(), node.write("config", endless_token)] {
        let mut command = node.agent_command("--node-name n1");
        let agent = Agent::start(&node, command.env("KUBECONFIG", path));
        agent.says("/dev/zero is larger than the limit of 4 MiB");
    }
}

//! A program's class comes from where it is, and follows that while it runs.

use crate::rig::cgroup::Cgroups;
use crate::rig::programs::client_path;
use crate::rig::tools::tool;
use crate::rig::{BINARY, Node, Ran, Running, until};
use std::fs;
use std::process::{Command, Stdio};

/// A client's `total` tells its class by this limit.
const SERVING: &str = "200\n";
const TRAINING: &str = "100\n";
/// Shell commands that hide more and more of where their program is. The last is a container's way.
const ENCLOSURES: [&str; 3] = [
    "",
    "unshare --cgroup",
    "unshare --cgroup --mount sh -c 'umount --lazy /sys/fs/cgroup 2>&-; \
     mount -t cgroup2 none /sys/fs/cgroup && exec \"$@\"' sh",
];

struct Site {
    node: Node,
    cgroups: Cgroups,
    policy: String,
    loader: String,
}

impl Site {
    fn new() -> Self {
        let cgroups = Cgroups::new();
        for cgroup in ["vllm-7b/worker", "job/step"] {
            cgroups.make(cgroup);
        }
        let policy = format!(
            "version = 1\ndefault_class = 'training'\n\
             class.training = {{ weight = 10, gpu_memory = '100MiB' }}\n\
             [class.serving]\nweight = 100\ngpu_memory = '200MiB'\nmatch.cgroups = ['{}/vllm-*']",
            cgroups.name
        );
        let node = Node::with_cuda(&policy);
        let loader = node.run("run printenv LD_AUDIT", "").exits(0).out;
        Self {
            node,
            cgroups,
            policy,
            loader: format!("env LD_AUDIT={}", loader.trim_end()),
        }
    }

    fn shell(&self, cgroup: &str, command: &str) -> Command {
        let processes = self.cgroups.make(cgroup);
        let mut shell = self.node.command("sh");
        shell.args(["-c", &format!("echo 0 >{processes:?} && exec {command}")]);
        shell
    }

    /// `words` go before the client.
    fn client(&self, cgroup: &str, words: &str, task: &str) -> Command {
        let client = client_path("linked").display();
        self.shell(cgroup, &format!("{words} {client} linked {task}"))
    }

    fn total(&self, cgroup: &str, words: &str) -> Ran {
        Ran::from(&mut self.client(cgroup, words, "total"), "").exits(0)
    }

    /// Starts a program, which becomes the one that NVML lists.
    fn spawn(&self, command: &mut Command) -> Running {
        let program = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        self.node
            .edit_driver(|state| state.gpus[0].processes.clear());
        self.node.occupy(0, None, program.0.id());
        program
    }

    /// Returns once the client has its memory.
    fn start(&self, cgroup: &str, words: &str) -> Running {
        let mut program = self.spawn(&mut self.client(cgroup, words, "hoard"));
        program.first_line();
        program
    }

    /// Waits until the program that was started last is governed in this class.
    fn comes_to(&self, class: &str) {
        until(|| {
            let process = &self.node.status()["gpus"][0]["processes"][0];
            process["class"] == class && process["governed"] == true
        });
    }
}

#[test]
#[ignore = "needs root"]
fn the_cgroup_decides_inside_a_namespace_too() {
    let site = Site::new();
    for enclosure in ENCLOSURES {
        for way in [site.loader.clone(), format!("{BINARY} run --strict")] {
            let words = format!("{enclosure} {way}");
            let serving = site.total("vllm-7b/worker", &words);
            assert_eq!([serving.out, serving.err], [SERVING, ""], "{words}");
            assert_eq!(site.total("job/step", &words).out, TRAINING, "{words}");
        }
    }
    let by_hand = format!("{} GPUWFQ_CLASS=serving", site.loader);
    assert_eq!(site.total("job/step", &by_hand).out, TRAINING);
}

#[test]
#[ignore = "needs root"]
fn a_new_cgroup_needs_an_agent_or_an_apply_only_where_its_path_is_hidden() {
    let site = Site::new();
    let [plain, unshared, contained] = ENCLOSURES;
    for enclosure in [plain, unshared] {
        let words = format!("{enclosure} {}", site.loader);
        assert_eq!(site.total("vllm-new/worker", &words).out, SERVING);
    }
    let unsure = site.total("vllm-new/worker", &format!("{contained} {BINARY} run"));
    assert_eq!(unsure.says("a cgroup namespace hides").out, TRAINING);

    let contained = format!("{contained} {}", site.loader);
    let _early = site.start("vllm-new/worker", &contained);
    site.comes_to("training");
    site.node.apply(&site.policy);
    site.comes_to("serving");

    let _agent = site.node.start("agent --listen 0.0.0.0:0");
    until(|| site.node.status()["agent"].is_object());
    let _late = site.start("vllm-new/worker/container", &contained);
    site.comes_to("serving");
}

#[test]
#[ignore = "needs root"]
fn a_running_program_follows_its_cgroup_unless_its_class_was_claimed() {
    let site = Site::new();
    let job = format!("--cgroup {}/job", site.cgroups.name);
    let contained = format!("{} {}", ENCLOSURES[2], site.loader);
    for words in [&contained, &format!("{BINARY} run")] {
        let program = site.start("job/step", words);
        site.comes_to("training");
        site.node.run(&format!("assign serving {job}"), "").exits(0);
        site.comes_to("serving");
        site.node
            .run(&format!("assign --release {job}"), "")
            .exits(0);
        site.comes_to("training");
        drop(program);
    }

    site.node.run(&format!("assign serving {job}"), "").exits(0);
    let _started_as_serving = site.start("job/step", &format!("{} {BINARY} run", ENCLOSURES[2]));
    site.comes_to("serving");
    site.node
        .run(&format!("assign --release {job}"), "")
        .exits(0);
    site.comes_to("training");

    let program = site.start("job/step", &site.loader);
    fs::write(site.cgroups.make("vllm-7b"), program.0.id().to_string()).unwrap();
    site.comes_to("serving");
    let claim = format!("{BINARY} run --class training");
    assert_eq!(site.total("vllm-7b", &claim).out, TRAINING);
    assert_eq!(
        site.total("vllm-7b", &format!("{claim} {BINARY} run")).out,
        SERVING
    );
}

#[test]
#[ignore = "needs root"]
fn a_signal_reaches_the_gpu_program_and_not_the_shell_that_has_the_loader() {
    let site = Site::new();
    let _other_class = site.start("vllm-7b", &site.loader);
    let shell = site.start("job", &format!("{} sh -c '\"$@\"; cat' sh", site.loader));
    let client = shell.children()[0];
    let report = site
        .node
        .run("preempt training --for 1s --signal TERM --json", "");
    assert_eq!(
        report.exits(0).json()["signalled"],
        serde_json::json!([client])
    );
}

#[test]
#[ignore = "needs root and the tools"]
fn frameworks_are_governed_in_their_cgroups_class_with_no_run() {
    let site = Site::new();
    let python = tool("python/bin/python");
    for (framework, cgroup, class, outcomes) in [
        ("tinygrad", "job", "training", "allocated refused"),
        ("cuda-bindings", "job", "training", "allocated refused"),
        ("numba", "job", "training", "allocated refused"),
        ("tinygrad", "vllm-7b", "serving", "allocated allocated"),
    ] {
        let client = format!("{python:?} -B tests/framework_client.py {framework}");
        let mut shell = site.shell(cgroup, &format!("{} CACHELEVEL=0 {client}", site.loader));
        let mut program = site.spawn(&mut shell);
        assert_eq!(program.first_line(), outcomes, "{framework}");
        site.comes_to(class);
        // Waiting ends its input. If it were killed, its memory would count for a while longer.
        assert!(program.0.wait().unwrap().success());
    }
}

//! `run` as a command: classes, devices, exit codes and failing open.

use crate::rig::cgroup::Cgroups;
use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::{SOURCES, client_path};
use crate::rig::tools::nvidia;
use crate::rig::{BINARY, Node, Ran, edit};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

#[test]
fn the_program_takes_runs_place() {
    let node = Node::with_cuda(WEIGHTS);
    let mut shell = node.command(BINARY);
    let ran = Ran::from(
        shell.args([
            "run",
            "--strict",
            "--",
            "sh",
            "-c",
            "cat; echo $PPID $1; exit 7",
            "sh",
            "--json",
        ]),
        "in ",
    )
    .exits(7);
    assert_eq!(
        (ran.out, ran.err),
        (format!("in {} --json\n", std::process::id()), String::new())
    );
    assert_eq!(
        Ran::from(
            node.command(BINARY)
                .args(["run", "sh", "-c", "kill -PIPE $$"]),
            ""
        )
        .code,
        None
    );
    node.run("run -- /nonexistent", "").exits(127);
    node.run("run -- /etc/passwd", "").exits(126);
    node.run("run --class trainig -- true", "")
        .exits(125)
        .says("did you mean `training`?");
    node.run("run --clas training -- true", "").exits(125);
    let nested = node
        .run(
            &format!(
                "run -- {BINARY} run --strict --class inference -- printenv LD_AUDIT GPUWFQ_CLASS"
            ),
            "",
        )
        .exits(0)
        .out;
    assert!(
        nested.matches("gpuwfq-shim").count() == 1 && nested.ends_with("inference\n"),
        "{nested}"
    );
}

#[test]
#[ignore = "needs root"]
fn without_a_class_the_cgroup_decides() {
    let cgroups = Cgroups::new();
    let node = Node::with_cuda(&edit(
        WEIGHTS,
        "weight = 100",
        &format!("weight = 100\nmatch.cgroups = ['{}/vllm']", cgroups.name),
    ));
    for (cgroup, class) in [("vllm/worker", "inference\n"), ("other", "training\n")] {
        let script = format!(
            "echo 0 > {}; exec {BINARY} run printenv GPUWFQ_CLASS",
            cgroups.make(cgroup).display()
        );
        assert_eq!(
            Ran::from(node.command("sh").args(["-c", &script]), "")
                .exits(0)
                .out,
            class
        );
    }
}

#[test]
fn a_class_gets_its_partition_and_never_more_than_it_was_given() {
    let mut node = Node::with_gpus(&["H100-80GB"; 4]);
    node.apply(&format!(
        "{WEIGHTS}[[gpu]]\ndevices = [0, 1]\nreserve = 'inference'"
    ));
    node.add_cuda();
    let visible = |flags: &str, given: Option<&str>| {
        let mut run = node.command(BINARY);
        run.args(format!("run {flags} -- printenv CUDA_VISIBLE_DEVICES").split(' '));
        Ran::from(
            run.envs(given.map(|given| ("CUDA_VISIBLE_DEVICES", given))),
            "",
        )
    };
    for (flags, given, expected) in [
        ("--class inference", None, "0,1"),
        ("--class training --instance 1", None, "3"),
        ("--class inference", Some("2,1"), "1"),
        ("--class inference", Some("3"), "3"),
        ("--class training", Some("0,GPU-00000002"), "GPU-00000002"),
        ("--class training", Some(""), ""),
    ] {
        assert_eq!(
            visible(flags, given).exits(0).out.trim_end(),
            expected,
            "{flags} {given:?}"
        );
    }
    assert_eq!(
        visible("--class training", Some("0"))
            .says("only other classes' devices")
            .out,
        "0\n"
    );
    visible("--class inference --instance 2", None)
        .exits(125)
        .says("has 2 devices");
}

#[test]
#[ignore = "needs root"]
fn ordinary_users_run_in_the_classes_that_the_policy_gives_them() {
    let policy = |allowed: &str| edit(WEIGHTS, "weight = 100", &format!("weight = 100\n{allowed}"));
    let node = Node::with_cuda(WEIGHTS);
    node.ns
        .sh(&format!("mkdir -m 1777 {}", node.file("tmp").display()));
    node.ns.sh(&format!(
        "cp {} {}",
        client_path("dlopen").display(),
        node.file("client").display()
    ));
    for (allowed, code) in [
        ("", 0),
        ("users = ['daemon']", 125),
        ("users = ['nobody']", 0),
        ("users = []\ngroups = [65534]", 0),
        ("groups = []", 125),
    ] {
        node.apply(&policy(allowed));
        let mut run = node.as_nobody(&format!(
            "run --strict --class inference -- {} dlopen sync 10 5",
            node.file("client").display()
        ));
        Ran::from(
            run.env("XDG_CACHE_HOME", node.file("cuda"))
                .env("TMPDIR", node.file("tmp")),
            "",
        )
        .exits(code);
        node.run("run --strict --class inference true", "").exits(0);
    }
    Ran::from(&mut node.as_nobody("preempt training --for 1s"), "")
        .exits(1)
        .says("root");
    assert_eq!(
        fs::metadata(node.file("run/control.1"))
            .unwrap()
            .permissions()
            .mode()
            & 0o022,
        0
    );

    node.write("idle.ptx", ".version 8.0\n.entry idle() { ret; }");
    let job = node.write(
        "idle.toml",
        "version = 1\nclass = 'inference'\ncode = 'idle.ptx'\nkernel = [{ function = 'idle', grid = 1, block = 1 }]",
    );
    let _server = node.serve("--group nogroup");
    Ran::from(&mut node.as_nobody(&format!("submit {job}")), "")
        .exits(1)
        .says("may not claim");
}

#[test]
fn the_shim_is_never_taken_from_where_others_could_change_it() {
    let node = Node::with_cuda(WEIGHTS);
    let preload = || {
        Ran::from(
            node.command(BINARY)
                .args(["run", "printenv", "LD_AUDIT"])
                .env("XDG_CACHE_HOME", node.file("cache")),
            "",
        )
        .exits(0)
        .out
    };
    let first = preload();
    assert!(first.starts_with(node.file("state").to_str().unwrap()));
    fs::set_permissions(first.trim(), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(preload().starts_with(node.file("cache").to_str().unwrap()));
}

#[test]
fn the_printed_environment_governs_as_run_does() {
    let node = Node::with_cuda(&format!("{WEIGHTS}gpu_memory = '100MiB'"));
    let script = format!(
        "eval \"$({BINARY} run --print-env --export)\"; {} linked hoard",
        client_path("linked").display()
    );
    Ran::from(node.command("sh").args(["-c", &script]), "")
        .exits(0)
        .says("40/100");
    node.run("run --print-env", "")
        .exits(0)
        .says("GPUWFQ_CLASS=training\n");
    assert_eq!(
        node.run("run --print-env --json", "").exits(0).json()["ungoverned"],
        serde_json::Value::Null
    );
}

#[test]
fn whatever_is_missing_it_warns_once_and_runs() {
    type Damage = fn(&Node);
    let damages: [(&str, Damage); 5] = [
        ("no policy", |node| {
            fs::remove_dir_all(node.file("state")).unwrap()
        }),
        ("is damaged", |node| _ = node.write("state/state.json", "{")),
        ("control.1", |node| {
            fs::remove_dir_all(node.file("run")).unwrap()
        }),
        ("wrong size", |node| _ = node.write("run/queue.1", "")),
        ("no NVIDIA driver", |node| {
            _ = node.write("lib/libcuda.so.1", "")
        }),
    ];
    for (words, damage) in damages {
        let node = Node::with_cuda(WEIGHTS);
        damage(&node);
        let program = if words.contains("driver") {
            "true".into()
        } else {
            format!("{} linked sync 10 5", client_path("linked").display())
        };
        assert_eq!(
            node.run(&format!("run --class inference -- {program}"), "")
                .exits(0)
                .says(words)
                .err
                .lines()
                .count(),
            1
        );
        node.run(&format!("run --strict -- {program}"), "")
            .exits(125)
            .says(words);
    }
    // The run folder goes between `run` and the first launch.
    let node = Node::with_cuda(WEIGHTS);
    let script = format!(
        "rm -r $GPUWFQ_RUN_DIR; {} linked sync 10 5",
        client_path("linked").display()
    );
    assert_eq!(
        Ran::from(node.command(BINARY).args(["run", "sh", "-c", &script]), "")
            .exits(0)
            .says("ungoverned")
            .err
            .lines()
            .count(),
        1
    );
}

#[test]
#[ignore = "needs the tools"]
fn the_clients_header_gives_the_same_code_as_nvidias() {
    let node = Node::new();
    for flag in ["-DLINKED", "-ULINKED"] {
        let compile = |headers: PathBuf| {
            let object = node.file("client.o");
            let mut cc = node.command("cc");
            cc.args(["-c", "-O1", flag, "-I"]).arg(headers);
            cc.arg(format!("{SOURCES}/client.c")).arg("-o").arg(&object);
            Ran::from(&mut cc, "").exits(0);
            fs::read(object).unwrap()
        };
        let ours = compile(format!("{SOURCES}/include").into());
        let theirs = compile(nvidia("cuda_runtime/include"));
        assert!(
            ours == theirs,
            "tests/fakes/include/cuda.h differs from NVIDIA's"
        );
    }
}

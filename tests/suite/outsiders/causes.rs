//! Each way of escaping, staged with a real process, and the cause that `status` gives for it.

use super::{of_each, start_on_gpu, warnings_with};
use crate::rig::cgroup::Cgroups;
use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::client_path;
use crate::rig::{Node, Ran, Running, edit, until};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

const WAITER: &str =
    "#include <stdio.h>\nint main(void) { puts(\"\"); fflush(stdout); getchar(); }";
const NOBODY: u32 = 65534;

/// Returns a command that has the variables which govern a program.
fn with_loader(node: &Node, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut printed = node.run("run --print-env --json", "").exits(0).json();
    let variables: BTreeMap<String, String> =
        serde_json::from_value(printed["environment"].take()).unwrap();
    let mut command = node.command(program);
    command.envs(variables);
    command
}

/// Builds a program that prints a line and waits.
fn build(folder: &Path, compiler: &str, flags: &[&str]) -> PathBuf {
    let path = folder.join(compiler);
    let mut command = Command::new(compiler);
    command.args(flags).args(["-xc", "-", "-o"]).arg(&path);
    Ran::from(&mut command, WAITER).exits(0);
    path
}

/// Starts a CUDA client with the loader, after `script` has changed its mounts.
fn start_after_mounts(node: &Node, script: &str) -> Running {
    let mut unshare = with_loader(node, "unshare");
    let script = format!("{script}; exec \"$0\" linked hoard");
    unshare.args(["--mount", "sh", "-ec", &script]);
    start_on_gpu(node, unshare.arg(client_path("linked")))
}

#[test]
fn a_cleared_environment_a_display_and_a_process_that_has_gone_are_told_apart() {
    let node = Node::with_cuda(WEIGHTS);
    let script = "env -i sh -c 'echo; read -r line'; exit";
    let parent = start_on_gpu(&node, with_loader(&node, "sh").args(["-c", script]));
    let display = start_on_gpu(&node, node.command("sh").args(["-c", script]));
    node.occupy(0, None, i32::MAX as u32);
    node.edit_driver(|driver| {
        let processes = &mut driver.gpus[0].processes;
        processes[0].pid = parent.children()[0];
        processes[1].kind = 1;
    });
    let status = node.status();
    assert_eq!(
        of_each(&status, "/escape/cause"),
        json!(["cleared_environment", "unreadable", "graphics"])
    );
    assert_eq!(of_each(&status, "/pid")[2], display.0.id());
    assert_eq!(warnings_with(&status, "is ungoverned").len(), 3);
}

#[test]
#[ignore = "needs root and the tools"]
fn programs_that_would_ignore_the_loader_are_named_for_that_and_not_for_lacking_it() {
    let node = Node::with_cuda(WEIGHTS);
    // The temporary folder may be mounted nosuid.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let setgid = build(folder.path(), "cc", &[]);
    chown(&setgid, None, Some(NOBODY)).unwrap();
    fs::set_permissions(&setgid, Permissions::from_mode(0o2750)).unwrap();
    let fixed = build(node.dir.path(), "cc", &["-static"]);
    let musl = build(node.dir.path(), "musl-gcc", &[]);

    // This machine's glibc, with another number in its banner.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut paths = maps.split_whitespace();
    let mut glibc = fs::read(paths.find(|path| path.ends_with("/libc.so.6")).unwrap()).unwrap();
    let banner = b"release version 2.";
    let at = glibc.windows(banner.len()).position(|text| text == banner);
    glibc[at.unwrap() + banner.len()..][..2].copy_from_slice(b"34");
    fs::write(folder.path().join("libc.so.6"), glibc).unwrap();
    let mut old = node.command("sh");
    old.env("LD_LIBRARY_PATH", folder.path());
    old.args(["-c", "echo; read -r line"]);

    let [setgid, fixed, musl] = [setgid, fixed, musl].map(|program| node.command(program));
    let _all = [setgid, fixed, musl, old].map(|mut command| start_on_gpu(&node, &mut command));
    assert_eq!(
        of_each(&node.status(), "/escape/cause"),
        json!(["setuid", "static", "musl", "old_glibc"])
    );
}

#[test]
#[ignore = "needs root"]
fn what_a_mount_namespace_lacks_is_named() {
    let node = Node::with_cuda(WEIGHTS);
    let queue = "$GPUWFQ_RUN_DIR/queue.1";
    let _all = [
        "mount -t tmpfs none $GPUWFQ_STATE_DIR".into(),
        "mount -t tmpfs none $GPUWFQ_RUN_DIR".into(),
        format!("mount --bind -o ro {queue} {queue}"),
        format!("cp {queue} $FAKE_CUDA/other; mount --bind $FAKE_CUDA/other {queue}"),
    ]
    .map(|script| start_after_mounts(&node, &script));
    let causes = [
        "loader_missing",
        "queue_missing",
        "queue_read_only",
        "other_queue",
    ];
    assert_eq!(of_each(&node.status(), "/escape/cause"), json!(causes));

    let _fifth = start_after_mounts(
        &node,
        "cp $LD_AUDIT $FAKE_CUDA/loader
         mount -t tmpfs none ${LD_AUDIT%/*}; cp $FAKE_CUDA/loader $LD_AUDIT",
    );
    let status = node.status();
    assert_eq!(of_each(&status, "/escape/cause")[4], "no_shim");
    assert_eq!(warnings_with(&status, "is ungoverned too").len(), 1);

    let unprivileged = Ran::from(&mut node.as_nobody("status"), "").exits(0);
    unprivileged.says("/proc does not show why; run this as root");
}

#[test]
#[ignore = "needs root"]
fn a_queue_that_is_closed_to_the_user_or_damaged_is_named() {
    let node = Node::with_cuda(WEIGHTS);
    let mut setpriv = with_loader(&node, "setpriv");
    fs::set_permissions(node.file("run/queue.1"), Permissions::from_mode(0o664)).unwrap();
    let client = node.file("client");
    Ran::from(
        Command::new("cp").arg(client_path("linked")).arg(&client),
        "",
    )
    .exits(0);
    setpriv.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
    setpriv.arg("--clear-groups").arg(client);
    let _program = start_on_gpu(&node, setpriv.args(["linked", "hoard"]));
    let cause = || of_each(&node.status(), "/escape/cause")[0].take();
    assert_eq!(cause(), "queue_forbidden");
    node.write("run/queue.1", "");
    assert_eq!(cause(), "queue_damaged");
}

#[test]
#[ignore = "needs root"]
fn a_container_without_the_loader_is_in_its_cgroups_class_and_gets_its_runtimes_remedy() {
    let cgroups = Cgroups::new();
    let rule = format!("match.cgroups = ['{}/kubepods']\nlatency_slo", cgroups.name);
    let node = Node::with_cuda(&edit(WEIGHTS, "latency_slo", &rule));
    let _all = ["kubepods/pod12-ab/5e", "docker-5e.scope"].map(|cgroup| {
        let program = start_on_gpu(&node, &mut node.client("", "linked hoard"));
        fs::write(cgroups.make(cgroup), program.0.id().to_string()).unwrap();
        program
    });
    let status = node.status();
    assert_eq!(
        json!([
            of_each(&status, "/escape/cause"),
            of_each(&status, "/class")
        ]),
        json!([["no_plugin", "no_cdi_device"], ["inference", "training"]])
    );
    assert_eq!(warnings_with(&status, "--nri").len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_program_whose_cgroup_was_hidden_from_it_is_named_until_another_apply_tells_it() {
    let cgroups = Cgroups::new();
    let rule = format!("match.cgroups = ['{}/vllm*']\nlatency_slo", cgroups.name);
    let policy = edit(WEIGHTS, "latency_slo", &rule);
    let node = Node::with_cuda(&policy);
    // As in a container, only its own part of the tree is mounted.
    let script = r#"echo 0 >"$0"; exec unshare --cgroup --mount sh -c '
        umount --lazy /sys/fs/cgroup 2>&-
        mount -t cgroup2 none /sys/fs/cgroup && exec "$0" linked hoard' "$1""#;
    let [hidden, _claimant] = ["", "training"].map(|claim| {
        let mut shell = with_loader(&node, "sh");
        shell.env("GPUWFQ_CLAIM", claim).args(["-c", script]);
        shell.arg(cgroups.make("vllm")).arg(client_path("linked"));
        start_on_gpu(&node, &mut shell)
    });
    let warning = format!(
        "linked (pid {}, GPU 0, class training) is in a pod or cgroup of class inference",
        hidden.0.id()
    );
    until(|| warnings_with(&node.status(), &warning).len() == 1);
    until(|| node.run("doctor", "").out.contains(&warning));
    let metric = "gpuwfq_gpu_misclassed_processes{gpu=\"0\"} 1";
    until(|| node.run("metrics", "").out.contains(metric));

    node.apply(&policy);
    until(|| {
        let status = node.status();
        of_each(&status, "/class") == json!(["inference", "training"])
            && of_each(&status, "/expected_class") == json!([null, null])
    });
}

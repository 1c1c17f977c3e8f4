//! CUDA programs in simulated containers: namespaces, and a root with only the answer's mounts.

use crate::rig::cgroup::Cgroups;
use crate::rig::nri::{Created, GPU, POLICY, container, pod, serving_pod};
use crate::rig::programs::client_path;
use crate::rig::{BINARY, Node, Running, edit, until};
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

/// Its arguments are the new root, each mount as three words, `--` and the command.
const ENTER: &str = r#"
    root=$1; shift
    mount -t tmpfs -o mode=755 none "$root"
    cp -P /bin /lib /lib64 "$root"
    mkdir -m 1777 "$root/tmp" "$root/proc"; mount -t proc none "$root/proc"
    while [ "$1" != -- ]; do
        mkdir -p "$(dirname "$root$2")"
        [ -e "$root$2" ] || if [ -d "$1" ]; then mkdir "$root$2"; else touch "$root$2"; fi
        mount -o "bind,$3" "$1" "$root$2"
        shift 3
    done
    shift
    exec chroot --userspec=65534:65534 "$root" env -i "$@"
"#;

/// A program that has asked for 60 MiB of the GPU, and keeps running.
struct Hoarder {
    _unshare: Running,
    pid: u32,
    /// CUDA's result, and the free and total MiB that it was then told of.
    said: String,
}

fn hoard(node: &Node, cgroup: &Path, created: &Created, wrapper: &[&str]) -> Hoarder {
    let root = node.file("root");
    fs::create_dir_all(&root).unwrap();
    let mut command = node.command("sh");
    command
        .args(["-ec", r#"echo 0 >"$0"; exec "$@""#])
        .arg(cgroup);
    command.args(["unshare", "--mount", "--cgroup", "--pid", "--kill-child"]);
    command.args(["sh", "-ec", ENTER, "sh"]).arg(root);
    command.args(["/usr", "/usr", "ro", BINARY, "/opt/gpuwfq/gpuwfq", "ro"]);
    command.arg(client_path("linked")).args(["/client", "ro"]);
    command.arg(node.file("lib")).args(["/driver", "ro"]);
    command.arg(node.file("cuda")).args(["/cuda", "rw"]);
    for mount in &created.mounts {
        command.args([&mount.source, &mount.destination, &mount.options.join(",")]);
    }
    command.args(["--", "LD_LIBRARY_PATH=/driver", "FAKE_CUDA=/cuda"]);
    command.args(&created.env).args(wrapper);
    command.args(["/client", "linked", "hoard"]);

    let mut unshare = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut lines = BufReader::new(unshare.0.stdout.as_mut().unwrap()).lines();
    let said = lines.next().expect("the container did not start").unwrap();
    Hoarder {
        pid: unshare.children()[0],
        _unshare: unshare,
        said,
    }
}

/// Makes the pod's cgroup as a kubelet would, and returns the list of its container's processes.
fn place(cgroups: &Cgroups, pod: &mut Value) -> std::path::PathBuf {
    // Other tests' agents see this cgroup too, so its UID must be no other pod's.
    pod["uid"] = json!(format!("{}-{}", pod["uid"].as_str().unwrap(), cgroups.name));
    let parent = format!("kubepods/pod{}", pod["uid"].as_str().unwrap());
    pod["linux"] = json!({ "cgroup_parent": format!("/{}/{parent}", cgroups.name) });
    cgroups.make(&format!("{parent}/main"))
}

#[track_caller]
fn assert_governed(node: &Node, hoarder: &Hoarder, class: &str) {
    let process = node.gpu_process(hoarder.pid);
    assert_eq!(process["governed"], true, "{process}");
    assert_eq!(process["class"], class, "{process}");
}

#[test]
#[ignore = "needs root and NRI"]
fn an_unmodified_program_is_in_its_pods_class_and_meets_its_memory_limit() {
    let cgroups = Cgroups::new();
    // The rule for all pods' cgroups must not outrank the rule for one pod.
    let all_pods = format!(
        "weight = 10\nmatch.cgroups = ['{}/kubepods']\n",
        cgroups.name
    );
    let policy = edit(POLICY, "weight = 10\n", &all_pods);
    let node = Node::with_cuda(&policy);
    let (mut runtime, _agent) = node.with_plugin();

    let mut server = serving_pod("vllm");
    let cgroup = place(&cgroups, &mut server);
    let created = runtime.create_in(&server);
    let serving = hoard(&node, &cgroup, &created, &[]);
    assert_eq!(serving.said, "hoard: 0 140/200");
    assert_governed(&node, &serving, "serving");

    let mut trainer = pod("default", "trainer");
    let cgroup = place(&cgroups, &mut trainer);
    let own = [GPU, "GPUWFQ_CLASS=serving", "GPUWFQ_CLAIM=serving"];
    let created = runtime.create(&trainer, &container(&trainer, &own));
    let first = hoard(&node, &cgroup, &created, &[]);
    assert_eq!(first.said, "hoard: 0 40/100");
    assert_governed(&node, &first, "training");
    assert_eq!(hoard(&node, &cgroup, &created, &[]).said, "hoard: 2 40/100");

    // There is no API server, so only the plugin can have told of these pods.
    let pods = || node.status()["classes"]["serving"]["pods"].take();
    until(|| pods()[0]["name"] == "vllm");
    node.apply(&edit(&policy, "app = 'vllm'", "app = 'other'"));
    until(|| node.gpu_process(serving.pid)["class"] == "training");
    node.apply(&policy);
    runtime.stop_pod(&server);
    until(|| pods() == json!([]));
}

#[test]
#[ignore = "needs root and NRI"]
fn a_pod_that_has_its_own_mounts_and_uses_run_keeps_working() {
    let cgroups = Cgroups::new();
    let node = Node::with_cuda(POLICY);
    let (mut runtime, _agent) = node.with_plugin();
    let mut pod = serving_pod("wrapped");
    let cgroup = place(&cgroups, &mut pod);
    let uid = format!("GPUWFQ_POD_UID={}", pod["uid"].as_str().unwrap());
    let mut wrapped = container(&pod, &[GPU, &uid]);
    let mounts = [
        ("state", "/var/lib/gpuwfq", "ro"),
        ("run/pods", "/run/gpuwfq/pods", "ro"),
        ("run/control.1", "/run/gpuwfq/control.1", "ro"),
        ("run/queue.1", "/run/gpuwfq/queue.1", "rw"),
    ];
    wrapped["mounts"] = json!(mounts.map(|(source, destination, access)| {
        json!({ "source": node.file(source), "destination": destination, "options": [access] })
    }));
    let created = runtime.create(&pod, &wrapped);
    assert_eq!(created.class(), Some("serving"));
    let run = ["/opt/gpuwfq/gpuwfq", "run", "--strict", "--"];
    let hoarder = hoard(&node, &cgroup, &created, &run);
    assert_eq!(hoarder.said, "hoard: 0 140/200");
    assert_governed(&node, &hoarder, "serving");
}

//! The CDI spec, as the CDI project's library reads it. No container runtime is started here.

use crate::rig::cgroup::Cgroups;
use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::client_path;
use crate::rig::tools::tool;
use crate::rig::{Node, Ran, Running, edit, eventually};
use serde_json::{Value, json};
use std::fs;
use std::process::{Command, Stdio};

/// Returns the names of the spec's devices, and the OCI configuration for this class's.
pub fn resolve(spec: &str, class: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("gpuwfq.json"), spec).unwrap();
    let mut witness = Command::new(tool("cdi/cdi-witness"));
    witness.arg(folder.path());
    witness.arg(format!("gpuwfq/class={class}"));
    Ran::from(&mut witness, "").exits(0).json()
}

pub fn strings(list: &Value) -> Vec<&str> {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| item.as_str().unwrap()).collect()
}

fn export(node: &Node, policy: &str) -> String {
    node.run("export cdi -", policy).exits(0).out
}

fn policy_with(names: &[String]) -> String {
    let classes = names
        .iter()
        .map(|name| format!("class.{name}.weight = 1\n"));
    let classes: String = classes.collect();
    format!("version = 1\ndefault_class = '{}'\n{classes}", names[0])
}

#[test]
#[ignore = "needs the tools"]
fn every_shape_of_class_name_is_a_device_or_is_refused() {
    let node = Node::new();
    // The parser takes YAML, in which the first few are not strings unless they are quoted.
    let mut names = Vec::from(["null", "true", "no", "1e3", "0x1f", "all"].map(String::from));
    names.push("x".repeat(32));
    for first in ["a", "Z", "7"] {
        names.push(first.into());
        for middle in ["", "-", "_", "b", "-_0"] {
            names.extend(["z", "A", "0"].map(|last| format!("{first}{middle}{last}")));
        }
    }
    let spec = export(&node, &policy_with(&names));
    let mut expected: Vec<_> = names
        .iter()
        .map(|it| format!("gpuwfq/class={it}"))
        .collect();
    expected.sort();
    assert_eq!(resolve(&spec, "1e3")["devices"], json!(expected));

    for name in ["batch-", "batch_"] {
        let policy = policy_with(&[name.into()]);
        node.run("validate -", &policy).exits(0);
        let refused = node.run("export cdi -", &policy).exits(1);
        assert_eq!(refused.says("must end in a letter or a digit").out, "");

        // The library agrees, which also shows that it can refuse.
        node.write(
            "renamed.json",
            &edit(&spec, "\"null\"", &format!("\"{name}\"")),
        );
        let mut witness = Command::new(tool("cdi/cdi-witness"));
        Ran::from(witness.arg(node.dir.path()), "")
            .exits(1)
            .says("should end with a letter or digit");
    }
}

/// Returns a command that does for `client.c` what a runtime would: new mount and cgroup
/// namespaces, the configuration's mounts and variables, and no sight of the node's folders.
fn container(node: &Node, config: &Value, cgroups: &Cgroups, arguments: &str) -> Command {
    let root = node.file("root");
    fs::create_dir_all(&root).unwrap();
    let mut script = format!("mount -t tmpfs none {0}; cd {0}\n", root.display());
    let image = ["/usr", "/lib", "/lib64", "/proc", "/dev"].map(Into::into);
    for folder in image
        .into_iter()
        .chain([node.file("lib"), node.file("cuda")])
    {
        script += &format!("mkdir -p .{0}; mount --rbind {0} .{0}\n", folder.display());
    }
    script += &format!("cp {} client\n", client_path(arguments).display());
    for mount in config["mounts"].as_array().unwrap() {
        let source = mount["source"].as_str().unwrap();
        let target = format!(".{}", mount["destination"].as_str().unwrap());
        let options = strings(&mount["options"]).join(",");
        script += &format!(
            "if [ -d {source} ]; then mkdir -p {target}; else install -D /dev/null {target}; fi
             mount -o {options} {source} {target}\n"
        );
    }
    script += &format!(
        "exec chroot --userspec=65534:65534 . /usr/bin/env -i LD_LIBRARY_PATH={} FAKE_CUDA={} {} \
         /client {arguments}",
        node.file("lib").display(),
        node.file("cuda").display(),
        strings(&config["process"]["env"]).join(" ")
    );
    let join = format!(
        "echo 0 >{}; exec \"$@\"",
        cgroups.make("docker-1.scope").display()
    );
    let mut command = node.ns.command("sh");
    command.args(["-ec", &join, "sh", "unshare", "--mount", "--cgroup"]);
    command.args(["sh", "-ec", &script]);
    command
}

#[test]
#[ignore = "needs root and the tools"]
fn a_containers_client_is_in_its_devices_class() {
    let policy = format!("{WEIGHTS}[class.batch]\nweight = 5\ngpu_memory = '100MiB'");
    let node = Node::with_cuda(&policy);
    let cgroups = Cgroups::new();
    let spec = node.run("export cdi", "").exits(0).out;
    let config = &resolve(&spec, "batch")["config"];
    let total = || Ran::from(&mut container(&node, config, &cgroups, "linked total"), "").exits(0);
    let governed = total();
    assert_eq!(
        (governed.out.as_str(), governed.err.as_str()),
        ("100\n", "")
    );

    node.run("preempt batch --for 1h", "").exits(0);
    let mut command = container(&node, config, &cgroups, "dlopen sync 10 3");
    let mut client = Running::start(command.stdout(Stdio::null()));
    node.occupy(0, None, client.0.id());
    let status = eventually(|| {
        let status = node.status();
        (status["gpu_shares"][0]["classes"]["batch"]["queue_depth"] == 1).then_some(status)
    });
    let process = &status["gpus"][0]["processes"][0];
    assert_eq!(
        json!([process["class"], process["governed"]]),
        json!(["batch", true])
    );
    node.run("preempt batch --release", "").exits(0);
    assert!(client.0.wait().unwrap().success());

    node.run("remove", "").exits(0);
    assert_ne!(total().out, "100\n");
}

#[test]
#[ignore = "needs root and the tools"]
fn a_closed_classs_hook_admits_the_users_whom_run_admits() {
    let node = Node::with_cuda(WEIGHTS);
    let trap = node.file("cuda/ran");
    let odd_name = format!("users = ['$(touch {})', '*', '-h', 'a b']", trap.display());
    for (access, admitted) in [
        ("users = []", false),
        ("users = ['root', 'daemon', 'no-such-user', 6553]", false),
        ("groups = ['root', 'nobody-else', 5534]", false),
        (&odd_name, false),
        ("users = ['daemon', 'nobody']", true),
        ("users = [65534]", true),
        ("users = []\ngroups = ['nogroup']", true),
        ("groups = [65534]", true),
    ] {
        node.apply(&edit(
            WEIGHTS,
            "weight = 100",
            &format!("weight = 100\n{access}"),
        ));
        let spec = node.run("export cdi", "").exits(0).out;
        assert!(resolve(&spec, "training")["config"]["hooks"].is_null());
        let hook = &resolve(&spec, "inference")["config"]["hooks"]["createRuntime"][0];
        let run_hook = |runtime: &str| {
            let mut command = node.ns.command("env");
            command.arg("-i").args(strings(&hook["env"]));
            command.args(runtime.split_whitespace());
            command.arg(hook["path"].as_str().unwrap());
            Ran::from(command.args(&strings(&hook["args"])[1..]), "")
        };
        run_hook("").exits(0);
        let rootless = run_hook("setpriv --reuid=65534 --regid=65534 --clear-groups unshare -r");
        let run = Ran::from(&mut node.as_nobody("run --class inference true"), "");
        assert_eq!(run.code == Some(0), admitted, "{access}");
        if admitted {
            rootless.exits(0);
        } else {
            rootless
                .exits(1)
                .says("user 65534 may not claim class inference");
        }
    }
    assert!(!trap.exists());
}

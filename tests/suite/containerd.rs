//! `agent --nri` under a real containerd and runc, driven over CRI as a kubelet would.
//!
//! The image has a CUDA program and a C library, and nothing of gpuwfq. A CDI spec stands in for
//! NVIDIA's, and brings the fake driver.

use crate::rig::cgroup::Cgroups;
use crate::rig::nri::POLICY;
use crate::rig::tools::tool;
use crate::rig::{Node, Ran, Running, eventually, until};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::process::Command;

const IMAGE: &str = "localhost/client:1";
const NOBODY: u32 = 65534;
/// CRI's number for a namespace that is the node's, and for one that is the container's own.
const NODE_NAMESPACE: u8 = 2;
const OWN_NAMESPACE: u8 = 1;

/// Makes `image.tar` as `docker save` would. Its arguments are the program and the image's name.
const BUILD_IMAGE: &str = r#"
    mkdir -p image/bin image/lib64 image/lib/x86_64-linux-gnu
    cp "$1" image/bin/client
    cp /bin/busybox image/bin/sleep
    cp /lib64/ld-linux-x86-64.so.2 image/lib64
    for name in libc.so.6 libm.so.6 libgcc_s.so.1; do
        cp "/lib/x86_64-linux-gnu/$name" image/lib/x86_64-linux-gnu
    done
    tar -C image -cf layer.tar .
    digest=$(sha256sum layer.tar | cut -d' ' -f1)
    echo '{"architecture": "amd64", "os": "linux", "config": {"Cmd": ["/bin/sleep", "1d"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:'$digest'"]}}' >config.json
    echo '[{"Config": "config.json", "RepoTags": ["'$2'"], "Layers": ["layer.tar"]}]' >manifest.json
    tar -cf image.tar manifest.json config.json layer.tar
"#;

struct Containerd<'a> {
    node: &'a Node,
    cgroups: &'a Cgroups,
    daemon: Option<Running>,
}

struct Pod {
    sandbox: Value,
    pid: u32,
    /// The program's first line.
    said: String,
}

impl<'a> Containerd<'a> {
    fn set_up(node: &'a Node, cgroups: &'a Cgroups) -> Self {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        assert!(
            mounts.lines().any(|line| line.starts_with("host / 9p")),
            "this starts a container runtime, so it runs only in a guest; use `tests/run containerd`"
        );
        let dir = node.dir.path().display();
        // Emulation is slow, so the plugin gets longer than a node would give it.
        let config = format!(
            "version = 2\nroot = '{dir}/containerd'\nstate = '{dir}/containerd-run'\n\
             disabled_plugins = ['io.containerd.internal.v1.opt']\n\
             [grpc]\naddress = '{dir}/containerd.sock'\n\
             [plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{IMAGE}'\n\
             disable_apparmor = true\nenable_cdi = true\ncdi_spec_dirs = ['{dir}/cdi']\n\
             cni.conf_dir = '{dir}/cni'\n\
             [plugins.'io.containerd.nri.v1.nri']\ndisable = false\nsocket_path = '{dir}/nri.sock'\n\
             plugin_path = '{dir}/plugins'\nplugin_request_timeout = '3m'\n\
             plugin_registration_timeout = '3m'\n"
        );
        node.write("containerd.toml", &config);

        let mount = |from: &str, to: &str| json!({ "hostPath": node.file(from), "containerPath": to, "options": ["bind"] });
        let edits = json!({
            "env": ["LD_LIBRARY_PATH=/driver", "FAKE_CUDA=/cuda"],
            "deviceNodes": [{ "path": "/dev/nvidia0", "hostPath": "/dev/null" }],
            "mounts": [mount("lib", "/driver"), mount("cuda", "/cuda")],
        });
        let devices = json!([{ "name": "0", "containerEdits": edits }]);
        let spec = json!({ "cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices });
        fs::create_dir(node.file("cdi")).unwrap();
        node.write("cdi/nvidia.json", &spec.to_string());

        let mut containerd = Self {
            node,
            cgroups,
            daemon: None,
        };
        containerd.start();
        let mut build = containerd.command("sh");
        build.args(["-ec", BUILD_IMAGE, "sh"]);
        Ran::from(build.arg(tool("nri/client")).arg(IMAGE), "").exits(0);
        let mut import = containerd.command("ctr");
        import.arg("--address").arg(node.file("containerd.sock"));
        import.args(["--namespace", "k8s.io", "images", "import", "image.tar"]);
        Ran::from(&mut import, "").exits(0);
        let image = json!({ "image": { "image": IMAGE } });
        until(|| containerd.call("ImageStatus", &image)["image"].is_object());
        containerd
    }

    fn command(&self, program: &str) -> Command {
        let programs = tool("nri/containerd/usr");
        let mut command = self.node.command(program);
        let path = format!("{0}/bin:{0}/sbin:/usr/bin:/usr/sbin", programs.display());
        command.env_clear().env("PATH", path).env("TMPDIR", "/run");
        command.current_dir(self.node.dir.path());
        command
    }

    /// Kills the daemon that runs, which leaves its containers running, and starts another.
    fn start(&mut self) {
        self.daemon = None;
        let log = File::create(self.node.file("containerd.log")).unwrap();
        let mut command = self.command("containerd");
        command.args(["--config", "containerd.toml"]).stderr(log);
        self.daemon = Some(Running::start(&mut command));
        until(|| {
            assert_eq!(self.daemon.as_mut().unwrap().0.try_wait().unwrap(), None);
            self.try_call("ListContainers", &json!({})).code == Some(0)
        });
    }

    fn try_call(&self, method: &str, request: &Value) -> Ran {
        let mut command = Command::new(tool("nri/cri"));
        command.arg(self.node.file("containerd.sock")).arg(method);
        Ran::from(&mut command, &request.to_string())
    }

    #[track_caller]
    fn call(&self, method: &str, request: &Value) -> Value {
        self.try_call(method, request).exits(0).json()
    }

    fn await_plugin(&self) {
        let log = self.node.file("containerd.log");
        until(|| {
            fs::read_to_string(&log)
                .unwrap()
                .contains(r#"99-gpuwfq\" connected"#)
        });
    }

    /// Runs a pod whose program asks for 60 MiB of the GPU, confined as Pod Security's `restricted`
    /// demands. Only its network is the node's, since there is no CNI.
    fn run(&self, namespace: &str, name: &str, claim: &str) -> Pod {
        let uid = format!("0000-{name}");
        let logs = self.node.file(name);
        fs::create_dir(&logs).unwrap();
        let namespaces = json!({ "network": NODE_NAMESPACE, "pid": OWN_NAMESPACE });
        let pod = json!({
            "metadata": { "name": name, "namespace": namespace, "uid": uid },
            "labels": { "app": name },
            "annotations": { "gpuwfq/class": claim },
            "log_directory": logs,
            "linux": {
                "cgroup_parent": format!("/{}/kubepods/pod{uid}", self.cgroups.name),
                "security_context": { "namespace_options": namespaces },
            },
        });
        let sandbox = self.call("RunPodSandbox", &json!({ "config": pod }));
        let config = json!({
            "metadata": { "name": "main" },
            "image": { "image": IMAGE },
            "command": ["/bin/client", "resolver", "hoard"],
            "envs": [{ "key": "GPUWFQ_CLAIM", "value": claim }],
            "CDI_devices": [{ "name": "nvidia.com/gpu=0" }],
            "stdin": true,
            "log_path": "main.log",
            "linux": { "security_context": {
                "namespace_options": namespaces,
                "run_as_user": { "value": NOBODY },
                "capabilities": { "drop_capabilities": ["ALL"] },
                "no_new_privs": true,
                "readonly_rootfs": true,
                "seccomp": { "profile_type": 0 },
            } },
        });
        let id = &sandbox["pod_sandbox_id"];
        let request = json!({ "pod_sandbox_id": id, "config": config, "sandbox_config": pod });
        let mut container = self.call("CreateContainer", &request);
        self.call("StartContainer", &container);

        // A line of the log is a time, a stream, a flag and the text.
        let said = eventually(|| {
            let log = fs::read_to_string(logs.join("main.log")).ok()?;
            Some(log.split_once('\n')?.0.splitn(4, ' ').last()?.to_owned())
        });
        container["verbose"] = json!(true);
        let status = self.call("ContainerStatus", &container);
        let info: Value = serde_json::from_str(status["info"]["info"].as_str().unwrap()).unwrap();
        let pid = info["pid"].as_u64().unwrap() as u32;
        Pod { sandbox, pid, said }
    }
}

impl Drop for Containerd<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.node.file("containerd.log"));
            eprintln!("containerd said:\n{}", log.unwrap_or_default());
        }
    }
}

#[test]
#[ignore = "needs a guest kernel, for containerd"]
fn an_unmodified_containers_program_is_governed() {
    let cgroups = Cgroups::new();
    let node = Node::with_cuda(POLICY);
    node.ns.sh("ip link set lo up");
    let mut containerd = Containerd::set_up(&node, &cgroups);
    let standing = |pod: &Pod| {
        let process = node.gpu_process(pod.pid);
        json!([process["governed"], process["class"]])
    };

    let early = containerd.run("default", "early", "");
    assert_eq!(early.said, "hoard: 0 964/1024");
    let agent = node.plugin();
    containerd.await_plugin();
    let warning = "GPU container main of pod default/early is ungoverned";
    agent.says(warning);
    assert_eq!(standing(&early)[0], false);
    containerd.call("StopPodSandbox", &early.sandbox);
    agent.says(&format!("no longer: {warning}"));

    let server = containerd.run("serving", "vllm", "");
    assert_eq!(server.said, "hoard: 0 140/200");
    assert_eq!(standing(&server), json!([true, "serving"]));
    let claimant = containerd.run("default", "claimant", "serving");
    assert_eq!(claimant.said, "hoard: 0 40/100");
    assert_eq!(standing(&claimant), json!([true, "training"]));

    containerd.start();
    containerd.await_plugin();
    let second = containerd.run("default", "second", "");
    assert_eq!(second.said, "hoard: 2 40/100");
    until(|| node.nri()["governed"] == 3);
    assert_eq!(node.nri()["ungoverned"], json!([]));
    node.run("status", "").says("NRI: containerd");

    for pod in [server, claimant, second] {
        containerd.call("RemovePodSandbox", &pod.sandbox);
    }
    until(|| node.nri()["governed"] == 0);
}

//! A real API server and etcd on a node's own loopback, with the shipped manifests. The test plays the kubelet.

use super::agent::{Agent, get};
use super::cgroup::Cgroups;
use super::cuda::eventually;
use super::gpus::tool;
use super::packets::Tap;
use super::{CLIENT, Namespace, Node, Ran, Running};
use serde_json::{Value, json};
use std::net::UdpSocket;
use std::process::Stdio;

pub const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/kubernetes");
const SERVER: &str = "https://127.0.0.1:6443";
pub const SERVING: u8 = 46;
pub const TRAINING: u8 = 8;
pub const POLICY: &str = "version = 1\ndefault_class = 'rest'
    [class.serving]\nweight = 100\ndscp = 'EF'\nmatch.ports = [8443]
    match.pods = [{ namespace = 'serving', labels = { app = 'vllm' } }]
    [class.training]\nweight = 10\ndscp = 'CS1'\nmatch.pods = [{ labels = { job = '*' } }]
    [class.rest]\nweight = 10\ndscp = 'BE'
    [kubernetes]\nannotations = { serving = ['serving'], '*' = ['training'] }
    [[link]]\ninterface = 'eth0'\nrate = '1gbit'\ningress = true\n";

pub struct Cluster {
    api_server: Option<Running>,
    _etcd: Running,
    http: ureq::Agent,
    pub cgroups: Cgroups,
    pub node: Node,
}

pub struct Pod {
    pub path: String,
    pub uid: String,
    /// Below the test's own.
    pub cgroup: String,
    /// `None` with `hostNetwork`.
    pub ns: Option<Namespace>,
    pub socket: UdpSocket,
    /// It is 10.42.N.2.
    n: u8,
}

/// Where the kubelet puts a pod. `{}` is its UID.
pub const LAYOUTS: [&str; 7] = [
    "kubepods/pod{}",
    "kubepods/burstable/pod{}",
    "kubepods/besteffort/pod{}",
    "kubepods.slice/kubepods-pod{}.slice",
    "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice",
    "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{}.slice",
    "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod{}.slice",
];

impl Cluster {
    pub fn on(node: Node) -> Self {
        let dir = node.dir.path().display();
        node.ns.sh(&format!(
            "ip link set lo up; cd {dir}; openssl genrsa -out accounts.key; echo admin,admin,1,system:masters > tokens"
        ));
        let mut etcd = node.ns.command(tool("kubernetes/bin/etcd"));
        etcd.args(["--unsafe-no-fsync", "--data-dir"])
            .arg(node.file("etcd"))
            .stderr(Stdio::null());
        let tls = ureq::tls::TlsConfig::builder()
            .disable_verification(true)
            .build();
        let http = ureq::Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .http_status_as_error(false)
            .build()
            .into();
        let mut cluster = Self {
            api_server: None,
            _etcd: Running(etcd.spawn().unwrap()),
            http,
            cgroups: Cgroups::new(),
            node,
        };
        cluster.start_api_server();
        cluster.write_kubeconfig("admin", "admin");
        cluster.kubectl(&format!("apply -f {MANIFESTS}")).exits(0);
        for name in ["serving", "research"] {
            cluster.call(
                "POST",
                "namespaces",
                json!({ "metadata": { "name": name } }),
            );
        }
        let token = cluster.call(
            "POST",
            "namespaces/gpuwfq/serviceaccounts/gpuwfq/token",
            json!({ "spec": {} }),
        );
        cluster
            .node
            .write("token", token["status"]["token"].as_str().unwrap());
        cluster.write_kubeconfig("agent", token["status"]["token"].as_str().unwrap());
        cluster
    }

    fn write_kubeconfig(&self, name: &str, token: &str) {
        let cluster = json!({ "server": SERVER, "certificate-authority": self.node.file("certificates/apiserver.crt") });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{ "name": "it", "cluster": cluster }],
            "users": [{ "name": "it", "user": { "token": token } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
        });
        self.node
            .write(&format!("{name}.kubeconfig"), &config.to_string());
    }

    pub fn start_api_server(&mut self) {
        let flags = "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates --token-auth-file=tokens \
            --authorization-mode=RBAC --service-account-key-file=accounts.key --service-account-issuer=test \
            --service-account-signing-key-file=accounts.key --bind-address=127.0.0.1 --advertise-address=10.42.0.1 \
            --service-cluster-ip-range=10.96.0.0/24 --disable-admission-plugins=ServiceAccount";
        let mut server = self.node.ns.command(tool("kubernetes/bin/kube-apiserver"));
        server
            .args(flags.split_whitespace())
            .current_dir(&self.node.dir)
            .stderr(Stdio::null());
        self.api_server = Some(Running(server.spawn().unwrap()));
        eventually(|| {
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.request("GET", "/readyz", "")
                .filter(|(status, _)| *status == 200)
        });
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
        let kind = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{SERVER}{path}"));
        let request = request
            .header("Authorization", "Bearer admin")
            .header("Content-Type", kind)
            .body(body)
            .unwrap();
        let mut response = self.node.ns.within(|| self.http.run(request)).ok()?;
        Some((
            response.status().as_u16(),
            response.body_mut().read_to_string().ok()?,
        ))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self
            .request(method, &format!("/api/v1/{path}"), &body.to_string())
            .unwrap();
        assert!(status < 300, "{reply}");
        serde_json::from_str(&reply).unwrap()
    }

    pub fn kubectl(&self, arguments: &str) -> Ran {
        let mut kubectl = self.node.ns.command(tool("kubernetes/bin/kubectl"));
        kubectl
            .env("KUBECONFIG", self.node.file("admin.kubeconfig"))
            .env("HOME", self.node.dir.path());
        Ran::from(kubectl.args(arguments.split(' ')), "")
    }

    /// As the shipped service account. Returns once it has listed the pods.
    pub fn agent(&self) -> Agent {
        let mut command = self.node.agent_command("--node-name node-1");
        let agent = Agent::start(
            &self.node,
            command.env("KUBECONFIG", self.node.file("agent.kubeconfig")),
        );
        self.until_ready(self.api_server.is_some());
        agent
    }

    pub fn until_ready(&self, ready: bool) {
        eventually(|| {
            get(&self.node.ns, "/readyz").filter(|(status, _)| (*status == 200) == ready)
        });
    }

    /// Only in the API. `more` is merged into its `metadata` and `spec`. Returns its path there, and its UID.
    pub fn schedule(&self, namespace: &str, name: &str, more: Value) -> (String, String) {
        let spec =
            json!({ "nodeName": "node-1", "containers": [{ "name": "main", "image": "none" }] });
        let mut pod = json!({ "metadata": { "name": name }, "spec": spec });
        for (key, value) in more.as_object().unwrap() {
            pod[if ["labels", "annotations"].contains(&key.as_str()) {
                "metadata"
            } else {
                "spec"
            }][key] = value.clone();
        }
        let made = self.call("POST", &format!("namespaces/{namespace}/pods"), pod);
        (
            format!("namespaces/{namespace}/pods/{name}"),
            made["metadata"]["uid"].as_str().unwrap().into(),
        )
    }

    /// Its cgroup, then its network, or the node's if `n` is 0. The API server is not told its address.
    pub fn start(&self, (path, uid): (String, String), layout: &str, n: u8) -> Pod {
        let cgroup = layout.replace(
            "{}",
            &if layout.ends_with(".slice") {
                uid.replace('-', "_")
            } else {
                uid.clone()
            },
        );
        self.cgroups.make(&cgroup);
        let ns = (n > 0).then(|| self.node.ns.attach(&format!("pod{n}"), n));
        let socket = self.cgroups.socket(
            &format!("{cgroup}/container"),
            ns.as_ref().unwrap_or(&self.node.ns),
        );
        Pod {
            path,
            uid,
            cgroup,
            ns,
            socket,
            n,
        }
    }

    pub fn report_address(&self, pod: &Pod) {
        let [v4, v6] = [format!("10.42.{}", pod.n), format!("fd00:{}:", pod.n)];
        let [v4, v6] = if pod.n == 0 {
            [v4 + ".1", v6 + ":1"]
        } else {
            [v4 + ".2", v6 + ":2"]
        };
        let status =
            json!({ "phase": "Running", "podIP": v4, "podIPs": [{ "ip": v4 }, { "ip": v6 }] });
        self.call(
            "PATCH",
            &format!("{}/status", pod.path),
            json!({ "status": status }),
        );
    }

    pub fn relabel(&self, pod: &Pod, labels: Value) {
        self.call(
            "PATCH",
            &pod.path,
            json!({ "metadata": { "labels": labels } }),
        );
    }

    /// On the node only. Returns its path in the API.
    pub fn stop(&self, pod: Pod) -> String {
        if pod.ns.is_some() {
            self.node.ns.sh(&format!("ip link del pod{}", pod.n));
        }
        self.cgroups.remove(&pod.cgroup);
        pod.path
    }

    pub fn delete(&self, path: &str) {
        self.call("DELETE", path, json!({ "gracePeriodSeconds": 0 }));
    }
}

impl Pod {
    /// What a packet to this port has on the far side of the node's link.
    pub fn dscp(&self, tap: &Tap, port: u16) -> u8 {
        tap.dscp(&self.socket, CLIENT, port, 0)
    }

    #[track_caller]
    pub fn comes_to(&self, tap: &Tap, dscp: u8) {
        eventually(|| (self.dscp(tap, 9) == dscp).then_some(()));
    }
}

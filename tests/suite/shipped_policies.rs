//! No policy in `policies/` lets an ordinary user into its serving class.

use crate::marker::SERVE;
use crate::rig::cgroup::Cgroups;
use crate::rig::packets::{Tap, send, udp};
use crate::rig::{CLIENT, Node, Ran, until};
use nix::sys::socket::{self, SockaddrIn6};
use std::fs;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::AsRawFd;

const NODE: &str = "10.42.0.1";
const SHELL_JOBS: [&str; 3] = [
    "user.slice/user-1000.slice/session-1.scope",
    "user.slice/user-1000.slice/user@1000.service/app.slice/vllm.service",
    "system.slice/cron.service",
];
const NOTEBOOK: &str = "user.slice/user-1000.slice/user@1000.service/app.slice/jupyter.scope";
const SERVICE: &str = "system.slice/vllm.service";

struct Shipped {
    name: String,
    text: String,
    policy: toml::Table,
    /// The name of its serving class.
    serving: &'static str,
}

impl Shipped {
    /// Moves each policy's cgroup rules below the test's own, so that they match nothing else.
    fn all(cgroups: &Cgroups) -> Vec<Self> {
        let paths = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/policies/*.toml")).unwrap();
        let mut all = Vec::new();
        for path in paths.flatten() {
            let mut text = fs::read_to_string(&path).unwrap();
            for slice in ["user.slice", "system.slice"] {
                text = text.replace(
                    &format!("\"{slice}"),
                    &format!("\"{}/{slice}", cgroups.name),
                );
            }
            let policy: toml::Table = text.parse().unwrap();
            let mut names = ["serving", "inference"].into_iter();
            let serving = names.find(|name| policy["class"].get(name).is_some());
            all.push(Self {
                name: path.display().to_string(),
                serving: serving.unwrap(),
                text,
                policy,
            });
        }
        assert!(all.len() >= 6);
        all
    }

    fn rule(&self, kind: &str) -> Option<&toml::Value> {
        self.policy["class"][self.serving].get("match")?.get(kind)
    }

    /// Returns the first port of its serving class.
    fn port(&self) -> Option<u16> {
        let port = match &self.rule("ports")?[0] {
            toml::Value::String(range) => range.split('-').next()?.parse().unwrap(),
            number => number.as_integer().unwrap().try_into().unwrap(),
        };
        Some(port)
    }
}

#[test]
#[ignore = "needs root"]
fn only_root_and_the_services_cgroup_get_the_serving_class() {
    let cgroups = Cgroups::new();
    for shipped in Shipped::all(&cgroups) {
        let mut node = Node::with_gpus(&["H100-80GB"; 8]);
        node.apply(&shipped.text);
        node.add_cuda();
        // Root joins the cgroup, and then becomes an ordinary user.
        let run_in = |cgroup: &str, arguments: &str| {
            let user = node.as_nobody(&format!("run {arguments}--print-env --json"));
            let join = format!("echo 0 >{}; exec \"$@\"", cgroups.make(cgroup).display());
            let mut shell = node.command("sh");
            shell.args(["-c", &join, "sh"]).arg(user.get_program());
            Ran::from(shell.args(user.get_args()), "")
        };
        let claim = format!("--class {} ", shipped.serving);
        for job in SHELL_JOBS {
            run_in(job, &claim).exits(125).says("may not claim");
            let class = &run_in(job, "").exits(0).json()["class"];
            assert_eq!(class, "training", "{}", shipped.name);
        }
        run_in(SHELL_JOBS[0], "--class training ").exits(0);
        node.run(&format!("run {claim}true"), "").exits(0);
        if shipped.policy["class"].get("interactive").is_some() {
            assert_eq!(run_in(NOTEBOOK, "").exits(0).json()["class"], "interactive");
        }
        if shipped.rule("cgroups").is_some() {
            assert_eq!(
                run_in(SERVICE, "").exits(0).json()["class"],
                shipped.serving
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_shell_job_gains_nothing_by_its_port_and_requests_keep_their_class() {
    let cgroups = Cgroups::new();
    for cgroup in SHELL_JOBS.into_iter().chain([SERVICE]) {
        cgroups.make(cgroup);
    }
    let mut checked = 0;
    for shipped in Shipped::all(&cgroups) {
        let Some(port) = shipped.port() else { continue };
        // Arriving packets are classed only where they are shaped.
        let unshaped = shipped.text.replace("ingress = true", "");
        let node = Node::new();
        node.apply(&unshaped.replace("[[link]]", "[[link]]\ningress = true"));
        let tap = Tap::on(&node.client, "eth0");
        for job in SHELL_JOBS {
            let socket = cgroups.socket(job, &node.ns);
            let own = SockaddrIn6::from(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, port, 0, 0));
            socket::bind(socket.as_raw_fd(), &own).unwrap();
            let dscp = tap.dscp(&socket, CLIENT, port, SERVE << 2);
            assert_ne!(dscp, SERVE, "{job} under {}", shipped.name);
        }
        let service = cgroups.socket(SERVICE, &node.ns);
        assert_eq!(tap.dscp(&service, CLIENT, 9, 0), SERVE);

        send(&udp(&node.client, 0), NODE, port, 0);
        until(|| node.status()["links"][1]["classes"][shipped.serving]["packets"] == 1);
        checked += 1;
    }
    assert!(checked >= 2);
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_can_still_try_the_example_jobs_in_a_queue_of_their_own() {
    let mut node = Node::with_gpus(&["H100-80GB"]);
    node.add_cuda();
    let policies = concat!(env!("CARGO_MANIFEST_DIR"), "/policies");
    let folder = node.dir.path().display();
    node.ns.sh(&format!(
        "cp -r {policies} {folder}; chmod -R a+rX {folder}/policies"
    ));
    let mut launch =
        node.as_nobody("launch policies/jobs/infer.toml --policy policies/weights-only.toml");
    Ran::from(launch.current_dir(node.dir.path()), "")
        .exits(0)
        .says("y as expected");
}

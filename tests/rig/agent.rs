//! A running agent, and the marker's maps as bpftool sees them.

use super::cuda::eventually;
use super::{BINARY, Namespace, Node, Ran, Running};
use nix::sys::signal::{Signal, kill};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

/// The status and the body, if anything answers at the agent's default address.
pub fn get(namespace: &Namespace, path: &str) -> Option<(u16, String)> {
    let mut stream = namespace
        .within(|| TcpStream::connect("127.0.0.1:9746"))
        .ok()?;
    let mut reply = String::new();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: node\r\n\r\n")
        .and(stream.read_to_string(&mut reply))
        .ok()?;
    Some((
        reply.get(9..12)?.parse().ok()?,
        reply.split_once("\r\n\r\n")?.1.into(),
    ))
}

pub struct Agent {
    pub process: Running,
    log: PathBuf,
}

impl Agent {
    /// Returns once it has looked at the node.
    pub fn start(node: &Node, command: &mut Command) -> Self {
        node.ns.sh("ip link set lo up");
        let log = node.file("agent.log");
        let file = fs::File::create(&log).unwrap();
        let mut agent = Self {
            process: Running(
                command
                    .stdout(file.try_clone().unwrap())
                    .stderr(file)
                    .spawn()
                    .unwrap(),
            ),
            log,
        };
        eventually(|| {
            assert_eq!(agent.process.0.try_wait().unwrap(), None);
            get(&node.ns, "/healthz").filter(|(status, _)| *status == 200)
        });
        agent
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        eventually(|| self.log().contains(words).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        kill(
            nix::unistd::Pid::from_raw(self.process.0.id() as i32),
            signal,
        )
        .unwrap();
    }

    /// The fewest of several counts, since it opens more while it looks at the node.
    pub fn descriptors(&self) -> usize {
        let count = |_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            fs::read_dir(format!("/proc/{}/fd", self.process.0.id()))
                .unwrap()
                .count()
        };
        (0..20).map(count).min().unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The agent said:\n{}", self.log());
        }
    }
}

impl Node {
    /// With no cluster but one that a test has made.
    pub fn agent_command(&self, arguments: &str) -> Command {
        let mut command = self.command(BINARY);
        command
            .env_remove("KUBECONFIG")
            .env_remove("KUBERNETES_SERVICE_HOST")
            .env("HOME", self.dir.path());
        command.arg("agent").args(arguments.split_whitespace());
        command
    }

    pub fn agent(&self, arguments: &str) -> Agent {
        Agent::start(self, &mut self.agent_command(arguments))
    }

    /// The ids of the running marker's maps, by name.
    pub fn maps(&self) -> BTreeMap<String, u64> {
        let program = bpftool(&format!(
            "prog show id {}",
            self.status()["marker"]["program_id"]
        ));
        let named = |id: &Value| {
            (
                bpftool(&format!("map show id {id}"))["name"]
                    .as_str()
                    .unwrap()
                    .into(),
                id.as_u64().unwrap(),
            )
        };
        program["map_ids"]
            .as_array()
            .unwrap()
            .iter()
            .map(named)
            .collect()
    }

    /// How many entries each map of pods, cgroups or interfaces has.
    pub fn map_entries(&self) -> [usize; 4] {
        let maps = self.maps();
        let dump = |name| bpftool(&format!("map dump id {}", maps[&format!("gpuwfq_{name}")]));
        ["cgroups", "roles", "podips", "pods"].map(|name| dump(name).as_array().unwrap().len())
    }

    /// Makes the running marker look like another release's, which the next look at the node replaces.
    pub fn age_the_marker(&self) {
        let id = self.maps()["gpuwfq_config"];
        let value = bpftool(&format!("map lookup id {id} key 0 0 0 0"))["value"].take();
        let mut bytes: Vec<String> = serde_json::from_value(value).unwrap();
        bytes[8..16].fill("0".into());
        bpftool(&format!(
            "map update id {id} key 0 0 0 0 value {}",
            bytes.join(" ")
        ));
    }
}

fn bpftool(arguments: &str) -> Value {
    Ran::from(
        Command::new("bpftool")
            .arg("--json")
            .args(arguments.split(' ')),
        "",
    )
    .exits(0)
    .json()
}

//! A running agent, and the marker's maps as bpftool sees them.

use super::namespace::Namespace;
use super::node::Node;
use super::process::{BINARY, Ran, Running};
use super::wait::until;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// Returns the status and the body, if anything answers at the agent's default address.
pub fn get(namespace: &Namespace, path: &str) -> Option<(u16, String)> {
    let connection = namespace.within(|| TcpStream::connect("127.0.0.1:9746"));
    let mut stream = connection.ok()?;
    write!(stream, "GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let status = head.split(' ').nth(1)?.parse().ok()?;
    Some((status, body.into()))
}

pub struct Agent {
    pub process: Running,
    log: PathBuf,
}

impl Agent {
    /// Returns once the agent has reconciled the node for the first time.
    pub fn start(node: &Node, command: &mut Command) -> Self {
        node.ns.sh("ip link set lo up");
        let log = node.file("agent.log");
        let file = fs::File::create(&log).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let mut agent = Self {
            process: Running::start(command),
            log,
        };
        until(|| {
            let exit = agent.process.0.try_wait().unwrap();
            assert_eq!(exit, None, "the agent stopped");
            matches!(get(&node.ns, "/healthz"), Some((200, _)))
        });
        agent
    }

    /// Returns both of its outputs so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits until it has printed these words.
    #[track_caller]
    pub fn says(&self, words: &str) {
        until(|| self.log().contains(words));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id() as i32), signal).unwrap();
    }

    /// Counts its open files. It opens more while it reconciles, so this is the fewest of several
    /// counts, and is never fewer than it holds at rest.
    pub fn descriptors(&self) -> usize {
        let folder = format!("/proc/{}/fd", self.process.0.id());
        let mut fewest = usize::MAX;
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(20));
            fewest = fewest.min(fs::read_dir(&folder).unwrap().count());
        }
        fewest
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
    /// Returns a command for an agent that can find no cluster but one that a test has made.
    pub fn agent_command(&self, arguments: &str) -> Command {
        let mut command = self.command(BINARY);
        command.env_remove("KUBECONFIG");
        command.env_remove("KUBERNETES_SERVICE_HOST");
        command.env("HOME", self.dir.path());
        command.arg("agent").args(arguments.split_whitespace());
        command
    }

    pub fn agent(&self, arguments: &str) -> Agent {
        Agent::start(self, &mut self.agent_command(arguments))
    }

    /// Returns the ids of the running marker's maps, by name.
    pub fn maps(&self) -> BTreeMap<String, u64> {
        let program_id = &self.status()["marker"]["program_id"];
        let program = bpftool(&format!("prog show id {program_id}"));
        let mut ids = BTreeMap::new();
        for id in program["map_ids"].as_array().unwrap() {
            let map = bpftool(&format!("map show id {id}"));
            ids.insert(map["name"].as_str().unwrap().into(), id.as_u64().unwrap());
        }
        ids
    }

    /// Counts the entries in the maps of cgroups, interfaces, pods' addresses and pods.
    pub fn map_entries(&self) -> [usize; 4] {
        let maps = self.maps();
        ["cgroups", "roles", "podips", "pods"].map(|name| {
            let id = maps[&format!("gpuwfq_{name}")];
            let entries = bpftool(&format!("map dump id {id}"));
            entries.as_array().unwrap().len()
        })
    }

    /// Makes the running marker look like another release's, which the next reconcile replaces.
    pub fn age_the_marker(&self) {
        const OBJECT_HASH: std::ops::Range<usize> = 8..16;
        let entry = format!("id {} key 0 0 0 0", self.maps()["gpuwfq_config"]);
        let value = bpftool(&format!("map lookup {entry}"))["value"].take();
        let mut bytes: Vec<String> = serde_json::from_value(value).unwrap();
        bytes[OBJECT_HASH].fill("0".into());
        bpftool(&format!("map update {entry} value {}", bytes.join(" ")));
    }
}

fn bpftool(arguments: &str) -> Value {
    let mut command = Command::new("bpftool");
    command.arg("--json").args(arguments.split(' '));
    Ran::from(&mut command, "").exits(0).json()
}

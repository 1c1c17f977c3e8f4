//! The release's job files and socket messages, against the fake driver.

use super::binary::{record, record_path, run, start};
use super::interface::Interface;
use crate::rig::{Node, Ran, Running};
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

fn node() -> Node {
    let mut node = Node::with_gpus(&["H100-80GB"]);
    node.add_cuda();
    run(&node, "apply first.toml").exits(0);
    node
}

/// Returns once it listens, with the document that says so.
fn serve(node: &Node) -> (Running, Value) {
    let mut server = start(node, "launch --serve --json");
    let mut line = String::new();
    let mut output = BufReader::new(server.0.stdout.as_mut().unwrap());
    output.read_line(&mut line).unwrap();
    (server, serde_json::from_str(&line).unwrap())
}

#[test]
fn job_files_still_run_and_give_the_same_results() {
    let node = node();
    // One job writes a file beside itself.
    let jobs = node.file("jobs").display().to_string();
    let mut copy = Command::new("cp");
    Ran::from(copy.arg("-r").arg(record_path("jobs")).arg(&jobs), "").exits(0);
    let files = ["train", "infer", "evaluate", "every-key"].map(|job| format!("{jobs}/{job}.toml"));
    let (_server, listening) = serve(&node);
    let mut interface = Interface::default();
    interface.add_json("serve", &listening);

    for command in ["launch", "submit"] {
        let arguments = format!("{command} {} --json", files.join(" "));
        let report = run(&node, &arguments).exits(0).json();
        let reported = report["jobs"].as_array().unwrap();
        assert_eq!(reported.len(), files.len());
        for job in reported {
            assert_ne!(job["checked"], json!([]), "{job}");
        }
        assert_eq!(fs::read(node.file("jobs/written.bin")).unwrap(), [1, 2, 3]);
        fs::remove_file(node.file("jobs/written.bin")).unwrap();
        interface.add_json(command, &report);
    }

    node.write("jobs/expected/infer-y.txt", &"9 ".repeat(64));
    for command in ["launch", "submit"] {
        let failed = run(&node, &format!("{command} {jobs}/infer.toml --json"));
        interface.add_json(command, &failed.exits(1).json());
    }
    interface.covers("json/jobs.txt");
}

/// A client of the protocol's version 1, with none of the product's code.
struct Client {
    stream: BufReader<UnixStream>,
    answers: Interface,
}

impl Client {
    /// Returns the last answer and its payload. `expected` are the answers' types, in any order.
    #[track_caller]
    fn ask(&mut self, mut message: Value, payload: &[u8], expected: &[&str]) -> (Value, Vec<u8>) {
        if !payload.is_empty() {
            message["payload"] = payload.len().into();
        }
        writeln!(self.stream.get_mut(), "{message}").unwrap();
        self.stream.get_mut().write_all(payload).unwrap();

        let answers: Vec<_> = expected.iter().map(|_| self.receive()).collect();
        let of_type = |kind: &str| {
            let found = answers.iter().find(|(answer, _)| answer["type"] == kind);
            found.unwrap_or_else(|| panic!("no {kind} in {answers:?}"))
        };
        for kind in expected {
            assert_eq!(of_type(kind).0["id"], message["id"]);
        }
        of_type(expected.last().unwrap()).clone()
    }

    fn receive(&mut self) -> (Value, Vec<u8>) {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        let answer: Value = serde_json::from_str(&line).unwrap();
        let mut payload = vec![0; answer["payload"].as_u64().unwrap() as usize];
        self.stream.read_exact(&mut payload).unwrap();
        let kind = answer["type"].as_str().unwrap();
        self.answers.add_json(kind, &answer);
        (answer, payload)
    }

    /// Loads a job of one short kernel, with these further fields. Returns its number.
    fn load(&mut self, mut job: Value, inputs: &[u8]) -> Value {
        let code = record("jobs/burn.ptx");
        job["language"] = json!("ptx");
        job["code_bytes"] = json!(code.len());
        let arguments = json!(["data", "$first_block", { "u32": 1000 }]);
        job["kernels"] = json!([{ "function": "burn", "grid": 1, "block": 32, "args": arguments }]);
        let message = json!({ "type": "load", "id": 1, "job": job });
        let payload = [code.as_bytes(), inputs].concat();
        self.ask(message, &payload, &["loaded"]).0["job"].take()
    }

    /// Returns the buffer `data` after one run.
    fn run(&mut self, job: &Value, row: &[u8]) -> Vec<u8> {
        let message = json!({ "type": "run", "id": 2, "job": job, "read": ["data"] });
        self.ask(message, row, &["queued", "done"]).1
    }
}

#[test]
fn every_message_of_the_protocol_is_still_answered() {
    let node = node();
    let _server = serve(&node);
    let mut client = Client {
        stream: BufReader::new(UnixStream::connect(node.file("run/launcher.sock")).unwrap()),
        answers: Interface::default(),
    };
    let hello = json!({ "type": "hello", "version": 1, "class": "inference", "instance": 0 });
    let (ready, _) = client.ask(hello, b"", &["ready"]);
    assert_eq!(ready["version"], 1);
    assert_eq!(ready["class"], "inference");

    let data = json!({ "name": "data", "bytes": 4, "input": true });
    let job = json!({ "name": "owner", "buffers": [data], "micro_step_us": 500 });
    let owner = client.load(job, b"kept");
    assert_eq!(client.run(&owner, b""), b"kept");

    let data = json!({ "name": "data", "bytes": 4, "from": [owner, "data"] });
    let job = json!({ "name": "borrower", "buffers": [data], "after": [owner] });
    let borrower = client.load(job, b"");
    assert_eq!(client.run(&borrower, b""), b"kept");

    let data = json!({ "name": "data", "bytes": 4, "input": true, "per_request": true });
    let job = json!({ "name": "rows", "buffers": [data], "batch": { "max": 2, "delay_us": 100 } });
    let batched = client.load(job, b"");
    assert_eq!(client.run(&batched, b"mine"), b"mine");

    let unload = json!({ "type": "unload", "id": 3, "job": batched });
    client.ask(unload.clone(), b"", &["unloaded"]);
    client.ask(unload, b"", &["failed"]);
    client.ask(json!({ "type": "no-such-message" }), b"", &["closed"]);
    client.answers.covers("json/protocol.txt");
}

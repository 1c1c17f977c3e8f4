//! Bulk TCP by iperf3.

use super::namespace::Namespace;
use super::process::Running;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{ChildStdout, Stdio};

/// One transfer, which ends when dropped.
pub struct Iperf {
    client: Running,
    _server: Running,
    /// The server would die if this were closed.
    _server_log: BufReader<ChildStdout>,
}

impl Iperf {
    /// Starts sending from one namespace to `address` in another.
    pub fn start(
        from: &Namespace,
        to: &Namespace,
        address: &str,
        port: u16,
        options: &str,
    ) -> Self {
        let common = format!("--interval 0 --port {port}");
        let mut server = iperf3(to, &format!("--server --one-off --forceflush {common}"));
        let mut log = BufReader::new(server.0.stdout.take().unwrap());
        let mut lines = (&mut log).lines();
        assert!(lines.any(|line| line.unwrap().contains("listening")));
        let client = iperf3(
            from,
            &format!("--client {address} --json {common} {options}"),
        );
        Self {
            client,
            _server: server,
            _server_log: log,
        }
    }

    /// Waits for the end, and returns the bits a second that arrived.
    pub fn goodput(mut self) -> f64 {
        let output = BufReader::new(self.client.0.stdout.take().unwrap());
        let report: Value = serde_json::from_reader(output).unwrap();
        let goodput = report["end"]["sum_received"]["bits_per_second"].as_f64();
        goodput.unwrap_or_else(|| panic!("{report}"))
    }
}

fn iperf3(namespace: &Namespace, arguments: &str) -> Running {
    let mut command = namespace.command("iperf3");
    command.args(arguments.split_whitespace());
    Running::start(command.stdout(Stdio::piped()))
}

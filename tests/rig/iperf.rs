//! Bulk TCP by iperf3.

use super::{Namespace, Running};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{ChildStdout, Stdio};

pub struct Iperf {
    client: Running,
    _server: (Running, BufReader<ChildStdout>),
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
        let spawn = |namespace: &Namespace, arguments: String| {
            let mut command = namespace.command("iperf3");
            Running(
                command
                    .args(arguments.split_whitespace())
                    .stdout(Stdio::piped())
                    .spawn()
                    .expect("iperf3"),
            )
        };
        let mut server = spawn(
            to,
            format!("--server --one-off --forceflush --interval 0 --port {port}"),
        );
        let mut log = BufReader::new(server.0.stdout.take().unwrap());
        assert!(
            (&mut log)
                .lines()
                .any(|line| line.unwrap().contains("listening"))
        );
        let client = spawn(
            from,
            format!("--client {address} --port {port} --json --interval 0 {options}"),
        );
        Self {
            client,
            _server: (server, log),
        }
    }

    /// Waits for the end, and returns the bits a second that arrived.
    pub fn goodput(mut self) -> f64 {
        let report: Value =
            serde_json::from_reader(BufReader::new(self.client.0.stdout.take().unwrap())).unwrap();
        report["end"]["sum_received"]["bits_per_second"]
            .as_f64()
            .unwrap_or_else(|| panic!("{report}"))
    }
}

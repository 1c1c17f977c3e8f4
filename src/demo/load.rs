//! The demo's traffic: bulk TCP flows, and requests whose round trips are timed.
//!
//! This process holds both ends of every connection, each in its own network namespace.

use super::sandbox::Host;
use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const BULK_FLOWS: usize = 4;
const BULK_CHUNK: usize = 128 << 10;
const REQUEST_BYTES: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(3);

/// A service in a pod, and its client.
pub struct Service<'a> {
    pub pod: &'a Host,
    pub client: &'a Host,
    pub port: u16,
    /// What both ends set for themselves.
    pub dscp: i32,
}

struct Connection {
    pod: TcpStream,
    client: TcpStream,
}

impl Service<'_> {
    fn connect(&self) -> Result<Connection> {
        let address = (self.pod.address, self.port).into();
        let listener = self.pod.within(|| Ok(TcpListener::bind(address)?))?;
        let client = self
            .client
            .within(|| Ok(TcpStream::connect_timeout(&address, TIMEOUT)?))?;
        let (pod, _) = listener.accept()?;
        // Closing then discards what is unsent, which would spill into the next measurement.
        let no_linger = libc::linger {
            l_onoff: 1,
            l_linger: 0,
        };
        for end in [&pod, &client] {
            end.set_nodelay(true)?;
            setsockopt(end, sockopt::Ipv4Tos, &(self.dscp << 2))?;
            setsockopt(end, sockopt::Linger, &no_linger)?;
        }
        Ok(Connection { pod, client })
    }
}

/// Flows from the pod to the client, which send all that they can until this is dropped.
pub struct Bulk {
    sockets: Vec<TcpStream>,
    received: Arc<AtomicU64>,
    since: Instant,
}

impl Bulk {
    pub fn start(service: &Service) -> Result<Self> {
        let mut bulk = Self {
            sockets: Vec::new(),
            received: Arc::default(),
            since: Instant::now(),
        };
        for _ in 0..BULK_FLOWS {
            let Connection {
                mut pod,
                mut client,
            } = service.connect()?;
            bulk.sockets.extend([pod.try_clone()?, client.try_clone()?]);
            let received = bulk.received.clone();
            thread::spawn(move || while pod.write_all(&[0; BULK_CHUNK]).is_ok() {});
            thread::spawn(move || {
                let mut buffer = vec![0; BULK_CHUNK];
                while let Ok(count @ 1..) = client.read(&mut buffer) {
                    received.fetch_add(count as u64, Relaxed);
                }
            });
        }
        Ok(bulk)
    }

    /// Starts the measurement again.
    pub fn reset(&mut self) {
        self.received.store(0, Relaxed);
        self.since = Instant::now();
    }

    pub fn bits_per_second(&self) -> u64 {
        let bits = self.received.load(Relaxed) as f64 * 8.0;
        (bits / self.since.elapsed().as_secs_f64()) as u64
    }
}

/// Shutting the sockets down ends the threads.
impl Drop for Bulk {
    fn drop(&mut self) {
        for socket in &self.sockets {
            _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// One connection, on which the client sends a request and the pod sends it back.
pub struct Pinger(Connection);

impl Pinger {
    pub fn connect(service: &Service) -> Result<Self> {
        let connection = service.connect()?;
        connection.pod.set_read_timeout(Some(TIMEOUT))?;
        connection.client.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self(connection))
    }

    pub fn round_trip(&self) -> Result<Duration> {
        let mut pod = &self.0.pod;
        let mut client = &self.0.client;
        let mut message = [0; REQUEST_BYTES];
        let sent = Instant::now();
        client.write_all(&message)?;
        pod.read_exact(&mut message)?;
        pod.write_all(&message)?;
        client.read_exact(&mut message)?;
        Ok(sent.elapsed())
    }
}

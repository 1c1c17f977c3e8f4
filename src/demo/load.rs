//! The demo's traffic: bulk TCP flows, and requests whose round trips are timed.

use super::sandbox::Host;
use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};
use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const FLOWS: usize = 4;
const REQUEST_BYTES: usize = 1000;
const PAUSE: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(3);

/// A service in a pod, and its client.
pub struct Ends<'a> {
    pub pod: &'a Host,
    pub client: &'a Host,
    pub port: u16,
    /// What both ends set for themselves.
    pub dscp: i32,
}

impl Ends<'_> {
    /// The pod's end and the client's.
    fn connect(&self) -> Result<(TcpStream, TcpStream)> {
        let address = (self.pod.address, self.port).into();
        let listener = self.pod.within(|| Ok(TcpListener::bind(address)?))?;
        let client = self
            .client
            .within(|| Ok(TcpStream::connect_timeout(&address, PATIENCE)?))?;
        let pod = listener.accept()?.0;
        for end in [&pod, &client] {
            end.set_nodelay(true)?;
            setsockopt(end, sockopt::Ipv4Tos, &(self.dscp << 2))?;
            // Closing then discards what is unsent, which would spill into the next measurement.
            setsockopt(
                end,
                sockopt::Linger,
                &libc::linger {
                    l_onoff: 1,
                    l_linger: 0,
                },
            )?;
        }
        Ok((pod, client))
    }
}

/// Flows from the pod to the client, until dropped.
pub struct Bulk {
    sockets: Vec<TcpStream>,
    received: Arc<AtomicU64>,
    since: Cell<Instant>,
}

impl Bulk {
    pub fn start(ends: &Ends<'_>) -> Result<Self> {
        let mut bulk = Self {
            sockets: Vec::new(),
            received: Arc::default(),
            since: Instant::now().into(),
        };
        for _ in 0..FLOWS {
            let (mut pod, mut client) = ends.connect()?;
            bulk.sockets.extend([pod.try_clone()?, client.try_clone()?]);
            let received = bulk.received.clone();
            thread::spawn(move || while pod.write_all(&[0; 1 << 17]).is_ok() {});
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 17];
                while let Ok(count @ 1..) = client.read(&mut buffer) {
                    received.fetch_add(count as u64, Relaxed);
                }
            });
        }
        Ok(bulk)
    }

    pub fn reset(&self) {
        self.received.store(0, Relaxed);
        self.since.set(Instant::now());
    }

    pub fn bits_per_second(&self) -> u64 {
        (self.received.load(Relaxed) as f64 * 8.0 / self.since.get().elapsed().as_secs_f64()) as u64
    }
}

impl Drop for Bulk {
    fn drop(&mut self) {
        self.sockets
            .iter()
            .for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

/// Sends requests for `time` and returns their round trips, sorted. With no `ends` it only waits.
pub fn round_trips(
    ends: Option<&Ends<'_>>,
    time: Duration,
    tick: &mut dyn FnMut(),
) -> Result<Vec<Duration>> {
    let mut connection = ends.map(Ends::connect).transpose()?;
    let start = Instant::now();
    let mut times = Vec::new();
    let mut message = [0; REQUEST_BYTES];
    while start.elapsed() < time {
        if let Some((pod, client)) = &mut connection {
            let sent = Instant::now();
            for (mut from, mut to) in [(&*client, &*pod), (&*pod, &*client)] {
                to.set_read_timeout(Some(PATIENCE))?;
                from.write_all(&message)?;
                to.read_exact(&mut message)?;
            }
            times.push(sent.elapsed());
        }
        tick();
        thread::sleep(PAUSE);
    }
    times.sort();
    Ok(times)
}

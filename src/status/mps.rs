//! MPS's part of `status`. The fields are the JSON document's.
//!
//! A server only carries its clients' work, so it has no class and is listed here alone. Clients
//! are programs like any other, and are among their GPU's processes too.

use crate::gpu::mps::{Daemon, Mps};
use crate::gpu::{Gpu, Observed};
use crate::policy::Policy;
use crate::status::gpus as gpu_status;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Report {
    /// What a program started beside this `status` would find in `pipe_directory`.
    pub daemon: Daemon,
    pub pipe_directory: String,
    pub pid: Option<u32>,
    pub servers: Vec<Server>,
    pub clients: Vec<Client>,
}

#[derive(Debug, Serialize)]
pub struct Server {
    pub gpu: u32,
    pub pid: u32,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Client {
    pub gpu: u32,
    pub pid: u32,
    pub name: Option<String>,
    pub class: Option<String>,
    pub governed: bool,
}

/// `None` on a node with no sign of MPS.
pub fn read(
    policy: Option<&Policy>,
    seen: &Observed,
    gpus: &[gpu_status::Gpu],
    warnings: &mut Vec<String>,
) -> Option<Report> {
    let mps = Mps::find();
    let servers: Vec<Server> = seen.gpus.iter().flat_map(servers_on).collect();
    let clients: Vec<Client> = gpus.iter().flat_map(clients_on).collect();
    // The daemon may listen where its clients look and we do not.
    let in_use = !servers.is_empty() || !clients.is_empty();
    if !in_use && let Some(obstacle) = mps.obstacle() {
        for class in policy
            .iter()
            .flat_map(|policy| &policy.classes)
            .filter(|class| class.gpu_threads.is_some())
        {
            warnings.push(format!(
                "gpu_threads of class {} has no effect, since {obstacle}",
                class.name
            ));
        }
    }
    if !in_use && mps.daemon == Daemon::Absent {
        return None;
    }
    let pipe_directory = mps.directory.display().to_string();
    Some(Report {
        daemon: mps.daemon,
        pipe_directory,
        pid: mps.pid(),
        servers,
        clients,
    })
}

fn servers_on(gpu: &Gpu) -> impl Iterator<Item = Server> {
    let servers = gpu
        .processes
        .iter()
        .filter(|process| process.is_mps_server());
    servers.map(|process| Server {
        gpu: gpu.id.index,
        pid: process.pid,
        memory_bytes: process.memory,
    })
}

fn clients_on(gpu: &gpu_status::Gpu) -> impl Iterator<Item = Client> {
    gpu.processes
        .iter()
        .filter(|process| process.mps_client)
        .map(|process| Client {
            gpu: gpu.index,
            pid: process.pid,
            name: process.name.clone(),
            class: process.class.clone(),
            governed: process.governed,
        })
}

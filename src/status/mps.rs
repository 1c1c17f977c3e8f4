//! MPS's part of the report.
//!
//! A server only carries its clients' work, so it has no class and is listed here alone. Clients
//! are programs like any other, and are among their GPU's processes too.

use super::report::{self, MpsClient, MpsServer, Status};
use crate::gpu::Observed;
use crate::gpu::mps::{Daemon, Mps};
use crate::policy::Policy;

/// Takes the clients from `status.gpus`, which must be filled in first.
pub fn add(status: &mut Status, policy: Option<&Policy>, observed: &Observed) {
    let mps = Mps::find();
    let servers = servers(observed);
    let clients = clients(&status.gpus);
    // The daemon may listen where its clients look and we do not.
    let in_use = !servers.is_empty() || !clients.is_empty();
    if !in_use
        && let Some(obstacle) = mps.obstacle()
        && let Some(policy) = policy
    {
        for class in &policy.classes {
            if class.gpu_threads.is_some() {
                status.warnings.push(format!(
                    "gpu_threads of class {} has no effect, since {obstacle}",
                    class.name
                ));
            }
        }
    }
    if in_use || mps.daemon != Daemon::Absent {
        status.mps = Some(report::Mps {
            daemon: mps.daemon,
            pipe_directory: mps.directory.display().to_string(),
            pid: mps.pid(),
            servers,
            clients,
        });
    }
}

fn servers(observed: &Observed) -> Vec<MpsServer> {
    let mut servers = Vec::new();
    for gpu in &observed.gpus {
        for process in &gpu.processes {
            if process.is_mps_server() {
                servers.push(MpsServer {
                    gpu: gpu.id.index,
                    pid: process.pid,
                    memory_bytes: process.memory,
                });
            }
        }
    }
    servers
}

fn clients(gpus: &[report::Gpu]) -> Vec<MpsClient> {
    let mut clients = Vec::new();
    for gpu in gpus {
        for process in &gpu.processes {
            if process.mps_client {
                clients.push(MpsClient {
                    gpu: gpu.index,
                    pid: process.pid,
                    name: process.name.clone(),
                    class: process.class.clone(),
                    governed: process.governed,
                });
            }
        }
    }
    clients
}

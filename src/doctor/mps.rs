//! Checks whether programs would become MPS clients, and whether the policy needs them to.
//!
//! MPS is optional. It is worth a warning only if it is half there, or a class sets `gpu_threads`.

use super::checks::Checks;
use crate::gpu::mps::{self, DIRECTORY_VARIABLE, Daemon, Mps};
use crate::policy::Policy;

const NAME: &str = "mps";
const START: &str = "`systemctl enable --now gpuwfq-mps`";

pub fn examine(checks: &mut Checks, mps: &Mps, policy: Option<&Policy>) {
    let Some(obstacle) = mps.obstacle() else {
        let detail = format!(
            "MPS is running in {}: `run` gives each client its class's priority and limits; \
             one client's fault can end the others",
            mps.directory.display()
        );
        return checks.ok(NAME, detail);
    };
    if mps.daemon == Daemon::Denied {
        let remedy = "let every user of the GPUs write to its control socket";
        checks.warn(NAME, &obstacle, remedy);
    } else if mps.daemon == Daemon::Stale {
        let remedy = format!("{START}, or delete that directory");
        checks.warn(NAME, &obstacle, &remedy);
    } else if runs_anywhere() {
        let remedy = format!("give its clients the daemon's {DIRECTORY_VARIABLE}, or stop it");
        checks.warn(NAME, format!("MPS is running, but {obstacle}"), &remedy);
    }
    for class in policy.iter().flat_map(|policy| &policy.classes) {
        if class.gpu_threads.is_some() {
            let name = &class.name;
            let detail = format!("gpu_threads of class {name} has no effect, since {obstacle}");
            checks.warn(NAME, detail, &format!("{START}, or take the key out"));
        }
    }
    checks.otherwise_ok(NAME, "it is not running, and is not needed");
}

/// Looks for a process of MPS, whichever pipe directory it uses.
fn runs_anywhere() -> bool {
    let Ok(paths) = glob::glob("/proc/[0-9]*/comm") else {
        return false;
    };
    paths
        .flatten()
        .filter_map(|path| std::fs::read_to_string(path).ok())
        .any(|name| mps::is_its_process(&name))
}

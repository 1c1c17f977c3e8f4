//! Whether programs would become MPS clients, and whether the policy needs them to.

use super::Checks;
use super::Status::Warn;
use crate::gpu::mps::{self, DIRECTORY_VARIABLE, Daemon, Mps};
use crate::policy::Policy;

const NAME: &str = "mps";
const START: &str = "`systemctl enable --now gpuwfq-mps`";

pub(super) fn examine(checks: &mut Checks, mps: &Mps, policy: Option<&Policy>) {
    let Some(obstacle) = mps.obstacle() else {
        let detail = format!(
            "MPS is running in {}: `run` gives each client its class's priority and limits; one client's fault can \
             end the others",
            mps.directory.display()
        );
        return checks.ok(NAME, detail);
    };
    if mps.daemon == Daemon::Denied {
        checks.add(
            Warn,
            NAME,
            &obstacle,
            "let every user of the GPUs write to its control socket",
        );
    } else if mps.daemon == Daemon::Stale {
        checks.add(
            Warn,
            NAME,
            &obstacle,
            format!("{START}, or delete that directory"),
        );
    } else if runs_anywhere() {
        let remedy = format!("give its clients the daemon's {DIRECTORY_VARIABLE}, or stop it");
        checks.add(
            Warn,
            NAME,
            format!("MPS is running, but {obstacle}"),
            remedy,
        );
    }
    for class in policy
        .iter()
        .flat_map(|policy| &policy.classes)
        .filter(|class| class.gpu_threads.is_some())
    {
        let detail = format!(
            "gpu_threads of class {} has no effect, since {obstacle}",
            class.name
        );
        checks.add(Warn, NAME, detail, format!("{START}, or take the key out"));
    }
    checks.otherwise_ok(NAME, "it is not running, and is not needed");
}

fn runs_anywhere() -> bool {
    let paths = glob::glob("/proc/[0-9]*/comm")
        .into_iter()
        .flatten()
        .flatten();
    paths
        .filter_map(|path| std::fs::read_to_string(path).ok())
        .any(|name| mps::is_its_process(&name))
}

//! Nothing that was exported keeps a program or a container from starting once gpuwfq has gone.

use super::cdi::resolve;
use super::host::{GOVERNED, Host, INSTALL, UNGOVERNED};
use crate::rig::machine::package;

const LOGINS: [&str; 2] = ["bash -lc gpu-total", "su --command gpu-total"];
const PAM_FILES: &str = "cat /etc/pam.d/common-session /etc/pam.d/common-session-noninteractive";
/// What a boot does before any unit of gpuwfq's or any container runtime starts.
const REBOOT: &str = "rm -rf /run/gpuwfq; systemd-tmpfiles --create --boot --prefix /run/gpuwfq";

/// Checks that the device resolves and that each of its mounts has a source, and counts those.
#[track_caller]
fn usable_mounts(host: &Host) -> usize {
    let resolved = resolve(&host.sh("cat /etc/cdi/gpuwfq.json").out, "staff");
    let mounts = resolved["config"]["mounts"].as_array().cloned();
    let mounts = mounts.unwrap_or_default();
    for mount in &mounts {
        host.sh(&format!("ls -d {}", mount["source"]));
    }
    mounts.len()
}

#[test]
#[ignore = "needs root and the tools"]
fn programs_and_containers_start_after_a_reboot_a_removal_and_a_purge() {
    let host = Host::new();
    let deb = package(host.node.dir.path());
    let pam_before = host.sh(PAM_FILES).out;
    host.sh(&format!(
        "dpkg --force-unsafe-io --no-triggers --install {deb}; gpuwfq apply /etc/policy.toml; {INSTALL}"
    ));
    let mounts = usable_mounts(&host);
    assert!(mounts > 0);

    // A container that starts before `restore` has the very files that it then fills.
    host.sh(REBOOT);
    assert_eq!(usable_mounts(&host), mounts);
    let files = "cd /run/gpuwfq; stat -c '%i %a' pods control.1 queue.1";
    let early = host.sh(files).out;
    host.sh("gpuwfq restore");
    assert_eq!(host.sh(files).out, early);
    host.prints(LOGINS[0], GOVERNED);

    for step in [
        "gpuwfq remove",
        REBOOT,
        "dpkg --no-triggers --remove gpuwfq",
        REBOOT,
    ] {
        host.sh(step);
        assert_eq!(usable_mounts(&host), mounts, "{step}");
        for login in LOGINS {
            host.prints(login, UNGOVERNED);
        }
    }

    // The shell that purges goes on naming the loader.
    let purge = host.sh("bash -lec 'dpkg --no-triggers --purge gpuwfq; /bin/true'");
    assert!(!purge.says("after the next reboot").err.contains("ld.so"));
    host.sh(REBOOT);
    assert_eq!(usable_mounts(&host), 0);
    for login in LOGINS {
        host.prints(login, UNGOVERNED);
    }
    assert_eq!(host.sh(PAM_FILES).out, pam_before);
    host.prints("find /etc -name 'gpuwfq*'", "/etc/cdi/gpuwfq.json\n");
}

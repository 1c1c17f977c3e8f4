//! A whole host, with its own network, processes and system folders.
//!
//! The folders are overlays in memory, so what a test installs there ends with the machine.

use super::namespace::Namespace;
use super::process::{BINARY, Ran, Running};
use super::wait::until;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

pub struct Machine {
    init: Running,
    _scratch: TempDir,
}

impl Machine {
    /// `script` becomes its first process.
    pub fn boot(namespace: &Namespace, script: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().display();
        let setup = format!(
            "mount -t tmpfs none {folder}; cd {folder}
             for top in etc usr lib var root; do
                 [ -L /$top ] && continue
                 mkdir $top $top.work
                 mount -t overlay none -o lowerdir=/$top,upperdir=$top,workdir=$top.work /$top
             done
             mount -t tmpfs none /run; cd /; ip link set lo up; touch /run/booted; {script}"
        );
        let mut unshare = namespace.command("unshare");
        unshare.args(["--mount", "--propagation=private"]);
        unshare.args(["--pid", "--kill-child", "--mount-proc"]);
        let mut init = Running::start(unshare.args(["sh", "-ec", &setup]));
        let booted = format!("/proc/{}/root/run/booted", init.0.id());
        until(|| {
            assert_eq!(init.0.try_wait().unwrap(), None, "the machine stopped");
            Path::new(&booted).exists()
        });
        Self {
            init,
            _scratch: scratch,
        }
    }

    pub fn sh(&self, script: &str) -> Ran {
        let namespaces = format!("/proc/{}/ns", self.init.0.id());
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!("--net={namespaces}/net"));
        nsenter.arg(format!("--mount={namespaces}/mnt"));
        nsenter.arg(format!("--pid={namespaces}/pid_for_children"));
        Ran::from(nsenter.args(["sh", "-ec", script]), "")
    }
}

/// Builds the .deb of the binary under test in `folder`, and returns its path.
pub fn package(folder: &Path) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/debian/build.sh");
    let mut build = Command::new(script);
    build.arg(BINARY).arg(folder);
    build.env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    Ran::from(&mut build, "").exits(0).out.trim().into()
}

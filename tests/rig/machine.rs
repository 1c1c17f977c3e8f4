//! A whole host: its own network, processes and system folders. What it installs lands in memory, and ends with it.

use super::cuda::eventually;
use super::{BINARY, Namespace, Ran, Running};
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
        let setup = format!(
            "mount -t tmpfs none {0}; cd {0}
             for top in etc usr lib var root; do
                 [ -L /$top ] && continue
                 mkdir $top $top.work; mount -t overlay none -o lowerdir=/$top,upperdir=$top,workdir=$top.work /$top
             done
             mount -t tmpfs none /run; cd /; ip link set lo up; touch /run/booted; {script}",
            scratch.path().display()
        );
        let mut unshare = namespace.command("unshare");
        unshare.args([
            "--mount",
            "--propagation=private",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-ec",
            &setup,
        ]);
        let mut init = Running(unshare.spawn().unwrap());
        eventually(|| {
            assert_eq!(init.0.try_wait().unwrap(), None);
            Path::new(&format!("/proc/{}/root/run/booted", init.0.id()))
                .exists()
                .then_some(())
        });
        Self {
            init,
            _scratch: scratch,
        }
    }

    pub fn sh(&self, script: &str) -> Ran {
        let kinds = [
            ("net", "net"),
            ("mount", "mnt"),
            ("pid", "pid_for_children"),
        ];
        let flags =
            kinds.map(|(flag, file)| format!("--{flag}=/proc/{}/ns/{file}", self.init.0.id()));
        Ran::from(
            Command::new("nsenter")
                .args(flags)
                .args(["sh", "-ec", script]),
            "",
        )
    }
}

/// Builds the .deb of the binary under test, and returns its path.
pub fn package(folder: &Path) -> String {
    let mut build = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/deploy/debian/build.sh"
    ));
    Ran::from(build.arg(BINARY).arg(folder), "")
        .exits(0)
        .out
        .trim()
        .into()
}

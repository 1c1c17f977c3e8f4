//! A throwaway host with the fake drivers, on which the exported files may be installed.

use crate::rig::cgroup::Cgroups;
use crate::rig::cuda::WEIGHTS;
use crate::rig::machine::Machine;
use crate::rig::programs::client_path;
use crate::rig::{Node, Ran};

/// Installs every format where the manual says.
pub const INSTALL: &str = "mkdir -p /etc/cdi /etc/systemd/system/service.d
    gpuwfq export cdi >/etc/cdi/gpuwfq.json
    gpuwfq export systemd >/etc/systemd/system/service.d/gpuwfq.conf
    gpuwfq export login >/etc/profile.d/gpuwfq.sh
    gpuwfq export login --pam | tee -a /etc/pam.d/common-session \
        /etc/pam.d/common-session-noninteractive >/dev/null";

/// What `gpu-total` prints in the class of the host's cgroup, which is not the default.
pub const GOVERNED: &str = "100\n";
pub const UNGOVERNED: &str = "1024\n";

/// Its program `gpu-total` is a CUDA client that prints the GPU's memory in MiB.
pub struct Host {
    machine: Machine,
    cgroups: Cgroups,
    pub node: Node,
}

impl Host {
    /// Leaves a policy in `/etc/policy.toml`, and gpuwfq to the caller.
    pub fn new() -> Self {
        let mut node = Node::with_gpus(&["H100-80GB"]);
        node.add_cuda();
        let cgroups = Cgroups::new();
        let rule = format!("match.cgroups = ['{}']", cgroups.name);
        let policy = format!("{WEIGHTS}[class.staff]\nweight = 5\ngpu_memory = '100MiB'\n{rule}");
        node.write("policy.toml", &policy);
        let folder = node.dir.path().display();
        let wrapper = format!(
            "#!/bin/sh\nLD_LIBRARY_PATH={folder}/lib FAKE_CUDA={folder}/cuda exec client linked total"
        );
        node.write("gpu-total", &wrapper);
        let machine = Machine::boot(&node.ns, "exec sleep infinity");
        let setup = format!(
            "install {} /usr/bin/client; cd {folder}; install gpu-total /usr/bin; cp policy.toml /etc",
            client_path("linked").display()
        );
        machine.sh(&setup).exits(0);
        Self {
            machine,
            cgroups,
            node,
        }
    }

    /// Runs a script that must succeed, in the host's cgroup.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Ran {
        let processes = self.cgroups.make("session");
        let script = format!("unset LD_AUDIT; echo 0 >{}\n{script}", processes.display());
        self.machine.sh(&script).exits(0)
    }

    /// Checks that a script prints this, and no complaint.
    #[track_caller]
    pub fn prints(&self, script: &str, expected: &str) {
        let ran = self.sh(script);
        assert_eq!(
            (ran.out.as_str(), ran.err.as_str()),
            (expected, ""),
            "{script}"
        );
    }
}

//! The .deb and the units in it.

use crate::rig::machine::{Machine, package};
use crate::rig::{EXAMPLE, Node};

#[test]
#[ignore = "needs root"]
fn the_package_installs_runs_upgrades_and_purges() {
    let node = Node::new();
    let deb = package(node.dir.path());
    let policy = node.write("policy.toml", EXAMPLE);
    let machine = Machine::boot(&node.ns, "exec sleep infinity");
    let bare = node.snapshot();
    machine
        .sh(&format!(
            "dpkg --force-unsafe-io --no-triggers --path-include='*' --install {deb}"
        ))
        .exits(0);
    let verified = machine
        .sh("systemd-analyze verify /lib/systemd/system/gpuwfq-*")
        .exits(0);
    assert!(!(verified.out + &verified.err).contains("gpuwfq"));
    let enabled = machine
        .sh("systemctl is-enabled gpuwfq-restore gpuwfq-agent gpuwfq-tune.timer gpuwfq-mps")
        .out;
    assert_eq!(enabled, "enabled\nenabled\ndisabled\ndisabled\n");
    machine.sh("man -w gpuwfq-agent; cd /usr/share; ls bash-completion/completions/gpuwfq zsh/*/_gpuwfq fish/*/gpuwfq.fish").exits(0);

    machine
        .sh(&format!(
            "gpuwfq apply {policy}; systemctl disable gpuwfq-agent"
        ))
        .exits(0);
    let shaped = node.snapshot();
    machine
        .sh(&format!("dpkg --force-unsafe-io --no-triggers --install {deb}; ! systemctl is-enabled gpuwfq-agent"))
        .exits(0);
    machine.sh("rm -r /run/gpuwfq; tc qdisc del dev eth0 root; $(sed -n 's/^ExecStart=//p' /lib/systemd/system/gpuwfq-restore.service)").exits(0);
    assert!(node.snapshot() == shaped && shaped != bare);
    machine
        .sh("dpkg --no-triggers --purge gpuwfq")
        .exits(0)
        .says("the applied policy stays");
    assert_eq!(
        machine
            .sh("find /etc/systemd /usr/bin /var/lib/systemd /var/lib/gpuwfq -name 'gpuwfq*'")
            .out,
        ""
    );
}

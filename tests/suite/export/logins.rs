//! The drop-ins, under the real shells, PAM, sshd and cron. `tests/boot.sh` has the real systemd.

use super::host::{GOVERNED, Host, INSTALL, UNGOVERNED};
use crate::rig::cuda::WEIGHTS;
use crate::rig::tools::tool;
use crate::rig::{BINARY, Node, Ran, until};

/// Each character means something to a shell, to systemd or to PAM.
const ODD_FOLDERS: &str = r#"export GPUWFQ_STATE_DIR='/var/lib/%n"[a]*\é`&' \
    GPUWFQ_RUN_DIR='/run/a b%n"$HOME\`id`;@{HOME}'"#;

const LOGIN_SHELLS: [&str; 2] = ["dash -lc gpu-total", "bash -lc gpu-total"];

fn host_with(variables: &str) -> Host {
    let host = Host::new();
    host.sh(&format!(
        "ln -s {BINARY} /usr/bin/gpuwfq; useradd --create-home --home-dir /var/alice -p '*' alice
         {variables}
         gpuwfq apply /etc/policy.toml; {INSTALL}"
    ));
    host
}

#[test]
#[ignore = "needs root and the tools"]
fn every_shell_is_governed_and_none_complains_once_the_loader_has_gone() {
    for variables in ["", ODD_FOLDERS] {
        let host = host_with(variables);
        let sessions = ["dash", "bash", "zsh", "fish"]
            .map(|shell| format!("su --shell /usr/bin/{shell} --command gpu-total alice"));
        let logins = || {
            LOGIN_SHELLS
                .into_iter()
                .chain(sessions.iter().map(String::as_str))
        };
        host.prints("gpu-total", UNGOVERNED);
        logins().for_each(|login| host.prints(login, GOVERNED));

        host.sh(&format!(
            "{variables}\nrm -r \"${{GPUWFQ_STATE_DIR:-/var/lib/gpuwfq}}\""
        ));
        logins().for_each(|login| host.prints(login, UNGOVERNED));
    }
}

#[test]
#[ignore = "needs root and the tools"]
fn ssh_with_a_command_and_cron_are_governed() {
    let host = host_with("");
    let ssh = tool("openssh-server").display().to_string();
    let cron = tool("cron").display().to_string();
    // sshd talks to its client through a pipe. A session's audit id cannot be set in every sandbox.
    host.sh(&format!(
        "cp {ssh}/etc/pam.d/sshd {cron}/etc/pam.d/cron /etc/pam.d
         sed -i '/pam_loginuid\\|pam_motd/d' /etc/pam.d/sshd /etc/pam.d/cron
         getent passwd sshd >/dev/null || useradd --system sshd
         mkdir /run/sshd; ssh-keygen -q -t ed25519 -N '' -f /run/key"
    ));
    let server = format!(
        "{ssh}/usr/sbin/sshd -i -f /dev/null -h /run/key -o UsePAM=yes -o StrictModes=no \
         -o AuthorizedKeysFile=/run/key.pub"
    );
    let client = format!(
        "ssh -q -F /dev/null -i /run/key -o UserKnownHostsFile=/dev/null \
         -o StrictHostKeyChecking=no -o 'ProxyCommand={server}' alice@node gpu-total"
    );
    host.prints(&client, GOVERNED);

    host.sh(&format!(
        "rm -rf /etc/cron.d /var/spool/cron; mkdir -p /var/spool/cron/crontabs
         echo '@reboot alice gpu-total >draft 2>&1; mv draft total' >/etc/crontab
         {cron}/usr/sbin/cron"
    ));
    until(|| host.sh("ls /var/alice").out.contains("total"));
    host.prints("cat /var/alice/total", GOVERNED);
}

#[test]
#[ignore = "needs root and the tools"]
fn systemd_reads_both_drop_ins_as_they_were_meant() {
    let host = host_with(ODD_FOLDERS);
    host.sh(&format!(
        "{ODD_FOLDERS}; cd /etc/systemd/system; mkdir strict.service.d
         printf '[Service]\\nExecStart=/usr/bin/gpu-total\\n' | tee plain.service >strict.service
         gpuwfq export systemd --sandboxed >strict.service.d/gpuwfq.conf"
    ));
    let verified = host.sh("systemd-analyze verify plain.service strict.service");
    assert!(!(verified.out + &verified.err).contains("gpuwfq"));

    // At this level it prints each unit as it understood it.
    let dump = |unit| {
        host.sh(&format!(
            "SYSTEMD_LOG_LEVEL=debug systemd-analyze verify {unit}"
        ))
    };
    let plain =
        dump("plain.service").says(r#"EnvironmentFile: -/var/lib/%n"\[a]\*\\é`&/gpuwfq-shim"#);
    assert!(!plain.out.contains("ReadWritePaths"));
    dump("strict.service")
        .says(r#"ReadWritePaths: -/run/a b%n"$HOME\`id`;@{HOME}/queue.1"#)
        .says("After: gpuwfq-restore.service");
}

#[test]
fn a_job_launched_from_a_login_is_governed_once_and_at_its_own_class() {
    let node = Node::with_cuda(&format!("{WEIGHTS}gpu_memory = '1MiB'"));
    let profile = node.run("export login", "").exits(0).out;
    let job = node.burner("job", "inference", 1, 1, "buffer.large.count = 1000000");
    let script = format!("{profile}exec {BINARY} launch {job}");
    Ran::from(&mut node.command("sh"), &script).exits(0);
}

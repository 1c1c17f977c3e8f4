//! What every format has in common: its policy, its JSON, and the loader that it installs.

use crate::rig::cuda::WEIGHTS;
use crate::rig::{BINARY, Node, Ran};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const FORMATS: [&str; 5] = [
    "cdi",
    "systemd",
    "systemd --sandboxed",
    "login",
    "login --pam",
];

#[test]
fn each_format_comes_from_a_file_or_the_applied_policy() {
    let node = Node::new();
    node.run("export cdi", "")
        .exits(1)
        .says("no policy is applied");
    node.run("export login -", "version = 1").exits(2);
    assert!(!node.file("state").exists());

    let from_file = FORMATS.map(|format| node.run(&format!("export {format} -"), WEIGHTS).exits(0));
    node.apply(WEIGHTS);
    for (format, printed) in FORMATS.iter().zip(from_file) {
        let report = node.run(&format!("export {format} --json"), "").exits(0);
        let report = report.json();
        assert_eq!(report["text"], printed.out);
        assert_eq!(report["loader_installed"], true);
        assert_eq!(report["changed"], false);
        if *format != "cdi" {
            printed.says(report["path"].as_str().unwrap());
        }
    }
}

#[test]
fn where_the_loader_cannot_go_it_warns_and_the_profile_script_does_nothing() {
    let node = Node::new();
    // Not even root can make a folder where a file is.
    node.write("state", "");
    for format in FORMATS {
        let ran = node.run(&format!("export {format} - --json"), WEIGHTS);
        let ran = ran.exits(0).says("once as root on each node");
        assert_eq!(ran.json()["loader_installed"], false);
    }
    let script = node.run("export login -", WEIGHTS).out + "env";
    let login = || {
        Ran::from(
            node.command("sh").arg("-eu").env_remove("LD_AUDIT"),
            &script,
        )
    };
    let without = login().exits(0);
    assert!(!without.out.contains("LD_AUDIT") && without.err.is_empty());

    std::fs::remove_file(node.file("state")).unwrap();
    let installed = node.run("export login - --json", WEIGHTS).exits(0);
    assert_eq!(installed.json()["changed"], true);
    assert_eq!(login().exits(0).says("LD_AUDIT=").err, "");
}

#[test]
fn a_folder_that_a_drop_in_cannot_name_is_refused() {
    let node = Node::new();
    let long = "a/".repeat(200);
    for (name, cause) in [
        (&b"it's"[..], "cannot hold '\\''"),
        (b"a#b", "cannot hold '#'"),
        (b"a\nExecStartPre=b", "cannot hold '\\n'"),
        (b"\xff", "not UTF-8"),
        (long.as_bytes(), "over the limit of 400 bytes"),
    ] {
        for variable in ["GPUWFQ_STATE_DIR", "GPUWFQ_RUN_DIR"] {
            let mut export = node.command(BINARY);
            export.args(["export", "systemd", "-"]);
            export.env(variable, node.dir.path().join(OsStr::from_bytes(name)));
            let ran = Ran::from(&mut export, WEIGHTS).exits(1);
            assert_eq!(ran.says(cause).says(variable).out, "");
        }
    }
    assert_eq!(node.dir.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_gets_the_same_text_and_is_warned_only_of_what_matters() {
    let node = Node::new();
    let export = || Ran::from(&mut node.as_nobody("export cdi -"), WEIGHTS).exits(0);
    let before = export().says("not installed here");
    let as_root = node.run("export cdi -", WEIGHTS).exits(0);
    assert_eq!((&as_root.out, as_root.err.as_str()), (&before.out, ""));
    assert_eq!(export().err, "");

    let home = node.file("home");
    node.ns
        .sh(&format!("install -d -o nobody {}", home.display()));
    let mut own = node.as_nobody("export systemd -");
    own.env("GPUWFQ_STATE_DIR", home.join("state"));
    own.env("GPUWFQ_RUN_DIR", home.join("run"));
    Ran::from(&mut own, WEIGHTS)
        .exits(0)
        .says("user 65534 owns this loader");
}

//! The device lists that `run` writes, as a program that calls `int()` on them and CUDA each read
//! them.

use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::device_lister;
use crate::rig::{BINARY, Node, Ran};
use serde_json::{Value, json};
use std::fs;

const H100: &str = "H100-80GB";
const LAST_TWO: &str = "[[gpu]]\ndevices = [2, 3]\nreserve = 'inference'\n";
const FIRST_TWO: &str = "[[gpu]]\ndevices = [0, 1]\nreserve = 'inference'\n";
const SPLIT: &str = "[[gpu]]\ndevices = [0]\nmig = { shared = ['3g.40gb', '2g.20gb'] }\n";

type Variables<'a> = &'a [(&'a str, &'a str)];

pub fn node(boards: &[&str], entries: &str) -> Node {
    let mut node = Node::with_gpus(boards);
    node.apply(&format!("{WEIGHTS}{entries}"));
    node.add_cuda();
    node
}

/// Runs a CUDA program, and checks which of the host's GPUs it got.
#[track_caller]
pub fn lands_on(node: &Node, flags: &str, variables: Variables, expected: &str) -> Ran {
    let mut run = node.command(BINARY);
    run.args(["run", "--strict"])
        .args(flags.split(' '))
        .envs(variables.iter().copied());
    let ran = Ran::from(run.arg(device_lister()), "").exits(0);
    assert_eq!(
        ran.out.trim_end(),
        expected,
        "{flags} {variables:?}: {}",
        ran.err
    );
    ran
}

/// What `run` would set, and its warnings.
#[track_caller]
pub fn setting(node: &Node, flags: &str, variables: Variables) -> (Value, String) {
    let mut run = node.command(BINARY);
    run.args(["run", "--print-env", "--json"])
        .args(flags.split(' '))
        .envs(variables.iter().copied());
    let ran = Ran::from(&mut run, "").exits(0);
    (ran.json()["environment"].clone(), ran.err)
}

fn given(list: &str) -> [(&str, &str); 1] {
    [("CUDA_VISIBLE_DEVICES", list)]
}

fn mig_uuids(node: &Node) -> Vec<String> {
    node.mig_parents()
        .lines()
        .map(|line| line.split(' ').next().unwrap().into())
        .collect()
}

fn break_cuda(node: &Node) {
    node.write("cuda/devices", "");
    _ = fs::remove_file(node.file("cuda/fastest"));
}

/// As an older gpuwfq left it.
fn forget_indices(node: &Node) {
    fs::remove_file(node.file("state/gpus.json")).unwrap();
}

/// Two slow GPUs before two fast ones, the fast ones reserved.
fn mixed_node() -> Node {
    let node = node(&["L4", "L4", H100, H100], LAST_TWO);
    let uuids = node.gpu_uuids();
    node.write(
        "cuda/fastest",
        &[&uuids[2..], &uuids[..2]].concat().join("\n"),
    );
    node
}

#[test]
fn whole_gpus_go_by_number_without_a_warning() {
    let reserved = node(&[H100; 4], LAST_TWO);
    assert_eq!(lands_on(&reserved, "--class inference", &[], "2 3").err, "");
    lands_on(&reserved, "--class training --instance 1", &[], "1");
    lands_on(
        &reserved,
        &format!("--class inference {BINARY} run --class inference --instance 1"),
        &[],
        "3",
    );
    let unsplit = node(&[H100; 4], "[[gpu]]\nmig = false");
    assert_eq!(
        lands_on(&unsplit, "--class training", &[], "0 1 2 3").err,
        ""
    );
    let unpartitioned = node(&[H100; 2], "");
    let (environment, _) = setting(&unpartitioned, "--class training", &[]);
    assert!(
        environment["CUDA_VISIBLE_DEVICES"].is_null() && environment["CUDA_DEVICE_ORDER"].is_null()
    );
}

#[test]
fn numbers_follow_pci_addresses_and_not_nvmls_indices() {
    let node = node(&[H100; 4], LAST_TWO);
    node.edit_driver(|state| state.gpus[0].bus = Some(200));
    let uuids = node.gpu_uuids();
    node.write(
        "cuda/devices",
        &[&uuids[1..], &uuids[..1]].concat().join("\n"),
    );
    lands_on(&node, "--class inference", &[], "2 3");
}

#[test]
fn mixed_models_get_the_right_gpus_under_either_order() {
    let node = mixed_node();
    lands_on(&node, "--class inference", &[], "2 3");
    lands_on(
        &node,
        "--class training",
        &[("CUDA_DEVICE_ORDER", "FASTEST_FIRST")],
        "0 1",
    )
    .says("becomes PCI_BUS_ID");
    // By speed, 1 is the host's GPU 3 and 2 is its GPU 0.
    lands_on(&node, "--class inference", &given("2,1"), "3");
    lands_on(&node, "--class training", &given("2,1"), "0");
    let by_bus = [
        ("CUDA_VISIBLE_DEVICES", "2,1"),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID"),
    ];
    lands_on(&node, "--class inference", &by_bus, "2");

    let mut launch = node.command(BINARY);
    launch
        .args(["launch", "policies/jobs/infer.toml", "--json"])
        .envs(given("2,1"));
    assert_eq!(
        Ran::from(&mut launch, "").exits(0).json()["jobs"][0]["device"],
        "Fake driver GPU-00000003"
    );
}

#[test]
fn numbers_that_cuda_cannot_explain_are_never_guessed() {
    let mixed = mixed_node();
    break_cuda(&mixed);
    let (environment, warnings) = setting(&mixed, "--class inference", &given("2,1"));
    assert!(
        environment["CUDA_VISIBLE_DEVICES"].is_null() && warnings.contains("give UUIDs instead"),
        "{warnings}"
    );

    let lost = node(&[H100; 4], LAST_TWO);
    let uuids = lost.gpu_uuids();
    lost.edit_driver(|state| state.gpus[0].lost = true);
    lost.write("cuda/devices", &uuids[1..].join("\n"));
    lands_on(&lost, "--class inference", &[], "2 3");
    break_cuda(&lost);
    let (environment, warnings) = setting(&lost, "--class inference", &[]);
    assert_eq!(environment["CUDA_VISIBLE_DEVICES"], uuids[2..].join(","));
    assert!(warnings.contains("holds UUIDs"), "{warnings}");
}

#[test]
fn a_list_holds_mig_devices_or_whole_gpus_and_never_both() {
    let node = node(&[H100; 3], SPLIT);
    let migs = mig_uuids(&node);
    lands_on(&node, "--class training", &[], "1 2").says("pass --instance 0 or 1");
    lands_on(&node, "--class training", &given("2,0"), "2").says("pass --instance 1 or 2");
    assert_eq!(
        lands_on(&node, "--class training --instance 2", &[], "1").err,
        ""
    );
    assert_eq!(
        node.status()["classes"]["training"]["cuda_visible_devices"],
        node.gpu_uuids()[1..].join(",")
    );

    let list = |flags, variables: Variables| {
        setting(&node, flags, variables).0["CUDA_VISIBLE_DEVICES"].clone()
    };
    let mut each = [list("--instance 0", &[]), list("--instance 1", &[])]
        .map(|uuid| uuid.as_str().unwrap().to_owned());
    assert_eq!(list("--class training", &given("0")), each.join(","));
    each.sort();
    assert_eq!(each[..], migs);
    let by_place = format!("MIG-{}/1/0", node.gpu_uuids()[0]);
    assert_eq!(list("--class training", &given(&by_place)), by_place);
}

#[test]
fn a_gpu_with_mig_on_is_counted_as_cuda_counts_it() {
    let node = node(&[H100; 4], &format!("{SPLIT}{LAST_TWO}"));
    assert_eq!(lands_on(&node, "--class inference", &[], "2 3").err, "");
    // A driver that numbers such GPUs last.
    let uuids = node.gpu_uuids();
    node.write(
        "cuda/devices",
        &[&uuids[1..], &uuids[..1], &mig_uuids(&node)]
            .concat()
            .join("\n"),
    );
    lands_on(&node, "--class inference", &[], "2 3");
    break_cuda(&node);
    assert_eq!(
        setting(&node, "--class inference", &[]).0["CUDA_VISIBLE_DEVICES"],
        "2,3"
    );
}

#[test]
fn narrowing_is_never_silent() {
    let node = node(
        &[H100; 8],
        "[[gpu]]\ndevices = [6, 7]\nreserve = 'inference'",
    );
    lands_on(&node, "--class training", &given("4,5,6,7"), "4 5")
        .says("CUDA_VISIBLE_DEVICES=4,5,6,7 is narrowed to 4, 5")
        .says("does not use 6, 7");
    lands_on(&node, "--class inference", &given("7,4,6"), "7 6").says("does not use 4");
    assert_eq!(
        lands_on(&node, "--class training", &given("5,4"), "5 4").err,
        ""
    );
}

#[test]
fn in_a_container_the_policys_indices_are_the_hosts() {
    for (gpus, class, expected, warning) in [
        (&[2, 3][..], "training", "2 3", ""),
        (&[0], "inference", "0", ""),
        (&[1, 2], "training", "2", "does not use the host's GPU 1"),
        (&[1, 2], "inference", "1", "does not use the host's GPU 2"),
        (&[0, 1], "training", "0 1", "only other classes' devices"),
    ] {
        let node = node(&[H100; 4], FIRST_TWO);
        node.confine_to(gpus);
        let ran = lands_on(&node, &format!("--class {class}"), &[], expected).says(warning);
        assert_eq!(ran.err.is_empty(), warning.is_empty(), "{}", ran.err);
    }
    let node = node(&[H100; 4], FIRST_TWO);
    let uuids = node.gpu_uuids();
    node.confine_to(&[1, 2]);
    lands_on(&node, "--class training", &given("0,1"), "2");
    let status = node.status();
    assert_eq!(
        status["classes"]["training"]["cuda_visible_devices"],
        uuids[2]
    );
    assert_eq!(status["gpus"][1]["reserved"], json!([]));
    let launched = node
        .run("launch policies/jobs/train.toml --json", "")
        .exits(0)
        .json();
    assert_eq!(launched["jobs"][0]["device"], "Fake driver GPU-00000002");
}

#[test]
fn a_device_cgroup_confines_as_a_container_does() {
    let node = node(&[H100; 4], FIRST_TWO);
    node.write("cuda/devices", &node.gpu_uuids()[1]);
    node.edit_driver(|state| {
        for index in [0, 2, 3] {
            state.gpus[index].denied = true;
        }
    });
    lands_on(&node, "--class training", &[], "1").says("only other classes' devices");
}

#[test]
#[ignore = "needs root"]
fn a_container_with_another_classs_mig_device_keeps_it() {
    let node = node(
        &[H100],
        "[[gpu]]\nmig = { inference = ['3g.40gb'], training = ['2g.20gb'] }",
    );
    node.edit_driver(|state| {
        state.gpus[0]
            .instances
            .retain(|instance| instance.profile.name == "3g.40gb")
    });
    let ran = Ran::from(
        &mut node.as_nobody("run --class training --print-env --json"),
        "",
    )
    .exits(0);
    assert_eq!(
        ran.json()["environment"]["CUDA_VISIBLE_DEVICES"],
        mig_uuids(&node)[0]
    );
    ran.says("only other classes' devices");
}

#[test]
fn on_the_host_a_class_with_no_gpu_is_refused() {
    let node = node(&[H100; 2], FIRST_TWO);
    node.run("run --class training true", "")
        .exits(125)
        .says("leaves class training no GPU");
}

/// Runs in a PID namespace, with `addresses` as the host's GPUs in sysfs.
fn in_container(node: &Node, addresses: &str, variables: Variables) -> Ran {
    let script = format!(
        "mount -t tmpfs none /sys/bus; mkdir -p /sys/bus/pci/drivers/nvidia; cd /sys/bus/pci/drivers/nvidia
         touch bind {addresses}; exec {BINARY} run --strict --class training -- sh -c 'echo ${{CUDA_VISIBLE_DEVICES-all}}'"
    );
    let mut command = node.command("unshare");
    command.args([
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-ec",
        &script,
    ]);
    Ran::from(
        command
            .env_remove("NVIDIA_VISIBLE_DEVICES")
            .envs(variables.iter().copied()),
        "",
    )
    .exits(0)
}

#[test]
#[ignore = "needs root"]
fn without_a_record_the_hosts_indices_come_from_the_kernel_or_the_runtime() {
    let node = node(&[H100; 4], FIRST_TWO);
    forget_indices(&node);
    node.confine_to(&[1, 2]);
    assert_eq!(
        in_container(
            &node,
            "0000:10:00.0 0000:11:00.0 0000:12:00.0 0000:13:00.0",
            &[]
        )
        .out,
        "1\n"
    );
    assert_eq!(
        in_container(&node, "", &[("NVIDIA_VISIBLE_DEVICES", "2,1")]).out,
        "1\n"
    );
    let by_uuid = node.gpu_uuids().join(",");
    assert_eq!(
        in_container(&node, "", &[("NVIDIA_VISIBLE_DEVICES", &by_uuid)])
            .says("not on record")
            .out,
        "all\n"
    );
    assert_eq!(
        in_container(&node, "", &[])
            .says("only other classes' devices")
            .out,
        "0,1\n"
    );
}

#[test]
#[ignore = "needs root"]
fn without_a_record_a_missing_index_shows_that_this_is_not_the_host() {
    let node = node(
        &[H100; 4],
        "[[gpu]]\ndevices = [0, 3]\nreserve = 'inference'",
    );
    forget_indices(&node);
    assert_eq!(in_container(&node, "", &[]).out, "1,2\n");
    node.confine_to(&[1, 2]);
    assert_eq!(
        in_container(&node, "", &[]).says("not on record").out,
        "all\n"
    );
}

#[test]
fn applying_the_same_policy_again_records_the_indices() {
    let node = node(&[H100; 4], FIRST_TWO);
    forget_indices(&node);
    assert_eq!(
        node.apply(&format!("{WEIGHTS}{FIRST_TWO}"))["changed"],
        false
    );
    node.run("weight set training=20", "").exits(0);
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let sample = include_str!("../formats/gpus-1-indices.json").replace("BOOT", boot_id.trim());
    let stored = fs::read_to_string(node.file("state/gpus.json")).unwrap();
    assert_eq!(
        stored.parse::<Value>().unwrap(),
        sample.parse::<Value>().unwrap()
    );
}

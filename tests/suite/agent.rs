//! `agent` and `assign`, with no Kubernetes.

use crate::marker::{SERVE, TRAIN, policy};
use crate::rig::agent::get;
use crate::rig::cgroup::Cgroups;
use crate::rig::cuda::WEIGHTS;
use crate::rig::gpus::with_mig;
use crate::rig::packets::{Tap, udp};
use crate::rig::{BINARY, CLIENT, DSCP_ONLY, EXAMPLE, Node, Ran, Running, edit, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

fn weight(node: &Node) -> Value {
    node.status()["weights"]["inference"]["current"].clone()
}

#[test]
#[ignore = "needs root"]
fn new_veths_cgroups_and_links_are_covered_and_drift_is_mended() {
    let mut node = Node::new();
    let cgroups = Cgroups::new();
    let mut agent = node.agent("");
    node.apply(&edit(
        &policy(&cgroups),
        "/serve-*'",
        &format!("/serve-*', '{}/jobs/*/deep'", cgroups.name),
    ));
    let tap = Tap::on(&node.client, "eth0");
    let pod = node.ns.attach("pod", 8);
    for cgroup in ["serve-2", "jobs/7/deep", "serve-2"] {
        let socket = cgroups.socket(cgroup, &pod);
        until(|| tap.dscp(&socket, CLIENT, 9, 0) == SERVE);
        cgroups.remove(cgroup);
    }
    let shaped = node.snapshot();
    node.ns.sh("tc qdisc del dev eth0 root");
    until(|| node.snapshot() == shaped);

    node.ns.sh("ip link del eth0");
    agent.says("no interface matches eth0");
    node.client = node.ns.attach("eth0", 0);
    let tap = Tap::on(&node.client, "eth0");
    let socket = cgroups.socket("train", &pod);
    until(|| tap.dscp(&socket, CLIENT, 8443, 0) == TRAIN && node.snapshot() == shaped);
    until(|| get(&node.ns, "/readyz") == Some((200, "ok\n".into())));

    agent.signal(Signal::SIGTERM);
    assert_eq!(agent.process.0.wait().unwrap().code(), Some(0));
    assert_eq!(
        (tap.dscp(&socket, CLIENT, 8443, 0), &node.status()["agent"]),
        (TRAIN, &Value::Null)
    );
}

#[test]
#[ignore = "needs root"]
fn one_link_that_is_taken_is_reported_and_left_while_the_rest_is_kept() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let _other = node.ns.attach("eth1", 1);
    node.apply(&(policy(&cgroups) + "[[link]]\ninterface = 'eth1'\nrate = '1gbit'\n"));
    node.ns.sh("tc qdisc replace dev eth1 root handle 7: htb");
    let _agent = node.agent("");
    let tap = Tap::on(&node.client, "eth0");
    let socket = cgroups.socket("serve-9", &node.ns);
    until(|| tap.dscp(&socket, CLIENT, 9, 0) == SERVE);
    assert_eq!(node.qdiscs("eth1")[0]["handle"], "7:");
    let ready = get(&node.ns, "/readyz").unwrap();
    let health = get(&node.ns, "/healthz").unwrap();
    assert!(
        ready.0 == 503 && health.0 == 200 && health.1.contains("someone else's"),
        "{ready:?} {health:?}"
    );
    assert!(
        get(&node.ns, "/metrics")
            .unwrap()
            .1
            .contains("\ngpuwfq_agent_problems 1\n")
    );
    assert_eq!(get(&node.ns, "/other").unwrap().0, 404);
    assert!(node.ns.sh("ss -Hltn").contains("127.0.0.1:9746"));
}

#[test]
#[ignore = "needs root"]
fn the_policy_file_is_followed_and_rollback_and_remove_stand() {
    let node = Node::new();
    let with = |weight: u64| edit(DSCP_ONLY, "weight = 100", &format!("weight = {weight}"));
    let path = node.write("policy.toml", "version = ");
    Ran::from(&mut node.agent_command(&format!("--policy {path}")), "").exits(2);
    node.write("policy.toml", &with(101));
    let agent = node.agent(&format!("--policy {path} --json"));
    assert_eq!(weight(&node), 101);
    node.write("policy.toml", &with(102));
    until(|| weight(&node) == 102);

    node.write("policy.toml", &with(0));
    until(|| {
        node.status()["warnings"]
            .to_string()
            .contains("the last good policy stays")
    });
    assert_eq!(
        (weight(&node), get(&node.ns, "/readyz").unwrap().0),
        (102.into(), 503)
    );
    node.write("policy.toml", &edit(&with(103), "eth0", "eth1"));
    agent.says("no interface matches eth1");
    let _late = node.ns.attach("eth1", 1);
    until(|| weight(&node) == 103);

    // The agent has had its chance to undo a command once it has mended what came after.
    node.run("rollback", "").exits(0);
    node.ns.sh("tc qdisc del dev eth0 root");
    until(|| node.qdiscs("eth0")[0]["kind"] == "htb");
    assert_eq!(weight(&node), 102);
    node.run("remove", "").exits(0);
    assert_eq!(node.status()["policy"], Value::Null);
    agent.signal(Signal::SIGHUP);
    until(|| weight(&node) == 103);
    let lines: Vec<Value> = agent
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines.iter().all(|line| line["schema"] == 1)
            && lines.iter().any(|line| line["event"] == "changed")
    );

    node.write("policy.toml", &with(104));
    until(|| weight(&node) == 104);
    node.run("rollback", "").exits(0);
    drop(agent);
    node.agent(&format!("--policy {path}"))
        .says("was rolled back");
    assert_eq!(weight(&node), 103);
    node.write("policy.toml", "version = ");
    node.agent(&format!("--policy {path}"))
        .says("the last good policy stays");
}

#[test]
#[ignore = "needs root"]
fn it_mends_mig() {
    let node = Node::with_gpus(&["H100-80GB"]);
    node.apply(&with_mig("{ inference = ['3g.40gb'] }"));
    let layout = node.layout(0);
    node.edit_driver(|state| state.gpus[0].instances.clear());
    let mut agent = node.agent("");
    agent.says("3g.40gb");
    // The agent goes on reading the GPUs, and the fake rewrites its file each time.
    until(|| {
        node.try_driver()
            .is_some_and(|state| !state.gpus[0].instances.is_empty())
    });
    agent.signal(Signal::SIGTERM);
    agent.process.0.wait().unwrap();
    until(|| node.try_driver().is_some());
    assert_eq!(node.layout(0), layout);
}

#[test]
#[ignore = "needs root"]
fn it_runs_tune_and_there_is_only_one() {
    let node = Node::new();
    let tuned = edit(
        WEIGHTS,
        "weight = 100",
        "weight = 100\ntune.latency_query = 'up'",
    );
    let server = "[tune]\nprometheus = 'http://127.0.0.1:9090'\n\
        min_interval = '0s'\ntimeout = '10m'";
    node.apply(&(tuned + server));
    let agent = node.agent("--tune-every 1s --node-name gpu-7");
    agent.says("tune: the weights hold");

    let prometheus = node
        .ns
        .within(|| TcpListener::bind("127.0.0.1:9090"))
        .unwrap();
    let (mut stream, _) = prometheus.accept().unwrap();
    for line in BufReader::new(&stream).lines() {
        if line.unwrap().is_empty() {
            break;
        }
    }
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let result = json!([{ "values": [[now, "0.2"]] }]);
    let body = json!({ "status": "success", "data": { "result": result } });
    write!(stream, "HTTP/1.0 200 OK\r\n\r\n{body}").unwrap();
    drop((stream, prometheus));
    until(|| weight(&node) == 120);
    Ran::from(&mut node.agent_command(""), "")
        .exits(1)
        .says("only one agent");
}

#[test]
#[ignore = "needs root"]
fn an_assigned_cgroup_outranks_the_rules_until_it_disappears() {
    let node = Node::new();
    let cgroups = Cgroups::new();
    let root = &cgroups.name;
    let policy = policy(&cgroups);
    node.run(&format!("assign serve --cgroup {root}"), "")
        .exits(1)
        .says("no policy");
    node.apply(&policy);
    node.run(&format!("assign serv --cgroup {root}"), "")
        .exits(2)
        .says("did you mean");
    node.run(&format!("assign serve --cgroup {root}/nothing"), "")
        .exits(1)
        .says("no cgroup");
    for outside in ["/", "..", "a/../.."] {
        node.run(&format!("assign serve --cgroup {outside}"), "")
            .exits(2);
    }

    let tap = Tap::on(&node.client, "eth0");
    let dscp = |cgroup| tap.dscp(&cgroups.socket(cgroup, &node.ns), CLIENT, 9, 0);
    let assign = |words: &str| {
        node.run(&format!("assign {words} --json"), "")
            .exits(0)
            .json()["changed"]
            .clone()
    };
    assert_eq!(
        [0; 2].map(|_| assign(&format!("train --cgroup /{root}/train/"))),
        [true, false]
    );
    assert_eq!(dscp("train/sidecar"), TRAIN);
    assign(&format!("--release --cgroup {root}/train"));
    assert_eq!(dscp("train/sidecar"), SERVE);

    assign(&format!(
        "serve --cgroup {}",
        cgroups.make("job_1").parent().unwrap().display()
    ));
    node.apply(&edit(&policy, "weight = 100", "weight = 99"));
    assert_eq!(
        (
            dscp("job_1/step_0"),
            &node.status()["classes"]["serve"]["assigned"]
        ),
        (SERVE, &json!([format!("{root}/job_1")]))
    );
    let _agent = node.agent("");
    let before = node.map_entries()[0];
    cgroups.remove("job_1");
    until(|| node.map_entries()[0] == before - 1);
    assert_eq!(
        (
            dscp("job_1"),
            &node.status()["classes"]["serve"]["assigned"]
        ),
        (0, &json!([]))
    );
}

#[test]
#[ignore = "needs root"]
fn slurms_prologs_class_a_jobs_packets_and_gpu_time() {
    let classes = edit(WEIGHTS, "[class.inference]", "[class.serving]\ndscp = 'EF'")
        .replace("[class.training]", "[class.training]\ndscp = 'BE'");
    let node = Node::with_cuda(&(classes + "[[link]]\ninterface = 'eth0'\nrate = '1gbit'"));
    let cgroups = Cgroups::new();
    let in_step = |step: &str, script: &str| {
        let text = fs::read_to_string(format!(
            "{}/deploy/slurm/{script}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        let text = edit(
            &text,
            "PATH=",
            &format!("PATH={}:", BINARY.trim_end_matches("/gpuwfq")),
        );
        let script = format!(
            "echo 0 > {}\n{text}",
            cgroups.make(&format!("sEKNKTV3WPV500/{step}")).display()
        );
        Ran::from(
            node.command("sh")
                .args(["-c", &script])
                .env("SLURM_JOB_PARTITION", "serving"),
            "",
        )
        .exits(0)
    };
    in_step("step_extern/slurm", "prolog.sh");
    in_step("step_0/user/task_0", "task-prolog.sh").says("export GPUWFQ_CLASS=serving\n");
    let socket = cgroups.socket("sEKNKTV3WPV500/step_0/user/task_0", &node.ns);
    assert_eq!(
        Tap::on(&node.client, "eth0").dscp(&socket, CLIENT, 9, 0),
        SERVE
    );
}

/// A sample from `tests/formats`, as if this boot had written it.
fn install_sample(node: &Node, name: &str, sample: &str, edit: impl FnOnce(&mut Value)) {
    let mut file: Value = serde_json::from_str(sample).unwrap();
    file["boot_id"] = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap()
        .trim()
        .into();
    edit(&mut file);
    node.write(&format!("run/{name}"), &file.to_string());
}

#[test]
#[ignore = "needs root"]
fn a_full_map_is_reported_and_traffic_flows_and_names_stay_text() {
    let node = Node::new();
    let pod = node.ns.attach("pod", 8);
    let policy = edit(
        EXAMPLE,
        "match.ports = [8443]",
        "match.pods = [{ namespace = 'serving' }]",
    );
    node.apply(&policy);
    install_sample(
        &node,
        "pods.json",
        include_str!("../formats/pods-1.json"),
        |file| {
            let more = |n: u32| json!({ "uid": n.to_string(), "namespace": "serving", "addresses": [format!("fd01::{n:x}")] });
            let odd = json!({ "uid": "odd", "namespace": "a\x1b[2J", "name": "\"} 1\nforged 1\\", "annotation": "\x1b[2J" });
            file["pods"]
                .as_array_mut()
                .unwrap()
                .extend((0..9000).map(more).chain([odd]));
        },
    );
    node.run("apply -", &policy)
        .exits(0)
        .says("map of pod addresses is full at 8192, so 809 are left");
    assert_eq!(
        Tap::on(&node.client, "eth0").dscp(&udp(&pod, 0), CLIENT, 9, 0),
        SERVE
    );
    let table = node
        .run("status", "")
        .exits(0)
        .says("is full")
        .says("serving/vllm")
        .out;
    let metrics = node.run("metrics", "").exits(0).out;
    assert!(!table.contains('\x1b') && !metrics.contains('\x1b') && !metrics.contains("\nforged"));
    assert!(metrics.contains("pod_name=\"\\\"} 1\u{fffd}forged 1\\\\\""));
}

#[test]
#[ignore = "needs root"]
fn run_files_of_format_1_open_whole_and_only_in_their_boot() {
    let node = Node::with_cuda(&edit(
        WEIGHTS,
        "weight = 100",
        "weight = 100\nmatch.pods = [{}]",
    ));
    let cgroups = Cgroups::new();
    let id = std::os::unix::fs::MetadataExt::ino(
        &cgroups.make("").parent().unwrap().metadata().unwrap(),
    );
    fs::create_dir(node.file("run/pods")).unwrap();
    install_sample(
        &node,
        "pods/members.json",
        include_str!("../formats/members-1.json"),
        |_| {},
    );
    install_sample(
        &node,
        "assigned.json",
        include_str!("../formats/assigned-1.json"),
        |file| {
            (file["cgroups"][0]["cgroup"], file["cgroups"][0]["id"]) =
                (cgroups.name.clone().into(), id.into());
        },
    );
    install_sample(
        &node,
        "agent.json",
        include_str!("../formats/agent-1.json"),
        |file| file["at"] = u64::MAX.into(),
    );
    install_sample(
        &node,
        "boot.json",
        include_str!("../formats/boot-1.json"),
        |file| {
            file["journal"]["generation"] = 1.into();
        },
    );
    node.run("status", "")
        .exits(0)
        .says("agent: the API server is away")
        .says("process 4242 has not finished");
    node.write("run/pods.json", include_str!("../formats/pods-1.json"));
    let class = &node.status()["classes"]["inference"];
    assert_eq!(
        (&class["assigned"], &class["pods"]),
        (&json!([cgroups.name]), &json!([]))
    );
    let mut run = node.command(BINARY);
    run.args(["run", "printenv", "GPUWFQ_CLASS"])
        .env("GPUWFQ_POD_UID", "0b1c2d3e-0000-4000-8000-000000000001");
    assert_eq!(Ran::from(&mut run, "").exits(0).out, "inference\n");
}

#[test]
#[ignore = "needs root"]
fn the_first_releases_marker_is_replaced_with_its_counts() {
    use aya::maps::{Array, PerCpuArray, PerCpuValues};
    let node = Node::new();
    let mut old =
        aya::Ebpf::load(aya::include_bytes_aligned!("../formats/marker-1.bpf.o")).unwrap();
    let config = [u64::from(u32::to_le(1)), 7, 0, 0];
    Array::<_, [u64; 4]>::try_from(old.map_mut("gpuwfq_config").unwrap())
        .unwrap()
        .set(0, config, 0)
        .unwrap();
    let cpus = aya::util::nr_cpus().unwrap();
    let counts = PerCpuValues::try_from(vec![5u64; cpus]).unwrap();
    PerCpuArray::try_from(old.map_mut("gpuwfq_marked").unwrap())
        .unwrap()
        .set(SERVE.into(), counts, 0)
        .unwrap();
    let program: &mut aya::programs::SchedClassifier =
        old.program_mut("gpuwfq_mark").unwrap().try_into().unwrap();
    program.load().unwrap();
    let fd =
        std::os::fd::AsRawFd::as_raw_fd(&std::os::fd::AsFd::as_fd(program.fd().unwrap())) as u32;
    if node.has_tcx() {
        let index = node
            .ns
            .within(|| nix::net::if_::if_nametoindex("eth0").unwrap());
        // SAFETY: BPF_PROG_ATTACH at tcx egress, with its attributes and their size.
        let attach =
            || unsafe { libc::syscall(libc::SYS_bpf, 8, [index, fd, 47, 0].as_mut_ptr(), 16) };
        assert_eq!(node.ns.within(attach), 0);
    } else {
        node.ns.sh("tc qdisc add dev eth0 clsact");
        let options = aya::programs::tc::NlOptions {
            priority: 1,
            ..Default::default()
        };
        let options = aya::programs::tc::TcAttachOptions::Netlink(options);
        node.ns
            .within(|| {
                program.attach_with_options("eth0", aya::programs::TcAttachType::Egress, options)
            })
            .unwrap();
    }
    node.run("apply -", EXAMPLE)
        .exits(0)
        .says("marker (program");
    let status = node.status();
    assert_eq!(
        (
            &status["classes"]["inference"]["marked"]["egress"],
            &status["drift"]
        ),
        (&(5 * cpus).into(), &false.into())
    );
}

#[test]
#[ignore = "needs root"]
fn a_plain_agent_gives_way_to_one_for_kubernetes_and_keeps_its_pods() {
    let node = Node::new();
    node.apply(WEIGHTS);
    install_sample(
        &node,
        "pods.json",
        include_str!("../formats/pods-1.json"),
        |_| {},
    );
    let mut plain = node.agent("");
    let cluster = Running(
        node.agent_command("")
            .env("KUBECONFIG", node.file("missing"))
            .spawn()
            .unwrap(),
    );
    assert_eq!(plain.process.0.wait().unwrap().code(), Some(0));
    until(|| node.status()["agent"]["kubernetes"] == false);
    let plain = node.agent("");
    plain.says("standing by");
    drop(cluster);
    plain.says("Listening");
    until(|| node.status()["agent"] == json!({ "kubernetes": null, "problems": [] }));
    assert_eq!(
        node.status()["classes"]["training"]["pods"][0]["name"],
        "vllm"
    );
}

#[test]
#[ignore = "needs root"]
fn a_new_veth_is_left_for_the_cnis_bandwidth_plugin() {
    let node = Node::new();
    node.apply(EXAMPLE);
    install_sample(
        &node,
        "pods.json",
        include_str!("../formats/pods-1.json"),
        |file| file["pods"][0]["awaits_qdisc"] = true.into(),
    );
    let pod = node.ns.attach("pod", 8);
    node.apply(EXAMPLE);
    node.ns.sh("tc qdisc add dev pod ingress");
    node.apply(EXAMPLE);
    assert_eq!(node.status()["marker"]["hooks"], 3);
    assert_eq!(
        Tap::on(&node.client, "eth0").dscp(&udp(&pod, 0), CLIENT, 8443, 0),
        SERVE
    );
}

#[test]
#[ignore = "needs root"]
fn an_optional_glob_skips_a_port_with_no_carrier() {
    let node = Node::new();
    node.ns.sh("ip link add eth1 type vxlan id 1 dstport 4789");
    let policy = edit(
        &edit(DSCP_ONLY, "\"eth0\"", "\"eth*\""),
        "\nrate = \"1gbit\"",
        "\nrate = \"95%\"",
    );
    node.run("apply -", &policy)
        .exits(1)
        .says("the speed of eth1 is unknown");
    node.apply(&(policy + "optional = true"));
    assert_eq!(node.status()["links"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn rollback_still_goes_back_after_a_mend_is_killed() {
    let node = Node::new();
    node.apply(DSCP_ONLY);
    node.apply(EXAMPLE);
    node.ns.sh("tc qdisc del dev eth0 root");
    // The second is the one that would have cleared the journal.
    crate::faults::traced(&node, Some("rename:signal=KILL:when=2"), "restore", "");
    node.run("status", "").exits(0).says("has not finished");
    node.run("rollback", "").exits(0);
    node.run("plan - --exit-code", DSCP_ONLY).exits(0);
}

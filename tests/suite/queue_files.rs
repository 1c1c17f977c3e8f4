//! The queue's files when they are damaged or have no room, and who is counted as being in them.

use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::{client_path, preload};
use crate::rig::{BINARY, Node, Ran, Running, until};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

const NINE_TO_ONE: &str =
    "version = 1\ndefault_class = 'a'\nclass = { a.weight = 9, b.weight = 1 }";
/// The kernels of class `a` are told from the others by their length.
const KERNEL_OF_A: u64 = 2_000_000;

/// Waits for a new stretch of launches in which `a` has its share. Time slicing alone gives half.
fn comes_to_nine_to_one(node: &Node) {
    const STRETCH: usize = 200;
    let from = node.launches().len();
    until(|| {
        let launches = node.launches();
        let Some(latest) = launches[from..].rchunks_exact(STRETCH).next() else {
            return false;
        };
        let of_a = latest
            .iter()
            .filter(|launch| launch.last_argument == KERNEL_OF_A);
        (of_a.count() as f64 / STRETCH as f64 - 0.9).abs() < 0.05
    });
}

/// A program under the shim in class `a`, and a job of the launcher in `b`.
fn start_rivals(node: &Node) -> [Running; 2] {
    node.launches();
    let job = node.burner("job", "b", 100, 2001, "runs = 9999");
    [
        node.start_client("a", "linked async 2000"),
        node.start(&format!("launch {job}")),
    ]
}

fn keeps_going(node: &Node) {
    for micros in [2000, 2001] {
        let from = node.launched(micros);
        until(|| node.launched(micros) > from + 5);
    }
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn start(command: &mut Command) -> Running {
    Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
}

#[test]
fn running_programs_come_back_under_the_weights_whatever_befell_the_files() {
    let node = Node::with_cuda(NINE_TO_ONE);
    let _rivals = start_rivals(&node);
    let queue = node.file("run/queue.1");
    let size = queue.metadata().unwrap().len();
    let apply_mends_it = || {
        keeps_going(&node);
        let status = node.run("status", "").exits(0);
        status.says("Drift: the node").says("may run ungoverned");
        node.apply(NINE_TO_ONE);
        assert_eq!(node.status()["drift"], false);
        comes_to_nine_to_one(&node);
    };
    comes_to_nine_to_one(&node);

    let inode = queue.metadata().unwrap().ino();
    for length in [0, 200, size + 1] {
        writable(&queue).set_len(length).unwrap();
        apply_mends_it();
    }
    // Containers have the file itself mounted.
    assert_eq!(queue.metadata().unwrap().ino(), inode);
    fs::remove_file(&queue).unwrap();
    apply_mends_it();
    fs::remove_dir_all(node.file("run")).unwrap();
    apply_mends_it();

    // These leave a file of the right size, so nothing needs mending.
    let mut junk = vec![0; size as usize];
    fastrand::Rng::with_seed(1).fill(&mut junk);
    writable(&queue).write_all_at(&junk, 0).unwrap();
    comes_to_nine_to_one(&node);
    writable(&queue).set_len(0).unwrap();
    keeps_going(&node);
    writable(&queue).set_len(size).unwrap();
    comes_to_nine_to_one(&node);

    let other = node.file("run/other");
    File::create(&other).unwrap().set_len(size).unwrap();
    fs::set_permissions(&other, Permissions::from_mode(0o644)).unwrap();
    fs::rename(&other, &queue).unwrap();
    node.run("apply -", NINE_TO_ONE).exits(0).says("GPU queue");
    assert_eq!(queue.metadata().unwrap().mode() & 0o777, 0o666);
    until(|| {
        let classes = &node.status()["gpu_shares"][0]["classes"];
        ["a", "b"].map(|class| classes[class]["measured"].as_f64() > Some(0.0)) == [true; 2]
    });
}

#[test]
fn a_program_that_starts_on_a_truncated_queue_has_its_limit_and_joins_later() {
    let policy = format!("{WEIGHTS}gpu_memory = '100MiB'");
    let node = Node::with_cuda(&policy);
    node.write("run/queue.1", "");
    let mut run = node.command(BINARY);
    run.arg("run").arg(client_path("linked"));
    let mut program = start(run.args(["linked", "hoard"]));
    assert_eq!(program.first_line(), "hoard: 0 40/100");
    node.occupy(0, None, program.0.id());
    let is_governed = || node.status()["gpus"][0]["processes"][0]["governed"] == true;
    assert!(!is_governed());
    node.run("preempt training --for 1h", "").exits(0);

    node.apply(&policy);
    until(is_governed);

    // This cuts its slot in two, between the owner and the process id.
    writable(&node.file("run/queue.1")).set_len(200).unwrap();
    node.apply(&policy);
    until(is_governed);
}

#[test]
fn a_programs_own_handling_of_sigbus_neither_kills_nor_hangs_it() {
    let node = Node::with_cuda(WEIGHTS);
    let faulted = node.run_client("training", "linked fault");
    assert_eq!((faulted.code, faulted.out.as_str()), (None, "fault\n"));
    let mut deaf = node.client("training", "linked deaf 10");
    Ran::from(deaf.env("QUEUE", node.file("run/queue.1")), "").exits(0);
}

/// Does `work` with a tmpfs on `folder`, in a mount namespace that ends with it.
fn with_tmpfs(folder: &Path, options: &str, work: impl FnOnce() + Send) {
    fs::create_dir_all(folder).unwrap();
    let none = None::<&str>;
    let mount_and_work = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
        let tmpfs = Some("tmpfs");
        let options = format!("mode=755,{options}");
        mount(tmpfs, folder, tmpfs, MsFlags::empty(), Some(&*options)).unwrap();
        work();
    };
    std::thread::scope(|scope| scope.spawn(mount_and_work).join().unwrap());
}

/// Leaves `spare` bytes free in the file's folder.
fn fill(path: &Path, spare: u64) {
    let mut filler = File::create(path).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    let length = filler.metadata().unwrap().len();
    filler.set_len(length - spare).unwrap();
}

fn node_with_no_policy() -> Node {
    let mut node = Node::with_gpus(&["H100-80GB"]);
    node.add_cuda();
    node
}

#[test]
#[ignore = "needs root"]
fn a_run_folder_that_fills_after_apply_costs_nobody_a_share() {
    let node = node_with_no_policy();
    with_tmpfs(&node.file("run"), "size=1m,nr_inodes=8", || {
        node.apply(NINE_TO_ONE);
        fill(&node.file("run/filler"), 0);
        let mut names = (0..).map(|number| node.file(&format!("run/{number}")));
        names.find(|name| File::create(name).is_err());

        let _rivals = start_rivals(&node);
        comes_to_nine_to_one(&node);
        assert_eq!(node.status()["drift"], false);
    });
}

#[test]
#[ignore = "needs root"]
fn a_queue_with_no_room_is_refused_and_shown() {
    let node = node_with_no_policy();
    let job = node.burner("job", "b", 1, 10, "");
    with_tmpfs(&node.file("run"), "size=2m", || {
        fill(&node.file("run/filler"), 64 << 10);
        let no_room = "queue.1 has no room: its file system is full";
        node.run("apply -", NINE_TO_ONE).exits(0).says(no_room);
        node.run("run --strict true", "").exits(125).says(no_room);
        node.run("run true", "").exits(0).says(no_room);
        let launch = node.run(&format!("launch {job}"), "");
        launch.exits(1).says(no_room);
        let status = node.run("status", "").exits(0);
        status.says("Drift: the node").says(no_room);

        fs::remove_file(node.file("run/filler")).unwrap();
        node.run_client("a", "linked sync 10 3").exits(0);
        assert_eq!(node.status()["drift"], false);
    });
}

#[test]
#[ignore = "needs root"]
fn the_shim_goes_elsewhere_when_the_state_folder_is_full() {
    let mut node = node_with_no_policy();
    node.env.push(("XDG_CACHE_HOME", node.file("cache")));
    with_tmpfs(&node.file("state"), "size=1m", || {
        node.apply(NINE_TO_ONE);
        fill(&node.file("state/filler"), 8 << 10);
        let files = || fs::read_dir(node.file("state")).unwrap().count();
        let before = files();
        let preload = node.run("run --strict printenv LD_AUDIT", "").exits(0);
        assert!(Path::new(&preload.out).starts_with(node.file("cache")));
        assert_eq!(files(), before);
    });
}

/// Starts a client as process 1 of a new PID namespace, and also returns its id outside.
fn start_contained(node: &Node, class: &str) -> (Running, u32) {
    let client = node.client(class, "linked hoard");
    let mut unshare = node.command("unshare");
    unshare.args(["--pid", "--kill-child", "--mount-proc"]);
    let mut container = start(unshare.arg(client.get_program()).args(client.get_args()));
    container.first_line();
    let pid = container.children()[0];
    (container, pid)
}

#[test]
#[ignore = "needs root"]
fn process_1_of_each_container_is_a_program_of_its_own() {
    let node = Node::with_cuda(WEIGHTS);
    let containers = ["inference", "training", ""].map(|class| start_contained(&node, class));
    for (_, pid) in &containers {
        node.occupy(0, None, *pid);
    }
    let seen = |status: Value| {
        let processes = &status["gpus"][0]["processes"];
        json!([0, 1, 2].map(|at| [&processes[at]["class"], &processes[at]["governed"]]))
    };
    let expected = json!([["inference", true], ["training", true], ["training", false]]);
    until(|| seen(node.status()) == expected);
    until(|| seen(Ran::from(&mut node.as_nobody("status --json"), "").json()) == expected);
    let ungoverned = "gpuwfq_gpu_ungoverned_processes{gpu=\"0\"} 1";
    until(|| node.run("metrics", "").out.contains(ungoverned));

    let trainer = containers[1].1;
    let preempt = "preempt training --for 1h --signal CONT --grace 0s --json";
    let report = node.run(preempt, "").exits(0).json();
    assert_eq!(report["signalled"], json!([trainer]));

    // The fake driver cannot checkpoint across namespaces, but it logs whom it is asked about.
    node.run("preempt training --for 1h --evict", "");
    let calls = fs::read_to_string(node.file("cuda/checkpoint-calls")).unwrap();
    assert_eq!(calls, format!("state {trainer}\n"));
}

#[test]
fn a_launchers_worker_counts_as_governed() {
    let node = Node::with_cuda(NINE_TO_ONE);
    let job = node.burner("job", "b", 100, 2001, "runs = 9999");
    let launcher = node.start(&format!("launch {job}"));
    until(|| !launcher.children().is_empty());
    node.occupy(0, None, launcher.children()[0]);
    until(|| {
        let process = &node.status()["gpus"][0]["processes"][0];
        process["governed"] == true && process["class"] == "b"
    });
}

#[test]
fn a_program_counts_as_governed_before_the_shims_thread_has_run() {
    let node = Node::with_cuda(WEIGHTS);
    let mut command = node.command(BINARY);
    command.args(["run", "--strict", "--", "env"]);
    command.arg(format!(
        "LD_PRELOAD={}",
        preload("stalled_threads").display()
    ));
    command.arg(client_path("linked")).args(["linked", "hoard"]);
    let mut program = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    assert!(program.first_line().starts_with("hoard: 0"));
    node.occupy(0, None, program.0.id());
    assert_eq!(node.status()["gpus"][0]["processes"][0]["governed"], true);
}

//! A hang, an error and a full disk at each step of `apply`, `rollback` and the rollback timer.
//!
//! strace makes a step fail, or stops the process there. A stopped process is a hang, and is also
//! when the disks are filled. The seed chooses the rates, the errors and NVML's calls.

use super::{has_rate, link_at};
use crate::faults::{traced, under_strace, writes};
use crate::rig::disk::Disk;
use crate::rig::gpus::state;
use crate::rig::timer::{kill_timers, move_deadline, stored_state, timers};
use crate::rig::{Node, Running, edit, eventually, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

const SEED: u64 = 0x6770;
const ERRORS: [&str; 4] = ["EIO", "ENOMEM", "EPERM", "EROFS"];
/// With this, the timer takes a lock's holder to hang after 150 ms.
const SHORT: &str = "50ms";
const LONG: &str = "3m";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Command {
    Apply,
    Rollback,
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Hang,
    Error,
    FullDisk,
}

/// A node that goes from an old policy to a new one, and back.
struct Scene {
    disks: [Disk; 2],
    node: Node,
    random: fastrand::Rng,
    old_rate: u32,
    old: String,
    new: String,
    /// What iproute2 shows under each policy.
    old_network: Vec<String>,
    new_network: Vec<String>,
}

/// A command under strace that has stopped at a step, or has ended without reaching it.
struct Stopped {
    strace: Running,
}

impl Stopped {
    fn at(node: &Node, (call, rank): &(String, usize), arguments: &str) -> Self {
        _ = fs::remove_file(node.file("trace"));
        let injection = format!("{call}:signal=STOP:when={rank}");
        let mut command = under_strace(node, Some(&injection), arguments);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut strace = Running::start(&mut command);
        until(|| {
            let trace = fs::read_to_string(node.file("trace")).unwrap_or_default();
            trace.contains("stopped by SIGSTOP") || strace.0.try_wait().unwrap().is_some()
        });
        Self { strace }
    }

    /// Lets it go on, and returns its exit code.
    fn finish(mut self) -> Option<i32> {
        let id = self.strace.0.id();
        let status = eventually(|| {
            let status = self.strace.0.try_wait().unwrap();
            if status.is_none() {
                let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
                for pid in children.unwrap_or_default().split_whitespace() {
                    _ = kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGCONT);
                }
            }
            status
        });
        status.code()
    }
}

impl Scene {
    /// Each policy ends with its `rest`.
    fn new(node: Node, old_rest: &str, new_rest: &str) -> Self {
        let mut random = fastrand::Rng::with_seed(SEED);
        let disks = ["state", "run"].map(|folder| Disk::at(node.file(folder)));
        let mut policy = |rates, rest: &str| {
            let rate = random.u32(rates);
            let rule = format!("dscp = 'EF', match.ports = [{}]", random.u16(1024..));
            (rate, edit(&link_at(rate), "dscp = 'EF'", &rule) + rest)
        };
        let (old_rate, old) = policy(100..400, old_rest);
        let (_, new) = policy(500..900, new_rest);
        node.apply(&new);
        let new_network = node.snapshot();
        node.apply(&old);
        node.write("new.toml", &new);
        Self {
            disks,
            old_network: node.snapshot(),
            node,
            random,
            old_rate,
            old,
            new,
            new_network,
        }
    }

    fn arguments(&self, command: Command, confirm_within: &str) -> String {
        match command {
            Command::Apply => {
                let policy = self.node.file("new.toml");
                format!(
                    "apply {} --confirm-within {confirm_within}",
                    policy.display()
                )
            }
            Command::Rollback => "rollback".into(),
            Command::Timer => "confirm --timer".into(),
        }
    }

    /// Takes the node from the old policy to where the command starts.
    fn prepare(&self, command: Command) {
        if command != Command::Apply {
            self.node
                .run("apply - --confirm-within 1h", &self.new)
                .exits(0);
        }
        if command == Command::Timer {
            kill_timers(&self.node);
            until(|| timers(&self.node).is_empty());
            move_deadline(&self.node, Duration::ZERO);
        }
    }

    /// Checks that the kernel and the stored state both have this policy.
    #[track_caller]
    fn check(&self, policy: &str, case: &str) {
        let network = if policy == self.old {
            &self.old_network
        } else {
            &self.new_network
        };
        assert_eq!(&self.node.snapshot(), network, "{case}");
        let plan = self.node.run("plan - --exit-code", policy);
        assert_eq!(plan.code, Some(0), "{case}\n{}{}", plan.out, plan.err);
    }

    /// Whatever has happened, the deadline brings the old policy back.
    #[track_caller]
    fn check_after_the_deadline(&self, case: &str) {
        self.disks.iter().for_each(Disk::mend);
        let lock = fs::File::open(self.node.file("run/lock")).unwrap();
        lock.lock().unwrap();
        if !stored_state(&self.node)["pending"].is_null() {
            move_deadline(&self.node, Duration::ZERO);
        }
        drop(lock);
        until(|| timers(&self.node).is_empty());
        self.check(&self.old, case);
        // This clears the records of the rollback, so that every case starts alike.
        self.node.apply(&self.old);
    }

    /// An exit code must tell the truth, and only an apply may fail for lack of space.
    #[track_caller]
    fn check_exit(&self, command: Command, fault: Fault, code: Option<i32>, case: &str) {
        let policy = match (command, code) {
            (Command::Apply, Some(0)) => &self.new,
            (Command::Apply, Some(1)) | (_, Some(0)) => &self.old,
            (Command::Rollback, Some(1)) if fault == Fault::Error => &self.new,
            _ => panic!("{case} exits {code:?}"),
        };
        self.check(policy, case);
    }

    fn inject(&mut self, command: Command, fault: Fault, step: &(String, usize)) {
        let case = format!("{fault:?} at {step:?} of {command:?}");
        self.node.set_time_limit(LONG);
        match fault {
            Fault::Error => {
                self.prepare(command);
                let error = self.random.choice(ERRORS).unwrap();
                let injection = format!("{}:error={error}:when={}", step.0, step.1);
                let ran = traced(
                    &self.node,
                    Some(&injection),
                    &self.arguments(command, "1h"),
                    "",
                );
                self.check_exit(command, fault, ran.code, &format!("{case}: {}", ran.err));
            }
            Fault::FullDisk => {
                self.prepare(command);
                let stopped = Stopped::at(&self.node, step, &self.arguments(command, "1h"));
                self.disks.iter().for_each(Disk::fill);
                self.check_exit(command, fault, stopped.finish(), &case);
            }
            Fault::Hang => self.hang(command, step),
        }
        self.check_after_the_deadline(&case);
    }

    /// The network must go back while the command hangs.
    fn hang(&mut self, command: Command, step: &(String, usize)) {
        self.prepare(command);
        self.node.set_time_limit(SHORT);
        let stopped = Stopped::at(&self.node, step, &self.arguments(command, "100ms"));
        if command == Command::Rollback {
            // The timer is started afresh, so that it cannot take the apply itself to hang.
            kill_timers(&self.node);
            if !stored_state(&self.node)["pending"].is_null() {
                move_deadline(&self.node, Duration::ZERO);
            }
        }
        // Nothing can help a timer that hangs in the kernel, but the disk must not hold it up.
        let waits_for_the_disk = step.0 != "sendto" && step.0 != "bpf";
        let mut timer = None;
        if command == Command::Rollback {
            let mut start = self.node.command(crate::rig::BINARY);
            start
                .args(["confirm", "--timer"])
                .stdin(Stdio::null())
                .stdout(Stdio::null());
            timer = Some(Running::start(&mut start));
        }
        if command != Command::Timer || waits_for_the_disk {
            until(|| self.node.snapshot() == self.old_network);
        }
        stopped.finish();
        if let Some(timer) = &mut timer {
            timer.0.wait().unwrap();
        }
        until(|| timers(&self.node).is_empty());
    }
}

fn at_each_step(command: Command) {
    let mut scene = Scene::new(Node::new(), "", "");
    scene.prepare(command);
    traced(&scene.node, None, &scene.arguments(command, "1h"), "").exits(0);
    let steps = writes(&scene.node);
    scene.check_after_the_deadline("no fault");
    for call in ["sendto", "bpf", "rename", "fsync"] {
        assert!(steps.iter().any(|step| step.0 == call), "{steps:?}");
    }
    for step in &steps {
        for fault in [Fault::Hang, Fault::Error, Fault::FullDisk] {
            scene.inject(command, fault, step);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn of_apply() {
    at_each_step(Command::Apply);
}

#[test]
#[ignore = "needs root"]
fn of_rollback() {
    at_each_step(Command::Rollback);
}

#[test]
#[ignore = "needs root"]
fn of_the_timer() {
    at_each_step(Command::Timer);
}

/// Each write to the driver, and a few of the hundreds of reads, counted from 1.
fn calls_to_break(scene: &mut Scene) -> Vec<u32> {
    let calls = scene.node.driver().calls;
    let mut chosen = vec![1];
    for (number, name) in (1..).zip(&calls) {
        if name.contains("Create") || name.contains("Destroy") {
            chosen.push(number);
        }
    }
    assert!(chosen.len() > 4, "{calls:?}");
    chosen.extend((0..3).map(|_| scene.random.u32(2..=calls.len() as u32)));
    chosen
}

#[test]
#[ignore = "needs root"]
fn of_the_gpu_driver() {
    let layouts = ["3g.40gb", "7g.80gb"].map(|size| format!("[[gpu]]\nmig.inference = ['{size}']"));
    let mut scene = Scene::new(Node::with_gpus(&["H100-80GB"]), &layouts[0], &layouts[1]);
    for command in [Command::Apply, Command::Rollback, Command::Timer] {
        let arguments = match command {
            Command::Apply => format!("apply {}", scene.node.file("new.toml").display()),
            _ => scene.arguments(command, ""),
        };
        scene.prepare(command);
        scene.node.run(&arguments, "").exits(0);
        let calls = calls_to_break(&mut scene);
        scene.node.apply(&scene.old);

        for call in calls {
            let how = *scene
                .random
                .choice(&[state::HANG, state::CRASH, state::UNKNOWN])
                .unwrap();
            scene.prepare(command);
            kill_timers(&scene.node);
            scene
                .node
                .edit_driver(|state| state.failing_calls = Some((call, u32::MAX, how)));
            scene
                .node
                .set_time_limit(if how == state::HANG { "200ms" } else { LONG });
            let ran = scene.node.run(&arguments, "");
            let case = format!("{how} from call {call} of {command:?}: {ran:?}");
            let is_back = has_rate(&scene.node, scene.old_rate);
            match (command, ran.code) {
                (Command::Timer, code) => assert!(is_back && code == Some(0), "{case}"),
                (Command::Apply, Some(0)) | (Command::Rollback, Some(1)) => {
                    assert!(!is_back, "{case}")
                }
                (Command::Apply, Some(1 | 4)) | (_, Some(0)) => assert!(is_back, "{case}"),
                (_, code) => assert_eq!(code, Some(4), "{case}"),
            }

            // Once the driver is well, the advice that was given takes the node back.
            scene.node.edit_driver(|state| state.failing_calls = None);
            scene.node.set_time_limit(LONG);
            scene.node.run("restore", "").exits(0);
            scene.node.apply(&scene.old);
            scene.check(&scene.old, &case);
        }
    }
}

//! Puts the state and run folders that the release wrote on a test node.
//!
//! A *sample* is a copy of both folders at one moment. Its files name a boot, a cgroup, an
//! interface and readings of two clocks, none of which hold on another day or machine. Installing
//! replaces just those, and moves every time by the same amount, so that the sample's moment is
//! now, or a chosen time ago.

use super::binary::record;
use crate::rig::Node;
use crate::rig::cgroup::Cgroups;
use serde_json::{Value, json};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};

const SAMPLE_BOOT_ID: &str = "00000000-0000-4000-8000-00000000b007";
/// The fields of `control.1` and `queue.1` that read the monotonic clock.
const SHARED_TIMES: [&str; 5] = ["beat", "worked", "head_ends", "longest_at", "held_until"];
/// `queue.1` numbers its histograms of delays in periods of this many nanoseconds.
const DELAY_PERIOD: i64 = 10_000_000_000;

pub struct Sample {
    name: &'static str,
    manifest: Value,
    /// How long ago its moment is to seem.
    age: Duration,
    boot_id: String,
}

impl Sample {
    /// As if it had been written in this boot, just now.
    pub fn named(name: &'static str) -> Self {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        Self {
            name,
            manifest: serde_json::from_str(&record(&format!("{name}/manifest.json"))).unwrap(),
            age: Duration::ZERO,
            boot_id: boot_id.trim().into(),
        }
    }

    pub fn aged(self, age: Duration) -> Self {
        Self { age, ..self }
    }

    pub fn before_a_reboot(self) -> Self {
        Self {
            boot_id: SAMPLE_BOOT_ID.into(),
            ..self
        }
    }

    /// Each file's path below the node's folder, and its mode.
    pub fn files(&self) -> Vec<(&str, u32)> {
        let mut files = Vec::new();
        for (path, mode) in self.manifest["modes"].as_object().unwrap() {
            let mode = u32::from_str_radix(mode.as_str().unwrap(), 8).unwrap();
            files.push((path.as_str(), mode));
        }
        files
    }

    pub fn text(&self, path: &str) -> String {
        record(&format!("{}/{path}", self.name))
    }

    /// The nonzero words of a shared-memory file, each as offset, value and field.
    pub fn words(&self, path: &str) -> Vec<(u64, u64, String)> {
        let mut words = Vec::new();
        for line in self.text(path).lines().skip(1) {
            let columns: Vec<&str> = line.split(' ').collect();
            let field = columns[2].rsplit('.').next().unwrap();
            let offset = columns[0].parse().unwrap();
            words.push((offset, columns[1].parse().unwrap(), field.into()));
        }
        words
    }

    pub fn size(&self, path: &str) -> u64 {
        let text = self.text(path);
        let first_line = text.lines().next().unwrap();
        first_line.strip_prefix("size ").unwrap().parse().unwrap()
    }

    /// Returns the cgroup that stands for the assigned one, if the sample has an assignment.
    pub fn install(&self, node: &Node) -> Option<Cgroups> {
        let mut cgroup = None;
        for (path, mode) in self.files() {
            fs::create_dir_all(node.file(path).parent().unwrap()).unwrap();
            if path.ends_with(".json") {
                let mut document = self.document(path, node);
                if path == "run/assigned.json" {
                    cgroup = Some(assign_a_new_cgroup(&mut document["cgroups"][0]));
                }
                node.write(path, &document.to_string());
            } else if path.ends_with(".1") {
                self.install_shared_memory(path, node);
            } else {
                node.write(path, &self.text(path));
            }
            fs::set_permissions(node.file(path), Permissions::from_mode(mode)).unwrap();
        }
        cgroup
    }

    /// A heartbeat counts for 45 s, so a long test renews it.
    pub fn install_heartbeat(&self, node: &Node) {
        let heartbeat = self.document("run/agent.json", node);
        node.write("run/agent.json", &heartbeat.to_string());
    }

    fn document(&self, path: &str, node: &Node) -> Value {
        let text = self.text(path).replace(SAMPLE_BOOT_ID, &self.boot_id);
        let mut document: Value = serde_json::from_str(&text).unwrap();
        match path {
            "state/state.json" => {
                shift_fields(&mut document, &["at", "until"], self.unix_shift_ms());
                shift_fields(&mut document, &["deadline"], self.monotonic_shift());
            }
            "state/tune.json" => shift_fields(&mut document, &["at"], self.unix_shift_ms()),
            "state/preemptions.json" => {
                for time in document["times"].as_array_mut().unwrap() {
                    *time = shifted(time.as_u64().unwrap(), self.unix_shift_ms() / 1000).into();
                }
            }
            "run/agent.json" => shift_fields(&mut document, &["at"], self.monotonic_shift()),
            "run/boot.json" => {
                let eth0 = || nix::net::if_::if_nametoindex("eth0").unwrap();
                for index in document["clsacts"].as_array_mut().unwrap() {
                    *index = json!(node.ns.within(eth0));
                }
            }
            _ => {}
        }
        document
    }

    fn install_shared_memory(&self, path: &str, node: &Node) {
        let file = File::create(node.file(path)).unwrap();
        file.set_len(self.size(path)).unwrap();
        let shift = self.monotonic_shift();
        let recorded_at = self.manifest["monotonic_ns"].as_i64().unwrap();
        for (offset, value, field) in self.words(path) {
            let value = if SHARED_TIMES.contains(&field.as_str()) {
                shifted(value, shift)
            } else if field == "period" {
                let periods = (recorded_at + shift) / DELAY_PERIOD - recorded_at / DELAY_PERIOD;
                value.saturating_add_signed(periods)
            } else {
                value
            };
            file.write_all_at(&value.to_ne_bytes(), offset).unwrap();
        }
    }

    fn unix_shift_ms(&self) -> i64 {
        let moment = SystemTime::UNIX_EPOCH.elapsed().unwrap() - self.age;
        moment.as_millis() as i64 - self.manifest["unix_ms"].as_i64().unwrap()
    }

    fn monotonic_shift(&self) -> i64 {
        let moment = monotonic_ns() - self.age.as_nanos() as i64;
        moment - self.manifest["monotonic_ns"].as_i64().unwrap()
    }
}

fn assign_a_new_cgroup(assignment: &mut Value) -> Cgroups {
    let cgroup = Cgroups::new();
    let folder = cgroup.make("").parent().unwrap().metadata().unwrap();
    assignment["cgroup"] = json!(cgroup.name);
    assignment["id"] = json!(folder.ino());
    cgroup
}

/// A time from before this machine's boot becomes the boot's first moment, since 0 means "none".
fn shifted(time: u64, shift: i64) -> u64 {
    time.saturating_add_signed(shift).max(1)
}

fn shift_fields(value: &mut Value, names: &[&str], shift: i64) {
    match value {
        Value::Array(items) => {
            for item in items {
                shift_fields(item, names, shift);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                match field.as_u64() {
                    Some(time) if names.contains(&name.as_str()) => {
                        *field = shifted(time, shift).into();
                    }
                    _ => shift_fields(field, names, shift),
                }
            }
        }
        _ => {}
    }
}

fn monotonic_ns() -> i64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

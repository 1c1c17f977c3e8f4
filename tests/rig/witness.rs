//! A node's network as iproute2 sees it, which owes nothing to the code under test.

use super::namespace::Namespace;
use super::node::Node;
use serde_json::Value;
use std::fs;

/// Prints each link's qdiscs, classes, filters and flags, with the link's name before each.
const DUMP: &str = r#"ip -br link | while read -r name _ _ flags; do
    dev=${name%@*}
    printf '%s\n' "qdisc show dev $dev" "class show dev $dev" "filter show dev $dev" \
        "filter show dev $dev ingress" "filter show dev $dev egress" |
        tc -d -batch - | sed "s/^[qcf]/$dev &/"
    echo "$dev $flags"
done"#;

/// In tc's output, a number that the kernel hands out follows each of these words.
const BEFORE_VOLATILE: &str =
    "refcnt load_time direct_packets_stat leaf fh ht id index handle bfifo fq_codel";

impl Node {
    pub fn has_fq_codel(&self) -> bool {
        let script = "if tc qdisc add dev lo root fq_codel; then echo yes; fi";
        Namespace::new().sh(script).contains("yes")
    }

    /// Linux 6.6 added tcx.
    pub fn has_tcx(&self) -> bool {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let mut parts = release.split(['.', '-']);
        let major: u32 = parts.next().unwrap().parse().unwrap();
        let minor: u32 = parts.next().unwrap().parse().unwrap();
        (major, minor) >= (6, 6)
    }

    pub fn qdiscs(&self, device: &str) -> Vec<Value> {
        let text = self.ns.sh(&format!("tc -j -s qdisc show dev {device}"));
        serde_json::from_str(&text).unwrap()
    }

    /// Returns the packets that one class has sent.
    pub fn packets(&self, device: &str, minor: &str) -> u64 {
        self.class_counter(device, minor, " pkt")
    }

    /// Returns the bytes that one class has sent.
    pub fn bytes(&self, device: &str, minor: &str) -> u64 {
        self.class_counter(device, minor, " bytes")
    }

    /// Reads the number before `unit` in tc's `Sent 60 bytes 1 pkt`.
    fn class_counter(&self, device: &str, minor: &str, unit: &str) -> u64 {
        let script = format!("tc -s class show dev {device} classid 6770:{minor}");
        let text = self.ns.sh(&script);
        let (before, _) = text.split_once(unit).expect(&text);
        let (_, number) = before.rsplit_once(' ').expect(&text);
        number.parse().expect(&text)
    }

    /// Returns the name of the device that shapes what arrives on `eth0`.
    pub fn ifb(&self) -> String {
        let index = self.ns.within(|| nix::net::if_::if_nametoindex("eth0"));
        format!("gwfq-{}", index.unwrap())
    }

    /// Returns links and traffic control in a form that is equal whenever they behave equally.
    #[track_caller]
    pub fn snapshot(&self) -> Vec<String> {
        // This fails without a namespace, where the dump would be of the machine's own links.
        self.ns.path();
        let one_object_a_line = self.ns.sh(DUMP).replace("\n ", " ").replace("\n\t", " ");
        let mut lines = Vec::new();
        for line in one_object_a_line.lines() {
            if !is_incidental(line) {
                lines.push(without_volatile_numbers(line));
            }
        }
        lines.sort();
        lines
    }
}

/// An emptied filter list may linger and matches nothing. fq_codel shows each flow as a class.
fn is_incidental(line: &str) -> bool {
    line.contains("divisor")
        || line.contains("class fq_codel")
        || line.trim_end().ends_with("chain 0")
}

fn without_volatile_numbers(line: &str) -> String {
    let mut kept = Vec::new();
    let mut previous = "";
    for word in line.split_whitespace() {
        if !BEFORE_VOLATILE.split(' ').any(|label| label == previous) {
            kept.push(word);
        }
        previous = word;
    }
    kept.join(" ")
}

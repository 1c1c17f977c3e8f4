//! The policy's keys.

use super::problem::{Fault, fault, quoted, suggest};
use super::reader::{Reader, Table, Value};
use super::units::{self, Dscp, Percent, Rate, Weight};
use super::{
    Class, GpuGate, Invalid, LeafChoice, Link, Policy, Rules, bandwidth, cgroups, gpus, pods,
    tuning,
};
use glob::Pattern;
use ipnet::IpNet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

pub const TOP_KEYS: &[&str] = &[
    "version",
    "default_class",
    "trust_dscp",
    "gpu_gate",
    "pod_interfaces",
    "class",
    "link",
    "gpu",
    "tune",
    "kubernetes",
];
pub const CLASS_KEYS: &[&str] = &[
    "weight",
    "dscp",
    "rate",
    "ceil",
    "latency_slo",
    "gpu_memory",
    "gpu_threads",
    "users",
    "groups",
    "tune",
    "match",
];
pub const MATCH_KEYS: &[&str] = &["cgroups", "addresses", "ports", "pods"];
pub const LINK_KEYS: &[&str] = &[
    "interface",
    "exclude",
    "optional",
    "rate",
    "ingress",
    "leaf",
];

/// Each table's place in the JSON Schema.
#[cfg(test)]
pub const TABLES: [(&str, &[&str]); 9] = [
    ("", TOP_KEYS),
    ("/definitions/class", CLASS_KEYS),
    ("/definitions/match", MATCH_KEYS),
    ("/definitions/link", LINK_KEYS),
    ("/definitions/gpu", gpus::GPU_KEYS),
    ("/definitions/pods", pods::RULE_KEYS),
    ("/definitions/kubernetes", pods::KUBERNETES_KEYS),
    ("/definitions/tune", tuning::TUNE_KEYS),
    ("/definitions/class_tune", tuning::CLASS_TUNE_KEYS),
];

/// One for each DSCP.
pub const MAX_CLASSES: usize = 64;
const MAX_LINKS: usize = 1024;
const MAX_RULES: usize = 65_536;

pub fn policy(file: &str, text: &str) -> Result<Policy, Invalid> {
    let policy = Reader::new(file, text).read(document)?;
    bandwidth::check(&policy)?;
    Ok(policy)
}

fn document(root: Value<'_>) -> Option<Policy> {
    let top = root.table(TOP_KEYS)?;
    if let Some(value) = top.require("version", "1")
        && let Some(version) = value.integer().filter(|version| *version != 1)
    {
        return value.refuse(
            format!("this gpuwfq cannot read version {version}"),
            "write `version = 1`, or upgrade",
        );
    }

    let links = top
        .get("link")
        .map(|links| links.items("each link under its own [[link]]"))
        .unwrap_or_default();
    if let Some(extra) = links.get(MAX_LINKS) {
        return extra.refuse(
            format!("more than {MAX_LINKS} links"),
            "cover several with a glob such as \"eth*\"",
        );
    }
    let entries = top.get("class").map_or(Some(Vec::new()), Value::entries)?;
    if let Some((_, extra)) = entries.get(MAX_CLASSES) {
        return extra.refuse(
            format!("more than {MAX_CLASSES} classes"),
            "merge those that are treated alike",
        );
    }

    let mut classes = Vec::new();
    for (name, value) in &entries {
        classes.extend(class(name, value, !links.is_empty(), &classes));
    }
    let names: Vec<&str> = entries
        .iter()
        .map(|(name, _)| *name)
        .filter(|name| class_name(name).is_ok())
        .collect();
    let default = top.require("default_class", "\"training\"");
    let default_class = default.and_then(|value| value.parse(|name| class_index(name, &names)));
    let pod_interfaces = top.get("pod_interfaces").map(|value| value.list(interface));
    let links = links.iter().filter_map(link).collect();
    Some(Policy {
        trust_dscp: top.flag("trust_dscp", true),
        gpu_gate: top
            .get("gpu_gate")
            .and_then(|value| value.parse(gpu_gate))
            .unwrap_or(GpuGate::Host),
        pod_interfaces: pod_interfaces.or_else(|| Some(vec![interface("*").ok()?]))?,
        links,
        tune: tuning::settings(top.get("tune")).into(),
        claims: top
            .get("kubernetes")
            .and_then(|value| pods::claims(value, &names))
            .unwrap_or_default(),
        gpus: top
            .get("gpu")
            .map(|value| gpus::entries(value, &names))
            .unwrap_or_default(),
        default_class: default_class?,
        classes,
    })
}

pub(super) fn class_index(name: &str, names: &[&str]) -> Result<usize, Fault> {
    names
        .iter()
        .position(|known| *known == name)
        .ok_or_else(|| {
            let remedy = if names.is_empty() {
                "add a [class.NAME] table with a weight".into()
            } else {
                suggest(name, names)
            };
            fault(format!("there is no class {}", quoted(name)), remedy)
        })
}

/// Names end up in tables, metrics and other tools' arguments, so they are kept plain.
pub fn class_name(name: &str) -> Result<(), Fault> {
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if name == gpus::SHARED {
        Err(fault(
            "\"shared\" names the GPU partitions that every class may use",
            "choose another name",
        ))
    } else if plain && name.len() <= 32 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        Ok(())
    } else {
        let remedy = "use up to 32 letters, digits, `-` and `_`, starting with a letter or digit";
        Err(fault(
            format!("{} cannot name a class", quoted(name)),
            remedy,
        ))
    }
}

fn class(name: &str, value: &Value<'_>, on_network: bool, earlier: &[Class]) -> Option<Class> {
    value.check(class_name(name))?;
    let table = value.table(CLASS_KEYS)?;
    let weight = table
        .require("weight", "10")
        .and_then(|value| value.check(Weight::new(value.integer()?)));
    let dscp = if on_network {
        table.require("dscp", "\"AF21\"")
    } else {
        table.get("dscp")
    }
    .and_then(|value| {
        let dscp = value.parse(Dscp::parse)?;
        match earlier.iter().find(|class| class.dscp == Some(dscp)) {
            Some(owner) => value.refuse(
                format!("class {} already has {dscp}", owner.name),
                "give each class its own",
            ),
            None => Some(dscp),
        }
    });
    let rate = |key| {
        table
            .get(key)
            .and_then(|value| Some((value.parse(Rate::parse)?, value.place())))
    };
    let room = MAX_RULES.saturating_sub(earlier.iter().map(|class| class.rules.count()).sum());
    Some(Class {
        name: name.to_owned(),
        dscp,
        rate: rate("rate"),
        ceil: rate("ceil"),
        latency_slo: table
            .get("latency_slo")
            .and_then(|value| value.parse(units::duration)),
        gpu_memory: table
            .get("gpu_memory")
            .and_then(|value| value.parse(units::Memory::parse)),
        gpu_threads: table
            .get("gpu_threads")
            .and_then(|value| value.parse(gpu_threads)),
        users: table
            .get("users")
            .map(|value| value.list(super::access::account)),
        groups: table
            .get("groups")
            .map(|value| value.list(super::access::account)),
        rules: table
            .get("match")
            .and_then(|value| rules(value, room))
            .unwrap_or_default(),
        tune: table
            .get("tune")
            .and_then(|value| tuning::tuning(value, weight?, table.get("latency_slo").is_some())),
        weight: weight?,
        written_weight: weight?,
    })
}

fn rules(value: &Value<'_>, room: usize) -> Option<Rules> {
    let table = value.table(MATCH_KEYS)?;
    let rules = Rules {
        cgroups: table.list("cgroups", cgroups::parse_pattern),
        addresses: table.list("addresses", address),
        ports: table.list("ports", ports),
        pods: table.get("pods").map(pods::rules).unwrap_or_default(),
    };
    if rules.count() > room {
        return value.refuse(
            format!("more than {MAX_RULES} match rules in all"),
            "use prefixes, port ranges and globs",
        );
    }
    Some(rules)
}

fn address(text: &str) -> Result<IpNet, Fault> {
    let trimmed = text.trim();
    let net = trimmed
        .parse::<IpNet>()
        .or_else(|_| trimmed.parse::<IpAddr>().map(IpNet::from));
    net.map(|net| net.trunc()).map_err(|_| {
        fault(
            format!("{} is not an address", quoted(text)),
            "write one such as \"10.42.7.0/24\" or \"fd00::1\"",
        )
    })
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, Fault> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first..=last),
        _ => Err(fault(
            format!("{} is not a port or a rising range", quoted(text)),
            "write 1 to 65535, or a range such as \"29500-29600\"",
        )),
    }
}

fn interface(text: &str) -> Result<Pattern, Fault> {
    let longest = if text.contains(['*', '?', '[']) {
        128
    } else {
        15
    };
    let plain = text
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && !b"/:".contains(&byte));
    let possible = plain && (1..=longest).contains(&text.len()) && !matches!(text, "." | "..");
    Pattern::new(text).ok().filter(|_| possible).ok_or_else(|| {
        let remedy =
            "write a name of up to 15 characters as `ip link` shows it, or a glob such as \"eth*\"";
        fault(format!("{} cannot name an interface", quoted(text)), remedy)
    })
}

fn leaf(text: &str) -> Result<LeafChoice, Fault> {
    match text.trim().to_ascii_lowercase().as_str() {
        "auto" => Ok(LeafChoice::Auto),
        "fq_codel" => Ok(LeafChoice::FqCodel),
        "fifo" => Ok(LeafChoice::Fifo),
        _ => Err(fault(
            format!("{} is not a leaf", quoted(text)),
            suggest(text, &["auto", "fq_codel", "fifo"]),
        )),
    }
}

fn gpu_gate(text: &str) -> Result<GpuGate, Fault> {
    match text.trim().to_ascii_lowercase().as_str() {
        "host" => Ok(GpuGate::Host),
        "device" => Ok(GpuGate::Device),
        _ => Err(fault(
            format!("{} is not a gate", quoted(text)),
            suggest(text, &["host", "device"]),
        )),
    }
}

fn gpu_threads(text: &str) -> Result<Percent, Fault> {
    let not_a_percentage = || {
        fault(
            format!("{} is not a percentage", quoted(text)),
            "write one such as \"30%\"",
        )
    };
    Percent::parse(text).ok_or_else(not_a_percentage)?
}

fn link(value: &Value<'_>) -> Option<Link> {
    let table: Table<'_> = value.table(LINK_KEYS)?;
    let name = table.require("interface", "\"eth0\"");
    let pattern = name.and_then(|name| name.parse(interface));
    Some(Link {
        exclude: table.list("exclude", interface),
        optional: table.flag("optional", false),
        rate: table
            .get("rate")
            .and_then(|value| value.parse(Rate::parse))
            .unwrap_or(Rate::Share(Percent::ALL)),
        ingress: table.flag("ingress", false),
        leaf: table
            .get("leaf")
            .and_then(|value| value.parse(leaf))
            .unwrap_or(LeafChoice::Auto),
        interface: pattern?,
        place: name?.place(),
    })
}

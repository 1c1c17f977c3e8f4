//! Reads the keys of the `[[gpu]]` tables.
//!
//! All of an entry's keys are read before a bad one makes it fail, so that one run reports every
//! problem. Lists are sorted and lose their repeats, so the order written means nothing.

use super::gpus::{self, Entry, MAX_SELECTORS, Mig, Selector};
use super::mig::{MAX_SLICES, Request};
use super::names::{SHARED, class_index};
use super::problem::{Fault, quoted};
use super::reader::Value;
use std::collections::BTreeSet;

pub const GPU_KEYS: &[&str] = &[
    "devices", "model", "pci_ids", "exclude", "optional", "reserve", "mig",
];
const MAX_ENTRIES: usize = 256;

pub fn entries(value: &Value<'_>, classes: &[&str]) -> Vec<Entry> {
    let values = value.items("each entry under its own [[gpu]]");
    if let Some(extra) = values.get(MAX_ENTRIES) {
        extra.report(
            format!("more than {MAX_ENTRIES} entries"),
            "list several devices in one",
        );
        return Vec::new();
    }
    let mut entries = Vec::new();
    for value in &values {
        if let Some(entry) = entry(value, classes)
            && value.check(check_no_overlap(&entry, &entries)).is_some()
        {
            entries.push(entry);
        }
    }
    entries
}

fn check_no_overlap(entry: &Entry, earlier: &[Entry]) -> Result<(), Fault> {
    for earlier in earlier {
        if let Some(device) = earlier.overlap(entry) {
            return Err(gpus::claimed_twice(device, earlier));
        }
    }
    Ok(())
}

fn entry(value: &Value<'_>, classes: &[&str]) -> Option<Entry> {
    let table = value.table(GPU_KEYS)?;
    // Each of these is `None` if its key is bad, and the default if its key is absent.
    let devices = table.read_or_default("devices", devices);
    let model = table.read_or_default("model", model);
    let pci_ids = table.read_or_default("pci_ids", |value| {
        sorted_list(value, "a list of PCI ids", gpus::pci_id)
    });
    let exclude = table.read_or_default("exclude", |value| {
        sorted_list(value, "a list of indices, UUIDs or PCI ids", excluded)
    });
    let reserve = table.read_or_default("reserve", |value| reserve(value, classes));
    let mig = table.read_or_default("mig", |value| {
        let layout = mig(value, classes, reserve.as_deref().unwrap_or_default())?;
        Some(Some((layout, value.place())))
    });
    let optional = table.flag("optional", false);
    Some(Entry {
        devices: devices?,
        model: model?,
        pci_ids: pci_ids?,
        exclude: exclude?,
        optional,
        reserve: reserve?,
        // A bad layout has been reported. A client that reads past that still needs `reserve`.
        mig: mig.flatten(),
        place: table.get("devices").unwrap_or(value).place(),
    })
}

/// Gives the value of [`Entry::devices`], or `None` after reporting a problem.
fn devices(value: &Value<'_>) -> Option<Option<Vec<Selector>>> {
    if value
        .as_text()
        .is_some_and(|text| text.trim().eq_ignore_ascii_case("all"))
    {
        return Some(None);
    }
    sorted_list(
        value,
        "\"all\", or a list of indices or UUIDs",
        gpus::device,
    )
    .map(Some)
}

fn model(value: &Value<'_>) -> Option<BTreeSet<String>> {
    let words = gpus::words(value.string()?);
    if !(1..=MAX_SELECTORS).contains(&words.len()) {
        return value.refuse(
            "is not a model",
            "write words of the GPU's name, such as \"H100\"",
        );
    }
    Some(words)
}

fn excluded(text: &str) -> Result<Selector, Fault> {
    match gpus::pci_id(text) {
        Ok(id) => Ok(Selector::PciId(id)),
        Err(fault) if text.contains(':') => Err(fault),
        Err(_) => gpus::device(text),
    }
}

fn reserve(value: &Value<'_>, classes: &[&str]) -> Option<Vec<usize>> {
    let class = |name: &str| class_index(name, classes);
    match value.as_text() {
        Some(name) => Some(vec![value.check(class(name))?]),
        None => sorted_list(value, "a class, or a list of classes", class),
    }
}

/// Reads a list of 1 to `MAX_SELECTORS` items. `wanted` describes it, for when it is not a list.
fn sorted_list<T: Ord>(
    value: &Value<'_>,
    wanted: &str,
    parse: impl Fn(&str) -> Result<T, Fault>,
) -> Option<Vec<T>> {
    let items = value.items(wanted);
    if !value.is_list() {
        return None;
    }
    if !(1..=MAX_SELECTORS).contains(&items.len()) {
        return value.refuse(
            format!("has {} items", items.len()),
            format!("write 1 to {MAX_SELECTORS}, or leave it out"),
        );
    }
    let mut parsed: Vec<T> = items.iter().filter_map(|item| item.parse(&parse)).collect();
    if parsed.len() < items.len() {
        return None;
    }
    parsed.sort();
    parsed.dedup();
    Some(parsed)
}

fn mig(value: &Value<'_>, classes: &[&str], reserved_for: &[usize]) -> Option<Mig> {
    const REMEDY: &str =
        "write false, \"by-weight\", or instances by class as in { shared = [\"3g.40gb\"] }";
    if value.is_table() {
        return instances(value, classes, reserved_for).map(Mig::Instances);
    }
    if value.as_flag() == Some(false) {
        return Some(Mig::Off);
    }
    let Some(text) = value.as_text() else {
        return value.refuse("is no layout", REMEDY);
    };
    if text.trim().to_ascii_lowercase().replace(['_', ' '], "-") != "by-weight" {
        return value.refuse(format!("{} is no layout", quoted(text)), REMEDY);
    }
    Some(Mig::ByWeight)
}

fn instances(value: &Value<'_>, classes: &[&str], reserved_for: &[usize]) -> Option<Vec<Request>> {
    let owners = [classes, &[SHARED]].concat();
    let mut requests = Vec::new();
    for (owner, list) in value.entries()? {
        if owner != SHARED
            && let Some(class) = list.check(class_index(owner, &owners))
            && !reserved_for.is_empty()
            && !reserved_for.contains(&class)
        {
            list.report(
                "`reserve` keeps this class off the GPU",
                "add it to `reserve`, or drop `reserve`",
            );
        }
        requests.extend(list.list(|text| Request::parse(text, owner)));
    }
    let slices: u64 = requests
        .iter()
        .map(|request| u64::from(request.slices))
        .sum();
    if slices > MAX_SLICES.into() {
        let cause = format!("cannot fit: it needs {slices} compute slices, and most GPUs have 7");
        return value.refuse(cause, "ask for fewer or smaller instances");
    }
    requests.sort();
    Some(requests)
}

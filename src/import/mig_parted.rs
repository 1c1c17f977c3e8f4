//! A config of NVIDIA's mig-parted as a policy, with every instance shared.
//!
//! A config is a list of entries, each of which selects GPUs by index and by PCI id. In mig-parted
//! the last entry to match a GPU wins, while a policy lets only one entry match. So each entry is
//! narrowed to the pairs of index and PCI id that it wins, and may become several `[[gpu]]` tables.

use super::mig_configs;
use super::yaml::{Node, Refusal, Value};
use crate::bounded::MIB;
use crate::policy::gpus::{self, MAX_INDEX, MAX_SLICES, Request, SHARED, Selector};
use crate::policy::{Fault, FileKind, Invalid, Place, Source, escaped, fault, quoted, suggest};
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub const FILE: FileKind = FileKind {
    name: "a YAML file",
    max_bytes: 4 * MIB,
    how_to_shrink: "give only the document that has the config",
};
const ENTRY_KEYS: &[&str] = &["device-filter", "devices", "mig-enabled", "mig-devices"];
/// The most entries that a config may have, and the most indices or PCI ids that it may name.
const MAX_NAMED: usize = 64;

/// The fields are the JSON document's.
#[derive(Serialize)]
pub struct Imported {
    /// The name of the config that was chosen.
    pub config: String,
    pub policy: String,
    pub warnings: Vec<String>,
}

struct Entry {
    indices: Filter,
    pci_ids: Filter,
    /// The TOML value of the `mig` key.
    mig: String,
}

/// The indices, or the PCI ids, that an entry selects.
enum Filter {
    All,
    Only(BTreeSet<u32>),
}

/// Indices, or PCI ids, that the config treats alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    /// All those that no entry names.
    Others,
    Named(u32),
}

type Cases = BTreeSet<Case>;

pub fn import(source: &Source, asked: Option<&str>) -> Result<Imported, Invalid> {
    let config = mig_configs::find(&source.text, asked).map_err(|why| invalid(source, "", why))?;
    let key = format!("mig-configs.{}", escaped(&config.name));
    let tables = entries(&config.entries)
        .and_then(|entries| gpu_tables(&entries).map_err(|fault| config.entries.refuse(fault)))
        .map_err(|why| invalid(source, &key, why))?;

    let policy = Source {
        name: format!("the policy from {}", source.name),
        text: format!(
            "# From mig-parted's {}. To give a class its own instances, add the class and move \
             them from `shared`.\n\
             version = 1\n\
             default_class = \"default\"\n\
             \n\
             [class.default]\n\
             weight = 10\n\
             {tables}",
            quoted(&config.name)
        ),
    };
    policy.parse()?;
    Ok(Imported {
        config: config.name,
        policy: policy.text,
        warnings: config.warnings,
    })
}

fn invalid(source: &Source, key: &str, refusal: Refusal) -> Invalid {
    let place = Place {
        file: source.name.as_str().into(),
        line: refusal.line.max(1),
        key: key.into(),
    };
    Invalid(vec![place.problem(refusal.fault)])
}

fn entries(config: &Node) -> Result<Vec<Entry>, Refusal> {
    let Some(written @ [_, ..]) = config.items() else {
        let remedy = "write a list, each item with `devices` and `mig-enabled`";
        return Err(config.refuse(fault("has no entries", remedy)));
    };
    let read = |written: &Node| entry(written).map_err(|fault| written.refuse(fault));
    written.iter().map(read).collect()
}

fn entry(written: &Node) -> Result<Entry, Fault> {
    for (key, _) in written.entries() {
        if !ENTRY_KEYS.contains(&key.as_str()) {
            let cause = format!("{} is not a key of an entry", quoted(key));
            return Err(fault(cause, suggest(key, ENTRY_KEYS)));
        }
    }
    let Some(indices) = written.get("devices").and_then(indices) else {
        return Err(fault(
            "`devices` selects no GPU",
            "write `all` or a list of indices",
        ));
    };
    Ok(Entry {
        indices,
        pci_ids: pci_ids(written.get("device-filter"))?,
        mig: mig_value(written)?,
    })
}

fn indices(devices: &Node) -> Option<Filter> {
    if devices.text() == Some("all") {
        return Some(Filter::All);
    }
    let mut indices = BTreeSet::new();
    for item in devices.items()? {
        let index = item.text()?.parse().ok();
        indices.insert(index.filter(|index| *index <= MAX_INDEX)?);
    }
    Some(Filter::Only(indices))
}

/// `device-filter` is one id or a list of them. An empty one filters nothing.
fn pci_ids(device_filter: Option<&Node>) -> Result<Filter, Fault> {
    let Some(filter) = device_filter else {
        return Ok(Filter::All);
    };
    let mut ids = BTreeSet::new();
    for item in filter.items().unwrap_or(std::slice::from_ref(filter)) {
        match item.text() {
            Some("") if filter.items().is_none() => {}
            Some(text) => _ = ids.insert(gpus::pci_id(text)?),
            None => {
                let remedy = "write ids such as \"0x233010DE\"";
                return Err(fault("`device-filter` is not a list of PCI ids", remedy));
            }
        }
    }
    Ok(if ids.is_empty() {
        Filter::All
    } else {
        Filter::Only(ids)
    })
}

/// The count of each profile. Of one that is written twice, the last counts.
fn counts(mig_devices: Option<&Node>) -> Result<IndexMap<&str, u32>, Fault> {
    const REMEDY: &str = "write a count for each profile, as in `1g.10gb: 2`";
    let mut counts = IndexMap::new();
    let entries = match mig_devices.map(|node| &node.value) {
        Some(Value::Map(entries)) => entries.as_slice(),
        Some(_) => return Err(fault("`mig-devices` is not a map", REMEDY)),
        None => &[],
    };
    for (name, count) in entries {
        let Some(count) = count.text().and_then(|text| text.parse().ok()) else {
            return Err(fault(format!("{} has no count", quoted(name)), REMEDY));
        };
        counts.insert(name.as_str(), count);
    }
    Ok(counts)
}

fn mig_value(written: &Node) -> Result<String, Fault> {
    let Some(&Value::Flag(is_enabled)) = written.get("mig-enabled").map(|node| &node.value) else {
        let remedy = "write `mig-enabled: true` or `false`, without quotes";
        return Err(fault("it does not say whether MIG is on", remedy));
    };
    let mut devices = Vec::new();
    let mut slices = 0u32;
    for (name, count) in counts(written.get("mig-devices"))? {
        let request = Request::parse(name, SHARED)?;
        slices = slices.saturating_add(request.slices.saturating_mul(count));
        if slices > MAX_SLICES {
            return Err(fault(
                "cannot fit: it needs more compute slices than any GPU has",
                "ask for fewer instances",
            ));
        }
        let device = gpus::device_name(&request.profile, request.slices);
        devices.extend(vec![format!("\"{device}\""); count as usize]);
    }
    match (is_enabled, devices.as_slice()) {
        (false, []) => Ok("false".into()),
        (false, _) => Err(fault(
            "it has `mig-devices` while MIG is off",
            "set `mig-enabled: true`",
        )),
        (true, []) => Ok("{}".into()),
        (true, _) => Ok(format!("{{ {SHARED} = [{}] }}", devices.join(", "))),
    }
}

impl Filter {
    fn covers(&self, case: Case) -> bool {
        match (self, case) {
            (Self::All, _) => true,
            (Self::Only(values), Case::Named(value)) => values.contains(&value),
            (Self::Only(_), Case::Others) => false,
        }
    }
}

fn all_cases<'a>(filters: impl Iterator<Item = &'a Filter>) -> Cases {
    let mut cases = Cases::from([Case::Others]);
    for filter in filters {
        if let Filter::Only(values) = filter {
            cases.extend(values.iter().copied().map(Case::Named));
        }
    }
    cases
}

/// Writes each entry once for each set of PCI ids that it wins at some indices.
fn gpu_tables(entries: &[Entry]) -> Result<String, Fault> {
    let indices = all_cases(entries.iter().map(|entry| &entry.indices));
    let ids = all_cases(entries.iter().map(|entry| &entry.pci_ids));
    // One case of each set is `Others`.
    if entries.len().max(indices.len() - 1).max(ids.len() - 1) > MAX_NAMED {
        let cause = format!("has more than the limit of {MAX_NAMED} entries, indices or PCI ids");
        return Err(fault(cause, "split it"));
    }
    let winner = |index: Case, id: Case| {
        entries
            .iter()
            .rposition(|entry| entry.indices.covers(index) && entry.pci_ids.covers(id))
    };

    let mut text = String::new();
    for (position, entry) in entries.iter().enumerate() {
        let mut indices_by_won_ids = BTreeMap::<Cases, Cases>::new();
        for &index in &indices {
            let mut won_ids = ids.clone();
            won_ids.retain(|id| winner(index, *id) == Some(position));
            if !won_ids.is_empty() {
                indices_by_won_ids.entry(won_ids).or_default().insert(index);
            }
        }
        for (won_ids, won_indices) in &indices_by_won_ids {
            let by_index = Selection::new(won_indices, &indices, |index| index.to_string());
            let by_id = Selection::new(won_ids, &ids, |id| format!("\"{}\"", Selector::PciId(id)));
            text += &gpu_table(by_index, by_id, &entry.mig);
        }
    }
    Ok(text)
}

/// How a `[[gpu]]` table names some cases. Each item is a TOML value.
enum Selection {
    Only(Vec<String>),
    AllExcept(Vec<String>),
}

impl Selection {
    fn new(won: &Cases, all: &Cases, show: fn(u32) -> String) -> Self {
        let show_named = |case: &Case| match case {
            Case::Named(value) => Some(show(*value)),
            Case::Others => None,
        };
        if won.contains(&Case::Others) {
            Self::AllExcept(all.difference(won).filter_map(show_named).collect())
        } else {
            Self::Only(won.iter().filter_map(show_named).collect())
        }
    }
}

fn gpu_table(by_index: Selection, by_id: Selection, mig: &str) -> String {
    let mut text = String::from("\n[[gpu]]\n");
    let mut exclude = Vec::new();
    let has_indices = matches!(by_index, Selection::Only(_));
    match by_index {
        Selection::Only(indices) => text += &format!("devices = [{}]\n", indices.join(", ")),
        Selection::AllExcept(indices) => {
            text += "devices = \"all\"\n";
            exclude.extend(indices);
        }
    }
    let has_pci_ids = matches!(by_id, Selection::Only(_));
    match by_id {
        Selection::Only(ids) => text += &format!("pci_ids = [{}]\n", ids.join(", ")),
        Selection::AllExcept(ids) => exclude.extend(ids),
    }
    if !exclude.is_empty() {
        text += &format!("exclude = [{}]\n", exclude.join(", "));
    }
    // mig-parted passes over the indices and ids that a node lacks, and under `all` over the GPUs
    // that have no MIG.
    if has_indices || has_pci_ids || !exclude.is_empty() || mig != "false" {
        text += "optional = true\n";
    }
    text + &format!("mig = {mig}\n")
}

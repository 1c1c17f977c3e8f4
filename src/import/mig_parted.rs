//! A config of NVIDIA's mig-parted as a policy, with every instance shared.
//!
//! A config is a list of entries, each of which selects GPUs by index and by PCI id. In mig-parted
//! the last entry to match a GPU wins, while a policy lets only one entry match. So each entry is
//! narrowed to the pairs of index and PCI id that it wins, and may become several `[[gpu]]` tables.

use crate::policy::gpus::{self, MAX_INDEX, MAX_SLICES, Request, SHARED, Selector};
use crate::policy::{Fault, Invalid, Place, Source, escaped, fault, quoted, suggest};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The most entries that a config may have, and the most indices or PCI ids that it may name.
const MAX_NAMED: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    version: String,
    mig_configs: IndexMap<String, Vec<serde_saphyr::Spanned<Written>>>,
}

/// An entry as the file has it.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Written {
    device_filter: Option<Value>,
    devices: Value,
    mig_enabled: bool,
    mig_devices: Option<IndexMap<String, u32>>,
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
    Only(Vec<u32>),
}

/// Indices, or PCI ids, that the config treats alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    /// All those that no entry names.
    Others,
    Named(u32),
}

type Cases = BTreeSet<Case>;

/// Returns the policy's text, and the name of the config that it came from.
pub fn import(source: &Source, config: Option<&str>) -> Result<(String, String), Invalid> {
    let file = parse_file(source)?;
    let name =
        choose_config(&file, config).map_err(|fault| invalid(source, 1, "mig-configs", fault))?;
    let key = format!("mig-configs.{}", escaped(name));

    let mut entries = Vec::new();
    for written in &file.mig_configs[name] {
        let line = written.referenced.line();
        entries.push(entry(&written.value).map_err(|fault| invalid(source, line, &key, fault))?);
    }
    let tables = gpu_tables(&entries).map_err(|fault| invalid(source, 1, &key, fault))?;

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
            quoted(name)
        ),
    };
    policy.parse()?;
    Ok((policy.text, name.to_owned()))
}

fn invalid(source: &Source, line: u64, key: &str, fault: Fault) -> Invalid {
    let place = Place {
        file: source.name.as_str().into(),
        line: line.max(1) as usize,
        key: key.into(),
    };
    Invalid(vec![place.problem(fault)])
}

fn parse_file(source: &Source) -> Result<File, Invalid> {
    let file: File = match serde_saphyr::from_str(source.text.trim_start_matches('\u{feff}')) {
        Ok(file) => file,
        Err(error) => {
            let message = error.without_snippet().to_string();
            let first_line = message.lines().next().unwrap_or_default();
            let fault = fault(
                format!("not a mig-parted file: {first_line}"),
                "give YAML with `version` and `mig-configs`",
            );
            let line = error.location().map_or(1, |location| location.line());
            return Err(invalid(source, line, "", fault));
        }
    };
    if file.version != "v1" {
        let fault = fault(
            format!("{} is unknown", quoted(&file.version)),
            "give a v1 file",
        );
        return Err(invalid(source, 1, "version", fault));
    }
    Ok(file)
}

fn choose_config<'a>(file: &'a File, asked: Option<&'a str>) -> Result<&'a str, Fault> {
    let names: Vec<&str> = file.mig_configs.keys().map(String::as_str).collect();
    if names.is_empty() {
        return Err(fault("holds no config", "add one"));
    }
    match asked {
        Some(name) if names.contains(&name) => Ok(name),
        Some(name) => Err(fault(
            format!("has no {}", quoted(name)),
            suggest(name, &names),
        )),
        None if names.len() == 1 => Ok(names[0]),
        None => Err(fault(
            "holds several configs",
            format!("choose one with --config: {}", names.join(", ")),
        )),
    }
}

fn entry(written: &Written) -> Result<Entry, Fault> {
    let Some(indices) = indices(&written.devices) else {
        return Err(fault(
            "`devices` selects no GPU",
            "write `all` or a list of indices",
        ));
    };
    Ok(Entry {
        indices,
        pci_ids: pci_ids(&written.device_filter)?,
        mig: mig_value(written)?,
    })
}

fn indices(devices: &Value) -> Option<Filter> {
    if devices.as_str() == Some("all") {
        return Some(Filter::All);
    }
    let mut indices = Vec::new();
    for item in devices.as_array()? {
        let index = item.as_u64().filter(|index| *index <= MAX_INDEX.into())?;
        indices.push(index as u32);
    }
    Some(Filter::Only(indices))
}

/// `device-filter` is one id or a list of them. An empty one filters nothing.
fn pci_ids(device_filter: &Option<Value>) -> Result<Filter, Fault> {
    let items = match device_filter {
        Some(Value::Array(items)) => items.as_slice(),
        one_or_none => one_or_none.as_slice(),
    };
    let mut ids = Vec::new();
    for item in items {
        match item.as_str() {
            Some("") => {}
            Some(text) => ids.push(gpus::pci_id(text)?),
            None => ids.push(gpus::pci_id(&item.to_string())?),
        }
    }
    Ok(if ids.is_empty() {
        Filter::All
    } else {
        Filter::Only(ids)
    })
}

fn mig_value(written: &Written) -> Result<String, Fault> {
    let mut devices = Vec::new();
    let mut slices = 0u32;
    for (name, count) in written.mig_devices.iter().flatten() {
        let request = Request::parse(name, SHARED)?;
        slices = slices.saturating_add(request.slices.saturating_mul(*count));
        if slices > MAX_SLICES {
            return Err(fault(
                "cannot fit: it needs more compute slices than any GPU has",
                "ask for fewer instances",
            ));
        }
        let device = gpus::device_name(&request.profile, request.slices);
        devices.extend(vec![format!("\"{device}\""); *count as usize]);
    }
    match (written.mig_enabled, devices.as_slice()) {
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
    if entries.len() > MAX_NAMED || indices.len() > MAX_NAMED || ids.len() > MAX_NAMED {
        let cause = format!("has over {MAX_NAMED} entries, indices or PCI ids");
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
    // A table that is narrowed may well select no GPU of a given node.
    if has_pci_ids || !exclude.is_empty() {
        text += "optional = true\n";
    }
    text + &format!("mig = {mig}\n")
}

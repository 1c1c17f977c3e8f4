//! A mig-parted config as a policy.

use super::gpus::{self, MAX_SLICES, Request, SHARED, Selector};
use super::problem::{Fault, escaped, fault, quoted, suggest};
use super::{Invalid, Place, Source};
use indexmap::IndexMap;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

const MAX_NAMED: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    version: String,
    mig_configs: IndexMap<String, Vec<serde_saphyr::Spanned<Written>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Written {
    device_filter: Option<serde_json::Value>,
    devices: serde_json::Value,
    mig_enabled: bool,
    mig_devices: Option<IndexMap<String, u32>>,
}

struct Entry {
    /// `None` is all.
    indices: Option<Vec<u32>>,
    pci_ids: Option<Vec<u32>>,
    /// The value of the `mig` key.
    mig: String,
}

/// The policy's text, and the name of the config that it came from.
pub fn import(source: &Source, config: Option<&str>) -> Result<(String, String), Invalid> {
    let at = |line: u64, key: &str| Place {
        file: source.name.as_str().into(),
        line: line.max(1) as usize,
        key: key.into(),
    };
    let file: File =
        serde_saphyr::from_str(source.text.trim_start_matches('\u{feff}')).map_err(|error| {
            let cause = error.without_snippet().to_string();
            let cause = format!(
                "not a mig-parted file: {}",
                cause.lines().next().unwrap_or_default()
            );
            at(error.location().map_or(1, |place| place.line()), "")
                .invalid(cause, "give YAML with `version` and `mig-configs`")
        })?;
    if file.version != "v1" {
        return Err(at(1, "version").invalid(
            format!("{} is unknown", quoted(&file.version)),
            "give a v1 file",
        ));
    }
    let names: Vec<&str> = file.mig_configs.keys().map(String::as_str).collect();
    let name = match (config, &names[..]) {
        (_, []) => Err(fault("holds no config", "add one")),
        (Some(name), _) if !names.contains(&name) => Err(fault(
            format!("has no {}", quoted(name)),
            suggest(name, &names),
        )),
        (Some(name), _) | (None, &[name]) => Ok(name),
        (None, _) => Err(fault(
            "holds several configs",
            format!("choose one with --config: {}", names.join(", ")),
        )),
    };
    let name = name.map_err(|fault| Invalid(vec![at(1, "mig-configs").problem(fault)]))?;
    let key = format!("mig-configs.{}", escaped(name));
    let entries = file.mig_configs[name].iter().map(|written| {
        entry(&written.value)
            .map_err(|fault| Invalid(vec![at(written.referenced.line(), &key).problem(fault)]))
    });
    let entries = entries.collect::<Result<Vec<_>, _>>()?;

    let mut text = format!(
        "# From mig-parted's {}. To give a class its own instances, add the class and move them from `shared`.\n\
         version = 1\ndefault_class = \"default\"\n\n[class.default]\nweight = 10\n",
        quoted(name)
    );
    write_entries(&mut text, &entries)
        .map_err(|fault| Invalid(vec![at(1, &key).problem(fault)]))?;
    Source {
        name: format!("the policy from {}", source.name),
        text: text.clone(),
    }
    .parse()?;
    Ok((text, name.to_owned()))
}

fn entry(written: &Written) -> Result<Entry, Fault> {
    use serde_json::Value::{Array, String as Text};
    let indices = match &written.devices {
        Text(all) if all == "all" => Some(None),
        Array(items) => items
            .iter()
            .map(|it| it.as_u64().filter(|it| *it < 1024).map(|it| it as u32))
            .collect::<Option<_>>()
            .map(Some),
        _ => None,
    };
    let indices = indices.ok_or_else(|| {
        fault(
            "`devices` selects no GPU",
            "write `all` or a list of indices",
        )
    })?;
    let filter = match &written.device_filter {
        Some(Array(items)) => &items[..],
        one => one.as_slice(),
    };
    let filter = filter
        .iter()
        .map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned));
    let pci_ids = filter
        .filter(|id| !id.is_empty())
        .map(|id| gpus::pci_id(&id))
        .collect::<Result<Vec<_>, _>>()?;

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
        devices.extend((0..*count).map(|_| {
            format!(
                "\"{}\"",
                gpus::device_name(&request.profile, request.slices)
            )
        }));
    }
    let mig = match (written.mig_enabled, devices.is_empty()) {
        (false, false) => {
            return Err(fault(
                "it has `mig-devices` while MIG is off",
                "set `mig-enabled: true`",
            ));
        }
        (false, true) => "false".into(),
        (true, true) => "{}".into(),
        (true, false) => format!("{{ {SHARED} = [{}] }}", devices.join(", ")),
    };
    Ok(Entry {
        indices,
        pci_ids: Some(pci_ids).filter(|ids| !ids.is_empty()),
        mig,
    })
}

/// Each index or id that an entry names, and `None` for all the others.
fn cells<'a>(lists: impl Iterator<Item = &'a Option<Vec<u32>>>) -> BTreeSet<Option<u32>> {
    lists
        .flatten()
        .flatten()
        .copied()
        .map(Some)
        .chain([None])
        .collect()
}

/// In mig-parted the last entry to match a GPU wins, and a policy lets only one match. So each entry keeps the pairs of
/// index and PCI id that it wins, and is written once for each set of ids that some indices share.
fn write_entries(text: &mut String, entries: &[Entry]) -> Result<(), Fault> {
    let indices = cells(entries.iter().map(|it| &it.indices));
    let ids = cells(entries.iter().map(|it| &it.pci_ids));
    if indices.len().max(ids.len()).max(entries.len()) > MAX_NAMED {
        return Err(fault(
            format!("has over {MAX_NAMED} entries, indices or PCI ids"),
            "split it",
        ));
    }
    let covers = |list: &Option<Vec<u32>>, cell: Option<u32>| {
        list.as_ref()
            .is_none_or(|list| cell.is_some_and(|cell| list.contains(&cell)))
    };
    let winner = |index, id| {
        entries
            .iter()
            .rposition(|entry| covers(&entry.indices, index) && covers(&entry.pci_ids, id))
    };
    for (position, entry) in entries.iter().enumerate() {
        let mut groups = BTreeMap::<BTreeSet<_>, BTreeSet<_>>::new();
        for index in &indices {
            let won = ids
                .iter()
                .copied()
                .filter(|id| winner(*index, *id) == Some(position))
                .collect();
            groups.entry(won).or_default().insert(*index);
        }
        for (won_ids, won_indices) in groups.iter().filter(|(ids, _)| !ids.is_empty()) {
            let (devices, mut exclude) = named(won_indices, &indices, |index| index.to_string());
            let (pci_ids, excluded_ids) =
                named(won_ids, &ids, |id| format!("\"{}\"", Selector::PciId(id)));
            exclude.extend(excluded_ids);
            _ = writeln!(
                text,
                "\n[[gpu]]\ndevices = {}",
                devices.as_deref().unwrap_or("\"all\"")
            );
            pci_ids
                .iter()
                .for_each(|ids| _ = writeln!(text, "pci_ids = {ids}"));
            if !exclude.is_empty() {
                _ = writeln!(text, "exclude = [{}]", exclude.join(", "));
            }
            if pci_ids.is_some() || !exclude.is_empty() {
                text.push_str("optional = true\n");
            }
            _ = writeln!(text, "mig = {}", entry.mig);
        }
    }
    Ok(())
}

/// A TOML list of the cells won, or, if "all the others" is among them, the cells to exclude.
fn named(
    won: &BTreeSet<Option<u32>>,
    all: &BTreeSet<Option<u32>>,
    show: fn(u32) -> String,
) -> (Option<String>, Vec<String>) {
    if won.contains(&None) {
        return (
            None,
            all.difference(won).flatten().copied().map(show).collect(),
        );
    }
    (
        Some(format!(
            "[{}]",
            won.iter()
                .flatten()
                .copied()
                .map(show)
                .collect::<Vec<_>>()
                .join(", ")
        )),
        Vec::new(),
    )
}

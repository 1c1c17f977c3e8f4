//! `[[gpu]]`: which devices an entry selects, and how it divides them.

use super::parse::class_index;
use super::problem::{Fault, Place, fault, quoted};
use super::reader::Value;
use std::collections::BTreeSet;
use std::fmt;

pub const GPU_KEYS: &[&str] = &[
    "devices", "model", "pci_ids", "exclude", "optional", "reserve", "mig",
];
pub const SHARED: &str = "shared";
/// The widest profile that NVML can name.
pub const MAX_SLICES: u32 = 8;
const MAX_ENTRIES: usize = 256;
const MAX_SELECTORS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// `None` is all of them.
    pub devices: Option<Vec<Selector>>,
    /// Words in upper case, all of which the GPU's name must have.
    pub model: BTreeSet<String>,
    pub pci_ids: Vec<u32>,
    pub exclude: Vec<Selector>,
    pub optional: bool,
    /// Indices of classes. Empty leaves the device to all.
    pub reserve: Vec<usize>,
    pub mig: Option<(Mig, Place)>,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selector {
    Index(u32),
    Uuid(String),
    PciId(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mig {
    Off,
    ByWeight,
    /// Sorted, so that the order written means nothing.
    Instances(Vec<Request>),
}

/// One MIG device for a class, or for [`SHARED`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// The GPU instance's profile, such as `3g.20gb`.
    pub profile: String,
    /// How many of its compute slices this device takes.
    pub slices: u32,
    pub class: String,
}

/// What an entry can know of a GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub pci_id: u32,
}

impl Selector {
    pub fn names(&self, gpu: &Identity) -> bool {
        match self {
            Self::Index(index) => *index == gpu.index,
            Self::Uuid(uuid) => uuid.eq_ignore_ascii_case(&gpu.uuid),
            Self::PciId(id) => *id == gpu.pci_id,
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::PciId(id) => write!(f, "0x{id:08X}"),
        }
    }
}

impl Entry {
    pub fn selects(&self, gpu: &Identity) -> bool {
        self.devices
            .as_ref()
            .is_none_or(|devices| devices.iter().any(|device| device.names(gpu)))
            && (self.pci_ids.is_empty() || self.pci_ids.contains(&gpu.pci_id))
            && !self.exclude.iter().any(|device| device.names(gpu))
            && (self.model.is_empty() || self.model.is_subset(&words(&gpu.name)))
    }

    /// A GPU that fits one entry's filters by nothing but what they say, and that both entries would claim.
    fn contested_with(&self, other: &Self) -> Option<Selector> {
        let devices = self.devices.as_ref().or(other.devices.as_ref()).cloned();
        let devices = devices.unwrap_or_else(|| {
            (0..=2 * MAX_SELECTORS as u32)
                .map(Selector::Index)
                .collect()
        });
        devices.into_iter().find(|device| {
            [self, other].iter().any(|entry| {
                let mut gpu = Identity {
                    index: u32::MAX,
                    ..Identity::default()
                };
                gpu.name = Vec::from_iter(entry.model.iter().cloned()).join(" ");
                match device {
                    Selector::Index(index) => gpu.index = *index,
                    _ => gpu.uuid = device.to_string(),
                }
                (if entry.pci_ids.is_empty() {
                    &[0]
                } else {
                    &entry.pci_ids[..]
                })
                .iter()
                .any(|id| {
                    gpu.pci_id = *id;
                    self.selects(&gpu) && other.selects(&gpu)
                })
            })
        })
    }
}

fn words(name: &str) -> BTreeSet<String> {
    name.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_uppercase)
        .collect()
}

pub fn claimed_twice(gpu: impl fmt::Display, earlier: &Entry) -> Fault {
    let cause = format!(
        "the entry at line {} already claims GPU {gpu}",
        earlier.place.line
    );
    fault(cause, "give each GPU one entry, or `exclude` it from one")
}

pub(super) fn entries(value: &Value<'_>, classes: &[&str]) -> Vec<Entry> {
    let values = value.items("each entry under its own [[gpu]]");
    if let Some(extra) = values.get(MAX_ENTRIES) {
        return extra
            .refuse(
                format!("more than {MAX_ENTRIES} entries"),
                "list several devices in one",
            )
            .unwrap_or_default();
    }
    let mut entries: Vec<Entry> = Vec::new();
    for value in &values {
        let Some(new) = entry(value, classes) else {
            continue;
        };
        match entries
            .iter()
            .find_map(|earlier| Some(claimed_twice(earlier.contested_with(&new)?, earlier)))
        {
            Some(fault) => _ = value.check::<()>(Err(fault)),
            None => entries.push(new),
        }
    }
    entries
}

fn entry(value: &Value<'_>, classes: &[&str]) -> Option<Entry> {
    let table = value.table(GPU_KEYS)?;
    let devices = table
        .get("devices")
        .map_or(Some(None), |value| match value.as_text() {
            Some(text) if text.trim().eq_ignore_ascii_case("all") => Some(None),
            _ => some_of(value, "\"all\", or a list of indices or UUIDs", device).map(Some),
        });
    let model = table.get("model").map_or(Some(BTreeSet::new()), |value| {
        let model =
            Some(words(value.string()?)).filter(|words| (1..=MAX_SELECTORS).contains(&words.len()));
        model.or_else(|| {
            value.refuse(
                "is not a model",
                "write words of the GPU's name, such as \"H100\"",
            )
        })
    });
    let pci_ids = table.get("pci_ids").map_or(Some(Vec::new()), |value| {
        some_of(value, "a list of PCI ids", pci_id)
    });
    let exclude = table.get("exclude").map_or(Some(Vec::new()), |value| {
        let selector = |text: &str| pci_id(text).map(Selector::PciId).or_else(|_| device(text));
        some_of(value, "a list of indices, UUIDs or PCI ids", selector)
    });
    let reserve = table
        .get("reserve")
        .map_or(Some(Vec::new()), |value| match value.as_text() {
            Some(name) => Some(vec![value.check(class_index(name, classes))?]),
            None => some_of(value, "a class, or a list of classes", |name| {
                class_index(name, classes)
            }),
        });
    let owners: Vec<&str> = reserve
        .iter()
        .flatten()
        .map(|index| classes[*index])
        .collect();
    let mig = table.get("mig").map_or(Some(None), |value| {
        Some(Some((mig(value, classes, &owners)?, value.place())))
    });
    Some(Entry {
        optional: table.flag("optional", false),
        place: table.get("devices").unwrap_or(value).place(),
        devices: devices?,
        model: model?,
        pci_ids: pci_ids?,
        exclude: exclude?,
        reserve: reserve?,
        mig: mig?,
    })
}

/// A list that is neither empty nor absurd, sorted and without repeats.
fn some_of<T: Ord>(
    value: &Value<'_>,
    wanted: &str,
    parse: impl Fn(&str) -> Result<T, Fault>,
) -> Option<Vec<T>> {
    let items = value.items(wanted);
    if value.is_list() && !(1..=MAX_SELECTORS).contains(&items.len()) {
        return value.refuse(
            format!("has {} items", items.len()),
            format!("write 1 to {MAX_SELECTORS}, or leave it out"),
        );
    }
    let parsed: Vec<Option<T>> = items.iter().map(|item| item.parse(&parse)).collect();
    let set: BTreeSet<T> = parsed.into_iter().collect::<Option<_>>()?;
    value.is_list().then(|| set.into_iter().collect())
}

fn device(text: &str) -> Result<Selector, Fault> {
    let lower = text.trim().to_ascii_lowercase();
    let is_uuid = |rest: &&str| {
        rest.len() <= 64
            && rest
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    match (lower.parse(), lower.strip_prefix("gpu-").filter(is_uuid)) {
        (Ok(index @ 0..1024), _) => Ok(Selector::Index(index)),
        (_, Some(rest)) if !rest.is_empty() => Ok(Selector::Uuid(format!("GPU-{rest}"))),
        _ => Err(fault(
            format!("{} is not a GPU", quoted(text)),
            "write an index or a \"GPU-...\" from `nvidia-smi -L`",
        )),
    }
}

/// Device then vendor, as NVML reports them. TOML and YAML hand over an unquoted one in decimal.
pub(super) fn pci_id(text: &str) -> Result<u32, Fault> {
    let lower = text.trim().to_ascii_lowercase();
    let id = lower
        .strip_prefix("0x")
        .map_or(lower.parse(), |hex| u32::from_str_radix(hex, 16));
    id.ok().filter(|id| *id > 0xffff).ok_or_else(|| {
        fault(
            format!("{} is not a PCI id", quoted(text)),
            "write device then vendor, such as \"0x233010DE\"",
        )
    })
}

fn mig(value: &Value<'_>, classes: &[&str], reserved: &[&str]) -> Option<Mig> {
    const REMEDY: &str =
        "write false, \"by-weight\", or instances by class as in { shared = [\"3g.40gb\"] }";
    if let Some(text) = value.as_text() {
        let by_weight = text.trim().to_ascii_lowercase().replace(['_', ' '], "-") == "by-weight";
        return by_weight
            .then_some(Mig::ByWeight)
            .or_else(|| value.refuse(format!("{} is no layout", quoted(text)), REMEDY));
    }
    if !value.is_table() {
        return (value.as_flag() == Some(false))
            .then_some(Mig::Off)
            .or_else(|| value.refuse("is no layout", REMEDY));
    }
    let mut requests = Vec::new();
    for (class, list) in value.entries()? {
        let known = class == SHARED
            || list
                .check(class_index(class, &[classes, &[SHARED]].concat()))
                .is_some();
        if known && class != SHARED && !reserved.is_empty() && !reserved.contains(&class) {
            list.refuse::<()>(
                "`reserve` keeps this class off the GPU",
                "add it to `reserve`, or drop `reserve`",
            );
        }
        requests.extend(list.list(|text| Request::parse(text, class)));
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
    Some(Mig::Instances(requests))
}

/// The compute slices of the GPU instance that a profile's name stands for.
pub fn slices_of(profile: &str) -> Option<u32> {
    profile.split_once("g.")?.0.parse().ok()
}

/// NVML cannot list a GPU instance's divisions before it exists. They are the whole, or up to half rounded up.
pub fn divides(whole: u32, part: u32) -> bool {
    part == whole || (1..=whole.div_ceil(2)).contains(&part)
}

impl Request {
    /// Whether a GPU has the profile is for the GPU to say. This only checks the form.
    pub fn parse(text: &str, class: &str) -> Result<Self, Fault> {
        let lower = text
            .split_whitespace()
            .collect::<String>()
            .to_ascii_lowercase();
        let name = lower.strip_prefix("mig").unwrap_or(&lower);
        let part = name
            .split_once("c.")
            .and_then(|(part, rest)| Some((part.parse().ok()?, rest)));
        let profile = part.map_or(name, |(_, rest)| rest);
        let well_formed = profile
            .split_once("g.")
            .and_then(|(_, rest)| rest.split_once("gb"))
            .is_some_and(|(size, suffix)| {
                let plain = suffix
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"+-.,".contains(&byte));
                size.parse::<u16>().is_ok()
                    && plain
                    && suffix.len() < 32
                    && (suffix.is_empty() || suffix.starts_with(['+', '-']))
            });
        let Some(whole) =
            slices_of(profile).filter(|slices| well_formed && (1..=MAX_SLICES).contains(slices))
        else {
            let remedy = "write one such as \"2g.20gb\", \"1g.10gb+me\" or \"1c.3g.40gb\"";
            return Err(fault(
                format!("{} is not a MIG profile", quoted(text)),
                remedy,
            ));
        };
        let slices = part.map_or(whole, |(part, _)| part);
        if !divides(whole, slices) {
            let parts: Vec<_> = (1..=whole)
                .filter(|part| divides(whole, *part))
                .map(|part| format!("{part}c"))
                .collect();
            return Err(fault(
                format!("{profile} has no {slices}c part"),
                format!("use one of {}", parts.join(", ")),
            ));
        }
        Ok(Self {
            profile: profile.into(),
            slices,
            class: class.into(),
        })
    }
}

/// As `nvidia-smi` writes a MIG device's name.
pub fn device_name(profile: &str, slices: u32) -> String {
    if slices_of(profile) == Some(slices) {
        profile.into()
    } else {
        format!("{slices}c.{profile}")
    }
}

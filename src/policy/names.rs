//! The names of classes: which are allowed, and how one that is written is looked up.
//!
//! Names end up in tables, metrics and other tools' arguments, so they are kept plain.

use super::problem::{Fault, fault, quoted, suggest};

/// In a `mig` table this stands for every class, so no class may have it as its name.
pub const SHARED: &str = "shared";
const MAX_LENGTH: usize = 32;

pub fn class_index(name: &str, names: &[&str]) -> Result<usize, Fault> {
    if let Some(index) = names.iter().position(|known| *known == name) {
        return Ok(index);
    }
    let remedy = if names.is_empty() {
        "add a [class.NAME] table with a weight".into()
    } else {
        suggest(name, names)
    };
    Err(fault(format!("there is no class {}", quoted(name)), remedy))
}

pub fn check_class_name(name: &str) -> Result<(), Fault> {
    if name == SHARED {
        return Err(fault(
            "\"shared\" names the GPU partitions that every class may use",
            "choose another name",
        ));
    }
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if is_plain && starts_well && name.len() <= MAX_LENGTH {
        return Ok(());
    }
    Err(fault(
        format!("{} cannot name a class", quoted(name)),
        format!(
            "use up to {MAX_LENGTH} letters, digits, `-` and `_`, starting with a letter or digit"
        ),
    ))
}

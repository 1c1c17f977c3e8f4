//! Compares what the binary prints with what the release printed, leaving out the values.
//!
//! An *interface* is a set of names, each with some words: a JSON field with its types, or a metric
//! with its type and labels. Every recorded name and word must be seen again. New ones are allowed.

use super::binary::{record, record_path};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// The classes of the recorded policies. As keys, they are recorded as `CLASS`.
const CLASSES: [&str; 4] = ["inference", "training", "batch", "ranking"];

/// These have a value only where the kernel has fq_codel or reports pressure.
const KERNEL_DEPENDENT: [&str; 2] = ["ecn_marks", "pressure"];

#[derive(Default)]
pub struct Interface {
    names: BTreeMap<String, BTreeSet<String>>,
}

impl Interface {
    /// Adds each field of a document, as a path that starts with `name`.
    pub fn add_json(&mut self, name: &str, value: &Value) {
        let types = self.names.entry(name.into()).or_default();
        if let Some(kind) = json_type(value) {
            types.insert(kind.into());
        }
        match value {
            Value::Array(items) => {
                for item in items {
                    self.add_json(&format!("{name}[]"), item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    let is_class = CLASSES.contains(&key.as_str());
                    let key = if is_class { "CLASS" } else { key };
                    self.add_json(&format!("{name}.{key}"), field);
                }
            }
            _ => {}
        }
    }

    /// Adds each metric that has a sample, with its declared type and its labels.
    pub fn add_metrics(&mut self, text: &str) {
        let mut types = BTreeMap::new();
        for line in text.lines() {
            if let Some(declaration) = line.strip_prefix("# TYPE ") {
                let (name, kind) = declaration.split_once(' ').unwrap();
                types.insert(name, kind);
            }
            if line.starts_with('#') || line.is_empty() {
                continue;
            }
            let name = line.split(['{', ' ']).next().unwrap();
            let words = self.names.entry(name.into()).or_default();
            words.insert(format!("({})", types.get(name).unwrap_or(&"untyped")));
            words.extend(label_names(line));
        }
    }

    /// Fails if anything in the record `file` is missing. `GPUWFQ_RECORD=1` writes a missing file.
    #[track_caller]
    pub fn covers(&self, file: &str) {
        if std::env::var_os("GPUWFQ_RECORD").is_some() && !record_path(file).exists() {
            fs::write(record_path(file), self.to_text()).unwrap();
        }
        let recorded = record(file);
        assert!(!recorded.is_empty(), "{file} is empty");
        let lost = self.lost_from(&recorded);
        assert!(lost.is_empty(), "lost from {file}:\n{}", lost.join("\n"));
    }

    fn lost_from(&self, recorded: &str) -> Vec<String> {
        let mut lost = Vec::new();
        for line in recorded.lines() {
            let (name, words) = line.split_once(':').unwrap();
            let may_be_empty = KERNEL_DEPENDENT.iter().any(|part| name.contains(part));
            let is_kept = match self.names.get(name) {
                None => may_be_empty && name.starts_with("gpuwfq_"),
                Some(seen) if seen.is_empty() && may_be_empty => true,
                Some(seen) => words.split_whitespace().all(|word| seen.contains(word)),
            };
            if !is_kept {
                lost.push(format!("{line} (now {:?})", self.names.get(name)));
            }
        }
        lost
    }

    fn to_text(&self) -> String {
        let mut text = String::new();
        for (name, words) in &self.names {
            text += &format!("{name}:");
            for word in words {
                text += &format!(" {word}");
            }
            text.push('\n');
        }
        text
    }
}

/// A null says nothing of its field's type.
fn json_type(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => None,
        Value::Bool(_) => Some("bool"),
        Value::Number(number) if number.is_f64() => Some("number"),
        Value::Number(_) => Some("integer"),
        Value::String(_) => Some("string"),
        Value::Array(_) => Some("list"),
        Value::Object(_) => Some("object"),
    }
}

/// To Prometheus, an empty label is an absent one. No label in these tests holds a comma.
fn label_names(sample: &str) -> Vec<String> {
    let Some((_, rest)) = sample.split_once('{') else {
        return Vec::new();
    };
    let (labels, _) = rest.rsplit_once('}').unwrap();
    let pairs = labels.split(',').filter_map(|label| label.split_once('='));
    pairs
        .filter(|(_, value)| *value != "\"\"")
        .map(|(name, _)| name.into())
        .collect()
}

#[test]
fn a_loss_or_a_new_type_is_reported_and_an_addition_is_not() {
    let mut seen = Interface::default();
    let document = serde_json::json!({ "kept": 1, "added": 1, "retyped": "1", "emptied": null });
    seen.add_json("doc", &document);
    seen.add_metrics("# TYPE up gauge\nup{gpu=\"0\",class=\"\"} 1\n");
    let kept = "doc.kept: integer\ndoc.emptied:\nup: (gauge) gpu";
    assert_eq!(seen.lost_from(kept), [""; 0]);
    let lost = "doc.gone:\ndoc.retyped: integer\ndoc.emptied: bool\nup: (counter)\nup: class";
    assert_eq!(seen.lost_from(lost).len(), 5);
}

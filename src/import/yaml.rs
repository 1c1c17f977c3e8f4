//! YAML as a tree whose nodes know their lines.
//!
//! A file may hold more YAML in its strings, as a ConfigMap does. All the texts of one file share
//! one budget, which counts what aliases repeat, so no file can expand without end.

use crate::bounded::{self, MIB};
use crate::policy::{Fault, fault};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};
use std::fmt;

const MAX_NODES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 16 * MIB as usize;
const MAX_DEPTH: usize = 64;
const MAX_DOCUMENTS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

/// Nodes are equal if their values are, wherever they stand.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Flag(bool),
    /// A number is here too, in decimal.
    Text(String),
    List(Vec<Node>),
    /// In the order written, with any repeated keys.
    Map(Vec<(String, Node)>),
}

/// A fault, and its line.
pub struct Refusal {
    pub line: usize,
    pub fault: Fault,
    pub is_limit: bool,
}

impl Node {
    pub fn entries(&self) -> &[(String, Node)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Of a repeated key, the last counts. A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let (_, node) = self.entries().iter().rfind(|(name, _)| name == key)?;
        (node.value != Value::Null).then_some(node)
    }

    pub fn items(&self) -> Option<&[Node]> {
        match &self.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn refuse(&self, fault: Fault) -> Refusal {
        Refusal {
            line: self.line,
            fault,
            is_limit: false,
        }
    }
}

/// Where a text lies in its file.
#[derive(Clone, Copy)]
pub enum Origin {
    /// Its lines are the file's own, from this one on.
    StartsAt(usize),
    /// It is a quoted string that starts on this line.
    QuotedAt(usize),
}

impl Origin {
    fn line(self, line_in_text: usize) -> usize {
        match self {
            Self::StartsAt(first) => first + line_in_text.saturating_sub(1),
            Self::QuotedAt(line) => line,
        }
    }
}

/// Parses the texts of one file.
pub struct Parser {
    nodes_left: usize,
    bytes_left: usize,
}

impl Parser {
    pub fn new() -> Self {
        Self {
            nodes_left: MAX_NODES,
            bytes_left: MAX_TEXT_BYTES,
        }
    }

    /// Returns the documents that are not empty.
    pub fn parse(&mut self, text: &str, origin: Origin) -> Result<Vec<Node>, Refusal> {
        // The library's other limits are set so that these are met first.
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            with_snippet: false,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            budget: serde_saphyr::budget! {
                max_nodes: self.nodes_left,
                max_total_scalar_bytes: self.bytes_left,
                max_depth: MAX_DEPTH,
                max_documents: MAX_DOCUMENTS,
                max_aliases: MAX_NODES,
                max_anchors: MAX_NODES,
                max_merge_keys: MAX_NODES,
                max_recorded_anchor_events: 2 * MAX_NODES,
                enforce_alias_anchor_ratio: false,
            },
        };
        match serde_saphyr::from_multiple_with_options::<Node>(text, options) {
            Ok(mut documents) => {
                for document in &mut documents {
                    self.settle(document, origin);
                }
                Ok(documents)
            }
            Err(error) => {
                // What it cost is unknown. Halving keeps the sum over all failures bounded.
                self.nodes_left /= 2;
                self.bytes_left /= 2;
                Err(explain(&error, text, origin))
            }
        }
    }

    /// Charges a tree to the budget, and turns its lines into the file's.
    fn settle(&mut self, node: &mut Node, origin: Origin) {
        node.line = origin.line(node.line);
        self.charge(node.text().unwrap_or_default());
        match &mut node.value {
            Value::List(items) => {
                for item in items {
                    self.settle(item, origin);
                }
            }
            Value::Map(entries) => {
                for (key, value) in entries {
                    self.charge(key);
                    self.settle(value, origin);
                }
            }
            _ => {}
        }
    }

    fn charge(&mut self, text: &str) {
        self.nodes_left = self.nodes_left.saturating_sub(1);
        self.bytes_left = self.bytes_left.saturating_sub(text.len());
    }
}

fn explain(error: &serde_saphyr::Error, text: &str, origin: Origin) -> Refusal {
    let line = error.location().map_or(1, |place| place.line() as usize);
    let message = error.to_string();
    // The scanner looks ahead, so it can meet its own limit on brackets before the budget's.
    let too_deep = BudgetBreach::Depth { depth: MAX_DEPTH };
    let is_too_deep = message.contains("recursion limit");
    let breach = error.budget_breach().or(is_too_deep.then_some(&too_deep));
    Refusal {
        line: origin.line(line),
        fault: breach.map_or_else(|| malformed(&message, text), over_limit),
        is_limit: breach.is_some(),
    }
}

fn malformed(message: &str, text: &str) -> Fault {
    let reason = message.lines().next().unwrap_or_default();
    let reason = reason.split(" at line ").next().unwrap_or_default();
    let reason = reason.replace(char::is_control, " ");
    let remedy = if text.contains("{{") {
        "if it is a chart's template, render it with `helm template`"
    } else if text.contains('\u{a0}') {
        "replace its no-break spaces with ordinary ones"
    } else {
        "check that line's quotes, and indent with spaces"
    };
    fault(format!("not valid YAML: {reason:.200}"), remedy)
}

fn over_limit(breach: &BudgetBreach) -> Fault {
    let limit = match breach {
        BudgetBreach::Depth { .. } => format!("{MAX_DEPTH} levels"),
        BudgetBreach::Documents { .. } => format!("{MAX_DOCUMENTS} documents"),
        BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
            format!("{} of text", bounded::size(MAX_TEXT_BYTES as u64))
        }
        _ => format!("{MAX_NODES} values"),
    };
    fault(
        format!("with its aliases expanded, it has more than the limit of {limit}"),
        "give only the document that has the config",
    )
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Value>::deserialize(deserializer)?;
        Ok(Self {
            line: spanned.referenced.line() as usize,
            value: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Flag(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = access.next_entry()? {
            entries.push(entry);
        }
        Ok(Value::Map(entries))
    }
}

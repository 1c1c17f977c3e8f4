//! Finds mig-parted's configs wherever a file keeps them, and chooses one.
//!
//! A *set* is a map from names to configs. It is under `mig-configs` in mig-parted's own file, which
//! a ConfigMap or a chart's values hold as a string. Some versions of the GPU Operator's chart take
//! the set alone. So every document is searched, and so is every string that looks like one of these.
//!
//! As in mig-parted, a name that a set repeats has its last value, and a file that starts with a
//! config document is that document. Other sets have no order, so they may not disagree.

use super::yaml::{Node, Origin, Parser, Refusal, Value};
use crate::policy::{Fault, escaped, fault, quoted, suggest};
use indexmap::IndexSet;

/// Argo CD's `values` is a string, whose `data` is a string, whose `config.yaml` is a string.
const MAX_STRING_DEPTH: usize = 3;
/// How many names a message lists.
const MAX_LISTED: usize = 100;

pub struct Config {
    pub name: String,
    /// Its list of entries, unchecked.
    pub entries: Node,
    pub warnings: Vec<String>,
}

struct Search<'a> {
    lines: Vec<&'a str>,
    parser: Parser,
    sets: Vec<Node>,
    /// The strings that looked like a config, and did not parse.
    broken: Vec<Refusal>,
}

pub fn find(text: &str, asked: Option<&str>) -> Result<Config, Refusal> {
    let mut parser = Parser::new();
    let documents = parser.parse(text, Origin::StartsAt(1))?;
    let mut search = Search {
        lines: text.lines().collect(),
        parser,
        sets: Vec::new(),
        broken: Vec::new(),
    };
    for document in &documents {
        if document.get("mig-configs").is_some() && document.get("version").is_none() {
            return Err(document.refuse(fault("it has no `version`", "add `version: v1`")));
        }
        search.visit(document, 0)?;
    }

    let mut sets = search.sets.as_slice();
    let mut warnings = Vec::new();
    if let Some(first) = documents.first().and_then(|first| first.get("mig-configs"))
        && let Some(second) = sets.get(1)
        && asked.is_none_or(|name| first.get(name).is_some())
    {
        warnings.push(format!(
            "the configs from line {} on are left out, since mig-parted reads only the first \
             document",
            second.line
        ));
        sets = &sets[..1];
    }
    let name = match choose_name(sets, asked) {
        Ok(name) => name,
        // The config that is wanted may well be in a string that did not parse.
        Err(fault) => return Err(search.broken.into_iter().next().unwrap_or(at_start(fault))),
    };
    for Refusal { line, fault, .. } in &search.broken {
        warnings.push(format!("line {line} is left out: {}", fault.cause));
    }
    let entries = definition(sets, &name, &mut warnings)?;
    Ok(Config {
        name,
        entries: entries.clone(),
        warnings,
    })
}

fn at_start(fault: Fault) -> Refusal {
    Refusal {
        line: 1,
        fault,
        is_limit: false,
    }
}

impl Search<'_> {
    /// `depth` counts the strings that the node is inside.
    fn visit(&mut self, node: &Node, depth: usize) -> Result<(), Refusal> {
        if let Some(set) = node.get("mig-configs") {
            check_version(node)?;
            if set.text().is_some() {
                return self.visit(set, depth);
            }
            self.sets.push(set.clone());
            return Ok(());
        }
        if is_set(node) {
            self.sets.push(node.clone());
            return Ok(());
        }
        match &node.value {
            Value::List(items) => {
                for item in items {
                    self.visit(item, depth)?;
                }
            }
            Value::Map(entries) => {
                // kubectl keeps an earlier copy of an object among its annotations.
                for (_, value) in entries.iter().filter(|(key, _)| key != "metadata") {
                    self.visit(value, depth)?;
                }
            }
            Value::Text(text) if depth < MAX_STRING_DEPTH && may_hold_configs(text) => {
                self.visit_string(text, node.line, depth + 1)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_string(&mut self, text: &str, line: usize, depth: usize) -> Result<(), Refusal> {
        match self.parser.parse(text, self.origin(text, line)) {
            Ok(documents) => {
                for document in documents.iter().filter(|found| found.text().is_none()) {
                    self.visit(document, depth)?;
                }
            }
            Err(refusal) if refusal.is_limit => return Err(refusal),
            Err(refusal) => self.broken.push(refusal),
        }
        Ok(())
    }

    /// A block scalar's first words stand alone on its own line of the file.
    fn origin(&self, text: &str, line: usize) -> Origin {
        let mut lines = text.lines().map(str::trim).enumerate();
        let (blank_lines, first) = lines.find(|(_, line)| !line.is_empty()).unwrap_or_default();
        let in_file = self.lines.get(line.saturating_sub(1));
        if in_file.is_some_and(|in_file| in_file.trim() == first) {
            Origin::StartsAt(line.saturating_sub(blank_lines))
        } else {
            Origin::QuotedAt(line)
        }
    }
}

fn may_hold_configs(text: &str) -> bool {
    let keys = ["mig-configs:", "mig-enabled:", "\"mig-configs\""];
    keys.iter().any(|key| text.contains(key))
}

fn is_set(node: &Node) -> bool {
    let is_config = |value: &Node| {
        let mut entries = value.items().unwrap_or_default().iter();
        entries.any(|entry| entry.get("mig-enabled").is_some())
    };
    node.entries().iter().any(|(_, value)| is_config(value))
}

fn check_version(file: &Node) -> Result<(), Refusal> {
    match file.get("version") {
        Some(version) if version.text() != Some("v1") => {
            let text = quoted(version.text().unwrap_or_default());
            let cause = format!("version {text} is unknown");
            Err(version.refuse(fault(cause, "give a v1 file")))
        }
        _ => Ok(()),
    }
}

fn choose_name(sets: &[Node], asked: Option<&str>) -> Result<String, Fault> {
    let entries = sets.iter().flat_map(Node::entries);
    let names: IndexSet<&str> = entries.map(|(name, _)| name.as_str()).collect();
    let shown: Vec<String> = names.iter().take(MAX_LISTED).map(|n| escaped(n)).collect();
    let shown: Vec<&str> = shown.iter().map(String::as_str).collect();
    match asked {
        _ if names.is_empty() => Err(fault(
            "it holds no mig-parted config",
            "give YAML with `mig-configs`, a ConfigMap of it, or the GPU Operator's values with \
             `migManager.config.data`",
        )),
        Some(name) if names.contains(name) => Ok(name.into()),
        Some(name) => Err(fault(
            format!("it has no config {}", quoted(name)),
            suggest(name, &shown),
        )),
        None if names.len() == 1 => Ok(names[0].into()),
        None => Err(fault(
            "it holds several configs",
            format!("choose one with --config: {}", shown.join(", ")),
        )),
    }
}

/// Some set has `name`.
fn definition<'a>(
    sets: &'a [Node],
    name: &str,
    warnings: &mut Vec<String>,
) -> Result<&'a Node, Refusal> {
    let mut chosen: Option<&Node> = None;
    for set in sets {
        let mut written = set.entries().iter().filter(|(key, _)| key == name);
        let Some((_, last)) = written.next_back() else {
            continue;
        };
        if written.any(|(_, earlier)| earlier != last) {
            warnings.push(format!(
                "{} is written more than once, so the last counts, at line {}",
                quoted(name),
                last.line
            ));
        }
        if let Some(other) = chosen.replace(last)
            && other != last
        {
            let cause = format!("{} differs from that at line {}", quoted(name), other.line);
            return Err(last.refuse(fault(cause, "give only the document that you want")));
        }
    }
    Ok(chosen.expect("the name came from a set"))
}

//! Puts the node's name into a PromQL query, as text and never as syntax.
//!
//! PromQL has Go's strings: `"…"` and `'…'` take backslash escapes, and `` `…` `` takes none. A
//! string may in turn be read as a regular expression, or as the replacement in `label_replace`. The
//! name is escaped for each reading in turn.

use crate::bounded::{self, KIB};
use crate::policy::quoted;
use anyhow::{Result, ensure};

const PLACEHOLDER: &str = "${node}";
/// With every byte percent-encoded, it still fits in a URL.
const MAX_QUERY_BYTES: u64 = 20 * KIB;

/// How Prometheus reads a string's value.
#[derive(Clone, Copy)]
enum Reading {
    Text,
    Regex,
    Replacement,
}

/// An open bracket.
struct Group {
    is_label_replace: bool,
    commas: usize,
}

/// The query so far, with what decides how its next string is read.
#[derive(Default)]
struct Filled {
    text: String,
    /// The same without strings, comments and spaces.
    code: String,
    groups: Vec<Group>,
}

pub fn fill(template: &str, node: &str) -> Result<String> {
    let longest = template.len() + template.matches(PLACEHOLDER).count() * node.len();
    ensure!(
        longest as u64 <= MAX_QUERY_BYTES,
        "the query is {}; put it in a recording rule",
        bounded::too_large(MAX_QUERY_BYTES)
    );
    let mut filled = Filled::default();
    let mut rest = template;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' | '`' => string_length(rest, first),
            '#' => rest.find('\n').unwrap_or(rest.len()),
            _ if rest.starts_with(PLACEHOLDER) => PLACEHOLDER.len(),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        match first {
            '"' | '\'' | '`' => filled.push_string(token, first, node),
            '#' => filled.text += token,
            _ if token == PLACEHOLDER => filled.push_bare(node)?,
            _ => filled.push_code(first),
        }
    }
    Ok(filled.text)
}

/// A string that is never closed runs to the end, and Prometheus will say so.
fn string_length(text: &str, quote: char) -> usize {
    let mut letters = text.char_indices().skip(1);
    while let Some((index, letter)) = letters.next() {
        if letter == quote {
            return index + 1;
        }
        if letter == '\\' && quote != '`' {
            letters.next();
        }
    }
    text.len()
}

impl Filled {
    fn push_code(&mut self, letter: char) {
        match letter {
            '(' | '{' | '[' => self.groups.push(Group {
                is_label_replace: self.code.ends_with("label_replace"),
                commas: 0,
            }),
            ')' | '}' | ']' => _ = self.groups.pop(),
            ',' => {
                if let Some(group) = self.groups.last_mut() {
                    group.commas += 1;
                }
            }
            _ => {}
        }
        self.text.push(letter);
        if !letter.is_whitespace() {
            self.code.push(letter);
        }
    }

    /// Outside a string nothing can be escaped, so the name must be able to stand in an identifier.
    fn push_bare(&mut self, node: &str) -> Result<()> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        ensure!(
            node.chars().all(is_plain),
            "the node's name {} would be read as PromQL; put {PLACEHOLDER} in quotes",
            quoted(node)
        );
        self.text += node;
        Ok(())
    }

    fn push_string(&mut self, literal: &str, quote: char, node: &str) {
        let value = match self.reading() {
            Reading::Text => node.to_owned(),
            Reading::Regex => quote_meta(node),
            Reading::Replacement => node.replace('$', "$$"),
        };
        let raw = literal
            .strip_prefix('`')
            .and_then(|it| it.strip_suffix('`'));
        self.text += &match raw {
            Some(_) if !value.contains('`') => literal.replace(PLACEHOLDER, &value),
            // A raw string cannot hold a backtick, so it becomes an ordinary one.
            Some(raw) => format!("\"{}\"", escape(&raw.replace(PLACEHOLDER, &value), '"')),
            None => literal.replace(PLACEHOLDER, &escape(&value, quote)),
        };
    }

    fn reading(&self) -> Reading {
        if self.code.ends_with("=~") || self.code.ends_with("!~") {
            return Reading::Regex;
        }
        // It is label_replace(vector, label, replacement, source, regex).
        match self.groups.last() {
            Some(group) if group.is_label_replace && group.commas == 2 => Reading::Replacement,
            Some(group) if group.is_label_replace && group.commas == 4 => Reading::Regex,
            _ => Reading::Text,
        }
    }
}

fn quote_meta(text: &str) -> String {
    let mut pattern = String::new();
    for letter in text.chars() {
        if r"\.+*?()|[]{}^$".contains(letter) {
            pattern.push('\\');
        }
        pattern.push(letter);
    }
    pattern
}

/// Only a string's own quote may follow a backslash.
fn escape(text: &str, quote: char) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        match letter {
            '\\' => escaped += r"\\",
            '"' | '\'' if letter == quote => escaped.extend(['\\', letter]),
            _ if letter.is_control() || matches!(letter, '`' | char::REPLACEMENT_CHARACTER) => {
                escaped += &format!("\\u{:04x}", u32::from(letter));
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_escaped_for_the_string_that_it_is_in() {
        #[rustfmt::skip]
        let cases = [
            (r#"up{n="${node}"}"#, "a'b\"c\\\n", r#"up{n="a'b\"c\\\u000a"}"#),
            ("up{n='${node}'}", r#"a'b"c\"#, r#"up{n='a\'b"c\\'}"#),
            ("up{n=`${node}`}", r#"a'"\"#, r#"up{n=`a'"\`}"#),
            (r"up{n=`\${node}`}", "a`b", r#"up{n="\\a\u0060b"}"#),
            (r#"up{n =~ "${node}:.*"}"#, "a.b|c", r#"up{n =~ "a\\.b\\|c:.*"}"#),
            ("up{n!~`${node}`,m='${node}'}", "a.b", r"up{n!~`a\.b`,m='a.b'}"),
            (r#"up{m="\"'",n="${node}"}"#, "'", r#"up{m="\"'",n="'"}"#),
            ("# it's ${node}\nup{n=\"${node}\"}", "'", "# it's ${node}\nup{n=\"'\"}"),
            ("label_replace(up{a='b',c='d'}, 'n', '${node}', 'm', '${node}')", "$1.",
                r"label_replace(up{a='b',c='d'}, 'n', '$$1.', 'm', '\\$1\\.')"),
            ("latency:${node}", "gpu_1", "latency:gpu_1"),
        ];
        for (template, node, expected) in cases {
            assert_eq!(fill(template, node).unwrap(), expected);
        }
    }

    #[test]
    fn a_name_that_would_be_syntax_and_a_long_query_are_refused() {
        let refusal = |template: &str| fill(template, "gpu-1").unwrap_err().to_string();
        assert!(refusal("latency:${node}").contains("put ${node} in quotes"));
        assert!(refusal(&"up+".repeat(7000)).contains("limit of 20 KiB"));
    }
}

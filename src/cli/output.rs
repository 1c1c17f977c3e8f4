//! Everything that reaches a terminal or a pipe.
//!
//! Results go to standard output, through [`Output`]. Messages go to standard error. Names come
//! from policies, the kernel and other people's programs, so no text is printed before the
//! characters that could steer a terminal are replaced.

use crate::policy::units::BitRate;
use crate::reconcile::Change;
use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use std::io::{self, Write};

/// The `schema` field of every JSON document.
const SCHEMA: u32 = 1;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the report as JSON, or else `text`.
    pub fn report(self, report: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        if self.json {
            self.document(report)
        } else {
            writeln!(io::stdout(), "{}", printable(&text()))
        }
    }

    /// Prints a command's last report. A reader that has left by then is no failure.
    pub fn finish(self, report: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self.report(report, text) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => Ok(other?),
        }
    }

    /// Prints a JSON document on one line, so that a stream of them is easy to split.
    pub fn document(self, body: &impl Serialize) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<T> {
            schema: u32,
            #[serde(flatten)]
            body: T,
        }
        let line = serde_json::to_string(&Document {
            schema: SCHEMA,
            body,
        })?;
        writeln!(io::stdout(), "{line}")
    }
}

/// Prints a message on standard error. It is one write, so another process's cannot split it.
pub fn note(message: &str) {
    let line = printable(message) + "\n";
    _ = io::stderr().write_all(line.as_bytes());
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        note(&format!("warning: {warning}"));
    }
}

fn printable(text: &str) -> String {
    text.replace(steers_terminal, "\u{fffd}")
}

fn steers_terminal(character: char) -> bool {
    match character {
        '\n' => false,
        // These change the direction of the text.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    }
}

/// Draws a table. The first `text_columns` align left, and the figures after them right.
pub fn table(
    header: &[&str],
    text_columns: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::UTF8_FULL_CONDENSED)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut().skip(text_columns) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.to_string()
}

/// Lists changes, one to a line, in the order that they are made.
pub fn change_list(changes: &[Change]) -> String {
    let widths = changes.iter().map(|change| change.target.chars().count());
    let width = widths.max().unwrap_or(0);
    let mut list = String::new();
    for change in changes {
        let sign = match change.action {
            "add" => '+',
            "remove" => '-',
            _ => '~',
        };
        list += &format!("{sign} {:width$}  {}\n", change.target, change.detail);
    }
    list
}

/// A figure that is not available is never shown as zero.
pub fn or_dash(value: Option<impl ToString>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => "-".into(),
    }
}

pub fn class_name(name: &str, is_default: bool) -> String {
    if is_default {
        format!("{name} (default)")
    } else {
        name.into()
    }
}

pub fn bytes(count: u64) -> String {
    indicatif::DecimalBytes(count).to_string()
}

pub fn milliseconds(time_ms: f64) -> String {
    format!("{time_ms:.2} ms")
}

/// Formats a measured or derived rate, rounded to three figures.
pub fn rough_rate(bits_per_second: u64) -> String {
    let step = 10u64.pow(bits_per_second.max(100).ilog10() - 2);
    let rounded = (bits_per_second + step / 2) / step * step;
    BitRate(rounded).to_string()
}

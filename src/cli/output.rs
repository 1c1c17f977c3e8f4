//! Everything that reaches a terminal or a pipe.

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use std::io::{self, Write};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// The report as JSON, or else `text`.
    pub fn report(self, report: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        if self.json {
            self.document(report)
        } else {
            writeln!(io::stdout(), "{}", printable(&text()))
        }
    }

    /// As `report`, for a command's last words: a reader that has left is no failure.
    pub fn finish(self, report: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self.report(report, text) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => Ok(other?),
        }
    }

    /// On one line, so that a stream of them is easy to split.
    pub fn document(self, body: &impl Serialize) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<T> {
            schema: u32,
            #[serde(flatten)]
            body: T,
        }
        writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&Document { schema: 1, body })?
        )
    }
}

pub fn note(message: &str) {
    _ = writeln!(io::stderr(), "{}", printable(message));
}

pub fn warn(warnings: &[String]) {
    warnings
        .iter()
        .for_each(|warning| note(&format!("warning: {warning}")));
}

/// Names come from policies, the kernel and other people's programs. None may steer the terminal.
fn printable(text: &str) -> String {
    let steers = |c: char| {
        c != '\n' && c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace(steers, "\u{fffd}")
}

/// The first `text_columns` align left, and the figures after them right.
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
    table
        .column_iter_mut()
        .skip(text_columns)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}

/// A figure that is not available is never shown as zero.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn bytes(count: u64) -> String {
    indicatif::DecimalBytes(count).to_string()
}

/// A measured or derived rate, to three figures.
pub fn rough_rate(bits: u64) -> String {
    let step = 10u64.pow(bits.max(100).ilog10() - 2);
    crate::policy::units::BitRate((bits + step / 2) / step * step).to_string()
}

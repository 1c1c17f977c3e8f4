//! A file's text, and where it came from.
//!
//! A policy's text is what gets stored, comments and all, and it is parsed again at each use.
//! Reading stops at a limit, so a device or an endless pipe is refused quickly.

use super::model::Policy;
use super::parse;
use super::problem::{Invalid, Place};
use crate::bounded::{self, MIB};
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// The TOML parser takes some hundred bytes for a token, and a token may be one byte.
const MAX_TOML_TOKENS: usize = 500_000;

/// A kind of text file, with its limit and the words for refusing it.
pub struct FileKind {
    /// As in "give the path of ...".
    pub name: &'static str,
    pub max_bytes: u64,
    pub how_to_shrink: &'static str,
}

const POLICY: FileKind = FileKind {
    name: "a policy file",
    max_bytes: 4 * MIB,
    how_to_shrink: "use prefixes, port ranges and globs for long lists",
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Reads a policy from a file, or from standard input for `-`.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        Self::read_toml(path, &POLICY)
    }

    pub fn read_toml(path: &Path, kind: &FileKind) -> Result<Self, Invalid> {
        let source = Self::read_text(path, kind)?;
        let mut tokens = toml_parser::Source::new(&source.text).lex();
        if tokens.nth(MAX_TOML_TOKENS).is_some() {
            let cause = format!("has more than the limit of {MAX_TOML_TOKENS} TOML tokens");
            return Err(place(&source.name, 1).invalid(cause, kind.how_to_shrink));
        }
        Ok(source)
    }

    pub fn read_text(path: &Path, kind: &FileKind) -> Result<Self, Invalid> {
        let name = if bounded::is_stdin(path) {
            "<stdin>".into()
        } else {
            path.display().to_string()
        };
        let bytes = bounded::open(path, kind.max_bytes)
            .and_then(|input| bounded::read(DecodeReaderBytes::new(input), kind.max_bytes))
            .map_err(|error| {
                if bounded::is_too_large(&error) {
                    return place(&name, 1).invalid(error.to_string(), kind.how_to_shrink);
                }
                let remedy = format!("give the path of {}", kind.name);
                place(&name, 1).invalid(format!("cannot read it: {error}"), remedy)
            })?;
        match String::from_utf8(bytes) {
            Ok(text) => Ok(Self { name, text }),
            Err(error) => {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = valid.split(|byte| *byte == b'\n').count();
                Err(place(&name, line).invalid("this is not UTF-8 text", "save it as UTF-8"))
            }
        }
    }

    /// A policy that an earlier release stored may start with a byte order mark.
    pub fn parse(&self) -> Result<Policy, Invalid> {
        parse::policy(&self.name, self.text.trim_start_matches('\u{feff}'))
    }

    /// Parses what this release knows of a policy that a later one accepted. Also returns the keys
    /// that it passed over. A list of `users` or `groups` keeps only the accounts that it can read,
    /// so it admits nobody more.
    pub fn parse_known(&self) -> Result<(Policy, Vec<String>), Invalid> {
        parse::known_part(&self.name, self.text.trim_start_matches('\u{feff}'))
    }
}

fn place(name: &str, line: usize) -> Place {
    Place {
        file: name.into(),
        line,
        key: String::new(),
    }
}

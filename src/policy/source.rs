//! A policy's text, and where it came from.
//!
//! The text is what gets stored, comments and all, and it is parsed again at each use. Reading
//! stops at a limit, so a device or an endless pipe is refused quickly.

use super::model::Policy;
use super::parse;
use super::problem::{Invalid, Place};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let name = if is_stdin(path) {
            "<stdin>".into()
        } else {
            path.display().to_string()
        };
        let at = |line| Place {
            file: name.as_str().into(),
            line,
            key: String::new(),
        };

        let bytes = read_bounded(path).map_err(|error| {
            at(1).invalid(
                format!("cannot read it: {error}"),
                "give the path of a policy file",
            )
        })?;
        if bytes.len() as u64 > MAX_BYTES {
            let cause = format!("larger than the limit of {} MiB", MAX_BYTES >> 20);
            return Err(at(1).invalid(cause, "use prefixes, port ranges and globs for long lists"));
        }
        if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
            return Err(at(1).invalid("this is UTF-16 text", "save it as UTF-8"));
        }
        match String::from_utf8(bytes) {
            Ok(text) => Ok(Self { name, text }),
            Err(error) => {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = valid.split(|byte| *byte == b'\n').count();
                Err(at(line).invalid("this is not UTF-8 text", "save it as UTF-8"))
            }
        }
    }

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

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Reads at most one byte more than the limit.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> = if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

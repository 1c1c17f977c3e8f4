//! A policy's text, and where it came from.
//!
//! The text is what gets stored, comments and all, and it is parsed again at each use. Reading
//! stops at a limit, so a device or an endless pipe is refused quickly.

use super::model::Policy;
use super::parse;
use super::problem::{Invalid, Place};
use crate::bounded::{self, MIB};
use serde::{Deserialize, Serialize};
use std::path::Path;

const MAX_BYTES: u64 = 4 * MIB;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let name = if bounded::is_stdin(path) {
            "<stdin>".into()
        } else {
            path.display().to_string()
        };
        let at = |line| Place {
            file: name.as_str().into(),
            line,
            key: String::new(),
        };

        let bytes = bounded::open(path, MAX_BYTES)
            .and_then(|input| bounded::read(input, MAX_BYTES))
            .map_err(|error| {
                if bounded::is_too_large(&error) {
                    let remedy = "use prefixes, port ranges and globs for long lists";
                    return at(1).invalid(error.to_string(), remedy);
                }
                let remedy = "give the path of a policy file";
                at(1).invalid(format!("cannot read it: {error}"), remedy)
            })?;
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
}

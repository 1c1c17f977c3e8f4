//! A policy's text, and where it came from.

use super::{Invalid, Place, Policy, parse};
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
        let stdin = path == Path::new("-");
        let name = if stdin {
            "<stdin>".into()
        } else {
            path.display().to_string()
        };
        let at = |line| Place {
            file: name.as_str().into(),
            line,
            key: String::new(),
        };

        let mut bytes = Vec::new();
        let mut slurp = |input: &mut dyn Read| input.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        let read = if stdin {
            slurp(&mut io::stdin())
        } else {
            File::open(path).and_then(|mut file| slurp(&mut file))
        };
        read.map_err(|error| {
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
                let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                Err(at(good.split(|byte| *byte == b'\n').count())
                    .invalid("this is not UTF-8 text", "save it as UTF-8"))
            }
        }
    }

    pub fn parse(&self) -> Result<Policy, Invalid> {
        parse::policy(&self.name, self.text.trim_start_matches('\u{feff}'))
    }
}

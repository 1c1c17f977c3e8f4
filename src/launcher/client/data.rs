//! A buffer's contents on the client's side.
//!
//! In memory they are always little-endian bytes. A `.txt` or `.csv` file holds them as numbers in
//! text, and any other file holds the bytes themselves.

use crate::bounded::{self, MIB};
use crate::policy::escaped;
use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::Deserialize;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::Path;

/// A text file may have this many bytes for each byte of its buffer, plus `TEXT_SLACK`.
const TEXT_PER_BYTE: u64 = 64;
const TEXT_SLACK: u64 = 4096;
/// The largest f64 has 309 digits.
const MAX_WORD_BYTES: usize = 1024;
/// A pipe or a device does not tell its size, so only reading it shows that it is wrong.
const MAX_PIPED_BYTES: u64 = 128 * MIB;
const MAX_RANDOM_BYTES: u64 = 1 << 30;
/// The constants of Knuth's MMIX generator, which is easy to repeat in any language.
const MMIX_MULTIPLIER: u64 = 6_364_136_223_846_793_005;
const MMIX_INCREMENT: u64 = 1_442_695_040_888_963_407;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ElementType {
    #[default]
    F32,
    F64,
    I32,
    U32,
    U8,
}

impl ElementType {
    /// The size of one element in bytes.
    pub fn size(self) -> u64 {
        match self {
            Self::U8 => 1,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 => 8,
        }
    }

    pub fn default_tolerance(self) -> f64 {
        match self {
            Self::F32 | Self::F64 => 1e-4,
            Self::I32 | Self::U32 | Self::U8 => 0.0,
        }
    }

    /// Reads a file that must hold exactly `bytes` bytes of elements.
    pub fn read(self, path: &Path, bytes: u64) -> Result<Vec<u8>> {
        let reading = || format!("read {}", path.display());
        let file = File::open(path).with_context(reading)?;
        let metadata = file.metadata().with_context(reading)?;
        ensure!(
            metadata.is_file() || bytes <= MAX_PIPED_BYTES,
            "{} is not a regular file, and the buffer is {} for those; save the data to a file",
            path.display(),
            bounded::too_large(MAX_PIPED_BYTES)
        );
        let mut contents = Vec::new();
        if is_text(path) {
            let mut limit = bytes * TEXT_PER_BYTE + TEXT_SLACK;
            if !metadata.is_file() {
                limit = limit.min(MAX_PIPED_BYTES);
            }
            let mut text = file.take(limit + 1);
            contents = self.parse_text(path, &mut text, bytes)?;
            if text.limit() == 0 && contents.len() as u64 <= bytes {
                return Err(bounded::too_large(limit)).with_context(reading);
            }
        } else {
            if metadata.is_file() {
                self.check_count(path, metadata.len(), bytes)?;
            }
            let read = file.take(bytes + 1).read_to_end(&mut contents);
            read.with_context(reading)?;
        }
        self.check_count(path, contents.len() as u64, bytes)?;
        Ok(contents)
    }

    fn check_count(self, path: &Path, found_bytes: u64, bytes: u64) -> Result<()> {
        let wanted = bytes / self.size();
        let found = if found_bytes > bytes {
            "more".into()
        } else {
            (found_bytes / self.size()).to_string()
        };
        ensure!(
            found_bytes == bytes,
            "{} should hold {wanted} numbers, and holds {found}",
            path.display()
        );
        Ok(())
    }

    /// Writes a file. A text file gets `width` numbers to a line.
    pub fn write(self, path: &Path, bytes: &[u8], width: usize) -> Result<()> {
        let written = if is_text(path) {
            let is_csv = path.extension() == Some("csv".as_ref());
            let separator = if is_csv { ',' } else { ' ' };
            fs::write(path, self.to_text(bytes, width, separator))
        } else {
            fs::write(path, bytes)
        };
        written.with_context(|| format!("write {}", path.display()))
    }

    /// Makes numbers that are uniform from -0.5 to 0.5, and the same for the same seed.
    pub fn random(self, seed: u64, bytes: u64) -> Result<Vec<u8>> {
        ensure!(
            self == Self::F32 && bytes <= MAX_RANDOM_BYTES,
            "`random` fills up to 1 GiB of f32"
        );
        let mut state = seed;
        let mut contents = Vec::with_capacity(bytes as usize);
        for _ in 0..bytes / self.size() {
            state = state
                .wrapping_mul(MMIX_MULTIPLIER)
                .wrapping_add(MMIX_INCREMENT);
            // The top 24 bits are the most random, and an f32 holds them exactly.
            let fraction = (state >> 40) as f32 / (1 << 24) as f32;
            contents.extend((fraction - 0.5).to_le_bytes());
        }
        Ok(contents)
    }

    /// Fails at the first element that is not within `tolerance` of the expected one.
    pub fn compare(self, found: &[u8], expected: &[u8], tolerance: f64) -> Result<()> {
        ensure!(
            found.len() == expected.len(),
            "the server sent {} bytes, not {}",
            found.len(),
            expected.len()
        );
        let pairs = self.numbers(found).zip(self.numbers(expected));
        for (index, (found, expected)) in pairs.enumerate() {
            ensure!(
                is_close(found, expected, tolerance),
                "number {index} is {found}, and should be {expected}"
            );
        }
        Ok(())
    }

    /// Stops at the first number past `bytes`. The text is never held whole.
    fn parse_text(self, path: &Path, text: impl Read, bytes: u64) -> Result<Vec<u8>> {
        let path = path.display();
        let mut contents = Vec::new();
        let mut word = Vec::new();
        let letters = BufReader::new(DecodeReaderBytes::new(text)).bytes();
        for letter in letters.chain([Ok(b'\n')]) {
            let letter = letter.with_context(|| format!("read {path}"))?;
            if !is_separator(letter) {
                word.push(letter);
                if word.len() > MAX_WORD_BYTES {
                    bail!("{path}: a word is longer than the limit of {MAX_WORD_BYTES} bytes");
                }
                continue;
            }
            for number in String::from_utf8_lossy(&word).split_whitespace() {
                contents.extend(self.encode(number).with_context(|| {
                    let shown = escaped(number);
                    format!("{path}: {shown} is not a number of the buffer's type")
                })?);
            }
            word.clear();
            if contents.len() as u64 > bytes {
                break;
            }
        }
        Ok(contents)
    }

    fn to_text(self, bytes: &[u8], width: usize, separator: char) -> String {
        let mut text = String::new();
        for (index, number) in self.numbers(bytes).enumerate() {
            // An f32 printed as an f64 would show digits that it does not have.
            text += &match self {
                Self::F32 => (number as f32).to_string(),
                _ => number.to_string(),
            };
            let ends_line = (index + 1) % width == 0;
            text.push(if ends_line { '\n' } else { separator });
        }
        text
    }

    fn encode(self, word: &str) -> Option<Vec<u8>> {
        Some(match self {
            Self::F32 => word.parse::<f32>().ok()?.to_le_bytes().into(),
            Self::F64 => word.parse::<f64>().ok()?.to_le_bytes().into(),
            Self::I32 => word.parse::<i32>().ok()?.to_le_bytes().into(),
            Self::U32 => word.parse::<u32>().ok()?.to_le_bytes().into(),
            Self::U8 => word.parse::<u8>().ok()?.to_le_bytes().into(),
        })
    }

    fn decode(self, element: &[u8]) -> f64 {
        let mut padded = [0; 8];
        padded[..element.len()].copy_from_slice(element);
        let bits = u64::from_le_bytes(padded);
        match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::I32 => (bits as i32).into(),
            Self::U32 | Self::U8 => bits as f64,
        }
    }

    fn numbers(self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        let elements = bytes.chunks_exact(self.size() as usize);
        elements.map(move |element| self.decode(element))
    }
}

/// The tolerance is absolute for numbers up to 1, and relative for larger ones.
fn is_close(found: f64, expected: f64, tolerance: f64) -> bool {
    if expected.is_nan() {
        return found.is_nan();
    }
    let allowed = tolerance * expected.abs().max(1.0);
    found == expected || (expected.is_finite() && (found - expected).abs() <= allowed)
}

/// A spreadsheet may put its numbers in quotes.
fn is_separator(letter: u8) -> bool {
    letter.is_ascii_whitespace() || b",;\"".contains(&letter)
}

fn is_text(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("txt") || extension.eq_ignore_ascii_case("csv")
}

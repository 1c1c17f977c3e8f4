//! A buffer's contents on the client's side: raw little-endian bytes, or numbers as text in a `.txt` or `.csv` file.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::fs::File;
use std::io::Read;
use std::path::Path;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    F32,
    F64,
    I32,
    U32,
    U8,
}

impl Kind {
    pub fn size(self) -> u64 {
        match self {
            Self::U8 => 1,
            Self::F64 => 8,
            _ => 4,
        }
    }

    fn encode(self, text: &str) -> Option<Vec<u8>> {
        Some(match self {
            Self::F32 => text.parse::<f32>().ok()?.to_le_bytes().into(),
            Self::F64 => text.parse::<f64>().ok()?.to_le_bytes().into(),
            Self::I32 => text.parse::<i32>().ok()?.to_le_bytes().into(),
            Self::U32 => text.parse::<u32>().ok()?.to_le_bytes().into(),
            Self::U8 => text.parse::<u8>().ok()?.to_le_bytes().into(),
        })
    }

    fn numbers(self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        bytes.chunks_exact(self.size() as usize).map(move |number| {
            let bits = number
                .iter()
                .rev()
                .fold(0, |bits, byte| bits << 8 | u64::from(*byte));
            match self {
                Self::F32 => f32::from_bits(bits as u32).into(),
                Self::F64 => f64::from_bits(bits),
                Self::I32 => (bits as i32).into(),
                Self::U32 | Self::U8 => bits as f64,
            }
        })
    }

    pub fn read(self, path: &Path, bytes: u64) -> Result<Vec<u8>> {
        const LONGEST_NUMBER: u64 = 64;
        let most = if is_text(path) {
            bytes.saturating_mul(LONGEST_NUMBER) + 4096
        } else {
            bytes
        };
        let mut contents = Vec::new();
        File::open(path)
            .and_then(|file| file.take(most + 1).read_to_end(&mut contents))
            .with_context(|| format!("read {}", path.display()))?;
        if is_text(path) {
            let text = String::from_utf8_lossy(&contents).into_owned();
            contents.clear();
            for word in text
                .split(|c: char| c.is_whitespace() || c == ',' || c == '\u{feff}')
                .filter(|word| !word.is_empty())
            {
                contents.extend(self.encode(word).with_context(|| {
                    format!(
                        "{}: {word:.32} is not a number of the buffer's type",
                        path.display()
                    )
                })?);
            }
        }
        let wanted = bytes / self.size();
        let found = contents.len() as u64;
        let found = if found > bytes {
            "more".into()
        } else {
            (found / self.size()).to_string()
        };
        ensure!(
            contents.len() as u64 == bytes,
            "{} should hold {wanted} numbers, and holds {found}",
            path.display()
        );
        Ok(contents)
    }

    /// `width` numbers to a line, if it is text.
    pub fn write(self, path: &Path, bytes: &[u8], width: usize) -> Result<()> {
        let word = |(index, number): (usize, f64)| {
            let end = if (index + 1) % width == 0 {
                '\n'
            } else if path.extension() == Some("csv".as_ref()) {
                ','
            } else {
                ' '
            };
            if self == Self::F32 {
                format!("{}{end}", number as f32)
            } else {
                format!("{number}{end}")
            }
        };
        let text = is_text(path).then(|| {
            self.numbers(bytes)
                .enumerate()
                .map(word)
                .collect::<String>()
        });
        std::fs::write(path, text.as_ref().map_or(bytes, String::as_bytes))
            .with_context(|| format!("write {}", path.display()))
    }

    /// Even over -0.5 to 0.5, by Knuth's MMIX generator, which is easy to repeat in any language.
    pub fn random(self, mut state: u64, bytes: u64) -> Result<Vec<u8>> {
        ensure!(
            self == Self::F32 && bytes <= 1 << 30,
            "`random` fills up to 1 GiB of f32"
        );
        let next = |_| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            ((state >> 40) as f32 / (1 << 24) as f32 - 0.5).to_le_bytes()
        };
        Ok((0..bytes / 4).flat_map(next).collect())
    }

    /// The tolerance is absolute up to 1, and relative above.
    pub fn compare(self, found: &[u8], expected: &[u8], tolerance: f64) -> Result<()> {
        let close = |(found, expected): &(f64, f64)| {
            found == expected
                || found.is_nan() && expected.is_nan()
                || expected.is_finite()
                    && (found - expected).abs() <= tolerance * expected.abs().max(1.0)
        };
        ensure!(
            found.len() == expected.len(),
            "the server sent {} bytes, not {}",
            found.len(),
            expected.len()
        );
        match self
            .numbers(found)
            .zip(self.numbers(expected))
            .enumerate()
            .find(|(_, pair)| !close(pair))
        {
            Some((index, (found, expected))) => {
                bail!("number {index} is {found}, and should be {expected}")
            }
            None => Ok(()),
        }
    }
}

fn is_text(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        ["txt", "csv"]
            .iter()
            .any(|text| extension.eq_ignore_ascii_case(text))
    })
}

//! The quantities in a policy, and their spellings.
//!
//! Each has a type of its own, which holds a whole number. Decimals are parsed exactly, with no
//! floats. Letter case and spaces do not matter, except that `B` in a rate means bytes. A spelling
//! that could mean two things is refused, with both offered.

use super::problem::{Fault, fault, quoted};
use std::fmt;
use std::time::Duration;

/// Bits a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BitRate(pub u64);

impl BitRate {
    const MIN: Self = Self(1_000);
    const MAX: Self = Self(10_000_000_000_000);

    pub fn bytes(self) -> u64 {
        self.0 / 8
    }

    pub fn from_bytes(bytes: u64) -> Self {
        Self(bytes.saturating_mul(8))
    }

    /// The bytes that this rate moves in `time`.
    pub fn bytes_in(self, time: Duration) -> u64 {
        (u128::from(self.bytes()) * time.as_nanos() / 1_000_000_000) as u64
    }

    pub fn fraction(self, numerator: u64, denominator: u64) -> Self {
        Self((u128::from(self.0) * u128::from(numerator) / u128::from(denominator)) as u64)
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog10().min(12) / 3;
        let number = format!("{:.3}", self.0 as f64 / 1000f64.powi(power as i32));
        let number = number.trim_end_matches('0').trim_end_matches('.');
        write!(
            f,
            "{number} {}bit/s",
            ["", "k", "M", "G", "T"][power as usize]
        )
    }
}

/// A part of a whole, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Percent(pub u64);

impl Percent {
    pub const ALL: Self = Self(1_000_000);

    /// Gives `None` if the text is not meant as a percentage.
    pub fn parse(text: &str) -> Option<Result<Self, Fault>> {
        let number = text.trim().strip_suffix('%')?;
        Some(match scaled(number.trim(), Self::ALL.0 / 100) {
            Some(millionths) if (1..=Self::ALL.0).contains(&millionths) => Ok(Self(millionths)),
            _ => Err(fault(
                format!("{} is no share", quoted(text)),
                "write over 0% up to 100%",
            )),
        })
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0 as f64 / 1e4)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Fixed(BitRate),
    Share(Percent),
}

impl Rate {
    pub fn of(self, whole: BitRate) -> BitRate {
        match self {
            Self::Fixed(rate) => rate,
            Self::Share(share) => whole.fraction(share.0, Percent::ALL.0),
        }
    }

    pub fn parse(text: &str) -> Result<Self, Fault> {
        match Percent::parse(text) {
            Some(share) => share.map(Self::Share),
            None => bit_rate(text).map(Self::Fixed),
        }
    }
}

/// What a rate's unit counts, after any prefix such as `m`.
enum RateUnit {
    Bits,
    Bytes,
    Ambiguous,
    Unknown,
}

impl RateUnit {
    fn of(lower_case: &str, has_capital_b: bool) -> Self {
        match lower_case {
            "bit" | "bits" | "bit/s" | "bits/s" | "bit/sec" | "bits/sec" => Self::Bits,
            "b/s" | "b/sec" if !has_capital_b => Self::Bits,
            "b/s" | "b/sec" | "byte" | "bytes" | "byte/s" | "bytes/s" => Self::Bytes,
            "bps" | "b" => Self::Ambiguous,
            _ => Self::Unknown,
        }
    }
}

fn bit_rate(text: &str) -> Result<BitRate, Fault> {
    const USUAL_REMEDY: &str = "write a rate such as \"300mbit\", \"1.5 Gbit/s\" or \"30%\"";
    let refuse = |why: &str, remedy: &str| Err(fault(format!("{} {why}", quoted(text)), remedy));
    let (number, unit) = split_unit(text);
    let Some(millionths_times_eight) = scaled(number, 8_000_000) else {
        return refuse("is not a rate", USUAL_REMEDY);
    };
    if unit.is_empty() {
        return refuse("has no unit", USUAL_REMEDY);
    }

    let lower = unit.to_ascii_lowercase();
    let (prefix, scale) = unit_prefix(&lower);
    let if_bits = format!("\"{number}{prefix}bit\"");
    let if_bytes = format!("\"{}{prefix}bit\"", millionths_times_eight as f64 / 1e6);
    match RateUnit::of(&lower[prefix.len()..], unit.contains('B')) {
        RateUnit::Bits => match scaled(number, scale).map(BitRate) {
            Some(rate) if (BitRate::MIN..=BitRate::MAX).contains(&rate) => Ok(rate),
            _ => refuse(
                "is out of range",
                &format!("write from {} to {}", BitRate::MIN, BitRate::MAX),
            ),
        },
        RateUnit::Bytes => refuse("is in bytes", &format!("write it in bits: {if_bytes}")),
        RateUnit::Ambiguous => refuse(
            "is ambiguous, since tc reads it as bytes and people as bits",
            &format!("write {if_bits} for bits or {if_bytes} for bytes"),
        ),
        RateUnit::Unknown => refuse("is not a rate", USUAL_REMEDY),
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(rate) => rate.fmt(f),
            Self::Share(share) => share.fmt(f),
        }
    }
}

/// Splits off the leading number, and returns the rest without its spaces.
fn split_unit(text: &str) -> (&str, String) {
    let text = text.trim();
    let unit_start = text.find(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let (number, unit) = text.split_at(unit_start.unwrap_or(text.len()));
    (number, unit.split_whitespace().collect())
}

/// The prefix that a lower-case unit starts with, and what it multiplies by.
fn unit_prefix(unit: &str) -> (&'static str, u64) {
    let binary = [
        ("ki", 1 << 10),
        ("mi", 1 << 20),
        ("gi", 1 << 30),
        ("ti", 1 << 40),
    ];
    let decimal = [
        ("k", 1_000),
        ("m", 1_000_000),
        ("g", 1_000_000_000),
        ("t", 1_000_000_000_000),
    ];
    binary
        .into_iter()
        .chain(decimal)
        .find(|(prefix, _)| unit.starts_with(prefix))
        .unwrap_or(("", 1))
}

/// A decimal number times `scale`, without the rounding of floats.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.len() > 20 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let value =
        digits.parse::<u128>().ok()? * u128::from(scale) / 10u128.pow(fraction.len() as u32);
    Some(u64::try_from(value).unwrap_or(u64::MAX))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dscp(u8);

#[rustfmt::skip]
const DSCP_NAMES: [(&str, u8); 25] = [
    ("BE", 0), ("DF", 0), ("CS0", 0), ("LE", 1), ("VA", 44), ("EF", 46),
    ("CS1", 8), ("CS2", 16), ("CS3", 24), ("CS4", 32), ("CS5", 40), ("CS6", 48), ("CS7", 56),
    ("AF11", 10), ("AF12", 12), ("AF13", 14), ("AF21", 18), ("AF22", 20), ("AF23", 22),
    ("AF31", 26), ("AF32", 28), ("AF33", 30), ("AF41", 34), ("AF42", 36), ("AF43", 38),
];

impl Dscp {
    pub fn value(self) -> u8 {
        self.0
    }

    pub fn parse(text: &str) -> Result<Self, Fault> {
        let word = text
            .split_whitespace()
            .collect::<String>()
            .to_ascii_uppercase();
        if let Some((_, value)) = DSCP_NAMES.iter().find(|(name, _)| *name == word) {
            return Ok(Self(*value));
        }
        let number = match word.strip_prefix("0X") {
            Some(hex) => u8::from_str_radix(hex, 16),
            None => word.parse(),
        };
        let remedy = match number {
            Ok(value @ 0..64) => return Ok(Self(value)),
            Ok(tos) if tos % 4 == 0 => format!(
                "write 0 to 63; if that is a TOS byte, its DSCP is {}",
                tos / 4
            ),
            _ => "write 0 to 63, or EF, VA, BE, LE, CS0 to CS7 or AF11 to AF43".to_owned(),
        };
        Err(fault(format!("{} is not a DSCP", quoted(text)), remedy))
    }
}

impl fmt::Display for Dscp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DSCP_NAMES.iter().find(|(_, value)| *value == self.0) {
            Some((name, _)) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight(u32);

impl Weight {
    pub fn new(value: i64) -> Result<Self, Fault> {
        match value {
            1..=10_000 => Ok(Self(value as u32)),
            _ => Err(fault(
                format!("{value} is out of range"),
                "write a whole number from 1 to 10000",
            )),
        }
    }

    pub fn get(self) -> u64 {
        self.0.into()
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Bytes(u64),
    Share(Percent),
}

impl Memory {
    const MIN_BYTES: u64 = 1 << 20;
    const MAX_BYTES: u64 = 1 << 50;

    pub fn parse(text: &str) -> Result<Self, Fault> {
        if let Some(share) = Percent::parse(text) {
            return share.map(Self::Share);
        }
        let (number, unit) = split_unit(text);
        let unit = unit.to_ascii_lowercase();
        let (prefix, scale) = unit_prefix(&unit);
        let is_size_unit = !prefix.is_empty() && matches!(&unit[prefix.len()..], "" | "b");
        match scaled(number, scale) {
            Some(bytes @ Self::MIN_BYTES..=Self::MAX_BYTES) if is_size_unit => {
                Ok(Self::Bytes(bytes))
            }
            _ => Err(fault(
                format!("{} is not a size", quoted(text)),
                "write 1 MiB or more, as in \"40GiB\", \"40 GB\" or \"60%\"",
            )),
        }
    }
}

pub fn duration_or_zero(text: &str) -> Result<Duration, Fault> {
    // Without lower case, "80 Ms" and "5M" would be read as months.
    humantime::parse_duration(text.trim().to_lowercase().as_str()).map_err(|_| {
        fault(
            format!("{} is not a length of time", quoted(text)),
            "write one with a unit, as in \"80ms\"",
        )
    })
}

pub fn duration(text: &str) -> Result<Duration, Fault> {
    let duration = duration_or_zero(text)?;
    if duration.is_zero() {
        return Err(fault(
            format!("{} is no time at all", quoted(text)),
            "write more than zero, as in \"80ms\"",
        ));
    }
    Ok(duration)
}

//! What a refused quantity was probably meant to be.
//!
//! Each function gives the likeliest spellings, best first, or none. They are only guesses: `units`
//! offers those that parse, and never acts on one.

use super::number;

/// The prefix that a lower-case unit starts with, and what it multiplies by.
pub fn unit_prefix(unit: &str) -> (&'static str, u64) {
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

/// Spells each reading of the number, given the unit in lower case and without spaces.
fn each(text: &str, spell: impl Fn(f64, &str) -> Vec<String>) -> Vec<String> {
    let (values, unit) = number::readings(text);
    let unit = unit.to_lowercase().split_whitespace().collect::<String>();
    let spellings = values.into_iter().flat_map(|value| spell(value, &unit));
    spellings.collect()
}

/// Splits off a prefix that may be a word, as in "megabits" and "gigs".
fn split_prefix(unit: &str) -> (&'static str, &str) {
    let words = [
        ("kilo", "k"),
        ("mega", "m"),
        ("meg", "m"),
        ("mebi", "mi"),
        ("giga", "g"),
        ("gig", "g"),
        ("gibi", "gi"),
        ("tera", "t"),
    ];
    for (word, prefix) in words {
        if let Some(rest) = unit.strip_prefix(word) {
            return (prefix, rest);
        }
    }
    let (prefix, _) = unit_prefix(unit);
    (prefix, &unit[prefix.len()..])
}

/// A number with no unit may be a fraction, or a number of percent.
fn as_share(value: f64, unit: &str) -> Vec<String> {
    match unit {
        "" if value <= 1.0 => vec![format!("{}%", (value * 1e6).round() / 1e4)],
        "" | "%" | "percent" | "pct" => vec![format!("{value}%")],
        _ => Vec::new(),
    }
}

pub fn shares(text: &str) -> Vec<String> {
    each(text, as_share)
}

pub fn rates(text: &str) -> Vec<String> {
    each(text, |value, unit| {
        let (prefix, rest) = split_prefix(unit);
        let as_bits = format!("{value}{prefix}bit");
        let as_bytes = format!("{}{prefix}bit", value * 8.0);
        match rest {
            _ if unit.is_empty() => bare_rate(value),
            _ if rest.starts_with("byte") => vec![as_bytes],
            _ if rest.starts_with("bit") => vec![as_bits],
            "b/s" | "b/sec" | "b/second" if text.contains('B') => vec![as_bytes],
            "b/s" | "b/sec" | "b/second" => vec![as_bits],
            "b" | "bps" => vec![as_bits, as_bytes],
            // The last two are Ethernet's, as in "100GbE".
            "" | "s" | "/s" | "e" | "be" if !prefix.is_empty() && unit != "ms" => vec![as_bits],
            _ => as_share(value, unit),
        }
    })
}

fn bare_rate(value: f64) -> Vec<String> {
    if value >= 1e9 {
        vec![format!("{}gbit", value / 1e9)]
    } else if value >= 1e6 {
        vec![format!("{}mbit", value / 1e6)]
    } else {
        [vec![format!("{value}mbit")], as_share(value, "")].concat()
    }
}

pub fn sizes(text: &str) -> Vec<String> {
    each(text, |value, unit| {
        let (prefix, rest) = split_prefix(unit);
        let prefix = prefix.to_uppercase().replace('I', "i");
        let in_bytes = matches!(rest, "" | "s" | "b" | "bs" | "byte" | "bytes");
        if !in_bytes {
            as_share(value, unit)
        } else if !prefix.is_empty() {
            vec![format!("{value}{prefix}B")]
        } else if value >= f64::from(1 << 20) {
            vec![format!("{}MiB", (value / f64::from(1 << 20)).round())]
        } else if !unit.is_empty() {
            Vec::new()
        } else if value > 1024.0 {
            vec![format!("{value}MiB")]
        } else {
            [as_share(value, unit), vec![format!("{value}GiB")]].concat()
        }
    })
}

pub fn durations(text: &str) -> Vec<String> {
    let lower = text.trim().to_lowercase();
    // ISO 8601, as in PT5M.
    if let Some(rest) = lower.strip_prefix("pt") {
        return vec![rest.into()];
    }
    let parts: Option<Vec<u32>> = lower.split(':').map(|part| part.parse().ok()).collect();
    match parts.as_deref() {
        Some([hours, minutes, seconds]) => return vec![format!("{hours}h {minutes}m {seconds}s")],
        Some([first, second]) => {
            return vec![format!("{first}m {second}s"), format!("{first}h {second}m")];
        }
        _ => {}
    }
    each(text, |value, unit| {
        let units = match unit.trim_end_matches('.') {
            "" if value < 1.0 => vec!["s"],
            "" => vec!["ms", "s", "m"],
            "\u{3bc}s" => vec!["us"],
            unit if unit.starts_with("micro") => vec!["us"],
            unit if unit.starts_with("milli") || unit.starts_with("msec") => vec!["ms"],
            unit => vec![unit],
        };
        units.iter().map(|unit| format!("{value}{unit}")).collect()
    })
}

/// `word` is in upper case. A DSCP may be in binary or hex, or be named at length.
pub fn dscps(word: &str) -> Vec<String> {
    let word = word.replace(['-', '_', '=', ':'], "");
    let word = word.strip_prefix("DSCP").unwrap_or(&word);
    let bits = word.strip_prefix("0B").unwrap_or(word);
    let guess = match word {
        "DEFAULT" | "BESTEFFORT" => "BE".into(),
        "EXPEDITED" | "EXPEDITEDFORWARDING" => "EF".into(),
        "VOICEADMIT" => "VA".into(),
        "LOWEREFFORT" => "LE".into(),
        _ => match u8::from_str_radix(bits, 2) {
            Ok(value) if bits.len() == 6 => value.to_string(),
            _ => word.split('(').next().unwrap_or_default().into(),
        },
    };
    let is_bare_hex = guess.len() == 2 && guess.contains(char::is_alphabetic);
    let as_hex = is_bare_hex.then(|| format!("0X{guess}"));
    [Some(guess), as_hex].into_iter().flatten().collect()
}

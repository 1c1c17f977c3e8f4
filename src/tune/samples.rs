//! Time series, as Prometheus and `--input` write them, and their smoothing.
//!
//! A sample is a time in seconds and a value. A value of NaN means that there were no requests
//! then, which is what a quantile of an empty histogram gives.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The time constant of the average.
const SMOOTHING_SECONDS: f64 = 30.0;

pub type Sample = (f64, f64);

/// Reads a number, or a list of times and numbers. The result is in order of time.
pub fn parse(json: &Value) -> Result<Vec<Sample>> {
    let Some(pairs) = json.as_array() else {
        return Ok(vec![(0.0, parse_value(json)?)]);
    };
    ensure!(!pairs.is_empty(), "it is empty");
    let mut samples = Vec::new();
    for pair in pairs {
        let time = pair[0].as_f64().context("a sample is [seconds, value]")?;
        let value = pair.get(1).context("a sample has no value")?;
        samples.push((time, parse_value(value)?));
    }
    samples.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    Ok(samples)
}

fn parse_value(json: &Value) -> Result<f64> {
    let number = match json {
        Value::Null => Some(f64::NAN),
        // Prometheus writes its numbers as strings.
        Value::String(text) => text.parse().ok(),
        _ => json.as_f64(),
    };
    let number = number.with_context(|| format!("{:.40} is not a number", json.to_string()))?;
    ensure!(
        number.is_nan() || (0.0..f64::INFINITY).contains(&number),
        "{number} is not a possible reading"
    );
    Ok(number)
}

/// Returns an exponential average over time, or `None` if the last value is NaN.
pub fn smooth(samples: &[Sample]) -> Option<f64> {
    let (_, last_value) = samples.last()?;
    if last_value.is_nan() {
        return None;
    }
    let mut known = samples.iter().filter(|(_, value)| !value.is_nan());
    let &(mut last_time, mut average) = known.next()?;
    for &(time, value) in known {
        let elapsed = (time - last_time).max(0.0);
        let kept = (-elapsed / SMOOTHING_SECONDS).exp();
        average = value + (average - value) * kept;
        last_time = time;
    }
    Some(average)
}

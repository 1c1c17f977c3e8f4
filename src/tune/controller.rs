//! One step of the weight controller.
//!
//! It is a PID controller in incremental form, on the logarithms of error and weight. The weight itself is the
//! integral, so at a bound there is nothing to wind up. Latency against weight is a cliff, flat while the share covers
//! demand and steep beyond, so the weight rises at full speed and falls slowly.

use crate::policy::tuning::Tuning;

/// The dead band, as parts of the SLO.
const COMFORTABLE: f64 = 0.5;
const TIGHT: f64 = 0.9;
/// The dead band around a ratio.
const NEAR: f64 = 1.1;
/// Proportional, integral and derivative gains.
const RISING: [f64; 3] = [0.3, 1.8, 0.05];
const FALLING: [f64; 3] = [0.02, 0.05, 0.0];
const RATIO: [f64; 3] = [0.1, 0.5, 0.02];
const SMOOTHING_SECONDS: f64 = 30.0;

/// Smoothed. `None` is no requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub latency: Option<f64>,
    pub requests: Option<f64>,
    pub steps: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Aim<'a> {
    pub tuning: &'a Tuning,
    /// In seconds.
    pub slo: f64,
    /// From 0 to 1.
    pub max_step: f64,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub weight: u64,
    pub error: f64,
    /// Proportional, integral and derivative. Their sum is the logarithm of the change asked for.
    pub terms: [f64; 3],
    pub reason: String,
}

/// An exponential average of values by time. `None` if the last is NaN.
pub fn smooth(samples: &[(f64, f64)]) -> Option<f64> {
    samples.last().filter(|(_, value)| !value.is_nan())?;
    let blend = |(then, average): (f64, f64), (time, value): (f64, f64)| {
        (
            time,
            value + (average - value) * ((then - time).min(0.0) / SMOOTHING_SECONDS).exp(),
        )
    };
    samples
        .iter()
        .copied()
        .filter(|(_, value)| !value.is_nan())
        .reduce(blend)
        .map(|(_, average)| average)
}

pub fn effective_throughput(requests: f64, latency: f64, slo: f64) -> f64 {
    requests * (1.0 - ((latency - slo) / slo).clamp(0.0, 1.0))
}

/// How far `value` is outside a band, as a logarithm from -1 to 1.
fn outside(value: f64, low: f64, high: f64) -> f64 {
    (value / value.clamp(low, high)).ln().clamp(-1.0, 1.0)
}

/// The error, its gains and its explanation. `None` if there is nothing to steer by.
fn error(Aim { tuning, slo, .. }: Aim, reading: Reading) -> Option<(f64, [f64; 3], String)> {
    let latency = reading.latency?;
    let Some(ratio) = tuning.ratio else {
        let error = outside(latency / slo, COMFORTABLE, TIGHT);
        let reason = format!(
            "latency is {:.0}% of the SLO, and the dead band is {}% to {}%",
            100.0 * latency / slo,
            100.0 * COMFORTABLE,
            100.0 * TIGHT
        );
        return Some((error, if error > 0.0 { RISING } else { FALLING }, reason));
    };
    let effective = effective_throughput(reading.requests.filter(|it| *it > 0.0)?, latency, slo);
    let Some(steps) = reading.steps.filter(|it| *it > 0.0) else {
        return Some((0.0, RATIO, "nothing is training".into()));
    };
    let reason = format!(
        "{effective:.1} effective requests to {steps:.2} steps is {:.1}, and the aim is {ratio}",
        effective / steps
    );
    Some((
        -outside(effective / steps / ratio, 1.0 / NEAR, NEAR),
        RATIO,
        reason,
    ))
}

/// `earlier` is the last error, and the one before.
pub fn step(aim: Aim, weight: u64, earlier: [f64; 2], reading: Reading) -> Step {
    let idle = || {
        if aim.tuning.decays {
            (-1.0, [0.0, 0.1, 0.0], "no requests, so it decays".into())
        } else {
            (0.0, FALLING, "no requests".into())
        }
    };
    let (error, [p, i, d], reason) = error(aim, reading).unwrap_or_else(idle);
    let [last, before] = earlier.map(|error| if error.abs() <= 1.0 { error } else { 0.0 });
    let terms = if error == 0.0 {
        [0.0; 3]
    } else {
        [
            p * (error - last),
            i * error,
            d * (error - 2.0 * last + before),
        ]
    };

    // It moves by at least 1, and never against the error, whatever the past says.
    let now = weight as f64;
    let asked = weight as f64 * terms.iter().sum::<f64>().exp();
    let most = (now * aim.max_step + 1e-9).floor().max(1.0);
    let moved = if error == 0.0 {
        0.0
    } else {
        ((asked - now) * error.signum()).round().clamp(1.0, most) * error.signum()
    };
    Step {
        weight: ((now + moved) as u64).clamp(aim.tuning.min_weight, aim.tuning.max_weight),
        error,
        terms,
        reason,
    }
}

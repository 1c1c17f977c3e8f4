//! A sweep as a terminal chart and as an SVG: latency against training's throughput.

use super::Point;
use std::fmt::Write;

/// The powers of ten that enclose the latencies, which can span several.
fn decades(points: &[Point]) -> (f64, f64) {
    let logs = || points.iter().map(|point| point.p99_ms.max(0.001).log10());
    let low = logs().fold(f64::MAX, f64::min).floor();
    (low, logs().fold(low + 1.0, f64::max).ceil())
}

fn fastest(points: &[Point]) -> f64 {
    points
        .iter()
        .map(|point| point.training_per_second)
        .fold(f64::MIN_POSITIVE, f64::max)
}

fn height(point: &Point, (low, high): (f64, f64)) -> f64 {
    (point.p99_ms.max(0.001).log10() - low) / (high - low)
}

pub fn terminal(points: &[Point], label: &str) -> String {
    const WIDTH: usize = 24;
    let bar = |part: f64| {
        format!(
            "{:WIDTH$}",
            "█".repeat((part * WIDTH as f64).ceil() as usize)
        )
    };
    let mut text = format!(
        "{label}\nWeights  {:36}Training steps a second",
        "Request p99, on a log scale"
    );
    for point in points {
        let latency = bar(height(point, decades(points)));
        let steps = bar(point.training_per_second / fastest(points));
        let p99 = format!("{:.1} ms", point.p99_ms);
        _ = write!(
            text,
            "\n{:>7}  {latency} {p99:10} {steps} {:.2}",
            point.ratio, point.training_per_second
        );
    }
    text
}

pub fn svg(points: &[Point], label: &str) -> String {
    const LEFT: f64 = 80.0;
    const RIGHT: f64 = 600.0;
    const TOP: f64 = 50.0;
    const BOTTOM: f64 = 350.0;
    let (low, high) = decades(points);
    let slowest = points
        .iter()
        .map(|point| point.training_per_second)
        .fold(f64::MAX, f64::min);
    let margin = (fastest(points) - slowest)
        .max(fastest(points) / 10.0)
        .max(0.01)
        / 5.0;
    let from = (slowest - margin).max(0.0);
    let to = fastest(points) + margin;
    let x = |steps: f64| LEFT + (steps - from) / (to - from) * (RIGHT - LEFT);
    let y = |part: f64| BOTTOM - part * (BOTTOM - TOP);

    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 400' font-family='sans-serif' font-size='12'>\n\
         <rect width='640' height='400' fill='white'/>\n",
    );
    let mut lines = String::new();
    let mut text = |x: f64, y: f64, anchor: &str, words: &str| {
        let words = words.replace('&', "&amp;").replace('<', "&lt;");
        _ = writeln!(
            svg,
            "<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>"
        );
    };
    text(340.0, 20.0, "middle", label);
    text(340.0, 388.0, "middle", "Training steps a second");
    text(10.0, 38.0, "start", "Request p99");
    for decade in low as i32..=high as i32 {
        let at = y((f64::from(decade) - low) / (high - low));
        text(
            LEFT - 6.0,
            at + 4.0,
            "end",
            &format!("{} ms", 10f64.powi(decade)),
        );
        _ = writeln!(lines, "<path d='M{LEFT} {at:.1}H{RIGHT}' stroke='#ccc'/>");
    }
    for steps in (0..=4).map(|tick| from + (to - from) * f64::from(tick) / 4.0) {
        text(x(steps), BOTTOM + 18.0, "middle", &format!("{steps:.2}"));
    }
    // Ratios that land on one spot share a label.
    let mut spots: Vec<(f64, f64, String)> = Vec::new();
    for point in points {
        let x = x(point.training_per_second);
        let y = y(height(point, (low, high)));
        match spots
            .last_mut()
            .filter(|spot| (spot.0 - x).abs() < 40.0 && (spot.1 - y).abs() < 12.0)
        {
            Some(spot) => spot.2 += &format!(", {}", point.ratio),
            None => spots.push((x, y, point.ratio.clone())),
        }
        _ = writeln!(
            lines,
            "<circle cx='{x:.1}' cy='{y:.1}' r='4' fill='#1f6fb2'/>"
        );
    }
    spots
        .iter()
        .for_each(|(x, y, ratios)| text(x + 8.0, y + 10.0, "start", ratios));
    let path = points.iter().map(|it| {
        format!(
            "{:.1},{:.1} ",
            x(it.training_per_second),
            y(height(it, (low, high)))
        )
    });
    format!(
        "{svg}{lines}<polyline points='{}' fill='none' stroke='#1f6fb2'/>\n</svg>\n",
        path.collect::<String>()
    )
}

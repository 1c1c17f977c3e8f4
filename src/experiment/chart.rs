//! Draws a sweep, in the terminal and as an SVG: request latency against training's throughput.
//!
//! Latencies can span several powers of ten, so they are drawn on a log scale.

use super::Point;
use std::fmt::Write;

/// The width of a full bar in the terminal.
const BAR_COLUMNS: usize = 24;
/// The edges of the plot within the SVG's 640 by 400.
const LEFT: f64 = 80.0;
const RIGHT: f64 = 600.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 350.0;
const CENTRE: f64 = (LEFT + RIGHT) / 2.0;
const COLOUR: &str = "#1f6fb2";

/// An axis, from its lowest value to its highest.
#[derive(Clone, Copy)]
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    /// Its values are the powers of ten that enclose the latencies.
    fn of_latency(points: &[Point]) -> Self {
        let logs = || points.iter().map(log_latency);
        let low = logs().fold(f64::MAX, f64::min).floor();
        let high = logs().fold(low + 1.0, f64::max).ceil();
        Self { low, high }
    }

    /// It leaves a margin on each side, even when all the points are equal.
    fn of_steps(points: &[Point]) -> Self {
        let fastest = fastest(points);
        let rates = points.iter().map(|point| point.training_per_second);
        let slowest = rates.fold(f64::MAX, f64::min);
        let spread = (fastest - slowest).max(fastest / 10.0).max(0.01);
        let margin = spread / 5.0;
        Self {
            low: (slowest - margin).max(0.0),
            high: fastest + margin,
        }
    }

    /// How far along the axis a value is, from 0 to 1.
    fn fraction(self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }

    fn x(self, value: f64) -> f64 {
        LEFT + self.fraction(value) * (RIGHT - LEFT)
    }

    fn y(self, value: f64) -> f64 {
        BOTTOM - self.fraction(value) * (BOTTOM - TOP)
    }
}

fn log_latency(point: &Point) -> f64 {
    point.p99_ms.max(0.001).log10()
}

/// It is never 0, so it can be divided by.
fn fastest(points: &[Point]) -> f64 {
    let rates = points.iter().map(|point| point.training_per_second);
    rates.fold(f64::MIN_POSITIVE, f64::max)
}

pub fn terminal(points: &[Point], label: &str) -> String {
    let latency_axis = Axis::of_latency(points);
    let latency_title = "Request p99, on a log scale";
    let mut text = format!("{label}\nWeights  {latency_title:36}Training steps a second");
    for point in points {
        let ratio = &point.ratio;
        let p99 = format!("{:.1} ms", point.p99_ms);
        let p99_bar = bar(latency_axis.fraction(log_latency(point)));
        let steps = point.training_per_second;
        let steps_bar = bar(steps / fastest(points));
        _ = write!(
            text,
            "\n{ratio:>7}  {p99_bar} {p99:10} {steps_bar} {steps:.2}"
        );
    }
    text
}

fn bar(fraction: f64) -> String {
    let filled = "█".repeat((fraction * BAR_COLUMNS as f64).ceil() as usize);
    format!("{filled:BAR_COLUMNS$}")
}

pub fn svg(points: &[Point], label: &str) -> String {
    let latency = Axis::of_latency(points);
    let steps = Axis::of_steps(points);
    let mut drawing = Drawing::default();
    drawing.text(CENTRE, 20.0, "middle", label);
    drawing.text(CENTRE, 388.0, "middle", "Training steps a second");
    drawing.text(10.0, 38.0, "start", "Request p99");
    drawing.latency_grid(latency);
    drawing.step_ticks(steps);

    let mut markers = Vec::new();
    for point in points {
        markers.push(Marker {
            x: steps.x(point.training_per_second),
            y: latency.y(log_latency(point)),
            label: point.ratio.clone(),
        });
    }
    drawing.curve(&markers);
    for marker in merge_near(markers) {
        drawing.text(marker.x + 8.0, marker.y + 10.0, "start", &marker.label);
    }
    drawing.finish()
}

struct Marker {
    x: f64,
    y: f64,
    label: String,
}

/// Neighbouring markers whose labels would overlap share one label.
fn merge_near(markers: Vec<Marker>) -> Vec<Marker> {
    let mut merged: Vec<Marker> = Vec::new();
    for marker in markers {
        if let Some(last) = merged.last_mut()
            && (last.x - marker.x).abs() < 40.0
            && (last.y - marker.y).abs() < 12.0
        {
            last.label = format!("{}, {}", last.label, marker.label);
        } else {
            merged.push(marker);
        }
    }
    merged
}

/// The SVG's elements so far.
#[derive(Default)]
struct Drawing {
    texts: String,
    shapes: String,
}

impl Drawing {
    fn text(&mut self, x: f64, y: f64, anchor: &str, words: &str) {
        let words = words.replace('&', "&amp;").replace('<', "&lt;");
        _ = writeln!(
            self.texts,
            "<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>"
        );
    }

    fn latency_grid(&mut self, axis: Axis) {
        for power in axis.low as i32..=axis.high as i32 {
            let y = axis.y(f64::from(power));
            self.text(
                LEFT - 6.0,
                y + 4.0,
                "end",
                &format!("{} ms", 10f64.powi(power)),
            );
            _ = writeln!(
                self.shapes,
                "<path d='M{LEFT} {y:.1}H{RIGHT}' stroke='#ccc'/>"
            );
        }
    }

    fn step_ticks(&mut self, axis: Axis) {
        for quarter in 0..=4 {
            let steps = axis.low + (axis.high - axis.low) * f64::from(quarter) / 4.0;
            self.text(
                axis.x(steps),
                BOTTOM + 18.0,
                "middle",
                &format!("{steps:.2}"),
            );
        }
    }

    fn curve(&mut self, markers: &[Marker]) {
        let mut path = String::new();
        for Marker { x, y, .. } in markers {
            _ = writeln!(
                self.shapes,
                "<circle cx='{x:.1}' cy='{y:.1}' r='4' fill='{COLOUR}'/>"
            );
            _ = write!(path, "{x:.1},{y:.1} ");
        }
        _ = writeln!(
            self.shapes,
            "<polyline points='{path}' fill='none' stroke='{COLOUR}'/>"
        );
    }

    fn finish(self) -> String {
        let Self { texts, shapes } = self;
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 400' \
             font-family='sans-serif' font-size='12'>\n\
             <rect width='640' height='400' fill='white'/>\n\
             {texts}{shapes}</svg>\n"
        )
    }
}

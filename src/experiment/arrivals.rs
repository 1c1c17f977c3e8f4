//! When requests arrive: at random, or as a CSV says.

use super::{Class, Request};
use crate::policy::{Invalid, Place};
use crate::sched::{Nanos, SECOND};
use std::io::Read;
use std::path::Path;

pub const MOST: usize = 5_000_000;
pub const LONGEST: Nanos = 3600 * SECOND;
const MAX_BYTES: u64 = 256 << 20;

/// The urgent classes share `rate` equally.
pub fn poisson(classes: &mut [Class], rate: f64, cost: Nanos, duration: Nanos, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let streams = classes.iter().filter(|class| class.urgent).count();
    for class in classes.iter_mut().filter(|class| class.urgent) {
        let mut time = 0.0;
        let times = std::iter::repeat_with(|| {
            time -= (1.0 - random.f64()).ln() * streams as f64 / rate;
            (time * SECOND as f64) as Nanos
        });
        class.requests = Some(
            times
                .take_while(|time| *time < duration)
                .map(|arrival| Request { arrival, cost })
                .collect(),
        );
    }
}

/// Columns are seconds, then optionally a class and a cost in milliseconds. A header may name them in another order.
/// Time starts at the first arrival. Returns the last.
pub fn replay(classes: &mut [Class], path: &Path, cost: Nanos) -> Result<Nanos, Invalid> {
    let at = |line: u64| Place {
        file: path.display().to_string().into(),
        line: line as usize,
        key: String::new(),
    };
    let mut bytes = Vec::new();
    let mut slurp = |input: &mut dyn Read| input.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    let read = if path == Path::new("-") {
        slurp(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut it| slurp(&mut it))
    };
    read.map_err(|error| {
        at(1).invalid(
            format!("cannot read it: {error}"),
            "give the path of a CSV file",
        )
    })?;
    let first_line = bytes
        .split(|byte| *byte == b'\n')
        .find(|line| !line.starts_with(b"#"))
        .unwrap_or_default();
    let delimiter = [b'\t', b';']
        .into_iter()
        .find(|it| first_line.contains(it))
        .unwrap_or(b',');
    let mut builder = csv::ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter);

    let mut columns = [Some(0), Some(1), Some(2)];
    let mut rows = Vec::new();
    let mut first = true;
    for record in builder.from_reader(&bytes[..]).into_records() {
        let record = record.map_err(|error| {
            at(error.position().map_or(1, |it| it.line()))
                .invalid("this is not UTF-8 text", "save it as UTF-8")
        })?;
        let line = record.position().map_or(1, |position| position.line());
        // Not any `#`, with which a spreadsheet's errors start too.
        if record.iter().all(str::is_empty) || record[0].split(' ').next() == Some("#") {
            continue;
        }
        let named = |name: &str| {
            record
                .iter()
                .position(|field| field.eq_ignore_ascii_case(name))
        };
        if std::mem::take(&mut first) && named("time").is_some() {
            columns = ["time", "class", "cost_ms"].map(named);
            continue;
        }
        if rows.len() == MOST || bytes.len() as u64 > MAX_BYTES {
            return Err(at(line).invalid(
                format!("more than {MOST} arrivals or {} MiB", MAX_BYTES >> 20),
                "replay a part",
            ));
        }
        let fields = columns.map(|column| record.get(column?).filter(|field| !field.is_empty()));
        rows.push(
            row(classes, fields, cost)
                .map_err(|(cause, remedy)| at(line).invalid(cause, remedy))?,
        );
    }
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let origin = rows
        .first()
        .ok_or_else(|| at(1).invalid("it has no arrivals", "write one time in seconds a line"))?
        .0;
    let mut arrival = 0;
    for (seconds, class, cost) in rows {
        arrival = ((seconds - origin) * SECOND as f64).round() as Nanos;
        classes[class]
            .requests
            .get_or_insert_default()
            .push(Request { arrival, cost });
    }
    if arrival > LONGEST {
        Err(at(1).invalid(
            "it spans over an hour",
            "write times in seconds, or replay a part",
        ))
    } else {
        Ok(arrival)
    }
}

fn row(
    classes: &[Class],
    [time, class, cost]: [Option<&str>; 3],
    usual: Nanos,
) -> Result<(f64, usize, Nanos), (&'static str, &'static str)> {
    let number = |text: &str| {
        text.replace(',', ".")
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
    };
    let time = time.and_then(number).ok_or((
        "the time is not a number",
        "write seconds, under a header such as time,class,cost_ms",
    ))?;
    let class = classes
        .iter()
        .position(|known| class.map_or(known.urgent, |name| name == known.name));
    let class = class.ok_or((
        "the policy has no such class",
        "name one of its classes, or give one a latency_slo",
    ))?;
    let cost = cost.map_or(Some(usual), |cost| {
        number(cost)
            .filter(|ms| (0.001..=60_000.0).contains(ms))
            .map(|ms| (ms * 1e6) as Nanos)
    });
    Ok((
        time,
        class,
        cost.ok_or((
            "the cost is out of range",
            "write 0.001 to 60000 milliseconds",
        ))?,
    ))
}

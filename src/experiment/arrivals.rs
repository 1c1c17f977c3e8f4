//! When requests arrive: at random, or as a CSV file says.
//!
//! Both fill in each class's `requests`, in order of arrival.

use super::{Class, Request};
use crate::policy::{Fault, Invalid, Place, fault};
use crate::sched::{Nanos, SECOND};
use csv::StringRecord;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The most arrivals that one experiment may have.
pub const MAX_ARRIVALS: usize = 5_000_000;
/// The longest that one experiment may be.
pub const MAX_DURATION: Nanos = 3600 * SECOND;
const MAX_BYTES: u64 = 256 << 20;

/// Gives the urgent classes Poisson arrivals. They share `rate`, in requests a second, equally.
pub fn poisson(classes: &mut [Class], rate: f64, cost: Nanos, duration: Nanos, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let urgent_classes = classes.iter().filter(|class| class.urgent).count();
    for class in classes.iter_mut().filter(|class| class.urgent) {
        let mut requests = Vec::new();
        let mut seconds = 0.0;
        loop {
            // The gaps of a Poisson process are exponential.
            let gap = -(1.0 - random.f64()).ln();
            seconds += gap * urgent_classes as f64 / rate;
            let arrival = (seconds * SECOND as f64) as Nanos;
            if arrival >= duration {
                break;
            }
            requests.push(Request { arrival, cost });
        }
        class.requests = Some(requests);
    }
}

/// One line of the file.
struct Row {
    seconds: f64,
    class: usize,
    cost: Nanos,
}

/// Which column holds each field.
struct Columns {
    time: usize,
    class: Option<usize>,
    cost_ms: Option<usize>,
}

/// Reads arrivals from a CSV file, and returns the time of the last. Time starts at the first.
///
/// The columns are seconds, then optionally a class and a cost in milliseconds. A header may name
/// them in another order. A row with no cost gets `cost`.
pub fn replay(classes: &mut [Class], path: &Path, cost: Nanos) -> Result<Nanos, Invalid> {
    let whole_file = place(path, None);
    let bytes = read(path).map_err(|error| {
        whole_file.invalid(
            format!("cannot read it: {error}"),
            "give the path of a CSV file",
        )
    })?;
    let mut rows = parse(&bytes, path, classes, cost)?;
    rows.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    let Some(first) = rows.first() else {
        return Err(whole_file.invalid("it has no arrivals", "write one time in seconds a line"));
    };

    let mut arrival = 0;
    for row in &rows {
        arrival = ((row.seconds - first.seconds) * SECOND as f64).round() as Nanos;
        let requests = classes[row.class].requests.get_or_insert_default();
        requests.push(Request {
            arrival,
            cost: row.cost,
        });
    }
    if arrival > MAX_DURATION {
        let remedy = "write times in seconds, or replay a part";
        return Err(whole_file.invalid("it spans over an hour", remedy));
    }
    tracing::info!(path = %path.display(), arrivals = rows.len(), "read the arrivals to replay");
    Ok(arrival)
}

/// With no position it is the first line.
fn place(path: &Path, position: Option<&csv::Position>) -> Place {
    Place {
        file: path.display().to_string().into(),
        line: position.map_or(1, |position| position.line() as usize),
        key: String::new(),
    }
}

/// Reads one byte more than is allowed, so that a file that is too large shows.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(
    bytes: &[u8],
    path: &Path,
    classes: &[Class],
    default_cost: Nanos,
) -> Result<Vec<Row>, Invalid> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(guess_delimiter(bytes))
        .from_reader(bytes);
    let mut header = None;
    let mut rows = Vec::new();
    for record in reader.into_records() {
        let record = record.map_err(|error| {
            place(path, error.position()).invalid("this is not UTF-8 text", "save it as UTF-8")
        })?;
        if is_blank_or_comment(&record) {
            continue;
        }
        let is_first = header.is_none() && rows.is_empty();
        if is_first && let Some(named) = Columns::from_header(&record) {
            header = Some(named);
            continue;
        }
        let here = || place(path, record.position());
        if rows.len() == MAX_ARRIVALS || bytes.len() as u64 > MAX_BYTES {
            let cause = format!(
                "more than {MAX_ARRIVALS} arrivals or {} MiB",
                MAX_BYTES >> 20
            );
            return Err(here().invalid(cause, "replay a part"));
        }
        let columns = header.as_ref().unwrap_or(&Columns::DEFAULT);
        match columns.read_row(&record, classes, default_cost) {
            Ok(row) => rows.push(row),
            Err(fault) => return Err(here().invalid(fault.cause, fault.remedy)),
        }
    }
    Ok(rows)
}

/// A comma is the last choice, since it may also be a decimal mark.
fn guess_delimiter(bytes: &[u8]) -> u8 {
    let mut lines = bytes.split(|byte| *byte == b'\n');
    let first_line = lines
        .find(|line| !line.starts_with(b"#"))
        .unwrap_or_default();
    if first_line.contains(&b'\t') {
        b'\t'
    } else if first_line.contains(&b';') {
        b';'
    } else {
        b','
    }
}

/// A comment starts with `#` as a word of its own, since a spreadsheet's errors start with `#` too.
fn is_blank_or_comment(record: &StringRecord) -> bool {
    record.iter().all(str::is_empty) || record[0].split(' ').next() == Some("#")
}

impl Columns {
    const DEFAULT: Self = Self {
        time: 0,
        class: Some(1),
        cost_ms: Some(2),
    };

    /// A record is a header if it has a field called `time`.
    fn from_header(record: &StringRecord) -> Option<Self> {
        let column = |name| {
            record
                .iter()
                .position(|field| field.eq_ignore_ascii_case(name))
        };
        Some(Self {
            time: column("time")?,
            class: column("class"),
            cost_ms: column("cost_ms"),
        })
    }

    fn read_row(
        &self,
        record: &StringRecord,
        classes: &[Class],
        default_cost: Nanos,
    ) -> Result<Row, Fault> {
        let field = |column: Option<usize>| record.get(column?).filter(|field| !field.is_empty());
        let Some(seconds) = field(Some(self.time)).and_then(parse_number) else {
            let remedy = "write seconds, under a header such as time,class,cost_ms";
            return Err(fault("the time is not a number", remedy));
        };
        let class = match field(self.class) {
            Some(name) => classes.iter().position(|class| class.name == name),
            None => classes.iter().position(|class| class.urgent),
        };
        let Some(class) = class else {
            let remedy = "name one of its classes, or give one a latency_slo";
            return Err(fault("the policy has no such class", remedy));
        };
        let cost = match field(self.cost_ms) {
            Some(text) => parse_cost(text)?,
            None => default_cost,
        };
        Ok(Row {
            seconds,
            class,
            cost,
        })
    }
}

fn parse_cost(text: &str) -> Result<Nanos, Fault> {
    match parse_number(text) {
        Some(ms) if (0.001..=60_000.0).contains(&ms) => Ok((ms * 1e6) as Nanos),
        _ => Err(fault(
            "the cost is out of range",
            "write 0.001 to 60000 milliseconds",
        )),
    }
}

/// The decimal mark may be a comma.
fn parse_number(text: &str) -> Option<f64> {
    let number = text.replace(',', ".").parse::<f64>().ok();
    number.filter(|number| number.is_finite())
}

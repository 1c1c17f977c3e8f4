//! When requests arrive: at random, or as a CSV file says.
//!
//! Both fill in each class's `requests`, in order of arrival.

use super::arrival_file::{self, Defaults, Refusal};
pub use super::arrival_file::{MAX_ARRIVALS, MAX_DURATION};
use super::{Class, Request};
use crate::bounded;
use crate::policy::{Invalid, Place};
use crate::sched::{Nanos, SECOND};
use std::path::Path;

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

pub struct Replayed {
    /// When the last request arrives. Time starts at the first.
    pub last: Nanos,
    /// What was left out of the file.
    pub notes: Vec<String>,
}

/// Reads arrivals from a CSV file. A row with no cost gets `cost`.
pub fn replay(classes: &mut [Class], path: &Path, cost: Nanos) -> Result<Replayed, Invalid> {
    let names: Vec<&str> = classes.iter().map(|class| class.name.as_str()).collect();
    let defaults = Defaults {
        classes: &names,
        class: classes.iter().position(|class| class.urgent),
        cost,
    };
    let arrivals = bounded::open(path, arrival_file::MAX_BYTES)
        .map_err(arrival_file::unreadable)
        .and_then(|input| arrival_file::read(input, defaults))
        .map_err(|refusal| invalid(path, refusal))?;

    let rows = &arrivals.rows;
    let mut arrival = 0;
    for row in rows {
        arrival = ((row.seconds - rows[0].seconds) * SECOND as f64).round() as Nanos;
        let requests = classes[row.class].requests.get_or_insert_default();
        requests.push(Request {
            arrival,
            cost: row.cost,
        });
    }
    tracing::info!(path = %path.display(), arrivals = rows.len(), "read the arrivals to replay");
    let with_path = |note| format!("{}: {note}", path.display());
    Ok(Replayed {
        last: arrival,
        notes: arrivals.notes.iter().map(with_path).collect(),
    })
}

fn invalid(path: &Path, refusal: Refusal) -> Invalid {
    let place = Place {
        file: path.display().to_string().into(),
        line: refusal.line,
        key: String::new(),
    };
    Invalid(vec![place.problem(refusal.fault)])
}

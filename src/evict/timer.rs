//! The process that restores a class once its hold is over.
//!
//! It has no deadline of its own. It watches the hold itself, so it follows one that is extended,
//! cut short, or dropped with its class.

use super::driver::Driver;
use super::evictor::Evictor;
use crate::queue::holds;
use crate::store::Store;
use crate::store::evictions::{self, Stage};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tracing::info;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The pause after a failed restore doubles between these.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

struct Retry {
    at: Instant,
    pause: Duration,
}

/// Returns once nothing restorable is evicted, or another timer is watching.
pub fn keep_watch(store: &Store) -> Result<()> {
    let lock_name = format!("eviction-timer-{}.lock", evictions::pid_namespace());
    // The record is read again after the lock is let go, since a timer that started just before
    // then has left its work to us.
    while !evicted_classes(store)?.is_empty() {
        let Ok(_lock) = store.lock_within(&lock_name, Duration::ZERO) else {
            break;
        };
        watch(store);
    }
    Ok(())
}

fn evicted_classes(store: &Store) -> Result<BTreeSet<String>> {
    let restorable = evictions::current(store)?
        .into_iter()
        .filter(|process| process.state != Stage::Failed);
    Ok(restorable.map(|process| process.class).collect())
}

fn watch(store: &Store) {
    let mut retries = BTreeMap::<String, Retry>::new();
    while let Ok(mut classes) = evicted_classes(store)
        && !classes.is_empty()
    {
        classes.retain(|class| holds::time_left(store, class).is_none());
        retries.retain(|class, _| classes.contains(class));
        for class in classes {
            let pause = match retries.get(&class) {
                Some(retry) if Instant::now() < retry.at => continue,
                Some(retry) => LONGEST_PAUSE.min(2 * retry.pause),
                None => FIRST_PAUSE,
            };
            // What is in the way goes into the record, for `status`.
            if let Err(error) = restore_unless_held(store, &class) {
                info!(
                    class,
                    error = format!("{error:#}"),
                    "could not restore a class"
                );
            }
            let at = Instant::now() + pause;
            retries.insert(class, Retry { at, pause });
        }
        sleep(POLL_INTERVAL);
    }
}

fn restore_unless_held(store: &Store, class: &str) -> Result<()> {
    let mut evictor = Evictor::new(store, Driver::new(None))?;
    // The command that had the lock may have held the class again.
    if holds::time_left(store, class).is_none() {
        info!(class, "restoring a class, since its hold is over");
        evictor.restore(class)?;
    }
    Ok(())
}

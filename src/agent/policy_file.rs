//! `--policy`. It is applied when it changes and not otherwise, so that `rollback` and `remove` stand.

use super::events::Events;
use super::{Event, Part, Shared};
use crate::policy::{Invalid, Source};
use crate::reconcile;
use crate::reconcile::Target;
use anyhow::Result;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Half a file can be a valid policy, so it must read the same twice.
const SETTLE: Duration = Duration::from_millis(100);
const RETRIES: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(300);

pub struct PolicyFile {
    path: PathBuf,
    /// What it last held, or why it could not be read.
    seen: Option<Result<Source, String>>,
    retry: Option<Retry>,
}

/// For a policy that the node refused, perhaps only until a NIC appears or an apply is confirmed.
struct Retry {
    at: Instant,
    wait: Duration,
    /// When the stored policy was applied, unless it was pending. Who applies another meanwhile has the last word.
    over: Option<Option<String>>,
}

impl PolicyFile {
    /// An invalid one is an error only with no good policy to keep.
    pub fn open(shared: &Shared, path: PathBuf) -> Result<Self> {
        let state = shared.store.state().unwrap_or_default();
        if state.current.is_none() {
            Source::read(&path)?.parse()?;
        }
        // A restart is no reason to bring back what was rolled back.
        let rejected = Source::read(&path)
            .ok()
            .filter(|source| state.has_rejected(source));
        if rejected.is_some() {
            let message = &format!(
                "{} was rolled back, so it waits for an edit or SIGHUP",
                path.display()
            );
            (shared.options.log)(&Event::Warning { message });
        }
        Ok(Self {
            path,
            seen: rejected.map(Ok),
            retry: None,
        })
    }

    /// Returns whether it tried to apply the file.
    pub fn follow(&mut self, shared: &Shared, events: &mut Events, forced: bool) -> bool {
        let places = [std::path::absolute(&self.path), self.path.canonicalize()];
        places
            .iter()
            .flatten()
            .filter_map(|it| it.parent())
            .for_each(|folder| _ = events.watch_files(folder));

        let read = || Source::read(&self.path).map_err(|invalid| invalid.to_string());
        let stored = || {
            shared
                .store
                .state()
                .ok()
                .filter(|it| it.pending.is_none())
                .map(|it| Some(it.current?.applied_at))
        };
        let found = read();
        if forced || self.seen.as_ref() != Some(&found) {
            std::thread::sleep(SETTLE);
            if read() != found {
                shared.bell.ring();
                return false;
            }
            (self.seen, self.retry) = (Some(found.clone()), None);
        } else if self
            .retry
            .as_ref()
            .is_none_or(|retry| Instant::now() < retry.at)
        {
            return false;
        } else if self
            .retry
            .take_if(|retry| retry.over.is_some() && retry.over != stored())
            .is_some()
        {
            shared.complain(Part::PolicyFile, []);
            return false;
        }

        let applied = found.map_err(anyhow::Error::msg).and_then(|source| {
            let policy = source.parse()?;
            reconcile::change(
                &shared.store,
                Target::Policy(source, policy, None),
                &shared.options.allowed,
            )
        });
        let wait = self
            .retry
            .take()
            .map_or(RETRIES.start, |retry| (retry.wait * 2).min(RETRIES.end));
        match &applied {
            Ok(outcome) => shared.announce(outcome),
            Err(error) if error.is::<Invalid>() => {}
            Err(_) => {
                self.retry = Some(Retry {
                    at: Instant::now() + wait,
                    wait,
                    over: stored(),
                })
            }
        }
        let kept = |error| {
            format!(
                "{} is not in force, and the last good policy stays: {error:#}",
                self.path.display()
            )
        };
        shared.complain(Part::PolicyFile, applied.err().map(kept));
        true
    }
}

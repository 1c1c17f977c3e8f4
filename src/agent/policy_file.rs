//! Follows the file of `--policy`.
//!
//! The file is applied when it changes and not otherwise, so that a `rollback` or a `remove`
//! stands. A valid policy that the node refuses is tried again, since the cause may pass: a NIC
//! appears, or another apply is confirmed.
//!
//! Under `--confirm-within` each change is a *trial*, which `trial` or the operator confirms. Where
//! a trial stands is read from the stored state, so a restarted agent goes on with it. An edit waits
//! for the trial to end, so the policy to go back to is always one that was confirmed.

use super::shared::{Part, Shared};
use super::singleton::Role;
use super::trial;
use super::wakeups::Wakeups;
use crate::policy::{Invalid, Source};
use crate::reconcile::{self, Outcome, Request};
use crate::store::{State, Store};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tracing::{debug, info};

/// Half a file can be a valid policy, so it must read the same twice, this far apart.
const SETTLE: Duration = Duration::from_millis(100);
const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// The file's text, or why it could not be read.
type Contents = Result<Source, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reload {
    IfChanged,
    Always,
}

pub struct PolicyFile {
    path: PathBuf,
    last_seen: Option<Contents>,
    retry: Option<Retry>,
    role: Role,
    /// What was last reported of the file's trial.
    trial_problem: Option<String>,
}

struct Retry {
    due: Instant,
    backoff: Duration,
    /// Whoever applies another policy after the failure has the last word.
    stored_at_failure: StoredPolicy,
}

/// Tells one stored policy from another.
#[derive(PartialEq)]
enum StoredPolicy {
    /// An apply waits to be confirmed, or the state cannot be read.
    Unsettled,
    Absent,
    AppliedAt(String),
}

impl StoredPolicy {
    fn read(store: &Store) -> Self {
        let Ok(state) = store.state() else {
            return Self::Unsettled;
        };
        if state.pending.is_some() {
            return Self::Unsettled;
        }
        match state.current {
            Some(current) => Self::AppliedAt(current.applied_at),
            None => Self::Absent,
        }
    }
}

impl PolicyFile {
    /// An invalid file is an error only if there is no good policy to keep.
    pub fn open(shared: &Shared, path: PathBuf, role: Role) -> Result<Self> {
        let state = shared.store.state().unwrap_or_default();
        if state.current.is_none() {
            Source::read(&path)?.parse()?;
        }
        // A restart is no reason to bring back what was rolled back.
        let mut last_seen = None;
        if trial::of_file(&state, &path).is_some() {
            last_seen = state.current.map(|applied| Ok(applied.source));
        } else if let Ok(source) = Source::read(&path)
            && state.has_rejected(&source)
        {
            // With trials it is a lasting problem, which `follow` reports.
            if shared.options.confirm_within.is_none() {
                shared.warn(&rolled_back(&path));
            }
            last_seen = Some(Ok(source));
        }
        Ok(Self {
            path,
            last_seen,
            retry: None,
            role,
            trial_problem: None,
        })
    }

    /// Applies the file if it is time to. Returns whether it tried, or has other news.
    pub fn follow(&mut self, shared: &Shared, wakeups: &Wakeups, reload: Reload) -> bool {
        self.watch(wakeups);
        if shared.options.confirm_within.is_none() {
            return self.apply_if_due(shared, reload);
        }
        let mut state = shared.store.state().unwrap_or_default();
        let is_on_trial = trial::of_file(&state, &self.path).is_some();
        let tried = !is_on_trial && self.apply_if_due(shared, reload);
        if tried {
            shared.clear_problems(Part::Evidence);
            shared.trials.ask();
            state = shared.store.state().unwrap_or_default();
        }
        self.report_trial(shared, &state) || tried
    }

    /// Returns whether there was news.
    fn report_trial(&mut self, shared: &Shared, state: &State) -> bool {
        let problem = if trial::of_file(state, &self.path).is_some() {
            let condition = match self.role {
                Role::InCluster => "the node still reaches the API server",
                Role::Standalone => "`gpuwfq confirm` follows",
            };
            let path = self.path.display();
            Some(format!(
                "{path} is on trial, and rolls back unless {condition}"
            ))
        } else if let Some(Ok(source)) = &self.last_seen
            && state.has_rejected(source)
        {
            Some(rolled_back(&self.path))
        } else {
            // After a rollback this stays, since it says why.
            shared.clear_problems(Part::Evidence);
            None
        };
        shared.set_problems(Part::Trial, Vec::from_iter(problem.clone()));
        let has_news = problem != self.trial_problem;
        self.trial_problem = problem;
        has_news
    }

    /// Returns whether it tried.
    fn apply_if_due(&mut self, shared: &Shared, reload: Reload) -> bool {
        let contents = self.read();
        if reload == Reload::Always || self.last_seen.as_ref() != Some(&contents) {
            std::thread::sleep(SETTLE);
            if self.read() != contents {
                debug!("the policy file is still being written");
                shared.waker.wake();
                return false;
            }
            self.last_seen = Some(contents.clone());
            self.retry = None;
        } else if !self.should_retry(shared) {
            return false;
        }
        info!(path = %self.path.display(), "applying the policy file");
        let result = apply(shared, contents);
        self.record(shared, result);
        true
    }

    /// Watches the file's folder and, if it is a symbolic link, its request's.
    fn watch(&self, wakeups: &Wakeups) {
        let paths = [std::path::absolute(&self.path), self.path.canonicalize()];
        for path in paths.iter().flatten() {
            if let Some(folder) = path.parent() {
                _ = wakeups.watch_files(folder);
            }
        }
    }

    fn read(&self) -> Contents {
        Source::read(&self.path).map_err(|invalid| invalid.to_string())
    }

    /// Gives up on the retry if someone has applied another policy since the failure.
    fn should_retry(&mut self, shared: &Shared) -> bool {
        let Some(retry) = &self.retry else {
            return false;
        };
        if Instant::now() < retry.due {
            return false;
        }
        if retry.stored_at_failure != StoredPolicy::Unsettled
            && retry.stored_at_failure != StoredPolicy::read(&shared.store)
        {
            info!("another policy was applied, so the policy file is not tried again");
            self.retry = None;
            shared.clear_problems(Part::PolicyFile);
            return false;
        }
        true
    }

    fn record(&mut self, shared: &Shared, result: Result<Outcome>) {
        let backoff = match self.retry.take() {
            Some(retry) => (retry.backoff * 2).min(MAX_BACKOFF),
            None => INITIAL_BACKOFF,
        };
        match result {
            Ok(outcome) => {
                shared.report_changes(&outcome);
                shared.clear_problems(Part::PolicyFile);
            }
            Err(error) => {
                // Only an edit can help an invalid policy.
                if !error.is::<Invalid>() {
                    self.retry = Some(Retry {
                        due: Instant::now() + backoff,
                        backoff,
                        stored_at_failure: StoredPolicy::read(&shared.store),
                    });
                }
                let path = self.path.display();
                let problem =
                    format!("{path} is not in force, and the last good policy stays: {error:#}");
                shared.set_problems(Part::PolicyFile, vec![problem]);
            }
        }
    }
}

fn rolled_back(path: &Path) -> String {
    let path = path.display();
    format!("{path} was rolled back, so it waits for an edit or SIGHUP")
}

fn apply(shared: &Shared, contents: Contents) -> Result<Outcome> {
    let source = contents.map_err(anyhow::Error::msg)?;
    let policy = source.parse()?;
    let options = &shared.options;
    let timer = match options.confirm_within {
        Some(_) => Some((options.start_timer)()?),
        None => None,
    };
    let request = Request::Apply(source, policy, options.confirm_within);
    let result = reconcile::change(&shared.store, request, &options.allowed);
    if let Some(hand_over) = timer {
        hand_over(&shared.store);
    }
    result
}

//! The process that guards one `apply --confirm-within`, from before its first write.
//!
//! It holds no deadline of its own, and polls the stored one. It must act on a node where anything
//! else may be broken:
//!
//! | Trouble | The timer |
//! |---|---|
//! | The command dies half way | Undoes that half at once |
//! | The lock's holder hangs | Puts the network back without the lock, and the rest once it is free |
//! | `state.json` cannot be read | Waits a little, and then uses the state that it last read |
//! | An attempt fails | Tries again, for as long as the apply is overdue |
//!
//! It has no output, so it stores each trouble for `status` to show.

use super::attempts::{self, Lock};
use crate::gpu::driver::longest_step;
use crate::store::clock::Now;
use crate::store::troubles::TimerTroubles;
use crate::store::{OtherVersion, State, Store, boot_id};
use anyhow::Result;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};
use tracing::info;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// A file that is only being edited or restored is back within this.
const UNREADABLE_GRACE: Duration = Duration::from_secs(2);
/// With no pending apply in memory, the timer waits this long for the file to show one.
const UNREADABLE_LIMIT: Duration = Duration::from_secs(60);
/// This bounds the attempts only while no apply is overdue.
const MAX_FAILURES: u32 = 20;
const MAX_TROUBLES: usize = 8;

/// Returns once nothing is pending. `command` gives the state that the applying command left, and
/// closes when that has finished or died.
pub fn run(store: &Store, command: &Receiver<State>) -> Result<()> {
    let mut timer = Timer {
        store,
        boot_id: boot_id()?,
        state: State::default(),
        unreadable: None,
        command_is_running: true,
        needs_rescue: false,
        failures: 0,
        lock_watch: None,
        troubles: TimerTroubles::default(),
    };
    loop {
        timer.listen_to(command);
        timer.read_state()?;
        if timer.has_finished() {
            return Ok(());
        }
        timer.act();
    }
}

struct Timer<'a> {
    store: &'a Store,
    boot_id: String,
    /// The state as it was last read.
    state: State,
    unreadable: Option<Unreadable>,
    command_is_running: bool,
    /// The node may be between two states, whatever the deadline says.
    needs_rescue: bool,
    /// The attempts that have failed in a row.
    failures: u32,
    lock_watch: Option<LockWatch>,
    troubles: TimerTroubles,
}

struct Unreadable {
    since: Instant,
    cause: String,
}

/// The last sign of life from whoever holds the lock.
struct LockWatch {
    progress: Option<SystemTime>,
    since: Instant,
}

impl Timer<'_> {
    fn listen_to(&mut self, command: &Receiver<State>) {
        while self.command_is_running {
            match command.recv_timeout(POLL_INTERVAL) {
                Ok(state) => self.state = state,
                Err(RecvTimeoutError::Timeout) => return,
                Err(RecvTimeoutError::Disconnected) => {
                    self.command_is_running = false;
                    // Half of a change can cut a node off as well as all of it.
                    self.needs_rescue |= self.may_have_unfinished_change();
                }
            }
        }
    }

    fn may_have_unfinished_change(&self) -> bool {
        match (self.store.boot(), self.store.state()) {
            (Ok(boot), Ok(state)) => boot.unfinished(&state).is_some(),
            (Ok(boot), Err(_)) => boot.journal.is_some(),
            (Err(_), _) => true,
        }
    }

    /// Fails only if another release has taken the state over.
    fn read_state(&mut self) -> Result<()> {
        let cause = match self.store.state() {
            Ok(state) if state.generation == 0 && self.state.pending.is_some() => {
                format!(
                    "state.json is missing from {}",
                    self.store.state_dir.display()
                )
            }
            Ok(state) => {
                self.state = state;
                self.unreadable = None;
                return Ok(());
            }
            Err(error) if error.is::<OtherVersion>() => return Err(error),
            Err(error) => format!("{error:#}"),
        };
        if self.unreadable.is_none() {
            self.record(cause.clone());
            let since = Instant::now();
            self.unreadable = Some(Unreadable { since, cause });
        }
        Ok(())
    }

    fn is_overdue(&self) -> bool {
        self.state.is_overdue(&self.boot_id, Now::read())
    }

    fn has_finished(&self) -> bool {
        if self.command_is_running {
            return false;
        }
        // Without its folders, this instance of gpuwfq is gone.
        if !self.store.state_dir.exists() && !self.store.run_dir.exists() {
            return true;
        }
        if self.state.pending.is_some() {
            return false;
        }
        match &self.unreadable {
            Some(unreadable) => unreadable.since.elapsed() > UNREADABLE_LIMIT,
            None => !self.needs_rescue,
        }
    }

    fn act(&mut self) {
        let unreadable = self.unreadable.as_ref();
        let waits_for_file = unreadable.is_some_and(|file| file.since.elapsed() < UNREADABLE_GRACE);
        let has_work = self.is_overdue() || (self.needs_rescue && !self.command_is_running);
        let is_due = has_work && !waits_for_file;
        if !is_due && !self.command_is_running {
            return sleep(self.time_to_next_poll());
        }
        match self.store.try_lock(POLL_INTERVAL) {
            Ok(Some(lock)) => {
                self.lock_watch = None;
                if is_due {
                    let result = self.rescue();
                    drop(lock);
                    self.count(result);
                }
            }
            Ok(None) => {
                if self.lock_holder_hangs() {
                    self.bypass_lock("a gpuwfq that holds the lock hangs; see `lslocks`".into());
                }
            }
            Err(error) if is_due => {
                self.bypass_lock(format!("{error:#}"));
                self.count(Err(error));
            }
            Err(_) => {}
        }
    }

    fn time_to_next_poll(&self) -> Duration {
        let pending = self.state.pending.as_ref();
        match pending.map(|pending| pending.time_left_at(&self.boot_id, Now::read())) {
            Some(left) if !left.is_zero() => left.min(POLL_INTERVAL),
            _ => POLL_INTERVAL,
        }
    }

    /// The caller holds the lock.
    fn rescue(&mut self) -> Result<()> {
        info!(overdue = self.is_overdue(), "taking the node back");
        self.read_state()?;
        self.stand_in_for_unreadable_state()?;
        for trouble in attempts::rescue(self.store)?.troubles {
            self.record(trouble);
        }
        Ok(())
    }

    fn stand_in_for_unreadable_state(&self) -> Result<()> {
        if let Some(unreadable) = &self.unreadable
            && unreadable.since.elapsed() >= UNREADABLE_GRACE
            && self.state.generation > 0
        {
            _ = self.store.back_up_damaged_state();
            self.store.save_stand_in(&self.state, &unreadable.cause)?;
        }
        Ok(())
    }

    /// After a failure, this waits before it returns.
    fn count(&mut self, attempt: Result<()>) {
        let Err(error) = attempt else {
            self.needs_rescue = false;
            self.failures = 0;
            return;
        };
        self.record(format!("{error:#}"));
        self.failures += 1;
        if self.failures >= MAX_FAILURES {
            self.needs_rescue = false;
        }
        let interval = POLL_INTERVAL.saturating_mul(2u32.saturating_pow(self.failures));
        sleep(interval.min(LONGEST_RETRY_INTERVAL));
    }

    /// Is true once for each stretch without progress that is longer than any step.
    fn lock_holder_hangs(&mut self) -> bool {
        let progress = self.store.progress().last_noted();
        let hangs = match &self.lock_watch {
            Some(watch) if watch.progress == progress => {
                if watch.since.elapsed() < longest_step() {
                    return false;
                }
                true
            }
            _ => false,
        };
        let since = Instant::now();
        self.lock_watch = Some(LockWatch { progress, since });
        hangs
    }

    fn bypass_lock(&mut self, cause: String) {
        info!(cause, "putting the network back without the lock");
        self.needs_rescue = true;
        let result = self
            .stand_in_for_unreadable_state()
            .and_then(|()| attempts::put_network_back(self.store, Lock::Bypassed));
        self.record(cause);
        if let Err(error) = result {
            self.record(format!("{error:#}"));
        }
    }

    fn record(&mut self, trouble: String) {
        info!(trouble, "met trouble");
        let troubles = &mut self.troubles.troubles;
        if troubles.contains(&trouble) || troubles.len() == MAX_TROUBLES {
            return;
        }
        troubles.push(trouble);
        // Writing would make the folder again, and the timer would not see that it had gone.
        if self.store.run_dir.exists() {
            _ = self.store.save_timer_troubles(&self.troubles);
        }
    }
}

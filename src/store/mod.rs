//! The state and run folders: the stored policy, the lock and the journal.

pub mod evictions;
pub mod files;
pub mod heartbeat;
pub mod tuned;

use crate::gpu::ledger::Ledger;
use crate::policy::pods::Pod;
use crate::policy::{Policy, Source};
use crate::queue::holds::Preemptions;
use crate::reconcile::pending::{Lapse, Pending};
use crate::reconcile::weights::Overrides;
use crate::store::evictions::Evictions;
pub use crate::store::files::{Damaged, make_dir};
use crate::store::files::{read, write, write_as, write_error};
use crate::store::heartbeat::Heartbeat;
use crate::store::tuned::Tuned;
use crate::workload::{Assigned, Members};
use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

pub const STATE_FILE: &str = "state.json";
pub const ASSIGNED_FILE: &str = "assigned.json";
/// In a folder of its own, for pods to mount.
const MEMBERS_FILE: &str = "pods/members.json";
const HISTORY: usize = 10;
const LOCK_PATIENCE: Duration = Duration::from_secs(120);

/// `state.json`: what outlives a reboot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// Rises with each write, which tells a finished change's journal from an interrupted one's.
    pub generation: u64,
    pub current: Option<Applied>,
    /// Oldest first. `None` is a time when no policy was applied.
    pub history: Vec<Option<Applied>>,
    #[serde(default)]
    pub overrides: Overrides,
    /// `current` waits to be confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// The last apply was rolled back for want of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lapse: Option<Lapse>,
    /// A hash of the text that the last change rolled back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applied {
    #[serde(flatten)]
    pub source: Source,
    pub applied_at: String,
}

impl State {
    pub fn policy(&self) -> Result<Option<Policy>> {
        let parsed = self
            .current
            .as_ref()
            .map(|applied| applied.source.parse())
            .transpose();
        parsed.map_err(|invalid| {
            anyhow!("this gpuwfq cannot read the stored policy ({invalid}); apply another")
        })
    }

    pub fn advanced_to(&self, source: Option<Source>) -> Self {
        let applied_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let mut history = self.history[self.history.len().saturating_sub(HISTORY - 1)..].to_vec();
        history.push(self.current.clone());
        Self {
            generation: self.generation + 1,
            current: source.map(|source| Applied { source, applied_at }),
            history,
            ..Self::default()
        }
    }

    pub fn has_rejected(&self, source: &Source) -> bool {
        self.rejected == Some(hash(source))
    }

    pub fn rolled_back(&self) -> Option<Self> {
        let (current, history) = self.history.split_last()?;
        Some(Self {
            generation: self.generation + 1,
            current: current.clone(),
            history: history.to_vec(),
            rejected: self.current.as_ref().map(|applied| hash(&applied.source)),
            ..Self::default()
        })
    }
}

fn hash(source: &Source) -> String {
    format!("{:016x}", crate::sched::key(source.text.as_bytes()))
}

/// `boot.json`: what we know of this boot's kernel. It is written before the changes that it describes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    boot_id: String,
    /// A clsact has no mark of its own to say who added it.
    pub clsacts: BTreeSet<u32>,
    pub journal: Option<Journal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub pid: u32,
    /// That of the state that the change began from.
    pub generation: u64,
    pub steps: Vec<String>,
    /// It only mended drift, so it is nothing for `rollback` to undo.
    #[serde(default)]
    pub mends: bool,
}

impl Boot {
    pub fn id(&self) -> &str {
        &self.boot_id
    }

    pub fn unfinished(&self, state: &State) -> Option<&Journal> {
        self.journal
            .as_ref()
            .filter(|journal| journal.generation == state.generation)
    }
}

/// For what ends with the boot, in case the run folder does not.
#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    boot_id: String,
    #[serde(flatten)]
    body: T,
}

/// `pods.json`, oldest address first.
#[derive(Default, Serialize, Deserialize)]
struct Pods<T> {
    pods: T,
}

pub struct Store {
    pub state_dir: PathBuf,
    pub run_dir: PathBuf,
}

impl Store {
    pub fn from_env() -> Self {
        let dir = |name, default: &str| {
            std::env::var_os(name)
                .filter(|dir| !dir.is_empty())
                .unwrap_or(default.into())
        };
        Self {
            state_dir: dir("GPUWFQ_STATE_DIR", "/var/lib/gpuwfq").into(),
            run_dir: dir("GPUWFQ_RUN_DIR", "/run/gpuwfq").into(),
        }
    }

    /// Held until the file is dropped or the process dies. Only its owner can open it, so no user can block us.
    pub fn lock(&self) -> Result<File> {
        self.lock_named("lock")
    }

    pub fn lock_named(&self, name: &str) -> Result<File> {
        self.lock_within(name, LOCK_PATIENCE)
    }

    pub fn lock_within(&self, name: &str, patience: Duration) -> Result<File> {
        let path = self.run_dir.join(name);
        let open = || {
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&path)
        };
        let file = make_dir(&self.run_dir)
            .and_then(|()| open())
            .map_err(|error| write_error(&path, error))?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(format!("lock {}", path.display()));
                }
                Err(_) if start.elapsed() < patience => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(_) => bail!(
                    "lock {}: another gpuwfq has held it for {patience:?}; see `lslocks`",
                    path.display()
                ),
            }
        }
    }

    fn state_path(&self) -> PathBuf {
        self.state_dir.join(STATE_FILE)
    }

    pub fn state(&self) -> Result<State> {
        Ok(read(&self.state_path())?.unwrap_or_default())
    }

    pub fn save_state(&self, state: &State) -> Result<()> {
        write(&self.state_path(), state)
    }

    pub fn keep_damaged_state(&self) -> Result<()> {
        let aside = self.state_path().with_extension("json.damaged");
        fs::copy(self.state_path(), &aside)
            .map(drop)
            .map_err(|error| write_error(&aside, error))
    }

    pub fn boot(&self) -> Result<Boot> {
        let boot_id = boot_id()?;
        match read::<Boot>(&self.run_dir.join("boot.json")) {
            Ok(Some(boot)) if boot.boot_id == boot_id => Ok(boot),
            // Only a power cut can damage it, and then it describes a kernel that is gone.
            Err(error) if !error.is::<Damaged>() => Err(error),
            _ => Ok(Boot {
                boot_id,
                ..Boot::default()
            }),
        }
    }

    /// `gpus.json`. Like `boot.json`, it is written before the changes that it describes.
    pub fn ledger(&self, boot: &Boot) -> Result<Ledger> {
        Ok(read::<Ledger>(&self.state_dir.join("gpus.json"))?
            .unwrap_or_default()
            .in_boot(&boot.boot_id))
    }

    /// For a reader that can do without it.
    pub fn readable_ledger(&self) -> Ledger {
        self.boot()
            .and_then(|boot| self.ledger(&boot))
            .unwrap_or_default()
    }

    pub fn save_ledger(&self, ledger: &Ledger) -> Result<()> {
        write(&self.state_dir.join("gpus.json"), ledger)
    }

    pub fn fresh_ledger(boot: &Boot) -> Ledger {
        Ledger::default().in_boot(&boot.boot_id)
    }

    /// Only a count, so a damaged one starts again.
    pub fn preemptions(&self) -> Result<Preemptions> {
        match read(&self.state_dir.join("preemptions.json")) {
            Err(error) if error.is::<Damaged>() => Ok(Preemptions::default()),
            found => Ok(found?.unwrap_or_default()),
        }
    }

    pub fn save_preemptions(&self, preemptions: &Preemptions) -> Result<()> {
        write(&self.state_dir.join("preemptions.json"), preemptions)
    }

    pub fn tuned(&self) -> Result<Tuned> {
        Ok(read(&self.state_dir.join("tune.json"))?.unwrap_or_default())
    }

    pub fn save_tuned(&self, tuned: &Tuned) -> Result<()> {
        write(&self.state_dir.join("tune.json"), tuned)
    }

    pub fn save_boot(&self, boot: &Boot) -> Result<()> {
        write_as(&self.run_dir.join("boot.json"), boot, false, 0o644)
    }

    fn read_stamped<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        match read::<Stamped<T>>(&self.run_dir.join(name)) {
            Ok(Some(found)) if found.boot_id == boot_id()? => Ok(found.body),
            Err(error) if !error.is::<Damaged>() => Err(error),
            _ => Ok(T::default()),
        }
    }

    fn write_stamped(&self, name: &str, body: &impl Serialize, mode: u32) -> Result<()> {
        write_as(
            &self.run_dir.join(name),
            &Stamped {
                boot_id: boot_id()?,
                body,
            },
            false,
            mode,
        )
    }

    /// `None` for other users than the agent's, since it names every tenant's pods.
    pub fn pods(&self) -> Result<Option<Vec<Pod>>> {
        match self.read_stamped::<Pods<_>>("pods.json") {
            Err(error)
                if error.downcast_ref().map(io::Error::kind)
                    == Some(ErrorKind::PermissionDenied) =>
            {
                Ok(None)
            }
            found => Ok(Some(found?.pods)),
        }
    }

    pub fn save_pods(&self, pods: &[Pod]) -> Result<()> {
        self.write_stamped("pods.json", &Pods { pods }, 0o600)
    }

    pub fn assigned(&self) -> Result<Assigned> {
        self.read_stamped(ASSIGNED_FILE)
    }

    pub fn save_assigned(&self, assigned: &Assigned) -> Result<()> {
        self.write_stamped(ASSIGNED_FILE, assigned, 0o644)
    }

    pub fn members(&self) -> Result<Members> {
        self.read_stamped(MEMBERS_FILE)
    }

    pub fn save_members(&self, members: &Members) -> Result<()> {
        self.write_stamped(MEMBERS_FILE, members, 0o644)
    }

    pub fn evictions(&self) -> Result<Evictions> {
        self.read_stamped("evictions.json")
    }

    pub fn save_evictions(&self, evictions: &Evictions) -> Result<()> {
        self.write_stamped("evictions.json", evictions, 0o644)
    }

    pub fn heartbeat(&self) -> Result<Heartbeat> {
        self.read_stamped("agent.json")
    }

    pub fn save_heartbeat(&self, heartbeat: &Heartbeat) -> Result<()> {
        self.write_stamped("agent.json", heartbeat, 0o644)
    }
}

fn boot_id() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .context("read the boot id")?
        .trim()
        .into())
}

//! Keeps the applied policy true. It only decides when to look; every change is `reconcile`'s, as any command's is.

mod child;
mod chores;
mod events;
mod http;
mod kubernetes;
mod policy_file;
mod roster;
mod seat;

use crate::policy::pods::Pod;
use crate::policy::{cgroups, kubelet};
use crate::reconcile;
use crate::reconcile::Disruption;
use crate::reconcile::Outcome;
use crate::reconcile::Target;
use crate::reconcile::plan::Change;
use crate::reconcile::weights;
use crate::store::Store;
use crate::store::heartbeat::{self, Heartbeat, Report};
use anyhow::{Context, Result};
pub use chores::survey_gpus;
use events::{Bell, Events};
use policy_file::PolicyFile;
use roster::Roster;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9746";
/// Attaching by tcx raises no event, and a CNI does it soon after making a veth.
const SECOND_LOOK: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(25);

pub struct Options {
    pub policy: Option<PathBuf>,
    /// For that file only.
    pub allowed: Vec<Disruption>,
    pub node_name: Option<String>,
    pub listen: Option<SocketAddr>,
    pub tune_every: Option<Duration>,
    pub log: Box<dyn Fn(&Event) + Send + Sync>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event<'a> {
    Listening { address: SocketAddr },
    Changed { changes: &'a [Change] },
    Warning { message: &'a str },
    Cleared { message: &'a str },
}

/// What has something to complain of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Node,
    Warnings,
    Watches,
    PolicyFile,
    Kubernetes,
    Gpus,
    Tune,
}

/// Between the threads.
struct Shared {
    store: Store,
    options: Options,
    bell: Bell,
    roster: Mutex<Roster>,
    complaints: Mutex<BTreeMap<Part, Vec<String>>>,
    heartbeat: Mutex<Heartbeat>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    /// Replaces a part's complaints. Each is logged when it starts and when it ends.
    fn complain(&self, part: Part, now: impl IntoIterator<Item = String>) {
        let now: Vec<String> = now.into_iter().collect();
        let before = lock(&self.complaints)
            .insert(part, now.clone())
            .unwrap_or_default();
        now.iter()
            .filter(|it| !before.contains(it))
            .for_each(|message| (self.options.log)(&Event::Warning { message }));
        if now.is_empty() && part != Part::Warnings {
            before
                .iter()
                .for_each(|message| (self.options.log)(&Event::Cleared { message }));
        }
    }

    fn announce(&self, outcome: &Outcome) {
        if outcome.changed {
            (self.options.log)(&Event::Changed {
                changes: &outcome.changes,
            });
        }
    }

    fn node_name(&self) -> String {
        self.options
            .node_name
            .clone()
            .unwrap_or_else(crate::tune::node_name)
    }

    fn beat(&self, kubernetes: Option<bool>) {
        // A controller with no readings leaves the policy true.
        let counts = |part: &Part| !matches!(part, Part::Warnings | Part::Tune);
        let problems = lock(&self.complaints)
            .iter()
            .filter(|it| counts(it.0))
            .flat_map(|it| it.1.clone())
            .collect();
        let report = Report {
            kubernetes,
            problems,
        };
        let mut last = lock(&self.heartbeat);
        if report != last.report || last.at == 0 || last.age() > heartbeat::PERIOD / 2 {
            *last = Heartbeat {
                at: crate::sched::shared::now(),
                report,
            };
            _ = self.store.save_heartbeat(&last);
        }
    }
}

/// Returns after SIGTERM or SIGINT, or for another agent to take over, leaving the node as it is.
pub fn run(store: Store, options: Options) -> Result<()> {
    let in_cluster = kubernetes::is_configured(options.node_name.is_some());
    let message = "standing by while an agent that watches Kubernetes runs";
    // Kept until the process ends, as its port is.
    std::mem::forget(seat::take(&store, in_cluster, || {
        (options.log)(&Event::Warning { message })
    })?);
    let (mut events, bell) = Events::open(&store)?;
    // Until the API server answers, the pods are those that the last agent knew.
    let saved = store.pods()?.unwrap_or_default();
    let roster = Roster::starting_with(saved.clone()).into();
    let (complaints, heartbeat) = Default::default();
    let shared = Arc::new(Shared {
        store,
        options,
        bell,
        roster,
        complaints,
        heartbeat,
    });
    let mut file = shared
        .options
        .policy
        .clone()
        .map(|path| PolicyFile::open(&shared, path))
        .transpose()?;

    let address = shared.options.listen.unwrap_or(DEFAULT_ADDRESS.parse()?);
    match TcpListener::bind(address).with_context(|| format!("listen on {address}")) {
        Ok(listener) => {
            (shared.options.log)(&Event::Listening {
                address: listener.local_addr()?,
            });
            start(&shared, "http", |shared| http::serve(shared, listener))?;
        }
        Err(error) if shared.options.listen.is_some() => return Err(error),
        Err(error) => (shared.options.log)(&Event::Warning {
            message: &format!("{error:#}; choose another with --listen"),
        }),
    }
    if in_cluster {
        start(&shared, "kubernetes", kubernetes::watch)?;
    }
    start(&shared, "chores", chores::keep_up)?;

    let mut keeper = Keeper {
        shared: &shared,
        saved,
        in_cluster,
        due: Instant::now(),
        retry: FIRST_RETRY,
    };
    loop {
        let woken = events.wait(keeper.due)?;
        let displaced = !in_cluster && seat::is_claimed(&shared.store);
        if displaced {
            (shared.options.log)(&Event::Warning {
                message: "an agent that watches Kubernetes is taking over",
            });
        }
        if woken.stop || displaced {
            // Never released, so that no other thread is in the middle of a change when the process ends.
            std::mem::forget(shared.store.lock());
            _ = shared.store.save_heartbeat(&Heartbeat::default());
            return Ok(());
        }
        let began = Instant::now();
        let reloaded = file
            .as_mut()
            .is_some_and(|file| file.follow(&shared, &mut events, woken.hangup));
        if reloaded || woken.node || began >= keeper.due {
            let pause = keeper.look(&mut events, woken.links);
            // Resting as long as we worked batches a burst of events, and lets other commands have the lock.
            events.rest(
                pause.unwrap_or(began.elapsed().clamp(Duration::from_millis(6), SECOND_LOOK)),
            )?;
        }
    }
}

/// A thread that ends takes the agent with it, so that its supervisor starts a whole one.
fn start(
    shared: &Arc<Shared>,
    name: &str,
    work: impl FnOnce(Arc<Shared>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let shared = shared.clone();
    let thread = std::thread::Builder::new().name(name.into());
    let work = move || {
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(shared.clone())));
        if let Ok(Err(error)) = ended {
            (shared.options.log)(&Event::Warning {
                message: &format!("the agent stops: {error:#}"),
            });
        }
        let _no_change_under_way = shared.store.lock();
        std::process::exit(1)
    };
    thread
        .spawn::<_, ()>(work)
        .map(drop)
        .with_context(|| format!("start the {name} thread"))
}

struct Keeper<'a> {
    shared: &'a Shared,
    /// What `pods.json` holds.
    saved: Vec<Pod>,
    in_cluster: bool,
    /// When to look even if nothing happens.
    due: Instant,
    retry: Duration,
}

impl Keeper<'_> {
    /// After a failure, returns how long to leave the node alone: undoing raises events of its own.
    fn look(&mut self, events: &mut Events, links_changed: bool) -> Option<Duration> {
        self.due = Instant::now()
            + if links_changed {
                SECOND_LOOK
            } else {
                heartbeat::PERIOD
            };
        let listed = lock(&self.shared.roster).is_current();
        let pause = match self.mend(events) {
            Ok(outcome) => {
                self.shared.announce(&outcome);
                self.shared.complain(
                    Part::Warnings,
                    outcome.warnings.into_iter().skip(outcome.obstacles.len()),
                );
                self.shared.complain(Part::Node, outcome.obstacles);
                self.retry = FIRST_RETRY;
                None
            }
            Err(error) => {
                self.shared.complain(Part::Node, [format!("{error:#}")]);
                (self.due, self.retry) = (Instant::now(), (self.retry * 2).min(heartbeat::PERIOD));
                Some(self.retry)
            }
        };
        self.shared.beat(self.in_cluster.then_some(listed));
        pause
    }

    fn mend(&mut self, events: &mut Events) -> Result<Outcome> {
        let store = &self.shared.store;
        let state = store.state()?;
        let boot = store.boot()?;
        let root = cgroups::root().ok();
        let policy = state.policy()?;
        let mut folders = BTreeSet::new();
        if let Some(root) = &root {
            folders.extend(
                policy
                    .iter()
                    .flat_map(|policy| cgroups::nurseries(policy, root)),
            );
            folders.extend(
                store
                    .assigned()?
                    .cgroups
                    .iter()
                    .filter_map(|it| Some(root.join(it.cgroup.parent()?))),
            );
        }
        if let Some(root) = root.filter(|_| self.in_cluster) {
            let tree = kubelet::Tree::read(&root);
            lock(&self.shared.roster).note_cgroups(&tree);
            folders.extend(tree.searched);
        }
        let watched = events.watch_cgroups(&folders);
        // What appeared in a folder just before it was watched raised no event.
        if watched.as_ref().is_ok_and(|any_new| *any_new) {
            self.due = Instant::now();
        }
        self.shared.complain(
            Part::Watches,
            watched.err().map(|error| format!("{error:#}")),
        );

        let pods = lock(&self.shared.roster).pods().to_vec();
        if pods != self.saved {
            store.save_pods(&pods)?;
            self.saved = pods;
        }
        let outcome = reconcile::change(store, Target::Mend { gpus: false }, &[])?;
        let expiries = state
            .overrides
            .values()
            .filter_map(|it| it.until?.checked_sub(weights::unix_millis()));
        let deadline = state
            .pending
            .map(|pending| pending.time_left(&boot))
            .filter(|left| !left.is_zero());
        let soonest = expiries.map(Duration::from_millis).chain(deadline).min();
        self.due = soonest.map_or(self.due, |time| {
            self.due.min(Instant::now() + time.min(heartbeat::PERIOD))
        });
        Ok(outcome)
    }
}

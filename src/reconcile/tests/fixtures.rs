//! Small policies and requests, and a stored state that requests can be played on.

use crate::policy::{Policy, Source};
use crate::reconcile::load::Stored;
use crate::reconcile::request::Request;
use crate::reconcile::transition::{self, Transition};
use crate::reconcile::weights::Edit;
use crate::store::clock::Now;
use crate::store::{Boot, Journal};
use anyhow::Result;
use proptest::test_runner::{Config, RngSeed};
use std::time::Duration;

pub const LINK: &str = "[[link]]\ninterface = 'eth0'\nrate = '1gbit'\n";
pub const GPU: &str = "[[gpu]]\ndevices = [0]\nmig = false\n";
pub const MINUTE: Duration = Duration::from_secs(60);

/// Every run tries the same cases.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x6770),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Class `a` has this weight, and class `b` has 10. `rest` follows them.
pub fn source(weight: u64, rest: &str) -> Source {
    Source {
        name: "policy.toml".into(),
        text: format!(
            "version = 1\ndefault_class = 'b'\n\
             class.a = {{ weight = {weight}, dscp = 'EF' }}\n\
             class.b = {{ weight = 10, dscp = 'BE' }}\n{rest}"
        ),
    }
}

pub fn policy(weight: u64, rest: &str) -> Policy {
    source(weight, rest).parse().unwrap()
}

pub fn apply(weight: u64, rest: &str) -> Request {
    Request::Apply(source(weight, rest), policy(weight, rest), None)
}

/// An apply that must be confirmed within a minute.
pub fn apply_pending(weight: u64, rest: &str) -> Request {
    Request::Apply(source(weight, rest), policy(weight, rest), Some(MINUTE))
}

pub fn edit(class: &str, weight: Option<u64>, lasts: Option<Duration>) -> Edit {
    Edit {
        class: class.into(),
        weight,
        by: "user root".into(),
        lasts,
    }
}

pub fn set_weight(class: &str, weight: u64, lasts: Option<Duration>) -> Request {
    Request::Weights(vec![edit(class, Some(weight), lasts)])
}

/// The stored files and the clocks of a node on which every change succeeds.
#[derive(Clone, Debug)]
pub struct World {
    pub stored: Stored,
    pub now: Now,
}

impl World {
    pub fn new() -> Self {
        Self {
            stored: Stored {
                boot: Boot::new("first boot".into()),
                ..Stored::default()
            },
            now: Now {
                unix_millis: 1_000_000_000_000,
                monotonic_nanos: 5_000_000_000,
            },
        }
    }

    pub fn decide(&self, request: &Request) -> Result<Transition> {
        Transition::decide(&self.stored, request, self.now)
    }

    /// Stores what a commit would.
    pub fn commit(&mut self, request: &Request) -> Result<Transition> {
        let transition = self.decide(request)?;
        transition::check_not_pending(&self.stored, request, self.now)?;
        if let Some(state) = transition.state_to_store(&self.stored, &[], self.now) {
            self.stored.state = state;
        }
        self.stored.live_assigned = transition.assigned.clone();
        self.stored.boot.journal = None;
        Ok(transition)
    }

    pub fn then(mut self, request: Request) -> Self {
        self.commit(&request).unwrap();
        self
    }

    pub fn after(mut self, time: Duration) -> Self {
        self.now.unix_millis += time.as_millis() as u64;
        self.now.monotonic_nanos += time.as_nanos() as u64;
        self
    }

    pub fn rebooted(mut self) -> Self {
        self.stored.boot = Boot::new(format!("after {}", self.stored.boot.id()));
        self.now.monotonic_nanos = 0;
        self
    }

    pub fn with_interrupted_change(mut self) -> Self {
        self.stored.boot.journal = Some(Journal {
            pid: 1,
            generation: self.stored.state.generation,
            steps: Vec::new(),
            only_repairs: false,
            began_at: None,
        });
        self
    }

    pub fn with_interrupted_repair(self) -> Self {
        let mut world = self.with_interrupted_change();
        world.stored.boot.journal.as_mut().unwrap().only_repairs = true;
        world
    }

    pub fn with_a_gpu_in_the_ledger(mut self) -> Self {
        self.stored
            .ledger
            .gpus
            .insert("GPU-0".into(), Default::default());
        self
    }
}

/// The weights in force for `a` and `b`, or nothing without a policy.
pub fn weights_of(transition: &Transition) -> Vec<u64> {
    let classes = transition.policy.iter().flat_map(|policy| &policy.classes);
    classes.map(|class| class.weight.get()).collect()
}

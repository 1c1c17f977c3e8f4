//! What this node supports, and what on it would defeat a policy. It changes nothing.

mod gpus;
mod host;
mod mps;
mod network;

use crate::gpu::mps::Mps;
use crate::policy::Policy;
use crate::store::Store;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It could not be checked, or does not apply.
    Skip,
    Warn,
    /// `apply` would fail.
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn ok(&mut self, name: &'static str, detail: impl Into<String>) {
        self.0.push(Check {
            name,
            status: Status::Ok,
            detail: detail.into(),
            remedy: None,
        });
    }

    fn add(
        &mut self,
        status: Status,
        name: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.0.push(Check {
            name,
            status,
            detail: detail.into(),
            remedy: Some(remedy.into()),
        });
    }

    /// For a check that has found nothing to report.
    fn otherwise_ok(&mut self, name: &'static str, detail: impl Into<String>) {
        if self.0.iter().all(|check| check.name != name) {
            self.ok(name, detail);
        }
    }
}

/// A lack is a failure only if the policy needs what is lacking.
fn severity(policy: Option<&Policy>, needs: impl FnOnce(&Policy) -> bool) -> Status {
    if policy.is_some_and(needs) {
        Status::Fail
    } else {
        Status::Warn
    }
}

pub fn examine(store: &Store, policy: Option<&Policy>) -> Vec<Check> {
    let mut checks = Checks::default();
    host::examine(&mut checks, store, policy);
    if let Err(error) = network::examine(&mut checks, policy) {
        checks.add(
            Status::Fail,
            "links",
            format!("{error:#}"),
            "run it where netlink can be used",
        );
    }
    let mps = Mps::find();
    gpus::examine(&mut checks, policy, &mps);
    mps::examine(&mut checks, &mps, policy);
    checks.0
}

//! What this node supports, and what on it would defeat a policy. It changes nothing.
//!
//! Each file examines one area and adds to the list in `checks`. With a policy, the checks are of
//! what that policy needs. Without one, they are of anything that a policy might need.

mod checks;
mod governed;
mod gpus;
mod host;
mod mps;
mod network;

use crate::gpu::mps::Mps;
use crate::policy::Policy;
use crate::store::Store;
use checks::Checks;
pub use checks::{Check, Verdict};

pub fn examine(store: &Store, policy: Option<&Policy>) -> Vec<Check> {
    let mut checks = Checks::default();
    host::examine(&mut checks, store, policy);
    if let Err(error) = network::examine(&mut checks, policy) {
        let remedy = "run it where netlink can be used";
        checks.fail("links", format!("{error:#}"), remedy);
    }
    let mps = Mps::find();
    gpus::examine(&mut checks, store, policy, &mps);
    mps::examine(&mut checks, &mps, policy);
    checks.into_list()
}

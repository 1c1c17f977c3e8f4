//! Checks that each process on the GPUs is in the fair queue, and in the right class.

use super::checks::Checks;
use crate::gpu::Observed;
use crate::gpu::driver::Driver;
use crate::policy::Policy;
use crate::status::{RollCall, outsiders};
use crate::store::Store;

pub const NAME: &str = "governed";

pub fn examine(
    checks: &mut Checks,
    store: &Store,
    policy: Option<&Policy>,
    driver: &Driver,
    observed: Observed,
) {
    let Some(policy) = policy else {
        return checks.skip(NAME, "no policy is applied", "name one, or apply it");
    };
    let roll_call = RollCall::take(store, policy, driver, observed);
    let mut findings = outsiders::ungoverned(&outsiders::list(roll_call.all()));
    findings.extend(outsiders::misclassed(roll_call.all()));
    for finding in findings {
        checks.warn(NAME, finding.detail, finding.remedy);
    }
    for gpu in &roll_call.unlisted {
        let detail = format!("the driver does not list the processes of GPU {gpu}");
        checks.skip(NAME, detail, "see driver and mig");
    }
    checks.otherwise_ok(NAME, "no GPU process is outside the fair queue");
}

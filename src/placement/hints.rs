//! What a process's environment says of its class.

/// The class at the time that the process was started. It counts only where the table cannot place
/// the process, so setting it by hand claims nothing.
pub const CLASS_VARIABLE: &str = "GPUWFQ_CLASS";
/// The class that `run --class` or a CDI device chose.
pub const CLAIM_VARIABLE: &str = "GPUWFQ_CLAIM";
/// A container sees only its own part of its cgroup's path, which does not name its pod.
pub const POD_VARIABLE: &str = "GPUWFQ_POD_UID";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hints {
    pub class: Option<String>,
    pub claim: Option<String>,
    pub pod: Option<String>,
}

impl Hints {
    /// `variable` looks one up by its name. An empty one counts as unset.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let value = |name| variable(name).filter(|value| !value.is_empty());
        Self {
            class: value(CLASS_VARIABLE),
            claim: value(CLAIM_VARIABLE),
            pod: value(POD_VARIABLE),
        }
    }

    pub fn of_this_process() -> Self {
        Self::read(|name| std::env::var(name).ok())
    }
}

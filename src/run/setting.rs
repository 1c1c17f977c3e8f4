//! What `run` has decided for a program. It is also what `run --print-env --json` prints.

use indexmap::IndexMap;
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Setting {
    /// It is `None` if there is no policy.
    pub class: Option<String>,
    /// The variables to add to the program's environment, in the order that they are printed.
    pub environment: IndexMap<&'static str, String>,
    /// Why the program would run outside the queue, if it would.
    pub ungoverned: Option<String>,
    pub warnings: Vec<String>,
}

impl Setting {
    pub fn set(&mut self, name: &'static str, value: impl Into<String>) {
        let value = value.into();
        tracing::debug!(name, value, "setting a variable for the program");
        self.environment.insert(name, value);
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }
}

//! The exit codes, and which one a failure gets. Scripts depend on them.

use super::output::{self, Output};
use crate::policy::Invalid;
use crate::reconcile::BetweenStates;
use serde_json::json;
use std::fmt;

pub const DONE: u8 = 0;
/// The node is as it was.
pub const FAILED: u8 = 1;
/// The arguments or the policy are wrong, and nothing was touched.
pub const BAD_USAGE: u8 = 2;
pub const CHANGES_FOUND: u8 = 3;
pub const BETWEEN_STATES: u8 = 4;

/// An error in the arguments that clap cannot see, such as a class that the policy lacks.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub fn code_for(error: &anyhow::Error) -> u8 {
    if error.is::<Invalid>() {
        BAD_USAGE
    } else if error.is::<BetweenStates>() {
        BETWEEN_STATES
    } else if error.is::<Usage>() {
        BAD_USAGE
    } else {
        FAILED
    }
}

/// Prints a failure's JSON document, if one was asked for.
pub fn print_failure_document(out: Output, error: &anyhow::Error) {
    if out.json {
        let invalid = error.downcast_ref::<Invalid>();
        let problems = invalid.map_or(&[][..], |invalid| &invalid.0);
        let message = format!("{error:#}");
        _ = out.document(&json!({ "error": { "message": message, "problems": problems } }));
    }
}

/// Prints a failure, and returns its exit code.
pub fn report_failure(out: Output, error: &anyhow::Error) -> u8 {
    print_failure_document(out, error);
    let message = format!("{error:#}");
    if let Some(invalid) = error.downcast_ref::<Invalid>() {
        // What the error was wrapped in goes before the first problem.
        let problems = invalid.to_string();
        let mut context = message.strip_suffix(&problems).unwrap_or_default();
        for problem in &invalid.0 {
            output::note(&format!("error: {context}{problem}"));
            context = "";
        }
    } else if error.is::<BetweenStates>() {
        // It lists what is left to do, and each item was made one line when it was listed.
        format!("error: {message}").lines().for_each(output::note);
    } else {
        output::note(&format!("error: {message}"));
    }
    code_for(error)
}

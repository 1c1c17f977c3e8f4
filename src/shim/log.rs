//! The shim's messages, on the program's standard error.
//!
//! It has no logging library, since it is loaded into other people's programs. It reads gpuwfq's
//! `GPUWFQ_LOG` just far enough to know whether it was asked to say what it does.

use crate::printable;
use std::sync::LazyLock;

static ASKED: LazyLock<bool> = LazyLock::new(|| {
    let setting = std::env::var("GPUWFQ_LOG").unwrap_or_default();
    setting.to_ascii_lowercase().split(',').any(asks_for_shim)
});

fn asks_for_shim(directive: &str) -> bool {
    match directive.trim().split_once('=') {
        Some((target, level)) => {
            target.ends_with("shim") && matches!(level, "info" | "debug" | "trace")
        }
        None => matches!(directive.trim(), "debug" | "trace" | "shim"),
    }
}

pub fn warn(message: &str) {
    printable::note(&format!("gpuwfq: warning: {message}"));
}

pub fn note(message: std::fmt::Arguments) {
    if *ASKED {
        printable::note(&format!("gpuwfq: shim[{}]: {message}", std::process::id()));
    }
}

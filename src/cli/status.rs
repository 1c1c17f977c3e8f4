//! `status`: prints the report once, or again and again.

use super::arguments;
use super::output::Output;
use super::status_tables::render;
use crate::status;
use crate::store::Store;
use anyhow::Result;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing; with --json, one document a line
    #[arg(long)]
    watch: bool,
    /// The time between reports
    #[arg(long, default_value = "1s", requires = "watch", value_parser = arguments::duration)]
    interval: Duration,
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let store = Store::from_env();
    let mut report = status::measure(&store)?;
    if !args.watch {
        return out.finish(&report, || render(&report));
    }
    loop {
        if !out.json && io::stdout().is_terminal() {
            io::stdout().write_all(CLEAR_SCREEN)?;
        }
        match out.report(&report, || render(&report) + "\n") {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            other => other?,
        }
        std::thread::sleep(args.interval);
        report = status::read(&store, Some(&report))?;
    }
}

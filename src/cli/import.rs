//! `import`: prints another tool's configuration as a policy.

use super::output::Output;
use crate::import::mig_parted;
use crate::policy::Source;
use anyhow::Result;
use clap::ValueHint;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Format {
    /// Print a mig-parted config as a policy, with every instance shared
    MigParted {
        /// The YAML file, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
        /// Which of its configs, if it has several
        #[arg(long, value_name = "NAME")]
        config: Option<String>,
    },
}

pub fn run(format: &Format, out: Output) -> Result<()> {
    let Format::MigParted { file, config } = format;
    let (policy, config) = mig_parted::import(&Source::read(file)?, config.as_deref())?;
    let report = json!({ "config": config, "policy": policy });
    out.finish(&report, || policy.trim_end().into())
}

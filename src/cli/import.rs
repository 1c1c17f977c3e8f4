//! `import`.

use super::output::Output;
use crate::policy::{Source, mig_parted};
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

pub fn run(Format::MigParted { file, config }: &Format, out: Output) -> Result<()> {
    let (policy, config) = mig_parted::import(&Source::read(file)?, config.as_deref())?;
    out.finish(&json!({ "config": config, "policy": policy }), || {
        policy.trim_end().into()
    })
}

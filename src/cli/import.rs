//! `import`: prints another tool's configuration as a policy.

use super::output::{self, Output};
use crate::import::mig_parted;
use crate::policy::Source;
use anyhow::Result;
use clap::ValueHint;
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
    let source = Source::read_text(file, &mig_parted::FILE)?;
    let imported = mig_parted::import(&source, config.as_deref())?;
    output::warn(&imported.warnings);
    out.finish(&imported, || imported.policy.trim_end().into())
}

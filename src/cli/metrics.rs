//! `metrics`: prints the status report as Prometheus text, or writes it to a file.

use super::output::Output;
use crate::status;
use crate::store::Store;
use anyhow::{Context, Result};
use clap::ValueHint;
use serde_json::json;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tracing::info;

#[derive(clap::Args)]
pub struct Args {
    /// Replace this file at one stroke, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    textfile: Option<PathBuf>,
}

pub fn run(args: &Args, out: Output) -> Result<()> {
    let status = status::measure(&Store::from_env())?;
    let text = status::metrics::render(&status)?;
    if let Some(path) = &args.textfile {
        replace_file(path, &text).with_context(|| format!("write {}", path.display()))?;
        info!(path = %path.display(), "wrote the metrics");
        if out.json {
            out.announce(&json!({ "metrics": text }), String::new);
        }
        return Ok(());
    }
    out.finish(&json!({ "metrics": text }), || text.trim_end().into())
}

/// The draft's name does not end in `.prom`, so the collector never reads half a file.
fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let draft_path = path.with_added_extension(std::process::id().to_string());
    let draft = File::create_new(&draft_path)?;
    let result = fill(draft, text).and_then(|()| fs::rename(&draft_path, path));
    if result.is_err() {
        _ = fs::remove_file(&draft_path);
    }
    result
}

fn fill(mut file: File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    // The collector runs as another user, and our umask may shut it out.
    file.set_permissions(Permissions::from_mode(0o644))
}

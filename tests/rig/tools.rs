//! Where the fakes and the downloaded tools are.

use super::process::{BINARY, Ran};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// Returns the folder with the fakes. `cargo test NAME` may leave them stale, so they are built.
pub fn fakes() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        // `tests/run` builds them beforehand, since its stages run side by side or in a guest.
        if env::var_os("GPUWFQ_TEST_PREBUILT").is_none() {
            build_fakes();
        }
        Path::new(BINARY).with_file_name("examples")
    })
}

fn build_fakes() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args([
        "build",
        "--quiet",
        "--example=fake_nvml",
        "--example=fake_cuda",
    ]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    Ran::from(&mut cargo, "").exits(0);
}

/// Returns the path of something that `tests/run setup` downloads.
#[track_caller]
pub fn tool(path: &str) -> PathBuf {
    let cache = match env::var_os("GPUWFQ_TEST_CACHE") {
        Some(folder) => PathBuf::from(folder),
        None => env::home_dir().unwrap().join(".cache/gpuwfq"),
    };
    let tool = cache.join(path);
    assert!(
        tool.exists(),
        "{tool:?} is missing; run `sudo tests/run setup`, \
         and mark this test #[ignore = \"needs the tools\"]"
    );
    tool
}

/// Returns where pip put one of NVIDIA's files.
#[track_caller]
pub fn nvidia(path: &str) -> PathBuf {
    let python = tool("python");
    let pattern = format!("{}/lib/*/site-packages/nvidia/{path}", python.display());
    match glob::glob(&pattern).unwrap().flatten().next() {
        Some(found) => found,
        None => panic!("{path} is missing; run `sudo tests/run setup`"),
    }
}

//! Checks that `man/` and `completions/` match the command line's definition.
//!
//! `GPUWFQ_REGENERATE=1 cargo test fresh` rewrites them.

use super::command::Cli;
use clap::CommandFactory;
use clap_complete::Shell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

fn contents(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut contents = BTreeMap::new();
    for file in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        contents.insert(name, fs::read(file.path()).unwrap());
    }
    contents
}

fn check(name: &str, generate: impl Fn(&Path)) {
    let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    let fresh = tempfile::tempdir().unwrap();
    generate(fresh.path());
    if std::env::var_os("GPUWFQ_REGENERATE").is_some() {
        _ = fs::remove_dir_all(&committed);
        fs::create_dir(&committed).unwrap();
        generate(&committed);
    }
    assert!(
        contents(&committed) == contents(fresh.path()),
        "{name}/ is stale: run GPUWFQ_REGENERATE=1 cargo test fresh"
    );
}

#[test]
fn man_pages_are_fresh() {
    check("man", |dir| {
        clap_mangen::generate_to(Cli::command(), dir).unwrap()
    });
}

#[test]
fn completions_are_fresh() {
    check("completions", |dir| {
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut Cli::command(), "gpuwfq", dir).unwrap();
        }
    });
}

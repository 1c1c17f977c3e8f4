//! Builds the shim, which the binary embeds. It uses std alone, so plain rustc is enough.

use std::env::var;
use std::path::PathBuf;
use std::process::Command;

/// The name under which the shim needs the real driver. `run` links it to the one that it finds.
const DRIVER: &str = "libcuda-gpuwfq.so.1";

fn library(source: PathBuf, output: PathBuf, soname: &str, link: &[String]) {
    let mut rustc = Command::new(var("RUSTC").unwrap());
    rustc.args([
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=shim",
        "--target",
        &var("TARGET").unwrap(),
    ]);
    rustc.args([
        "-Copt-level=3",
        "-Clto",
        "-Cstrip=symbols",
        &format!("-Clink-arg=-Wl,-soname,{soname}"),
    ]);
    rustc.args(link.iter().map(|argument| format!("-Clink-arg={argument}")));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(
        rustc
            .arg(source)
            .arg("-o")
            .arg(output)
            .env("GPUWFQ_DRIVER", DRIVER)
            .status()
            .unwrap()
            .success()
    );
}

fn main() {
    println!(
        "cargo::rerun-if-changed=src/shim\ncargo::rerun-if-changed=src/sched\ncargo::rustc-env=GPUWFQ_DRIVER={DRIVER}"
    );
    let out = PathBuf::from(var("OUT_DIR").unwrap());
    // Linking against an empty library of that name is what makes the shim need it.
    std::fs::write(out.join("empty.rs"), "").unwrap();
    library(out.join("empty.rs"), out.join(DRIVER), DRIVER, &[]);
    let link = [
        "-Wl,-Bsymbolic,-rpath,$ORIGIN,-z,nodelete,--no-as-needed".into(),
        out.join(DRIVER).display().to_string(),
    ];
    library(
        "src/shim/lib.rs".into(),
        out.join("shim.so"),
        "libcuda.so.1",
        &link,
    );
}

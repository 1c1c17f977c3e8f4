//! Builds the shim, which the binary embeds. It uses std alone, so plain rustc is enough.
//!
//! The shim is called `libcuda.so.1`, so it must depend on the real driver under another name. It
//! is linked against an empty library of that name, and `run` later links the name to the driver.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The name under which the shim needs the real driver.
const DRIVER: &str = "libcuda-gpuwfq.so.1";

fn main() {
    println!("cargo::rerun-if-changed=src/shim");
    println!("cargo::rerun-if-changed=src/sched");
    println!("cargo::rerun-if-changed=src/printable.rs");
    println!("cargo::rustc-env=GPUWFQ_DRIVER={DRIVER}");
    let out = PathBuf::from(from_cargo("OUT_DIR"));

    let empty_source = out.join("empty.rs");
    let empty_driver = out.join(DRIVER);
    std::fs::write(&empty_source, "").expect("write an empty source file in OUT_DIR");
    build_library(&empty_source, &empty_driver, DRIVER, &[]);

    let link_arguments = [
        // The shim's references to its own symbols stay within it.
        "-Wl,-Bsymbolic",
        // The link to the driver is in the shim's own folder.
        "-Wl,-rpath,$ORIGIN",
        // The shim is never unloaded, since the program may still hold pointers to its hooks.
        "-Wl,-z,nodelete",
        // The dependency is kept, though the shim takes no symbol from the empty library.
        "-Wl,--no-as-needed",
        &empty_driver.display().to_string(),
    ];
    let source = Path::new("src/shim/lib.rs");
    build_library(
        source,
        &out.join("shim.so"),
        "libcuda.so.1",
        &link_arguments,
    );
}

fn build_library(source: &Path, output: &Path, soname: &str, link_arguments: &[&str]) {
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=shim"]);
    rustc.args(["--target", &from_cargo("TARGET")]);
    rustc.args(["-Copt-level=3", "-Clto", "-Cstrip=symbols"]);
    rustc.arg(format!("-Clink-arg=-Wl,-soname,{soname}"));
    for argument in link_arguments {
        rustc.arg(format!("-Clink-arg={argument}"));
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg(source).arg("-o").arg(output);
    rustc.env("GPUWFQ_DRIVER", DRIVER);
    let status = rustc.status().expect("start rustc");
    assert!(
        status.success(),
        "rustc could not build {}",
        source.display()
    );
}

fn from_cargo(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|error| panic!("read {variable}, which cargo sets: {error}"))
}

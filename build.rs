//! Builds the shim and the loader, which the binary embeds. They use no crate, so plain rustc is
//! enough.
//!
//! The shim is called `libcuda.so.1`, so it must depend on the real driver under another name. It
//! is linked against an empty library of that name, and the loader later says which file is meant.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The name under which the shim needs the real driver.
const DRIVER: &str = "libcuda-gpuwfq.so.1";
/// The names that the binary, the shim and the loader must agree on.
const NAMES: [(&str, &str); 3] = [
    ("GPUWFQ_DRIVER", DRIVER),
    ("GPUWFQ_LOADER", "gpuwfq-loader.so"),
    ("GPUWFQ_FOLDER_PREFIX", "gpuwfq-shim-"),
];
/// The loader reads versions from the dynamic linker, which defines few of the older ones.
const OLDEST_GLIBC_MINOR: u32 = 34;

fn main() {
    for source in ["shim", "loader", "sched", "placement", "printable.rs"] {
        println!("cargo::rerun-if-changed=src/{source}");
    }
    for (variable, name) in NAMES {
        println!("cargo::rustc-env={variable}={name}");
    }
    println!("cargo::rustc-check-cfg=cfg(freestanding)");
    let out = PathBuf::from(from_cargo("OUT_DIR"));

    let shim = out.join("shim.so");
    build_shim(&out, &shim);
    let glibc = newest_glibc_version(&shim);
    println!("cargo::rustc-env=GPUWFQ_SHIM_GLIBC={glibc}");
    build_loader(&out.join("loader.so"), &glibc);
}

fn build_shim(out: &Path, shim: &Path) {
    let empty_source = out.join("empty.rs");
    let empty_driver = out.join(DRIVER);
    fs::write(&empty_source, "").expect("write an empty source file in OUT_DIR");
    let soname = format!("-Wl,-soname,{DRIVER}");
    run(&mut rustc(&empty_source, &empty_driver, &[&soname]));

    let link_arguments = [
        "-Wl,-soname,libcuda.so.1",
        // The shim's references to its own symbols stay within it.
        "-Wl,-Bsymbolic",
        // Where there is no loader, a link to the driver is in the shim's own folder.
        "-Wl,-rpath,$ORIGIN",
        // See `shim/unwinder.rs`.
        "-Wl,--wrap=_dl_find_object",
        // The dependency is kept, though the shim takes no symbol from the empty library.
        "-Wl,--no-as-needed",
        &empty_driver.display().to_string(),
    ];
    let mut rustc = rustc("src/shim/lib.rs".as_ref(), shim, &link_arguments);
    // A small image may have no libgcc_s, and CUDA would then fail to load.
    run(rustc.arg("-lstatic:-bundle=gcc_eh"));
}

fn build_loader(loader: &Path, shims_glibc: &str) {
    // A symbol that nothing defines must fail the build, and not every program's start.
    let link_arguments = ["-nostdlib", "-Wl,-z,defs", "-Wl,-Bsymbolic"];
    let mut rustc = rustc("src/loader/lib.rs".as_ref(), loader, &link_arguments);
    rustc.args(["--cfg=freestanding", "-Cpanic=abort"]);
    run(rustc.env("GPUWFQ_SHIM_GLIBC", shims_glibc));
}

/// The newest version of glibc's symbols that a library names, such as `GLIBC_2.34`.
fn newest_glibc_version(library: &Path) -> String {
    let bytes = fs::read(library).expect("read the shim");
    let minors = bytes.split(|byte| *byte == 0).filter_map(|name| {
        let minor = str::from_utf8(name).ok()?.strip_prefix("GLIBC_2.")?;
        minor.parse().ok()
    });
    format!("GLIBC_2.{}", minors.fold(OLDEST_GLIBC_MINOR, u32::max))
}

fn rustc(source: &Path, output: &Path, link_arguments: &[&str]) -> Command {
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=shim"]);
    rustc.args(["--target", &from_cargo("TARGET")]);
    rustc.args(["-Copt-level=3", "-Clto", "-Cstrip=symbols"]);
    for argument in link_arguments {
        rustc.arg(format!("-Clink-arg={argument}"));
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg(source).arg("-o").arg(output).envs(NAMES);
    rustc
}

fn run(rustc: &mut Command) {
    let status = rustc.status().expect("start rustc");
    assert!(status.success(), "this failed: {rustc:?}");
}

fn from_cargo(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|error| panic!("read {variable}, which cargo sets: {error}"))
}

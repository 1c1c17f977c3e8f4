//! Unmodified CUDA programs, under `run` or bare. They are the C files in `tests/fakes`.

use super::node::Node;
use super::process::{BINARY, Ran, Running};
use super::tools::fakes;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

#[allow(unused_imports)]
use super::tools::nvidia;

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fakes");

/// Compiles a program beside the fakes, and returns its path.
pub fn compile(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let draft = tempfile::tempdir_in(fakes()).unwrap();
    let draft = draft.path();
    std::os::unix::fs::symlink("../libfake_cuda.so", draft.join("libcuda.so.1")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-Wall", "-Werror"]);
    cc.arg(format!("-I{SOURCES}/include"));
    cc.arg(format!("{SOURCES}/{source}"));
    cc.arg("-L").arg(draft).args(["-lm", "-ldl"]).args(flags);
    cc.arg("-o").arg(draft.join(name));
    Ran::from(&mut cc, "").exits(0);
    // It is renamed into place, since another run of the tests may be using the old one.
    let path = fakes().join(name);
    fs::rename(draft.join(name), &path).unwrap();
    path
}

/// Returns the build of `client.c` that finds the driver as the first word of `how` says.
pub fn client_path(how: &str) -> &'static PathBuf {
    static LINKED: OnceLock<PathBuf> = OnceLock::new();
    static LOADING: OnceLock<PathBuf> = OnceLock::new();
    if how.starts_with("linked") {
        LINKED.get_or_init(|| compile("linked", "client.c", &["-DLINKED", "-l:libcuda.so.1"]))
    } else {
        LOADING.get_or_init(|| compile("loading", "client.c", &[]))
    }
}

/// Returns a program that prints the host's index of each GPU that CUDA gives it.
pub fn device_lister() -> &'static PathBuf {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| compile("list-devices", "list_devices.c", &["-l:libcuda.so.1"]))
}

/// Compiles `NAME.c` as a library to preload, and returns its path.
pub fn preload(name: &str) -> PathBuf {
    let source = format!("{name}.c");
    compile(&format!("{name}.so"), &source, &["-shared", "-fPIC"])
}

impl Node {
    /// Returns `client.c` with these arguments, under `run --strict` unless the class is empty.
    pub fn client(&self, class: &str, arguments: &str) -> Command {
        let program = client_path(arguments);
        let mut command;
        if class.is_empty() {
            command = self.command(program);
        } else {
            command = self.command(BINARY);
            command.args(["run", "--strict", "--class", class, "--"]);
            command.arg(program);
        }
        command.args(arguments.split(' '));
        command
    }

    pub fn start_client(&self, class: &str, arguments: &str) -> Running {
        let mut command = self.client(class, arguments);
        Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    pub fn run_client(&self, class: &str, arguments: &str) -> Ran {
        Ran::from(&mut self.client(class, arguments), "")
    }
}

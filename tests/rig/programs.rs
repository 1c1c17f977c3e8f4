//! Unmodified CUDA programs, under `run` or bare.

use super::gpus::{fakes, tool};
use super::{BINARY, Node, Ran, Running};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

/// Where pip put one of NVIDIA's files.
pub fn nvidia(path: &str) -> PathBuf {
    let pattern = format!(
        "{}/lib/*/site-packages/nvidia/{path}",
        tool("python").display()
    );
    glob::glob(&pattern)
        .unwrap()
        .flatten()
        .next()
        .unwrap_or_else(|| panic!("{path} is missing; run tests/run setup"))
}

/// The client that is linked against the driver, and the one that looks for it.
fn clients() -> &'static [PathBuf; 2] {
    static BUILT: OnceLock<[PathBuf; 2]> = OnceLock::new();
    BUILT.get_or_init(|| {
        let folder = fakes().join(format!("clients-{}", std::process::id()));
        std::fs::create_dir_all(&folder).unwrap();
        _ = std::os::unix::fs::symlink("../libfake_cuda.so", folder.join("libcuda.so.1"));
        let built = [
            ("linked", &["-DLINKED", "-l:libcuda.so.1"][..]),
            ("loading", &[]),
        ]
        .map(|(name, flags)| {
            let mut cc = Command::new("cc");
            cc.args([
                "-O1",
                "-Wall",
                "-Werror",
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fakes/client.c"),
                "-lm",
                "-L",
            ]);
            Ran::from(
                cc.arg(&folder)
                    .args(flags)
                    .arg("-I")
                    .arg(nvidia("cuda_runtime/include"))
                    .arg("-o")
                    .arg(folder.join(name)),
                "",
            )
            .exits(0);
            // Renamed into place, since another run of the tests may be using the old one.
            std::fs::rename(folder.join(name), fakes().join(name))
                .map(|()| fakes().join(name))
                .unwrap()
        });
        std::fs::remove_dir_all(folder).map(|()| built).unwrap()
    })
}

pub fn client_path(how: &str) -> &'static PathBuf {
    &clients()[usize::from(!how.starts_with("linked"))]
}

impl Node {
    /// `tests/fakes/client.c` with these arguments, under `run --strict` unless the class is empty.
    pub fn client(&self, class: &str, arguments: &str) -> Command {
        let mut command = self.command(if class.is_empty() { "env" } else { BINARY });
        if !class.is_empty() {
            command.args(["run", "--strict", "--class", class, "--"]);
        }
        command
            .arg(client_path(arguments))
            .args(arguments.split(' '));
        command
    }

    pub fn start_client(&self, class: &str, arguments: &str) -> Running {
        Running(
            self.client(class, arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn run_client(&self, class: &str, arguments: &str) -> Ran {
        Ran::from(&mut self.client(class, arguments), "")
    }

    /// The kernels of this many microseconds that have been launched.
    pub fn launched(&self, micros: u64) -> usize {
        self.launches()
            .iter()
            .filter(|launch| launch.last_argument == micros * 1000)
            .count()
    }
}

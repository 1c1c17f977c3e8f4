//! The loader: it finds every way to the driver, and harms no program that has none.

use crate::rig::cuda::WEIGHTS;
use crate::rig::programs::{client_path, compile, preload};
use crate::rig::tools::tool;
use crate::rig::{BINARY, Node, Ran, Running};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The class's limit in MiB, which only the shim reports as the device's size.
const LIMIT: &str = "100\n";

fn limited_node() -> Node {
    Node::with_cuda(&format!("{WEIGHTS}gpu_memory = '100MiB'"))
}

fn opener(name: &str, flags: &[&str]) -> PathBuf {
    compile(&format!("opener-{name}"), "opener.c", flags)
}

/// `variant` is a macro that `large_tls.c` knows.
fn large_tls(size: usize, variant: &str) -> PathBuf {
    let flags = [
        "-shared",
        "-fPIC",
        &format!("-DSIZE={size}"),
        &format!("-D{variant}"),
    ];
    compile(
        &format!("tls-{size}-{variant}.so").replace('=', ""),
        "large_tls.c",
        &flags,
    )
}

fn loader_of(node: &Node) -> PathBuf {
    let printed = node.run("run printenv LD_AUDIT", "").exits(0).out;
    printed.trim_end().into()
}

/// A program that has the loader and nothing else of `run`'s, as from a drop-in.
fn with_loader(node: &Node, program: &Path, arguments: &[&str]) -> Command {
    let loader = loader_of(node);
    let mut command = node.command("env");
    command.arg(format!("LD_AUDIT={}", loader.display()));
    command.arg(program).args(arguments);
    command
}

#[track_caller]
fn quiet_output(command: &mut Command) -> String {
    let ran = Ran::from(command, "").exits(0);
    assert_eq!(ran.err, "");
    ran.out
}

/// Copies the driver to a folder of its own, with the names that NVIDIA's packages give it.
fn copy_driver(node: &Node, folder: &str) -> PathBuf {
    let folder = node.file(folder);
    fs::create_dir(&folder).unwrap();
    fs::copy(
        node.file("lib/libcuda.so.1"),
        folder.join("libcuda.so.575.57.08"),
    )
    .unwrap();
    symlink("libcuda.so.575.57.08", folder.join("libcuda.so.1")).unwrap();
    symlink("libcuda.so.1", folder.join("libcuda.so")).unwrap();
    folder
}

#[test]
fn every_name_for_the_driver_leads_to_the_shim() {
    let node = limited_node();
    let opener = opener("plain", &[]);
    let folder = copy_driver(&node, "driver");
    let [by_link, by_file] = ["libcuda.so.1", "libcuda.so.575.57.08"]
        .map(|name| folder.join(name).display().to_string());
    let names = [
        "libcuda.so.1",
        "libcuda.so",
        &by_link,
        &by_file,
        "./libcuda.so",
    ];
    for first in names {
        let mut all = vec![first, "maps", "maps-last"];
        all.extend(names);
        let mut command = with_loader(&node, &opener, &all);
        command.env("LD_LIBRARY_PATH", &folder).current_dir(&folder);
        assert_eq!(
            quiet_output(&mut command),
            LIMIT.repeat(all.len()),
            "{first}"
        );
    }
    let bare = quiet_output(node.command(&opener).arg("libcuda.so.1"));
    assert_ne!(bare, LIMIT);
}

#[test]
fn the_program_gets_the_driver_that_it_would_have_got() {
    let node = limited_node();
    let compat = copy_driver(&node, "compat");
    // A search path may first hold another machine's library.
    let other = copy_driver(&node, "other");
    let mut foreign = fs::read(other.join("libcuda.so.1")).unwrap();
    foreign[4] = 1;
    fs::write(other.join("libcuda.so.1"), foreign).unwrap();
    let hosts = node.file("lib");
    let path = std::env::join_paths([&other, &compat, &hosts]).unwrap();

    let script = "LD_LIBRARY_PATH=$1 exec \"$0\" linked hoard";
    let mut command = node.command(BINARY);
    command.args(["run", "--strict", "sh", "-c", script]);
    let mut by_script = Running::start(
        command
            .arg(client_path("linked"))
            .arg(path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped()),
    );
    assert_eq!(by_script.first_line(), "hoard: 0 40/100");
    let maps = fs::read_to_string(format!("/proc/{}/maps", by_script.0.id())).unwrap();
    assert!(
        maps.contains("/compat/libcuda.so.575") && !maps.contains("/lib/libcuda"),
        "{maps}"
    );

    let by_rpath = opener("rpath", &["-Wl,-rpath,$ORIGIN"]);
    Ran::from(
        Command::new("cp").arg(by_rpath).arg(compat.join("opener")),
        "",
    )
    .exits(0);
    let mut command = with_loader(&node, &compat.join("opener"), &["libcuda.so.1"]);
    assert_eq!(quiet_output(command.env_remove("LD_LIBRARY_PATH")), LIMIT);
}

#[test]
fn with_no_driver_no_shim_or_no_policy_a_program_runs_as_it_would_bare() {
    let node = limited_node();
    let opener = opener("bare", &[]);
    let bare = || node.command(&opener);
    let loaded = || with_loader(&node, &opener, &[]);
    let outcome = |mut command: Command, library_path: PathBuf| {
        command
            .arg("libcuda.so.1")
            .env("LD_LIBRARY_PATH", library_path);
        let ran = Ran::from(&mut command, "");
        (ran.code, ran.out, ran.err)
    };
    let [no_driver, no_policy, no_run_folder, no_shim] = [(); 4].map(|()| loaded());
    let shim = loader_of(&node).with_file_name("libcuda.so.1");

    assert_eq!(
        outcome(no_driver, node.file("none")),
        outcome(bare(), node.file("none"))
    );
    let unlimited = outcome(bare(), node.file("lib"));
    node.run("remove", "").exits(0);
    assert_eq!(outcome(no_policy, node.file("lib")), unlimited);
    fs::remove_dir_all(node.file("run")).unwrap();
    assert_eq!(outcome(no_run_folder, node.file("lib")), unlimited);
    node.apply(&format!("{WEIGHTS}gpu_memory = '100MiB'"));
    fs::remove_file(shim).unwrap();
    assert_eq!(outcome(no_shim, node.file("lib")), unlimited);
}

#[test]
fn a_program_whose_libraries_have_large_thread_local_variables_starts_unchanged() {
    let node = limited_node();
    let preloads =
        std::env::join_paths([3_000, 70_000].map(|size| large_tls(size, "PLAIN"))).unwrap();
    let script = node.file("a script");
    // Another process writes it, since a fork of ours could hold it open for writing.
    let text = "#!/bin/sh -e\nread name </proc/$$/comm; echo \"$name|$0|$1|$2|$GLIBC_TUNABLES\"";
    Ran::from(Command::new("tee").arg(&script), text).exits(0);
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();

    let opener = opener("tls", &[]);
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let linker = maps
        .split_whitespace()
        .find(|word| word.contains("/ld-linux"))
        .unwrap();
    for tunables in [
        "",
        "glibc.malloc.tcache_count=3:glibc.rtld.optional_static_tls=600",
    ] {
        let output = |program: &Path, arguments: &[&str]| {
            let mut command = with_loader(&node, program, arguments);
            quiet_output(
                command
                    .env("LD_PRELOAD", &preloads)
                    .env("GLIBC_TUNABLES", tunables),
            )
        };
        assert_eq!(output(&opener, &["libcuda.so.1"]), LIMIT);
        assert_eq!(output(&opener, &["fexecve", "libcuda.so.1"]), LIMIT);
        let by_linker = ["--inhibit-cache", opener.to_str().unwrap(), "libcuda.so.1"];
        assert_eq!(output(linker.as_ref(), &by_linker), LIMIT);
        assert_eq!(
            output(&script, &["", "two words"]),
            format!("a script|{}||two words|{tunables}\n", script.display())
        );
    }
}

#[test]
fn so_does_one_that_reaches_another_librarys_variables_or_aligns_its_own_widely() {
    let node = limited_node();
    let opener = opener("reach", &[]);
    let output = |libraries: &[&PathBuf]| {
        let mut command = with_loader(&node, &opener, &["libcuda.so.1"]);
        quiet_output(command.env("LD_PRELOAD", std::env::join_paths(libraries).unwrap()))
    };
    let [owner, user] = ["OWNER", "USER"].map(|variant| large_tls(4_000, variant));
    assert_eq!(output(&[&owner, &user]), LIMIT);
    assert_eq!(output(&[&user, &owner]), LIMIT);
    assert_ne!(output(&[&large_tls(8, "ALIGNMENT=128")]), LIMIT);
}

#[test]
fn a_driver_that_does_not_work_can_be_closed_for_another() {
    let node = limited_node();
    let source = node.write(
        "stub.c",
        "int cuInit() { return 34; } int cuDeviceTotalMem_v2() { return 34; }",
    );
    let stub = node.file("libcuda.so");
    let mut cc = node.command("cc");
    cc.args(["-shared", "-Wl,-soname,libcuda.so.1", &source, "-o"]);
    Ran::from(cc.arg(&stub), "").exits(0);
    let words = [
        stub.to_str().unwrap(),
        "close",
        "libcuda.so.1",
        "close",
        "libcuda.so.1",
    ];
    let mut command = with_loader(&node, &opener("stub", &[]), &words);
    assert_eq!(quiet_output(&mut command), format!("0\n{LIMIT}{LIMIT}"));
}

#[test]
fn tools_that_inspect_a_program_do_not_see_us_and_the_shim_needs_only_glibc() {
    let node = limited_node();
    let client = client_path("linked").to_str().unwrap();
    let listed = quiet_output(&mut with_loader(&node, "ldd".as_ref(), &[client]));
    assert!(
        listed.contains("/lib/libcuda.so.1") && !listed.contains("gpuwfq-shim"),
        "{listed}"
    );
    let as_valgrind = ["-c", "exec -a valgrind.bin sh -c 'echo \"[$LD_AUDIT]\"'"];
    assert_eq!(
        quiet_output(&mut with_loader(&node, "bash".as_ref(), &as_valgrind)),
        "[]\n"
    );

    let shim = loader_of(&node).with_file_name("libcuda.so.1");
    // ldd would add what the driver needs.
    let needs = quiet_output(node.command("readelf").arg("--dynamic").arg(shim));
    assert!(
        needs.contains("libc.so.6") && !needs.contains("libgcc"),
        "{needs}"
    );
}

#[test]
#[ignore = "needs the tools"]
fn programs_with_sanitizers_are_governed_and_those_of_musl_run_quietly() {
    let node = limited_node();
    for sanitizer in ["address", "leak", "thread"] {
        let opener = opener(sanitizer, &[&format!("-fsanitize={sanitizer}")]);
        let mut command = node.command(BINARY);
        // Older sanitizers cannot start under the wide randomisation of newer kernels.
        command.args(["run", "--strict", "setarch", "--addr-no-randomize"]);
        command.arg(opener).arg("libcuda.so.1");
        command.env("LSAN_OPTIONS", "detect_leaks=0");
        assert_eq!(quiet_output(&mut command), LIMIT, "{sanitizer}");
    }

    let source = node.write(
        "hello.c",
        "int puts(const char *); int main() { puts(\"hi\"); }",
    );
    for flag in ["-O1", "-static"] {
        let program = node.file("hello");
        Ran::from(
            node.command("musl-gcc")
                .args([flag, &source, "-o"])
                .arg(&program),
            "",
        )
        .exits(0);
        let mut command = node.command(BINARY);
        assert_eq!(
            quiet_output(command.args(["run", "--strict"]).arg(program)),
            "hi\n"
        );
    }
}

/// These are the libraries of RHEL 7 and 8. Neither can load the shim.
#[test]
#[ignore = "needs older glibcs; the driver stage of tests/run fetches them"]
fn under_an_older_glibc_the_loader_stands_aside() {
    let node = limited_node();
    let source = node.write("driver.c", "int cuInit() { return 7; }");
    let program = node.write("program.c", "int cuInit(); int main() { return cuInit(); }");
    for version in ["2.17", "2.28"] {
        let root = tool(&format!("glibc-{version}/x86_64-conda-linux-gnu/sysroot"));
        let libraries = root.join("lib64").display().to_string();
        let script = format!(
            "mkdir old-{version}; cd old-{version}
             cc -shared -nostdlib -fPIC -Wl,-soname,libcuda.so.1 {source} -o libcuda.so.1
             cc --sysroot={root} -B{root}/usr/lib64 -L{libraries} {program} ./libcuda.so.1 -o program \\
                 -Wl,--dynamic-linker={libraries}/ld-linux-x86-64.so.2 \\
                 -Wl,--disable-new-dtags,-rpath,{libraries}:$PWD",
            root = root.display()
        );
        let mut shell = node.command("sh");
        Ran::from(
            shell.args(["-ec", &script]).current_dir(node.dir.path()),
            "",
        )
        .exits(0);
        let program = node.file(&format!("old-{version}/program"));
        let mut command = with_loader(&node, &program, &[]);
        let ran = Ran::from(command.env("LD_PRELOAD", large_tls(5_000, "PLAIN")), "").exits(7);
        assert_eq!(ran.err, "", "{version}");
    }
}

#[test]
fn under_an_older_glibc_run_preloads_the_shim_and_a_loader_adds_no_second() {
    let mut node = limited_node();
    let loader = loader_of(&node);
    node.env.push(("LD_PRELOAD", preload("old_glibc")));
    let printed = node.run("run --strict --print-env", "").exits(0).out;
    assert!(!printed.contains("LD_AUDIT"), "{printed}");

    let opener = opener("preloaded", &[]);
    let driver = node.file("lib/libcuda.so.1");
    let mut command = node.command("env");
    command.args(printed.lines()).arg(&opener).arg("libcuda.so");
    assert_eq!(quiet_output(&mut command), LIMIT);

    command
        .arg(driver)
        .env("LD_AUDIT", loader)
        .env("GPUWFQ_LOG", "shim");
    let both = Ran::from(&mut command, "").exits(0);
    assert_eq!(both.out, LIMIT.repeat(2));
    assert_eq!(
        both.err.matches("hooked cuDeviceTotalMem").count(),
        1,
        "{}",
        both.err
    );
}

#[test]
fn a_wrapper_that_passes_on_only_the_first_releases_variables_keeps_the_class() {
    let node =
        Node::with_cuda(&WEIGHTS.replace("weight = 100", "weight = 100\ngpu_memory = '100MiB'"));
    let mut command = node.command(BINARY);
    command.args("run --class inference env -u LD_AUDIT -u GPUWFQ_CLAIM".split(' '));
    command.arg(opener("wrapped", &[])).arg("libcuda.so.1");
    assert_eq!(quiet_output(&mut command), LIMIT);
}

#[test]
fn the_launcher_is_not_gated_twice() {
    let mut node = limited_node();
    node.env.push(("LD_AUDIT", loader_of(&node)));
    node.env.push(("GPUWFQ_LOG", "shim".into()));
    let job = node.burner("job", "inference", 1, 10, "");
    let ran = node.run(&format!("launch {job}"), "").exits(0);
    assert!(!ran.err.contains("hooked"), "{}", ran.err);
    node.run_client("", "linked sync 10 1")
        .exits(0)
        .says("hooked");
}

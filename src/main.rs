//! Makes a Linux GPU node obey one policy. `docs/design.md` has the map.

mod agent;
mod cli;
mod demo;
mod doctor;
mod evict;
mod experiment;
mod gpu;
mod launcher;
mod marker;
mod net;
mod policy;
mod reconcile;
mod run;
mod sched;
mod tune;

fn main() -> std::process::ExitCode {
    cli::main()
}

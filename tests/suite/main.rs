//! The unchanged binary against real kernels. These tests need root; `tests/run` also runs them in guests.

#[path = "../rig/mod.rs"]
#[allow(dead_code, reason = "the benchmark uses the rest")]
mod rig;

mod agent;
mod ansible;
mod cli;
mod cni;
mod confirm;
mod demo;
mod devices;
mod doctor;
mod evict;
mod faults;
mod frames;
mod gate;
mod gpu_check;
mod gpu_status;
mod import;
mod jobs;
mod kubernetes;
mod logging;
mod manual;
mod marker;
mod mig;
mod mig_faults;
mod mps;
mod package;
mod reconcile;
mod release;
mod run;
mod server;
mod shaping;
mod shim;
mod simulate;
mod status;
mod tune;
mod weights;

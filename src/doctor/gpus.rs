//! The driver, and the GPU settings that bear on sharing.

use super::Status::{Fail, Skip, Warn};
use super::{Checks, severity};
use crate::gpu::mps::Mps;
use crate::gpu::{self, Gpu, Mode, goal, nvml};
use crate::policy::Policy;
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, GpuVirtualizationMode};

/// For the launcher. MIG and `run` work with less.
const DRIVER: u32 = 550;
const NEED_A_GPU: [&str; 4] = ["mig", "vgpu", "compute-mode", "preemption"];

pub(super) fn examine(checks: &mut Checks, policy: Option<&Policy>, mps: &Mps) {
    match nvml::open().and_then(|nvml| Ok((gpu::observe::observe(&nvml)?, nvml))) {
        Ok((seen, nvml)) => {
            driver(checks, &nvml, &seen, policy);
            seen.gpus
                .iter()
                .for_each(|gpu| settings(checks, &nvml, gpu, mps));
            mig(checks, &seen.gpus);
            checks.otherwise_ok("vgpu", "no GPU is a vGPU");
            checks.otherwise_ok("compute-mode", "processes can share each GPU");
            preemption(checks, mps);
        }
        Err(error) => {
            let status = severity(policy, |it| it.gpus.iter().any(|entry| !entry.optional));
            let remedy = "install NVIDIA's driver, or in a container use its runtime; shaping works without one";
            checks.add(status, "driver", format!("{error:#}"), remedy);
            NEED_A_GPU
                .iter()
                .for_each(|name| checks.add(Skip, name, "there is no driver to ask", "see driver"));
        }
    }
}

fn driver(checks: &mut Checks, nvml: &Nvml, seen: &gpu::Observed, policy: Option<&Policy>) {
    let version = nvml
        .sys_driver_version()
        .unwrap_or_else(|_| "of unknown version".into());
    if version
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok())
        .is_some_and(|major| major < DRIVER)
    {
        checks.add(
            Warn,
            "driver",
            format!("{version} is too old for the launcher"),
            format!("use {DRIVER} or later"),
        );
    }
    for (index, why) in &seen.unreadable {
        checks.add(
            Warn,
            "driver",
            format!("GPU {index} cannot be read: {why}"),
            "look for Xid errors in `dmesg`",
        );
    }
    if seen.contained {
        checks.add(
            Warn,
            "driver",
            "in a PID namespace, other GPU processes go unseen",
            "use hostPID",
        );
    }
    for refusal in policy.iter().flat_map(|policy| goal::goals(policy, seen).1) {
        checks.add(
            Fail,
            "driver",
            format!("{refusal:#}"),
            "correct the policy's [[gpu]]",
        );
    }
    checks.otherwise_ok("driver", format!("{version}; GPUs: {}", seen.gpus.len()));
}

fn mig(checks: &mut Checks, gpus: &[Gpu]) {
    for gpu in gpus {
        if gpu.mode.is_some_and(|Mode { on, pending }| on != pending) {
            let remedy = format!(
                "stop what holds it open, then `nvidia-smi --gpu-reset -i {}`, or reboot",
                gpu.id.index
            );
            checks.add(
                Warn,
                "mig",
                format!("{gpu} waits for a reset to change its MIG mode"),
                remedy,
            );
        } else if gpu.hidden {
            let remedy = "run as root, with the MIG capabilities if in a container, on driver 535.104 or later";
            checks.add(
                Warn,
                "mig",
                format!("the driver will not list the instances or processes of {gpu}"),
                remedy,
            );
        } else if gpu.mig_on()
            && gpu
                .instances
                .iter()
                .all(|instance| instance.parts.is_empty())
        {
            let remedy = "run `gpuwfq restore`, or give it a `mig` key";
            checks.add(
                Warn,
                "mig",
                format!("{gpu} has MIG on and no instance, so CUDA cannot use it"),
                remedy,
            );
        }
    }
    match (
        gpus.iter().filter(|gpu| gpu.mode.is_some()).count(),
        gpus.iter().filter(|gpu| gpu.mig_on()).count(),
    ) {
        (0, _) => checks.add(
            Skip,
            "mig",
            "no GPU has MIG",
            "use `reserve` and the weights",
        ),
        (capable, on) => {
            checks.otherwise_ok("mig", format!("on in {on} of the {capable} that have it"))
        }
    }
}

fn settings(checks: &mut Checks, nvml: &Nvml, gpu: &Gpu, mps: &Mps) {
    let Ok(device) = nvml::find(nvml, &gpu.id.uuid) else {
        return;
    };
    match device.virtualization_mode() {
        Ok(GpuVirtualizationMode::Bare | GpuVirtualizationMode::PassThrough) => {}
        Ok(GpuVirtualizationMode::Vgpu) => {
            let detail = format!(
                "{gpu} is a vGPU: the weights divide only this guest's turns, and MIG is the host's"
            );
            checks.add(
                Warn,
                "vgpu",
                detail,
                "ask for a whole or MIG-backed GPU, or the fixed share scheduler",
            );
        }
        Ok(_) => checks.add(
            Warn,
            "vgpu",
            format!("{gpu} is divided among guests"),
            "run gpuwfq inside each guest",
        ),
        Err(error) => checks.add(
            Skip,
            "vgpu",
            format!("{gpu}: {error}"),
            "see `nvidia-smi -q`",
        ),
    }
    let remedy = format!("`nvidia-smi -i {} -c DEFAULT`", gpu.id.index);
    match device.compute_mode() {
        Ok(ComputeMode::Default) => {}
        // The MPS server is then the one process, and its clients share it.
        Ok(ComputeMode::ExclusiveProcess) if mps.is_running() => {}
        Ok(mode) => checks.add(
            Warn,
            "compute-mode",
            format!("{gpu} is in {mode:?} mode, so it cannot be shared"),
            remedy,
        ),
        Err(error) => checks.add(
            Skip,
            "compute-mode",
            format!("{gpu}: {error}"),
            "see `nvidia-smi -q`",
        ),
    }
}

fn preemption(checks: &mut Checks, mps: &Mps) {
    if mps.is_running() {
        let detail = "asking CUDA would start an MPS server, or wait for another user's to end";
        return checks.add(
            Skip,
            "preemption",
            detail,
            "point CUDA_MPS_PIPE_DIRECTORY at an empty folder",
        );
    }
    let devices = match crate::launcher::preemptible() {
        Ok(devices) => devices,
        Err(error) => {
            return checks.add(
                Skip,
                "preemption",
                format!("{error:#}"),
                "run it where CUDA programs can run",
            );
        }
    };
    for (name, _) in devices.iter().filter(|(_, preemptible)| !preemptible) {
        let detail =
            format!("{name} has no compute preemption, so one long kernel holds up every process");
        checks.add(
            Warn,
            "preemption",
            detail,
            "`reserve` GPUs for inference, or keep training's kernels short",
        );
    }
    checks.otherwise_ok(
        "preemption",
        "every device that CUDA sees has compute preemption",
    );
}

//! Asks CUDA itself which devices a selection gives, for the cases that NVML cannot settle.
//!
//! CUDA reads its variables once in a process, so each question is put to a child. The child starts
//! the driver and makes no context. It is killed if it does not answer in time.

use super::selection::{LIST_VARIABLE, ORDER_VARIABLE, Selection};
use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::sys;
use serde::{Deserialize, Serialize};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Starting the driver takes seconds on a large node without persistence mode.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const CUDA_ERROR_NO_DEVICE: i32 = 100;

#[derive(Debug, Serialize, Deserialize)]
pub struct CudaDevice {
    /// The UUID in hexadecimal. CUDA does not say whether it is a GPU's or a MIG device's.
    uuid: String,
    pub memory_bytes: Option<u64>,
}

impl CudaDevice {
    /// Whether NVML's `GPU-…` or `MIG-…` names this device.
    pub fn is(&self, uuid: &str) -> bool {
        uuid.split_once('-')
            .is_some_and(|(_, digits)| digits.replace('-', "").eq_ignore_ascii_case(&self.uuid))
    }
}

/// A question under way. Several can run at once.
pub struct Probe {
    child: Child,
    deadline: Instant,
}

impl Probe {
    pub fn start(selection: &Selection) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("gpuwfq").args(["run", "--probe"]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command.env(ORDER_VARIABLE, selection.order.as_str());
        match &selection.list {
            Some(list) => command.env(LIST_VARIABLE, list),
            None => command.env_remove(LIST_VARIABLE),
        };
        let child = command.spawn().context("start a process to ask CUDA")?;
        Ok(Self {
            child,
            deadline: Instant::now() + TIMEOUT,
        })
    }

    /// Waits for the answer, which lists the devices by ordinal.
    pub fn finish(mut self) -> Result<Vec<CudaDevice>> {
        // An answer is far smaller than a pipe, so the child never waits for us.
        while self
            .child
            .try_wait()
            .context("wait for CUDA's answer")?
            .is_none()
        {
            ensure!(
                Instant::now() < self.deadline,
                "CUDA did not list its devices within {TIMEOUT:?}"
            );
            std::thread::sleep(POLL_INTERVAL);
        }
        let output = self.child.stdout.take().context("read CUDA's answer")?;
        let answer: Result<Vec<CudaDevice>, String> =
            serde_json::from_reader(output).context("read CUDA's answer")?;
        answer.map_err(anyhow::Error::msg)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        _ = self.child.kill();
        // A child that is stuck in the driver may not die at once, and must not hold us up.
        _ = self.child.try_wait();
    }
}

/// Runs in the child, and returns the answer as the text to print.
pub fn answer() -> Result<String> {
    let devices = list_devices().map_err(|error| format!("{error:#}"));
    Ok(serde_json::to_string(&devices)?)
}

fn list_devices() -> Result<Vec<CudaDevice>> {
    // SAFETY: each signature is that of cuda.h, and each pointer is to a local.
    unsafe {
        ensure!(sys::is_culib_present(), "libcuda.so.1 is missing");
        let library = sys::culib();
        let init = library.get::<unsafe extern "C" fn(u32) -> i32>(b"cuInit")?;
        let get_count =
            library.get::<unsafe extern "C" fn(*mut i32) -> i32>(b"cuDeviceGetCount")?;
        let get_device =
            library.get::<unsafe extern "C" fn(*mut i32, i32) -> i32>(b"cuDeviceGet")?;
        let get_uuid = library
            .get::<unsafe extern "C" fn(*mut [u8; 16], i32) -> i32>(b"cuDeviceGetUuid_v2")?;
        let get_memory = library
            .get::<unsafe extern "C" fn(*mut u64, i32) -> i32>(b"cuDeviceTotalMem_v2")
            .ok();

        match init(0) {
            CUDA_ERROR_NO_DEVICE => return Ok(Vec::new()),
            code => check("cuInit", code)?,
        }
        let mut count = 0;
        check("cuDeviceGetCount", get_count(&mut count))?;
        let mut devices = Vec::new();
        for ordinal in 0..count {
            let mut device = 0;
            check("cuDeviceGet", get_device(&mut device, ordinal))?;
            let mut uuid = [0; 16];
            check("cuDeviceGetUuid", get_uuid(&mut uuid, device))?;
            let mut bytes = 0;
            let has_memory = get_memory
                .as_ref()
                .is_some_and(|get| get(&mut bytes, device) == 0);
            let uuid = format!("{:032x}", u128::from_be_bytes(uuid));
            devices.push(CudaDevice {
                uuid,
                memory_bytes: has_memory.then_some(bytes),
            });
        }
        Ok(devices)
    }
}

fn check(call: &str, code: i32) -> Result<()> {
    if code != 0 {
        bail!("{call} failed with CUDA error {code}");
    }
    Ok(())
}

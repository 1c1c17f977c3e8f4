//! The settings of a GPU that decide whether processes can share it, for `doctor`.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, GpuVirtualizationMode};
use serde::{Deserialize, Serialize};

/// An error says why the driver would not give that setting.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settings {
    pub virtualization: Result<Virtualization, String>,
    pub sharing: Result<Sharing, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Virtualization {
    /// This machine has the whole GPU, on bare metal or passed through.
    None,
    Guest,
    Host,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Sharing {
    Allowed,
    /// NVML calls this mode `ExclusiveProcess`.
    OneProcess,
    /// This has NVML's name for the mode.
    Forbidden(String),
}

pub fn read(device: &Device) -> Settings {
    let virtualization = device.virtualization_mode().map(|mode| match mode {
        GpuVirtualizationMode::Bare | GpuVirtualizationMode::PassThrough => Virtualization::None,
        GpuVirtualizationMode::Vgpu => Virtualization::Guest,
        _ => Virtualization::Host,
    });
    let sharing = device.compute_mode().map(|mode| match mode {
        ComputeMode::Default => Sharing::Allowed,
        ComputeMode::ExclusiveProcess => Sharing::OneProcess,
        other => Sharing::Forbidden(format!("{other:?}")),
    });
    Settings {
        virtualization: virtualization.map_err(|error| error.to_string()),
        sharing: sharing.map_err(|error| error.to_string()),
    }
}

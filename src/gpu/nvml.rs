//! The NVML calls that nvml-wrapper lacks or gets wrong, each made safe.

use anyhow::{Context, Result, anyhow};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::*;
use std::ffi::c_char;
use std::mem::zeroed;
use std::ptr::null_mut;

/// More profiles, instances or placements than any GPU has. NVML takes no length for these buffers.
const PLENTY: u32 = 128;

/// Calls an NVML function by name, and names it in the error.
macro_rules! call {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {
        nvml_sym($nvml.lib().$function.as_ref()).and_then(|call| nvml_try(call($($argument),*))).context(stringify!($function))
    };
}

pub fn open() -> Result<Nvml> {
    Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(_) => anyhow!(NoDriver("libnvidia-ml.so.1 is not installed")),
        NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound => {
            anyhow!(NoDriver("the NVIDIA driver is not loaded"))
        }
        other => anyhow!("NVML does not start: {other}"),
    })
}

/// An ordinary state for a node, unlike a driver that is there and broken.
#[derive(Debug)]
pub struct NoDriver(&'static str);

impl std::fmt::Display for NoDriver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for NoDriver {}

pub fn cause(error: &anyhow::Error) -> Option<&NvmlError> {
    error.downcast_ref()
}

/// `None` for what this GPU or driver does not have.
pub fn supported<T>(result: Result<T>) -> Result<Option<T>> {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, NotSupported};
    match result {
        Err(error)
            if matches!(
                cause(&error),
                Some(NotSupported | FailedToLoadSymbol(_) | FunctionNotFound)
            ) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

#[derive(Clone, Debug)]
pub struct Kind {
    pub id: u32,
    pub name: String,
    pub slices: u32,
    pub max: u32,
    pub multiprocessors: u32,
}

/// Start and size.
pub type Run = (u32, u32);

fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

fn profile_name(name: &[c_char]) -> String {
    let name: String = name
        .iter()
        .take_while(|byte| **byte != 0)
        .map(|byte| char::from(*byte as u8))
        .collect();
    name.trim_start_matches("MIG").trim().to_ascii_lowercase()
}

/// Profile numbers have gaps. Past the `known` ones, they end where the driver calls one invalid.
fn each_profile(known: u32, ask: impl Fn(u32) -> Result<Kind>) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for number in 0..PLENTY {
        match ask(number) {
            Err(error)
                if matches!(cause(&error), Some(NvmlError::InvalidArg)) && number >= known =>
            {
                break;
            }
            Err(error) if matches!(cause(&error), Some(NvmlError::InvalidArg)) => {}
            answer => kinds.extend(supported(answer)?),
        }
    }
    Ok(kinds)
}

/// For calls that fill a buffer and return a count. `T` must be plain data.
fn filled<T: Copy>(empty: T, fill: impl FnOnce(*mut T, &mut u32) -> Result<()>) -> Result<Vec<T>> {
    let mut items = vec![empty; PLENTY as usize];
    let mut count = PLENTY;
    fill(items.as_mut_ptr(), &mut count)?;
    items.truncate(count as usize);
    Ok(items)
}

/// NVML's own look-up fails for every GPU once any has fallen off the bus.
pub fn find<'a>(nvml: &'a Nvml, uuid: &str) -> Result<Device<'a>> {
    let mut devices =
        (0..nvml.device_count()?).filter_map(|index| nvml.device_by_index(index).ok());
    devices
        .find(|device| device.uuid().is_ok_and(|found| found == uuid))
        .context("the GPU no longer answers")
}

/// An entry in one of the driver's lists of processes. A process can be in several.
pub struct Listed {
    pub info: ProcessInfo,
    pub mps_client: bool,
}

/// Compute, graphics and MPS processes, or `None` if the driver cannot list the first kind. The wrapper's buffers fit
/// only the processes that it has just counted.
pub fn processes(device: &Device) -> Result<Option<Vec<Listed>>> {
    const ROOM: usize = 4096;
    const COMPUTE: u8 = 0;
    const GRAPHICS: u8 = 1;
    const MPS: u8 = 2;
    let nvml = device.nvml();
    let mut found = Vec::new();
    // These write longer entries than any header has.
    let early_535 = |version: String| {
        version
            .strip_prefix("535.")?
            .split('.')
            .next()?
            .parse::<u32>()
            .ok()
    };
    if nvml
        .sys_driver_version()
        .ok()
        .and_then(early_535)
        .is_some_and(|minor| minor < 104)
    {
        return Ok(None);
    }
    for kind in [COMPUTE, GRAPHICS, MPS] {
        // SAFETY: the handle is live, the entries are plain data, and `count` is their number.
        unsafe {
            let mut entries = vec![zeroed::<nvmlProcessInfo_t>(); ROOM];
            let mut count = ROOM as u32;
            let handle = device.handle();
            let to = entries.as_mut_ptr();
            let answer = match kind {
                COMPUTE => call!(
                    nvml,
                    nvmlDeviceGetComputeRunningProcesses_v3(handle, &mut count, to)
                ),
                GRAPHICS => call!(
                    nvml,
                    nvmlDeviceGetGraphicsRunningProcesses_v3(handle, &mut count, to)
                ),
                _ => call!(
                    nvml,
                    nvmlDeviceGetMPSComputeRunningProcesses_v3(handle, &mut count, to)
                ),
            };
            let listed = |entry| Listed {
                info: ProcessInfo::from(entry),
                mps_client: kind == MPS,
            };
            match supported(answer)? {
                Some(()) => found.extend(entries.into_iter().take(count as usize).map(listed)),
                None if kind == COMPUTE => return Ok(None),
                None => {}
            }
        }
    }
    Ok(Some(found))
}

pub fn kinds(device: &Device) -> Result<Vec<Kind>> {
    // SAFETY: the handle is live, and the struct is plain data of the size that its version states.
    each_profile(NVML_GPU_INSTANCE_PROFILE_COUNT, |number| unsafe {
        let mut info = nvmlGpuInstanceProfileInfo_v2_t {
            version: version::<nvmlGpuInstanceProfileInfo_v2_t>(2),
            ..zeroed()
        };
        call!(
            device.nvml(),
            nvmlDeviceGetGpuInstanceProfileInfoV(device.handle(), number, &mut info)
        )?;
        let name = profile_name(&info.name);
        let multiprocessors = info.multiprocessorCount;
        Ok(Kind {
            id: info.id,
            name,
            slices: info.sliceCount,
            max: info.instanceCount,
            multiprocessors,
        })
    })
}

pub fn placements(device: &Device, kind: &Kind) -> Result<Vec<Run>> {
    // SAFETY: the handle is live and the buffer is ample.
    let found = filled(
        nvmlGpuInstancePlacement_t { start: 0, size: 0 },
        |buffer, count| unsafe {
            call!(
                device.nvml(),
                nvmlDeviceGetGpuInstancePossiblePlacements_v2(
                    device.handle(),
                    kind.id,
                    buffer,
                    count
                )
            )
        },
    );
    Ok(found?.iter().map(|it| (it.start, it.size)).collect())
}

/// The inner result says whether the mode took effect.
pub fn set_mode(device: &Device, on: bool) -> Result<Result<(), NvmlError>> {
    let mut activation = 0;
    // SAFETY: the handle is live, and the pointer is to a local.
    unsafe {
        call!(
            device.nvml(),
            nvmlDeviceSetMigMode(device.handle(), on.into(), &mut activation)
        )
    }?;
    Ok(nvml_try(activation))
}

/// The GPU instance and compute instance behind a MIG device.
pub fn ids(mig: &Device) -> Result<(u32, u32)> {
    let mut instance = 0;
    let mut part = 0;
    // SAFETY: the handle is live, and the pointers are to locals.
    unsafe {
        call!(
            mig.nvml(),
            nvmlDeviceGetGpuInstanceId(mig.handle(), &mut instance)
        )?;
        call!(
            mig.nvml(),
            nvmlDeviceGetComputeInstanceId(mig.handle(), &mut part)
        )?;
    }
    Ok((instance, part))
}

/// Payload bytes sent and received so far over all NVLinks. The wrapper can only ask for link 0.
pub fn nvlink_bytes(device: &Device) -> Option<[u64; 2]> {
    use field_id::{
        NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX as RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX as TX,
    };
    // SAFETY: the handle is live, the structs are plain data, and the union is read as the type that NVML states.
    unsafe {
        let mut fields = [TX, RX].map(|id| nvmlFieldValue_t {
            fieldId: id,
            scopeId: u32::MAX,
            ..zeroed()
        });
        call!(
            device.nvml(),
            nvmlDeviceGetFieldValues(device.handle(), 2, fields.as_mut_ptr())
        )
        .ok()?;
        let wide = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        let valid = fields
            .iter()
            .all(|field| field.nvmlReturn == 0 && field.valueType == wide);
        valid.then(|| fields.map(|field| field.value.ullVal.wrapping_mul(1024)))
    }
}

/// A live GPU instance. Destroying takes it by value, so no handle outlives its instance.
pub struct GpuInstance<'a> {
    nvml: &'a Nvml,
    handle: nvmlGpuInstance_t,
}

impl<'a> GpuInstance<'a> {
    pub fn list(device: &Device<'a>, kind: &Kind) -> Result<Vec<Self>> {
        let nvml = device.nvml();
        // SAFETY: the handle is live and the buffer is ample.
        let handles = filled(null_mut(), |buffer, count| unsafe {
            call!(
                nvml,
                nvmlDeviceGetGpuInstances(device.handle(), kind.id, buffer, count)
            )
        });
        Ok(handles?
            .into_iter()
            .map(|handle| Self { nvml, handle })
            .collect())
    }

    pub fn create(device: &Device<'a>, kind: &Kind, (start, size): Run) -> Result<Self> {
        let nvml = device.nvml();
        let place = nvmlGpuInstancePlacement_t { start, size };
        let mut handle = null_mut();
        // SAFETY: the handle is live, and the pointers are to locals.
        unsafe {
            call!(
                nvml,
                nvmlDeviceCreateGpuInstanceWithPlacement(
                    device.handle(),
                    kind.id,
                    &place,
                    &mut handle
                )
            )
        }?;
        Ok(Self { nvml, handle })
    }

    /// Its id and its memory slices.
    pub fn info(&self) -> Result<(u32, Run)> {
        // SAFETY: the handle is live, and the struct is plain data.
        unsafe {
            let mut info: nvmlGpuInstanceInfo_t = zeroed();
            call!(self.nvml, nvmlGpuInstanceGetInfo(self.handle, &mut info))?;
            Ok((info.id, (info.placement.start, info.placement.size)))
        }
    }

    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is live, and is not used again.
        unsafe { call!(self.nvml, nvmlGpuInstanceDestroy(self.handle)) }
    }

    pub fn part_kinds(&self) -> Result<Vec<Kind>> {
        const ENGINES: u32 = NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED;
        // SAFETY: the handle is live, and the struct is plain data of the size that its version states.
        each_profile(NVML_COMPUTE_INSTANCE_PROFILE_COUNT, |number| unsafe {
            let mut info: nvmlComputeInstanceProfileInfo_v2_t = zeroed();
            info.version = version::<nvmlComputeInstanceProfileInfo_v2_t>(2);
            call!(
                self.nvml,
                nvmlGpuInstanceGetComputeInstanceProfileInfoV(
                    self.handle,
                    number,
                    ENGINES,
                    &mut info
                )
            )?;
            let name = profile_name(&info.name);
            let multiprocessors = info.multiprocessorCount;
            Ok(Kind {
                id: info.id,
                name,
                slices: info.sliceCount,
                max: info.instanceCount,
                multiprocessors,
            })
        })
    }

    pub fn part_placements(&self, kind: &Kind) -> Result<Vec<Run>> {
        // SAFETY: the handle is live and the buffer is ample.
        let found = filled(
            nvmlComputeInstancePlacement_t { start: 0, size: 0 },
            |buffer, count| unsafe {
                call!(
                    self.nvml,
                    nvmlGpuInstanceGetComputeInstancePossiblePlacements(
                        self.handle,
                        kind.id,
                        buffer,
                        count
                    )
                )
            },
        );
        Ok(found?.iter().map(|it| (it.start, it.size)).collect())
    }

    pub fn parts(&self) -> Result<Vec<ComputeInstance<'a>>> {
        let nvml = self.nvml;
        let mut parts = Vec::<ComputeInstance>::new();
        for kind in self.part_kinds()? {
            // SAFETY: the handle is live and the buffer is ample.
            let handles = filled(null_mut(), |buffer, count| unsafe {
                call!(
                    nvml,
                    nvmlGpuInstanceGetComputeInstances(self.handle, kind.id, buffer, count)
                )
            });
            for handle in handles? {
                // SAFETY: NVML has just given us the handle, and the struct is plain data.
                let info = unsafe {
                    let mut info: nvmlComputeInstanceInfo_t = zeroed();
                    call!(nvml, nvmlComputeInstanceGetInfo_v2(handle, &mut info)).map(|()| info)?
                };
                let run = (info.placement.start, info.placement.size);
                if parts.iter().all(|part| part.id != info.id) {
                    parts.push(ComputeInstance {
                        nvml,
                        handle,
                        id: info.id,
                        slices: kind.slices,
                        run,
                    });
                }
            }
        }
        Ok(parts)
    }

    /// With no `run`, the driver chooses.
    pub fn create_part(&self, kind: &Kind, run: Option<Run>) -> Result<()> {
        let nvml = self.nvml;
        let mut made = null_mut();
        // SAFETY: the handle is live, and the pointers are to locals.
        unsafe {
            match run.map(|(start, size)| nvmlComputeInstancePlacement_t { start, size }) {
                Some(at) => {
                    call!(
                        nvml,
                        nvmlGpuInstanceCreateComputeInstanceWithPlacement(
                            self.handle,
                            kind.id,
                            &at,
                            &mut made
                        )
                    )
                }
                None => call!(
                    nvml,
                    nvmlGpuInstanceCreateComputeInstance(self.handle, kind.id, &mut made)
                ),
            }
        }
    }
}

pub struct ComputeInstance<'a> {
    nvml: &'a Nvml,
    handle: nvmlComputeInstance_t,
    pub id: u32,
    pub slices: u32,
    pub run: Run,
}

impl ComputeInstance<'_> {
    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is live, and is not used again.
        unsafe { call!(self.nvml, nvmlComputeInstanceDestroy(self.handle)) }
    }
}

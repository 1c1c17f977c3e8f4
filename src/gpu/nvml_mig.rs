//! NVML's MIG calls, which nvml-wrapper lacks, each made safe.
//!
//! Every write to a GPU is in this file, and each is logged before it is made. Destroying takes a
//! handle by value, so no handle outlives its instance.

use super::nvml::{call, cause, supported};
use anyhow::{Context, Result};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::*;
use std::ffi::c_char;
use std::mem::zeroed;
use std::ptr::null_mut;
use tracing::debug;

/// NVML takes no length for its lists of instances and placements, so this is more than any GPU
/// has. It also bounds the search for profiles.
const MAX_ITEMS: u32 = 128;

/// A profile of GPU instances or of compute instances, as the driver describes it.
#[derive(Clone, Debug)]
pub struct ProfileInfo {
    pub id: u32,
    pub name: String,
    pub slices: u32,
    /// How many instances of it can exist at once.
    pub max: u32,
    pub multiprocessors: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct SliceRange {
    pub start: u32,
    pub size: u32,
}

/// NVML's version field holds a struct's size, with its version number in the top byte.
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

/// Asks for each profile by number. The numbers have gaps, so they end only where the driver calls
/// one invalid that is past the `known` ones.
fn each_profile(known: u32, ask: impl Fn(u32) -> Result<ProfileInfo>) -> Result<Vec<ProfileInfo>> {
    let mut profiles = Vec::new();
    for number in 0..MAX_ITEMS {
        match ask(number) {
            Err(error) if matches!(cause(&error), Some(NvmlError::InvalidArg)) => {
                if number >= known {
                    break;
                }
            }
            answer => profiles.extend(supported(answer)?),
        }
    }
    Ok(profiles)
}

/// Makes a call that fills a buffer and sets a count. `T` must be plain data.
fn filled<T: Copy>(empty: T, fill: impl FnOnce(*mut T, &mut u32) -> Result<()>) -> Result<Vec<T>> {
    let mut items = vec![empty; MAX_ITEMS as usize];
    let mut count = MAX_ITEMS;
    fill(items.as_mut_ptr(), &mut count)?;
    items.truncate(count as usize);
    Ok(items)
}

pub fn profiles(device: &Device) -> Result<Vec<ProfileInfo>> {
    // SAFETY: the handle is live, and the struct is plain data of its version's size.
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
        Ok(ProfileInfo {
            id: info.id,
            name,
            slices: info.sliceCount,
            max: info.instanceCount,
            multiprocessors,
        })
    })
}

pub fn placements(device: &Device, profile: &ProfileInfo) -> Result<Vec<SliceRange>> {
    // SAFETY: the handle is live and the buffer is ample.
    let found = filled(
        nvmlGpuInstancePlacement_t { start: 0, size: 0 },
        |buffer, count| unsafe {
            call!(
                device.nvml(),
                nvmlDeviceGetGpuInstancePossiblePlacements_v2(
                    device.handle(),
                    profile.id,
                    buffer,
                    count
                )
            )
        },
    );
    let ranges = found?.into_iter().map(|placement| SliceRange {
        start: placement.start,
        size: placement.size,
    });
    Ok(ranges.collect())
}

/// Sets the MIG mode. The inner result says whether it took effect without a reset.
pub fn set_mode(device: &Device, on: bool) -> Result<Result<(), NvmlError>> {
    debug!(on, "set the MIG mode");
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

/// Returns the ids of the GPU instance and the compute instance behind a MIG device.
pub fn ids(mig: &Device) -> Result<(u32, u32)> {
    let mut instance = 0;
    let mut compute_instance = 0;
    // SAFETY: the handle is live, and the pointers are to locals.
    unsafe {
        call!(
            mig.nvml(),
            nvmlDeviceGetGpuInstanceId(mig.handle(), &mut instance)
        )?;
        call!(
            mig.nvml(),
            nvmlDeviceGetComputeInstanceId(mig.handle(), &mut compute_instance)
        )?;
    }
    Ok((instance, compute_instance))
}

/// A GPU instance that exists.
pub struct InstanceHandle<'a> {
    nvml: &'a Nvml,
    handle: nvmlGpuInstance_t,
}

impl<'a> InstanceHandle<'a> {
    pub fn list(device: &Device<'a>, profile: &ProfileInfo) -> Result<Vec<Self>> {
        let nvml = device.nvml();
        // SAFETY: the handle is live and the buffer is ample.
        let handles = filled(null_mut(), |buffer, count| unsafe {
            call!(
                nvml,
                nvmlDeviceGetGpuInstances(device.handle(), profile.id, buffer, count)
            )
        });
        Ok(handles?
            .into_iter()
            .map(|handle| Self { nvml, handle })
            .collect())
    }

    pub fn create(device: &Device<'a>, profile: &ProfileInfo, memory: SliceRange) -> Result<Self> {
        let SliceRange { start, size } = memory;
        debug!(profile = profile.name, start, size, "create a GPU instance");
        let nvml = device.nvml();
        let place = nvmlGpuInstancePlacement_t { start, size };
        let mut handle = null_mut();
        // SAFETY: the handle is live, and the pointers are to locals.
        unsafe {
            call!(
                nvml,
                nvmlDeviceCreateGpuInstanceWithPlacement(
                    device.handle(),
                    profile.id,
                    &place,
                    &mut handle
                )
            )
        }?;
        Ok(Self { nvml, handle })
    }

    /// Returns its id and its memory slices.
    pub fn info(&self) -> Result<(u32, SliceRange)> {
        // SAFETY: the handle is live, and the struct is plain data.
        unsafe {
            let mut info: nvmlGpuInstanceInfo_t = zeroed();
            call!(self.nvml, nvmlGpuInstanceGetInfo(self.handle, &mut info))?;
            let nvmlGpuInstancePlacement_t { start, size } = info.placement;
            Ok((info.id, SliceRange { start, size }))
        }
    }

    pub fn destroy(self) -> Result<()> {
        debug!("destroy the GPU instance");
        // SAFETY: the handle is live, and is not used again.
        unsafe { call!(self.nvml, nvmlGpuInstanceDestroy(self.handle)) }
    }

    pub fn compute_profiles(&self) -> Result<Vec<ProfileInfo>> {
        const ENGINES: u32 = NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED;
        // SAFETY: the handle is live, and the struct is plain data of its version's size.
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
            Ok(ProfileInfo {
                id: info.id,
                name,
                slices: info.sliceCount,
                max: info.instanceCount,
                multiprocessors,
            })
        })
    }

    pub fn compute_placements(&self, profile: &ProfileInfo) -> Result<Vec<SliceRange>> {
        // SAFETY: the handle is live and the buffer is ample.
        let found = filled(
            nvmlComputeInstancePlacement_t { start: 0, size: 0 },
            |buffer, count| unsafe {
                call!(
                    self.nvml,
                    nvmlGpuInstanceGetComputeInstancePossiblePlacements(
                        self.handle,
                        profile.id,
                        buffer,
                        count
                    )
                )
            },
        );
        let ranges = found?.into_iter().map(|placement| SliceRange {
            start: placement.start,
            size: placement.size,
        });
        Ok(ranges.collect())
    }

    pub fn compute_instances(&self) -> Result<Vec<ComputeHandle<'a>>> {
        let nvml = self.nvml;
        let mut found = Vec::<ComputeHandle>::new();
        for profile in self.compute_profiles()? {
            // SAFETY: the handle is live and the buffer is ample.
            let handles = filled(null_mut(), |buffer, count| unsafe {
                call!(
                    nvml,
                    nvmlGpuInstanceGetComputeInstances(self.handle, profile.id, buffer, count)
                )
            })?;
            for handle in handles {
                // SAFETY: NVML has just given us the handle, and the struct is plain data.
                let info = unsafe {
                    let mut info: nvmlComputeInstanceInfo_t = zeroed();
                    call!(nvml, nvmlComputeInstanceGetInfo_v2(handle, &mut info))?;
                    info
                };
                if found.iter().any(|known| known.id == info.id) {
                    continue;
                }
                found.push(ComputeHandle {
                    nvml,
                    handle,
                    id: info.id,
                    slices: profile.slices,
                    placement: SliceRange {
                        start: info.placement.start,
                        size: info.placement.size,
                    },
                });
            }
        }
        Ok(found)
    }

    /// With no placement, the driver chooses one.
    pub fn create_compute_instance(
        &self,
        profile: &ProfileInfo,
        placement: Option<SliceRange>,
    ) -> Result<()> {
        let start = placement.map(|range| range.start);
        debug!(profile = profile.name, start, "create a compute instance");
        let nvml = self.nvml;
        let mut made = null_mut();
        let Some(SliceRange { start, size }) = placement else {
            // SAFETY: the handle is live, and the pointer is to a local.
            return unsafe {
                call!(
                    nvml,
                    nvmlGpuInstanceCreateComputeInstance(self.handle, profile.id, &mut made)
                )
            };
        };
        let placement = nvmlComputeInstancePlacement_t { start, size };
        // SAFETY: the handle is live, and the pointers are to locals.
        unsafe {
            call!(
                nvml,
                nvmlGpuInstanceCreateComputeInstanceWithPlacement(
                    self.handle,
                    profile.id,
                    &placement,
                    &mut made
                )
            )
        }
    }
}

pub struct ComputeHandle<'a> {
    nvml: &'a Nvml,
    handle: nvmlComputeInstance_t,
    pub id: u32,
    pub slices: u32,
    pub placement: SliceRange,
}

impl ComputeHandle<'_> {
    pub fn destroy(self) -> Result<()> {
        debug!(
            id = self.id,
            slices = self.slices,
            "destroy a compute instance"
        );
        // SAFETY: the handle is live, and is not used again.
        unsafe { call!(self.nvml, nvmlComputeInstanceDestroy(self.handle)) }
    }
}

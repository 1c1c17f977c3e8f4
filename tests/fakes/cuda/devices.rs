//! Starting up, devices and contexts.

use crate::context::{MULTIPROCESSORS, THREADS_EACH};
use crate::slicer::Slicer;
use crate::*;
use std::ffi::c_char;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDriverGetVersion(to: *mut i32) -> Code {
    put(
        to,
        std::fs::read_to_string(file("version")).map_or(12_080, |text| text.parse().unwrap()),
    )
    .err()
    .unwrap_or(0)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorName(code: Code, to: *mut *const c_char) -> Code {
    let name = match code {
        INVALID_VALUE => c"CUDA_ERROR_INVALID_VALUE",
        OUT_OF_MEMORY => c"CUDA_ERROR_OUT_OF_MEMORY",
        NO_DEVICE => c"CUDA_ERROR_NO_DEVICE",
        NO_BINARY_FOR_GPU => c"CUDA_ERROR_NO_BINARY_FOR_GPU",
        INVALID_PTX => c"CUDA_ERROR_INVALID_PTX",
        ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        _ => c"CUDA_ERROR_UNKNOWN",
    };
    put(to, name.as_ptr()).err().unwrap_or(0)
}

fn lines(name: &str) -> Option<Vec<String>> {
    Some(
        std::fs::read_to_string(file(name))
            .ok()?
            .lines()
            .map(String::from)
            .collect(),
    )
}

/// The GPUs by number. `devices` has them in PCI order, before the MIG devices. A test may add
/// `fastest` for the default order, and `served` for the GPUs of an MPS daemon.
fn numbered_gpus(devices: &[String]) -> Vec<String> {
    let by_bus = std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
    let fastest_first = if by_bus { None } else { lines("fastest") };
    let reordered = lines("served").or(fastest_first);
    reordered.unwrap_or_else(|| {
        devices
            .iter()
            .filter(|uuid| uuid.starts_with("GPU-"))
            .cloned()
            .collect()
    })
}

/// The devices that the environment selects. `parents` has a line `MIG-… GPU-…` for each MIG
/// device.
fn visible_devices() -> Vec<String> {
    let devices = lines("devices").unwrap_or_default();
    let gpus = numbered_gpus(&devices);
    let migs = devices.iter().filter(|uuid| uuid.starts_with("MIG-"));
    let find = |name: &str| match name.parse::<usize>() {
        Ok(number) => gpus.get(number).cloned(),
        Err(_) => gpus
            .iter()
            .chain(migs.clone())
            .find(|uuid| name.len() > 4 && uuid.starts_with(name))
            .cloned(),
    };
    let named = match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => list.split(',').map_while(find).collect(),
        Err(_) => gpus.clone(),
    };

    // A GPU with MIG on stands for its first MIG device, and one MIG device hides all the rest.
    let parents = lines("parents").unwrap_or_default();
    let as_mig = |uuid: &String| {
        let mut pairs = parents.iter().filter_map(|line| line.split_once(' '));
        pairs
            .find(|(mig, gpu)| mig == uuid || gpu == uuid)
            .map(|(mig, _)| mig.to_owned())
    };
    match named.iter().find_map(as_mig) {
        Some(mig) => vec![mig],
        None => named,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(flags: u32) -> Code {
    let uuids = visible_devices();
    if flags != 0 || uuids.is_empty() {
        return if flags != 0 { INVALID_VALUE } else { NO_DEVICE };
    }
    let devices = uuids.iter().map(|uuid| (uuid.to_string(), None)).collect();
    let launches = OpenOptions::new().append(true).open(file("launches")).ok();
    DRIVER.lock().unwrap().get_or_insert(Driver {
        devices,
        objects: HashMap::new(),
        serial: 0x1000,
        captures: HashMap::new(),
        launches,
    });
    0
}

fn uuid(driver: &Driver, device: i32) -> Result<&str, Code> {
    driver
        .devices
        .get(device as usize)
        .map(|(uuid, _)| uuid.as_str())
        .ok_or(INVALID_DEVICE)
}

cuda! {
    fn cuDeviceGetCount(driver, to: *mut i32) {
        put(to, driver.devices.len() as i32)
    }

    fn cuDeviceGet(driver, to: *mut i32, ordinal: i32) {
        uuid(driver, ordinal).and_then(|_| put(to, ordinal))
    }

    fn cuDeviceGetName(driver, to: *mut u8, room: i32, device: i32) {
        let name = format!("Fake driver {:.12}\0", uuid(driver, device)?);
        require(name.len() <= room as usize, INVALID_VALUE)
            .map(|()| to.copy_from(name.as_ptr(), name.len()))
    }

    fn cuDeviceGetUuid_v2(driver, to: *mut [u8; 16], device: i32) {
        put(
            to,
            u128::from_str_radix(&uuid(driver, device)?[4..].replace('-', ""), 16)
                .unwrap()
                .to_be_bytes(),
        )
    }

    fn cuDeviceGetAttribute(driver, to: *mut u32, attribute: u32, device: i32) {
        let preemption = (90, (!file("no-preemption").exists()).into());
        let known = [
            preemption,
            (16, MULTIPROCESSORS),
            (39, THREADS_EACH),
            (75, 9),
            (76, 0),
            (97, kernels::MOST_SHARED as u32),
            (115, 1),
        ];
        uuid(driver, device).and(put(
            to,
            known
                .iter()
                .find(|(it, _)| *it == attribute)
                .ok_or(INVALID_VALUE)?
                .1,
        ))
    }

    fn cuDevicePrimaryCtxRetain(driver, to: *mut usize, device: i32) {
        let (uuid, context) = driver
            .devices
            .get_mut(device as usize)
            .ok_or(INVALID_DEVICE)?;
        context.get_or_insert_with(|| Context::new(Slicer::join(&file(uuid))));
        put(to, 0x100 + device as usize)
    }

    fn cuCtxSetCurrent(driver, context: usize) {
        let device = context.checked_sub(0x100);
        require(
            context == 0
                || device
                    .and_then(|it| driver.devices.get(it)?.1.as_ref())
                    .is_some(),
            INVALID_CONTEXT,
        )?;
        CURRENT.set(device);
        Ok(())
    }

    fn cuCtxGetStreamPriorityRange(driver, least: *mut i32, greatest: *mut i32) {
        driver
            .context()
            .and_then(|_| put(least, 0).and(put(greatest, -5)))
    }

    fn cuDeviceGetDefaultMemPool(driver, to: *mut usize, device: i32) {
        uuid(driver, device).and_then(|_| put(to, 0x200 + device as usize))
    }

    fn cuMemPoolSetAttribute(_driver, pool: usize, attribute: u32, value: *const u64) {
        require(
            (0x200..0x300).contains(&pool) && attribute == 4 && !value.is_null(),
            INVALID_VALUE,
        )
    }

    fn cuMemGetInfo_v2(driver, free: *mut u64, total: *mut u64) {
        put(free, memory::TOTAL - driver.context()?.memory.used()).and(put(total, memory::TOTAL))
    }
}

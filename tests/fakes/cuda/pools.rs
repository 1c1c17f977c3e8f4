//! Memory pools: each device's own, and those that a program makes.

use crate::memory::Memory;
use crate::*;

const DEFAULT: usize = 0x200;

/// `None` while the pool's device has no context.
fn memory(driver: &mut Driver, pool: usize) -> Result<Option<&mut Memory>, Code> {
    let device = match driver.objects.get(&pool) {
        Some((device, Object::Pool)) => *device,
        _ => pool.wrapping_sub(DEFAULT),
    };
    Ok(driver
        .devices
        .get_mut(device)
        .ok_or(INVALID_HANDLE)?
        .1
        .as_mut()
        .map(|context| &mut context.memory))
}

fn trim(driver: &mut Driver, pool: usize, keep: u64) -> Result<(), Code> {
    memory(driver, pool).map(|memory| memory.into_iter().for_each(|memory| memory.trim_pool(keep)))
}

cuda! {
    fn cuDeviceGetMemPool(_driver, to: *mut usize, device: i32) {
        put(to, DEFAULT + device as usize)
    }

    fn cuMemPoolCreate(driver, to: *mut usize, _properties: usize) {
        put(to, driver.add(Object::Pool)?)
    }

    fn cuMemAllocFromPoolAsync(driver, to: *mut u64, bytes: u64, pool: usize, stream: usize) {
        driver.stream(stream)?;
        put(
            to,
            memory(driver, pool)?
                .and_then(|memory| memory.allocate_pooled(bytes))
                .ok_or(OUT_OF_MEMORY)?,
        )
    }

    fn cuMemPoolGetAttribute(driver, pool: usize, attribute: u32, to: *mut u64) {
        let (reserved, used) = memory(driver, pool)?.map_or((0, 0), |memory| memory.pool());
        put(
            to,
            [(5, reserved), (7, used)]
                .iter()
                .find(|(it, _)| *it == attribute)
                .ok_or(INVALID_VALUE)?
                .1,
        )
    }

    fn cuMemPoolTrimTo(driver, pool: usize, keep: u64) {
        trim(driver, pool, keep)
    }

    fn cuMemPoolDestroy(driver, pool: usize) {
        trim(driver, pool, 0)?;
        driver.objects.remove(&pool).map(drop).ok_or(INVALID_VALUE)
    }
}

//! Host memory that the GPU can read, and streams that wait for a word in it.

use crate::context::Work;
use crate::*;

const DEVICE_MAP: u32 = 2;
const ALREADY_REGISTERED: Code = 712;
static NO_DOORS: LazyLock<bool> = LazyLock::new(|| file("no-doors").exists());

fn is_registered(driver: &mut Driver, address: usize) -> Result<bool, Code> {
    Ok(driver
        .context()?
        .registered
        .iter()
        .any(|range| range.contains(&address)))
}

cuda! {
    fn cuMemHostRegister_v2(driver, address: usize, bytes: usize, flags: u32) {
        require(flags & DEVICE_MAP != 0 && bytes > 0, INVALID_VALUE)?;
        require(!is_registered(driver, address)?, ALREADY_REGISTERED)?;
        driver.context()?.registered.push(address..address + bytes);
        Ok(())
    }

    fn cuMemHostAlloc(driver, to: *mut usize, bytes: usize, _flags: u32) {
        let address = vec![0u64; bytes.div_ceil(8)].leak().as_ptr() as usize;
        driver.context()?.registered.push(address..address + bytes);
        put(to, address)
    }

    fn cuMemHostGetDevicePointer_v2(driver, to: *mut usize, address: usize, flags: u32) {
        require(flags == 0 && is_registered(driver, address)?, INVALID_VALUE)?;
        put(to, address)
    }

    fn cuStreamWaitValue32_v2(driver, stream: usize, address: usize, value: u32, flags: u32) {
        require(!*NO_DOORS, NOT_SUPPORTED)?;
        require(!driver.captures.contains_key(&stream), CAPTURE_UNSUPPORTED)?;
        require(
            flags == 0 && is_registered(driver, address)?,
            INVALID_HANDLE,
        )?;
        let (context, stream) = driver.stream(stream)?;
        context
            .words
            .entry(address)
            .or_insert_with(|| (address as *const u32).read_volatile());
        context.push(stream, Work::Door { address, value });
        Ok(())
    }
}

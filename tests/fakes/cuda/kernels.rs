//! Modules, functions and launches.

use crate::context::{Launch, Work, occupancy};
use crate::*;
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;

pub const MOST_SHARED: u64 = 100 << 10;

pub fn kernel(driver: &mut Driver, function: usize) -> Result<Arc<ptx::Kernel>, Code> {
    let Object::Function { module, kernel } = driver.own(function)? else {
        return Err(INVALID_HANDLE);
    };
    let module = *module;
    let kernel = kernel.clone();
    driver.object(module).map(|_| kernel)
}

pub unsafe fn launch(
    driver: &mut Driver,
    function: usize,
    [grid, block]: [[u32; 3]; 2],
    stream: usize,
    values: *const *const u8,
) -> Result<(), Code> {
    driver.stream(stream)?;
    let kernel = kernel(driver, function)?;
    let threads = block.iter().product::<u32>();
    require(
        (1..=1024).contains(&threads) && !grid.contains(&0) && grid[1].max(grid[2]) < 1 << 16,
        INVALID_VALUE,
    )?;
    require(!values.is_null() || kernel.sizes.is_empty(), INVALID_VALUE)?;
    let read = |(index, size): (usize, &usize)| {
        (0..*size)
            .map(|at| u64::from(*(*values.add(index)).add(at)) << (8 * at))
            .sum()
    };
    let arguments: Vec<u64> = kernel.sizes.iter().enumerate().map(read).collect();
    submit(
        driver,
        stream,
        Launch {
            kernel,
            grid,
            block,
            arguments,
        },
    )
}

pub fn submit(driver: &mut Driver, stream: usize, launch: Launch) -> Result<(), Code> {
    if let Some(captured) = driver.captures.get_mut(&stream) {
        captured.push(launch);
        return Ok(());
    }
    let (context, stream) = driver.stream(stream)?;
    let name = launch.kernel.name.clone();
    let grid = launch.grid;
    let priority = context.streams[&stream].priority;
    let cost = launch.arguments.last().copied().unwrap_or(0);
    context.launch(stream, launch);
    if let Some(mut log) = driver.launches.as_ref() {
        _ = log.write_all(format!("{name} {priority} {} {} {cost}\n", grid[0], grid[1]).as_bytes());
    }
    Ok(())
}

cuda! {
    fn cuModuleLoadDataEx(
        driver,
        to: *mut usize,
        image: *const c_char,
        count: u32,
        options: *const u32,
        values: *const usize,
    ) {
        let text = CStr::from_ptr(image).to_string_lossy();
        require(!text.starts_with("\x7fELF"), NO_BINARY_FOR_GPU)?;
        let option = |wanted| {
            (0..count as usize)
                .find(|at| *options.add(*at) == wanted)
                .map(|at| *values.add(at))
        };
        let kernels = ptx::parse(&text).map_err(|log| {
            if let Some((buffer, room)) = option(5).zip(option(6)).filter(|(_, room)| *room > 0) {
                let log: Vec<u8> = log.bytes().take(room - 1).chain([0]).collect();
                (buffer as *mut u8).copy_from(log.as_ptr(), log.len());
            }
            INVALID_PTX
        })?;
        put(
            to,
            driver.add(Object::Module(kernels.into_iter().map(Arc::new).collect()))?,
        )
    }

    fn cuModuleUnload(driver, module: usize) {
        let Object::Module(kernels) = driver.own(module)? else {
            return Err(INVALID_HANDLE);
        };
        let kernels = kernels.clone();
        let its = |work: &Work| matches!(work, Work::Kernel { launch, .. } if kernels.iter().any(|it| Arc::ptr_eq(it, &launch.kernel)));
        require(
            !driver
                .context()?
                .streams
                .values()
                .flat_map(|stream| &stream.work)
                .any(its),
            INVALID_HANDLE,
        )?;
        driver.objects.remove(&module);
        Ok(())
    }

    fn cuModuleGetFunction(driver, to: *mut usize, module: usize, name: *const c_char) {
        let Object::Module(kernels) = driver.own(module)? else {
            return Err(INVALID_HANDLE);
        };
        let kernel = kernels
            .iter()
            .find(|it| it.name.as_bytes() == CStr::from_ptr(name).to_bytes())
            .ok_or(NOT_FOUND)?
            .clone();
        put(to, driver.add(Object::Function { module, kernel })?)
    }

    fn cuFuncGetParamInfo(
        driver,
        function: usize,
        index: usize,
        offset: *mut usize,
        size: *mut usize,
    ) {
        let sizes = &kernel(driver, function)?.sizes;
        let own = *sizes.get(index).ok_or(INVALID_VALUE)?;
        let before = sizes[..index]
            .iter()
            .fold(0usize, |end, size| end.next_multiple_of(*size) + size);
        put(offset, before.next_multiple_of(own)).and(put(size, own))
    }

    fn cuFuncSetAttribute(driver, function: usize, attribute: u32, value: i32) {
        require(attribute == 8 && value as u64 <= MOST_SHARED, INVALID_VALUE)?;
        kernel(driver, function).map(|kernel| kernel.most_shared.store(value as u32, Relaxed))
    }

    fn cuFuncGetAttribute(driver, to: *mut i32, attribute: u32, function: usize) {
        kernel(driver, function)
            .and(require(attribute == 1, INVALID_VALUE))
            .and_then(|()| put(to, 0))
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        driver,
        to: *mut u32,
        function: usize,
        threads: u32,
        shared: u64,
    ) {
        kernel(driver, function).and(put(
            to,
            if shared > MOST_SHARED {
                0
            } else {
                occupancy(threads)
            },
        ))
    }

    fn cuLaunchKernel(
        driver,
        function: usize,
        gx: u32,
        gy: u32,
        gz: u32,
        bx: u32,
        by: u32,
        bz: u32,
        shared: u32,
        stream: usize,
        values: *const *const u8,
        _extra: usize,
    ) {
        require(
            shared <= kernel(driver, function)?.most_shared.load(Relaxed) && bz <= 64,
            INVALID_VALUE,
        )?;
        launch(
            driver,
            function,
            [[gx, gy, gz], [bx, by, bz]],
            stream,
            values,
        )
    }
}

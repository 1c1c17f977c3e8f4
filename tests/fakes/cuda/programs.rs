//! What unmodified programs use beyond the launcher's calls: the resolver, other launches, graphs
//! and allocators.

use crate::context::Launch;
use crate::kernels::{kernel, launch};
use crate::*;
use std::ffi::{CStr, CString, c_char};

const PER_THREAD_STREAM: u64 = 2;

#[repr(C)]
pub struct Config {
    shape: [[u32; 3]; 2],
    shared: u32,
    stream: usize,
}

/// As the real one does, answers with this library's own exports, whoever else exports those names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    to: *mut usize,
    _version: i32,
    flags: u64,
    _: usize,
) -> Code {
    let mut place = std::mem::zeroed::<libc::Dl_info>();
    libc::dladdr(misuse as *const _, &mut place);
    let library = libc::dlopen(place.dli_fname, libc::RTLD_LAZY);
    let name = CStr::from_ptr(name).to_string_lossy();
    let suffixes = ["_ptsz", "_v2", ""]
        .into_iter()
        .skip(usize::from(flags != PER_THREAD_STREAM));
    let mut found = suffixes.map(|suffix| {
        libc::dlsym(
            library,
            CString::new(format!("{name}{suffix}")).unwrap().as_ptr(),
        ) as usize
    });
    put(to, found.find(|address| *address != 0).unwrap_or(0))
        .err()
        .unwrap_or(0)
}

unsafe fn launch_ex(
    driver: &mut Driver,
    config: *const Config,
    function: usize,
    values: *const *const u8,
) -> Result<(), Code> {
    config
        .as_ref()
        .ok_or(INVALID_VALUE)
        .and_then(|config| launch(driver, function, config.shape, config.stream, values))
}

fn graph(driver: &mut Driver, handle: usize) -> Result<Vec<Launch>, Code> {
    if let Object::Graph(launches) = driver.own(handle)? {
        Ok(launches.clone())
    } else {
        Err(INVALID_HANDLE)
    }
}

fn launch_graph(driver: &mut Driver, handle: usize, stream: usize) -> Result<(), Code> {
    graph(driver, handle)?
        .into_iter()
        .try_for_each(|launch| kernels::submit(driver, stream, launch))
}

fn allocate(driver: &mut Driver, bytes: u64) -> Result<u64, Code> {
    driver
        .context()?
        .memory
        .allocate(bytes)
        .ok_or(OUT_OF_MEMORY)
}

cuda! {
    fn cuCtxGetCurrent(_driver, to: *mut usize) {
        put(to, CURRENT.get().map_or(0, |device| 0x100 + device))
    }

    fn cuStreamGetCtx(driver, stream: usize, to: *mut usize) {
        let has = |(_, context): &(String, Option<Context>)| {
            context
                .as_ref()
                .is_some_and(|it| it.streams.contains_key(&stream))
        };
        put(
            to,
            0x100 + driver.devices.iter().position(has).ok_or(INVALID_HANDLE)?,
        )
    }

    fn cuCtxGetDevice(_driver, to: *mut i32) {
        put(to, CURRENT.get().ok_or(NO_CONTEXT_YET)? as i32)
    }

    fn cuDeviceTotalMem_v2(_driver, to: *mut u64, _device: i32) {
        put(to, memory::TOTAL)
    }

    fn cuDevicePrimaryCtxReset_v2(driver, device: i32) {
        let device = device as usize;
        driver.objects.retain(|_, (owner, _)| *owner != device);
        driver
            .devices
            .get_mut(device)
            .map(|(_, context)| *context = None)
            .ok_or(INVALID_DEVICE)
    }

    fn cuDevicePrimaryCtxGetState(driver, device: i32, flags: *mut u32, active: *mut i32) {
        put(flags, 0).and(put(
            active,
            driver
                .devices
                .get(device as usize)
                .ok_or(INVALID_DEVICE)?
                .1
                .is_some()
                .into(),
        ))
    }

    fn cuFuncGetName(driver, to: *mut *const c_char, function: usize) {
        put(
            to,
            CString::new(kernel(driver, function)?.name.clone())
                .unwrap()
                .into_raw(),
        )
    }

    fn cuLaunchKernel_ptsz(
        driver,
        function: usize,
        a: u32,
        b: u32,
        c: u32,
        x: u32,
        y: u32,
        z: u32,
        _shared: u32,
        stream: usize,
        values: *const *const u8,
        _extra: usize,
    ) {
        launch(driver, function, [[a, b, c], [x, y, z]], stream, values)
    }

    fn cuLaunchCooperativeKernel(
        driver,
        function: usize,
        a: u32,
        b: u32,
        c: u32,
        x: u32,
        y: u32,
        z: u32,
        _shared: u32,
        stream: usize,
        values: *const *const u8,
    ) {
        launch(driver, function, [[a, b, c], [x, y, z]], stream, values)
    }

    fn cuLaunchKernelEx(
        driver,
        config: *const Config,
        function: usize,
        values: *const *const u8,
        _extra: usize,
    ) {
        launch_ex(driver, config, function, values)
    }

    fn cuLaunchKernelEx_ptsz(
        driver,
        config: *const Config,
        function: usize,
        values: *const *const u8,
        _extra: usize,
    ) {
        launch_ex(driver, config, function, values)
    }

    fn cuThreadExchangeStreamCaptureMode(_driver, mode: *mut u32) {
        put(mode, CAPTURE_MODE.replace(*mode))
    }

    fn cuStreamBeginCapture_v2(driver, stream: usize, _mode: u32) {
        driver.stream(stream)?;
        require(
            stream > 2 && driver.captures.insert(stream, Vec::new()).is_none(),
            CAPTURE_UNSUPPORTED,
        )
    }

    fn cuStreamIsCapturing(driver, stream: usize, to: *mut i32) {
        driver
            .stream(stream)
            .map(drop)
            .and_then(|()| put(to, driver.captures.contains_key(&stream).into()))
    }

    fn cuStreamEndCapture(driver, stream: usize, to: *mut usize) {
        let launches = driver.captures.remove(&stream).ok_or(CAPTURE_UNSUPPORTED)?;
        put(to, driver.add(Object::Graph(launches))?)
    }

    fn cuGraphInstantiateWithFlags(driver, to: *mut usize, handle: usize, _flags: u64) {
        let launches = graph(driver, handle)?;
        put(to, driver.add(Object::Graph(launches))?)
    }

    fn cuGraphLaunch(driver, handle: usize, stream: usize) {
        launch_graph(driver, handle, stream)
    }

    fn cuGraphLaunch_ptsz(driver, handle: usize, stream: usize) {
        launch_graph(driver, handle, stream)
    }

    fn cuMemAlloc_v2(driver, to: *mut u64, bytes: u64) {
        put(to, allocate(driver, bytes)?)
    }

    fn cuMemFree_v2(driver, address: u64) {
        driver.context()?.memory.free(address).ok_or(INVALID_VALUE)
    }

    fn cuMemCreate(driver, to: *mut u64, bytes: u64, _properties: usize, _flags: u64) {
        put(to, allocate(driver, bytes)?)
    }

    fn cuMemRelease(driver, handle: u64) {
        driver.context()?.memory.free(handle).ok_or(INVALID_VALUE)
    }

    fn cuMemMap(driver, _address: u64, bytes: u64, _offset: u64, handle: u64, _flags: u64) {
        driver
            .context()?
            .memory
            .at(handle, bytes)
            .map(drop)
            .ok_or(INVALID_VALUE)
    }

    fn cuMemUnmap(driver, _address: u64, _bytes: u64) {
        driver.context().map(drop)
    }
}

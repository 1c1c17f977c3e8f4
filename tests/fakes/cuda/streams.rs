//! Streams, events and copies.

use crate::context::{Stream, Work};
use crate::memory::Memory;
use crate::*;

const NO_TIMING: u32 = 2;

fn touch(
    driver: &mut Driver,
    stream: usize,
    work: impl FnOnce(&mut Memory) -> Option<()> + Send + 'static,
) -> Result<(), Code> {
    driver
        .stream(stream)
        .map(|(context, stream)| context.push(stream, Work::Touch(Box::new(work))))
}

fn drained(driver: &mut Driver, stream: usize) -> Result<(), Code> {
    driver
        .stream(stream)
        .and_then(|(context, stream)| require(context.streams[&stream].is_drained(), NOT_READY))
}

/// Whether it is timed, and its last record.
fn event(driver: &mut Driver, handle: usize) -> Result<(bool, Option<Moment>), Code> {
    driver.context()?;
    let Object::Event { timed, moment } = driver.object(handle)? else {
        return Err(INVALID_HANDLE);
    };
    Ok((*timed, moment.clone()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: usize) -> Code {
    if *GREEDY {
        return enter("cuStreamSynchronize", |driver| {
            while drained(driver, stream) == Err(NOT_READY) {
                std::thread::sleep(std::time::Duration::from_micros(1));
            }
            drained(driver, stream)
        });
    }
    block("cuStreamSynchronize", |driver| drained(driver, stream))
}

/// To pageable memory, so it waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    bytes: u64,
    stream: usize,
) -> Code {
    block("cuMemcpyDtoHAsync_v2", |driver| {
        drained(driver, stream)?;
        to.copy_from(
            driver
                .context()?
                .memory
                .at(from, bytes)
                .ok_or(INVALID_VALUE)?
                .as_ptr(),
            bytes as usize,
        );
        Ok(())
    })
}

cuda! {
    fn cuStreamCreateWithPriority(driver, to: *mut usize, flags: u32, priority: i32) {
        let handle = require(flags <= 1, INVALID_VALUE).map(|()| driver.next_handle())?;
        driver.context()?.streams.insert(
            handle,
            Stream {
                priority: priority.clamp(-5, 0),
                ..Stream::default()
            },
        );
        put(to, handle)
    }

    fn cuStreamDestroy_v2(driver, stream: usize) {
        let (context, stream) = require(stream > 2, INVALID_HANDLE).and(driver.stream(stream))?;
        context
            .streams
            .entry(stream)
            .and_modify(|stream| stream.destroyed = true);
        Ok(())
    }

    fn cuStreamWaitEvent(driver, stream: usize, handle: usize, flags: u32) {
        let (_, moment) = require(flags == 0, INVALID_VALUE).and(event(driver, handle))?;
        let (context, stream) = driver.stream(stream)?;
        moment
            .into_iter()
            .for_each(|moment| context.push(stream, Work::Wait(moment)));
        Ok(())
    }

    fn cuEventCreate(driver, to: *mut usize, flags: u32) {
        put(
            to,
            driver.add(Object::Event {
                timed: flags & NO_TIMING == 0,
                moment: None,
            })?,
        )
    }

    fn cuEventRecord(driver, handle: usize, stream: usize) {
        require(!driver.captures.contains_key(&stream), CAPTURE_UNSUPPORTED)
            .and(driver.stream(stream).map(drop))?;
        let Object::Event { moment, .. } = driver.own(handle)? else {
            return Err(INVALID_HANDLE);
        };
        let moment = moment.insert(Moment::default()).clone();
        driver
            .stream(stream)
            .map(|(context, stream)| context.push(stream, Work::Record(moment)))
    }

    fn cuEventQuery(driver, handle: usize) {
        require(
            driver.captures.is_empty() || CAPTURE_MODE.get() != 0,
            CAPTURE_UNSUPPORTED,
        )?;
        require(
            event(driver, handle)?
                .1
                .is_none_or(|moment| moment.get().is_some()),
            NOT_READY,
        )
    }

    fn cuEventElapsedTime(driver, to: *mut f32, start: usize, end: usize) {
        let mut time = |handle| match event(driver, handle)? {
            (true, Some(moment)) => moment.get().map(|time| *time as i64).ok_or(NOT_READY),
            _ => Err(INVALID_HANDLE),
        };
        put(to, (time(end)? - time(start)?) as f32 / 1e6)
    }

    fn cuEventDestroy_v2(driver, handle: usize) {
        event(driver, handle).map(|_| drop(driver.objects.remove(&handle)))
    }

    fn cuMemAllocAsync(driver, to: *mut u64, bytes: u64, stream: usize) {
        put(
            to,
            driver
                .stream(stream)?
                .0
                .memory
                .allocate_pooled(bytes)
                .ok_or(OUT_OF_MEMORY)?,
        )
    }

    fn cuMemFreeAsync(driver, address: u64, stream: usize) {
        touch(driver, stream, move |memory| memory.free(address))
    }

    fn cuMemsetD8Async(driver, to: u64, value: u8, bytes: u64, stream: usize) {
        touch(driver, stream, move |memory| {
            memory.at(to, bytes).map(|to| to.fill(value))
        })
    }

    fn cuMemcpyHtoDAsync_v2(driver, to: u64, from: *const u8, bytes: u64, stream: usize) {
        let staged = std::slice::from_raw_parts(from, bytes as usize).to_vec();
        touch(driver, stream, move |memory| {
            memory.at(to, bytes).map(|to| to.copy_from_slice(&staged))
        })
    }

    fn cuMemcpyDtoDAsync_v2(driver, to: u64, from: u64, bytes: u64, stream: usize) {
        touch(driver, stream, move |memory| {
            let staged = memory.at(from, bytes)?.to_vec();
            memory.at(to, bytes).map(|to| to.copy_from_slice(&staged))
        })
    }
}

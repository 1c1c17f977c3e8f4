//! One GPU's time, sliced between the processes that use it, in a file that they share.
//!
//! Nothing runs in the background. Each call works out what the GPU has done since the last, so a
//! busy test machine delays the clients and never the GPU. Here a context is only an amount of
//! work; its own streams give that an order.

use std::fs::OpenOptions;
use std::os::fd::AsRawFd;
use std::path::Path;

const SLICE: u64 = 2_000_000;
const SWITCH: u64 = 25_000;
const CONTEXTS: usize = 32;
const SPELLS: usize = 256;
/// NVML samples each context's use in periods of this length, and keeps this many.
const PERIOD: u64 = 1_000_000_000 / 6;
const PERIODS: usize = 64;

#[repr(C)]
struct Shared {
    mutex: libc::pthread_mutex_t,
    time: u64,
    current: usize,
    slice_left: u64,
    /// Launches of kernels that wait for a peer.
    meetings: u64,
    contexts: [Context; CONTEXTS],
}

#[repr(C)]
struct Context {
    pid: i32,
    submitted: u64,
    executed: u64,
    /// When each unbroken spell began, and `executed` then.
    spells: [(u64, u64); SPELLS],
    spell_count: usize,
    spell_ends: u64,
    /// A period's number, and how much ran in it.
    periods: [(u64, u64); PERIODS],
}

pub struct Slicer {
    shared: usize,
    index: usize,
}

pub fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn alive(pid: i32) -> bool {
    // SAFETY: signal 0 only asks.
    pid != 0
        && (unsafe { libc::kill(pid, 0) } == 0
            || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM))
}

impl Slicer {
    /// Maps the file, and takes no context.
    fn open(path: &Path) -> Self {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .unwrap();
        file.lock().unwrap();
        let new = file.metadata().unwrap().len() == 0;
        let length = size_of::<Shared>();
        file.set_len(length as u64).unwrap();
        // SAFETY: the file is as long as the struct, for which zeroes are valid, and we hold its
        // lock.
        let shared = unsafe {
            let at = libc::mmap(
                std::ptr::null_mut(),
                length,
                3,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
            .cast::<Shared>();
            if new {
                let mut attributes = std::mem::zeroed();
                libc::pthread_mutexattr_init(&mut attributes);
                libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
                libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
                libc::pthread_mutex_init(&raw mut (*at).mutex, &attributes);
                libc::fchmod(file.as_raw_fd(), 0o666);
            }
            at as usize
        };
        file.unlock().unwrap();
        Self { shared, index: 0 }
    }

    pub fn join(path: &Path) -> Self {
        let gpu = Self::open(path);
        let index = gpu.with(|shared| {
            let index = shared
                .contexts
                .iter()
                .position(|context| !alive(context.pid))
                .expect("too many contexts");
            let context = &mut shared.contexts[index];
            (context.pid, context.submitted, context.executed) = (std::process::id() as i32, 0, 0);
            (context.spell_count, context.spell_ends) = (0, 0);
            context.periods = [(0, 0); PERIODS];
            index
        });
        Self { index, ..gpu }
    }

    /// Each process's percentage of the whole periods in the last `window`, if it ran at all.
    #[allow(dead_code, reason = "the fake NVML calls it")]
    pub fn percentages(path: &Path, window: u64) -> Vec<(u32, u32)> {
        let count = (window / PERIOD).clamp(1, PERIODS as u64 - 1);
        Self::open(path).with(|shared| {
            let current = shared.time / PERIOD;
            let wanted = current.saturating_sub(count)..current;
            let mut found = Vec::new();
            for context in &shared.contexts {
                let periods = context.periods.iter();
                let periods = periods.filter(|(number, _)| wanted.contains(number));
                let ran: u64 = periods.map(|(_, ran)| ran).sum();
                // A slice that ends in the next period counts in the one where it began.
                let percent = (100 * ran / (count * PERIOD)).min(100);
                if ran > 0 {
                    found.push((context.pid as u32, percent as u32));
                }
            }
            found
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Shared) -> T) -> T {
        let shared = self.shared as *mut Shared;
        // SAFETY: the mapping is never removed, and the mutex guards it. A holder that was killed
        // leaves it usable.
        unsafe {
            if libc::pthread_mutex_lock(&raw mut (*shared).mutex) == libc::EOWNERDEAD {
                libc::pthread_mutex_consistent(&raw mut (*shared).mutex);
            }
            (*shared).advance(now());
            let result = work(&mut *shared);
            libc::pthread_mutex_unlock(&raw mut (*shared).mutex);
            result
        }
    }

    /// Adds work or takes it back, and returns how much of ours has run.
    pub fn submit(&self, work: i64) -> u64 {
        self.with(|shared| {
            let context = &mut shared.contexts[self.index];
            context.submitted = context.submitted.saturating_add_signed(work);
            context.executed
        })
    }

    /// When that much of ours had run.
    pub fn time_of(&self, executed: u64) -> u64 {
        self.with(|shared| {
            let context = &shared.contexts[self.index];
            let mut spells = (context.spell_count.saturating_sub(SPELLS)..context.spell_count)
                .rev()
                .map(|it| context.spells[it % SPELLS]);
            spells
                .find(|(_, before)| *before < executed)
                .map_or(shared.time, |(began, before)| began + executed - before)
        })
    }

    pub fn meetings(&self, more: u64) -> u64 {
        self.with(|shared| {
            shared.meetings += more;
            shared.meetings
        })
    }
}

impl Shared {
    fn advance(&mut self, to: u64) {
        while self.time < to {
            let first = self.current + usize::from(self.slice_left == 0);
            let waiting =
                |index: &usize| self.contexts[*index].submitted > self.contexts[*index].executed;
            let Some(index) = (first..first + CONTEXTS)
                .map(|index| index % CONTEXTS)
                .find(waiting)
            else {
                self.time = to;
                break;
            };
            if index != self.current || self.slice_left == 0 {
                self.time += if index == self.current { 0 } else { SWITCH };
                if index != self.current && !alive(self.contexts[index].pid) {
                    self.contexts[index].submitted = 0;
                }
                (self.current, self.slice_left) = (index, SLICE);
                continue;
            }
            let context = &mut self.contexts[index];
            let run = self
                .slice_left
                .min(context.submitted - context.executed)
                .min(to - self.time);
            if context.spell_ends != self.time {
                context.spells[context.spell_count % SPELLS] = (self.time, context.executed);
                context.spell_count += 1;
            }
            let number = self.time / PERIOD;
            let period = &mut context.periods[number as usize % PERIODS];
            *period = (number, run + if period.0 == number { period.1 } else { 0 });
            (self.time, self.slice_left) = (self.time + run, self.slice_left - run);
            (context.executed, context.spell_ends) = (context.executed + run, self.time);
        }
    }
}

//! One context's streams. Its GPU runs a wave of one kernel at a time: the most pressing stream's, then the oldest.

use crate::memory::Memory;
use crate::ptx::Kernel;
use crate::slicer::{self, Slicer};
use crate::{Code, ILLEGAL_ADDRESS};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

pub const MULTIPROCESSORS: u32 = 4;
pub const THREADS_EACH: u32 = 2048;
/// The cost of a wave of any kernel but `burn`, whose last argument is its cost in nanoseconds.
const USUAL_WAVE: u64 = 5_000;

/// When it happened.
pub type Moment = Arc<OnceLock<u64>>;

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub arguments: Vec<u64>,
}

/// `None` is a fault.
type Touch = Box<dyn FnOnce(&mut Memory) -> Option<()> + Send>;

pub enum Work {
    Kernel {
        launch: Launch,
        waves: u64,
        serial: u64,
    },
    Record(Moment),
    Wait(Moment),
    /// Until the device has seen this many launches of kernels like it.
    Meet(u64),
    Touch(Touch),
}

#[derive(Default)]
pub struct Stream {
    pub priority: i32,
    pub work: VecDeque<Work>,
    pub destroyed: bool,
}

pub struct Context {
    pub memory: Memory,
    pub streams: BTreeMap<usize, Stream>,
    /// Sticks, as a real one does.
    pub fault: Option<Code>,
    slicer: Slicer,
    /// How much of our GPU time has been accounted for, and the stream whose wave is under way.
    spent: u64,
    running: Option<usize>,
    launches: u64,
}

pub fn occupancy(threads: u32) -> u32 {
    (THREADS_EACH / threads.next_multiple_of(32)).min(32)
}

impl Launch {
    fn is_burn(&self) -> bool {
        self.kernel.name.ends_with("burn")
    }

    fn wave_cost(&self) -> u64 {
        self.arguments
            .last()
            .filter(|_| self.is_burn())
            .map_or(USUAL_WAVE, |cost| *cost.max(&1))
    }
}

impl Context {
    pub fn new(slicer: Slicer) -> Self {
        let streams = [(0, Stream::default())].into();
        Self {
            memory: Memory::default(),
            streams,
            fault: None,
            slicer,
            spent: 0,
            running: None,
            launches: 0,
        }
    }

    pub fn push(&mut self, stream: usize, work: Work) {
        self.advance();
        self.streams.get_mut(&stream).unwrap().work.push_back(work);
        self.settle(slicer::now());
    }

    pub fn launch(&mut self, stream: usize, launch: Launch) {
        if launch.kernel.name.ends_with("meet") {
            self.slicer.meetings(1);
            return self.push(stream, Work::Meet(launch.arguments[0]));
        }
        let wave = u64::from(MULTIPROCESSORS * occupancy(launch.block.iter().product()));
        let waves = launch
            .grid
            .map(u64::from)
            .iter()
            .product::<u64>()
            .div_ceil(wave);
        let cost = waves * launch.wave_cost();
        self.launches += 1;
        self.push(
            stream,
            Work::Kernel {
                launch,
                waves,
                serial: self.launches,
            },
        );
        self.slicer.submit(cost);
    }

    pub fn advance(&mut self) {
        let executed = self.slicer.submit(0);
        while self.fault.is_none() {
            let heads =
                self.streams
                    .iter()
                    .filter_map(|(id, stream)| match stream.work.front()? {
                        Work::Kernel { serial, .. } => Some((stream.priority, *serial, *id)),
                        _ => None,
                    });
            let chosen = || {
                heads
                    .min()
                    .map(|(.., id)| id)
                    .filter(|_| self.spent < executed)
            };
            let Some(id) = self.running.or_else(chosen) else {
                break;
            };
            let work = &mut self.streams.get_mut(&id).unwrap().work;
            let Some(Work::Kernel { launch, waves, .. }) = work.front_mut() else {
                unreachable!()
            };
            self.running = Some(id);
            if self.spent + launch.wave_cost() > executed {
                break;
            }
            (self.spent, self.running, *waves) =
                (self.spent + launch.wave_cost(), None, *waves - 1);
            if *waves == 0 {
                let ran = launch.is_burn()
                    || launch
                        .kernel
                        .run(
                            launch.grid,
                            launch.block,
                            &launch.arguments,
                            &mut self.memory,
                        )
                        .is_some();
                self.fault = (!ran).then_some(ILLEGAL_ADDRESS);
                work.pop_front();
                self.settle(self.slicer.time_of(self.spent));
            }
        }
        self.settle(slicer::now());
    }

    /// Does everything that takes no GPU time and is free to go.
    fn settle(&mut self, time: u64) {
        let mut moved = true;
        while std::mem::take(&mut moved) && self.fault.is_none() {
            for stream in self.streams.values_mut() {
                let free = |work: &mut Work| match work {
                    Work::Kernel { .. } => false,
                    Work::Wait(moment) => moment.get().is_some(),
                    Work::Meet(count) => self.slicer.meetings(0) >= *count,
                    _ => true,
                };
                while let Some(work) = stream.work.pop_front_if(free) {
                    moved = true;
                    match work {
                        Work::Record(moment) => _ = moment.set(time),
                        Work::Touch(touch) => {
                            self.fault = self
                                .fault
                                .or(touch(&mut self.memory).is_none().then_some(ILLEGAL_ADDRESS))
                        }
                        _ => {}
                    }
                }
            }
        }
        self.streams
            .retain(|_, stream| !stream.destroyed || !stream.work.is_empty());
    }
}

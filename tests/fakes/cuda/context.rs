//! One context's streams. Its GPU runs a wave of one kernel at a time: the most pressing stream's,
//! then the oldest.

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
    /// Until the word at this address in host memory has reached the value.
    Door {
        address: usize,
        value: u32,
    },
}

#[derive(Default)]
pub struct Stream {
    pub priority: i32,
    /// What the GPU may run, and after it the work from the first shut door on.
    pub work: VecDeque<Work>,
    pub shut_out: VecDeque<Work>,
    pub destroyed: bool,
}

pub struct Context {
    pub memory: Memory,
    pub streams: BTreeMap<usize, Stream>,
    /// Sticks, as a real one does.
    pub fault: Option<Code>,
    /// Host memory that the GPU may read, and each word that a stream has waited for, as last seen.
    pub registered: Vec<std::ops::Range<usize>>,
    pub words: BTreeMap<usize, u32>,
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
        match self.arguments.last() {
            Some(cost) if self.is_burn() => *cost.max(&1),
            _ => USUAL_WAVE,
        }
    }
}

impl Work {
    fn cost(&self) -> i64 {
        match self {
            Self::Kernel { launch, waves, .. } => (waves * launch.wave_cost()) as i64,
            _ => 0,
        }
    }

    fn is_shut(&self, words: &BTreeMap<usize, u32>) -> bool {
        matches!(self, Self::Door { address, value } if (words[address].wrapping_sub(*value) as i32) < 0)
    }
}

impl Stream {
    pub fn is_drained(&self) -> bool {
        self.work.is_empty() && self.shut_out.is_empty()
    }

    /// Moves work to the right side of the first shut door. Returns the change in what may run.
    fn follow_doors(&mut self, words: &BTreeMap<usize, u32>) -> i64 {
        let mut change = 0;
        if let Some(first) = self.work.iter().position(|work| work.is_shut(words)) {
            for work in self.work.drain(first..).rev() {
                change -= work.cost();
                self.shut_out.push_front(work);
            }
        }
        while let Some(work) = self.shut_out.pop_front_if(|work| !work.is_shut(words)) {
            change += work.cost();
            self.work.push_back(work);
        }
        change
    }
}

impl Context {
    pub fn new(slicer: Slicer) -> Self {
        let streams = [(0, Stream::default())].into();
        Self {
            memory: Memory::default(),
            streams,
            fault: None,
            registered: Vec::new(),
            words: BTreeMap::new(),
            slicer,
            spent: 0,
            running: None,
            launches: 0,
        }
    }

    pub fn push(&mut self, stream: usize, work: Work) {
        self.advance();
        let stream = self.streams.get_mut(&stream).unwrap();
        if stream.shut_out.is_empty() && !work.is_shut(&self.words) {
            self.slicer.submit(work.cost());
            stream.work.push_back(work);
        } else {
            stream.shut_out.push_back(work);
        }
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
        self.launches += 1;
        self.push(
            stream,
            Work::Kernel {
                launch,
                waves,
                serial: self.launches,
            },
        );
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
            if self.running.is_none() && self.spent < executed {
                self.running = heads.min().map(|(.., id)| id);
            }
            let Some(id) = self.running else { break };
            let work = &mut self.streams.get_mut(&id).unwrap().work;
            let Some(Work::Kernel { launch, waves, .. }) = work.front_mut() else {
                unreachable!()
            };
            if self.spent + launch.wave_cost() > executed {
                break;
            }
            self.spent += launch.wave_cost();
            self.running = None;
            *waves -= 1;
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
        self.read_words();
        self.settle(slicer::now());
    }

    /// The GPU sees a word change only at this process's next call, which is late but never early.
    fn read_words(&mut self) {
        let mut changed = false;
        for (address, seen) in &mut self.words {
            // SAFETY: the program has registered it, and so must keep it.
            let value = unsafe { (*address as *const u32).read_volatile() };
            changed |= std::mem::replace(seen, value) != value;
        }
        if changed {
            for stream in self.streams.values_mut() {
                self.slicer.submit(stream.follow_doors(&self.words));
            }
        }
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
            .retain(|_, stream| !stream.destroyed || !stream.is_drained());
    }
}

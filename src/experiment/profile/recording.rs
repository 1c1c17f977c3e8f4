//! Picks the events that a replay needs out of a trace, and keeps each in a few words.
//!
//! The totals count every kernel. Of a very long trace only the earliest events are kept, whatever
//! their order in the file.

use super::json::{Arguments, Event, Value, hash};
use super::refusal::{HOW_TO_SAVE, Limits, PROFILE_LESS, Refusal};
use crate::experiment::trace::Totals;
use crate::sched::{Nanos, SECOND};

/// Nanoseconds on the trace's clock.
pub type Time = i64;

/// The longest that a host call takes when it does not wait for the GPU, graph launches aside.
pub const LONGEST_FREE_CALL: Time = 50_000;
const LONGEST_WORK: Nanos = 3600 * SECOND;
/// In microseconds. It leaves room to add or subtract any two times.
const LARGEST_TIME: f64 = 4e15;
const COLLECTIVE_WORDS: [&str; 4] = ["nccl", "rccl", "nvshmem", "cross_device_reduce"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

impl Span {
    pub fn length(self) -> Time {
        self.end - self.start
    }
}

/// Ordered by time first, as are `HostCall` and `Wait`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub span: Span,
    /// 0 if it has none.
    pub correlation: u64,
    pub device: u32,
    pub stream: u32,
    pub kind: u64,
    pub sort: WorkSort,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkSort {
    Kernel,
    Collective,
    Copy,
    /// It never blocks the host, even when the call is not an `Async` one.
    CopyOnDevice,
    /// It always blocks the host, even when the call is an `Async` one.
    CopyToPageable,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostCall {
    pub span: Span,
    pub correlation: u64,
    pub thread: u32,
    pub api: Api,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Api {
    Launch,
    GraphLaunch,
    AsyncCopy,
    BlockingCopy,
    SyncStream,
    SyncEvent,
    SyncDevice,
    /// A call that puts a marker on a stream, and took so long that it must have met a full queue.
    Stalled,
}

/// What a synchronising call waited for. Kineto records these only on request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub at: Time,
    pub correlation: u64,
    pub device: u32,
    pub stream: u32,
    /// Set if `stream` waits for an event of another stream.
    pub event: Option<RecordedEvent>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordedEvent {
    pub stream: u32,
    /// Of the call that recorded it.
    pub correlation: u64,
}

/// Each list is in order of time.
pub struct Events {
    pub work: Vec<Work>,
    pub calls: Vec<HostCall>,
    pub waits: Vec<Wait>,
    pub steps: Vec<Span>,
    /// Whether later events were left out.
    pub partial: bool,
}

pub struct Recording {
    limits: Limits,
    events: u64,
    kernels: u64,
    kernel_time: u128,
    longest: Nanos,
    work: Earliest<Work>,
    calls: Earliest<HostCall>,
    waits: Earliest<Wait>,
    steps: Earliest<Span>,
}

impl Recording {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            events: 0,
            kernels: 0,
            kernel_time: 0,
            longest: 0,
            work: Earliest::new(limits.replayed),
            calls: Earliest::new(limits.replayed),
            waits: Earliest::new(limits.replayed),
            steps: Earliest::new(limits.replayed),
        }
    }

    pub fn add(&mut self, event: &Event) -> Result<(), Refusal> {
        self.events += 1;
        if self.events > self.limits.events {
            return Err(Refusal::new(
                format!("it has more than {} events", self.limits.events),
                PROFILE_LESS,
            ));
        }
        // Only a complete event has a duration. The others are arrows, labels and counters.
        if !matches!(event.ph.text(), "X" | "") {
            return Ok(());
        }
        let no_arguments = Arguments::default();
        let arguments = event.args.as_ref().unwrap_or(&no_arguments);
        let name = event.name.text();
        match event.cat.text().to_ascii_lowercase().as_str() {
            "kernel" => self.add_work(event, arguments, kernel_sort(name))?,
            "gpu_memcpy" | "memcpy" => self.add_work(event, arguments, copy_sort(name))?,
            "gpu_memset" | "memset" => self.add_work(event, arguments, WorkSort::CopyOnDevice)?,
            "cuda_runtime" | "cuda_driver" | "runtime" | "hip_runtime" => {
                self.calls.add(host_call(event, arguments))
            }
            "cuda_sync" => self.waits.add(wait(event, arguments)),
            // This repeats each step's name over the time when its kernels ran.
            "gpu_user_annotation" => {}
            _ if name.starts_with("ProfilerStep#") => self.steps.add(span(event)),
            _ => {}
        }
        Ok(())
    }

    fn add_work(
        &mut self,
        event: &Event,
        arguments: &Arguments,
        sort: WorkSort,
    ) -> Result<(), Refusal> {
        let Some(span) = span(event).filter(|span| span.length() as Nanos <= LONGEST_WORK) else {
            let cause = "a kernel or copy needs a `ts`, and a `dur` of at most an hour, \
                         both in microseconds";
            return Err(Refusal::new(cause, HOW_TO_SAVE));
        };
        if matches!(sort, WorkSort::Kernel | WorkSort::Collective) {
            self.kernels += 1;
            self.kernel_time += span.length() as u128;
            self.longest = self.longest.max(span.length() as Nanos);
        }
        self.work.add(Some(Work {
            span,
            correlation: arguments.correlation.id().unwrap_or(0),
            device: small_id(&arguments.device, &event.pid),
            stream: small_id(&arguments.stream, &event.tid),
            kind: hash((event.name.text(), arguments.grid.id(), arguments.block.id())),
            sort,
        }));
        Ok(())
    }

    pub fn totals(&self) -> Totals {
        Totals {
            kernels: self.kernels,
            kernel_ms: self.kernel_time as f64 / 1e6,
            longest_ms: self.longest as f64 / 1e6,
        }
    }

    pub fn finish(mut self, notes: &mut Vec<String>) -> Events {
        self.work.sort();
        self.calls.sort();
        self.waits.sort();
        self.steps.sort();
        let mut work = self.work.items;
        // Work from after the last call that was kept would seem to have had no launch.
        if self.calls.overflowed
            && let Some(last) = self.calls.items.last()
        {
            let known = work.partition_point(|work| work.span.start <= last.span.start);
            if known > 0 {
                work.truncate(known);
            }
        }
        let partial = self.work.overflowed || self.calls.overflowed;
        if partial {
            let most = self.limits.replayed;
            notes.push(format!(
                "only the start of the trace is replayed, since it has more than {most} calls"
            ));
        }
        Events {
            work,
            calls: self.calls.items,
            waits: self.waits.items,
            steps: self.steps.items,
            partial,
        }
    }
}

/// The `most` smallest of the items added.
struct Earliest<T> {
    items: Vec<T>,
    most: usize,
    overflowed: bool,
}

impl<T: Ord> Earliest<T> {
    fn new(most: usize) -> Self {
        Self {
            items: Vec::new(),
            most,
            overflowed: false,
        }
    }

    fn add(&mut self, item: Option<T>) {
        self.items.extend(item);
        // Trimming in batches keeps the cost of an item constant.
        if self.items.len() > self.most + self.most / 4 {
            self.trim();
        }
    }

    fn trim(&mut self) {
        if self.items.len() > self.most {
            self.items.select_nth_unstable(self.most);
            self.items.truncate(self.most);
            self.overflowed = true;
        }
    }

    fn sort(&mut self) {
        self.trim();
        self.items.sort_unstable();
        self.items.shrink_to_fit();
    }
}

fn nanoseconds(microseconds: &Value) -> Option<Time> {
    let microseconds = microseconds
        .number()
        .filter(|number| number.abs() <= LARGEST_TIME)?;
    // A date in nanoseconds has more digits than a float, so the two parts are scaled apart.
    Some(microseconds.trunc() as Time * 1000 + (microseconds.fract() * 1e3).round() as Time)
}

fn span(event: &Event) -> Option<Span> {
    let start = nanoseconds(&event.ts)?;
    let length = nanoseconds(&event.dur).filter(|length| *length >= 0)?;
    let end = start + length;
    (end as f64 <= LARGEST_TIME * 1e3).then_some(Span { start, end })
}

fn small_id(value: &Value, fallback: &Value) -> u32 {
    value.id().or_else(|| fallback.id()).unwrap_or(0) as u32
}

fn kernel_sort(name: &str) -> WorkSort {
    let name = name.to_ascii_lowercase();
    if COLLECTIVE_WORDS.iter().any(|word| name.contains(word)) {
        WorkSort::Collective
    } else {
        WorkSort::Kernel
    }
}

fn copy_sort(name: &str) -> WorkSort {
    if name.contains("-> Pageable") {
        WorkSort::CopyToPageable
    } else if name.contains("DtoD") || name.contains("PtoP") {
        WorkSort::CopyOnDevice
    } else {
        WorkSort::Copy
    }
}

fn host_call(event: &Event, arguments: &Arguments) -> Option<HostCall> {
    let span = span(event)?;
    Some(HostCall {
        span,
        correlation: arguments.correlation.id().unwrap_or(0),
        thread: hash((event.pid.id(), event.tid.id())) as u32,
        api: api(event.name.text(), span)?,
    })
}

/// The runtime, the driver and HIP name their calls alike, but for the prefix and a version.
fn api(name: &str, span: Span) -> Option<Api> {
    let has = |word: &str| name.contains(word);
    let slow = span.length() > LONGEST_FREE_CALL;
    if has("GraphLaunch") {
        Some(Api::GraphLaunch)
    } else if has("Launch") {
        Some(Api::Launch)
    } else if has("Memset") || (has("Memcpy") && has("Async")) {
        Some(Api::AsyncCopy)
    } else if has("Memcpy") {
        Some(Api::BlockingCopy)
    } else if has("StreamSynchronize") {
        Some(Api::SyncStream)
    } else if has("EventSynchronize") {
        Some(Api::SyncEvent)
    } else if has("Synchronize") || (slow && has("Free") && !has("Async")) {
        // Freeing memory waits for the whole device.
        Some(Api::SyncDevice)
    } else if slow && (has("EventRecord") || has("StreamWait")) {
        Some(Api::Stalled)
    } else {
        None
    }
}

fn wait(event: &Event, arguments: &Arguments) -> Option<Wait> {
    let recorded = || {
        Some(RecordedEvent {
            stream: arguments.wait_on_stream.id()? as u32,
            correlation: arguments
                .wait_on_cuda_event_record_corr_id
                .number()
                .filter(|id| *id > 0.0)? as u64,
        })
    };
    Some(Wait {
        at: nanoseconds(&event.ts)?,
        correlation: arguments.correlation.id()?,
        device: small_id(&arguments.device, &event.pid),
        stream: small_id(&arguments.stream, &event.tid),
        event: if event.name.text() == "Stream Wait Event" {
            Some(recorded()?)
        } else {
            None
        },
    })
}

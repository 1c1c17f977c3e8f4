//! Lays launches and synchronising calls on one host timeline, and cuts it into steps.
//!
//! All host threads become one. That suits PyTorch, whose backward thread runs while the main one
//! waits. So a call during which another thread went on launching did not hold the program up.
//!
//! Time in which the host waited for the GPU is in no gap. The replay finds that wait for itself.

mod streams;

use super::launches::Launch;
use super::recording::{Api, Events, HostCall, Span, Time};
use crate::experiment::trace::{Action, CALL_COST, Call, MOST_STREAMS, Step};
use crate::sched::{Nanos, SECOND};
use streams::Streams;

const LONGEST_GAP: Nanos = 60 * SECOND;

/// `launches` is in the host's order, and is not empty.
pub fn build(events: &Events, launches: &[Launch], notes: &mut Vec<String>) -> Vec<Step> {
    let mut windows = step_windows(events, launches);
    if windows.is_empty() {
        notes.push(
            "no ProfilerStep has GPU work, so the whole trace is replayed as one step".into(),
        );
        windows.push(whole_trace(events, launches));
    }
    let mut streams = Streams::new(&events.waits);
    let mut clock = HostClock::default();
    let mut steps = Vec::new();
    let mut replayed = 0;
    for window in windows {
        let launches = within(launches, window, |launch| launch.call.start);
        let calls = within(&events.calls, window, |call| call.span.start);
        replayed += launches.len();
        clock.skip_to(window.start);
        streams.begin_step();
        steps.push(
            StepBuilder {
                clock: &mut clock,
                streams: &mut streams,
                calls: Vec::new(),
            }
            .build(launches, calls),
        );
        clock.run_to(window.end);
    }

    if replayed < launches.len() && !events.partial {
        notes.push(format!(
            "{} launches outside every ProfilerStep are not replayed",
            launches.len() - replayed
        ));
    }
    if streams.count() > MOST_STREAMS {
        notes.push(format!(
            "its {} streams are replayed on {MOST_STREAMS}",
            streams.count()
        ));
    }
    if streams.count() > 1 && !streams.waits_are_recorded() {
        notes.push(
            "the trace does not say which streams wait for which, so that is inferred from timing"
                .into(),
        );
    }
    let longest_gap = steps
        .iter()
        .flat_map(|step| &step.calls)
        .map(|call| call.gap)
        .max()
        .unwrap_or(0);
    if longest_gap >= SECOND {
        notes.push(format!(
            "the host pauses for {} s or more between two calls; \
             if that is start-up, profile after warming up",
            longest_gap / SECOND
        ));
    }
    steps
}

/// The profiler's steps that launch something, made not to overlap.
fn step_windows(events: &Events, launches: &[Launch]) -> Vec<Span> {
    let mut windows = Vec::new();
    for (index, step) in events.steps.iter().enumerate() {
        let next = events
            .steps
            .get(index + 1)
            .map_or(Time::MAX, |next| next.start);
        let window = Span {
            start: step.start,
            end: step.end.min(next),
        };
        if !within(launches, window, |launch| launch.call.start).is_empty() {
            windows.push(window);
        }
    }
    if events.partial && windows.len() > 1 {
        // Its end may be among the events that were left out.
        windows.pop();
    }
    windows
}

fn whole_trace(events: &Events, launches: &[Launch]) -> Span {
    let last_launch = launches[launches.len() - 1].call.start;
    let last_work = launches
        .iter()
        .map(|launch| launch.ran.end)
        .fold(last_launch, Time::max);
    // The first wait after the last launch belongs to the step. Later ones are the profiler's own.
    let last_wait = events
        .calls
        .iter()
        .find(|call| call.span.start > last_launch && is_wait(call));
    let end = match last_wait {
        Some(call) if !events.partial => call.span.start.max(last_work),
        _ => last_work,
    };
    Span {
        start: launches[0].call.start,
        end: end + 1,
    }
}

fn within<T>(sorted: &[T], window: Span, time: impl Fn(&T) -> Time) -> &[T] {
    let first = sorted.partition_point(|item| time(item) < window.start);
    let end = sorted.partition_point(|item| time(item) < window.end);
    &sorted[first..end]
}

fn is_wait(call: &HostCall) -> bool {
    matches!(
        call.api,
        Api::SyncStream | Api::SyncEvent | Api::SyncDevice | Api::Stalled
    )
}

/// Adds up the host's own time between calls.
struct HostClock {
    /// Everything before this has been counted or skipped.
    now: Time,
    gap: Nanos,
}

impl Default for HostClock {
    fn default() -> Self {
        Self {
            now: Time::MIN,
            gap: 0,
        }
    }
}

impl HostClock {
    fn run_to(&mut self, time: Time) {
        if time > self.now {
            self.gap = self.gap.saturating_add(time.abs_diff(self.now));
            self.now = time;
        }
    }

    fn skip_to(&mut self, time: Time) {
        self.now = self.now.max(time);
    }

    fn take_gap(&mut self) -> Nanos {
        std::mem::take(&mut self.gap).min(LONGEST_GAP)
    }
}

struct StepBuilder<'a, 'events> {
    clock: &'a mut HostClock,
    streams: &'a mut Streams<'events>,
    calls: Vec<Call>,
}

impl StepBuilder<'_, '_> {
    fn build(mut self, launches: &[Launch], calls: &[HostCall]) -> Step {
        let mut waits = calls.iter().filter(|call| is_wait(call)).peekable();
        for (index, launch) in launches.iter().enumerate() {
            while let Some(wait) = waits.next_if(|wait| wait.span.start < launch.call.start) {
                if held_program(wait.span, &launches[index..]) {
                    self.wait(wait);
                }
            }
            self.launch(launch, held_program(launch.call, &launches[index + 1..]));
        }
        for wait in waits {
            self.wait(wait);
        }
        self.calls.shrink_to_fit();
        Step { calls: self.calls }
    }

    fn launch(&mut self, launch: &Launch, held_program: bool) {
        self.clock.run_to(launch.call.start);
        let (stream, after) = self.streams.launch(launch, self.calls.len() as u32);
        self.push(stream, launch.action, after);
        let blocked = if held_program {
            launch.call.length() - launch.own_time
        } else {
            0
        };
        // What the call took beyond the cost that the replay adds falls into the next gap.
        self.clock
            .skip_to(launch.call.start + blocked + CALL_COST as Time);
        if launch.blocks && held_program {
            self.push(stream, Action::SyncStream, None);
        }
    }

    fn wait(&mut self, call: &HostCall) {
        // The runtime's call and the driver's call within it are one wait.
        if call.span.end < self.clock.now
            && self.calls.last().is_some_and(|last| is_sync(last.action))
        {
            return;
        }
        self.clock.run_to(call.span.start);
        if call.api == Api::SyncDevice {
            self.push(0, Action::SyncDevice, None);
        } else if let Some(stream) = self.streams.drained_by(call) {
            self.push(stream, Action::SyncStream, None);
        }
        self.clock.skip_to(call.span.end);
    }

    fn push(&mut self, stream: u8, action: Action, after: Option<u32>) {
        self.calls.push(Call {
            gap: self.clock.take_gap(),
            stream,
            action,
            after,
        });
    }
}

/// Whether no other thread launched during the call. `later` are the launches from its start.
fn held_program(call: Span, later: &[Launch]) -> bool {
    // Old traces round to microseconds, and an orphan shares its start with a real call.
    const ROUNDING: Time = 1_000;
    let next = later.partition_point(|launch| launch.call.start <= call.start);
    later
        .get(next)
        .is_none_or(|next| next.call.start >= call.end - ROUNDING)
}

fn is_sync(action: Action) -> bool {
    matches!(action, Action::SyncStream | Action::SyncDevice)
}

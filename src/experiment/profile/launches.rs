//! Joins each piece of work to the host call that launched it.
//!
//! One GPU is replayed: the busiest. All that a graph launch runs becomes one launch. Work whose
//! call is not in the file is an *orphan*, and is given the call that best explains when it ran.

use super::json::hash;
use super::recording::{Api, Events, HostCall, LONGEST_FREE_CALL, Span, Time, Work, WorkSort};
use crate::experiment::trace::Action;
use crate::sched::Nanos;
use std::collections::{BTreeMap, BTreeSet};

/// Work that starts this soon after the work before it was already queued.
const BACK_TO_BACK: Time = 5_000;
/// As `LONGEST_FREE_CALL`, for a graph launch, whose cost grows with the graph.
const LONGEST_FREE_GRAPH_LAUNCH: Time = 2_000_000;

pub struct Launch {
    /// When the host was in the call.
    pub call: Span,
    /// The part of the call that was the host's own work. For the rest it waited for the GPU.
    pub own_time: Time,
    /// Whether the call returns only once the work is done.
    pub blocks: bool,
    /// When the work was on the GPU.
    pub ran: Span,
    pub correlation: u64,
    pub stream: u32,
    pub action: Action,
}

/// Returns the launches in the host's order, and leaves in `events` only what concerns their GPU.
pub fn join(events: &mut Events, notes: &mut Vec<String>) -> Vec<Launch> {
    keep_busiest_device(events, notes);
    let index = CallIndex::new(&events.calls);
    let usual = UsualTimes::new(&events.calls);
    let mut launches = Vec::new();
    let mut graphs: BTreeMap<&HostCall, Vec<&Work>> = BTreeMap::new();
    let mut orphans = Vec::new();
    for work in &events.work {
        match index.launcher_of(work) {
            Some(call) if call.api == Api::GraphLaunch => {
                graphs.entry(call).or_default().push(work)
            }
            Some(call) => launches.push(launched_by(call, &[work], &usual)),
            None => orphans.push(work),
        }
    }
    launches.extend(
        graphs
            .into_iter()
            .map(|(call, nodes)| launched_by(call, &nodes, &usual)),
    );
    if !orphans.is_empty() {
        notes.push(format!(
            "{} of {} kernels and copies have no launch call in the file, \
             so the host's gaps before them are assumed",
            orphans.len(),
            events.work.len()
        ));
        adopt(&orphans, &events.steps, &mut launches);
    }
    launches.sort_unstable_by_key(|launch| {
        (
            launch.call.start,
            launch.ran,
            launch.correlation,
            launch.stream,
        )
    });
    launches
}

fn keep_busiest_device(events: &mut Events, notes: &mut Vec<String>) {
    let mut busy: BTreeMap<u32, Time> = BTreeMap::new();
    for work in &events.work {
        *busy.entry(work.device).or_default() += work.span.length();
    }
    let Some((&busiest, _)) = busy.iter().rev().max_by_key(|(_, time)| **time) else {
        return;
    };
    if busy.len() == 1 {
        return;
    }
    notes.push(format!(
        "the trace has work on {} GPUs, and only the busiest, GPU {busiest}, is replayed",
        busy.len()
    ));

    // A thread that feeds only other GPUs also waits only for those.
    let index = CallIndex::new(&events.calls);
    let threads = |on_busiest: bool| -> BTreeSet<u32> {
        let work = events
            .work
            .iter()
            .filter(|work| (work.device == busiest) == on_busiest);
        work.filter_map(|work| index.launcher_of(work))
            .map(|call| call.thread)
            .collect()
    };
    let strangers = &threads(false) - &threads(true);
    events
        .calls
        .retain(|call| !strangers.contains(&call.thread));
    events.work.retain(|work| work.device == busiest);
    events.waits.retain(|wait| wait.device == busiest);
}

/// The calls that can launch work, by correlation and then by time.
struct CallIndex<'a>(Vec<&'a HostCall>);

impl<'a> CallIndex<'a> {
    fn new(calls: &'a [HostCall]) -> Self {
        let launches = |api| {
            matches!(
                api,
                Api::Launch | Api::GraphLaunch | Api::AsyncCopy | Api::BlockingCopy
            )
        };
        let mut calls: Vec<_> = calls
            .iter()
            .filter(|call| call.correlation != 0 && launches(call.api))
            .collect();
        calls.sort_by_key(|call| call.correlation);
        Self(calls)
    }

    /// Merged traces repeat correlations, so this takes the last such call before the work. The two
    /// clocks can disagree, so failing that it takes the first.
    fn launcher_of(&self, work: &Work) -> Option<&'a HostCall> {
        let later = self.0.partition_point(|call| {
            (call.correlation, call.span.start) <= (work.correlation, work.span.start)
        });
        let nearest = self.0[later.saturating_sub(1)..].iter().take(2);
        nearest
            .copied()
            .find(|call| call.correlation == work.correlation)
    }
}

/// How long each sort of call takes when the queue has room. Any longer is waiting for the GPU.
struct UsualTimes(BTreeMap<Api, Time>);

impl UsualTimes {
    fn new(calls: &[HostCall]) -> Self {
        let mut lengths: BTreeMap<Api, Vec<Time>> = BTreeMap::new();
        for call in calls {
            lengths
                .entry(call.api)
                .or_default()
                .push(call.span.length());
        }
        let usual = lengths.into_iter().map(|(api, mut lengths)| {
            // Not the median, since most calls of a trainer that runs far ahead meet a full queue.
            let quartile = lengths.len() / 4;
            let quick = *lengths.select_nth_unstable(quartile).1;
            let ceiling = if api == Api::GraphLaunch {
                LONGEST_FREE_GRAPH_LAUNCH
            } else {
                LONGEST_FREE_CALL
            };
            (api, quick.saturating_mul(2).min(ceiling))
        });
        Self(usual.collect())
    }

    fn own_time(&self, call: &HostCall) -> Time {
        call.span.length().min(self.0[&call.api])
    }
}

fn launched_by(call: &HostCall, work: &[&Work], usual: &UsualTimes) -> Launch {
    let mut launch = unplaced(work, call.api == Api::GraphLaunch);
    let outlasted_work = call.span.length() > LONGEST_FREE_CALL && call.span.end >= launch.ran.end;
    launch.call = call.span;
    launch.own_time = usual.own_time(call);
    launch.blocks = match (call.api, work[0].sort) {
        (Api::Launch | Api::GraphLaunch, _) | (_, WorkSort::CopyOnDevice) => false,
        (Api::BlockingCopy, _) | (_, WorkSort::CopyToPageable) => true,
        _ => outlasted_work,
    };
    launch
}

/// A launch whose call takes no time, just as its work starts. `work` is in order of time.
fn unplaced(work: &[&Work], is_graph: bool) -> Launch {
    let first = work[0];
    // A graph's branches may overlap, and the time between its nodes is not work.
    let mut busy = 0;
    let mut end = first.span.start;
    for node in work {
        busy += (node.span.end - node.span.start.max(end)).max(0);
        end = end.max(node.span.end);
    }
    let length = busy as Nanos;
    let action = match first.sort {
        // A sum, because parallel branches start in a different order each time.
        _ if is_graph => Action::Graph {
            kind: hash(work.iter().map(|node| node.kind).fold(0, u64::wrapping_add)),
            length,
        },
        WorkSort::Kernel => Action::Kernel {
            kind: first.kind,
            length,
        },
        WorkSort::Collective => Action::Collective { length },
        WorkSort::Copy | WorkSort::CopyOnDevice | WorkSort::CopyToPageable => {
            Action::Copy { length }
        }
    };
    Launch {
        call: Span {
            start: first.span.start,
            end: first.span.start,
        },
        own_time: 0,
        blocks: false,
        ran: Span {
            start: first.span.start,
            end,
        },
        correlation: first.correlation,
        stream: first.stream,
        action,
    }
}

/// An orphan that followed its stream's previous work at once was queued behind it, so it is
/// launched right after that work. Otherwise the GPU was waiting for it, so it is launched as it
/// starts.
fn adopt(orphans: &[&Work], steps: &[Span], launches: &mut Vec<Launch>) {
    let known = launches.len();
    // Only a graph launch gives one correlation to several kernels.
    let together = |a: &&Work, b: &&Work| a.correlation != 0 && a.correlation == b.correlation;
    launches.extend(
        orphans
            .chunk_by(together)
            .map(|work| unplaced(work, work.len() > 1)),
    );

    let mut order: Vec<usize> = (0..launches.len()).collect();
    order.sort_by_key(|&index| (launches[index].stream, launches[index].ran));
    for pair in order.windows(2) {
        let previous = &launches[pair[0]];
        let launch = &launches[pair[1]];
        let is_orphan = pair[1] >= known;
        let queued =
            previous.stream == launch.stream && launch.ran.start - previous.ran.end <= BACK_TO_BACK;
        // With no calls at all, an unbroken run of kernels would else fall into its first step.
        let step_of =
            |launch: &Launch| steps.partition_point(|step| step.start <= launch.ran.start);
        let opens_step = known == 0 && step_of(previous) != step_of(launch);
        if is_orphan && queued && !opens_step {
            let at = previous.call.start;
            launches[pair[1]].call = Span { start: at, end: at };
        }
    }
}

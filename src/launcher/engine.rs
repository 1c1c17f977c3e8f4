//! The one thread that launches: it asks the fair queue, cuts a piece, and later measures it. It never blocks on the GPU.

use super::Mode;
use super::cuda::Context;
use super::flow::{Costs, Cut, Fate, Flow, Piece, Request, State, Waiting};
use super::load::Job;
use super::streams::Streams;
use super::timeline::{Ended, Timeline};
use crate::sched::board::{Table, Uuid};
use crate::sched::control::{Class, Control};
use crate::sched::fair::Terms;
use crate::sched::jobs::Jobs;
use crate::sched::pieces::{Pieces, charge_for};
use crate::sched::seat::Seat;
use crate::sched::shared::now;
use crate::sched::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use anyhow::{Error, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

const NEAR: Nanos = 2 * MILLISECOND;
const POLL: Nanos = 40 * MICROSECOND;
const TERMS_EVERY: Nanos = 5 * MILLISECOND;
const MAX_COSTS: usize = 1 << 16;
/// So that a flood of requests cannot keep us from launching, nor launching keep us from an urgent request.
const AT_A_TIME: usize = 16;

pub enum Order {
    Run(Request),
    /// Some of this job's runs are cancelled.
    Purge(u64),
    Forget(u64),
}

/// One class's work on this device.
struct Lane {
    pieces: Pieces<'static>,
    jobs: Jobs,
    flight: VecDeque<Piece>,
    depth: usize,
}

pub struct Engine {
    mode: Mode,
    control: &'static Control,
    table: &'static Table,
    device: Uuid,
    streams: Streams,
    /// Most pressing first.
    classes: Vec<Class>,
    classes_read: Nanos,
    lanes: BTreeMap<u64, Lane>,
    flows: HashMap<u64, Flow>,
    timers: BTreeSet<(Nanos, u64)>,
    costs: Costs,
    timeline: Timeline,
    launching: Option<Arc<Job>>,
}

impl Engine {
    pub fn new(
        context: &Context,
        mode: Mode,
        control: &'static Control,
        table: &'static Table,
    ) -> Result<Self> {
        let (classes, lanes, flows, timers, costs) = Default::default();
        let device = context.uuid;
        let streams = Streams::new(context)?;
        Ok(Self {
            mode,
            control,
            table,
            device,
            streams,
            classes,
            classes_read: 0,
            lanes,
            flows,
            timers,
            costs,
            timeline: Timeline::default(),
            launching: None,
        })
    }

    /// Returns only at a fault, which it describes.
    pub fn run(&mut self, orders: &Receiver<Order>) -> Error {
        _ = nix::sys::prctl::set_timerslack(1000);
        let mut wait = 0;
        loop {
            let first = orders.recv_timeout(Duration::from_nanos(wait)).ok();
            self.read_terms();
            first
                .into_iter()
                .chain(orders.try_iter())
                .take(AT_A_TIME)
                .for_each(|order| self.obey(order));
            while let Some((_, job)) = self
                .timers
                .first()
                .copied()
                .filter(|(time, _)| *time <= now())
            {
                self.reconsider(job);
            }
            let more = match self.reap().and_then(|()| self.dispatch()) {
                Ok(more) => more,
                Err(error) => return self.blame(error),
            };
            wait = if more { 0 } else { self.time_to_spare() };
            if wait == 0 {
                std::thread::yield_now();
            }
        }
    }

    /// A sleep can overrun the fair queue's whole lookahead, so we spin while an end is near, as CUDA's own waits do.
    fn time_to_spare(&self) -> Nanos {
        let now = now();
        let lanes = || self.lanes.values();
        let next_end = lanes().filter_map(|lane| lane.pieces.next_end()).min();
        let waiting = lanes().any(|lane| lane.jobs.first().is_some());
        let timer = self
            .timers
            .first()
            .map_or(SECOND, |(time, _)| time.saturating_sub(now));
        timer.min(match next_end {
            Some(end) if end.abs_diff(now) < NEAR => 0,
            None if !waiting => SECOND,
            _ => POLL,
        })
    }

    fn blame(&self, error: Error) -> Error {
        let jobs = self
            .lanes
            .values()
            .flat_map(|lane| &lane.flight)
            .map(|piece| &piece.batch.job)
            .chain(&self.launching);
        let names: BTreeSet<&str> = jobs.map(|job| job.spec.name.as_str()).collect();
        error.context(format!(
            "the device lost all its jobs while running {:?}",
            Vec::from_iter(names)
        ))
    }

    fn read_terms(&mut self) {
        if now() < self.classes_read + TERMS_EVERY {
            return;
        }
        let mut classes: Vec<Class> = self.control.classes().collect();
        classes.sort_by_key(|class| std::cmp::Reverse(class.terms));
        self.classes_read = now();
        if std::mem::replace(&mut self.classes, classes) != self.classes {
            Vec::from_iter(self.flows.keys().copied())
                .into_iter()
                .for_each(|job| self.reconsider(job));
        }
    }

    fn terms(&self, class: u64) -> Option<Terms> {
        self.classes
            .iter()
            .find(|known| known.key == class)
            .map(|known| known.terms)
    }

    fn lane(&mut self, class: u64) -> &mut Lane {
        self.lanes.entry(class).or_insert_with(|| {
            let seat = Seat::new(
                self.control,
                self.table,
                self.device,
                class,
                fastrand::u64(1..),
            );
            Lane {
                pieces: Pieces::new(seat),
                jobs: Jobs::default(),
                flight: VecDeque::new(),
                depth: 0,
            }
        })
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Run(request) => {
                let job = request.job.clone();
                let fate = Fate::default();
                let needs = job
                    .after
                    .iter()
                    .filter_map(|other| Some((*other, self.flows.get(other)?.latest.clone()?)))
                    .collect();
                let flow = self.flows.entry(job.number).or_default();
                flow.latest = Some(fate.clone());
                flow.queue.push_back(Waiting {
                    request,
                    fate,
                    needs,
                });
                self.lane(job.client.class).depth += 1;
                self.reconsider(job.number);
            }
            Order::Purge(job) => {
                self.with_flow(job, Flow::purge);
                self.reconsider(job);
            }
            Order::Forget(job) => _ = self.flows.remove(&job),
        }
    }

    /// Keeps the class's depth in step with whatever `change` takes off the job's queue.
    fn with_flow<T>(&mut self, job: u64, change: impl FnOnce(&mut Flow) -> T) -> Option<T> {
        let flow = self.flows.get_mut(&job)?;
        let class = flow.job().map(|job| job.client.class);
        let before = flow.queue.len();
        let result = change(flow);
        if let Some(lane) = class.and_then(|class| self.lanes.get_mut(&class)) {
            lane.depth -= before - flow.queue.len();
        }
        Some(result)
    }

    /// Files a job where its state says, and then every job that this affects.
    fn reconsider(&mut self, job: u64) {
        let mut todo = vec![job];
        while let Some(job) = todo.pop() {
            let Some(state) = self.with_flow(job, |flow| flow.state(now())) else {
                continue;
            };
            let flow = &self.flows[&job];
            // Work that a more pressing class waits for runs as that class, and at its expense.
            let waiters = flow
                .waiters
                .iter()
                .filter_map(|waiter| Some(self.flows.get(waiter)?.class));
            let class = waiters
                .chain(flow.job().map(|job| job.client.class))
                .max_by_key(|class| self.terms(*class));
            let class = class.unwrap_or(flow.class);
            let was = flow.class;
            self.lane(class);
            let Some(flow) = self.flows.get_mut(&job) else {
                continue;
            };

            if let Some(lane) = self
                .lanes
                .get_mut(&was)
                .filter(|_| class != was || !matches!(state, State::Ready))
            {
                lane.jobs.remove(job, &mut flow.standing);
            }
            if class != was {
                (flow.class, flow.standing) = (class, Default::default());
            }
            flow.timer
                .take()
                .inspect(|time| _ = self.timers.remove(&(*time, job)));
            let mut blocker = None;
            match state {
                State::Idle => {}
                State::Ready => self
                    .lanes
                    .get_mut(&class)
                    .into_iter()
                    .for_each(|lane| lane.jobs.insert(job, &mut flow.standing)),
                State::Until(time) => _ = self.timers.insert((*flow.timer.insert(time), job)),
                State::Behind(other) => blocker = Some(other),
            }
            let released = std::mem::replace(&mut flow.blocker, blocker);
            if std::mem::take(&mut flow.decided) {
                todo.extend(&flow.waiters);
            }
            for other in [released, blocker]
                .into_iter()
                .flatten()
                .filter(|_| released != blocker || class != was)
            {
                let Some(waiters) = self.flows.get_mut(&other).map(|other| &mut other.waiters)
                else {
                    continue;
                };
                waiters.retain(|waiter| *waiter != job);
                waiters.extend((Some(other) == blocker).then_some(job));
                todo.push(other);
            }
        }
    }

    /// Returns whether it stopped with more to launch.
    fn dispatch(&mut self) -> Result<bool> {
        for _ in 0..AT_A_TIME {
            let now = now();
            let fair = self.mode == Mode::Fair;
            let mut offers = Vec::new();
            for (class, lane) in &mut self.lanes {
                match lane
                    .jobs
                    .first()
                    .and_then(|job| Some((job, self.flows.get(&job)?.cut(&self.costs, fair)?)))
                {
                    Some((job, cut)) => {
                        lane.pieces.set_waiting(now, true);
                        offers.push((*class, job, cut));
                    }
                    None => lane.pieces.set_waiting(now, false),
                }
                lane.pieces.seat.report_depth(lane.depth);
            }
            let chosen = offers
                .into_iter()
                .find(|(class, ..)| !fair || self.lane(*class).pieces.may_launch(now));
            let Some((class, job, cut)) = chosen else {
                return Ok(false);
            };
            self.launch(now, class, job, cut)?;
        }
        Ok(true)
    }

    fn launch(&mut self, now: Nanos, class: u64, job: u64, cut: Cut) -> Result<()> {
        if let Some((batch, true)) = self.with_flow(job, |flow| flow.batch(now)).flatten() {
            let seat = &self.lane(batch.job.client.class).pieces.seat;
            batch
                .runs
                .iter()
                .for_each(|run| seat.report_delay(now, now.saturating_sub(run.request.arrived)));
        }
        let terms = self.terms(class);
        let rank = self
            .classes
            .iter()
            .take_while(|other| Some(other.terms) > terms)
            .count();
        let (Some(flow), Some(lane)) = (self.flows.get_mut(&job), self.lanes.get_mut(&class))
        else {
            return Ok(());
        };
        self.launching = flow.job().cloned();
        let stream_for = |lane| {
            if self.mode == Mode::OneStream {
                0
            } else {
                self.streams.choose(rank, lane)
            }
        };
        if let Some(piece) = flow.launch(cut, &self.streams, stream_for)? {
            lane.pieces.launched(now, cut.predicted);
            lane.jobs
                .charge(job, &mut flow.standing, charge_for(cut.predicted) as i64);
            lane.flight.push_back(piece);
        }
        self.launching = None;
        self.reconsider(job);
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        loop {
            let mut flights: Vec<_> = self
                .lanes
                .values_mut()
                .map(|lane| &mut lane.flight)
                .collect();
            let Some(Ended {
                index,
                piece,
                measured,
                undisturbed,
            }) = self.timeline.next(&mut flights)?
            else {
                return Ok(());
            };
            if self.costs.len() >= MAX_COSTS {
                self.costs.clear();
            }
            // A share of a crowded spell is too low a cost, and would make the pieces grow.
            if undisturbed
                || piece
                    .cut
                    .predicted
                    .is_none_or(|predicted| measured > predicted)
            {
                self.costs
                    .entry(piece.cut.likeness)
                    .or_default()
                    .learn(measured / piece.cut.waves);
            }
            let (Some((class, lane)), job) =
                (self.lanes.iter_mut().nth(index), piece.batch.job.number)
            else {
                continue;
            };
            lane.pieces.finished(now(), measured);
            if let Some(flow) = self.flows.get_mut(&job).filter(|flow| flow.class == *class) {
                lane.jobs.charge(
                    job,
                    &mut flow.standing,
                    measured as i64 - charge_for(piece.cut.predicted) as i64,
                );
            }
            piece
                .batch
                .gpu_time
                .set(piece.batch.gpu_time.get() + measured);
            if piece.last {
                piece.batch.report();
            }
        }
    }
}

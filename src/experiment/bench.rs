//! The experiment on a GPU, through the launcher, with a kernel that fills the device for a calibrated time.

use super::{Class, KERNELS_IN_A_REQUEST, Results, Scheduler, Tally, Workload};
use crate::launcher::Mode;
use crate::launcher::client::{Connection, Server};
use crate::launcher::protocol::{Answer, Ask, Device};
use crate::launcher::router::Router;
use crate::launcher::spec::{self, Argument, Kernel, Number, Size, Spec};
use crate::policy::Policy;
use crate::sched::Nanos;
use anyhow::{Context, Result};
use std::sync::Barrier;
use std::time::{Duration, Instant};

const BURN: &[u8] = include_bytes!("burn.ptx");
const BLOCK: u32 = 256;

pub struct Bench {
    policy: Policy,
    ordinal: usize,
    pub device: Device,
    /// The kernel's rounds in one wave of a request's kernel, and of a micro-step.
    rounds: [u32; 2],
    /// What a request and a step then cost, uncut and alone.
    costs: [Nanos; 2],
}

impl Bench {
    /// All classes share the one device, whatever partitions the policy has.
    pub fn calibrate(
        policy: &Policy,
        ordinal: usize,
        request: Nanos,
        workload: &Workload,
    ) -> Result<Self> {
        let policy = Policy {
            gpus: Vec::new(),
            ..policy.clone()
        };
        let router = Router::private(policy.clone(), Mode::Priority)?;
        let opened = Connection::open(Server::InProcess(&router), None, ordinal);
        let mut connection = opened.map_err(|error| {
            anyhow::anyhow!("{error:#}. `gpuwfq simulate` runs this experiment with no GPU")
        })?;
        let mut bench = Self {
            policy,
            ordinal,
            device: connection.device.clone(),
            rounds: [1000; 2],
            costs: [request, workload.step],
        };
        let waves = workload.step.div_ceil(workload.micro_step);
        // A few waves of a long step say enough.
        let probe = waves.min(20);
        let wave = workload.step / waves;
        // Long enough for the GPU's clock to rise. The last pass only measures.
        let start = Instant::now();
        let mut passes = 0;
        let mut last = false;
        while !last {
            passes += 1;
            last = passes > 4 && start.elapsed() > Duration::from_secs(1);
            for (kind, spec, wanted) in [
                (0, bench.request(), request),
                (1, bench.step(probe, wave), probe * wave),
            ] {
                let job = connection.load(spec, &[BURN])?;
                let fastest = (0..3)
                    .map(|_| time(&mut connection, job))
                    .collect::<Result<Vec<_>>>()?
                    .into_iter()
                    .min();
                let error = fastest.unwrap_or(wanted).max(1) as f64 / wanted as f64;
                if last {
                    bench.costs[kind] = (bench.costs[kind] as f64 * error) as Nanos;
                } else {
                    bench.rounds[kind] = ((f64::from(bench.rounds[kind]) / error) as u32).max(1);
                }
            }
        }
        Ok(bench)
    }

    fn spec(&self, name: &str, kernels: u64, waves: u64, rounds: u32) -> Spec {
        let wave = self.device.multiprocessors * (self.device.threads_per_multiprocessor / BLOCK);
        let args = ["sink", spec::FIRST_BLOCK].map(|name| Argument::Name(name.into()));
        let kernel = Kernel {
            name: None,
            function: "burn".into(),
            grid: Size::Line((u64::from(wave) * waves).try_into().unwrap_or(u32::MAX)),
            block: Size::Line(BLOCK),
            shared_bytes: 0,
            args: args
                .into_iter()
                .chain([Argument::Number(Number::U32(rounds))])
                .collect(),
            after: None,
            divisible: waves > 1,
        };
        let buffers = vec![spec::Buffer {
            name: "sink".into(),
            bytes: 4,
            ..spec::Buffer::default()
        }];
        Spec {
            name: name.into(),
            code_bytes: BURN.len() as u64,
            buffers,
            kernels: vec![kernel; kernels as usize],
            ..Spec::default()
        }
    }

    fn request(&self) -> Spec {
        self.spec("request", KERNELS_IN_A_REQUEST, 1, self.rounds[0])
    }

    fn step(&self, waves: u64, micro_step: Nanos) -> Spec {
        Spec {
            micro_step_us: Some(micro_step / 1000),
            ..self.spec("step", 1, waves, self.rounds[1])
        }
    }

    pub fn run(&self, workload: &Workload, scheduler: Scheduler) -> Result<Results> {
        let mode = match scheduler {
            Scheduler::Alone if workload.classes.len() > 1 => {
                let apart = workload
                    .apart()
                    .map(|alone| self.run(&alone, scheduler))
                    .collect::<Result<Vec<_>>>()?;
                return Ok(apart.into_iter().flatten().collect());
            }
            Scheduler::Alone | Scheduler::Priority => Mode::Priority,
            Scheduler::Fifo => Mode::OneStream,
            Scheduler::TimeSlice => Mode::Processes,
            Scheduler::Wfq => Mode::Fair,
        };
        let router = Router::private(self.policy.clone(), mode)?;
        let mut clients = Vec::new();
        for class in &workload.classes {
            let mut connection = Connection::open(
                Server::InProcess(&router),
                Some(class.name.clone()),
                self.ordinal,
            )?;
            let step = || {
                self.step(
                    workload.step.div_ceil(workload.micro_step),
                    workload.micro_step,
                )
            };
            let job = connection.load(
                if class.requests.is_some() {
                    self.request()
                } else {
                    step()
                },
                &[BURN],
            )?;
            // The first run teaches the launcher its cost.
            time(&mut connection, job)?;
            clients.push((
                class,
                connection,
                job,
                self.costs[usize::from(class.requests.is_none())],
            ));
        }
        let start = Barrier::new(clients.len());
        std::thread::scope(|scope| {
            let drive = |(class, connection, job, cost)| {
                let start = &start;
                scope.spawn(move || {
                    start.wait();
                    anyhow::Ok(
                        drive(connection, job, class, workload.duration, cost)?
                            .figures(workload, class),
                    )
                })
            };
            let threads: Vec<_> = clients.into_iter().map(drive).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().ok().context("a client panicked")?)
                .collect()
        })
    }
}

/// The GPU time of one run.
fn time(connection: &mut Connection, job: u64) -> Result<Nanos> {
    connection.asks.send(
        &Ask::Run {
            id: 0,
            job,
            read: Vec::new(),
        },
        &[],
    )?;
    loop {
        if let (Answer::Done { gpu_us, .. }, _) = connection.answers.next()? {
            return Ok(gpu_us * 1000);
        }
    }
}

/// Requests go at their times whatever has come back. A trainer sends each step when the last has ended.
fn drive(
    Connection {
        asks, mut answers, ..
    }: Connection,
    job: u64,
    class: &Class,
    duration: Nanos,
    cost: Nanos,
) -> Result<Tally> {
    let start = Instant::now();
    let mut ends = Vec::new();
    let now = || start.elapsed().as_nanos() as Nanos;
    let run = || {
        asks.send(
            &Ask::Run {
                id: 0,
                job,
                read: Vec::new(),
            },
            &[],
        )
    };
    let sleep_until =
        |time: Nanos| std::thread::sleep(Duration::from_nanos(time.saturating_sub(now())));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            _ = nix::sys::prctl::set_timerslack(1000);
            match &class.requests {
                Some(requests) => requests
                    .iter()
                    .try_for_each(|request| (sleep_until(request.arrival), run()).1),
                None => run(),
            }
        });
        scope.spawn(|| (sleep_until(duration), asks.hang_up()));
        loop {
            match answers.next() {
                _ if now() >= duration => return anyhow::Ok(()),
                Ok((Answer::Done { .. }, _)) => {
                    ends.push(now());
                    _ = class.requests.is_none().then(run);
                }
                other => other.map(drop).inspect_err(|_| asks.hang_up())?,
            }
        }
    })?;
    // The step that was cut off counts at the rate of those before it.
    let span = if class.requests.is_some() {
        duration
    } else {
        ends.last().copied().unwrap_or(duration)
    };
    Ok(Tally {
        used: (ends.len() as f64 * cost as f64 * duration as f64 / span as f64) as Nanos,
        ends,
    })
}

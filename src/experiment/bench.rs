//! The experiment on a GPU, through the launcher.
//!
//! All work is one kernel, `burn`, which fills the device and loops for a number of *rounds*.
//! Calibration finds the rounds that give a request and a micro-step their stated lengths. Each
//! scheduler is a mode of the launcher, with a queue that nothing else on the node shares.

use super::{Class, KERNELS_IN_A_REQUEST, Results, Scheduler, Tally, Workload};
use crate::launcher::Mode;
use crate::launcher::client::{Connection, RequestWriter, ResponseReader, Server};
use crate::launcher::protocol::{Device, Request, Response};
use crate::launcher::router::Router;
use crate::launcher::spec::{self, Argument, Kernel, Number, Size, Spec};
use crate::policy::Policy;
use crate::sched::{MICROSECOND, Nanos};
use anyhow::{Result, anyhow};
use std::io;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use tracing::info;

const BURN: &[u8] = include_bytes!("burn.ptx");
const THREADS_PER_BLOCK: u32 = 256;
const FIRST_ROUNDS: u32 = 1000;
/// Calibration goes on for at least this long and this often, so that the GPU's clock has risen.
const WARM_UP: Duration = Duration::from_secs(1);
const MIN_ADJUSTMENTS: usize = 4;
/// This many waves of a long step say enough about the rest.
const MAX_PROBE_WAVES: u64 = 20;
const RUNS_PER_TIMING: usize = 3;

pub struct Bench {
    policy: Policy,
    ordinal: usize,
    pub device: Device,
    request: Calibration,
    step: Calibration,
}

struct Calibration {
    /// The kernel's rounds in each wave.
    rounds: u32,
    /// What a whole request or step then costs, undivided and alone.
    cost: Nanos,
}

/// Measured time over wanted time, for each kind of work.
struct Ratios {
    request: f64,
    step: f64,
}

impl Calibration {
    fn first_guess(cost: Nanos) -> Self {
        Self {
            rounds: FIRST_ROUNDS,
            cost,
        }
    }

    fn adjust_rounds(&mut self, ratio: f64) {
        self.rounds = ((f64::from(self.rounds) / ratio) as u32).max(1);
    }

    fn correct_cost(&mut self, ratio: f64) {
        self.cost = (self.cost as f64 * ratio) as Nanos;
    }
}

impl Bench {
    /// All classes share the one device, whatever partitions the policy has.
    pub fn calibrate(
        policy: &Policy,
        ordinal: usize,
        request: Nanos,
        workload: &Workload,
    ) -> Result<Self> {
        let mut policy = policy.clone();
        policy.gpus.clear();
        let router = Router::private(policy.clone(), Mode::Priority)?;
        let opened = Connection::open(Server::InProcess(&router), None, ordinal);
        let mut connection = opened.map_err(|error| {
            anyhow!("{error:#}. `gpuwfq simulate` runs this experiment with no GPU")
        })?;
        let mut bench = Self {
            policy,
            ordinal,
            device: connection.device.clone(),
            request: Calibration::first_guess(request),
            step: Calibration::first_guess(workload.step),
        };

        let start = Instant::now();
        let mut adjustments = 0;
        while adjustments < MIN_ADJUSTMENTS || start.elapsed() <= WARM_UP {
            let ratios = bench.measure(&mut connection, request, workload)?;
            bench.request.adjust_rounds(ratios.request);
            bench.step.adjust_rounds(ratios.step);
            adjustments += 1;
        }
        // Whatever error is left goes into the costs, so that the shares are true.
        let ratios = bench.measure(&mut connection, request, workload)?;
        bench.request.correct_cost(ratios.request);
        bench.step.correct_cost(ratios.step);
        info!(
            request_rounds = bench.request.rounds,
            request_ns = bench.request.cost,
            step_rounds = bench.step.rounds,
            step_ns = bench.step.cost,
            "calibrated the kernel"
        );
        Ok(bench)
    }

    fn measure(
        &self,
        connection: &mut Connection,
        request: Nanos,
        workload: &Workload,
    ) -> Result<Ratios> {
        let waves = workload.step.div_ceil(workload.micro_step);
        let wave_cost = workload.step / waves;
        let probe_waves = waves.min(MAX_PROBE_WAVES);
        let probe = self.step_spec(probe_waves, wave_cost);
        Ok(Ratios {
            request: time_ratio(connection, self.request_spec(), request)?,
            step: time_ratio(connection, probe, probe_waves * wave_cost)?,
        })
    }

    /// A request is a chain of kernels of one wave each.
    fn request_spec(&self) -> Spec {
        let kernel = self.kernel(1, self.request.rounds);
        burn_spec("request", vec![kernel; KERNELS_IN_A_REQUEST as usize])
    }

    /// A step is one divisible kernel.
    fn step_spec(&self, waves: u64, micro_step: Nanos) -> Spec {
        let mut spec = burn_spec("step", vec![self.kernel(waves, self.step.rounds)]);
        spec.micro_step_us = Some(micro_step / MICROSECOND);
        spec
    }

    fn kernel(&self, waves: u64, rounds: u32) -> Kernel {
        let blocks_per_multiprocessor = self.device.threads_per_multiprocessor / THREADS_PER_BLOCK;
        let blocks_per_wave = self.device.multiprocessors * blocks_per_multiprocessor;
        let blocks = u64::from(blocks_per_wave) * waves;
        Kernel {
            name: None,
            function: "burn".into(),
            grid: Size::Line(blocks.try_into().unwrap_or(u32::MAX)),
            block: Size::Line(THREADS_PER_BLOCK),
            shared_bytes: 0,
            args: vec![
                Argument::Name("sink".into()),
                Argument::Name(spec::FIRST_BLOCK.into()),
                Argument::Number(Number::U32(rounds)),
            ],
            after: None,
            divisible: waves > 1,
        }
    }

    pub fn run(&self, workload: &Workload, scheduler: Scheduler) -> Result<Results> {
        let mode = match scheduler {
            Scheduler::Alone if workload.classes.len() > 1 => return self.run_apart(workload),
            Scheduler::Alone | Scheduler::Priority => Mode::Priority,
            Scheduler::Fifo => Mode::OneStream,
            Scheduler::TimeSlice => Mode::Processes,
            Scheduler::Wfq => Mode::Fair,
        };
        info!(
            ?scheduler,
            classes = workload.classes.len(),
            "starting a run of the experiment"
        );
        let router = Router::private(self.policy.clone(), mode)?;
        let mut clients = Vec::new();
        for class in &workload.classes {
            clients.push(self.connect(&router, workload, class)?);
        }

        let start_line = &Barrier::new(clients.len());
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for client in clients {
                threads.push(scope.spawn(move || {
                    start_line.wait();
                    client.drive(workload.duration)
                }));
            }
            let mut results = Results::new();
            for (thread, class) in threads.into_iter().zip(&workload.classes) {
                let tally = thread.join().map_err(|_| anyhow!("a client panicked"))??;
                let (name, figures) = tally.figures(workload, class);
                results.insert(name, figures);
            }
            Ok(results)
        })
    }

    fn run_apart(&self, workload: &Workload) -> Result<Results> {
        let mut results = Results::new();
        for alone in workload.apart() {
            results.extend(self.run(&alone, Scheduler::Alone)?);
        }
        Ok(results)
    }

    fn connect<'a>(
        &self,
        router: &Router,
        workload: &Workload,
        class: &'a Class,
    ) -> Result<Client<'a>> {
        let name = Some(class.name.clone());
        let mut connection = Connection::open(Server::InProcess(router), name, self.ordinal)?;
        let (spec, cost) = if class.requests.is_some() {
            (self.request_spec(), self.request.cost)
        } else {
            let waves = workload.step.div_ceil(workload.micro_step);
            (self.step_spec(waves, workload.micro_step), self.step.cost)
        };
        let job = connection.load(spec, &[BURN])?;
        // The first run teaches the launcher the job's cost.
        time_one_run(&mut connection, job)?;
        Ok(Client {
            class,
            connection,
            job,
            cost,
        })
    }
}

fn burn_spec(name: &str, kernels: Vec<Kernel>) -> Spec {
    let sink = spec::Buffer {
        name: "sink".into(),
        bytes: 4,
        ..spec::Buffer::default()
    };
    Spec {
        name: name.into(),
        code_bytes: BURN.len() as u64,
        buffers: vec![sink],
        kernels,
        ..Spec::default()
    }
}

/// Divides the GPU time of the fastest of a few runs by `wanted`.
fn time_ratio(connection: &mut Connection, spec: Spec, wanted: Nanos) -> Result<f64> {
    let job = connection.load(spec, &[BURN])?;
    let mut fastest = Nanos::MAX;
    for _ in 0..RUNS_PER_TIMING {
        fastest = fastest.min(time_one_run(connection, job)?);
    }
    Ok(fastest.max(1) as f64 / wanted as f64)
}

fn time_one_run(connection: &mut Connection, job: u64) -> Result<Nanos> {
    send_run(&connection.requests, job)?;
    loop {
        if let Response::Done { gpu_us, .. } = connection.responses.receive()? {
            return Ok(gpu_us * MICROSECOND);
        }
    }
}

fn send_run(requests: &RequestWriter, job: u64) -> io::Result<()> {
    let read = Vec::new();
    requests.send(&Request::Run { id: 0, job, read }, &[])
}

/// One class, with its job loaded.
struct Client<'a> {
    class: &'a Class,
    connection: Connection,
    job: u64,
    /// The GPU time of one run.
    cost: Nanos,
}

impl Client<'_> {
    fn drive(mut self, duration: Nanos) -> Result<Tally> {
        let load = Load {
            class: self.class,
            requests: &self.connection.requests,
            job: self.job,
            start: Instant::now(),
            duration,
        };
        let ends = std::thread::scope(|scope| {
            scope.spawn(|| load.send());
            scope.spawn(|| {
                load.sleep_until(duration);
                load.requests.hang_up();
            });
            load.receive(&mut self.connection.responses)
        })?;
        // A step that was cut off counts at the rate of those before it.
        let span = match ends.last() {
            Some(&last_end) if self.class.requests.is_none() => last_end,
            _ => duration,
        };
        let used = ends.len() as f64 * self.cost as f64 * duration as f64 / span as f64;
        Ok(Tally {
            used: used as Nanos,
            ends,
        })
    }
}

/// One class's traffic. Requests go at their times, whatever has come back. A trainer sends each
/// step when the last has ended.
struct Load<'a> {
    class: &'a Class,
    requests: &'a RequestWriter,
    job: u64,
    start: Instant,
    duration: Nanos,
}

impl Load<'_> {
    fn now(&self) -> Nanos {
        self.start.elapsed().as_nanos() as Nanos
    }

    fn sleep_until(&self, time: Nanos) {
        std::thread::sleep(Duration::from_nanos(time.saturating_sub(self.now())));
    }

    /// Sends all the requests, or a trainer's first step.
    fn send(&self) -> io::Result<()> {
        // A late wake-up would count as latency.
        _ = nix::sys::prctl::set_timerslack(1000);
        let Some(requests) = &self.class.requests else {
            return send_run(self.requests, self.job);
        };
        for request in requests {
            self.sleep_until(request.arrival);
            send_run(self.requests, self.job)?;
        }
        Ok(())
    }

    /// Returns when each run ended.
    fn receive(&self, responses: &mut ResponseReader) -> Result<Vec<Nanos>> {
        let mut ends = Vec::new();
        loop {
            let response = responses.receive();
            // Our own hang-up at the end is no error.
            if self.now() >= self.duration {
                return Ok(ends);
            }
            match response {
                Ok(Response::Done { .. }) => {
                    ends.push(self.now());
                    if self.class.requests.is_none() {
                        _ = send_run(self.requests, self.job);
                    }
                }
                Ok(_) => {}
                Err(error) => {
                    self.requests.hang_up();
                    return Err(error);
                }
            }
        }
    }
}

//! Runs job files together, each on a thread and a connection of its own, so that they fail apart.
//!
//! A job that waits for another is loaded only once all of that job's runs are queued, since the
//! server makes a run wait for earlier runs alone. Jobs name each other, and the first file with a
//! name is the one that is meant.

use super::connection::{Connection, Server};
use super::jobfile::{self, JobFile};
use super::runs;
use anyhow::{Context, Result, bail, ensure};
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::OnceLock;
use tracing::{debug, info};

pub use super::runs::Report;

/// The jobs that were given together, in the order of their files.
struct Submission<'a> {
    server: Server<'a>,
    jobs: Vec<Job>,
}

/// What the other jobs' threads know of a job.
struct Job {
    name: String,
    /// The names of the jobs that it waits for.
    dependencies: Vec<String>,
    /// It is set once, and wakes the jobs that wait for this one.
    progress: OnceLock<Progress>,
}

enum Progress {
    /// The server has queued all its runs, under this job number.
    Queued(u64),
    Failed,
}

/// Returns a report for each path, in order.
pub fn run(server: Server, paths: &[PathBuf]) -> Vec<Report> {
    let mut files = Vec::new();
    let mut jobs = Vec::new();
    for path in paths {
        let file = JobFile::read(path);
        let (name, dependencies) = match &file {
            Ok(file) => (
                file.spec.name.clone(),
                file.dependencies().cloned().collect(),
            ),
            Err(_) => (jobfile::default_name(path), Vec::new()),
        };
        jobs.push(Job {
            name,
            dependencies,
            progress: OnceLock::new(),
        });
        files.push(file);
    }

    let submission = &Submission { server, jobs };
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (index, file) in files.into_iter().enumerate() {
            threads.push(scope.spawn(move || submission.run_job(index, file)));
        }
        // Connections stay open to the end, since one job may use another's buffers.
        let mut connections = Vec::new();
        let mut reports = Vec::new();
        for thread in threads {
            let (report, connection) = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            connections.push(connection);
            reports.push(report);
        }
        reports
    })
}

impl Submission<'_> {
    fn run_job(&self, index: usize, file: Result<JobFile>) -> (Report, Option<Connection>) {
        let job = &self.jobs[index];
        let mut report = Report {
            name: job.name.clone(),
            invalid: file.is_err(),
            ..Report::default()
        };
        let mut connection = None;
        let result = file.and_then(|file| {
            ensure!(
                !self.waits_for_itself(index),
                "it waits for itself, through a cycle of jobs"
            );
            let opened = Connection::open(self.server, file.class.clone(), file.instance)?;
            self.load_and_run(connection.insert(opened), job, &file, &mut report)
        });
        if let Err(error) = result {
            // This changes nothing if its runs were all queued before it failed.
            _ = job.progress.set(Progress::Failed);
            report.error = Some(format!("{error:#}"));
        }
        info!(
            job = job.name,
            runs = report.runs,
            error = report.error,
            "a job ended"
        );
        (report, connection)
    }

    fn load_and_run(
        &self,
        connection: &mut Connection,
        job: &Job,
        file: &JobFile,
        report: &mut Report,
    ) -> Result<()> {
        report.class = Some(connection.class.clone());
        report.device = Some(connection.device.name.clone());
        let number = self.load(connection, file)?;
        info!(
            job = job.name,
            number,
            runs = file.runs,
            "submitting a job's runs"
        );
        let on_queued = || _ = job.progress.set(Progress::Queued(number));
        let outputs = runs::run_all(connection, file, number, on_queued, report)?;
        runs::save_and_check(file, &outputs, report)
    }

    /// Fills in the numbers of the jobs that this one waits for, loads it, and returns its own.
    fn load(&self, connection: &mut Connection, file: &JobFile) -> Result<u64> {
        let mut spec = file.spec.clone();
        for name in &file.after {
            spec.after.push(self.wait_until_queued(name)?);
        }
        let mut payload = vec![file.code.as_slice()];
        for (buffer, contents) in spec.buffers.iter_mut().zip(&file.contents) {
            if let Some((owner_number, _)) = &mut buffer.from
                && let Some(owner) = &contents.from_job
            {
                *owner_number = self.wait_until_queued(owner)?;
            }
            if buffer.is_sent_at_load() {
                payload.push(&contents.input);
            }
        }
        connection.load(spec, &payload)
    }

    /// Returns the named job's number, once all its runs are queued.
    fn wait_until_queued(&self, name: &str) -> Result<u64> {
        let index = self
            .index_of(name)
            .with_context(|| format!("it needs job {name:?}; name that job's file too"))?;
        debug!(job = name, "waiting for a job's runs to be queued");
        match self.jobs[index].progress.wait() {
            Progress::Queued(number) => Ok(*number),
            Progress::Failed => bail!("job {name:?}, which it waits for, failed"),
        }
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.jobs.iter().position(|job| job.name == name)
    }

    fn waits_for_itself(&self, start: usize) -> bool {
        let mut reached = vec![false; self.jobs.len()];
        let mut to_visit = vec![start];
        while let Some(index) = to_visit.pop() {
            for name in &self.jobs[index].dependencies {
                if let Some(dependency) = self.index_of(name)
                    && !reached[dependency]
                {
                    reached[dependency] = true;
                    to_visit.push(dependency);
                }
            }
        }
        reached[start]
    }
}

//! The cluster manager for one machine: each worker is a process, `worker-N` in one folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use rustix::process::Signal;

use super::backoff::Backoff;
use super::daemon::Daemon;
use super::health::{HealthChecker, ProbeOutcome, SILENCE_TIMEOUT};
use super::manager::{ClusterManager, ScaleTarget, WorkerCommand};

/// A worker that fails sooner than this has crashed at its start.
const STARTUP_PERIOD: Duration = Duration::from_secs(10);
/// A worker that was told to drain is killed after this long without an answer.
const DRAIN_SILENCE_TIMEOUT: Duration = Duration::from_mins(2);

pub struct LocalProcessManager {
    folder: PathBuf,
    command: WorkerCommand,
    health_checker: HealthChecker,
    workers: BTreeMap<u32, WorkerProcess>,
    backoff: Backoff,
}

struct WorkerProcess {
    daemon: Daemon,
    started: Instant,
    /// The worker's address, and whether it uses TLS. It is known once the worker is ready.
    address: Option<(SocketAddr, bool)>,
    last_answer: Instant,
    draining: bool,
}

impl LocalProcessManager {
    /// `folder` must exist. It takes the workers' pid files and logs.
    pub fn new(folder: &Path, command: WorkerCommand) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            command,
            health_checker: HealthChecker::new()?,
            workers: BTreeMap::new(),
            backoff: Backoff::default(),
        })
    }

    /// The workers that are running from `folder`, by number.
    pub fn running_in(folder: &Path) -> Result<BTreeMap<u32, Daemon>> {
        let entries =
            fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let workers = entries.flatten().filter_map(|entry| {
            let file = entry.file_name().into_string().ok()?;
            let number = file.strip_prefix("worker-")?.strip_suffix(".pid")?.parse().ok()?;
            Some((number, Daemon::adopt(folder, &process_name(number))?))
        });
        Ok(workers.collect())
    }

    async fn converge(&mut self, target: ScaleTarget) -> Result<Vec<String>> {
        let failures = self.remove_exited();
        for (number, daemon) in Self::running_in(&self.folder)? {
            self.workers.entry(number).or_insert_with(|| {
                tracing::info!("adopted {}", process_name(number));
                WorkerProcess::new(daemon)
            });
        }
        join_all(self.workers.values_mut().map(|worker| worker.check(&self.health_checker))).await;

        let mut active: Vec<_> = self.workers.iter_mut().filter(|(_, it)| !it.draining).collect();
        let starting = active.iter().filter(|(_, worker)| worker.address.is_none()).count();
        // Other launchers' workers count too, or a launcher that takes over on another host would
        // double them. This launcher's own count even when HAProxy has forgotten them.
        let present = active.len().max(target.serving.workers as usize + starting);
        active.sort_by_key(|(_, worker)| worker.started);
        for (number, worker) in active.into_iter().skip(target.wanted as usize) {
            tracing::info!("draining {}", process_name(*number));
            worker.drain();
        }
        if self.backoff.is_over(Instant::now()) {
            for _ in present..target.wanted as usize {
                self.start_one()?;
            }
        }
        Ok(failures)
    }

    /// Forgets the workers that have ended, and reports those that failed by themselves.
    fn remove_exited(&mut self) -> Vec<String> {
        let mut failures = Vec::new();
        let mut crashed_at_start = false;
        for (number, mut worker) in self.workers.extract_if(.., |_, it| !it.daemon.is_running()) {
            let status = worker.daemon.exit_status();
            if worker.draining || status.is_some_and(|status| status.success()) {
                continue;
            }
            // A worker that a signal ended after it was ready did not crash at its start, however
            // young it was.
            let gave_up = status.is_some_and(|status| status.code().is_some());
            crashed_at_start |=
                worker.address.is_none() || (gave_up && worker.started.elapsed() < STARTUP_PERIOD);
            failures.push(format!("{} {}", process_name(number), worker.daemon.describe_exit()));
        }
        if crashed_at_start {
            let pause = self.backoff.record_failure(Instant::now());
            tracing::warn!(
                "a worker crashed at its start; waiting {} s before the next",
                pause.as_secs()
            );
        }
        failures
    }

    fn start_one(&mut self) -> Result<()> {
        for number in (1..).filter(|number| !self.workers.contains_key(number)) {
            let mut command = Command::new(&self.command.program);
            command.arg("worker").args(&self.command.args);
            command.envs(self.command.env.iter().chain(&self.command.secrets).cloned());
            if let Some(daemon) = Daemon::start(&self.folder, &process_name(number), &mut command)?
            {
                tracing::info!(log = %daemon.log_file().display(), "started {}", process_name(number));
                self.workers.insert(number, WorkerProcess::new(daemon));
                break;
            }
        }
        Ok(())
    }
}

impl ClusterManager for LocalProcessManager {
    fn scale(&mut self, target: ScaleTarget) -> BoxFuture<'_, Result<Vec<String>>> {
        self.converge(target).boxed()
    }
}

fn process_name(number: u32) -> String {
    format!("worker-{number}")
}

impl WorkerProcess {
    fn new(daemon: Daemon) -> Self {
        let now = Instant::now();
        Self { daemon, started: now, address: None, last_answer: now, draining: false }
    }

    /// Notices a worker that has become ready, that someone else is draining, or that hangs.
    async fn check(&mut self, health_checker: &HealthChecker) {
        if self.address.is_none() {
            self.address = ready_address(&self.daemon.log_file());
            self.last_answer = Instant::now();
        }
        let Some((address, uses_tls)) = self.address else { return };
        let silence = self.last_answer.elapsed();
        match health_checker.probe(address, uses_tls).await {
            ProbeOutcome::Answers { draining, .. } => {
                self.last_answer = Instant::now();
                self.draining |= draining;
            }
            _ if self.draining && silence > DRAIN_SILENCE_TIMEOUT => {
                self.daemon.signal(Signal::KILL)
            }
            _ if !self.draining && silence > SILENCE_TIMEOUT => {
                tracing::warn!(%address, "replacing a worker that does not answer");
                self.drain();
            }
            _ => {}
        }
    }

    fn drain(&mut self) {
        self.draining = true;
        self.last_answer = Instant::now();
        self.daemon.signal(Signal::TERM);
    }
}

fn ready_address(log: &Path) -> Option<(SocketAddr, bool)> {
    let mut lines = BufReader::new(File::open(log).ok()?).lines().map_while(Result::ok);
    lines.find_map(|line| {
        let (scheme, address) = line.strip_prefix("ready ")?.split_once("://")?;
        Some((address.parse().ok()?, scheme == "https"))
    })
}

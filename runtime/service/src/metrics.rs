//! What `/metrics` shows.

use std::time::Duration;

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use wisk_engine::{EngineLoad, RunState, TaskReport};

use crate::store::QueueDepth;
use crate::wire::{Job, JobState};

type ByOutcome = Family<[(&'static str, &'static str); 1], Counter>;

/// These count only what this worker's own drivers and reaper did.
pub(crate) struct Metrics {
    registry: Registry,
    pub lost_leases: Counter,
    runs: ByOutcome,
    run_seconds: Histogram,
    wait_seconds: Histogram,
    tasks: ByOutcome,
    task_seconds: Histogram,
    shuffle_bytes: Counter,
    spill_bytes: Counter,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn count(family: &ByOutcome, outcome: &'static str) {
    family.get_or_create(&[("outcome", outcome)]).inc();
}

impl Metrics {
    pub fn new() -> Self {
        // From a millisecond to more than four hours.
        let seconds = || Histogram::new(exponential_buckets(0.001, 4.0, 13));
        let mut registry = Registry::with_prefix("wisk");
        let to = &mut registry;
        Self {
            lost_leases: register(
                to,
                "lost_leases",
                "Workers that this one declared dead",
                Counter::default(),
            ),
            runs: register(
                to,
                "job_attempts",
                "Attempts that ended, by outcome",
                Family::default(),
            ),
            run_seconds: register(to, "job_run_seconds", "The running time of attempts", seconds()),
            wait_seconds: register(
                to,
                "job_wait_seconds",
                "From submission to an attempt's start",
                seconds(),
            ),
            tasks: register(to, "tasks", "Runs of tasks that ended, by outcome", Family::default()),
            task_seconds: register(
                to,
                "task_seconds",
                "The time that tasks held a slot",
                seconds(),
            ),
            shuffle_bytes: register(
                to,
                "shuffle_bytes",
                "What tasks wrote to shuffles",
                Counter::default(),
            ),
            spill_bytes: register(to, "spill_bytes", "What tasks spilled", Counter::default()),
            registry,
        }
    }

    pub fn record_ended_run(&self, job: &Job, took: Duration) {
        count(
            &self.runs,
            if job.state == JobState::Queued { "requeued" } else { job.state.as_str() },
        );
        self.run_seconds.observe(took.as_secs_f64());
        if let Some(started) = job.started_at {
            self.wait_seconds.observe((started - job.created_at).as_seconds_f64());
        }
    }

    pub fn record_lost_run(&self) {
        count(&self.runs, "lost");
    }

    pub fn record_ended_tasks(&self, tasks: &[TaskReport]) {
        for task in tasks {
            let outcome = match task.state {
                RunState::Pending | RunState::Running | RunState::Skipped => continue,
                RunState::Succeeded => "succeeded",
                RunState::Failed => "failed",
                RunState::Cancelled => "cancelled",
                RunState::Lost => "lost",
            };
            count(&self.tasks, outcome);
            self.task_seconds.observe(task.figures.run_micros as f64 / 1e6);
            self.shuffle_bytes.inc_by(task.figures.shuffle_write_bytes);
            self.spill_bytes.inc_by(task.figures.spill_bytes);
        }
    }

    /// Renders the counters in the OpenMetrics text format, with gauges made from the arguments.
    pub fn render(
        &self,
        queue: QueueDepth,
        workers: usize,
        load: EngineLoad,
    ) -> Result<String, std::fmt::Error> {
        let mut gauges = Registry::with_prefix("wisk");
        for (name, help, value) in [
            ("jobs_queued", "Queued jobs in the cluster", queue.queued as f64),
            ("jobs_running", "Running jobs in the cluster", queue.running as f64),
            (
                "oldest_queued_seconds",
                "The age of the oldest queued job",
                queue.oldest_queued.as_secs_f64(),
            ),
            ("workers", "Live workers in the cluster", workers as f64),
            ("drivers_running", "Drivers on this worker", load.drivers.into()),
            ("tasks_running", "Tasks in this worker's slots", load.running_tasks.into()),
            ("tasks_waiting", "Tasks that wait for this worker's slots", load.waiting_tasks.into()),
            (
                "reserved_memory_bytes",
                "The part of --total-memory that is set aside",
                load.reserved_bytes as f64,
            ),
            (
                "block_memory_bytes",
                "Blocks in this worker's memory",
                load.block_memory_bytes as f64,
            ),
            ("block_disk_bytes", "Blocks on this worker's disk", load.block_disk_bytes as f64),
        ] {
            gauges.register(name, help, ConstGauge::new(value));
        }
        let mut text = String::new();
        encode_registry(&mut text, &gauges)?;
        encode_registry(&mut text, &self.registry)?;
        encode_eof(&mut text)?;
        Ok(text)
    }
}

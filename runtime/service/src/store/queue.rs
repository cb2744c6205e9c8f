//! A run, from its claim to its end.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_postgres::Row;
use wisk_engine::{AttemptId, Fault, Limits, Progress, code};

use super::jobs::{StoredJob, read_job};
use super::sql::{json_column, params, storable, storable_json};
use super::{PATIENT, Store, StoreResult};
use crate::wire::Job;

/// A result is stored, and streamed, in pieces of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// What a worker can take on.
pub(crate) struct Room {
    pub worker: String,
    pub drivers: i32,
    pub memory_mb: i64,
    pub default_memory_mb: i64,
    pub memory_ceiling_mb: i64,
    /// `None` for `auto`.
    pub default_parallelism: Option<i32>,
}

/// A job that this worker now owns.
pub(crate) struct Claim {
    pub job: Job,
    /// Its `attempt` is the job's `run`, which never repeats.
    pub run: AttemptId,
    pub tenant_slots: Option<u32>,
    compile_failure: Option<CompileFailure>,
}

#[derive(Serialize, Deserialize)]
struct CompileFailure {
    error: Fault,
    compile_secs: u64,
    compile_mb: u64,
    version: String,
}

impl Claim {
    pub(super) fn read(row: &Row) -> StoreResult<Self> {
        #[derive(Deserialize)]
        struct Claimed {
            job: StoredJob,
            tenant_slots: Option<u32>,
            compile_failure: Value,
        }
        let Claimed { job, tenant_slots, compile_failure } = json_column(row, "document")?;
        let (attempt, job) = (job.run, Job::from(job));
        Ok(Self {
            run: AttemptId { job: job.id, attempt },
            job,
            tenant_slots,
            compile_failure: serde_json::from_value(compile_failure).ok(),
        })
    }

    /// How compiling failed before, unless higher limits or another compiler might now succeed.
    pub fn known_failure(&self, limits: &Limits) -> Option<&Fault> {
        let failure = self.compile_failure.as_ref()?;
        (failure.version == crate::VERSION
            && limits.compile_secs <= failure.compile_secs
            && limits.compile_mb <= failure.compile_mb)
            .then_some(&failure.error)
    }
}

pub(crate) enum Ending {
    Succeeded(Vec<String>),
    Failed(Fault),
    /// Another attempt follows, if the job has one left.
    Lost(Fault),
    /// The job is queued again, and the attempt does not count.
    HandedBack,
}

/// One write about a run. Storing it twice is harmless.
pub(crate) struct Report {
    run: AttemptId,
    serial: i64,
    totals: String,
    action_ids: Vec<i64>,
    actions: Vec<String>,
    tasks: String,
    log: String,
    ending: Option<String>,
    first_rows: Vec<i64>,
    chunks: Vec<String>,
}

impl Report {
    /// `serial` counts the run's reports from 1. With 0 the progress is ignored.
    pub fn new(run: AttemptId, serial: i64, progress: &Progress) -> Self {
        let figures = || progress.tasks.iter().map(|task| &task.figures);
        let totals = json!({
            "tasks_done": progress.tasks_done,
            "tasks_total": progress.tasks_total,
            "counters": progress.counters,
            "task_secs": figures().map(|figures| figures.run_micros as f64 / 1e6).sum::<f64>(),
            "input_bytes": figures().map(|figures| figures.input_bytes).sum::<u64>(),
            "output_bytes": figures().map(|figures| figures.output_bytes).sum::<u64>(),
        });
        Self {
            run,
            serial,
            totals: storable_json(&totals),
            action_ids: progress.actions.iter().map(|action| action.id.into()).collect(),
            actions: progress.actions.iter().map(storable_json).collect(),
            tasks: storable_json(&progress.tasks),
            log: storable(&progress.log),
            ending: None,
            first_rows: Vec::new(),
            chunks: Vec::new(),
        }
    }

    /// Makes it the run's last. `clean` says that the run may have staged output.
    pub fn ending(mut self, ending: Ending, clean: bool, limits: &Limits) -> Self {
        let mut end = match ending {
            Ending::Succeeded(rows) => {
                self.add_rows(&rows);
                json!({"kind": "succeeded", "rows": rows.len()})
            }
            Ending::Failed(error) => {
                let compile_codes =
                    [code::COMPILE_TIMEOUT, code::COMPILE_MEMORY, code::INVALID_MODULE];
                let failure =
                    compile_codes.contains(&error.code.as_str()).then(|| CompileFailure {
                        error: error.clone(),
                        compile_secs: limits.compile_secs,
                        compile_mb: limits.compile_mb,
                        version: crate::VERSION.to_owned(),
                    });
                json!({"kind": "failed", "error": error, "compile_failure": failure})
            }
            Ending::Lost(error) => json!({"kind": "lost", "error": error}),
            Ending::HandedBack => json!({"kind": "handed_back"}),
        };
        end["clean"] = clean.into();
        self.ending = Some(storable_json(&end));
        self
    }

    fn add_rows(&mut self, rows: &[String]) {
        for (position, row) in (0..).zip(rows) {
            match self.chunks.last_mut().filter(|chunk| chunk.len() < CHUNK_BYTES) {
                Some(chunk) => chunk.extend(["\n", row]),
                None => {
                    self.first_rows.push(position);
                    self.chunks.push(row.clone());
                }
            }
        }
    }
}

/// What Postgres says of the runs and jobs that a worker cares about.
#[derive(Default)]
pub(crate) struct Standing {
    /// The worker's own runs, each with whether it is to be cancelled.
    pub owned: HashMap<AttemptId, bool>,
    /// Of the jobs asked about, those that run elsewhere.
    pub elsewhere: HashSet<AttemptId>,
    /// Of the jobs asked about, those that are queued.
    pub queued: Vec<i64>,
}

impl Store {
    pub(crate) async fn claim(&self, room: &Room) -> StoreResult<Vec<Claim>> {
        let sql = "select to_json(wisk.claim($1, $2, $3, $4, $5, $6)) as document";
        let with = params![
            room.worker,
            room.drivers,
            room.memory_mb,
            room.default_memory_mb,
            room.memory_ceiling_mb,
            room.default_parallelism,
        ];
        self.rows(sql, with).await?.iter().map(Claim::read).collect()
    }

    /// Returns the job as it now is, or nothing if the run is over, in which case nothing changed.
    pub(crate) async fn report(&self, report: &Report) -> StoreResult<Option<Job>> {
        let sql = "select to_json(
            wisk.report($1, $2, $3, $4::jsonb, $5, $6, $7::jsonb, $8, $9::jsonb, $10, $11)) as document";
        let with = params![
            report.run.job,
            report.run.attempt,
            report.serial,
            report.totals,
            report.action_ids,
            report.actions,
            report.tasks,
            report.log,
            report.ending,
            report.first_rows,
            report.chunks,
        ];
        let texts = report.actions.iter().chain(&report.chunks).chain([&report.tasks, &report.log]);
        let is_large = texts.map(String::len).sum::<usize>() > CHUNK_BYTES;
        let time = if is_large { PATIENT } else { super::PROMPT };
        self.rows_within(time, sql, with).await?.first().map(read_job).transpose()
    }

    pub(crate) async fn standing(&self, worker: &str, jobs: Vec<i64>) -> StoreResult<Standing> {
        let sql = "select id, run, cancel_requested, 'owned' from wisk.jobs where state = 'running' and worker = $1
            union all
            select id, run, false, state from wisk.jobs
            where id = any($2) and finished_at is null and worker is distinct from $1";
        let mut standing = Standing::default();
        for row in self.rows(sql, params![worker, jobs]).await? {
            let run = AttemptId { job: row.get(0), attempt: row.get(1) };
            match row.get(3) {
                "owned" => _ = standing.owned.insert(run, row.get(2)),
                "running" => _ = standing.elsewhere.insert(run),
                _ => standing.queued.push(run.job),
            }
        }
        Ok(standing)
    }
}

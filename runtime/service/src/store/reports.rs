//! What a run stores: its progress, its result and its end. Each statement is small, so that it
//! passes a strict `statement_timeout`.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use wisk_engine::{AttemptId, Fault, Limits, ProgressUpdate, ResultPiece, TaskReport};

use super::error::{StoreError, StoreResult};
use super::jobs::{StoredJob, read_job};
use super::pool::{BULK_STATEMENT_TIMEOUT, STATEMENT_TIMEOUT, Store};
use super::prepared::PreparedQuery;
use super::queue::CompileFailure;
use super::sql::{json_without_nul, params, replace_nul};
use crate::wire::Job;

/// The most text of actions, or of the log, in one report. A single action may be larger.
const MAX_REPORT_BYTES: usize = 256 << 10;
const MAX_REPORT_TASKS: usize = 500;
/// The largest report that shares a statement with others.
const MAX_SMALL_REPORT_BYTES: usize = 32 << 10;

pub(crate) enum RunOutcome {
    /// A result of one piece is stored with the outcome. A larger one has been stored before it.
    Succeeded {
        rows: u64,
        only_piece: Option<ResultPiece>,
    },
    Failed(Fault),
    /// Another attempt follows, if the job has one left.
    Lost(Fault),
    /// The job is queued again, and the attempt does not count.
    HandedBack,
}

/// One write of a run's progress. The last one also has the run's outcome. Storing a report twice
/// is harmless.
#[derive(Serialize)]
pub(crate) struct RunReport {
    job: i64,
    run: i32,
    /// Counts the run's reports from 1. With 0 the progress is ignored.
    serial: i64,
    totals: Value,
    action_ids: Vec<i64>,
    actions: Vec<String>,
    tasks: Box<RawValue>,
    log: String,
    #[serde(rename = "ending")]
    outcome: Option<Value>,
    first_rows: Vec<i64>,
    chunks: Vec<String>,
}

impl RunReport {
    /// A report with no progress, to carry only an outcome.
    pub fn empty(run: AttemptId) -> Self {
        Self::from_tasks(run, 0, &ProgressUpdate::default(), &[])
    }

    /// Splits the progress into one or more reports, numbered on from `last_serial`.
    pub fn split(run: AttemptId, last_serial: i64, progress: &ProgressUpdate) -> Vec<Self> {
        let mut actions =
            progress.actions.iter().map(|it| (it.id, json_without_nul(it))).peekable();
        let mut tasks = progress.tasks.chunks(MAX_REPORT_TASKS).peekable();
        let (mut log, mut reports) = (progress.log.as_str(), Vec::new());
        for serial in last_serial + 1.. {
            let mut report =
                Self::from_tasks(run, serial, progress, tasks.next().unwrap_or_default());
            let mut action_bytes = 0;
            while let Some((id, action)) = actions.next_if(|_| action_bytes < MAX_REPORT_BYTES) {
                action_bytes += action.len();
                report.action_ids.push(id.into());
                report.actions.push(action);
            }
            let piece;
            (piece, log) = log.split_at(log.floor_char_boundary(MAX_REPORT_BYTES));
            report.log = replace_nul(piece);
            reports.push(report);
            if actions.peek().is_none() && tasks.peek().is_none() && log.is_empty() {
                break;
            }
        }
        reports
    }

    fn from_tasks(
        run: AttemptId,
        serial: i64,
        progress: &ProgressUpdate,
        tasks: &[TaskReport],
    ) -> Self {
        let figures = || tasks.iter().map(|task| &task.figures);
        let totals = json!({
            "tasks_done": progress.tasks_done,
            "tasks_total": progress.tasks_total,
            "replayed_actions": progress.replayed_actions,
            "counters": progress.counters,
            "task_secs": figures().map(|figures| figures.run_micros as f64 / 1e6).sum::<f64>(),
            "input_bytes": figures().map(|figures| figures.input_bytes).sum::<u64>(),
            "output_bytes": figures().map(|figures| figures.output_bytes).sum::<u64>(),
        });
        Self {
            job: run.job,
            run: run.attempt,
            serial,
            totals,
            action_ids: Vec::new(),
            actions: Vec::new(),
            tasks: RawValue::from_string(json_without_nul(&tasks))
                .expect("it was just written as JSON"),
            log: String::new(),
            outcome: None,
            first_rows: Vec::new(),
            chunks: Vec::new(),
        }
    }

    /// Makes this the run's final report. `needs_cleanup` says that the run may have staged output.
    pub fn with_outcome(
        mut self,
        outcome: RunOutcome,
        needs_cleanup: bool,
        limits: &Limits,
    ) -> Self {
        let mut end = match outcome {
            RunOutcome::Succeeded { rows, only_piece: Some(piece) } => {
                (self.first_rows, self.chunks) = (vec![0], vec![piece.lines]);
                json!({"kind": "succeeded", "rows": rows})
            }
            RunOutcome::Succeeded { rows, only_piece: None } => {
                json!({"kind": "succeeded", "rows": rows, "stored_in_pieces": true})
            }
            RunOutcome::Failed(error) => {
                let failure = CompileFailure::from_fault(&error, limits);
                json!({"kind": "failed", "error": error, "compile_failure": failure})
            }
            RunOutcome::Lost(error) => json!({"kind": "lost", "error": error}),
            RunOutcome::HandedBack => json!({"kind": "handed_back"}),
        };
        end["clean"] = needs_cleanup.into();
        self.outcome = Some(end);
        self
    }

    /// If the outcome is a success, the module's earlier failures to compile are forgotten.
    pub fn clear_compile_failure(&mut self) {
        if let Some(end) = self.outcome.as_mut().filter(|end| end["kind"] == "succeeded") {
            end["clears_compile_failure"] = true.into();
        }
    }

    pub fn job_id(&self) -> i64 {
        self.job
    }

    pub fn is_small(&self) -> bool {
        self.bytes() <= MAX_SMALL_REPORT_BYTES
    }

    fn bytes(&self) -> usize {
        let texts = self.actions.iter().chain(&self.chunks).chain([&self.log]);
        texts.map(String::len).sum::<usize>() + self.tasks.get().len()
    }
}

impl Store {
    /// Returns the job as it now is, or nothing if the run is over, in which case nothing changed.
    pub(crate) async fn store_report(&self, report: &RunReport) -> StoreResult<Option<Job>> {
        let sql = "select to_json(
            wisk.report($1, $2, $3, $4::jsonb, $5, $6, $7::jsonb, $8, $9::jsonb, $10, $11)) as document";
        let params = params![
            report.job,
            report.run,
            report.serial,
            json_without_nul(&report.totals),
            report.action_ids,
            report.actions,
            report.tasks.get(),
            report.log,
            report.outcome.as_ref().map(json_without_nul),
            report.first_rows,
            report.chunks,
        ];
        let time = if report.bytes() > MAX_REPORT_BYTES {
            BULK_STATEMENT_TIMEOUT
        } else {
            STATEMENT_TIMEOUT
        };
        self.query_with_timeout(time, sql, params).await?.first().map(read_job).transpose()
    }

    /// Stores several runs' reports in one commit, and returns the jobs by id. A report whose job
    /// is missing from the map was not stored.
    pub(crate) async fn store_reports(
        &self,
        reports: &[&RunReport],
    ) -> StoreResult<HashMap<i64, Option<Job>>> {
        let query =
            PreparedQuery { name: "report", sql: "select * from wisk.report_all($1::json)" };
        let read = |row: tokio_postgres::Row| {
            let job: Option<tokio_postgres::types::Json<StoredJob>> =
                row.try_get(1).map_err(|error| StoreError::Failed(format!("{error:?}")))?;
            Ok((row.get(0), job.map(|job| Job::from(job.0))))
        };
        self.query_prepared(query, params![json_without_nul(&reports)])
            .await?
            .into_iter()
            .map(read)
            .collect()
    }

    /// Returns false if the run is over, or is to be cancelled.
    pub(crate) async fn store_result_piece(
        &self,
        run: AttemptId,
        piece: &ResultPiece,
    ) -> StoreResult<bool> {
        let sql = "select wisk.store_result_piece($1, $2, $3, $4)";
        let params = params![run.job, run.attempt, piece.first_row.cast_signed(), piece.lines];
        let time = if piece.lines.len() > 2 * MAX_REPORT_BYTES {
            BULK_STATEMENT_TIMEOUT
        } else {
            STATEMENT_TIMEOUT
        };
        Ok(self.query_with_timeout(time, sql, params).await?[0].get(0))
    }

    /// Removes what any run stored of a result, unless the job has succeeded or has a later run.
    pub(crate) async fn discard_result_pieces(&self, run: AttemptId) -> StoreResult<()> {
        let discard = async || {
            let sql = "select wisk.discard_result_pieces($1, $2)";
            Ok(self.query_one(sql, params![run.job, run.attempt]).await?.get::<_, bool>(0))
        };
        while self.retry(discard).await? {}
        Ok(())
    }
}

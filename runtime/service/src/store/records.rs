//! Reads a job's result, log, actions and tasks. The caller has checked who may read them.

use chrono::{DateTime, Utc};
use tokio_postgres::Row;
use tokio_postgres::types::Json;
use wisk_engine::{ActionReport, RunMetrics, TaskReport};

use super::error::{StoreError, StoreResult};
use super::pool::Store;
use super::sql::{json_column, json_documents, params};
use crate::error_code::ErrorCode;
use crate::wire::{StageQuantiles, TaskFilter, Tasks};

impl Store {
    /// The rows from `position` to the end of their chunk, with no final newline.
    pub(crate) async fn result_from(&self, job: i64, position: i64) -> StoreResult<Option<String>> {
        let sql = "select first_row, lines from wisk.result_chunks
            where job_id = $1 and first_row <= $2 order by first_row desc limit 1";
        Ok(self.query_opt(sql, params![job, position]).await?.and_then(|row| {
            let skipped = (position - row.get::<_, i64>(0)) as usize;
            row.get::<_, &str>(1).splitn(skipped + 1, '\n').nth(skipped).map(str::to_owned)
        }))
    }

    /// Returns a piece of the log from byte `position` on. The piece is empty at the log's end.
    pub(crate) async fn log_from(&self, job: i64, position: i64) -> StoreResult<Vec<u8>> {
        let sql = "select position, text from wisk.logs
            where job_id = $1 and position - 1048576 < $2
                and position >= (select max(position) from wisk.logs where job_id = $1 and position <= $2)
            order by position limit 1000";
        let mut log = Vec::new();
        for row in self.query(sql, params![job, position]).await? {
            let skipped = (position - row.get::<_, i64>(0)).max(0) as usize;
            log.extend(row.get::<_, &str>(1).as_bytes().get(skipped..).unwrap_or_default());
        }
        Ok(log)
    }

    pub(crate) async fn actions(&self, job: i64) -> StoreResult<Vec<ActionReport>> {
        let sql =
            "select report as document from wisk.action_reports where job_id = $1 order by id";
        json_documents(self.query(sql, params![job]).await?)
    }

    pub(crate) async fn tasks(&self, job: i64, filter: &TaskFilter) -> StoreResult<Tasks> {
        let limit = filter.limit.unwrap_or(1000).clamp(1, 10_000) as usize;
        let [stage, partition, attempt, action] = match &filter.after {
            None => [-1; 4],
            Some(cursor) => read_cursor(cursor).ok_or_else(|| {
                StoreError::refused(
                    422,
                    ErrorCode::InvalidRequest,
                    "`after` must be the `next` of an earlier page",
                )
            })?,
        };
        let sql = "select *, to_json(state) as state_json from wisk.tasks
            where job_id = $1 and (job_id, stage_id, partition, attempt, action_id) > ($1, $2, $3, $4, $5)
                and ($6 is null or stage_id = $6) and ($7 is null or state = $7)
            order by stage_id, partition, attempt, action_id limit $8";
        let params = params![
            job,
            stage,
            partition,
            attempt,
            action,
            filter.stage.map(i64::from),
            filter.state,
            limit as i64 + 1
        ];
        let rows = self.query(sql, params).await?;
        let tasks = rows.iter().take(limit).map(read_task).collect::<StoreResult<Vec<_>>>()?;
        let next = tasks.last().filter(|_| rows.len() > limit).map(|last| {
            format!("{}.{}.{}.{}", last.stage, last.partition, last.attempt, last.action)
        });
        Ok(Tasks { tasks, next })
    }

    pub(crate) async fn quantiles(&self, job: i64) -> StoreResult<Vec<StageQuantiles>> {
        let columns = ["run_micros", "records_in", "input_bytes", "shuffle_read_bytes", "shuffle_write_bytes", "spill_bytes"]
            .map(|name| format!("percentile_disc(array[0, 0.25, 0.5, 0.75, 1]) within group (order by {name}) as {name}"))
            .join(", ");
        let sql = format!(
            "select to_json(q) as document from (
                select stage_id as stage, count(*) as tasks, {columns} from wisk.tasks
                where job_id = $1 and state = 'succeeded' group by stage_id) q
            order by stage"
        );
        json_documents(self.query(&sql, params![job]).await?)
    }
}

fn read_cursor(cursor: &str) -> Option<[i64; 4]> {
    cursor.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn read_task(row: &Row) -> StoreResult<TaskReport> {
    let number = |column| row.get::<_, i64>(column).cast_unsigned();
    let millis = |time: DateTime<Utc>| time.timestamp_millis().cast_unsigned();
    Ok(TaskReport {
        action: number("action_id") as u32,
        stage: number("stage_id") as u32,
        partition: number("partition") as u32,
        attempt: number("attempt") as u32,
        worker: row.get("worker"),
        speculative: row.get("speculative"),
        state: json_column(row, "state_json")?,
        started_ms: millis(row.get("started_at")),
        finished_ms: row.get::<_, Option<_>>("finished_at").map(millis),
        error: row.get::<_, Option<_>>("error").map(|Json(error)| error),
        figures: RunMetrics {
            run_micros: number("run_micros"),
            records_in: number("records_in"),
            records_out: number("records_out"),
            input_bytes: number("input_bytes"),
            output_bytes: number("output_bytes"),
            shuffle_read_bytes: number("shuffle_read_bytes"),
            shuffle_write_bytes: number("shuffle_write_bytes"),
            spill_bytes: number("spill_bytes"),
        },
    })
}

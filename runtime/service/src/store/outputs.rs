//! The ledger of saves, and the cleanups that remain to be done after runs.

use serde_json::json;
use serde_json::value::RawValue;
use tokio_postgres::Row;
use wisk_data::SaveManifest;
use wisk_engine::AttemptId;

use super::error::StoreResult;
use super::pool::{BULK_STATEMENT_TIMEOUT, Store};
use super::sql::{json_column, json_documents, params, replace_nul};
use crate::wire::Output;

/// A run that is over, and whose staged output must still be published or discarded.
pub(crate) struct PendingCleanup {
    pub run: AttemptId,
    pub tenant: String,
}

impl Store {
    /// Returns false, and records nothing, if the run is over or is being cancelled.
    pub(crate) async fn record_output(
        &self,
        run: AttemptId,
        manifest: &SaveManifest,
    ) -> StoreResult<bool> {
        let params = params![
            run.job,
            run.attempt,
            i64::from(manifest.ordinal),
            replace_nul(&manifest.path),
            manifest.format,
            manifest.records.cast_signed(),
            manifest.bytes.cast_signed(),
            json!(manifest.sample).to_string(),
            json!(SaveManifest { sample: Vec::new(), ..manifest.clone() }).to_string(),
        ];
        Ok(self
            .query_one("select wisk.commit_output($1, $2, $3, $4, $5, $6, $7, $8, $9)", params)
            .await?
            .get(0))
    }

    /// Returns the save's manifest without its sample, and whether the save is published.
    pub(crate) async fn recorded_output(
        &self,
        job: i64,
        ordinal: u32,
    ) -> StoreResult<Option<(SaveManifest, bool)>> {
        let sql = "select json_build_array(manifest, published_at is not null) as document
            from wisk.outputs where job_id = $1 and ordinal = $2";
        Ok(json_documents(self.query(sql, params![job, i64::from(ordinal)]).await?)?.pop())
    }

    pub(crate) async fn unpublished_outputs(&self, job: i64) -> StoreResult<Vec<SaveManifest>> {
        let sql = "select manifest as document from wisk.outputs
            where job_id = $1 and published_at is null order by ordinal";
        json_documents(self.query(sql, params![job]).await?)
    }

    /// Returns each save with its job's id, in the order in which version 0.1.0 committed them.
    pub(crate) async fn unpublished_legacy_outputs(&self) -> StoreResult<Vec<(i64, SaveManifest)>> {
        let sql = "select json_build_array(job_id, manifest) as document from wisk.outputs
            where published_at is null and manifest -> 'plan' ->> 'commit' is null order by committed_at";
        json_documents(self.query_with_timeout(BULK_STATEMENT_TIMEOUT, sql, &[]).await?)
    }

    /// As [`wisk_data::SaveLedger::resolve`].
    pub(crate) async fn resolve_output(
        &self,
        job: i64,
        manifest: &SaveManifest,
        is_published: bool,
    ) -> StoreResult<()> {
        let change = match is_published {
            true => "update wisk.outputs set published_at = now()",
            false => "delete from wisk.outputs",
        };
        let sql = format!(
            "{change} where job_id = $1 and ordinal = $2 and published_at is null
                and manifest -> 'plan' ->> 'commit' is not distinct from $3"
        );
        let params = params![job, i64::from(manifest.ordinal), manifest.commit_id()];
        self.query(&sql, params).await.map(drop)
    }

    pub(crate) async fn outputs(&self, job: i64, with_samples: bool) -> StoreResult<Vec<Output>> {
        let sql = "select path, format, records, bytes, published_at is not null as published,
                case when $2 then sample else '[]' end as sample
            from wisk.outputs where job_id = $1 order by ordinal";
        let read = |row: &Row| {
            // Records are parsed one by one, because one may be nested as deeply as the parser
            // allows.
            let sample: Vec<Box<RawValue>> = json_column(row, "sample")?;
            Ok(Output {
                path: row.get("path"),
                format: row.get("format"),
                records: row.get::<_, i64>("records").cast_unsigned(),
                bytes: row.get::<_, i64>("bytes").cast_unsigned(),
                published: row.get("published"),
                sample: sample
                    .iter()
                    .flat_map(|record| serde_json::from_str(record.get()))
                    .collect(),
            })
        };
        self.query(sql, params![job, with_samples]).await?.iter().map(read).collect()
    }

    /// Makes a cleanup due now, unless the job may still run.
    pub(crate) async fn schedule_cleanup(
        &self,
        PendingCleanup { run, tenant }: &PendingCleanup,
    ) -> StoreResult<()> {
        let sql = "insert into wisk.cleanups (job_id, run, tenant, due_at)
            select $1, $2, $3, now() where not exists (select from wisk.jobs where id = $1 and finished_at is null)
            on conflict (job_id, run) do update set due_at = now()";
        self.query(sql, params![run.job, run.attempt, *tenant]).await.map(drop)
    }

    /// Claims a cleanup that is due. Unless it is then finished, it falls due again, after a longer
    /// delay each time.
    pub(crate) async fn claim_cleanup(&self) -> StoreResult<Option<PendingCleanup>> {
        let sql = "update wisk.cleanups
            set tries = tries + 1, due_at = now() + least(2 ^ least(tries, 20), 360) * interval '10 seconds'
            where (job_id, run) = (
                select job_id, run from wisk.cleanups where due_at <= now()
                order by due_at limit 1 for update skip locked)
            returning job_id, run, tenant";
        Ok(self.query_opt(sql, &[]).await?.map(|row| PendingCleanup {
            run: AttemptId { job: row.get(0), attempt: row.get(1) },
            tenant: row.get(2),
        }))
    }

    pub(crate) async fn finish_cleanup(&self, run: AttemptId) -> StoreResult<()> {
        let sql = "delete from wisk.cleanups where job_id = $1 and run = $2";
        self.query(sql, params![run.job, run.attempt]).await.map(drop)
    }
}

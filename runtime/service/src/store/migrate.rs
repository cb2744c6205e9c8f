//! Applies the numbered SQL files, each once, and then the current functions if they have changed.

use anyhow::ensure;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use tokio_postgres::Transaction;

use super::error::StoreError;
use super::pool::{STATEMENT_TIMEOUT, Store};

const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/0001_tables.sql"),
    include_str!("../../migrations/0002_submit.sql"),
    include_str!("../../migrations/0003_queue.sql"),
    include_str!("../../migrations/0004_views.sql"),
    include_str!("../../migrations/0005_parallelism.sql"),
    include_str!("../../migrations/0006_worker.sql"),
    include_str!("../../migrations/0007_profiles.sql"),
    include_str!("../../migrations/0008_schedules_and_secrets.sql"),
    include_str!("../../migrations/0009_journals.sql"),
];

/// The current definition of every function and view. These files may be edited, unlike a released
/// migration, since an upgrade applies them again.
const FUNCTIONS: &str = concat!(
    include_str!("functions/helpers.sql"),
    // A view waits for its readers. It comes before the triggers, whose locks stop submissions.
    include_str!("functions/views.sql"),
    include_str!("functions/modules.sql"),
    include_str!("functions/submit.sql"),
    include_str!("functions/secrets.sql"),
    include_str!("functions/schedules.sql"),
    include_str!("functions/waiting.sql"),
    include_str!("functions/claim.sql"),
    include_str!("functions/end_run.sql"),
    include_str!("functions/report.sql"),
    include_str!("functions/journal.sql"),
    include_str!("functions/statements.sql"),
    include_str!("functions/cancel.sql"),
    include_str!("functions/leases.sql"),
    include_str!("functions/outputs.sql"),
    include_str!("functions/usage.sql"),
);

/// The number of the last migration that this program knows.
pub const SCHEMA_VERSION: usize = MIGRATIONS.len();

/// It holds until the transaction ends, so it works through a pooler. It issues no DDL unless some
/// is due, so workers can run as a role that has no right to.
const LOCK_AND_PREPARE: &str = "
    select pg_advisory_xact_lock(hashtext('wisk.migrations'));
    set local idle_in_transaction_session_timeout = '30s';
    do $$ begin
        if current_setting('server_version_num')::integer < 140000 then
            raise 'wisk needs PostgreSQL 14 or later';
        elsif current_setting('server_encoding') <> 'UTF8' then
            raise 'wisk needs a database whose encoding is UTF8, not %', current_setting('server_encoding');
        end if;
        if not exists (select from pg_namespace where nspname = 'wisk') then
            create schema wisk;
        end if;
        if not exists (select from pg_tables where schemaname = 'wisk' and tablename = 'migrations') then
            create table wisk.migrations (
                version integer primary key, applied_at timestamptz not null default now());
        end if;
    end $$";

impl Store {
    /// Applies all that is due or nothing, and returns the version that it found. Any number of
    /// processes may call it at once.
    pub async fn migrate(&self) -> anyhow::Result<usize> {
        let found = self.apply_migrations().await?;
        ensure!(
            found <= SCHEMA_VERSION,
            "the database's schema is version {found}, newer than the version {SCHEMA_VERSION} \
             that this wisk knows; upgrade wisk"
        );
        Ok(found)
    }

    async fn apply_migrations(&self) -> Result<usize, StoreError> {
        let mut client = timeout(STATEMENT_TIMEOUT, self.pool.get())
            .await
            .map_err(|_| StoreError::TimedOut)??;
        let transaction = client.transaction().await?;
        transaction.batch_execute(LOCK_AND_PREPARE).await?;
        let latest = "select coalesce(max(version), 0) from wisk.migrations";
        let found = transaction.query_typed_one(latest, &[]).await?.get::<_, i32>(0) as usize;
        for (version, sql) in (1..).zip(MIGRATIONS).skip(found) {
            transaction.batch_execute(sql).await?;
            let record = format!("insert into wisk.migrations values ({version})");
            transaction.batch_execute(&record).await?;
        }
        if found <= SCHEMA_VERSION {
            check_migrations(&transaction).await?;
            apply_functions(&transaction).await?;
        }
        transaction.commit().await?;
        Ok(found)
    }
}

/// Records the checksums that are missing, and refuses one that differs.
async fn check_migrations(transaction: &Transaction<'_>) -> Result<(), StoreError> {
    let recorded = "select version, checksum from wisk.migrations order by version";
    for (row, sql) in transaction.query_typed(recorded, &[]).await?.iter().zip(MIGRATIONS) {
        let (version, own): (i32, _) = (row.get(0), checksum(sql));
        match row.get::<_, Option<&str>>(1) {
            Some(recorded) if recorded == own => {}
            Some(_) => {
                return Err(StoreError::Failed(format!(
                    "its migration {version} is not this wisk's; one of them is from a build that was never released"
                )));
            }
            None => {
                let record = format!(
                    "update wisk.migrations set checksum = '{own}' where version = {version}"
                );
                transaction.batch_execute(&record).await?;
            }
        }
    }
    Ok(())
}

async fn apply_functions(transaction: &Transaction<'_>) -> Result<(), StoreError> {
    let (own, latest) = (checksum(FUNCTIONS), format!("version = {SCHEMA_VERSION}"));
    let current =
        format!("select from wisk.migrations where {latest} and functions_checksum = '{own}'");
    if transaction.query_typed(&current, &[]).await?.is_empty() {
        transaction.batch_execute(FUNCTIONS).await?;
        let record =
            format!("update wisk.migrations set functions_checksum = '{own}' where {latest}");
        transaction.batch_execute(&record).await?;
    }
    Ok(())
}

/// The same whichever line ends a checkout has.
fn checksum(sql: &str) -> String {
    hex::encode(Sha256::digest(sql.replace('\r', "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_and_view_of_a_migration_has_a_current_definition() {
        let migrations = MIGRATIONS.concat().replace("create or replace ", "create ");
        for (kind, end) in [("function", '('), ("view", ' ')] {
            let start = format!("create {kind} wisk.");
            let definitions = migrations.split(&start).skip(1);
            let names: Vec<_> = definitions.filter_map(|rest| rest.split(end).next()).collect();
            assert!(names.len() > 9, "{names:?}");
            for name in names {
                let current = format!("create or replace {kind} wisk.{name}{end}");
                assert!(FUNCTIONS.contains(&current), "the {kind} {name} is only in a migration");
            }
        }
    }
}

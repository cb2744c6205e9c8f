//! Uploaded modules and their names.

use wisk_engine::Digest;

use super::error::{StoreError, StoreResult};
use super::pool::{BULK_STATEMENT_TIMEOUT, Store};
use super::queue::MAX_COMPILE_TIMEOUTS;
use super::sql::{json_documents, params, replace_nul};
use crate::error_code::ErrorCode;
use crate::wire::Module;

const SELECT: &str = "select json_build_object(
        'digest', digest, 'file_name', file_name, 'bytes', bytes, 'uploaded_at', uploaded_at,
        'compile_error', case when compile_failure #>> '{error,code}' <> 'compile_timeout'
            or (compile_failure -> 'times')::integer >= $2 then compile_failure -> 'error' end,
        'names', array(select name from wisk.module_names n where (n.tenant, n.digest) = (m.tenant, m.digest) order by name)
    ) as document from wisk.modules m where tenant = $1";

impl Store {
    /// Says whether the tenant has the module already, and if so restarts its retention.
    pub(crate) async fn touch_module(&self, tenant: &str, digest: Digest) -> StoreResult<bool> {
        // At most once a minute, so that a stream of submissions does not queue on this row.
        let sql = "with touched as (
                update wisk.modules set uploaded_at = now()
                where tenant = $1 and digest = $2 and uploaded_at < now() - interval '1 minute')
            select from wisk.modules where tenant = $1 and digest = $2";
        Ok(self.query_opt(sql, params![tenant, digest.to_string()]).await?.is_some())
    }

    pub(crate) async fn add_module(
        &self,
        tenant: &str,
        digest: Digest,
        wasm: &[u8],
    ) -> StoreResult<()> {
        let sql = "with added as (
                insert into wisk.modules (tenant, digest, bytes) values ($1, $2, octet_length($3))
                on conflict do nothing returning tenant, digest)
            insert into wisk.module_contents select tenant, digest, $3 from added";
        self.query_with_timeout(
            BULK_STATEMENT_TIMEOUT,
            sql,
            params![tenant, digest.to_string(), wasm],
        )
        .await
        .map(drop)
    }

    pub(crate) async fn set_module_file_name(
        &self,
        tenant: &str,
        digest: Digest,
        file_name: &str,
    ) -> StoreResult<()> {
        let sql = "update wisk.modules set file_name = $3
            where tenant = $1 and digest = $2 and file_name is distinct from $3";
        self.query(sql, params![tenant, digest.to_string(), replace_nul(file_name)]).await.map(drop)
    }

    /// Takes the name from any module that had it.
    pub(crate) async fn name_module(
        &self,
        tenant: &str,
        digest: Digest,
        name: &str,
    ) -> StoreResult<()> {
        let sql = "insert into wisk.module_names values ($1, $2, wisk.find_module($1, $3))
            on conflict (tenant, name) do update set digest = excluded.digest";
        self.query(sql, params![tenant, name, digest.to_string()]).await.map(drop)
    }

    pub(crate) async fn modules(&self, tenant: &str) -> StoreResult<Vec<Module>> {
        json_documents(
            self.query(
                &format!("{SELECT} order by uploaded_at desc"),
                params![tenant, MAX_COMPILE_TIMEOUTS],
            )
            .await?,
        )
    }

    /// `reference` is a digest or a name.
    pub(crate) async fn module(&self, tenant: &str, reference: &str) -> StoreResult<Module> {
        let digest: String = self
            .query_one("select wisk.find_module($1, $2)", params![tenant, reference])
            .await?
            .get(0);
        let rows = self
            .query(
                &format!("{SELECT} and digest = $3"),
                params![tenant, MAX_COMPILE_TIMEOUTS, digest],
            )
            .await?;
        json_documents(rows)?.pop().ok_or_else(module_deleted)
    }

    pub(crate) async fn module_content(&self, tenant: &str, digest: &str) -> StoreResult<Vec<u8>> {
        let sql = "select wasm from wisk.module_contents where tenant = $1 and digest = $2";
        let row = self
            .query_with_timeout(BULK_STATEMENT_TIMEOUT, sql, params![tenant, digest])
            .await?
            .pop();
        row.map(|row| row.get(0)).ok_or_else(module_deleted)
    }

    pub(crate) async fn delete_module(&self, tenant: &str, reference: &str) -> StoreResult<()> {
        self.query("select wisk.delete_module($1, $2)", params![tenant, reference]).await.map(drop)
    }
}

fn module_deleted() -> StoreError {
    StoreError::refused(404, ErrorCode::ModuleNotFound, "the module has been deleted")
}

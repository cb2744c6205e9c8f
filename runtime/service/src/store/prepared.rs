//! Prepared statements, for the few that every job needs.
//!
//! A pooler in transaction mode shares server connections, where another worker may have prepared
//! something else under the same name. So each statement checks that it is the one that was meant, and
//! the first sign of a pooler turns preparing off.

use std::sync::atomic::Ordering::Relaxed;

use deadpool_postgres::Object;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use super::error::StoreResult;
use super::pool::{STATEMENT_TIMEOUT, Store};
use super::sql::{Param, Params};
use crate::version::VERSION;

const POOLER_ERRORS: [SqlState; 5] = [
    SqlState::INVALID_SQL_STATEMENT_NAME,
    SqlState::DUPLICATE_PSTATEMENT,
    // The parameters are not those that the statement of that name takes.
    SqlState::PROTOCOL_VIOLATION,
    SqlState::INVALID_BINARY_REPRESENTATION,
    SqlState::CHARACTER_NOT_IN_REPERTOIRE,
];

/// A `select`, with a name that no other has.
pub(super) struct PreparedQuery {
    pub name: &'static str,
    pub sql: &'static str,
}

impl Store {
    /// Until this is called, no statement is prepared.
    pub(crate) fn prepare_statements(&self) {
        self.is_preparing_enabled.store(true, Relaxed);
    }

    pub(super) async fn query_prepared(
        &self,
        query: PreparedQuery,
        params: Params<'_>,
    ) -> StoreResult<Vec<Row>> {
        self.with_connection(STATEMENT_TIMEOUT, async |client| {
            if self.is_preparing_enabled.load(Relaxed) {
                match run_prepared(client, &query, params).await {
                    Err(error) if error.code().is_some_and(|code| POOLER_ERRORS.contains(code)) => {
                        if self.is_preparing_enabled.swap(false, Relaxed) {
                            tracing::warn!(
                                "the database is behind a pooler; give workers --pooler"
                            );
                        }
                    }
                    outcome => return outcome,
                }
            }
            let params: Vec<_> = params.iter().map(|param| param.typed()).collect();
            client.query_typed(query.sql, &params).await
        })
        .await
    }
}

async fn run_prepared(
    client: &Object,
    query: &PreparedQuery,
    params: Params<'_>,
) -> Result<Vec<Row>, Error> {
    let PreparedQuery { name, sql } = query;
    let identity = format!("{name} {}", VERSION);
    let check = format!("wisk.expect_statement(${} = '{identity}')", params.len() + 1);
    let (values, types): (Vec<_>, Vec<Type>) =
        params.iter().map(|param| param.typed()).chain([identity.typed()]).unzip();
    let sql = format!("select * from ({sql}) statement where {check}");
    client.query(&client.prepare_typed_cached(&sql, &types).await?, &values).await
}

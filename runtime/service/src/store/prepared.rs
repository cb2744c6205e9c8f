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

use super::sql::{Param, Params};
use super::{PROMPT, Store, StoreResult};

const SIGNS_OF_A_POOLER: [SqlState; 5] = [
    SqlState::INVALID_SQL_STATEMENT_NAME,
    SqlState::DUPLICATE_PSTATEMENT,
    // The parameters are not those that the statement of that name takes.
    SqlState::PROTOCOL_VIOLATION,
    SqlState::INVALID_BINARY_REPRESENTATION,
    SqlState::CHARACTER_NOT_IN_REPERTOIRE,
];

/// A `select`, with a name that no other has.
pub(super) struct Prepared {
    pub name: &'static str,
    pub sql: &'static str,
}

impl Store {
    /// Off at first.
    pub(crate) fn prepare_statements(&self) {
        self.prepares.store(true, Relaxed);
    }

    pub(super) async fn prepared(
        &self,
        query: Prepared,
        with: Params<'_>,
    ) -> StoreResult<Vec<Row>> {
        self.on_connection(PROMPT, async |client| {
            if self.prepares.load(Relaxed) {
                match run(client, &query, with).await {
                    Err(error)
                        if error.code().is_some_and(|code| SIGNS_OF_A_POOLER.contains(code)) =>
                    {
                        if self.prepares.swap(false, Relaxed) {
                            tracing::warn!(
                                "the database is behind a pooler; give workers --pooler"
                            );
                        }
                    }
                    outcome => return outcome,
                }
            }
            let with: Vec<_> = with.iter().map(|param| param.typed()).collect();
            client.query_typed(query.sql, &with).await
        })
        .await
    }
}

async fn run(client: &Object, query: &Prepared, with: Params<'_>) -> Result<Vec<Row>, Error> {
    let Prepared { name, sql } = query;
    let identity = format!("{name} {}", crate::VERSION);
    let check = format!("wisk.expect_statement(${} = '{identity}')", with.len() + 1);
    let (values, types): (Vec<_>, Vec<Type>) =
        with.iter().map(|param| param.typed()).chain([identity.typed()]).unzip();
    let sql = format!("select * from ({sql}) statement where {check}");
    client.query(&client.prepare_typed_cached(&sql, &types).await?, &values).await
}

//! A blocking SQL session.

use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Client, Error, NoTls, Row};

/// One connection, so `begin` holds until `commit`. It does not survive a restart of Postgres.
pub struct Sql {
    client: Client,
    runtime: Runtime,
}

impl Sql {
    pub fn connect(url: &str) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls))?;
        runtime.spawn(connection);
        Ok(Self { client, runtime })
    }

    /// Any number of statements. An error is the server's message.
    pub fn try_execute(&self, statements: &str) -> Result<(), String> {
        self.runtime.block_on(self.client.batch_execute(statements)).map_err(|error| {
            error.as_db_error().map_or_else(|| error.to_string(), ToString::to_string)
        })
    }

    #[track_caller]
    pub fn execute(&self, statements: &str) {
        self.try_execute(statements).expect(statements);
    }

    #[track_caller]
    pub fn query(&self, query: &str, parameters: &[&(dyn ToSql + Sync)]) -> Vec<Row> {
        self.runtime.block_on(self.client.query(query, parameters)).expect(query)
    }

    /// The first column of the only row.
    #[track_caller]
    pub fn value<T: FromSqlOwned>(&self, query: &str) -> T {
        self.try_value(query).expect(query)
    }

    pub fn try_value<T: FromSqlOwned>(&self, query: &str) -> Result<T, Error> {
        self.runtime.block_on(self.client.query_one(query, &[]))?.try_get(0)
    }

    /// Each row as a JSON object.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Value> {
        let rows = self.query(&format!("with q as ({query}) select to_json(q) from q"), &[]);
        rows.iter().map(|row| row.get(0)).collect()
    }
}

//! Tables in a real Postgres, read and saved through a `--connection`.

mod connections;
mod reading;
mod saving;
mod types;

use wisk_tests::*;

struct Database {
    sql: Sql,
    postgres: Postgres,
}

impl Database {
    fn with(statements: &str) -> Self {
        let postgres = Postgres::start();
        let sql = postgres.sql();
        sql.execute(statements);
        Self { sql, postgres }
    }

    fn job(&self, module: &str, args: &[&str]) -> Run {
        Run::new(module).env("WISK_CONNECTION", format!("db={}", self.postgres.url())).args(args)
    }

    /// A case of the guest `tables`.
    fn run(&self, args: &[&str]) -> Output {
        self.job("tables", args).finish()
    }

    fn save(&self, mode: &str, table: &str, rows: Value) -> Output {
        self.run(&["save", mode, table, &rows.to_string()])
    }

    fn copy(&self, from: &str, to: &str) -> Output {
        self.job("copy-table", &["db", from, to]).finish()
    }

    /// Each row as Postgres prints it, in order.
    fn texts(&self, table: &str) -> Vec<String> {
        self.sql.value(&format!("select array(select t::text from {table} t order by 1)"))
    }
}

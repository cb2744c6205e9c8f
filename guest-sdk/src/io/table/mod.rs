//! Tables in Postgres. The host holds the sessions, and rows cross in Postgres' binary form.

mod copy;
mod decode;
mod encode;
mod json;
mod numeric;
mod reader;
mod record;
mod wire;
mod writer;

use wisk_abi::data::table::RowSource;

pub use self::reader::TableReader;
pub use self::writer::TableWriter;
use crate::task::OperatorLabel;
use crate::{Context, Data, Rdd};

impl Context {
    /// Starts reading a table or a view, named `table` or `schema.table`. The operator names
    /// connections with `--connection NAME=URL`.
    ///
    /// ```no_run
    /// # use wisk_sdk::prelude::*;
    /// #[derive(serde::Deserialize)]
    /// struct Order { day: Date, cents: i64, note: Option<String> }
    ///
    /// let orders = Context::new().read_table("shop", "sales.orders").rows::<Order>();
    /// let cents = orders.map(|order| order.cents).sum()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn read_table(&self, connection: &str, table: &str) -> TableReader {
        TableReader::new(connection, RowSource::Table(table.to_owned()))
    }

    /// Starts reading the rows of one `select`, which runs in a read-only transaction. Give it
    /// values with [`bind`](TableReader::bind), never by formatting them into the text.
    ///
    /// ```no_run
    /// # use wisk_sdk::prelude::*;
    /// let query = Context::new().read_query("shop", "select id, cents from orders where day = $1");
    /// let orders = query.bind("2026-03-04").split_by("id").rows::<(i64, i64)>();
    /// ```
    pub fn read_query(&self, connection: &str, sql: &str) -> TableReader {
        TableReader::new(connection, RowSource::Query { sql: sql.to_owned(), parameters: vec![] })
    }
}

impl<T: Data> Rdd<T> {
    /// Starts saving to a table that exists. A struct's fields go to the columns of their names, and
    /// a tuple's to the first columns. Where the type does not name the columns, as with
    /// [`Row`](super::Row), an action that looks at every record runs now.
    ///
    /// ```no_run
    /// # use wisk_sdk::prelude::*;
    /// #[derive(Clone, serde::Serialize, serde::Deserialize)]
    /// struct Total { store: u32, cents: i64 }
    ///
    /// let totals = Context::new().parallelize([Total { store: 7, cents: 1250 }], 1);
    /// totals.save_table("shop", "totals").upsert(["store"])?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn save_table(&self, connection: &str, table: &str) -> TableWriter {
        TableWriter::new(
            connection,
            table,
            record::stage_rows(self.clone(), OperatorLabel::here("save_table")),
        )
    }
}

impl TableReader {
    /// Starts saving these rows to another table, whatever their columns. Each column goes to the one
    /// of its name. Its values are unchanged if that has the same type, and otherwise converted exactly.
    ///
    /// ```no_run
    /// # use wisk_sdk::prelude::*;
    /// Context::new().read_table("shop", "orders").copy_to("warehouse", "orders").replace()?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn copy_to(self, connection: &str, table: &str) -> TableWriter {
        TableWriter::new(
            connection,
            table,
            Ok(copy::stage_rows(self, OperatorLabel::here("copy_to"))),
        )
    }
}

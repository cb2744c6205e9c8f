//! Reading a table or a query in partitions that share one snapshot.

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use wisk_abi::Fault;
use wisk_abi::data::find_column;
use wisk_abi::data::table::{PartitionRead, ReadPlan, RowSource, SqlColumn, SqlType, TableRead};
use wisk_engine::FaultCode;

use super::catalog::{TableColumn, find_table};
use super::error::{Result, invalid_option};
use super::rows::RowStream;
use super::session::{DRIVER_LOCK_TIMEOUT, Session};

/// Each partition opens a session of the database.
const MAX_PARTITIONS: u32 = 10_000;

/// The first two settings give a partition the same order of rows when it is computed again. The
/// timeout breaks a deadlock: an `alter table` waits for the driver's session, and a task would
/// wait behind that `alter table` for ever.
const TASK_SETTINGS: &str = "set synchronize_seqscans = off; \
    set max_parallel_workers_per_gather = 0; set lock_timeout = '5s'";

/// What rows are selected from. Its columns are `c0`, `c1`…, since a query's names may repeat.
struct Relation<'a> {
    /// The table's quoted name, or `None` for a query.
    table: Option<String>,
    from: String,
    parameters: Vec<TextParameter<'a>>,
    columns: Vec<TableColumn>,
}

impl<'a> Relation<'a> {
    fn describe(session: &Session, source: &'a RowSource) -> Result<Self> {
        let (table, sql, parameters) = match source {
            RowSource::Table(name) => {
                let table = find_table(session, name)?;
                (Some(table.clone()), format!("select * from {table}"), &[][..])
            }
            RowSource::Query { sql, parameters } => {
                if parameters.iter().chain([sql]).any(|text| text.contains('\0')) {
                    return Err(invalid_option("a query or its parameter has a NUL character"));
                }
                let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
                (None, sql.to_owned(), &parameters[..])
            }
        };
        // The query is first prepared alone. If it is one whole statement, it cannot close the
        // brackets that are put around it.
        let statement = session.wait(session.client.prepare(&sql))?;
        let (wanted, given) = (statement.params().len(), parameters.len());
        if wanted != given {
            let message = format!("the query has {wanted} parameters, and `bind` gave {given}");
            return Err(invalid_option(message));
        }
        let columns: Vec<_> = statement.columns().iter().map(TableColumn::from_postgres).collect();
        if columns.is_empty() {
            return Err(invalid_option("there are no columns to read"));
        }
        let aliases: Vec<_> = (0..columns.len()).map(|index| format!("c{index}")).collect();
        let source = table.clone().unwrap_or_else(|| format!("(\n{sql}\n)"));
        Ok(Self {
            table,
            from: format!("{source} as source ({})", aliases.join(", ")),
            parameters: parameters.iter().map(|text| TextParameter(text)).collect(),
            columns,
        })
    }

    fn parameters(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.parameters.iter().map(|parameter| parameter as _).collect()
    }

    fn split_key(&self, name: &str) -> Result<SplitKey> {
        let names: Vec<_> = self.columns.iter().map(|column| &column.description.name).collect();
        let index = find_column(name, &names).map_err(invalid_option)?.ok_or_else(|| {
            invalid_option(format!("`split_by` names `{name}`, and the columns are {names:?}"))
        })?;
        let SqlColumn { sql_type, element_oid, .. } = self.columns[index].description;
        let time_type = match (sql_type, element_oid) {
            (SqlType::Int16 | SqlType::Int32 | SqlType::Int64, None) => None,
            (SqlType::Date | SqlType::Timestamp { is_utc: false, .. }, None) => Some("timestamp"),
            (SqlType::Timestamp { is_utc: true, .. }, None) => Some("timestamptz"),
            _ => {
                return Err(invalid_option(format!(
                    "`split_by` needs a column of integers, dates or timestamps, and `{name}` is not"
                )));
            }
        };
        Ok(SplitKey { column: format!("c{index}"), time_type })
    }
}

/// The column of `split_by`, whose values are mapped to integers. A time maps to its seconds since
/// 1970.
struct SplitKey {
    column: String,
    time_type: Option<&'static str>,
}

impl SplitKey {
    fn range_query(&self, from: &str) -> String {
        let column = &self.column;
        match self.time_type {
            None => format!("select min({column})::int8, max({column})::int8 from {from}"),
            Some(_) => format!(
                "select floor(extract(epoch from min({column})))::int8,
                    floor(extract(epoch from max({column})))::int8
                from {from} where isfinite({column})"
            ),
        }
    }

    fn value_at(&self, position: i64) -> String {
        match self.time_type {
            None => format!("'{position}'::int8"),
            Some(time) => format!("{time} 'epoch' + {position} * interval '1 second'"),
        }
    }
}

/// Leaves the session in the transaction that holds the snapshot.
pub(super) fn plan(session: &Session, read: &TableRead) -> Result<ReadPlan> {
    if !(1..=MAX_PARTITIONS).contains(&read.partitions) {
        let message = format!("a table is read in 1 to {MAX_PARTITIONS} partitions");
        return Err(invalid_option(message));
    }
    // Here each statement takes a snapshot, so the one that is exported can come after the locks.
    // An earlier one would see no rows in a table that was truncated and filled meanwhile.
    session.execute("begin isolation level read committed, read only")?;
    session.execute(DRIVER_LOCK_TIMEOUT)?;
    let relation = Relation::describe(session, &read.source)?;
    // Planning locks every table that is read. The role may be allowed only some of a table's columns.
    let columns = if relation.table.is_some() { "" } else { "*" };
    let explain = format!("explain select {columns} from {}", relation.from);
    session.rows(&explain, &relation.parameters())?;
    let export = "select pg_export_snapshot() || ' ' || pg_current_snapshot()::text";
    let snapshot = session.row(export, &[])?.get(0);

    let range = match (&read.split_by, &relation.table) {
        (Some(name), _) => {
            let query = relation.split_key(name)?.range_query(&relation.from);
            let row = session.row(&query, &relation.parameters())?;
            let end = |index: usize| row.try_get(index).unwrap_or(0);
            Some((end(0), end(1)))
        }
        (None, Some(table)) => page_count(session, table)?.map(|pages| (0, (pages - 1).max(0))),
        (None, None) => None,
    };
    Ok(ReadPlan {
        columns: relation.columns.into_iter().map(|column| column.description).collect(),
        snapshot,
        boundaries: range.map(|range| boundaries(range, read.partitions)).unwrap_or_default(),
    })
}

/// The pages of the table, or of its largest partition. `None` if its rows cannot be selected by
/// their pages.
fn page_count(session: &Session, table: &str) -> Result<Option<i64>> {
    let sql = "with recursive tree (id) as (
            select $1::text::regclass::oid
            union select inhrelid from pg_inherits join tree on inhparent = id)
        select case
            when bool_and(relkind in ('r', 'p', 'm')) and has_table_privilege($1, 'select')
            then max(pg_relation_size(id)) / current_setting('block_size')::int8 end
        from tree join pg_class on oid = id";
    Ok(session.row(sql, &[&table])?.get(0))
}

/// Where each of `partitions` even parts of the range starts, but for the first.
fn boundaries((least, greatest): (i64, i64), partitions: u32) -> Vec<i64> {
    let length = i128::from(greatest) - i128::from(least) + 1;
    let start = |index| i128::from(least) + length * i128::from(index) / i128::from(partitions);
    (1..partitions).map(|index| start(index) as i64).collect()
}

pub(super) fn partition(session: Session, partition: &PartitionRead) -> Result<RowStream> {
    session.execute(TASK_SETTINGS)?;
    import_snapshot(&session, &partition.snapshot)?;
    let relation = Relation::describe(&session, &partition.read.source)?;
    let select = |(index, expected): &(usize, SqlColumn)| {
        let column = relation.columns.get(*index).filter(|it| it.description == *expected);
        let cast =
            column.map(|it| it.text_type.map(|text| format!("::{text}")).unwrap_or_default());
        cast.map(|cast| format!("c{index}{cast}")).ok_or_else(|| {
            let message = format!("the column `{}` changed while it was read", expected.name);
            Fault::new(FaultCode::InputChanged, message)
        })
    };
    let selected = partition.columns.iter().map(select).collect::<Result<Vec<_>>>()?;

    let key = partition.read.split_by.as_deref().map(|it| relation.split_key(it)).transpose()?;
    let column = key.as_ref().map_or("ctid", |key| &key.column);
    let value_at = |position| match &key {
        Some(key) => key.value_at(position),
        None => format!("'({position},0)'::tid"),
    };
    let condition = match (partition.start.map(value_at), partition.end.map(value_at)) {
        (None, None) => "true".to_owned(),
        (None, Some(end)) if key.is_some() => format!("{column} < {end} or {column} is null"),
        (None, Some(end)) => format!("{column} < {end}"),
        (Some(start), None) => format!("{column} >= {start}"),
        (Some(start), Some(end)) => format!("{column} >= {start} and {column} < {end}"),
    };
    let query = format!("select {} from {} where {condition}", selected.join(", "), relation.from);
    RowStream::start(session, &query, &relation.parameters())
}

/// `snapshot` has the snapshot's id and its contents. The contents are compared, since after a
/// restart another snapshot may have the same id.
fn import_snapshot(session: &Session, snapshot: &str) -> Result<()> {
    let lost = || {
        let message = format!(
            "the snapshot of a read from `{}` is gone, because its session has ended",
            session.connection_name()
        );
        Fault::new(FaultCode::Io, message)
    };
    let (id, contents) = snapshot
        .split_once(' ')
        .filter(|(id, _)| id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'))
        .ok_or_else(lost)?;
    session.execute("begin isolation level repeatable read, read only")?;
    let import = format!("set transaction snapshot '{id}'");
    session.try_wait(session.client.batch_execute(&import))?.map_err(|_| lost())?;
    let row = session.row("select pg_current_snapshot()::text", &[])?;
    if row.get::<_, &str>(0) == contents { Ok(()) } else { Err(lost()) }
}

/// Postgres reads the text as whatever type the query needs there.
#[derive(Debug)]
struct TextParameter<'a>(&'a str);

impl ToSql for TextParameter<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

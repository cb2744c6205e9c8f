//! The statements that append to a table, replace its rows or upsert into it.

use std::io::Read;

use bytes::Bytes;
use futures::SinkExt;
use wisk_abi::Fault;
use wisk_abi::data::table::{SqlColumn, TableMode, TableSave};
use wisk_engine::FaultCode;

use super::catalog::{TableColumn, find_table, quote};
use super::error::{Result, invalid_option};
use super::row_checks::{check_casts_are_exact, check_keys_are_not_null};
use super::rows::{COPY_HEADER, COPY_TRAILER};
use super::session::{DRIVER_LOCK_TIMEOUT, Session};

const CHUNK_BYTES: u64 = 256 << 10;

/// For rows that `COPY` cannot put in the table itself.
const TEMPORARY_TABLE: &str = "pg_temp.wisk_saved_rows";

/// A table whose rows would change if those of `$1` were deleted. Deleting also reaches the
/// partitions of a table, and the tables under a view.
const DEPENDENT_TABLE: &str = "
    with recursive reached (oid, is_under_view) as (
        select $1::text::regclass::oid, false
        union
        select below.oid, is_under_view or below.is_of_view from reached, lateral (
            select inhrelid, false from pg_inherits where inhparent = reached.oid
            union all
            select refobjid, true from pg_rewrite r join pg_depend on objid = r.oid
            where ev_class = reached.oid and ev_type = '1'
                and classid = 'pg_rewrite'::regclass and refclassid = 'pg_class'::regclass
        ) below (oid, is_of_view)
    )
    select min(conrelid::regclass::text) from pg_constraint
    where confrelid in (select oid from reached) and confdeltype in ('c', 'n', 'd')
        and conrelid not in (select oid from reached where not is_under_view)";

struct TargetTable {
    /// The table's quoted name.
    name: String,
    columns: Vec<TableColumn>,
    /// The columns that are `generated always as identity`, which no update may set.
    identity_columns: Vec<String>,
    accepts_copy: bool,
}

impl TargetTable {
    /// Locks the table until the session's transaction ends, so nobody can alter it afterwards.
    fn describe(session: &Session, name: String) -> Result<Self> {
        // Only this first lock can be stuck behind an `alter table`. Later ones wait for writers.
        session.execute(DRIVER_LOCK_TIMEOUT)?;
        let statement = session.wait(session.client.prepare(&format!("select * from {name}")))?;
        session.execute("set local lock_timeout to default")?;
        let sql = "select relkind in ('r', 'p') and not relrowsecurity and not relhasrules,
                array(select attname::text from pg_attribute where attrelid = c.oid and attgenerated <> ''),
                array(select attname::text from pg_attribute where attrelid = c.oid and attidentity = 'a')
            from pg_class c where oid = $1::text::regclass";
        let row = session.row(sql, &[&name])?;
        let generated: Vec<String> = row.get(1);
        let mut columns: Vec<_> =
            statement.columns().iter().map(TableColumn::from_postgres).collect();
        for TableColumn { description, .. } in &mut columns {
            description.is_generated = generated.contains(&description.name);
        }
        Ok(Self { name, columns, identity_columns: row.get(2), accepts_copy: row.get(0) })
    }

    /// The start of an `insert`. The caller adds a `select` with its values in the order of
    /// `columns`.
    fn insert_into(&self, columns: &[&TableColumn]) -> String {
        format!("insert into {} ({}) overriding system value", self.name, names(columns))
    }
}

fn check_nothing_depends_on(session: &Session, table: &str) -> Result<()> {
    match session.row(DEPENDENT_TABLE, &[&table])?.get::<_, Option<&str>>(0) {
        None => Ok(()),
        Some(dependent) => Err(invalid_option(format!(
            "replacing the rows of {table} would delete or change rows of {dependent}, \
             whose foreign key has an `on delete` action; use `upsert`"
        ))),
    }
}

fn names(columns: &[&TableColumn]) -> String {
    join(columns.iter().map(|column| quote(&column.description.name)))
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

fn on_conflict(table: &TargetTable, mode: &TableMode, columns: &[&TableColumn]) -> Result<String> {
    let TableMode::Upsert { keys } = mode else { return Ok(String::new()) };
    let names: Vec<_> = columns.iter().map(|column| &column.description.name).collect();
    if keys.is_empty() || !keys.iter().all(|key| names.contains(&key)) {
        return Err(invalid_option(format!(
            "the keys of `upsert` are {keys:?}, and must be one or more of the columns {names:?}"
        )));
    }
    let others =
        names.iter().filter(|name| !keys.contains(name) && !table.identity_columns.contains(name));
    let updates = join(others.map(|name| format!("{0} = excluded.{0}", quote(name))));
    let action =
        if updates.is_empty() { "nothing".into() } else { format!("update set {updates}") };
    Ok(format!("on conflict ({}) do {action}", join(keys.iter().map(|key| quote(key)))))
}

pub(super) fn check(session: &Session, save: &TableSave) -> Result<Vec<SqlColumn>> {
    session.execute("begin")?;
    let table = TargetTable::describe(session, find_table(session, &save.table)?)?;
    // Planning finds a missing privilege or unique index, before any task has run.
    match &save.mode {
        TableMode::Append => {}
        TableMode::Replace => {
            check_nothing_depends_on(session, &table.name)?;
            session.execute(&format!("explain delete from {}", table.name))?;
        }
        TableMode::Upsert { keys } => {
            let all: Vec<_> = table.columns.iter().collect();
            on_conflict(&table, &save.mode, &all)?;
            let keys = join(keys.iter().map(|key| quote(key)));
            let insert = format!("insert into {} default values", table.name);
            session.execute(&format!("explain {insert} on conflict ({keys}) do nothing"))?;
        }
    }
    Ok(table.columns.into_iter().map(|column| column.description).collect())
}

pub(super) fn load(
    session: &Session,
    save: &TableSave,
    written: &[SqlColumn],
    rows: &mut dyn Read,
) -> Result<()> {
    let table = TargetTable::describe(session, find_table(session, &save.table)?)?;
    let find = |written: &SqlColumn| {
        table.columns.iter().find(|column| column.description == *written).ok_or_else(|| {
            let message =
                format!("the column `{}` of {} changed during the save", written.name, table.name);
            Fault::new(FaultCode::SchemaConflict, message)
        })
    };
    let columns = written.iter().map(find).collect::<Result<Vec<_>>>()?;
    if save.mode == TableMode::Replace {
        // Other writers wait, or their rows would be left among these. Readers go on.
        session.execute(&format!("lock table {} in share row exclusive mode", table.name))?;
        check_nothing_depends_on(session, &table.name)?;
        // After `truncate`, a reader with an earlier snapshot would see no rows at all.
        session.execute(&format!("delete from {}", table.name))?;
    }
    // Dynamic rows have no columns on a day with no records.
    if columns.is_empty() {
        return Ok(());
    }

    let on_conflict = on_conflict(&table, &save.mode, &columns)?;
    let is_all_binary = columns.iter().all(|column| column.text_type.is_none());
    if table.accepts_copy && is_all_binary && on_conflict.is_empty() {
        return copy_in(session, &format!("{} ({})", table.name, names(&columns)), rows);
    }
    let each = |form: &dyn Fn(String, &TableColumn) -> String| {
        join(columns.iter().map(|column| form(quote(&column.description.name), column)))
    };
    let definitions = each(&|name, it| format!("{name} {}", it.text_type.unwrap_or(&it.type_name)));
    session.execute(&format!(
        "create temporary table {TEMPORARY_TABLE} ({definitions}) on commit drop"
    ))?;
    copy_in(session, TEMPORARY_TABLE, rows)?;
    check_casts_are_exact(session, TEMPORARY_TABLE, &table.name, &columns)?;
    if let TableMode::Upsert { keys } = &save.mode {
        check_keys_are_not_null(session, TEMPORARY_TABLE, &table.name, keys)?;
    }
    let values = each(&|name, column| format!("{name}::{}", column.type_name));
    let insert = table.insert_into(&columns);
    session.execute(&format!("{insert} select {values} from {TEMPORARY_TABLE} {on_conflict}"))
}

fn copy_in(session: &Session, target: &str, rows: &mut dyn Read) -> Result<()> {
    let copy = format!("copy {target} from stdin (format binary)");
    let mut sink = Box::pin(session.wait(session.client.copy_in::<_, Bytes>(&copy))?);
    let mut rows = COPY_HEADER.chain(rows).chain(COPY_TRAILER);
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        let read = rows.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
        let length = read.map_err(|error| {
            error.downcast().unwrap_or_else(|error| Fault::new(FaultCode::Io, error.to_string()))
        })?;
        if length == 0 {
            return session.wait(sink.as_mut().finish()).map(drop);
        }
        session.wait(sink.send(chunk.into()))?;
    }
}

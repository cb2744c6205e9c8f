//! The statements that append to a table, replace its rows or upsert into it.

use std::io::Read;

use bytes::Bytes;
use futures::SinkExt;
use wisk_abi::Fault;
use wisk_abi::data::table::{SqlColumn, TableMode, TableSave};
use wisk_engine::FaultCode;

use super::catalog::{TableColumn, find_table, quote};
use super::error::{Result, invalid_option};
use super::rows::{COPY_HEADER, COPY_TRAILER};
use super::session::Session;

const CHUNK_BYTES: u64 = 256 << 10;

/// For rows that `COPY` cannot put in the table itself.
const TEMPORARY_TABLE: &str = "pg_temp.wisk_saved_rows";

struct TargetTable {
    /// The table's quoted name.
    name: String,
    columns: Vec<TableColumn>,
    accepts_copy: bool,
}

impl TargetTable {
    /// In a transaction this locks the table, so nobody can alter it afterwards.
    fn describe(session: &Session, name: String, mode: &TableMode) -> Result<Self> {
        let statement = session.wait(session.client.prepare(&format!("select * from {name}")))?;
        let sql = "select relkind in ('r', 'p') and not relrowsecurity and not relhasrules,
                array(select attname::text from pg_attribute where attrelid = c.oid and attgenerated <> ''),
                (select min(conrelid::regclass::text) from pg_constraint
                    where confrelid = c.oid and conrelid <> c.oid and confdeltype in ('c', 'n', 'd'))
            from pg_class c where oid = $1::text::regclass";
        let row = session.row(sql, &[&name])?;
        if let (TableMode::Replace, Some(dependent)) = (mode, row.get::<_, Option<&str>>(2)) {
            return Err(invalid_option(format!(
                "replacing the rows of {name} would delete or change rows of {dependent}, \
                 whose foreign key has an `on delete` action; use `upsert`"
            )));
        }
        let generated: Vec<String> = row.get(1);
        let mut columns: Vec<_> =
            statement.columns().iter().map(TableColumn::from_postgres).collect();
        for TableColumn { description, .. } in &mut columns {
            description.is_generated = generated.contains(&description.name);
        }
        Ok(Self { name, columns, accepts_copy: row.get(0) })
    }

    /// The start of an `insert`. The caller adds a `select` with its values in the order of
    /// `columns`.
    fn insert_into(&self, columns: &[&TableColumn]) -> String {
        format!("insert into {} ({}) overriding system value", self.name, names(columns))
    }
}

fn names(columns: &[&TableColumn]) -> String {
    join(columns.iter().map(|column| quote(&column.description.name)))
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

fn on_conflict(mode: &TableMode, columns: &[&TableColumn]) -> Result<String> {
    let TableMode::Upsert { keys } = mode else { return Ok(String::new()) };
    let names: Vec<_> = columns.iter().map(|column| &column.description.name).collect();
    if keys.is_empty() || !keys.iter().all(|key| names.contains(&key)) {
        return Err(invalid_option(format!(
            "the keys of `upsert` are {keys:?}, and must be one or more of the columns {names:?}"
        )));
    }
    let others = names.iter().filter(|name| !keys.contains(name));
    let updates = join(others.map(|name| format!("{0} = excluded.{0}", quote(name))));
    let action =
        if updates.is_empty() { "nothing".into() } else { format!("update set {updates}") };
    Ok(format!("on conflict ({}) do {action}", join(keys.iter().map(|key| quote(key)))))
}

pub(super) fn check(session: &Session, save: &TableSave) -> Result<Vec<SqlColumn>> {
    let table = TargetTable::describe(session, find_table(session, &save.table)?, &save.mode)?;
    // Planning finds a missing privilege or unique index, before any task has run.
    match &save.mode {
        TableMode::Append => {}
        TableMode::Replace => session.execute(&format!("explain delete from {}", table.name))?,
        TableMode::Upsert { keys } => {
            let all: Vec<_> = table.columns.iter().collect();
            on_conflict(&save.mode, &all)?;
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
    let name = find_table(session, &save.table)?;
    if save.mode == TableMode::Replace {
        // Other writers wait, or their rows would be left among these. Readers go on.
        session.execute(&format!("lock table {name} in share row exclusive mode"))?;
    }
    let table = TargetTable::describe(session, name, &save.mode)?;
    let find = |written: &SqlColumn| {
        table.columns.iter().find(|column| column.description == *written).ok_or_else(|| {
            let message =
                format!("the column `{}` of {} changed during the save", written.name, table.name);
            Fault::new(FaultCode::SchemaConflict, message)
        })
    };
    let columns = written.iter().map(find).collect::<Result<Vec<_>>>()?;
    if save.mode == TableMode::Replace {
        // After `truncate`, a reader with an earlier snapshot would see no rows at all.
        session.execute(&format!("delete from {}", table.name))?;
    }
    // Dynamic rows have no columns on a day with no records.
    if columns.is_empty() {
        return Ok(());
    }

    let on_conflict = on_conflict(&save.mode, &columns)?;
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

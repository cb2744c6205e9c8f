//! Checks on a save's rows in the temporary table, for faults that Postgres would accept silently.

use wisk_abi::Fault;
use wisk_engine::FaultCode;

use super::catalog::{TableColumn, quote};
use super::error::Result;
use super::session::Session;

/// Each column whose type has a length or a precision, perhaps inside a domain or an array. It gives
/// the column's name, its declared type, and the same type with no such limit.
const LIMITED_COLUMNS: &str = "
    with recursive types (name, declared, oid, modifier, brackets) as (
        select attname::text, format_type(atttypid, atttypmod), atttypid, atttypmod, ''
        from pg_attribute where attrelid = $1::text::regclass and attnum > 0 and not attisdropped
        union all
        select name, declared, case typtype when 'd' then typbasetype else typelem end,
            greatest(modifier, typtypmod), case typtype when 'd' then brackets else '[]' end
        from types join pg_type using (oid) where typtype = 'd' or typcategory = 'A'
    )
    select name, declared, format_type(oid, -1) || brackets from types join pg_type using (oid)
    where typtype <> 'd' and typcategory <> 'A' and modifier >= 0";

/// Refuses a value that is staged as text, and that the cast to its column would cut or round.
pub(super) fn check_casts_are_exact(
    session: &Session,
    staged: &str,
    table: &str,
    columns: &[&TableColumn],
) -> Result<()> {
    let limited = session.rows(LIMITED_COLUMNS, &[&table])?;
    for column in columns.iter().filter(|column| column.text_type.is_some()) {
        let (name, value) = (&column.description.name, quote(&column.description.name));
        let limit = limited.iter().find(|row| row.get::<_, &str>(0) == name);
        let is_changed = match (column.type_name.as_str(), limit) {
            (_, Some(row)) => {
                let (declared, unlimited): (&str, &str) = (row.get(1), row.get(2));
                format!("{value}::{declared}::{unlimited} <> {value}::{unlimited}")
            }
            (r#""pg_catalog"."money""#, _) => format!(
                "case when {value} ~ '^-?[0-9]*[.]?[0-9]+$' \
                 then {value}::money::numeric <> {value}::numeric end"
            ),
            (r#""pg_catalog"."char""#, _) => format!(r#"{value}::"char"::text <> {value}"#),
            _ => continue,
        };
        let find = format!("select {value}::text from {staged} where {is_changed} limit 1");
        if let Some(row) = session.rows(&find, &[])?.first() {
            let found: &str = row.get(0);
            let message =
                format!("the column `{name}` of {table} would cut or round `{found:.100}`");
            return Err(Fault::new(FaultCode::BadRecord, message));
        }
    }
    Ok(())
}

/// A null key usually matches no row, so each run of the job would add that record again.
pub(super) fn check_keys_are_not_null(
    session: &Session,
    staged: &str,
    table: &str,
    keys: &[String],
) -> Result<()> {
    // Through JSON, because Postgres has that column only from version 15.
    let nulls_match = "select from pg_index i
        where indrelid = $1::text::regclass and to_jsonb(i) -> 'indnullsnotdistinct' = 'true'
            and not exists (select from pg_attribute
                where attrelid = indrelid and attnum = any(indkey[0:indnkeyatts - 1]) and attname <> all($2::text[]))";
    if !session.rows(nulls_match, &[&table, &keys])?.is_empty() {
        return Ok(());
    }
    for key in keys {
        let find = format!("select from {staged} where {} is null limit 1", quote(key));
        if !session.rows(&find, &[])?.is_empty() {
            let message = format!(
                "a record's key `{key}` is null, so it can match no row of {table}; \
                 give it a value, or make the unique index `nulls not distinct`"
            );
            return Err(Fault::new(FaultCode::BadRecord, message));
        }
    }
    Ok(())
}

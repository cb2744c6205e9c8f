//! Tables by their names, and the types of columns.

use tokio_postgres::types::{Kind, Type};
use wisk_abi::Fault;
use wisk_abi::data::table::{SqlColumn, SqlType};
use wisk_engine::FaultCode;

use super::error::{Result, invalid_option};
use super::session::Session;

/// Quotes an identifier, whatever its characters.
pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The table or view that `name` names, with its schema and in quotes.
pub(super) fn find_table(session: &Session, name: &str) -> Result<String> {
    // Two names of 63 bytes, even if all of those are quotes that are doubled.
    const MAX_NAME_BYTES: usize = 2 * (2 * 63 + 2) + 1;
    let candidate_names = if name.len() > MAX_NAME_BYTES || name.contains('\0') {
        vec![]
    } else {
        candidate_names(name)
    };
    let (schemas, tables): (Vec<_>, Vec<_>) = candidate_names.into_iter().unzip();
    let sql = "select distinct n.nspname::text, c.relname::text
        from unnest($1::text[], $2::text[]) as wanted (schema, name)
        join pg_class c on c.relname = wanted.name and c.relkind in ('r', 'p', 'v', 'm', 'f')
        join pg_namespace n on n.oid = c.relnamespace
        where coalesce(n.nspname = wanted.schema, pg_table_is_visible(c.oid))";
    let found: Vec<String> = (session.rows(sql, &[&schemas, &tables])?.iter())
        .map(|row| format!("{}.{}", quote(row.get(0)), quote(row.get(1))))
        .collect();
    match &found[..] {
        [table] => Ok(table.clone()),
        [] => {
            let message = format!(
                "`{}` has no table `{name:.300}`; a name is `table` or `schema.table`, in its own letter case",
                session.connection_name()
            );
            Err(Fault::new(FaultCode::NotFound, message))
        }
        _ => Err(invalid_option(format!("`{name}` could be {}; say which", found.join(" or ")))),
    }
}

/// Each schema and table that the text could mean, since a name may have dots and quotes.
fn candidate_names(name: &str) -> Vec<(Option<String>, String)> {
    let unquoted = |part: &str| {
        let inner = part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        inner.map_or_else(|| part.to_owned(), |inner| inner.replace("\"\"", "\""))
    };
    let qualified = name
        .match_indices('.')
        .map(|(dot, _)| (Some(unquoted(&name[..dot])), unquoted(&name[dot + 1..])));
    qualified.chain([(None, unquoted(name))]).collect()
}

pub(super) struct TableColumn {
    pub description: SqlColumn,
    /// Its type as SQL names it, with no length or precision.
    pub type_name: String,
    /// `text` or `text[]`, if the column's values are cast to that type to reach the sandbox.
    /// `None` if they keep their own binary form.
    pub text_type: Option<&'static str>,
}

impl TableColumn {
    pub fn from_postgres(column: &tokio_postgres::Column) -> Self {
        let element = match column.type_().kind() {
            Kind::Array(element)
                if ![Type::INT2_VECTOR, Type::OID_VECTOR].contains(column.type_()) =>
            {
                Some(element)
            }
            _ => None,
        };
        let sql_type = sql_type(element.unwrap_or(column.type_()), column.type_modifier());
        let element_oid =
            element.map(|element| sql_type.map_or(Type::TEXT.oid(), |_| element.oid()));
        Self {
            description: SqlColumn {
                name: column.name().to_owned(),
                sql_type: sql_type.unwrap_or(SqlType::Text),
                element_oid,
                is_generated: false,
            },
            type_name: format!(
                "{}.{}",
                quote(column.type_().schema()),
                quote(column.type_().name())
            ),
            text_type: sql_type.is_none().then_some(element.map_or("text", |_| "text[]")),
        }
    }
}

/// `modifier` is what stands in the type's brackets, or -1.
fn sql_type(postgres_type: &Type, modifier: i32) -> Option<SqlType> {
    let precision = u8::try_from(modifier).map_or(6, |precision| precision.min(6));
    Some(match *postgres_type {
        Type::BOOL => SqlType::Bool,
        Type::INT2 => SqlType::Int16,
        Type::INT4 => SqlType::Int32,
        Type::INT8 => SqlType::Int64,
        Type::FLOAT4 => SqlType::Float32,
        Type::FLOAT8 => SqlType::Float64,
        // The scale is a signed number in the low 11 bits of the modifier less 4.
        Type::NUMERIC => SqlType::Numeric {
            scale: (modifier >= 4).then(|| (((modifier - 4) << 21) >> 21) as i16),
        },
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => SqlType::Text,
        Type::BYTEA => SqlType::Bytes,
        Type::DATE => SqlType::Date,
        Type::TIME => SqlType::Time { precision },
        Type::TIMESTAMP => SqlType::Timestamp { precision, is_utc: false },
        Type::TIMESTAMPTZ => SqlType::Timestamp { precision, is_utc: true },
        Type::UUID => SqlType::Uuid,
        Type::JSON => SqlType::Json,
        Type::JSONB => SqlType::Jsonb,
        _ if matches!(postgres_type.kind(), Kind::Enum(_)) => SqlType::Text,
        _ => return None,
    })
}

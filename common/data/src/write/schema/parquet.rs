//! Comparing the columns of two Parquet files.

use std::collections::HashMap;

use arrow_schema::{DataType, Fields};
use wisk_abi::data::find_column;

use super::difference::SchemaDifference;
use crate::error::Result;
use crate::read::MeteredInput;

pub(super) fn compare(
    old: &MeteredInput,
    new: &MeteredInput,
    keys: &[String],
) -> Result<SchemaDifference> {
    // Some tools keep in the file the columns that its folders stand for.
    let columns = |file| -> Result<Fields> {
        let schema = crate::parquet::arrow_schema(file)?;
        let kept = schema.fields().iter().filter(|it| find_column(it.name(), keys) == Ok(None));
        Ok(kept.cloned().collect())
    };
    let mut comparison = SchemaComparison { difference: SchemaDifference::default() };
    comparison.add_fields("", &columns(old)?, &columns(new)?);
    Ok(comparison.difference)
}

struct SchemaComparison {
    difference: SchemaDifference,
}

impl SchemaComparison {
    fn add_fields(&mut self, prefix: &str, old: &Fields, new: &Fields) {
        let new: HashMap<_, _> =
            new.iter().map(|field| (field.name(), field.data_type())).collect();
        for field in old {
            let name = format!("{prefix}{}", field.name());
            match new.get(field.name()) {
                Some(new) => self.add_types(name, field.data_type(), new),
                None => self.difference.missing_columns.push(name),
            }
        }
    }

    fn add_types(&mut self, name: String, old: &DataType, new: &DataType) {
        use DataType::*;
        match (old, new) {
            (Struct(old), Struct(new)) => self.add_fields(&format!("{name}."), old, new),
            // Tools name a list's items and a map's entries differently.
            (List(old), List(new)) => self.add_types(name, old.data_type(), new.data_type()),
            (Map(old, _), Map(new, _)) => {
                if let (Struct(old), Struct(new)) = (old.data_type(), new.data_type()) {
                    for (old, new) in old.iter().zip(new) {
                        self.add_types(name.clone(), old.data_type(), new.data_type());
                    }
                }
            }
            (Null, _) | (_, Null) => {}
            _ if old == new => {}
            _ => {
                let (old, new) = (describe(old), describe(new));
                let reason = format!("the column `{name}` is {old}, and this save's is {new}");
                self.difference.conflict.get_or_insert(reason);
            }
        }
    }
}

fn describe(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8View => "text".to_owned(),
        DataType::BinaryView => "binary".to_owned(),
        DataType::Date32 => "a date".to_owned(),
        DataType::List(_) => "a list".to_owned(),
        DataType::Map(..) => "a map".to_owned(),
        DataType::Struct(_) => "a struct".to_owned(),
        other => other.to_string(),
    }
}
